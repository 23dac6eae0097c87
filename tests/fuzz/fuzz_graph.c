/* The first line is an --order. Each further line is a rank's construct.json, and the last serves the ranks that
 * remain. */
#include <stdlib.h>

#include "base/arena.h"
#include "engine/assemble/layout.h"
#include "tests/support/merge_check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct str take_line(struct str *text)
{
    size_t end = str_find(*text, STR("\n"));
    struct str line = *text;

    if (end != STR_NOT_FOUND && end + 1 < text->len) {
        line.len = end;
        *text = str_skip(*text, end + 1);
    }
    return line;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str text = {(const char *)data, size}, trees[MERGE_CHECK_RANKS];
    struct arena arena = {0};
    char *order = (char *)arena_str(&arena, take_line(&text)).data;
    const int64_t ranks = 8, two = 2;
    struct layout layout;
    struct error err;

    if (layouts_resolve(&(struct layout_flags){{{&ranks, 1}, {&two, 1}, {&two, 1}}, &order, 1}, 1, &layout, &err) &&
        layout.mesh.strides[AXIS_TENSOR] == layout.mesh.strides[AXIS_PIPELINE])
        abort();
    arena_free(&arena);
    for (size_t rank = 0; rank < MERGE_CHECK_RANKS; rank++)
        trees[rank] = take_line(&text);
    if (merge_check(trees))
        abort();
    return 0;
}

/* One input is read as each of a rank's three files. What loads as a dump is held to the plain
 * reader, and compared with itself. */
#include <stdlib.h>

#include "engine/formats/format.h"
#include "engine/formats/msprobe/files.h"
#include "engine/formats/spelling.h"
#include "engine/infer/structure.h"
#include "engine/pair/policy.h"
#include "engine/report/columns.h"
#include "tests/support/load_check.h"
#include "tests/support/scratch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void compare_with_itself(struct arena *arena, const struct dump *dump)
{
    struct sheet_rows cells = {.format = SHEET_CSV};
    struct line_encoder encoder = {0};
    struct pair_side side = {dump, NULL};
    struct pairing pairing;

    pairing_make(&pairing, arena, side, side, &(struct pair_policy){PAIR_BY_TURN, .refuses_unlike_dtypes = true}, NULL);
    for (size_t i = 0; i < dump->call_count; i++) {
        for (size_t k = 0; dump->calls[i].phase != PHASE_OTHER && k < dump->calls[i].value_count; k++) {
            const struct value *value = &dump->calls[i].values[k];
            struct str name = value_name(arena, dump->calls[i].label, value);
            struct line line = {.name = name, .golden_name = name, .target = value, .golden = value};

            lines_judge(&(struct judging){.mode = MODE_STATISTICS}, &line, 1);
            /* A tensor without statistics is not compared, not even with itself. */
            bool is_blank = line.notes == BIT(NOTE_NO_VALUES) && value_lacks_statistics(value);
            if (pairing_value(&pairing, i, k).golden.value != value ||
                (!is_blank && (line.verdict != VERDICT_PASS || line.notes)))
                abort();
            columns_add_line(&(struct table_columns){.mode = MODE_STATISTICS}, &cells, &encoder, &line, STR(""));
        }
    }
    line_encoder_free(&encoder);
    sheet_rows_free(&cells);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct str text = {(const char *)data, size};
    const char *path = scratch_write("dump.json", text);
    struct arena arena = {0};
    struct error err;
    const struct dump *dump = dump_load(&arena, path, NULL, &err);

    if (dump && load_check(dump))
        abort();
    if (dump)
        compare_with_itself(&arena, dump);
    dump_stacks(&arena, "", path, &err);
    scratch_write("construct.json", text);
    tree_load(&arena, dump ? dump : &(struct dump){.folder = scratch_path("")}, NULL, &err);
    frame_parse(text);
    arena_free(&arena);
    return 0;
}

#include "engine/diagnose/element_blocks.h"

#include "engine/tensor/reader.h"

enum { BLOCK = 1024 };

bool element_blocks_visit(const struct meter *meter, const struct tensor *target, const struct tensor *golden,
                          element_block_visitor *visit, void *context, struct error *err)
{
    struct arena arena = {0};
    uint64_t count = tensor_count(target);
    struct tensor_reader *readers[] = {tensor_reader_create(&arena, target, count, meter->kernel),
                                       tensor_reader_create(&arena, golden, count, meter->kernel)};
    double t[BLOCK], g[BLOCK];
    bool ok = true;

    for (uint64_t first = 0; ok && first < count; first += BLOCK) {
        size_t size = MIN(count - first, BLOCK);

        ok = tensor_read_doubles(readers[0], COMPONENT_REAL, first, size, t, err) &&
             tensor_read_doubles(readers[1], COMPONENT_REAL, first, size, g, err);
        if (ok)
            visit(context, t, g, size);
    }
    arena_free(&arena);
    return ok;
}

#include "engine/compare/layer_rows.h"

#include <errno.h>

#include "base/path.h"
#include "engine/formats/format.h"
#include "engine/formats/yaml/yaml_file.h"
#include "engine/infer/structure.h"

enum { FLUSH_SIZE = 1 << 18 };

/* `stacks` is NULL unless they have been read already. */
static const struct tree *load_tree(struct arena *arena, const struct dump *dump, const struct stacks *stacks,
                                    struct error *err)
{
    if (dump->is_debug)
        return tree_create(arena, dump);
    if (!stacks)
        stacks = dump_stacks(arena, dump->folder, NULL, err);
    return stacks || err->errno_value == ENOENT ? tree_load(arena, dump, stacks, err) : NULL;
}

/* Rows meet when their names agree after the op's. Mostly they are in the same places too. */
static void match_op(struct match *matches, const struct row *target, const struct row *golden, struct arena *scratch)
{
    size_t golden_count = golden->op->value_count;
    struct map by_suffix = {0};

    for (size_t i = 0; i < target->op->value_count; i++) {
        if (i < golden_count && str_equal(row_suffix(&target[i]), row_suffix(&golden[i]))) {
            matches[i].golden = &golden[i];
            continue;
        }
        if (!by_suffix.count) {
            arena_reset(scratch);
            map_init(&by_suffix, scratch, golden_count);
            for (size_t j = golden_count; j-- > 0;)
                map_put(&by_suffix, row_suffix(&golden[j]), NULL)->pointer = (void *)&golden[j];
        }
        matches[i].golden = map_get(&by_suffix, row_suffix(&target[i]));
    }
}

static struct match *match_ops(const struct pairing *pairing, const struct call *const *pairs)
{
    const struct rows *target = &pairing->target, *golden = &pairing->golden;
    struct match *matches = ARENA_ARRAY(pairing->arena, struct match, target->count);
    const struct row **first_rows = ARENA_ARRAY(pairing->arena, const struct row *, golden->dump->call_count);
    struct arena scratch = {0};

    for (size_t i = 0; i < golden->count; i = rows_op_end(golden, i))
        first_rows[golden->items[i].op - golden->dump->calls] = &golden->items[i];
    for (size_t i = 0; i < target->count; i = rows_op_end(target, i)) {
        const struct call *call = pairs[target->items[i].op - target->dump->calls];

        if (call && first_rows[call - golden->dump->calls])
            match_op(&matches[i], &target->items[i], first_rows[call - golden->dump->calls], &scratch);
    }
    arena_free(&scratch);
    return matches;
}

static bool write_data_mapping(const struct pairing *pairing, struct error *err)
{
    const char *prefix = unit_file_prefix(pairing->arena, pairing->files, "data_mapping");
    struct staged_file *file = staged_file_create(pairing->job->env->staging, prefix, STAMP_SECONDS, ".yaml", err);
    struct buffer out = {0};
    bool ok = file != NULL;

    if (!pairing->matches)
        buffer_add(&out, STR("{}\n"));
    for (size_t i = 0; ok && pairing->matches && i < pairing->target.count; i++) {
        struct line line = pairing_line(pairing, i);

        yaml_add_pair(&out, line.name, line.golden_name);
        if (out.len >= FLUSH_SIZE) {
            ok = staged_file_write(file, buffer_str(&out), err);
            out.len = 0;
        }
    }
    ok = ok && staged_file_write(file, buffer_str(&out), err) && staged_file_finish(file, err);
    buffer_free(&out);
    return ok;
}

bool layer_rows_match(struct layer_mapping *mapping, struct pairing *pairing, struct error *err)
{
    const struct stacks *stacks = pairing->job->settings.stack_path ? NULL : pairing->stacks;
    const struct tree *target = load_tree(pairing->arena, pairing->target.dump, stacks, err);
    const struct tree *golden = target ? load_tree(pairing->arena, pairing->golden.dump, NULL, err) : NULL;

    if (!golden)
        return false;
    const struct call **pairs = layer_mapping_pair(mapping, pairing->arena, target, golden);
    pairing->matches = pairs ? match_ops(pairing, pairs) : NULL;
    return !pairing->files || write_data_mapping(pairing, err); /* Only compare plans files for a pair. */
}

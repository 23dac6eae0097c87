#include "engine/compare/train_infer.h"

#include <stdlib.h>

#include "base/macros.h"
#include "engine/compare/joined.h"
#include "engine/compare/train_infer_keys.h"
#include "engine/formats/msprobe/leaf.h"

enum { TARGET, GOLDEN, SIDES };

enum { JOINED_ROWS_MAX = 256 }; /* Each line that shows them repeats all their names, and opens all their files. */

/* The rows of one key. Those of the side that splits its projections are joined, if the other side has any. */
struct group {
    const struct row **split;
    size_t split_count, split_filled;
    bool has_fused;
    struct row joined; /* Made for its first line. */
};

/* One line of the table. */
struct entry {
    const struct row *first[SIDES]; /* As dumped, which gives the order. NULL if that side has none. */
    struct row shown[SIDES];
};

struct matching {
    struct arena *arena;
    struct rows *sides[SIDES];
    int split, fused; /* TARGET and GOLDEN, in some order. */
    struct str name_separator;
    struct map groups;
    struct entry *entries;
    size_t count;
};

static struct group *group_of(struct matching *matching, const struct row *row)
{
    struct map_entry *entry = map_put(&matching->groups, row->key, NULL);

    if (!entry->pointer)
        entry->pointer = ARENA_NEW(matching->arena, struct group);
    return entry->pointer;
}

static void fill_groups(struct matching *matching)
{
    const struct rows *split = matching->sides[matching->split];

    map_init(&matching->groups, matching->arena, split->count);
    for (size_t i = 0; i < split->count; i++)
        group_of(matching, &split->items[i])->split_count++;
    for (size_t i = 0; i < split->count; i++) {
        struct group *group = group_of(matching, &split->items[i]);
        if (!group->split)
            group->split = ARENA_ARRAY(matching->arena, const struct row *, group->split_count);
        group->split[group->split_filled++] = &split->items[i];
    }
}

static struct entry *add_entry(struct matching *matching, int side, const struct row *row)
{
    struct entry *entry = &matching->entries[matching->count++];

    entry->first[side] = row;
    entry->shown[side] = rows_join(matching->arena, &row, 1, matching->name_separator);
    return entry;
}

static bool make_entries(struct matching *matching, struct error *err)
{
    const struct rows *split = matching->sides[matching->split], *fused = matching->sides[matching->fused];

    matching->entries = ARENA_ARRAY(matching->arena, struct entry, split->count + fused->count);
    for (size_t i = 0; i < fused->count; i++) {
        struct entry *entry = add_entry(matching, matching->fused, &fused->items[i]);
        struct group *group = group_of(matching, &fused->items[i]);
        if (!group->split)
            continue;
        if (group->split_count > JOINED_ROWS_MAX)
            return error_set(err, "%s: %zu rows would be joined to meet %.*s, and the limit is %d", split->dump->path,
                             group->split_count, STR_ARG(fused->items[i].name), JOINED_ROWS_MAX);
        if (!group->has_fused)
            group->joined = rows_join(matching->arena, group->split, group->split_count, matching->name_separator);
        group->has_fused = true;
        entry->first[matching->split] = group->split[0];
        entry->shown[matching->split] = group->joined;
    }
    for (size_t i = 0; i < split->count; i++)
        if (!group_of(matching, &split->items[i])->has_fused)
            add_entry(matching, matching->split, &split->items[i]);
    return true;
}

/* By position on the side that `context` points to. Lines that share a row there are both matched. */
static int compare_positions(const void *a, const void *b, void *context)
{
    const struct entry *left = *(const struct entry *const *)a, *right = *(const struct entry *const *)b;
    int side = *(const int *)context;

    if (left->first[side] == right->first[side])
        side = !side;
    return COMPARE(left->first[side], right->first[side]);
}

/* The entries that have a row on that side, in its order, and then NULL. */
static const struct entry **order_by(const struct matching *matching, int side)
{
    const struct entry **order = ARENA_ARRAY(matching->arena, const struct entry *, matching->count + 1);
    size_t count = 0;

    for (size_t i = 0; i < matching->count; i++)
        if (matching->entries[i].first[side])
            order[count++] = &matching->entries[i];
    qsort_r(order, count, sizeof *order, compare_positions, &side);
    return order;
}

/* Merges the two sides' orders. Where either could go next, the target's unmatched row does. */
static const struct entry **merge_orders(const struct matching *matching, struct error *err)
{
    const struct entry **lines = ARENA_ARRAY(matching->arena, const struct entry *, matching->count);
    const struct entry **target = order_by(matching, TARGET), **golden = order_by(matching, GOLDEN);

    for (size_t i = 0; i < matching->count; i++) {
        if (*target && (!(*target)->first[GOLDEN] || *target == *golden)) {
            golden += *target == *golden;
            lines[i] = *target++;
        } else if (!*target || !(*golden)->first[TARGET]) {
            lines[i] = *golden++;
        } else {
            error_set(err,
                      "%s has %.*s before %.*s, but %s has their matches the other way round; --consistent_check needs "
                      "two dumps of one model at level L0",
                      matching->sides[TARGET]->dump->path, STR_ARG((*target)->first[TARGET]->name),
                      STR_ARG((*golden)->first[TARGET]->name), matching->sides[GOLDEN]->dump->path);
            return NULL;
        }
    }
    return lines;
}

/* A line without a target row joins the op before it, where it sways no rule. */
static void replace_rows(struct pairing *pairing, const struct entry *const *lines, size_t count)
{
    struct row *targets = ARENA_ARRAY(pairing->arena, struct row, count);
    struct row *goldens = ARENA_ARRAY(pairing->arena, struct row, count);
    struct row absent = {pairing->target.items[0].op, &absent_target, STR("N/A"), STR("")};
    size_t golden_count = 0;

    pairing->matches = ARENA_ARRAY(pairing->arena, struct match, count);
    for (size_t i = 0; i < count; i++) {
        targets[i] = lines[i]->first[TARGET] ? lines[i]->shown[TARGET] : absent;
        absent.op = targets[i].op;
        if (lines[i]->first[GOLDEN]) {
            goldens[golden_count] = lines[i]->shown[GOLDEN];
            pairing->matches[i].golden = &goldens[golden_count++];
        }
    }
    pairing->target.items = targets;
    pairing->target.count = count;
    pairing->golden.items = goldens;
    pairing->golden.count = golden_count;
}

bool train_infer_match(struct pairing *pairing, struct error *err)
{
    const struct compare_options *options = &pairing->job->settings.options;
    enum backend backend = options->consistent_check;
    struct matching matching = {
        .arena = pairing->arena,
        .sides = {&pairing->target, &pairing->golden},
        .split = backend == BACKEND_FSDP ? TARGET : GOLDEN,
        .fused = backend == BACKEND_FSDP ? GOLDEN : TARGET,
        .name_separator = options->xlsx ? STR(";\n") : STR(";  "),
    };

    pairing->judging.backend = backend;
    rows_key_training(pairing->arena, backend, &pairing->target);
    rows_key_inference(pairing->arena, backend, &pairing->golden);
    fill_groups(&matching);
    const struct entry **lines = make_entries(&matching, err) ? merge_orders(&matching, err) : NULL;
    if (lines)
        replace_rows(pairing, lines, matching.count);
    return lines != NULL;
}

enum { SHAPE_DIMS_MAX = 64 };

struct squeezed {
    int64_t sizes[SHAPE_DIMS_MAX];
    size_t dims;
};

/* Without its dimensions of size 1. False unless the form is one tensor. */
static bool squeezed_shape(const struct form *form, struct squeezed *shape)
{
    const struct pyval *sizes = pyval_get(&form->leaf->fields, STR("shape"));

    shape->dims = 0;
    if (form->part_count || form->kind != VALUE_TENSOR || !sizes || sizes->kind != PY_LIST ||
        sizes->count > SHAPE_DIMS_MAX)
        return false;
    for (const struct pyval *size = sizes->items; size < sizes->items + sizes->count; size++) {
        if (size->kind != PY_INT)
            return false;
        if (size->integer != 1)
            shape->sizes[shape->dims++] = size->integer;
    }
    return true;
}

bool train_infer_shapes_differ(enum backend backend, const struct line *line)
{
    struct squeezed target, golden;

    if (backend == BACKEND_FSDP && line_golden_is_fused(line))
        return false;
    bool target_is_tensor = squeezed_shape(line->target->form, &target);
    bool golden_is_tensor = squeezed_shape(line->golden->form, &golden);
    if (!target_is_tensor || !golden_is_tensor)
        return !str_equal(line->target->form->shape_label, line->golden->form->shape_label);
    /* Megatron keeps the attention heads in a dimension of their own. */
    if (backend == BACKEND_MEGATRON && target.dims == 3 && golden.dims != 3) {
        if (__builtin_mul_overflow(target.sizes[1], target.sizes[2], &target.sizes[1]))
            return true;
        target.dims = 2;
    }
    return target.dims != golden.dims || memcmp(target.sizes, golden.sizes, target.dims * sizeof *target.sizes) != 0;
}

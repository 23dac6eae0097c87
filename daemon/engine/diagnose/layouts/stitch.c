#include "engine/diagnose/layouts/stitch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "engine/assemble/split.h"
#include "engine/comm/log.h"
#include "engine/formats/msprobe/labels.h"
#include "engine/infer/structure.h"

struct item {
    struct rank_op own;
    enum pass phase;
    uint64_t batch;
    uint32_t stage, chunk;
    int64_t progress; /* Of its stage and chunk along the pass. */
    size_t sequence;
};

/* The numbers in one list of layers on one stage and chunk. */
struct layer_range {
    uint64_t least, most, offset;
    struct str list;
    struct layer_range *next;
};

struct stitcher {
    struct arena *arena, scratch;
    const struct stitch_plan *plan;
    struct item *items;
    size_t count;
    struct map *ranges; /* For each stage, by the name up to the number. */
    struct map callees;
    struct buffer text;
};

static uint32_t chunk_of(const struct stitcher *stitcher, struct str module)
{
    uint64_t chunk;

    return str_to_u64(str_segment(module, 1), &chunk) && chunk < stitcher->plan->chunk_count ? (uint32_t)chunk : 0;
}

/* A module's first numbered segment, apart from its chunk and its call. Empty if it has none. */
static struct str layer_digits(struct str name, uint64_t *number)
{
    str_pop_last(&name);
    str_pop_first(&name);
    str_pop_first(&name);
    while (name.len) {
        struct str segment = str_pop_first(&name);

        if (str_to_u64(segment, number) && *number < UINT32_MAX)
            return segment;
    }
    return (struct str){0};
}

static struct str text_before(struct str name, struct str part)
{
    return str_slice(name, 0, (size_t)(part.data - name.data));
}

static struct str text_after(struct str name, struct str part)
{
    return str_skip(name, text_before(name, part).len + part.len);
}

static void gather_ranges(struct stitcher *stitcher, size_t stage, struct layer_range **by_place)
{
    const struct dump *dump = stitcher->plan->stages[stage].files.dump;

    map_init(&stitcher->ranges[stage], &stitcher->scratch, 0);
    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        uint64_t number = 0;
        struct str digits = call_is_module(call) ? layer_digits(call->label, &number) : (struct str){0};

        if (!digits.len)
            continue;
        struct str list = text_before(call->label, digits);
        struct map_entry *entry = map_put(&stitcher->ranges[stage], list, NULL);
        struct layer_range *range = entry->pointer;
        if (!range) {
            struct layer_range **first = &by_place[chunk_of(stitcher, list) * stitcher->plan->stage_count + stage];

            range = entry->pointer = ARENA_NEW(&stitcher->scratch, struct layer_range);
            if (stitcher->plan->chunk_count > 1 && str_is_digits(str_segment(list, 1)))
                list = text_after(list, str_segment(list, 1));
            *range = (struct layer_range){number, number, 0, list, *first};
            *first = range;
        }
        range->least = MIN(range->least, number);
        range->most = MAX(range->most, number);
    }
}

/* Megatron numbers each stage's layers from 0. Others keep the numbers of the whole model. */
static void number_layers(struct stitcher *stitcher)
{
    size_t places = stitcher->plan->stage_count * stitcher->plan->chunk_count;
    struct layer_range **by_place = ARENA_ARRAY(&stitcher->scratch, struct layer_range *, places);
    struct map ends;

    stitcher->ranges = ARENA_ARRAY(&stitcher->scratch, struct map, stitcher->plan->stage_count);
    for (size_t stage = 0; stage < stitcher->plan->stage_count; stage++)
        gather_ranges(stitcher, stage, by_place);
    map_init(&ends, &stitcher->scratch, 0);
    for (size_t place = 0; place < places; place++) {
        for (struct layer_range *range = by_place[place]; range; range = range->next) {
            struct map_entry *end = map_put(&ends, range->list, NULL);

            range->offset = range->least < end->number ? end->number : 0;
            end->number = range->offset + range->most + 1;
        }
    }
}

static void add_whole_module_name(struct stitcher *stitcher, struct str name, size_t stage)
{
    uint64_t number = 0;
    struct str digits = layer_digits(name, &number), rest = name;
    const struct layer_range *range = digits.len ? map_get(&stitcher->ranges[stage], text_before(name, digits)) : NULL;

    if (chunk_of(stitcher, name)) {
        buffer_printf(&stitcher->text, "%.*s.0", STR_ARG(str_segment(name, 0)));
        rest = text_after(name, str_segment(name, 1));
    }
    if (range) {
        buffer_printf(&stitcher->text, "%.*s%" PRIu64, STR_ARG(text_before(rest, digits)), range->offset + number);
        rest = text_after(name, digits);
    }
    buffer_add(&stitcher->text, rest);
}

/* An API's number only has to be unique, and the same in both directions. */
static struct str whole_name(struct stitcher *stitcher, struct str name, size_t stage)
{
    struct str stem = name, direction = str_pop_last(&stem);
    uint64_t number;

    stitcher->text.len = 0;
    if (stitcher->plan->stage_count == 1)
        return name;
    if (name_is_module(name))
        add_whole_module_name(stitcher, name, stage);
    else if (str_to_u64(str_pop_last(&stem), &number))
        buffer_printf(&stitcher->text, "%.*s.%" PRIu64 ".%.*s", STR_ARG(stem),
                      number * stitcher->plan->stage_count + stage, STR_ARG(direction));
    else
        return name;
    return arena_str(stitcher->arena, buffer_str(&stitcher->text));
}

static const struct node *node_of(struct rank_op own)
{
    return &own.rank->files.tree->nodes[own.op - own.rank->files.dump->calls];
}

static void list_stage(struct stitcher *stitcher, uint32_t stage)
{
    const struct rank_dump *rank = &stitcher->plan->stages[stage];

    tree_find_passes(rank->files.tree, stitcher->plan->chunk_count);
    for (size_t i = 0; i < rank->files.dump->call_count; i++) {
        const struct node *node = &rank->files.tree->nodes[i];
        int64_t progress = (int64_t)(node->chunk * stitcher->plan->stage_count + stage);

        stitcher->items[stitcher->count] =
            (struct item){{rank, node->call}, node->pass,
                          node->micro_batch,  stage,
                          node->chunk,        node->pass == PASS_BACKWARD ? -progress : progress,
                          stitcher->count};
        stitcher->count++;
    }
}

static int compare_items(const void *left, const void *right)
{
    const struct item *a = left, *b = right;

    if (a->phase != b->phase)
        return a->phase < b->phase ? -1 : 1;
    if (a->batch != b->batch)
        return a->batch < b->batch ? -1 : 1;
    if (a->progress != b->progress)
        return a->progress < b->progress ? -1 : 1;
    return a->sequence < b->sequence ? -1 : 1;
}

/* An optimizer visits its own rank's weights, and every stage prepares its own batch. Only the loss is common. */
static bool is_left_out(struct stitcher *stitcher, const struct item *item)
{
    const struct stitch_plan *plan = stitcher->plan;
    const struct node *node = node_of(item->own);

    if (item->phase == PASS_AFTER)
        return true;
    if (!plan->by_passes || call_is_module(item->own.op))
        return false;
    if (item->own.op->phase == PHASE_BACKWARD)
        node = node->forward;
    if (node && node->recorded_parent)
        return false;
    return item->phase != (item->own.op->phase == PHASE_BACKWARD ? PASS_BACKWARD : PASS_FORWARD) ||
           item->stage + 1 < plan->stage_count || item->chunk + 1 < plan->chunk_count;
}

static size_t count_inputs(const struct call *call)
{
    size_t count = 0;

    while (count < call->value_count && call->values[count].place->section < SECTION_OUTPUT)
        count++;
    return count;
}

/* The later call of a wrapper takes over the inputs of the earlier one, which is dropped. A backward call without
 * outputs comes before its children, so there the earlier one stays. */
static bool continue_wrapper(struct arena *arena, struct stitched *stitched, size_t earlier, size_t later)
{
    struct call *first = &stitched->ops[earlier], *last = &stitched->ops[later];
    size_t inputs = count_inputs(first), skipped = count_inputs(last), outputs = last->value_count - skipped;
    struct value *values = ARENA_ARRAY(arena, struct value, inputs + outputs + 1);

    if (last->phase == PHASE_BACKWARD && !outputs) {
        first->value_count = inputs;
        return false;
    }
    for (size_t i = 0; i < inputs + outputs; i++)
        values[i] = i < inputs ? first->values[i] : last->values[skipped + i - inputs];
    last->values = values;
    last->value_count = inputs + outputs;
    stitched->provenances[later].inputs = stitched->provenances[earlier].inputs;
    stitched->provenances[earlier].own.op = NULL;
    return true;
}

static size_t add_ops(struct stitcher *stitcher, struct stitched *stitched)
{
    struct map names;
    size_t count = 0;
    uint32_t pass = 0;

    map_init(&names, &stitcher->scratch, stitcher->count);
    for (const struct item *item = stitcher->items; item < stitcher->items + stitcher->count; item++) {
        const struct call *own = item->own.op;

        pass += item > stitcher->items && (item->phase != item[-1].phase || item->batch != item[-1].batch);
        if (name_is_distributed(own->label)) {
            stitched->transfers[stitched->transfer_count++] = item->own;
            stitched->reduction_count += name_is_reduction(own->label);
            continue;
        }
        if (is_left_out(stitcher, item)) {
            stitched->left_out++;
            continue;
        }
        struct call *call = &stitched->ops[count];
        *call = *own;
        call->label = whole_name(stitcher, own->label, item->stage);
        call_read_label(call, &stitcher->callees);
        stitched->provenances[count] = (struct provenance){item->own,
                                                           item->own,
                                                           call->label,
                                                           pass,
                                                           (uint32_t)stitched->transfer_count,
                                                           (uint32_t)stitched->reduction_count};
        bool is_new;
        struct map_entry *entry = map_put(&names, call->label, &is_new);
        if (is_new || continue_wrapper(stitcher->arena, stitched, entry->number, count))
            entry->number = count++;
    }
    return count;
}

static void index_ops(struct stitcher *stitcher, struct stitched *stitched, size_t count)
{
    struct arena *arena = stitcher->arena;
    struct dump *dump = arena_copy(arena, stitcher->plan->stages->files.dump, sizeof *dump);

    dump->calls = stitched->ops;
    dump->call_count = dump->value_count = 0;
    map_init(&dump->call_index, arena, count);
    for (size_t i = 0; i < count; i++) {
        struct rank_op own = stitched->provenances[i].own;

        if (!own.op)
            continue;
        size_t at = dump->call_count++;
        stitched->ops[at] = stitched->ops[i];
        stitched->provenances[at] = stitched->provenances[i];
        dump->value_count += stitched->ops[at].value_count;
        map_put(&dump->call_index, stitched->ops[at].label, NULL)->number = at;
    }
    struct tree *tree = tree_create(arena, dump);
    for (size_t i = 0; i < dump->call_count; i++) {
        struct rank_op own = stitched->provenances[i].own;
        const struct node *parent = node_of(own)->recorded_parent;
        struct node *node = &tree->nodes[i];

        node->is_listed = true;
        if (!parent)
            continue;
        struct call call = {.label = whole_name(stitcher, parent->label, (size_t)(own.rank - stitcher->plan->stages))};
        if (!(node->recorded_parent = tree_find(tree, call.label))) {
            call_read_label(&call, &stitcher->callees);
            node->recorded_parent = tree_add(tree, &call);
        }
    }
    tree->listed_count = dump->call_count;
    tree->callee_count = dump->callee_count = stitcher->callees.count;
    tree_infer(tree);
    stitched->side = (struct pair_side){dump, tree};
}

struct stitched pipeline_stitch(struct arena *arena, const struct stitch_plan *plan)
{
    struct stitcher stitcher = {.arena = arena, .plan = plan};
    size_t total = 1;

    map_init(&stitcher.callees, arena, 0);
    for (size_t stage = 0; stage < plan->stage_count; stage++)
        total += plan->stages[stage].files.dump->call_count;
    struct stitched stitched = {.ops = arena_alloc(arena, total * sizeof(struct call)),
                                .provenances = arena_alloc(arena, total * sizeof(struct provenance)),
                                .transfers = arena_alloc(arena, total * sizeof(struct rank_op))};
    stitcher.items = arena_alloc(&stitcher.scratch, total * sizeof *stitcher.items);
    for (uint32_t stage = 0; stage < plan->stage_count; stage++)
        list_stage(&stitcher, stage);
    if (plan->by_passes)
        qsort(stitcher.items, stitcher.count, sizeof *stitcher.items, compare_items);
    number_layers(&stitcher);
    index_ops(&stitcher, &stitched, add_ops(&stitcher, &stitched));
    buffer_free(&stitcher.text);
    arena_free(&stitcher.scratch);
    return stitched;
}

void stitched_restore_names(struct stitched *stitched)
{
    for (size_t i = 0; i < stitched->side.dump->call_count; i++) {
        stitched->ops[i].label = stitched->provenances[i].own.op->label;
        stitched->ops[i].callee = stitched->provenances[i].own.op->callee;
    }
}

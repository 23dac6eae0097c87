#include "engine/diagnose/layouts/model.h"

#include <stdlib.h>

#include "base/path.h"
#include "engine/diagnose/unit.h"
#include "engine/formats/msprobe/labels.h"

enum { TRANSFER_REACH = 4 };

struct loading {
    struct model *model;
    bool by_passes;
    struct error **failures; /* For each rank. */
};

static bool check_modules(const struct pair_side *files, struct error *err)
{
    for (size_t i = 0; files->tree->listed_count && i < files->dump->call_count; i++)
        if (call_is_module(&files->dump->calls[i]))
            return true;
    return error_set(err, "%s: has no modules, by which layouts are merged; dump at level L0 or mix",
                     files->dump->path);
}

static void load_rank(void *context, size_t index, unsigned worker)
{
    const struct loading *loading = context;
    const struct run_part *folder = &loading->model->replica->ranks[index];
    struct rank_dump *rank = &loading->model->ranks[index];
    struct arena *arena = &loading->model->arenas[index];
    struct error err;

    (void)worker;
    rank->rank = MAX(folder->number, 0);
    if (!side_load(&rank->files, arena, path_join(arena, folder->path, "dump.json"), NULL, &err) ||
        !check_modules(&rank->files, &err))
        loading->failures[index] = arena_copy(arena, &err, sizeof err);
}

static void stitch_slice(void *context, size_t slice, unsigned worker)
{
    const struct loading *loading = context;
    struct model *model = loading->model;
    size_t first = slice * model->stage_count;

    (void)worker;
    model->slices[slice] = pipeline_stitch(
        &model->arenas[first], &(struct stitch_plan){model->ranks + first, model->stage_count,
                                                     model->replica->layout->chunk_count, loading->by_passes});
}

static bool make_the_same_calls(const struct dump *a, const struct dump *b)
{
    if (a->call_count != b->call_count)
        return false;
    for (size_t i = 0; i < a->call_count; i++) {
        if (!str_equal(a->calls[i].label, b->calls[i].label) || a->calls[i].value_count != b->calls[i].value_count)
            return false;
        for (size_t k = 0; k < a->calls[i].value_count; k++)
            if (!str_equal(a->calls[i].values[k].place->suffix, b->calls[i].values[k].place->suffix))
                return false;
    }
    return true;
}

static struct piece piece_of(const struct provenance *provenance, const struct value *value)
{
    const struct rank_op *from = value->place->section < SECTION_OUTPUT ? &provenance->inputs : &provenance->own;

    return (struct piece){from->rank->files.dump, value};
}

/* One more call on one rank renumbers all its later ones, so ranks pair as two runs do. */
static void find_peers(void *context, size_t slice, unsigned worker)
{
    const struct model *model = context;
    const struct stitched *head = model->slices, *other = &model->slices[slice];
    struct arena scratch = {0};
    struct trace trace = {0};

    (void)worker;
    if (!make_the_same_calls(head->side.dump, other->side.dump))
        trace = trace_align(&scratch, head->side, other->side, NULL);
    for (size_t i = 0; i < head->side.dump->call_count; i++) {
        const struct call *peer = trace.calls ? trace.calls[i].golden : &other->ops[i];

        model->peers[i * model->slice_count + slice] = peer ? (uint32_t)(peer - other->ops) : NO_INDEX;
        for (size_t k = 0; peer && k < head->ops[i].value_count; k++) {
            size_t at = model->first_values[i] + k;
            const struct value *value = trace.calls ? trace.values[at].golden : &peer->values[k];

            if (value)
                model->pieces[at * model->slice_count + slice] =
                    piece_of(&other->provenances[peer - other->ops], value);
        }
    }
    arena_free(&scratch);
}

bool model_load(struct model *model, const struct replica *replica, bool by_passes, struct parallel *parallel,
                struct error *err)
{
    size_t count = replica->rank_count, slices = replica->layout->mesh.sizes[AXIS_TENSOR];
    struct arena *arena = xcalloc(count, sizeof *arena);
    struct loading loading = {model, by_passes, ARENA_ARRAY(arena, struct error *, count)};

    *model = (struct model){replica,
                            slices,
                            count / slices,
                            ARENA_ARRAY(arena, struct rank_dump, count),
                            ARENA_ARRAY(arena, struct stitched, slices),
                            .arenas = arena};
    parallel_for(parallel, count, load_rank, &loading);
    for (size_t i = 0; i < count; i++) {
        if (loading.failures[i]) {
            *err = *loading.failures[i];
            return false;
        }
    }
    parallel_for(parallel, slices, stitch_slice, &loading);

    const struct dump *head = model->slices->side.dump;
    if (head->value_count >= NO_INDEX / 2)
        return error_set(err, "%s: its pipeline has more than %u values", head->path, NO_INDEX / 2);
    model->first_values = ARENA_ARRAY(arena, size_t, head->call_count + 1);
    for (size_t i = 0; i < head->call_count; i++)
        model->first_values[i + 1] = model->first_values[i] + head->calls[i].value_count;
    model->peers = ARENA_ARRAY(arena, uint32_t, head->call_count * slices + 1);
    model->pieces = ARENA_ARRAY(arena, struct piece, head->value_count * slices + 1);
    parallel_for(parallel, slices, find_peers, model);
    return true;
}

void model_fini(struct model *model)
{
    for (size_t i = 0; model->arenas && i < model->replica->rank_count; i++)
        arena_free(&model->arenas[i]);
    free(model->arenas);
}

const struct provenance *model_member(const struct model *model, const struct call *call, size_t slice)
{
    uint32_t index = model->peers[model_index(model, call) * model->slice_count + slice];

    return index == NO_INDEX ? NULL : &model->slices[slice].provenances[index];
}

struct split model_split(const struct model *model, const struct call *call, const struct value *value)
{
    size_t index = model_value_index(model, call, value);

    return (struct split){model->pieces + index * model->slice_count, model->slice_count, .kind = SPLIT_COPIES};
}

/* The op's first tensor among its inputs or its outputs; with `like`, the first that agrees with that. */
static const struct value *find_tensor(const struct call *call, bool output, const struct value *like)
{
    for (const struct value *value = call->values; value < call->values + call->value_count; value++)
        if (value->form->kind == VALUE_TENSOR && (value->place->section == SECTION_OUTPUT) == output &&
            (!like || values_agree(value, like)))
            return value;
    return NULL;
}

bool model_reduce(const struct model *model, struct arena *arena, const struct call *op, struct split *split)
{
    struct piece *results = ARENA_ARRAY(arena, struct piece, split->count);

    for (size_t slice = 0; slice < split->count; slice++) {
        const struct stitched *stitched = &model->slices[slice];
        size_t first = model_member(model, op, slice)->transfers_before;

        for (size_t i = first; i < MIN(first + TRANSFER_REACH, stitched->transfer_count) && !results[slice].value;
             i++) {
            const struct rank_op *call = &stitched->transfers[i];

            if (name_is_reduction(call->op->label) && find_tensor(call->op, false, split->pieces[slice].value))
                results[slice] = (struct piece){call->rank->files.dump, find_tensor(call->op, true, NULL)};
        }
        /* The dumper may record the result of an asynchronous call before there is one. */
        if (!results[slice].value || values_agree(results[slice].value, split->pieces[slice].value))
            return false;
    }
    split->pieces = results;
    return true;
}

const struct rank_op *model_bringer(const struct model *model, const struct call *op, size_t slice,
                                    const struct value *value)
{
    const struct provenance *member = model_member(model, op, slice);

    for (size_t i = 1; member && i <= MIN(member->transfers_before, TRANSFER_REACH); i++) {
        const struct rank_op *call = &model->slices[slice].transfers[member->transfers_before - i];

        if (find_tensor(call->op, true, value) && !find_tensor(call->op, false, value))
            return call;
    }
    return NULL;
}

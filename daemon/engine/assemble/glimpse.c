#include "engine/assemble/glimpse.h"

#include "base/macros.h"
#include "engine/formats/format.h"
#include "engine/formats/spelling.h"

enum { GLIMPSED_CALLS = 400 };

struct glimpser {
    struct glimpse glimpse;
    struct arena arena;
    size_t call_count;
};

static struct tensor_mark mark_of(const struct value *value)
{
    struct tensor_mark mark = {value->form->count, .shape = str_hash(value->form->shape_label)};

    memcpy(mark.stats, value->stats, sizeof mark.stats);
    return mark;
}

bool marks_agree(const struct tensor_mark *a, const struct tensor_mark *b)
{
    double norm = a->stats[STAT_NORM];

    return a->count == b->count && a->stats[STAT_MAX] == b->stats[STAT_MAX] &&
           a->stats[STAT_MIN] == b->stats[STAT_MIN] && !(fabs(norm - b->stats[STAT_NORM]) > 1e-4 * norm);
}

static void see_weight(struct glimpse *glimpse, const struct call *call, const struct value *value)
{
    struct tensor_mark mark = mark_of(value);

    for (size_t i = 0; i < value->form->placements.count; i++)
        glimpse->has_shards |= value->form->placements.on_axes[i].kind == PLACEMENT_SLICED;
    if (value->form->shape.dims < 2 || !(value->max > value->min))
        return;
    if (call->callee->roles & CALLEE_EXPERT)
        glimpse->expert = glimpse->expert.count ? glimpse->expert : mark;
    else if (glimpse->weight_count < GLIMPSED_WEIGHTS)
        glimpse->weights[glimpse->weight_count++] = mark;
}

static bool see_call(void *context, const struct dump *so_far, const struct call *call)
{
    struct glimpser *glimpser = context;
    struct glimpse *glimpse = &glimpser->glimpse;

    glimpse->may_be_sliced |= call->callee->roles & CALLEE_COLUMN_PARALLEL;
    glimpse->has_sends |= call->comm && !op_is_collective(call->callee->op);
    for (size_t i = 0; call->comm && op_is_collective(call->callee->op) && i < call->comm->group.count; i++)
        glimpse->highest_peer = MAX(glimpse->highest_peer, call->comm->group.ranks[i]);
    for (const struct value *value = call->values; call_is_module(call) && value < call->values + call->value_count;
         value++) {
        if (!glimpse->first_module && value->form->count && value->place->section == SECTION_INPUT) {
            glimpse->first_module = str_hash(module_plain_path(&glimpser->arena, call->callee->path)) | 1;
            glimpse->input = mark_of(value);
            glimpse->output = mark_of(&call->values[call->value_count - 1]);
            glimpse->takes_integers = value_roundoff(value) == 0;
        }
        if (value->place->section == SECTION_PARAMETERS)
            see_weight(glimpse, call, value);
    }
    glimpse->is_lone_process = so_far->is_lone_process;
    return call->phase != PHASE_FORWARD || glimpse->weight_count == GLIMPSED_WEIGHTS ||
           ++glimpser->call_count == GLIMPSED_CALLS;
}

struct glimpse glimpse_take(const char *dump_path)
{
    struct glimpser glimpser = {0};
    struct error ignored;

    dump_load(&glimpser.arena, dump_path, &(struct read_progress){.context = &glimpser, .has_seen_enough = see_call},
              &ignored);
    arena_free(&glimpser.arena);
    return glimpser.glimpse;
}

bool glimpses_share_weights(const struct glimpse *a, const struct glimpse *b)
{
    size_t count = MIN(a->weight_count, b->weight_count), shared = 0;

    for (size_t i = 0; i < count; i++)
        shared += marks_agree(&a->weights[i], &b->weights[i]);
    return a->first_module == b->first_module && (shared == count || (shared + 1 == count && shared && !a->has_shards));
}

bool glimpses_fit(const struct glimpse *a, const struct glimpse *b)
{
    for (size_t i = 0; i < MIN(a->weight_count, b->weight_count); i++)
        if (a->weights[i].shape != b->weights[i].shape)
            return false;
    return a->input.shape == b->input.shape;
}

bool glimpses_differ_in_batch(const struct glimpse *a, size_t a_slices, const struct glimpse *b, size_t b_slices)
{
    uint64_t ours = a->input.count, theirs = b->input.count;
    bool is_sliced = !a->takes_integers && ours != theirs &&
                     (ours * a_slices == theirs || ours == theirs * b_slices || ours * a_slices == theirs * b_slices);

    return a->input.shape != b->input.shape && !is_sliced;
}

double glimpses_distance(const struct glimpse *a, const struct glimpse *b)
{
    double gap = 0, size = 0;

    for (size_t i = 0; i < MIN(a->weight_count, b->weight_count); i++) {
        const double *x = a->weights[i].stats, *y = b->weights[i].stats;

        if (a->weights[i].shape != b->weights[i].shape)
            continue;
        gap += fabs(x[STAT_MAX] - y[STAT_MAX]) + fabs(x[STAT_MIN] - y[STAT_MIN]) +
               fabs(x[STAT_MEAN] - y[STAT_MEAN]) * sqrt((double)a->weights[i].count);
        size += y[STAT_MAX] - y[STAT_MIN];
    }
    return size > 0 && isfinite(gap) ? gap / size : INFINITY;
}

#include "engine/view/survey_rank.h"

#include <stdlib.h>

#include "base/median.h"
#include "engine/comm/log.h"

enum { WRITERS_MAX = 1024 };

/* A row of the heat map: one direction through a numbered layer, through a module with none inside it, or through the
 * calls that lie between two of those. */
struct heat_layer {
    struct str key, name;
    bool backward;
    uint32_t worst;         /* The call with the weightiest role, and then the largest error. */
    struct outcome outcome; /* That call's. */
};

struct layering {
    const struct judged_rank *rank;
    struct arena arena;
    VECTOR(struct heat_layer) layers;
    struct map containers, by_key;
    struct buffer key;
    uint32_t (*by_callee)[2]; /* A layer's index plus 1, for each direction of a module that is no container. */
    uint32_t before;          /* The same for the latest layer that is not between others. */
};

/* Takes NULL. */
static struct str layer_path(const struct callee *module)
{
    return !module ? (struct str){0} : module->layer_path.len ? module->layer_path : module->path;
}

/* The paths of the modules that have layers inside. */
static void find_containers(struct layering *layering)
{
    const struct dump *dump = layering->rank->dump;
    bool *is_seen = ARENA_ARRAY(&layering->arena, bool, dump->callee_count);

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        if (!call_is_module(call) || is_seen[call->callee->index])
            continue;
        struct str path = layer_path(call->callee);

        is_seen[call->callee->index] = true;
        for (bool added = true; added && path.len;) {
            str_pop_last(&path);
            map_put(&layering->containers, path, &added);
        }
    }
}

/* Only the pass over all ranks names causes. */
static enum survey_role role_of(struct outcome outcome)
{
    if (outcome.status == CALL_CLEAN || outcome.status == CALL_ACCEPTED)
        return ROLE_CLEAN;
    return outcome.status == CALL_UNMATCHED ? ROLE_UNPAIRED : ROLE_INHERITS;
}

/* A call with no output to measure gets NaN for an error, or it would be drawn as exact. */
static struct outcome shown_outcome(const struct judged_rank *rank, uint32_t position)
{
    const struct call_pair *call = judged_pair(rank, position);
    const struct trace *trace = rank->judgement->trace;
    struct outcome outcome = judged_outcome(rank, position);
    bool is_measured = outcome.error != 0;

    for (size_t i = 0; call && !is_measured && i < call->value_count; i++)
        is_measured = call_values(trace, call)[i].is_output && call_values(trace, call)[i].gap != GAP_UNKNOWN;
    outcome.error = is_measured ? outcome.error : NAN;
    return outcome;
}

static bool is_worse(struct outcome a, struct outcome b)
{
    return role_of(a) != role_of(b) ? role_of(a) > role_of(b)
                                    : a.error > b.error || (isnan(b.error) && !isnan(a.error));
}

/* A backward module that is written in Python makes forward calls. Takes NULL. */
static bool goes_backward(const struct call *call)
{
    return call && (call->phase == PHASE_BACKWARD || call->phase == PHASE_GRADIENTS);
}

/* Its index. A new one has no worst call yet. */
static uint32_t find_layer(struct layering *layering, uint32_t position)
{
    const struct call *calls = layering->rank->dump->calls;
    uint32_t at = layering->rank->modules[position];
    const struct call *module = at == NO_INDEX ? NULL : &calls[at];
    bool backward = goes_backward(&calls[position]) || goes_backward(module), added;

    if (module && layering->by_callee[module->callee->index][backward])
        return (layering->before = layering->by_callee[module->callee->index][backward]) - 1;
    struct str path = layer_path(module ? module->callee : NULL);
    struct heat_layer before = layering->before ? layering->layers.items[layering->before - 1] : (struct heat_layer){0};
    bool is_between = !module || !path.len || map_find(&layering->containers, path);

    /* The loss belongs to the forward pass, and the all_reduce of the gradients to the backward one. */
    backward = is_between ? before.backward : backward;
    layering->key.len = 0;
    buffer_add(&layering->key, is_between ? STR("after ") : STR(""));
    buffer_add_char(&layering->key, backward ? '<' : '>');
    buffer_add(&layering->key, is_between ? before.key : path);
    struct map_entry *entry = map_put_copy(&layering->by_key, buffer_str(&layering->key), &added);
    if (added) {
        if (is_between)
            path = arena_printf(&layering->arena, "(%.*s)", STR_ARG(path.len ? path : STR("top level")));
        entry->number = layering->layers.count;
        VECTOR_PUSH(layering->layers, (struct heat_layer){entry->key, path, backward, .worst = NO_INDEX});
    }
    if (!is_between)
        layering->before = layering->by_callee[module->callee->index][backward] = (uint32_t)entry->number + 1;
    return (uint32_t)entry->number;
}

static void pack_layers(struct buffer *out, const struct layering *layering)
{
    for (size_t i = 0; i < layering->layers.count; i++) {
        const struct heat_layer *layer = &layering->layers.items[i];
        struct outcome outcome = layer->outcome;
        struct str op = layering->rank->dump->calls[layer->worst].label;
        struct stored_layer stored = {(uint32_t)layer->key.len, (uint32_t)layer->name.len,
                                      (uint32_t)op.len,         outcome.error,
                                      role_of(outcome),         layer->backward};

        buffer_add(out, STR_BYTES(stored));
        buffer_add(out, layer->key);
        buffer_add(out, layer->name);
        buffer_add(out, op);
    }
}

/* Of a call of the judgement, which may be NO_INDEX, or be made by another rank. */
static uint32_t position_of(const struct judged_rank *rank, uint32_t call)
{
    return call != NO_INDEX && rank->positions ? rank->positions[call] : call;
}

static void add_input(struct buffer *out, struct stored_call *call, struct str place, uint32_t producer)
{
    struct stored_input input = {producer, (uint32_t)place.len};

    buffer_add(out, STR_BYTES(input));
    buffer_add(out, place);
    call->input_count++;
}

static void add_inferred_links(struct buffer *out, struct stored_call *call, const struct judged_rank *rank,
                               const struct call_pair *pair)
{
    for (uint32_t i = 0; i < pair->value_count; i++) {
        const struct value_pair *value = &call_values(rank->judgement->trace, pair)[i];
        uint32_t producer = position_of(rank, flow_producer(&rank->judgement->flow, pair->first_value + i));

        if (value->is_output)
            call->maker = call->maker == NO_INDEX ? producer : call->maker;
        else if (producer != NO_INDEX)
            add_input(out, call, place_text(value->target->place), producer);
    }
}

/* A tensor that no call made, such as a bucket of gradients, comes from all the writes to its memory. */
static void add_writers(struct buffer *out, struct stored_call *call, struct str place,
                        const struct recording *recording, const struct recorded_tensor *tensor)
{
    if (tensor->call != NO_INDEX)
        add_input(out, call, place, tensor->call);
    for (size_t i = 0; tensor->call == NO_INDEX && i < MIN(tensor->source_count, WRITERS_MAX); i++)
        if (recording->tensors[tensor->sources[i]].call != NO_INDEX)
            add_input(out, call, place, recording->tensors[tensor->sources[i]].call);
}

/* `made` is the call's first result, or NULL. Its sources show the inputs that were never read, such as a collective's
 * result of which the call only takes a view. The call's values lack those. */
static void add_recorded_links(struct buffer *out, struct stored_call *call, const struct dump *dump, uint32_t position,
                               const struct recorded_tensor *made)
{
    const struct recording *recording = dump->recording;
    const struct call *own = &dump->calls[position];

    for (const struct value *value = own->values; value < own->values + own->value_count; value++) {
        const struct recorded_tensor *tensor = value_tensor(value);

        if (tensor && value->place->section != SECTION_OUTPUT)
            add_writers(out, call, place_text(value->place), recording, tensor);
        else if (tensor && tensor->call < position && call->maker == NO_INDEX)
            call->maker = tensor->call;
    }
    for (size_t i = 0; made && i < made->source_count; i++)
        if (!tensor_is_measured(&recording->tensors[made->sources[i]]))
            add_writers(out, call, STR("input"), recording, &recording->tensors[made->sources[i]]);
}

/* By call. NULL unless the dump is a recording. */
static const struct recorded_tensor **find_first_results(struct arena *arena, const struct dump *dump)
{
    if (!dump->recording)
        return NULL;
    const struct recorded_tensor **results = ARENA_ARRAY(arena, const struct recorded_tensor *, dump->call_count);
    for (size_t i = dump->recording->tensor_count; i-- > 0;)
        if (dump->recording->tensors[i].call != NO_INDEX)
            results[dump->recording->tensors[i].call] = &dump->recording->tensors[i];
    return results;
}

static void pack_call(struct buffer *out, const struct judged_rank *rank, uint32_t position,
                      const struct recorded_tensor *const *first_results)
{
    const struct trace *trace = rank->judgement->trace;
    const struct call_pair *pair = judged_pair(rank, position);
    struct str name = rank->dump->calls[position].label;
    struct str whole = pair && rank->whole_labels ? rank->whole_labels[pair - trace->calls] : STR("");
    struct stored_call call = {(uint32_t)name.len, (uint32_t)whole.len, NO_INDEX,
                               pair ? position_of(rank, pair->forward) : NO_INDEX, 0};
    size_t start = out->len;

    buffer_add(out, STR_BYTES(call));
    buffer_add(out, name);
    buffer_add(out, whole);
    if (first_results)
        add_recorded_links(out, &call, rank->dump, position, first_results[position]);
    else if (pair)
        add_inferred_links(out, &call, rank, pair);
    memcpy(out->data + start, &call, sizeof call);
}

static void pack_measure(struct buffer *out, struct layering *layering, uint32_t position)
{
    const struct judged_rank *rank = layering->rank;
    const struct call *call = &rank->dump->calls[position];
    struct outcome outcome = shown_outcome(rank, position);
    struct stored_measure measure = {outcome.error, outcome.noise, find_layer(layering, position), role_of(outcome), 0};
    struct heat_layer *layer = &layering->layers.items[measure.layer];

    if (layer->worst == NO_INDEX || is_worse(outcome, layer->outcome)) {
        layer->worst = position;
        layer->outcome = outcome;
    }
    measure.marks |= call->comm ? MARK_EXCHANGES : 0;
    measure.marks |= outcome.status == CALL_RECEIVED ? MARK_RECEIVED : 0;
    measure.marks |= outcome.status == CALL_CAUSE ? MARK_BLAMED : 0;
    measure.marks |= call->phase == PHASE_GRADIENTS || call_lists_parameter(rank->dump, position) ? MARK_GRADIENTS : 0;
    buffer_add(out, STR_BYTES(measure));
}

static void pack_transfers(struct buffer *out, const struct judged_rank *rank)
{
    const struct dump *dump = rank->dump;
    struct comm_log log = {.rank = MAX(rank->id.rank, 0)};

    for (uint32_t i = 0; rank->world.count > 1 && i < dump->call_count; i++) {
        size_t first = log.exchanges.count;

        comm_log_add(&log, rank->world, &dump->calls[i]);
        for (size_t k = first; k < log.exchanges.count; k++) {
            const struct comm_exchange *exchange = &(rank->log ? rank->log : &log)->exchanges.items[k];
            struct stored_transfer transfer = {exchange->channel, exchange->role, i, judged_outcome(rank, i).sent};

            buffer_add(out, STR_BYTES(transfer));
        }
    }
    comm_log_fini(&log);
}

/* The median, as the error of gradients is. A dump without modules has no gradients of parameters. */
static double gradient_noise(const struct judgement *judgement)
{
    const struct trace *trace = judgement->trace;
    VECTOR(float) floors[2] = {0};

    for (uint32_t i = 0; i < trace->call_count; i++) {
        enum phase phase = trace->calls[i].target->phase;

        if (trace->calls[i].golden && (phase == PHASE_BACKWARD || phase == PHASE_GRADIENTS))
            VECTOR_PUSH(floors[phase == PHASE_GRADIENTS], judgement->outcomes[i].noise);
    }
    size_t kind = floors[1].count > 0;
    double noise = floors[kind].count ? median_of(floors[kind].items, floors[kind].count) : NAN;
    free(floors[0].items);
    free(floors[1].items);
    return noise;
}

static struct step_figures figures_of(const struct judgement *judgement)
{
    const struct ends *ends = &judgement->ends;
    const struct value_pair *result = ends->result;
    struct step_figures figures = {NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};

    if (result && result->golden) {
        figures.loss_error = ends_shown_error(ends);
        figures.loss_noise =
            judgement->outcomes[judgement->flow.links[value_index(judgement->trace, result)].call].noise;
    }
    if (result && result->golden && result->target->form->count == 1) {
        figures.loss = result->target->max;
        figures.golden_loss = result->golden->max;
    }
    if (ends->gradient_error >= 0) {
        figures.gradient_error = ends->gradient_error;
        figures.gradient_noise = gradient_noise(judgement);
    }
    if (judgement->parameter_count) {
        figures.weight_error = judgement->drift.typical;
        figures.weight_noise = judgement->drift.is_updated ? method.drift_per_update : judgement->census.roundoff;
    }
    return figures;
}

struct packed_rank rank_pack(const struct judged_rank *rank)
{
    struct packed_rank packed = {.figures = rank->figures ? *rank->figures : figures_of(rank->judgement),
                                 .has_finding = rank->judgement->candidate_count > 0};
    struct layering layering = {.rank = rank};
    const struct recorded_tensor **first_results = find_first_results(&layering.arena, rank->dump);

    map_init(&layering.containers, &layering.arena, 0);
    map_init(&layering.by_key, &layering.arena, 0);
    layering.by_callee = arena_array(&layering.arena, rank->dump->callee_count, sizeof *layering.by_callee);
    find_containers(&layering);
    pack_transfers(&packed.blobs[BLOB_TRANSFERS], rank);
    for (uint32_t i = 0; i < rank->dump->call_count; i++) {
        pack_call(&packed.blobs[BLOB_OUTLINE], rank, i, first_results);
        pack_measure(&packed.blobs[BLOB_MEASURES], &layering, i);
        packed.has_finding |= judged_outcome(rank, i).status == CALL_CAUSE;
    }
    pack_layers(&packed.blobs[BLOB_LAYERS], &layering);
    packed.has_finding &= !rank->is_cleared;
    buffer_free(&layering.key);
    free(layering.layers.items);
    arena_free(&layering.arena);
    return packed;
}

void packed_rank_fini(struct packed_rank *packed)
{
    for (size_t i = 0; i < BLOB_COUNT; i++)
        buffer_free(&packed->blobs[i]);
}

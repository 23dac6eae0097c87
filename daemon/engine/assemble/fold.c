#include "engine/assemble/fold.h"

#include "engine/infer/garbage.h"
#include "engine/infer/structure.h"

/* A folded call while its parts arrive. */
struct fold_slot {
    const struct node *first;
    struct fold_slot *next; /* In the order of one pass. */
    struct call call;
    struct folded_call folded;
    struct value_sums sums;
    uint32_t index;
    size_t latest_copy; /* That has made the call. */
};

struct folder {
    struct arena *arena, scratch;
    struct folding *folding;
    struct fold_slot head;
    struct fold_slot **by_node; /* Of the first copy. */
    uint64_t ending;            /* The place of its last module. */
    size_t count;
};

static uint64_t mix(uint64_t a, uint64_t b, uint64_t c)
{
    const uint64_t words[] = {a, b, c};

    return str_hash(STR_BYTES(words));
}

/* How often a callee has been called under one parent in one pass. */
struct turn {
    uint64_t scope, count;
};

/* For each node, what it has in common with the same call in another pass or copy: its callers, its callee and its
 * turn. */
static uint64_t *find_places(struct arena *arena, const struct tree *tree)
{
    uint64_t *places = ARENA_ARRAY(arena, uint64_t, tree->node_count);
    struct turn *turns = ARENA_ARRAY(arena, struct turn, 2 * tree->callee_count);

    for (size_t i = tree->count; i-- > 0;) {
        const struct node *parent = tree->order[i];

        for (const struct node *node = parent->first_child; node; node = node->next) {
            const struct call *call = node->call;
            bool is_after = node->pass == PASS_AFTER;

            if (call->callee->index == NO_INDEX)
                continue;
            struct turn *turn = &turns[2 * call->callee->index + (call->phase != PHASE_FORWARD)];
            const struct node *caller = node->is_outermost ? tree->root : parent;
            uint64_t scope = (uint64_t)caller->index << 32 | (caller != tree->root ? 0
                                                              : is_after           ? NO_INDEX
                                                                                   : node->micro_batch + 1);
            *turn = (struct turn){scope, turn->scope == scope ? turn->count + 1 : 0};
            /* The dumper loses track of where a backward call lies. */
            places[node->index] = call->phase == PHASE_GRADIENTS || (call->phase == PHASE_BACKWARD && node->forward)
                                      ? str_hash(call->callee->label) + call->phase
                                      : mix(places[caller->index], str_hash(call->callee->label),
                                            turn->count << 8 | call->phase << 1 | is_after);
        }
    }
    for (const struct node *node = tree->nodes; node < tree->nodes + tree->dump->call_count; node++)
        if (node->call->phase == PHASE_BACKWARD && node->forward)
            places[node->index] = ~places[node->forward->index];
    return places;
}

/* Experts differ from rank to rank, and so may the order of the gradients. */
static uint64_t find_ending(const struct tree *tree, const uint64_t *places)
{
    for (size_t i = tree->dump->call_count; i-- > 0;) {
        const struct call *call = &tree->dump->calls[i];

        if (call_is_module(call) && call->phase <= PHASE_BACKWARD && !(call->callee->roles & CALLEE_EXPERT))
            return places[i];
    }
    return 0;
}

/* Keeps the first reason why the fold, which shows one call for all its parts, may hide a fault. */
static void doubt(struct folder *folder, struct str label, const char *oddity, const char *here, const char *there)
{
    if (folder->folding->doubt)
        return;
    folder->folding->doubt =
        arena_printf(
            folder->arena,
            "%.*s %s in %s, unlike in %s, although both should do the same work. Dump all ranks in the same "
            "way. If they are, look at that call, or compare with a golden run of as many ranks and micro-batches.",
            STR_ARG(label), oddity, here, there)
            .data;
}

static void take_first_copy(struct folder *folder, struct tree *tree)
{
    const uint64_t *places = find_places(&folder->scratch, tree);
    struct fold_slot *latest = &folder->head;

    folder->ending = find_ending(tree, places);
    folder->by_node = ARENA_ARRAY(&folder->scratch, struct fold_slot *, tree->node_count);
    for (const struct node *node = tree->nodes; node < tree->nodes + tree->dump->call_count; node++) {
        if (node->call->is_dry_run)
            continue;
        struct map_entry *entry = map_put_copy(&folder->folding->places, STR_BYTES(places[node->index]), NULL);
        struct fold_slot *slot = entry->pointer;
        struct unfolded_call part = {0, node->index, node->label};

        /* A call that only later passes make follows the call that it follows there. */
        if (node->index && node->pass == PASS_FORWARD && !node->chunk && node->micro_batch != node[-1].micro_batch)
            latest = &folder->head;
        if (slot) {
            value_sums_add(&slot->sums, folder->arena, node, &part);
            if (slot->sums.oddity)
                doubt(folder, node->label, slot->sums.oddity, tree->dump->path, "its first micro-batch");
            slot->folded.second = slot->folded.second.label.len ? slot->folded.second : part;
            slot->folded.first = node->call->phase == PHASE_GRADIENTS ? part : slot->folded.first;
        } else {
            slot = entry->pointer = ARENA_NEW(&folder->scratch, struct fold_slot);
            *slot = (struct fold_slot){node, latest->next, *node->call, .folded.first = part};
            value_sums_init(&slot->sums, folder->arena, &folder->scratch, node->call);
            latest->next = slot;
            folder->count++;
        }
        latest = folder->by_node[node->index] = slot;
    }
}

static bool makes_nonfinite(const struct call *call)
{
    for (const struct value *value = call->values; value < call->values + call->value_count; value++)
        if (value_finiteness(value) >= SOME_INFINITY && !value_garbage(call, value))
            return value->place->section >= SECTION_OUTPUT;
    return false;
}

/* Copies may make different calls, as for an idle expert or for logging. `both_run_module` says that the other copy has
 * the forward call of these gradients. */
static void check_lone_call(struct folder *folder, const struct node *node, bool both_run_module, const char *other)
{
    if (node->call->callee->roles & CALLEE_EXPERT || folder->folding->uneven_dump)
        return;
    if (node->call->phase == PHASE_GRADIENTS && both_run_module)
        doubt(folder, node->label, "has a gradient", node->source->dump->path, other);
    else if (makes_nonfinite(node->call))
        doubt(folder, node->label, "is called and gives NaN or infinity", node->source->dump->path, other);
}

static bool has_apis(const struct dump *dump)
{
    for (size_t i = 0; i < dump->call_count; i++)
        if (!call_is_module(&dump->calls[i]))
            return true;
    return false;
}

/* A call that the first copy never makes is left out. */
static void take_other_copy(struct folder *folder, struct tree *tree, size_t copy)
{
    struct folding *folding = folder->folding;
    const uint64_t *places = find_places(tree->arena, tree);
    const char *first_path = folding->first_copy->dump->path, *path = tree->dump->path;

    if (!folding->uneven_dump &&
        (find_ending(tree, places) != folder->ending || has_apis(tree->dump) != has_apis(folding->first_copy->dump)))
        folding->uneven_dump = arena_str(folder->arena, str_from(path)).data;
    for (const struct node *node = tree->nodes; node < tree->nodes + tree->dump->call_count; node++) {
        if (node->call->is_dry_run)
            continue;
        struct fold_slot *slot = map_get(&folding->places, STR_BYTES(places[node->index]));

        if (!slot) {
            check_lone_call(folder, node,
                            node->forward && map_get(&folding->places, STR_BYTES(places[node->forward->index])),
                            first_path);
            continue;
        }
        slot->latest_copy = copy;
        value_sums_add(&slot->sums, folder->arena, node, &(struct unfolded_call){copy, node->index, node->label});
        if (slot->sums.oddity)
            doubt(folder, node->label, slot->sums.oddity, path, first_path);
    }
    for (const struct fold_slot *slot = folder->head.next; slot; slot = slot->next) {
        uint32_t forward = node_call_index(slot->first->forward);
        const struct fold_slot *module = forward == NO_INDEX ? NULL : folder->by_node[forward];

        if (slot->latest_copy != copy)
            check_lone_call(folder, slot->first, module && module->latest_copy == copy, path);
    }
}

/* A pipeline's schedule leaves the loss as it is, and divides the summed gradients. Clipping multiplies by a tensor. */
static double find_divisor(const struct tree *tree)
{
    const struct call *calls = tree->dump->calls;

    for (size_t i = 0; i < tree->dump->call_count; i++) {
        const struct value *values = calls[i].values;

        if (tree->nodes[i].pass != PASS_AFTER || !calls[i].callee->is_in_place || calls[i].value_count != 3 ||
            values->form->count < 2)
            continue;
        bool scales = call_has(&calls[i], OP_DIVIDES) ||
                      (call_has(&calls[i], OP_MULTIPLIES) && values[1].form->kind == VALUE_SCALAR);
        double number = values[1].max, divisor = call_has(&calls[i], OP_DIVIDES) ? number : 1 / number;
        /* An optimizer decays weights and moments by factors near 1. */
        return scales && values->form->requires_grad != GRAD_TRUE && divisor > 1.5 && isfinite(divisor) ? divisor : 1;
    }
    return 1;
}

static struct dump *create_dump(struct folder *folder, const struct dump *first, bool flattens)
{
    struct dump *dump = arena_copy(folder->arena, first, sizeof *dump);
    struct call *calls = ARENA_ARRAY(folder->arena, struct call, folder->count);
    struct form_cache forms = {folder->arena, ARENA_ARRAY(&folder->scratch, const struct form *, first->form_count),
                               flattens};

    folder->folding->calls = ARENA_ARRAY(folder->arena, struct folded_call, folder->count);
    dump->calls = calls;
    dump->call_count = dump->value_count = 0;
    dump->has_md5 = false;
    dump->task = STR("statistics");
    map_init(&dump->call_index, folder->arena, folder->count);
    for (struct fold_slot *slot = folder->head.next; slot; slot = slot->next) {
        const struct node *forward = slot->call.phase == PHASE_BACKWARD ? slot->first->forward : NULL;
        const struct fold_slot *forward_slot = forward ? folder->by_node[forward->index] : NULL;

        slot->call.number = forward_slot ? forward_slot->call.number : slot->call.number;
        bool is_recomputed = slot->first->pass == PASS_BACKWARD && slot->call.phase == PHASE_FORWARD;
        slot->sums.is_incomplete = (is_recomputed || folder->folding->uneven_dump) &&
                                   slot->sums.part_count < folder->folding->copy_count * folder->folding->pass_count;
        slot->call.values = value_sums_finish(&slot->sums, forward_slot ? &forward_slot->sums : NULL, &forms);
        slot->folded.values = slot->sums.folded;
        slot->folded.part_count = slot->sums.part_count;
        slot->index = (uint32_t)dump->call_count++;
        calls[slot->index] = slot->call;
        folder->folding->calls[slot->index] = slot->folded;
        map_put(&dump->call_index, slot->call.label, NULL)->number = slot->index;
        dump->value_count += slot->call.value_count;
    }
    return dump;
}

static struct tree *create_tree(struct folder *folder, const struct dump *dump)
{
    struct tree *tree = tree_create(folder->arena, dump);
    struct map *places = &folder->folding->places;

    for (const struct fold_slot *slot = folder->head.next; slot; slot = slot->next) {
        const struct node *parent =
            slot->first->recorded_parent && !slot->first->is_outermost ? slot->first->parent : NULL;
        struct node *node = &tree->nodes[slot->index];

        while (parent && !folder->by_node[parent->index])
            parent = parent->parent;
        node->recorded_parent = parent ? &tree->nodes[folder->by_node[parent->index]->index] : NULL;
        node->is_listed = slot->first->is_listed;
        tree->listed_count += node->is_listed;
    }
    for (size_t i = 0; i < places->count; i++)
        places->entries[i].number = ((const struct fold_slot *)places->entries[i].pointer)->index;
    tree->folding = folder->folding;
    tree_infer(tree);
    return tree;
}

struct tree *tree_fold(struct arena *arena, const struct fold_request *request, struct error *err)
{
    struct folder folder = {arena, .folding = ARENA_NEW(arena, struct folding)};
    struct tree *first = request->load(request->context, arena, 0, err), *tree = first;
    struct arena other = {0};

    if (!first)
        return NULL;
    *folder.folding = (struct folding){first, request->copy_count, tree_find_passes(first, request->chunk_count),
                                       .chunk_count = request->chunk_count};
    folder.folding->divisor = find_divisor(first);
    map_init(&folder.folding->places, arena, first->dump->call_count / MAX(folder.folding->pass_count, 1));
    take_first_copy(&folder, first);
    for (size_t copy = 1; copy < request->copy_count && (tree = request->load(request->context, &other, copy, err));
         copy++) {
        tree_find_passes(tree, request->chunk_count);
        take_other_copy(&folder, tree, copy);
        arena_reset(&other);
    }
    tree = tree ? create_tree(&folder, create_dump(&folder, first->dump, request->flattens)) : NULL;
    arena_free(&other);
    arena_free(&folder.scratch);
    return tree;
}

uint32_t *folding_locate(const struct folding *folding, struct arena *arena, struct tree *copy)
{
    uint32_t *indexes = ARENA_ARRAY(arena, uint32_t, copy->dump->call_count);

    tree_find_passes(copy, folding->chunk_count);
    const uint64_t *places = find_places(arena, copy);
    for (size_t i = 0; i < copy->dump->call_count; i++) {
        const struct map_entry *entry =
            copy->dump->calls[i].is_dry_run ? NULL : map_find(&folding->places, STR_BYTES(places[i]));

        indexes[i] = entry ? (uint32_t)entry->number : NO_INDEX;
    }
    return indexes;
}

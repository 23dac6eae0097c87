#include "engine/pair/policy.h"

#include <errno.h>

#include "engine/formats/format.h"
#include "engine/formats/spelling.h"
#include "engine/infer/structure.h"
#include "engine/pair/content/content.h"
#include "engine/pair/structure.h"
#include "engine/pair/train_infer.h"

static bool dumps_line_up(const struct dump *target, const struct dump *golden)
{
    for (size_t i = 0; target->call_count == golden->call_count && i < target->call_count; i++)
        if (!str_equal(target->calls[i].label, golden->calls[i].label))
            return false;
    return target->call_count == golden->call_count;
}

bool pairing_needs_trees(const struct pair_policy *policy, const struct dump *target, const struct dump *golden)
{
    return mapping_is(policy->mapping, MAPPING_LAYER) ||
           (policy->method == PAIR_BY_STRUCTURE && (policy->mapping || !dumps_line_up(target, golden)));
}

bool pair_side_load(struct pair_side *side, struct arena *arena, const struct mapping *mapping,
                    const struct stacks *stacks, struct error *err)
{
    if (side->dump->is_debug) {
        tree_infer(side->tree = tree_create(arena, side->dump));
        return true;
    }
    if (mapping_is(mapping, MAPPING_LAYER) && !stacks &&
        !(stacks = dump_stacks(arena, side->dump->folder, NULL, err)) && err->errno_value != ENOENT)
        return false;
    side->tree = tree_load(arena, side->dump, stacks, err);
    return side->tree != NULL;
}

/* Each call's label. With `by_turn`, a callee's backward calls are numbered from 0 in their order. */
static struct str *labels_of(struct arena *arena, const struct dump *dump, bool by_turn)
{
    struct str *labels = ARENA_ARRAY(arena, struct str, dump->call_count);
    uint32_t *turns = ARENA_ARRAY(arena, uint32_t, dump->callee_count);

    for (size_t i = 0; i < dump->call_count; i++) {
        const struct call *call = &dump->calls[i];

        labels[i] = by_turn && call->phase == PHASE_BACKWARD
                        ? label_renumbered(arena, call, turns[call->callee->index]++)
                        : call->label;
    }
    return labels;
}

/* Where a mapping has given two calls one label, the first meets the golden call. */
static void pair_by_labels(struct pairing *pairing, struct arena *arena, const struct str *labels, bool by_turn)
{
    const struct dump *golden = pairing->golden;
    const struct str *golden_labels = labels_of(arena, golden, by_turn);
    struct map waiting;

    map_init(&waiting, arena, golden->call_count);
    for (size_t i = 0; i < golden->call_count; i++)
        map_put(&waiting, golden_labels[i], NULL)->pointer = (void *)&golden->calls[i];
    for (size_t i = 0; i < pairing->target->call_count; i++) {
        struct map_entry *entry = map_find(&waiting, labels[i]);

        if (entry) {
            pairing->calls[i].golden = entry->pointer;
            entry->pointer = NULL;
        }
    }
}

/* The calls have the partners that a mapping, if there is one, gives them by name. Those tell the structure what each
 * callee is called in the golden run. A renamed call keeps its partner only if the structure leaves both alone. */
static void pair_by_trees(struct pairing *pairing, const struct pair_policy *policy,
                          const struct translation *translation)
{
    const struct dump *target = pairing->target;
    const struct tree *tree = translation->target.tree;
    struct str *names = policy->mapping ? ARENA_ARRAY(translation->arena, struct str, target->call_count) : NULL;
    bool *is_taken = ARENA_ARRAY(translation->arena, bool, translation->golden.tree->node_count);

    for (size_t i = 0; names && i < target->call_count; i++) {
        const struct call *named = pairing->calls[i].golden;

        names[i] = named ? named->callee->label : label_callee(translation->labels[i]);
    }
    const struct node_match *matches =
        pair_by_structure(translation->arena, tree, translation->golden.tree, names, policy->looks_through_modules);
    for (size_t i = 0; i < tree->count; i++)
        if (matches[i].golden)
            is_taken[matches[i].golden->index] = true;
    for (size_t i = 0; i < target->call_count; i++) {
        const struct node_match *found = &matches[tree->nodes[i].order];
        struct call_match *match = &pairing->calls[i];

        match->is_guess = found->is_guess;
        if (found->golden && found->golden->is_dumped)
            match->golden = found->golden->call;
        else if (match->golden && (is_taken[match->golden - pairing->golden->calls] ||
                                   str_equal(match->golden->callee->label, target->calls[i].callee->label)))
            match->golden = NULL;
    }
}

static void pair_calls(struct pairing *pairing, const struct pair_policy *policy, struct translation *translation)
{
    const struct dump *target = pairing->target, *golden = pairing->golden;
    bool by_turn = policy->method == PAIR_BY_TURN, by_structure = policy->method == PAIR_BY_STRUCTURE;

    /* The golden tree is spared only where pairing_needs_trees() has seen that they line up. */
    if (!policy->mapping && ((by_structure && !translation->golden.tree) || dumps_line_up(target, golden))) {
        for (size_t i = 0; i < target->call_count; i++)
            pairing->calls[i].golden = &golden->calls[i];
        return;
    }
    translation->labels = labels_of(translation->arena, target, by_turn);
    if (policy->mapping)
        mapping_translate(policy->mapping, translation);
    pairing->is_by_layers = translation->calls && mapping_is(policy->mapping, MAPPING_LAYER);
    if (!pairing->is_by_layers && (policy->mapping || !by_structure))
        pair_by_labels(pairing, translation->arena, translation->labels, by_turn);
    for (size_t i = 0; translation->calls && i < target->call_count; i++)
        if (pairing->is_by_layers || (by_structure && translation->calls[i]))
            pairing->calls[i].golden = translation->calls[i];
    if (by_structure)
        pair_by_trees(pairing, policy, translation);
}

static struct value_match *unmatched_values(struct arena *arena, const struct call *call)
{
    struct value_match *values = ARENA_ARRAY(arena, struct value_match, call->value_count);

    for (size_t i = 0; i < call->value_count; i++)
        values[i].target = (struct dumped_value){call, &call->values[i], NULL};
    return values;
}

static bool places_line_up(const struct call *target, const struct call *golden)
{
    for (size_t i = 0; i < MIN(target->value_count, golden->value_count); i++)
        if (!str_equal(target->values[i].place->suffix, golden->values[i].place->suffix))
            return false;
    return true;
}

/* Values meet at equal places, after `rule`, which may be NULL. When a place repeats, the n-th meets the n-th. */
static const struct value_match *pair_by_places(struct arena *arena, struct arena *scratch, const struct call *target,
                                                const struct call *golden, const struct api_rule *rule)
{
    struct value_match *values = unmatched_values(arena, target);
    struct map waiting;

    arena_reset(scratch);
    map_init(&waiting, scratch, golden->value_count);
    for (size_t i = golden->value_count; i-- > 0;)
        map_push(&waiting, golden->values[i].place->suffix, (void *)&golden->values[i]);
    for (size_t i = 0; i < target->value_count; i++) {
        const struct place *place = target->values[i].place;
        const struct str *suffix =
            rule && rule->moves[place->section] ? map_get(&rule->places, place->suffix) : &place->suffix;
        const struct value *partner = suffix ? map_pop(&waiting, *suffix) : NULL;

        values[i].golden = (struct dumped_value){partner ? golden : NULL, partner, NULL};
    }
    return values;
}

static void pair_values(struct pairing *pairing, struct arena *arena, const struct translation *translation)
{
    struct arena scratch = {0};

    for (size_t i = 0; i < pairing->target->call_count; i++) {
        const struct call *call = &pairing->target->calls[i];
        const struct api_rule *rule = translation->rules ? translation->rules[call->callee->index] : NULL;
        struct call_match *match = &pairing->calls[i];

        match->value_count = call->value_count;
        if (match->golden && ((rule && rule->places.arena) || !places_line_up(call, match->golden)))
            match->values = pair_by_places(arena, &scratch, call, match->golden, rule);
    }
    arena_free(&scratch);
}

/* The entries of -dm win. A call's other values keep their partners, unless the call has met another callee than its
 * own, whose arguments may be in any order. */
static void pair_named_values(struct pairing *pairing, struct arena *arena, const struct translation *translation)
{
    struct value_match *values = NULL;

    for (const struct named_value *named = translation->values.items;
         named && named < translation->values.items + translation->values.count; named++) {
        const struct call *call = &pairing->target->calls[named->call];
        struct call_match *match = &pairing->calls[named->call];

        if (!values || match->values != values) {
            bool keeps = match->golden && str_equal(match->golden->callee->label, call->callee->label);

            values = unmatched_values(arena, call);
            for (size_t i = 0; keeps && i < call->value_count; i++)
                values[i] = pairing_value(pairing, named->call, i);
            match->values = values;
        }
        values[named->index].golden = (struct dumped_value){named->golden_call, named->golden, NULL};
        match->golden = match->golden ? match->golden : named->golden_call;
    }
}

bool pairing_make(struct pairing *pairing, struct arena *arena, struct pair_side target, struct pair_side golden,
                  const struct pair_policy *policy, struct error *err)
{
    struct arena scratch = {0};
    struct translation translation = {.arena = &scratch, .target = target, .golden = golden};
    bool ok = true;

    *pairing =
        (struct pairing){target.dump, golden.dump, ARENA_ARRAY(arena, struct call_match, target.dump->call_count),
                         .golden_is_paired = ARENA_ARRAY(arena, bool, golden.dump->call_count)};
    if (policy->method == PAIR_WITH_INFERENCE) {
        ok = pair_with_inference(pairing, arena, policy->backend, err);
    } else {
        pair_calls(pairing, policy, &translation);
        pair_values(pairing, arena, &translation);
        pair_named_values(pairing, arena, &translation);
        pairing->refuses_unlike_dtypes = policy->refuses_unlike_dtypes && !translation.calls;
    }
    for (const struct call_match *match = pairing->calls; match < pairing->calls + target.dump->call_count; match++)
        if (match->golden)
            pairing->golden_is_paired[match->golden - golden.dump->calls] = true;
    for (const struct renaming *use = translation.renamings.items;
         use && use < translation.renamings.items + translation.renamings.count; use++)
        entry_mark(use->entry, pairing->calls[use->call].golden != NULL);
    if (policy->method == PAIR_BY_CONTENT)
        ok = pair_by_content(pairing, arena, policy->content, err);
    translation_fini(&translation);
    arena_free(&scratch);
    return ok;
}

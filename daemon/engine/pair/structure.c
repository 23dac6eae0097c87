#include "engine/pair/structure.h"

#include "engine/formats/spelling.h"
#include "engine/pair/sequence.h"

struct tree_side {
    const struct tree *tree;
    const struct str *names;
    struct node_match *matches; /* By order. On the golden side too, where `golden` is a node of the target. */
};

struct matcher {
    struct arena *arena;
    struct tree_side target, golden;
    bool crosses_frameworks, looks_through_modules;
    const struct callee **modules;   /* By the index of a target module, the golden one, or NULL. */
    const struct node **partners;    /* Room for the result of any sequence. */
    const struct node **repetitions; /* By the order of a golden call, the one that recomputes it. */
};

/* A graph leaves out the calls that nothing connects to its root. */
static bool is_in_tree(const struct node *node)
{
    return node && node->in_tree;
}

static const struct node *partner_of(const struct tree_side *side, const struct node *node)
{
    return is_in_tree(node) ? side->matches[node->order].golden : NULL;
}

static void pair(struct matcher *matcher, const struct node *target, const struct node *golden)
{
    if (!is_in_tree(golden))
        return;
    matcher->target.matches[target->order].golden = golden;
    matcher->golden.matches[golden->order].golden = target;
}

static void list_add(struct arena *arena, struct call_list *list, const struct node *node, struct str name)
{
    list->items = arena_make_room(arena, list->items, list->count, &list->capacity, sizeof *list->items);
    list->items[list->count++] = (struct listed_call){node, name};
}

static void pair_lists(struct matcher *matcher, struct call_list target, struct call_list golden)
{
    sequences_pair(target, golden, matcher->partners);
    for (size_t i = 0; i < target.count; i++)
        pair(matcher, target.items[i].node, matcher->partners[i]);
}

static struct str name_of(const struct tree_side *side, const struct node *node)
{
    return side->names && node->is_dumped ? side->names[node->index] : node->call->callee->label;
}

static bool is_module(const struct node *node)
{
    return call_is_module(node->call) && node->call->phase <= PHASE_GRADIENTS;
}

static bool is_api(const struct node *node)
{
    return !call_is_module(node->call) && node->call->phase <= PHASE_BACKWARD;
}

/* A module meets the one of its label, or else the one that it is inside its wrappers. It also keeps its place when its
 * class is swapped, as for a fused one. */
enum likeness { BY_LABEL, BY_PLAIN_LABEL, BY_PATH, BY_PLAIN_PATH, LIKENESS_COUNT };

static struct str module_key(struct arena *arena, const struct callee *callee, struct str label, enum likeness likeness)
{
    if (likeness == BY_LABEL || likeness == BY_PATH)
        return likeness == BY_LABEL ? label : callee->path;
    struct str path = module_plain_path(arena, callee->path);
    return likeness == BY_PLAIN_PATH
               ? path
               : arena_printf(arena, "%.*s %.*s", STR_ARG(path), STR_ARG(module_plain_class(callee->name)));
}

/* The first node of each module, by its callee's index. */
static const struct node **first_calls(struct arena *arena, const struct tree *tree)
{
    const struct node **nodes = ARENA_ARRAY(arena, const struct node *, tree->callee_count);

    for (size_t i = tree->count; i-- > 0;)
        if (call_is_module(tree->order[i]->call))
            nodes[tree->order[i]->call->callee->index] = tree->order[i];
    return nodes;
}

static void find_modules(struct matcher *matcher)
{
    struct arena *arena = matcher->arena;
    const struct tree *target = matcher->target.tree, *golden = matcher->golden.tree;
    const struct node **ours = first_calls(arena, target), **theirs = first_calls(arena, golden);

    for (enum likeness likeness = 0; likeness < LIKENESS_COUNT; likeness++) {
        struct map waiting;

        map_init(&waiting, arena, likeness == BY_LABEL ? golden->callee_count : 0);
        for (size_t i = 0; i < golden->callee_count; i++) {
            const struct callee *callee = theirs[i] ? theirs[i]->call->callee : NULL;

            if (callee)
                map_put(&waiting, module_key(arena, callee, callee->label, likeness), NULL)->pointer = (void *)callee;
        }
        for (size_t i = 0; waiting.count && i < target->callee_count; i++) {
            if (!ours[i] || matcher->modules[i])
                continue;
            matcher->modules[i] = map_get(
                &waiting, module_key(arena, ours[i]->call->callee, name_of(&matcher->target, ours[i]), likeness));
            if (matcher->modules[i])
                theirs[matcher->modules[i]->index] = NULL;
        }
    }
}

/* A module without a partner that only holds the model, or another module of its own plain path. */
static bool is_wrapper(struct arena *arena, const struct tree_side *side, const struct node *node)
{
    struct str path = node->call->callee->path;

    if (!call_is_module(node->call) || side->matches[node->order].golden)
        return false;
    for (const struct node *child = node->first_child; child; child = child->next)
        if (call_is_module(child->call) &&
            str_equal(module_plain_path(arena, child->call->callee->path), module_plain_path(arena, path)))
            return true;
    return module_plain_path(arena, path).len == 0;
}

/* By the index of each module, its calls of that phase which have no partner. */
static struct call_list *list_modules(struct arena *arena, const struct tree_side *side, enum phase phase)
{
    struct call_list *lists = ARENA_ARRAY(arena, struct call_list, side->tree->callee_count);

    for (size_t i = 0; i < side->tree->count; i++) {
        const struct node *node = side->tree->order[i];

        if (is_module(node) && node->call->phase == phase && !node->call->is_dry_run && !side->matches[i].golden)
            list_add(arena, &lists[node->call->callee->index], node, STR(""));
    }
    return lists;
}

static struct call_list without_recomputed(struct arena *arena, struct call_list calls)
{
    struct call_list originals = {0};

    for (size_t i = 0; i < calls.count; i++)
        if (!calls.items[i].node->recomputes)
            list_add(arena, &originals, calls.items[i].node, STR(""));
    return originals;
}

/* A recomputed call meets the golden run's recomputation if there is one, and else what its original met. */
static void pair_module_calls(struct matcher *matcher, struct call_list target, struct call_list golden)
{
    if (target.count == golden.count) {
        pair_lists(matcher, target, golden);
        return;
    }
    pair_lists(matcher, without_recomputed(matcher->arena, target), without_recomputed(matcher->arena, golden));
    for (size_t i = 0; i < target.count; i++) {
        const struct node *original = partner_of(&matcher->target, target.items[i].node->recomputes);
        const struct node *repetition = original ? matcher->repetitions[original->order] : NULL;

        pair(matcher, target.items[i].node, repetition ? repetition : original);
    }
}

static void pair_modules(struct matcher *matcher, enum phase phase)
{
    const struct call_list *target = list_modules(matcher->arena, &matcher->target, phase);
    const struct call_list *golden = list_modules(matcher->arena, &matcher->golden, phase);

    for (size_t i = 0; i < matcher->target.tree->callee_count; i++)
        if (target[i].count && matcher->modules[i])
            pair_module_calls(matcher, target[i], golden[matcher->modules[i]->index]);
}

/* By the order of each node, the API calls of that phase which it makes and which have no partner. */
static struct call_list *list_apis(const struct matcher *matcher, const struct tree_side *side, enum phase phase)
{
    const struct tree *tree = side->tree;
    struct call_list *lists = ARENA_ARRAY(matcher->arena, struct call_list, tree->count);
    uint32_t *owners = ARENA_ARRAY(matcher->arena, uint32_t, tree->count); /* Whose list takes its children. */
    bool is_flat = !matcher->target.tree->listed_count || !matcher->golden.tree->listed_count;

    for (size_t i = tree->count; i-- > 0;) {
        const struct node *node = tree->order[i];
        bool is_clear = is_flat || (node->type == NODE_COLLECTION && !node->is_apart) ||
                        (matcher->looks_through_modules && !side->matches[i].golden) ||
                        is_wrapper(matcher->arena, side, node);

        owners[i] = node->parent && is_clear ? owners[node->parent->order] : (uint32_t)i;
    }
    for (size_t i = 0; i < tree->count; i++) {
        const struct node *node = tree->order[i];

        if (is_api(node) && node->call->phase == phase && !node->call->is_dry_run && !side->matches[i].golden)
            list_add(matcher->arena, &lists[owners[node->parent->order]], node,
                     matcher->crosses_frameworks ? api_in_pytorch(matcher->arena, name_of(side, node))
                                                 : name_of(side, node));
    }
    return lists;
}

/* Of calls that pair_lists() has just paired. */
static bool is_rewritten(const struct matcher *matcher, struct call_list target, struct call_list golden)
{
    size_t ours = 0, theirs = 0, paired = 0;

    for (size_t i = 0; i < golden.count; i++)
        theirs += golden.items[i].node->is_dumped;
    for (size_t i = 0; i < target.count; i++) {
        const struct node *node = target.items[i].node, *partner = matcher->partners[i];
        bool both_dumped = node->is_dumped && partner && partner->is_dumped;

        if (both_dumped && !str_equal(node->call->callee->label, partner->call->callee->label))
            return true;
        ours += node->is_dumped;
        paired += both_dumped;
    }
    return paired < ours && paired < theirs;
}

static void pair_forward_apis(struct matcher *matcher)
{
    const struct call_list *target = list_apis(matcher, &matcher->target, PHASE_FORWARD);
    const struct call_list *golden = list_apis(matcher, &matcher->golden, PHASE_FORWARD);

    for (size_t i = matcher->target.tree->count; i-- > 0;) {
        const struct node *owner = matcher->target.matches[i].golden;

        if (!owner)
            continue;
        pair_lists(matcher, target[i], golden[owner->order]);
        bool is_guess = is_rewritten(matcher, target[i], golden[owner->order]);
        for (size_t k = 0; k < target[i].count; k++)
            matcher->target.matches[target[i].items[k].node->order].is_guess = is_guess;
    }
}

static void follow_forward_calls(struct matcher *matcher, bool (*is_wanted)(const struct node *))
{
    const struct tree_side *target = &matcher->target;

    for (size_t i = 0; i < target->tree->count; i++) {
        const struct node *node = target->tree->order[i];

        if (node->call->phase != PHASE_BACKWARD || !is_wanted(node) || !is_in_tree(node->forward))
            continue;
        const struct node *forward = partner_of(target, node->forward);
        if (forward && !forward->backward)
            forward = matcher->repetitions[forward->order];
        pair(matcher, node, forward ? forward->backward : NULL);
        target->matches[i].is_guess = target->matches[node->forward->order].is_guess;
    }
}

static bool is_of_an_extra_call(const struct tree_side *side, const struct node *backward)
{
    return is_in_tree(backward->forward) && !partner_of(side, backward->forward);
}

/* The forward call tells nothing if it was not recorded, or if a run repeats it for the backward pass. */
static void pair_other_backward_apis(struct matcher *matcher)
{
    const struct call_list *target = list_apis(matcher, &matcher->target, PHASE_BACKWARD);
    const struct call_list *golden = list_apis(matcher, &matcher->golden, PHASE_BACKWARD);

    for (size_t i = matcher->target.tree->count; i-- > 0;) {
        const struct node *owner = matcher->target.matches[i].golden;

        sequences_pair(target[i], owner ? golden[owner->order] : (struct call_list){0}, matcher->partners);
        for (size_t k = 0; k < target[i].count; k++) {
            const struct node *node = target[i].items[k].node, *partner = matcher->partners[k];

            if (partner &&
                !(is_of_an_extra_call(&matcher->target, node) && is_of_an_extra_call(&matcher->golden, partner)))
                pair(matcher, node, partner);
        }
    }
}

const struct node_match *pair_by_structure(struct arena *arena, const struct tree *target, const struct tree *golden,
                                           const struct str *names, bool looks_through_modules)
{
    struct matcher matcher = {
        .arena = arena,
        .looks_through_modules = looks_through_modules,
        .target = {target, names, ARENA_ARRAY(arena, struct node_match, target->count)},
        .golden = {golden, NULL, ARENA_ARRAY(arena, struct node_match, golden->count)},
        .crosses_frameworks = dump_pair_crosses_frameworks(target->dump, golden->dump),
        .modules = ARENA_ARRAY(arena, const struct callee *, target->callee_count),
        .partners = ARENA_ARRAY(arena, const struct node *, target->count),
        .repetitions = ARENA_ARRAY(arena, const struct node *, golden->count),
    };

    for (size_t i = 0; i < golden->count; i++)
        if (is_in_tree(golden->order[i]->recomputes))
            matcher.repetitions[golden->order[i]->recomputes->order] = golden->order[i];
    /* The root, the optimizer, and values that were saved by hand have only their labels. */
    for (size_t i = 0; i < target->count; i++)
        if (!is_module(target->order[i]) && !is_api(target->order[i]))
            pair(&matcher, target->order[i], tree_find(golden, target->order[i]->label));
    find_modules(&matcher);
    pair_modules(&matcher, PHASE_FORWARD);
    follow_forward_calls(&matcher, is_module);
    pair_modules(&matcher, PHASE_BACKWARD);
    pair_modules(&matcher, PHASE_GRADIENTS);
    pair_forward_apis(&matcher);
    follow_forward_calls(&matcher, is_api);
    pair_other_backward_apis(&matcher);
    return matcher.target.matches;
}

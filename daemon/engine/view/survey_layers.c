#include "engine/view/survey_layers.h"

#include <stdlib.h>

static struct str layer_path(const struct node *node)
{
    const struct node *module = node_module(node);
    const struct callee *callee = module ? module->call->callee : NULL;

    return !callee ? (struct str){0} : callee->layer_path.len ? callee->layer_path : callee->path;
}

static void find_containers(struct layering *layering)
{
    const struct tree *tree = layering->rank->tree;

    map_init(&layering->containers, &layering->arena, 0);
    for (const struct node *node = tree->nodes; node < tree->nodes + tree->dump->call_count; node++) {
        struct str path = call_is_module(node->call) ? layer_path(node) : (struct str){0};

        for (bool added = true; added && path.len;) {
            str_pop_last(&path);
            map_put(&layering->containers, path, &added);
        }
    }
}

enum survey_role outcome_role(const struct outcome *outcome)
{
    switch (outcome->status) {
    case CALL_CLEAN:
    case CALL_ACCEPTED:
        return ROLE_CLEAN;
    case CALL_UNMATCHED:
        return ROLE_UNPAIRED;
    default:
        return ROLE_INHERITS;
    }
}

static void weigh(struct layer *layer, const struct judged_rank *rank, uint32_t call)
{
    struct outcome own = judged_outcome(rank, call),
                   worst = layer->worst == NO_INDEX ? own : judged_outcome(rank, layer->worst);

    if (layer->worst == NO_INDEX || outcome_role(&own) > outcome_role(&worst) ||
        (outcome_role(&own) == outcome_role(&worst) && own.error > worst.error))
        layer->worst = call;
}

/* A backward module that is written in Python makes forward calls. Takes NULL. */
static bool goes_backward(const struct node *node)
{
    return node && (node->call->phase == PHASE_BACKWARD || node->call->phase == PHASE_GRADIENTS);
}

void layering_find(struct layering *layering)
{
    const struct tree *tree = layering->rank->tree;
    struct buffer key = {0};
    struct str before = {0};

    find_containers(layering);
    map_init(&layering->by_key, &layering->arena, 0);
    layering->of_call = ARENA_ARRAY(&layering->arena, uint32_t, tree->dump->call_count + 1);
    for (uint32_t i = 0; i < tree->dump->call_count; i++) {
        struct str path = layer_path(&tree->nodes[i]);
        bool is_between = !path.len || map_find(&layering->containers, path), added;
        bool backward = goes_backward(&tree->nodes[i]) || goes_backward(node_module(&tree->nodes[i]));

        /* The loss belongs to the forward pass, and the all_reduce of the gradients to the backward one. */
        backward = is_between ? str_starts_with(before, STR("<")) : backward;
        key.len = 0;
        buffer_add(&key, is_between ? STR("after ") : STR(""));
        buffer_add_char(&key, backward ? '<' : '>');
        buffer_add(&key, is_between ? before : path);
        struct map_entry *entry = map_put_copy(&layering->by_key, buffer_str(&key), &added);
        if (added) {
            struct str name =
                !is_between ? path
                            : arena_printf(&layering->arena, "(%.*s)", STR_ARG(path.len ? path : STR("top level")));

            entry->number = layering->layers.count;
            VECTOR_PUSH(layering->layers, (struct layer){entry->key, name, backward, NO_INDEX});
        }
        before = is_between ? before : entry->key;
        layering->of_call[i] = (uint32_t)entry->number;
        weigh(&layering->layers.items[entry->number], layering->rank, i);
    }
    buffer_free(&key);
}

void layering_fini(struct layering *layering)
{
    free(layering->layers.items);
    arena_free(&layering->arena);
}

/* Top-level APIs differ from rank to rank, so their collections are shown side by side. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/macros.h"
#include "engine/graph/merge/merger.h"

#define JOINED "Apis_Between_Modules_All_Ranks."

static bool is_joined(const struct node *node)
{
    return node->type == NODE_COLLECTION && str_starts_with(node->merge->own_name, STR(JOINED));
}

static struct str number_of(const struct node *collection)
{
    struct str name = collection->merge->own_name;

    return str_pop_last(&name);
}

static struct node *create_joined(struct merger *merger, struct tree *graph, struct str number)
{
    uint64_t count;
    struct node *node =
        tree_add_group(graph, STR(""), NODE_COLLECTION, str_to_u64(number, &count) ? (uint32_t)count : NO_INDEX);

    node->label = arena_concat(merger->arena, STR(JOINED), number); /* A listed call may have taken it. */
    merger_enrol(merger, node, 0);
    merger_rename(merger, graph, node, node->label);
    return node;
}

static void add_plain(struct merger *merger, struct tree *graph, struct node *joined, struct node *collection)
{
    merger->name.len = 0;
    buffer_printf(&merger->name, "Apis_Between_Modules_Rank%" PRId64 ".%.*s", collection->source->rank,
                  STR_ARG(number_of(collection)));
    node_move(collection, joined);
    merger_rename(merger, graph, collection, buffer_str(&merger->name));
}

void collections_join(struct merger *merger)
{
    struct tree *graph = merger->graphs[0];
    struct map by_number;

    arena_reset(&merger->scratch);
    map_init(&by_number, &merger->scratch, 0);
    for (size_t i = 0; i < merger->slice_count * merger->stage_count; i++) {
        for (struct node *node = merger->graphs[i]->root->first_child, *next; node; node = next) {
            next = node->next;
            if (node->type != NODE_COLLECTION)
                continue;
            struct map_entry *entry = map_put(&by_number, number_of(node), NULL);
            if (!entry->pointer) {
                entry->pointer = create_joined(merger, graph, number_of(node));
                if (i == 0)
                    node_move_before(entry->pointer, node);
                else
                    node_move(entry->pointer, graph->root);
            }
            add_plain(merger, graph, entry->pointer, node);
            if (i > 0)
                merger_adopt(merger, graph, node);
        }
    }
}

static int order_by_rank(const void *first, const void *second)
{
    int64_t a = (*(struct node *const *)first)->source->rank, b = (*(struct node *const *)second)->source->rank;

    return COMPARE(a, b);
}

void collections_sort(struct tree *graph)
{
    VECTOR(struct node *) children = {0};

    for (struct node *joined = graph->root->first_child; joined; joined = joined->next) {
        children.count = 0;
        for (struct node *child = is_joined(joined) ? joined->first_child : NULL; child; child = child->next)
            VECTOR_PUSH(children, child);
        VECTOR_SORT(children, order_by_rank);
        for (size_t i = 0; i < children.count; i++)
            node_move(children.items[i], joined);
    }
    free(children.items);
}

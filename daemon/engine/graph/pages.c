#include "engine/graph/pages.h"

static void inherit_pages(struct tree *graph)
{
    for (size_t i = graph->count - 1; i-- > 0;) {
        struct node *node = graph->order[i];

        if (node->page == PAGE_NONE)
            node->page = node->parent->page;
    }
}

/* As in msprobe, which takes the number at the end of a label. An API has its own in the middle. */
static void page_by_call_number(struct tree *golden)
{
    for (struct node *node = golden->root->first_child; node; node = node->next)
        if (node->page == PAGE_NONE)
            node->page = node->type != NODE_API && node->call->number != NO_INDEX ? node->call->number : 0;
}

int64_t graph_assign_pages(struct tree *target, struct tree *golden)
{
    bool past_forward = false;
    int64_t page = 0;

    if (target->page_count)
        return target->page_count;
    for (struct node *node = target->root->first_child; node; node = node->next) {
        if (node->type == NODE_MODULE) {
            bool is_forward = call_is_module(node->call) && node->call->phase == PHASE_FORWARD;

            page += is_forward && past_forward;
            past_forward = !is_forward;
        }
        node->page = page;
        if (node->match)
            node->match->page = page;
    }
    inherit_pages(target);
    if (golden) {
        page_by_call_number(golden);
        inherit_pages(golden);
    }
    return page + 1;
}

#include "engine/graph/build.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "engine/formats/format.h"
#include "engine/infer/garbage.h"
#include "engine/infer/structure.h"
#include "engine/model/recording.h"
#include "engine/report/parameters.h"

enum { OMISSIONS_SHOWN = 3, SUDDEN_GROWTH = 100 };

static const struct frame no_forward_call = {
    .text = STR_INIT("No stack: the forward call of this backward call was not recorded.")};
static const struct stack no_forward_stack = {.frames = &no_forward_call, .count = 1};

/* A backward call borrows the stack of a forward call that is listed before it: an API its own, and a module, as in
 * msprobe, that of its call number 0. */
static void add_stacks(struct tree *graph)
{
    const struct node **first_calls = xcalloc(graph->callee_count + 1, sizeof *first_calls);
    bool *is_seen = xcalloc(graph->node_count, sizeof *is_seen);

    for (struct node *node = graph->root->next_listed; node && node->is_listed; node = node->next_listed) {
        const struct call *call = node->call;
        const struct stack *own = stacks_find(graph->stacks, node->label);
        const struct node *lender = call_is_module(call) ? first_calls[call->callee->index] : node->forward;

        if (own && own->count)
            node->stack = own;
        else if (call->phase == PHASE_BACKWARD)
            node->stack = lender && is_seen[lender->index] ? lender->stack : &no_forward_stack;
        if (call->phase == PHASE_FORWARD && call->number == 0)
            first_calls[call->callee->index] = node;
        is_seen[node->index] = true;
    }
    free(is_seen);
    free(first_calls);
}

/* Numbers that a listed call has taken are passed over. */
static struct node *create_collection(struct tree *graph, size_t *number)
{
    struct str label;

    do
        label = arena_printf(graph->arena, "Apis_Between_Modules.%zu", (*number)++);
    while (tree_find(graph, label));
    return tree_add_group(graph, label, NODE_COLLECTION, (uint32_t)*number - 1);
}

static void collect_apis(struct tree *graph)
{
    size_t number = 0;

    for (struct node *node = graph->root->first_child; node; node = node->next) {
        if (node->type != NODE_API || !node->next || node->next->type != NODE_API)
            continue;
        struct node *collection = create_collection(graph, &number);
        collection->page = node->page;
        tree_enlist(graph, collection);
        node_move_before(collection, node);
        while (collection->next && collection->next->type == NODE_API)
            node_move(collection->next, collection);
        node = collection;
    }
}

static bool is_examined(const struct value *value)
{
    enum section section = value->place->section;

    return (section == SECTION_INPUT || section == SECTION_OUTPUT) && value->form->kind == VALUE_TENSOR &&
           !value->place->in_object && !value->form->batch_role;
}

/* msprobe's graphs look at the mean too. */
static bool is_nonfinite(const struct value *value)
{
    return value_finiteness(value) != ALL_FINITE || (value_has_statistic(value, STAT_MEAN) && !isfinite(value->mean));
}

static enum overflow_level overflow_of(const struct call *call)
{
    bool bad[SECTION_COUNT] = {0};
    double largest[SECTION_COUNT] = {[SECTION_INPUT] = NAN, [SECTION_OUTPUT] = NAN};

    for (const struct value *value = call->values; value && value < call->values + call->value_count; value++) {
        enum section section = value->place->section;

        if (!is_examined(value) || (value_tensor(value) && value_garbage(call, value)))
            continue;
        bad[section] |= is_nonfinite(value);
        if (value->place->depth == 1 && value->form->is_torch_tensor)
            largest[section] = fmax(largest[section], value->norm); /* Which passes over NaN. */
    }
    if (bad[SECTION_OUTPUT])
        return bad[SECTION_INPUT] ? OVERFLOW_HIGH : OVERFLOW_CRITICAL;
    if (bad[SECTION_INPUT])
        return OVERFLOW_MEDIUM;
    double growth = largest[SECTION_OUTPUT] / (largest[SECTION_INPUT] == 0 ? 1 : largest[SECTION_INPUT]);
    return growth > SUDDEN_GROWTH ? OVERFLOW_HIGH : OVERFLOW_NONE;
}

/* Garbage in the first output of a call that returns uninitialised memory means nothing. In any other that handles such
 * memory, only the inputs after the first count. */
static bool is_bad_beyond_buffer(const struct call *call)
{
    enum section section = call_has(call, OP_UNINITIALISED) ? SECTION_OUTPUT : SECTION_INPUT;

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        const struct place *place = value->place;
        bool counts = place->key == KEY_INPUT_KWARGS ? call->callee->listings & LISTED_NAMED_BUFFER &&
                                                           !value_is_argument(value, call->callee->op->unread)
                                                     : place->section == section && place->index > 0;

        if (counts && place->depth == 1 && is_examined(value) && is_nonfinite(value))
            return true;
    }
    return false;
}

static void mark_overflow(struct tree *graph)
{
    for (size_t i = 0; i < graph->count; i++) {
        const struct call *call = graph->order[i]->call;

        if (!(call->callee->listings & (LISTED_BUFFER | LISTED_NAMED_BUFFER)) || is_bad_beyond_buffer(call))
            graph->order[i]->overflow = overflow_of(call);
    }
}

struct tree *graph_load(struct arena *arena, const struct run_part *rank, const struct graph_options *options,
                        struct error *err)
{
    const struct dump *dump = dump_load(arena, rank->dump, options->progress, err);
    const struct stacks *stacks = dump ? dump_stacks(arena, dump->folder, NULL, err) : NULL;
    struct tree *tree = stacks ? tree_load(arena, dump, stacks, err) : NULL;

    if (!tree)
        return NULL;
    if (tree->listed_count == 0) {
        error_set(err, "%s/%s lists no calls, and a graph needs them%s", dump->folder, dump->format->parents_file,
                  dump->recording ? "" : "; dump at level L0 or mix");
        return NULL;
    }
    tree->rank = rank->number;
    for (struct node *node = tree->root->first_child, *next; node; node = next) {
        next = node->next;
        if (node->parent_evidence == EVIDENCE_ABSENT)
            node_detach(node);
    }
    for (size_t i = 0; i < dump->call_count; i++)
        node_take_values(arena, &tree->nodes[i]);
    add_stacks(tree);
    if (!tree->is_final)
        collect_apis(tree);
    tree_arrange(tree);
    if (options->overflow_check)
        mark_overflow(tree);
    return tree;
}

/* Returns how many calls are left out, and names the first few. */
static size_t list_omissions(struct buffer *names, const struct tree *graph)
{
    size_t count = 0;

    for (const struct node *node = graph->root; node && graph->count < graph->node_count; node = node->next_listed)
        if (!node->in_tree && (node->is_dumped || node->is_listed) && count++ < OMISSIONS_SHOWN)
            buffer_printf(names, "%s%.*s", count > 1 ? ", " : "", STR_ARG(node->label));
    return count;
}

char *graphs_describe_omissions(struct tree *const *ranks, size_t rank_count)
{
    struct buffer text = {0}, names = {0};
    size_t affected = 0;

    for (size_t i = 0; i < rank_count; i++) {
        size_t count = list_omissions(&names, ranks[i]);

        if (count && affected++ == 0)
            buffer_printf(&text, "%s: the graph leaves out %zu %s that %s does not connect to the model: %s%s",
                          ranks[i]->dump->folder, count, count == 1 ? "call" : "calls",
                          ranks[i]->dump->format->parents_file, buffer_cstr(&names),
                          count > OMISSIONS_SHOWN ? ", ..." : "");
    }
    if (affected > 1)
        buffer_printf(&text, "; calls are left out of %zu more %s of this merge too", affected - 1,
                      affected == 2 ? "rank" : "ranks");
    buffer_free(&names);
    return affected ? buffer_release(&text) : NULL;
}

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
            node->page = node->type != NODE_API && node->call->number <= INT32_MAX ? (int32_t)node->call->number : 0;
}

int64_t graph_assign_pages(struct tree *target, struct tree *golden)
{
    bool past_forward = false;
    int32_t page = 0;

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

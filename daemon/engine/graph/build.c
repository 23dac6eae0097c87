#include "engine/graph/build.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "base/utf8.h"
#include "engine/formats/format.h"
#include "engine/formats/json/pyval.h"
#include "engine/graph/parameters.h"
#include "engine/infer/structure.h"

enum { OMISSIONS_SHOWN = 3 };

#define NO_FORWARD_CALL "No stack: the forward call of this backward call was not recorded."
static const struct pyval no_forward_line = {
    .kind = PY_STR, .count = sizeof NO_FORWARD_CALL - 1, .text = NO_FORWARD_CALL};
static const struct stack no_forward_stack = {
    .frames = &(const struct frame){.source = STR_INIT(NO_FORWARD_CALL)},
    .count = 1,
    .spelled = &(const struct pyval){.kind = PY_LIST, .count = 1, .items = &no_forward_line}};

void source_add_data_dir(struct buffer *out, const struct tree *source)
{
    if (source->dump->data_dir != DATA_DIR_SET)
        return;
    char *absolute = realpath(source->dump->folder, NULL);
    utf8_repair(out, str_from(absolute ? absolute : source->dump->folder));
    buffer_add(out, STR("/dump_tensor_data"));
    free(absolute);
}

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
    return tree_add_group(graph, label, NODE_COLLECTION);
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

void graph_build(struct tree *tree)
{
    for (struct node *node = tree->root->first_child, *next; node; node = next) {
        next = node->next;
        if (node->parent_evidence == EVIDENCE_ABSENT)
            node_detach(node);
    }
    for (size_t i = 0; i < tree->dump->call_count; i++)
        node_take_op(tree->arena, &tree->nodes[i], tree->nodes[i].call);
    add_stacks(tree);
    if (!tree->is_final)
        collect_apis(tree);
    tree_arrange(tree);
}

static bool holds(const char *folder, const char *name)
{
    char *path = xasprintf("%s/%s", folder, name);
    bool exists = path_exists(path);

    free(path);
    return exists;
}

bool graph_check_folder(const char *folder, struct error *err)
{
    static const char *const names[] = {"dump.json", "construct.json", "stack.json"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (holds(folder, names[i]))
            continue;
        if (i == 0 && holds(folder, "debug.json"))
            return error_set(err, "%s is a dump of level debug, and a graph needs level L0 or mix", folder);
        return error_set(err, "%s/%s: the file is missing; %s", folder, names[i],
                         i == 0 ? "the training job was probably killed before it wrote it"
                                : "a graph needs dump.json, construct.json and stack.json, dumped at level L0 or mix");
    }
    return true;
}

struct tree *graph_load(struct arena *arena, const char *folder, int64_t rank, const struct read_progress *progress,
                        struct error *err)
{
    const struct dump *dump = dump_load(arena, path_join(arena, folder, "dump.json"), progress, err);
    const struct stacks *stacks = dump ? dump_stacks(arena, folder, NULL, err) : NULL;
    struct tree *tree = stacks ? tree_load(arena, dump, stacks, err) : NULL;

    if (!tree)
        return NULL;
    if (tree->listed_count == 0) {
        error_set(err, "%s lists no calls, and a graph needs them; dump at level L0 or mix",
                  path_join(arena, folder, "construct.json"));
        return NULL;
    }
    tree->rank = rank;
    graph_build(tree);
    return tree;
}

char *graph_describe_omissions(const struct tree *graph)
{
    const struct dump *dump = graph->dump;
    struct buffer names = {0};
    size_t count = 0;

    for (const struct node *node = graph->root; node; node = node->next_listed) {
        if (!node->in_tree && (node->is_dumped || node->is_listed) && count++ < OMISSIONS_SHOWN)
            buffer_printf(&names, "%s%.*s", count > 1 ? ", " : "", STR_ARG(node->label));
    }
    char *text = count ? xasprintf("%s: the graph leaves out %zu %s that construct.json does not connect to the "
                                   "model: %s%s",
                                   dump->folder, count, count == 1 ? "call" : "calls", buffer_cstr(&names),
                                   count > OMISSIONS_SHOWN ? ", ..." : "")
                       : NULL;
    buffer_free(&names);
    return text;
}

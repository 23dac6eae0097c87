#include "engine/graph/build.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "engine/formats/format.h"
#include "engine/formats/msprobe/labels.h"
#include "engine/graph/parameters.h"
#include "engine/graph/recompute.h"

enum { OMISSIONS_SHOWN = 3 };

struct builder {
    struct graph *graph;
    const struct construct *construct;
    bool is_final;      /* It names the root, as only that of a merged graph does, and so needs no repair. */
    struct buffer room; /* For a name that is only looked up. */
};

#define NO_FORWARD_CALL "No stack: the forward call of this backward call was not recorded."
static const struct pyval no_forward_line = {
    .kind = PY_STR, .count = sizeof NO_FORWARD_CALL - 1, .text = NO_FORWARD_CALL};
static const struct stack no_forward_stack = {.frames = {.kind = PY_LIST, .count = 1, .items = &no_forward_line}};

static enum node_type type_of(struct str name)
{
    static const struct str api_prefixes[] = {
        STR_INIT("Tensor"),    STR_INIT("Torch"),       STR_INIT("Functional"), STR_INIT("NPU"),
        STR_INIT("VF"),        STR_INIT("Distributed"), STR_INIT("Aten"),       STR_INIT("Mint"),
        STR_INIT("Primitive"), STR_INIT("Jit"),         STR_INIT("MindSpeed"),
    };

    for (size_t i = 0; name.len && i < ARRAY_LEN(api_prefixes); i++) {
        if (name.data[0] == api_prefixes[i].data[0] && str_starts_with(name, api_prefixes[i]))
            return NODE_API;
    }
    return NODE_MODULE;
}

static struct str replace_all(struct buffer *room, struct str text, struct str from, struct str to)
{
    room->len = 0;
    for (size_t at; (at = str_find(text, from)) != STR_NOT_FOUND; text = str_skip(text, at + from.len)) {
        buffer_add(room, str_slice(text, 0, at));
        buffer_add(room, to);
    }
    buffer_add(room, text);
    return buffer_str(room);
}

static struct str drop_segments(struct str name, size_t count)
{
    while (count--)
        str_pop_last(&name);
    return name;
}

/* A module's path is its parent's path and one more part. An in-place module breaks that. */
static bool is_misplaced(struct str name, struct str parent)
{
    return !str_equal(drop_segments(name, 4), drop_segments(parent, 3)) && str_segment_count(name) >= 5 &&
           str_segment_count(parent) >= 4;
}

/* Backward hooks lose track of nesting, so the forward call tells where a backward call belongs. */
static struct str repaired_parent(struct builder *builder, const struct construct_entry *entry)
{
    struct buffer *room = &builder->room;
    const struct construct_entry *twin, *parent = NULL;
    struct str stem;

    if (name_split_call(entry->name, BACKWARD, &stem)) {
        if (entry->parent.len && !is_misplaced(entry->name, entry->parent))
            return entry->parent;
        twin = construct_find(builder->construct, name_with_direction(room, entry->name, BACKWARD, FORWARD));
        if (twin && !twin->parent.len)
            return twin->parent;
        if (twin)
            parent = construct_find(builder->construct, name_with_direction(room, twin->parent, FORWARD, BACKWARD));
    } else if (!entry->parent.len && str_ends_with(entry->name, STR(".backward"))) {
        twin = construct_find(builder->construct, replace_all(room, entry->name, BACKWARD, FORWARD));
        if (twin && twin->parent.len)
            parent = construct_find(builder->construct, replace_all(room, twin->parent, FORWARD, BACKWARD));
    }
    return parent ? parent->name : entry->parent;
}

static const struct stack *stack_of(struct builder *builder, struct str name)
{
    const struct stack *own = stacks_find(builder->graph->source->stacks, name);
    struct buffer *room = &builder->room;
    struct str stem;

    if (own && own->frames.count)
        return own;
    if (name_split_call(name, BACKWARD, &stem)) {
        room->len = 0;
        buffer_add(room, stem);
        buffer_add(room, STR(".forward.0"));
    } else if (str_ends_with(name, STR(".backward"))) {
        replace_all(room, name, BACKWARD, FORWARD);
    } else {
        return NULL;
    }
    const struct node *forward = graph_find(builder->graph, buffer_str(room));
    return forward ? forward->stack : &no_forward_stack;
}

/* `entry` is that of the name, or NULL if it is not at hand. */
static struct node *find_or_create(struct builder *builder, struct str name, const struct construct_entry *entry)
{
    struct graph *graph = builder->graph;
    bool added;
    struct node *node = graph_put(graph, name, type_of(name), &added);

    if (!added)
        return node;
    node_take_op(graph->arena, node, dump_find(graph->source->dump, name));
    node->stack = stack_of(builder, name);
    if (builder->construct->has_micro_steps) {
        entry = entry ? entry : construct_find(builder->construct, name);
        node->page = entry ? entry->micro_step : 0;
    }
    return node;
}

static void add_listed_calls(struct builder *builder)
{
    struct node *root = builder->graph->root, *node = root, *parent = root;

    for (size_t i = 0; i < builder->construct->count; i++) {
        const struct construct_entry *entry = &builder->construct->entries[i];
        struct str parent_name = builder->is_final ? entry->parent : repaired_parent(builder, entry);

        /* Most calls follow their parent or a sibling. */
        if (str_equal(parent_name, node->name))
            parent = node;
        else if (!str_equal(parent_name, parent->name))
            parent = parent_name.len ? find_or_create(builder, parent_name, NULL) : root;
        node = find_or_create(builder, entry->name, entry);
        if (node != parent && node != root)
            node_move(node, parent);
    }
}

/* Numbers that a listed call has taken are passed over. */
static struct node *create_collection(struct graph *graph, size_t *number)
{
    for (;;) {
        bool added;
        struct str name = arena_printf(graph->arena, "Apis_Between_Modules.%zu", (*number)++);
        struct node *node = graph_put(graph, name, NODE_COLLECTION, &added);

        if (added)
            return node;
    }
}

static void collect_apis(struct graph *graph)
{
    size_t number = 0;

    for (struct node *node = graph->root->first_child; node; node = node->next) {
        if (node->type != NODE_API || !node->next || node->next->type != NODE_API)
            continue;
        struct node *collection = create_collection(graph, &number);
        collection->page = node->page;
        node_move_before(collection, node);
        while (collection->next && collection->next->type == NODE_API)
            node_move(collection->next, collection);
        node = collection;
    }
}

static bool split_gradients(struct str name, struct str *stem)
{
    const struct str word = STR("parameters_grad");

    if (name_split_call(name, word, stem))
        return true;
    *stem = name;
    return str_equal(str_pop_last(stem), word) && stem->len;
}

static uint64_t number_of(const struct node *node)
{
    uint64_t number;

    return name_last_number(node->name, &number) ? number : UINT64_MAX;
}

static void add_gradients(struct graph *graph)
{
    const struct dump *dump = graph->source->dump;
    struct map last_backward;
    struct str stem;
    bool added;

    map_init(&last_backward, graph->arena, 0);
    for (struct node *node = graph->root; node; node = node->next_created) {
        if (!name_split_call(node->name, BACKWARD, &stem))
            continue;
        struct map_entry *entry = map_put(&last_backward, stem, &added);
        if (added || number_of(node) > number_of(entry->pointer))
            entry->pointer = node;
    }
    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        struct node *parent = call->phase == PHASE_GRADIENTS && split_gradients(call->label, &stem)
                                  ? map_get(&last_backward, stem)
                                  : NULL;
        if (!parent)
            continue;
        struct node *node = graph_put(graph, call->label, NODE_MODULE, &added);
        if (added) {
            node_take_op(graph->arena, node, call);
            node_move(node, parent);
        }
    }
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

static bool load_source(struct arena *arena, const char *folder, const struct read_progress *progress,
                        struct graph_source *source, struct error *err)
{
    const char *construct_path = path_join(arena, folder, "construct.json");

    source->dump = dump_load(arena, path_join(arena, folder, "dump.json"), progress, err);
    if (!source->dump || !(source->construct = construct_load(arena, construct_path, err)))
        return false;
    if (source->construct->count == 0) {
        error_set(err, "%s lists no calls, and a graph needs them; dump at level L0 or mix", construct_path);
        return false;
    }
    source->stacks = stacks_load(arena, path_join(arena, folder, "stack.json"), err);
    return source->stacks != NULL;
}

struct graph *graph_load(struct arena *arena, const char *folder, int64_t rank, const struct read_progress *progress,
                         struct error *err)
{
    struct graph_source *source = ARENA_NEW(arena, struct graph_source);

    if (!load_source(arena, folder, progress, source, err))
        return NULL;
    source->rank = rank;
    const struct construct *construct = source->construct;
    struct builder builder = {.graph = graph_create(arena, source), .construct = construct};
    builder.is_final = str_equal(construct->entries[construct->count - 1].parent, builder.graph->root->name);
    add_listed_calls(&builder);
    buffer_free(&builder.room);
    if (!builder.is_final) {
        graph_nest_recomputed(builder.graph);
        collect_apis(builder.graph);
    }
    add_gradients(builder.graph);
    graph_arrange(builder.graph);
    return builder.graph;
}

static void note_omission(struct buffer *names, size_t *count, struct str name)
{
    if ((*count)++ < OMISSIONS_SHOWN)
        buffer_printf(names, "%s%.*s", *count > 1 ? ", " : "", STR_ARG(name));
}

char *graph_describe_omissions(const struct graph *graph)
{
    const struct dump *dump = graph->source->dump;
    struct buffer names = {0};
    size_t count = 0, ops_with_nodes = 0;

    for (const struct node *node = graph->root; node; node = node->next_created) {
        ops_with_nodes += node->op != NULL;
        if (!node->in_tree && (node->op || construct_find(graph->source->construct, node->name)))
            note_omission(&names, &count, node->name);
    }
    for (size_t i = 0; ops_with_nodes < dump->call_count && i < dump->call_count; i++) {
        if (!graph_find(graph, dump->calls[i].label))
            note_omission(&names, &count, dump->calls[i].label);
    }
    char *text = count ? xasprintf("%s: the graph leaves out %zu %s that construct.json does not connect to the "
                                   "model: %s%s",
                                   dump->folder, count, count == 1 ? "call" : "calls", buffer_cstr(&names),
                                   count > OMISSIONS_SHOWN ? ", ..." : "")
                       : NULL;
    buffer_free(&names);
    return text;
}

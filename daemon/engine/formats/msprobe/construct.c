/* Reads construct.json: the module call that encloses each call. */
#include "engine/formats/msprobe/files.h"

#include "base/path.h"
#include "engine/formats/json/pyjson.h"
#include "engine/formats/msprobe/labels.h"

enum { NEAR_CALLS = 40, NEAR_LEVELS = 4 };

struct parent_loader {
    struct tree *tree;
    struct map callees;
    bool has_pages;
    bool is_counted_late; /* The number of micro-steps came after some calls. */
    struct node *last;    /* Of the entry before. */
    size_t expected;      /* The first call that is still to be listed, if the file goes on in the dump's order. */
};

static bool is_micro_step(const struct pyval *value)
{
    return value->kind == PY_INT && value->integer >= 0 && value->integer < INT32_MAX;
}

/* The file lists an API in the dump's order, and a module before its calls where the dump has it after them. So a look
 * at the next few calls mostly spares the index, whose slots are seldom in the processor's cache. */
static struct node *find_listed(struct parent_loader *loader, struct str label)
{
    struct tree *tree = loader->tree;
    const struct call *calls = tree->dump->calls;
    size_t count = tree->dump->call_count;
    struct node *node = NULL;

    while (loader->expected < count && tree->nodes[loader->expected].is_listed)
        loader->expected++;
    for (size_t i = loader->expected; !node && i < MIN(loader->expected + NEAR_CALLS, count); i++)
        if (str_equal(calls[i].label, label) && (i == loader->expected || calls[i].phase != PHASE_OTHER))
            node = &tree->nodes[i];
    node = node ? node : tree_node_labelled(tree, &loader->callees, label);
    if (node->is_dumped && node->type == NODE_API && node->index > loader->expected)
        loader->expected = node->index;
    return node;
}

/* Most calls follow their parent, or a call not far below it. */
static struct node *find_parent(struct parent_loader *loader, struct str label)
{
    struct node *node = loader->last;

    for (size_t level = 0; node && level < NEAR_LEVELS; level++, node = node->recorded_parent)
        if (str_equal(node->label, label))
            return node;
    return tree_node_labelled(loader->tree, &loader->callees, label);
}

static bool read_entry(void *context, struct pyjson *reader, struct str label, struct error *err)
{
    struct parent_loader *loader = context;
    struct tree *tree = loader->tree;
    struct pyval value;
    int32_t page = PAGE_NONE;

    if (!pyjson_read(reader, &value, err))
        return false;
    if (str_equal(label, STR("megatron_micro_step_number"))) {
        if (!is_micro_step(&value))
            return pyjson_reject(reader, err, "megatron_micro_step_number should be a count");
        tree->page_count = value.integer + 1;
        loader->is_counted_late |= tree->listed_count > 0;
        return true;
    }
    if (value.kind == PY_LIST && value.count == 2 && is_micro_step(&value.items[1])) {
        page = (int32_t)value.items[1].integer;
        loader->has_pages = true;
        value = value.items[0];
    }
    if (value.kind != PY_STR && value.kind != PY_NONE)
        return pyjson_reject(reader, err, "the parent of %.*s should be a name, null or [name, micro-step]",
                             STR_ARG(label));

    struct node *parent = pyval_str(&value).len ? find_parent(loader, pyval_str(&value)) : NULL;
    struct node *node = find_listed(loader, label);
    tree->is_final = parent == tree->root; /* Only a merge names the root. */
    if (node == tree->root)
        return true;
    tree->listed_count += !node->is_listed;
    tree_enlist(tree, loader->last = node);
    node->is_listed = true;
    node->recorded_parent = parent == tree->root ? NULL : parent;
    node->page = tree->page_count ? MAX(page, 0) : page;
    return true;
}

bool construct_read(struct tree *tree, struct error *err)
{
    const struct map *dumped = &tree->dump->callees;
    struct parent_loader loader = {tree, .last = tree->root};

    map_init(&loader.callees, tree->arena, dumped->count);
    for (size_t i = 0; i < dumped->count; i++)
        map_put(&loader.callees, dumped->entries[i].key, NULL)->pointer = dumped->entries[i].pointer;
    if (!pyjson_read_file(path_join(tree->arena, tree->dump->folder, "construct.json"), "construct.json", read_entry,
                          &loader, err))
        return false;
    tree->callee_count = loader.callees.count;
    /* Micro-steps count only beside their number, and then a call that names none is in the first. */
    bool needs_settling = tree->page_count ? loader.is_counted_late : loader.has_pages;
    for (struct node *node = tree->root->next_listed; node && needs_settling; node = node->next_listed)
        node->page = tree->page_count ? MAX(node->page, 0) : PAGE_NONE;
    return true;
}

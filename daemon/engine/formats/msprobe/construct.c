/* Reads construct.json: the module call that encloses each call. */
#include "engine/formats/msprobe/files.h"

#include "base/path.h"
#include "engine/formats/json/pyjson.h"
#include "engine/formats/msprobe/labels.h"

struct parent_loader {
    struct tree *tree;
    struct map callees;
    bool has_pages;
    struct node *last; /* Of the entry before. */
    size_t expected;   /* The file lists APIs in the dump's order, so a look at this call mostly spares the index. */
};

static bool is_micro_step(const struct pyval *value)
{
    return value->kind == PY_INT && value->integer >= 0 && value->integer < INT32_MAX;
}

static struct node *find_listed(struct parent_loader *loader, struct str label)
{
    struct tree *tree = loader->tree;

    while (loader->expected < tree->dump->call_count && tree->nodes[loader->expected].is_listed)
        loader->expected++;
    if (loader->expected < tree->dump->call_count && str_equal(tree->nodes[loader->expected].label, label))
        return &tree->nodes[loader->expected];
    struct node *node = tree_node_labelled(loader->tree, &loader->callees, label);
    if (node->is_dumped && node->type == NODE_API && node->index > loader->expected)
        loader->expected = node->index;
    return node;
}

/* Most calls follow their parent or a sibling. */
static struct node *find_parent(struct parent_loader *loader, struct str label)
{
    struct node *last = loader->last;

    if (last->recorded_parent && str_equal(last->recorded_parent->label, label))
        return last->recorded_parent;
    return str_equal(last->label, label) ? last : tree_node_labelled(loader->tree, &loader->callees, label);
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
    node->page = page;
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
    for (struct node *node = tree->root->next_listed; node && (loader.has_pages || tree->page_count);
         node = node->next_listed)
        node->page = tree->page_count ? MAX(node->page, 0) : PAGE_NONE;
    return true;
}

#include "engine/formats/msprobe/construct.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "engine/formats/json/pyjson.h"
#include "engine/formats/msprobe/labels.h"

struct loader {
    struct tree *tree;
    struct pyjson *reader;
    struct map callees;
    bool has_pages;
    struct node *last; /* Of the entry before. */
    size_t expected;   /* The file lists APIs in the dump's order, so a look at this call mostly spares the index. */
};

static bool is_micro_step(const struct pyval *value)
{
    return value->kind == PY_INT && value->integer >= 0 && value->integer < INT32_MAX;
}

static struct node *find_listed(struct loader *loader, struct str label)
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
static struct node *find_parent(struct loader *loader, struct str label)
{
    struct node *last = loader->last;

    if (last->recorded_parent && str_equal(last->recorded_parent->label, label))
        return last->recorded_parent;
    return str_equal(last->label, label) ? last : tree_node_labelled(loader->tree, &loader->callees, label);
}

static bool read_entry(struct loader *loader, struct str label, struct error *err)
{
    struct tree *tree = loader->tree;
    struct pyval value;
    int32_t page = PAGE_NONE;

    if (!pyjson_read(loader->reader, &value, err))
        return false;
    if (str_equal(label, STR("megatron_micro_step_number"))) {
        if (!is_micro_step(&value))
            return pyjson_reject(loader->reader, err, "megatron_micro_step_number should be a count");
        tree->page_count = value.integer + 1;
        return true;
    }
    if (value.kind == PY_LIST && value.count == 2 && is_micro_step(&value.items[1])) {
        page = (int32_t)value.items[1].integer;
        loader->has_pages = true;
        value = value.items[0];
    }
    if (value.kind != PY_STR && value.kind != PY_NONE)
        return pyjson_reject(loader->reader, err, "the parent of %.*s should be a name, null or [name, micro-step]",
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
    struct loader loader = {tree, pyjson_open(path_join(tree->arena, tree->dump->folder, "construct.json"), err),
                            .last = tree->root};
    enum pyjson_step step = PYJSON_FAILED;
    struct str label;

    if (!loader.reader)
        return false;
    map_init(&loader.callees, tree->arena, dumped->count);
    for (size_t i = 0; i < dumped->count; i++)
        map_put(&loader.callees, dumped->entries[i].key, NULL)->pointer = dumped->entries[i].pointer;
    if (pyjson_enter(loader.reader, "construct.json", err))
        while ((step = pyjson_next_key(loader.reader, &label, err)) == PYJSON_KEY && read_entry(&loader, label, err))
            continue;
    bool ok = step == PYJSON_END && pyjson_finish(loader.reader, err);
    pyjson_close(loader.reader);
    tree->callee_count = loader.callees.count;
    /* Micro-steps count only beside their number, and then a call that names none is in the first. */
    for (struct node *node = tree->root->next_listed; node && (loader.has_pages || tree->page_count);
         node = node->next_listed)
        node->page = tree->page_count ? MAX(node->page, 0) : PAGE_NONE;
    return ok;
}

static bool holds(const char *folder, const char *name)
{
    char *path = xasprintf("%s/%s", folder, name);
    bool exists = path_exists(path);

    free(path);
    return exists;
}

bool folder_check_structure(const char *folder, struct error *err)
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

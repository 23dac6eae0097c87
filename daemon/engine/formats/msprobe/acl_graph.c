#include "engine/formats/msprobe/acl_graph.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/path.h"
#include "engine/formats/msprobe/labels.h"

struct entered_call {
    struct call op;
    struct entered_call *parent;
    size_t start, end; /* The places in the file of the op, and of the last op that ran inside it. */
};

/* The dump does not name its dumper, but no other leaves requires_grad out of a PyTorch tensor. */
static bool is_of_acl_graph(struct arena *arena, const struct call *first, const char *folder)
{
    return first->value_count && str_equal(first->values->form->type_label, STR("torch.Tensor")) &&
           first->values->form->requires_grad == GRAD_ABSENT &&
           !path_exists(path_join(arena, folder, "construct.json"));
}

/* The latest call of the nearest module whose path leads to this one. The model itself has the path __root__. */
static struct entered_call *find_parent(const struct map *latest, struct str path)
{
    struct entered_call *parent = NULL;

    if (str_equal(path, STR("__root__")))
        return NULL;
    for (str_pop_last(&path); path.len && !parent; str_pop_last(&path))
        parent = map_get(latest, path);
    return parent ? parent : map_get(latest, STR("__root__"));
}

static bool is_same_tensor(const struct value *a, const struct value *b)
{
    return a->form == b->form && value_same_statistics(a, b);
}

static const struct value *first_output(const struct call *call)
{
    for (size_t i = 0; i < call->value_count; i++)
        if (call->values[i].place->section == SECTION_OUTPUT)
            return &call->values[i];
    return NULL;
}

/* Of the APIs between a module's last child and the next module, those up to the one that made its output are its own.
 */
static void include_last_apis(struct entered_call *module, const struct call *ops, size_t count)
{
    const struct value *output = first_output(&module->op);

    for (size_t i = module->end + 1; output && i < count && !call_is_module(&ops[i]); i++) {
        const struct value *made = first_output(&ops[i]);

        if (made && is_same_tensor(made, output)) {
            module->end = i;
            return;
        }
    }
}

static int order_returns(const void *first, const void *second)
{
    const struct entered_call *a = first, *b = second;

    return a->end != b->end ? COMPARE(a->end, b->end) : COMPARE(b->start, a->start);
}

static void reorder(struct arena *arena, struct call *ops, size_t count)
{
    struct entered_call *calls = ARENA_ARRAY(arena, struct entered_call, count);
    struct map latest;

    map_init(&latest, arena, 0);
    for (size_t i = 0; i < count; i++) {
        calls[i] = (struct entered_call){.op = ops[i], .start = i, .end = i};
        if (call_is_module(&ops[i])) {
            calls[i].parent = find_parent(&latest, ops[i].callee->path);
            map_put(&latest, ops[i].callee->path, NULL)->pointer = &calls[i];
        }
    }
    for (size_t i = count; i-- > 0;) {
        if (call_is_module(&ops[i]))
            include_last_apis(&calls[i], ops, count);
        if (calls[i].parent)
            calls[i].parent->end = MAX(calls[i].parent->end, calls[i].end);
    }
    qsort(calls, count, sizeof *calls, order_returns);
    for (size_t i = 0; i < count; i++)
        ops[i] = calls[i].op;
}

bool acl_graph_reorder(struct call *ops, size_t count, const char *folder)
{
    struct arena arena = {0};
    bool applies = count && is_of_acl_graph(&arena, ops, folder);

    if (applies)
        reorder(&arena, ops, count);
    arena_free(&arena);
    return applies;
}

/* The order of calls in a dump of msprobe's AclGraphDumper.
 *
 * The other dumpers list a module where it returned, after its children. This one lists it where it was entered, so the
 * whole model would be the first call with a wrong output. It writes no construct.json, so paths tell the nesting.
 */
#include <stdlib.h>

#include "engine/formats/msprobe/files.h"

struct entered_call {
    struct call call;
    struct entered_call *parent;
    size_t start, end; /* The places in the file of the call, and of the last call that ran inside it. */
};

/* The dump does not name its dumper, but no other leaves requires_grad out of a PyTorch tensor. */
static bool is_of_acl_graph(const struct call *first, const char *folder)
{
    return first->value_count && str_equal(first->values->form->type_label, STR("torch.Tensor")) &&
           first->values->form->requires_grad == GRAD_ABSENT && !folder_holds(folder, "construct.json");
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

static const struct value *first_output(const struct call *call)
{
    for (size_t i = 0; i < call->value_count; i++)
        if (call->values[i].place->section == SECTION_OUTPUT)
            return &call->values[i];
    return NULL;
}

/* Of the APIs between a module's last child and the next module, those up to the one that made its output are its own.
 */
static void include_last_apis(struct entered_call *module, const struct call *calls, size_t count)
{
    const struct value *output = first_output(&module->call);

    for (size_t i = module->end + 1; output && i < count && !call_is_module(&calls[i]); i++) {
        const struct value *made = first_output(&calls[i]);

        if (made && made->form == output->form && value_same_statistics(made, output)) {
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

bool acl_graph_reorder(struct call *calls, size_t count, const char *folder)
{
    if (!count || !is_of_acl_graph(calls, folder))
        return false;
    struct arena arena = {0};
    struct entered_call *entered = ARENA_ARRAY(&arena, struct entered_call, count);
    struct map latest;

    map_init(&latest, &arena, 0);
    for (size_t i = 0; i < count; i++) {
        entered[i] = (struct entered_call){.call = calls[i], .start = i, .end = i};
        if (call_is_module(&calls[i])) {
            entered[i].parent = find_parent(&latest, calls[i].callee->path);
            map_put(&latest, calls[i].callee->path, NULL)->pointer = &entered[i];
        }
    }
    for (size_t i = count; i-- > 0;) {
        if (call_is_module(&calls[i]))
            include_last_apis(&entered[i], calls, count);
        if (entered[i].parent)
            entered[i].parent->end = MAX(entered[i].parent->end, entered[i].end);
    }
    qsort(entered, count, sizeof *entered, order_returns);
    for (size_t i = 0; i < count; i++)
        calls[i] = entered[i].call;
    arena_free(&arena);
    return true;
}

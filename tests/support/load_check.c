#include "tests/support/load_check.h"

#include "engine/formats/msprobe/files.h"
#include "engine/formats/msprobe/flatten.h"
#include "engine/formats/msprobe/leaf.h"

static bool print_alike(const struct pyval *a, const struct pyval *b)
{
    struct buffer first = {0}, second = {0};

    pyval_add_repr(&first, a);
    pyval_add_repr(&second, b);
    bool same = str_equal(buffer_str(&first), buffer_str(&second));
    buffer_free(&first);
    buffer_free(&second);
    return same;
}

static bool same_place(const struct place *a, const struct place *b)
{
    return str_equal(a->suffix, b->suffix) && a->key == b->key && a->index == b->index && a->depth == b->depth &&
           a->in_object == b->in_object;
}

static bool same_form(const struct form *a, const struct form *b)
{
    return a->kind == b->kind && print_alike(&a->leaf->fields, &b->leaf->fields) &&
           print_alike(&a->leaf->p2p, &b->leaf->p2p) && str_equal(a->checksum, b->checksum);
}

static bool same_value(const struct value *a, const struct value *b)
{
    for (size_t i = 0; i < STAT_COUNT; i++)
        if (!print_alike(LEAF_STATISTIC(a, i), LEAF_STATISTIC(b, i)))
            return false;
    return same_place(a->place, b->place) && same_form(a->form, b->form) &&
           str_equal(value_checksum(a), value_checksum(b)) && str_equal(value_file(a), value_file(b));
}

const struct call *load_check(const struct dump *dump)
{
    const struct call *differing = NULL;
    struct arena arena = {0};
    struct flattener flattener;

    flattener_init(&flattener, &arena);
    for (const struct call *call = dump->calls; !differing && call < dump->calls + dump->call_count; call++) {
        struct call plain = {.phase = call->phase};
        struct pyval json;
        struct error err;
        bool same = dump_read_op(&arena, dump->path, call->offset, &json, &err) &&
                    flatten_json(&flattener, &json, &plain) && plain.value_count == call->value_count;

        for (size_t i = 0; same && i < call->value_count; i++)
            same = same_value(&call->values[i], &plain.values[i]);
        differing = same ? NULL : call;
    }
    flattener_fini(&flattener);
    arena_free(&arena);
    return differing;
}

#include "tests/support/load_check.h"

#include "engine/dump/flatten.h"

/* pyval_equal() takes 0.0 for -0.0. */
static bool same_statistic(const struct pyval *a, const struct pyval *b)
{
    return pyval_equal(a, b) && (a->kind != PY_FLOAT || a->integer == b->integer);
}

static bool same_place(const struct place *a, const struct place *b)
{
    return str_equal(a->suffix, b->suffix) && a->key == b->key && a->index == b->index && a->depth == b->depth &&
           a->in_object == b->in_object;
}

static bool same_form(const struct form *a, const struct form *b)
{
    return a->kind == b->kind && pyval_equal(&a->fields, &b->fields) && pyval_equal(&a->p2p, &b->p2p) &&
           str_equal(a->checksum, b->checksum);
}

static bool same_value(const struct value *a, const struct value *b)
{
    for (size_t i = 0; i < STAT_COUNT; i++)
        if (!same_statistic(&a->stats[i], &b->stats[i]))
            return false;
    return same_place(a->place, b->place) && same_form(a->form, b->form) && str_equal(a->md5, b->md5) &&
           str_equal(a->data_name, b->data_name);
}

const struct op *load_check(const struct dump *dump)
{
    const struct op *differing = NULL;
    struct arena arena = {0};
    struct flattener flattener;

    flattener_init(&flattener, &arena);
    for (const struct op *op = dump->ops; !differing && op < dump->ops + dump->op_count; op++) {
        struct op plain = {.kind = op->kind};
        struct pyval json;
        struct error err;
        bool same = dump_read_op(&arena, dump->path, op->offset, &json, &err) &&
                    flatten_op(&flattener, &json, &plain) && plain.value_count == op->value_count;

        for (size_t i = 0; same && i < op->value_count; i++)
            same = same_value(&op->values[i], &plain.values[i]);
        differing = same ? NULL : op;
    }
    flattener_fini(&flattener);
    arena_free(&arena);
    return differing;
}

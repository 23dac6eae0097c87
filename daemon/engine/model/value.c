#include "engine/model/value.h"

const struct str statistic_keys[STAT_COUNT] = {STR_INIT("Max"), STR_INIT("Min"), STR_INIT("Mean"), STR_INIT("Norm")};

struct str section_name(enum section section)
{
    static const struct str names[SECTION_COUNT] = {
        [SECTION_INPUT] = STR_INIT("input"),   [SECTION_PARAMETERS] = STR_INIT("parameters"),
        [SECTION_OUTPUT] = STR_INIT("output"), [SECTION_GRADIENTS] = STR_INIT("parameters_grad"),
        [SECTION_DEBUG] = STR_INIT("debug"),
    };

    return names[section];
}

struct value_details *value_own_details(struct arena *arena, struct value *value)
{
    struct value_details *details = ARENA_NEW(arena, struct value_details);

    if (value->details)
        *details = *value->details;
    value->details = details;
    return details;
}

void value_copy_statistics(struct arena *arena, struct value *value, const struct value *from)
{
    const struct scalar *exact = from->details ? from->details->statistics : NULL;

    memcpy(value->stats, from->stats, sizeof value->stats);
    memcpy(value->stat_kinds, from->stat_kinds, sizeof value->stat_kinds);
    if (exact || value->details)
        value_own_details(arena, value)->statistics = exact;
}

static bool numbers_equal(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

bool value_same_statistics(const struct value *a, const struct value *b)
{
    for (size_t i = 0; i < STAT_COUNT; i++)
        if (a->stat_kinds[i] != b->stat_kinds[i] || !numbers_equal(a->stats[i], b->stats[i]))
            return false;
    return scalar_equal(&a->form->scalar, &b->form->scalar);
}

bool scalar_equal(const struct scalar *a, const struct scalar *b)
{
    if (a->kind != b->kind || a->fits_int64 != b->fits_int64)
        return false;
    return a->kind == SCALAR_FLOAT ? numbers_equal(a->number, b->number)
           : a->fits_int64         ? a->integer == b->integer
                                   : str_equal(a->text, b->text);
}

struct scalar value_statistic(const struct value *value, enum statistic statistic)
{
    struct scalar scalar = {.kind = value->stat_kinds[statistic], .number = value->stats[statistic]};

    if (scalar.kind == SCALAR_ABSENT || scalar.kind == SCALAR_FLOAT)
        return scalar;
    const struct scalar *exact = value->form->kind != VALUE_TENSOR              ? &value->form->scalar
                                 : value->details && value->details->statistics ? &value->details->statistics[statistic]
                                                                                : NULL;
    if (exact)
        return (struct scalar){scalar.kind, scalar.number, exact->text, exact->integer, exact->fits_int64};
    scalar.integer = (int64_t)scalar.number;
    scalar.fits_int64 = true;
    return scalar;
}

void scalar_add_text(struct buffer *out, const struct scalar *scalar)
{
    if (scalar->kind == SCALAR_FLOAT)
        buffer_add_double(out, scalar->number);
    else if (scalar->kind == SCALAR_BOOL)
        buffer_add(out, scalar->number ? STR("True") : STR("False"));
    else if (scalar->fits_int64)
        buffer_add_int(out, scalar->integer);
    else
        buffer_add(out, scalar->kind == SCALAR_ABSENT && !scalar->text.len ? STR("None") : scalar->text);
}

bool scalars_look_alike(const struct scalar *a, const struct scalar *b)
{
    struct buffer first = {0}, second = {0};

    if (a->kind == b->kind)
        return scalar_equal(a, b);
    scalar_add_text(&first, a);
    scalar_add_text(&second, b);
    bool are_alike = str_equal(buffer_str(&first), buffer_str(&second));
    buffer_free(&first);
    buffer_free(&second);
    return are_alike;
}

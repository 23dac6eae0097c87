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
    const struct spelled_statistics *spelled = from->details ? from->details->spelled : NULL;

    memcpy(value->stats, from->stats, sizeof value->stats);
    memcpy(value->stat_kinds, from->stat_kinds, sizeof value->stat_kinds);
    if (spelled || value->details)
        value_own_details(arena, value)->spelled = spelled;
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
    return a->kind == b->kind &&
           (a->kind == SCALAR_FLOAT ? numbers_equal(a->number, b->number) : str_equal(a->text, b->text));
}

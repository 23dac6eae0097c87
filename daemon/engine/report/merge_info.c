#include "engine/report/merge_info.h"

#include "base/json_writer.h"
#include "engine/assemble/combine.h"
#include "engine/formats/msprobe/leaf.h"

/* The caller appends the sentence, escaped, and the closing quote. */
static struct buffer *begin_sentence(struct json_writer *json)
{
    if (!json->out->len)
        json_open(json, NULL, '[');
    buffer_add_char(json_begin_value(json, NULL), '"');
    return json->out;
}

static void add_ranks(struct buffer *out, const struct call_group *group)
{
    for (size_t i = 0; i < group->count; i++) {
        buffer_add(out, i ? STR(", ") : STR("TP merge of ranks ["));
        buffer_add_int(out, group->members[i].node->source->rank);
    }
    buffer_add(out, STR("]\""));
}

static void add_formula(struct buffer *out, const struct split *slices, const struct value *whole,
                        enum statistic statistic)
{
    static const struct {
        struct str opening, between, closing;
    } formulas[STAT_COUNT] = {
        [STAT_MAX] = {STR_INIT(" Max = max("), STR_INIT(", "), STR_INIT(")")},
        [STAT_MIN] = {STR_INIT(" Min = min("), STR_INIT(", "), STR_INIT(")")},
        [STAT_MEAN] = {STR_INIT(" Mean = ("), STR_INIT(" + "), STR_INIT(") / ")},
        [STAT_NORM] = {STR_INIT(" Norm = sqrt("), STR_INIT("^2 + "), STR_INIT("^2)")},
    };
    double shares = 0;

    buffer_add_json_escaped(out, place_text(whole->place));
    for (size_t i = 0; i < slices->group->count; i++) {
        double share = split_share(slices, i);

        if (share == 0)
            continue;
        buffer_add(out, shares > 0 ? formulas[statistic].between : formulas[statistic].opening);
        if (statistic == STAT_MEAN && share != 1)
            buffer_printf(out, "%g * ", share);
        pyval_add_text(out, LEAF_STATISTIC(split_part(slices, i), statistic));
        shares += share;
    }
    buffer_add(out, formulas[statistic].closing);
    if (statistic == STAT_MEAN && shares == (double)slices->group->count)
        buffer_add_int(out, slices->group->count);
    else if (statistic == STAT_MEAN)
        buffer_printf(out, "%g", shares);
    buffer_add(out, STR(" = "));
    pyval_add_text(out, LEAF_STATISTIC(whole, statistic));
    buffer_add_char(out, '"');
}

static bool has_statistic(const struct split *slices, enum statistic statistic)
{
    for (size_t i = 0; i < slices->group->count; i++)
        if (value_has_elements(split_part(slices, i)) && !value_has_statistic(split_part(slices, i), statistic))
            return false;
    return true;
}

struct str merge_info_print(struct buffer *out, const struct node *node)
{
    struct json_writer json = {.out = out, .tight = true};
    const struct assembled_call *call = node->assembled;
    struct split parts;

    out->len = 0;
    for (size_t i = 0; call && i < node->call->value_count; i++) {
        const struct value *whole = &node->call->values[i];
        enum combination combination = assembly_combination(call, i, &parts);

        if (combination == COMBINED_SLICES && !out->len)
            add_ranks(begin_sentence(&json), parts.group);
        for (enum statistic statistic = 0; combination == COMBINED_SLICES && statistic < STAT_COUNT; statistic++)
            if (value_has_statistic(whole, statistic) && has_statistic(&parts, statistic))
                add_formula(begin_sentence(&json), &parts, whole, statistic);
        if (combination == COMBINED_REDUCED) {
            buffer_add(begin_sentence(&json), STR("output taken from "));
            buffer_add_json_escaped(out, parts.group->whole->node->label);
            buffer_add_json_escaped(out, split_value(&parts)->place->suffix);
            buffer_add_char(out, '"');
        }
    }
    for (size_t i = 0; call && i < call->remark_count; i++) {
        buffer_add_json_escaped(begin_sentence(&json), call->remarks[i]);
        buffer_add_char(out, '"');
    }
    if (out->len)
        json_close(&json, ']');
    return buffer_str(out);
}

#include "engine/compare/diff_json.h"

#include <math.h>

#include "engine/comm/origin.h"
#include "engine/formats/msprobe/leaf.h"

#define KEY(name) STR(", \"" name "\": ")
#define NOT_AVAILABLE STR("N/A")

static const struct str target_statistics[STAT_COUNT] = {STR_INIT("\"NPU max\": "), STR_INIT("\"NPU min\": "),
                                                         STR_INIT("\"NPU mean\": "), STR_INIT("\"NPU l2norm\": ")};
static const struct str golden_statistics[STAT_COUNT] = {STR_INIT("\"Bench max\": "), STR_INIT("\"Bench min\": "),
                                                         STR_INIT("\"Bench mean\": "), STR_INIT("\"Bench l2norm\": ")};

static void add_text(struct buffer *out, struct str key, struct str text)
{
    buffer_add(out, key);
    buffer_add_json_string(out, text);
}

static void add_statistics(struct buffer *out, const struct str *keys, const struct value *value)
{
    for (size_t i = 0; i < STAT_COUNT; i++) {
        const struct pyval *statistic = value ? LEAF_STATISTIC(value, i) : NULL;

        buffer_add(out, i ? STR(", ") : STR(""));
        buffer_add(out, keys[i]);
        if (!statistic)
            buffer_add_json_string(out, NOT_AVAILABLE);
        else if (statistic->kind == PY_NONE)
            buffer_add_json_string(out, STR("None"));
        else if (statistic->kind == PY_FLOAT && isnan(statistic->number))
            buffer_add_json_string(out, STR("Nan"));
        else if (statistic->kind == PY_BOOL && value->form->kind == VALUE_TENSOR)
            buffer_add_json_string(out, statistic->integer ? STR("True") : STR("False"));
        else
            pyval_add_json(out, statistic);
    }
}

static void add_p2p(struct buffer *out, struct str key, const struct value *value, struct str field)
{
    const struct pyval *member = value ? pyval_get(&value->form->leaf->p2p, field) : NULL;

    buffer_add(out, key);
    if (member && member->kind != PY_NONE)
        pyval_add_json(out, member);
    else
        buffer_add(out, STR("\"None\""));
}

static void add_forms(struct buffer *out, const struct line *line)
{
    const struct form *target = line->target->form, *golden = line->golden ? line->golden->form : NULL;

    add_text(out, STR("\"NPU Name\": "), line->name);
    add_text(out, KEY("Bench Name"), line->golden_name);
    add_text(out, KEY("NPU Dtype"), target->dtype_label);
    add_text(out, KEY("Bench Dtype"), golden ? golden->dtype_label : NOT_AVAILABLE);
    add_text(out, KEY("NPU Tensor Shape"), target->shape_label);
    add_text(out, KEY("Bench Tensor Shape"), golden ? golden->shape_label : NOT_AVAILABLE);
    add_text(out, KEY("NPU Requires_grad"), requires_grad_text(target->requires_grad));
    add_text(out, KEY("Bench Requires_grad"), requires_grad_text(golden ? golden->requires_grad : GRAD_ABSENT));
}

/* Each of these two returns the item's Result. */
static struct str add_checksums(struct buffer *out, const struct line *line)
{
    struct str target = leaf_checksum(line->target);
    struct str golden = line->golden ? leaf_checksum(line->golden) : NOT_AVAILABLE;

    add_text(out, KEY("NPU MD5"), target);
    add_text(out, KEY("BENCH MD5"), golden);
    return str_equal(target, golden) ? STR("pass") : line->golden ? STR("Different") : NOT_AVAILABLE;
}

static struct str add_metrics(struct buffer *out, struct buffer *scratch, const struct line *line)
{
    for (size_t i = 0; i < STATISTICS_METRIC_COUNT; i++) {
        scratch->len = 0;
        cell_add_text(scratch, &line->metrics[i]);
        add_text(out, STR(", "), metric_name(MODE_STATISTICS, i));
        add_text(out, STR(": "), buffer_str(scratch));
    }
    buffer_add(out, STR(", "));
    add_statistics(out, target_statistics, line->target);
    buffer_add(out, STR(", "));
    add_statistics(out, golden_statistics, line->golden);
    return line->golden ? STR("") : NOT_AVAILABLE;
}

static void add_item(struct buffer *out, struct buffer *scratch, const struct diff_op *op, const struct line *line,
                     struct str frames)
{
    bool grads_agree = line_requires_grad_consistent(DIALECT_TABLE, line);

    add_forms(out, line);
    struct str result = op->mode == MODE_MD5 ? add_checksums(out, line) : add_metrics(out, scratch, line);
    buffer_add(out, KEY("Requires_grad Consistent"));
    buffer_add(out, grads_agree ? STR("true") : STR("false"));
    bool looks_sound = !result.len || str_equal(result, STR("pass"));
    add_text(out, KEY("Result"), looks_sound && line->verdict ? verdict_name(line->verdict) : result);
    scratch->len = 0;
    if (line->golden && !grads_agree && op->mode != MODE_MD5)
        buffer_add(scratch, STR("requires_grad differs"));
    for (unsigned notes = line->notes; notes; notes &= notes - 1) {
        buffer_add(scratch, scratch->len ? STR("; ") : STR(""));
        buffer_add(scratch, note_sentence((enum note)__builtin_ctz(notes)));
    }
    add_text(out, KEY("Err_message"), buffer_str(scratch));
    buffer_add(out, KEY("NPU_Stack_Info"));
    buffer_add(out, frames.len ? frames : STR("\"N/A\""));
    add_text(out, KEY("state"), section_name(line->target->place->section));
    add_text(out, KEY("api_origin_name"), op->name);
    add_p2p(out, KEY("NPU P2POp op"), line->target, STR("op"));
    add_p2p(out, KEY("Bench P2POp op"), line->golden, STR("op"));
    add_p2p(out, KEY("NPU P2POp peer"), line->target, STR("peer"));
    add_p2p(out, KEY("Bench P2POp peer"), line->golden, STR("peer"));
}

void diff_json_add_op(struct buffer *out, struct buffer *scratch, const struct diff_op *op, struct str frames)
{
    buffer_add_json_string(out, op->name);
    buffer_add(out, op->differs ? STR(": {\"is_same\": false, \"op_items\": [")
                                : STR(": {\"is_same\": true, \"op_items\": ["));
    for (size_t i = 0; i < op->line_count; i++) {
        buffer_add(out, i ? STR(",\n  {") : STR("\n  {"));
        add_item(out, scratch, op, &op->lines[i], i ? STR("") : frames);
        buffer_add_char(out, '}');
    }
    buffer_add(out, STR("]}"));
}

static void add_section(struct buffer *out, const struct diff_op *op, enum section section)
{
    size_t count = 0;

    buffer_printf(out, "\n        \"%.*s\": {", STR_ARG(section_name(section)));
    for (const struct line *line = op->lines; line < op->lines + op->line_count; line++) {
        if (diff_section(line) != section)
            continue;
        add_text(out, count++ ? STR(",\n          ") : STR("\n          "), line->name);
        buffer_add(out, STR(": {"));
        if (op->mode == MODE_MD5)
            add_text(out, STR("\"NPU MD5\": "), leaf_checksum(line->target));
        else
            add_statistics(out, target_statistics, line->target);
        add_p2p(out, KEY("NPU P2POp peer"), line->target, STR("peer"));
        buffer_add_char(out, '}');
    }
    buffer_add(out, count ? STR("\n        }") : STR("}"));
}

char *diff_json_describe(const struct diff_op *op)
{
    struct buffer out = {0};

    buffer_add(&out, STR("      \"data_info\": {"));
    add_section(&out, op, SECTION_INPUT);
    buffer_add_char(&out, ',');
    add_section(&out, op, SECTION_OUTPUT);
    buffer_add(&out, STR("\n      },\n      \"stack_info\": "));
    if (op->stack)
        json_put_stack(&(struct json_writer){.out = &out, .indent = 2, .depth = 3}, NULL, op->stack);
    else
        buffer_add(&out, STR("null"));
    return buffer_release(&out);
}

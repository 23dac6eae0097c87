#include "engine/report/diff_json.h"

#include "engine/formats/msprobe/leaf.h"
#include "engine/report/origin_json.h"

#define NOT_AVAILABLE STR("N/A")

static const char *const target_statistics[STAT_COUNT] = {"NPU max", "NPU min", "NPU mean", "NPU l2norm"};
static const char *const golden_statistics[STAT_COUNT] = {"Bench max", "Bench min", "Bench mean", "Bench l2norm"};

static void put_statistics(struct json_writer *json, const char *const *keys, const struct value *value)
{
    for (size_t i = 0; i < STAT_COUNT; i++) {
        struct pyval statistic = value ? leaf_statistic(value, i) : pyval_from_str(NOT_AVAILABLE);

        if (statistic.kind == PY_NONE)
            statistic = pyval_from_str(STR("None"));
        else if (statistic.kind == PY_FLOAT && isnan(statistic.number))
            statistic = pyval_from_str(STR("Nan"));
        else if (statistic.kind == PY_BOOL && value->form->kind == VALUE_TENSOR)
            statistic = pyval_from_str(statistic.integer ? STR("True") : STR("False"));
        json_put_pyval(json, keys[i], &statistic);
    }
}

static void put_p2p(struct json_writer *json, const char *key, const struct value *value, struct str field)
{
    const struct pyval *member = value ? pyval_get(&value->form->leaf->p2p, field) : NULL;

    if (member && member->kind != PY_NONE)
        json_put_pyval(json, key, member);
    else
        json_put_text(json, key, STR("None"));
}

static void put_p2p_members(struct json_writer *json, const struct line *line)
{
    /* Nearly every line has none, so that text is written at once. */
    if (!line->target->form->leaf->p2p.count && !(line->golden && line->golden->form->leaf->p2p.count)) {
        json_put_encoded(json, NULL,
                         STR("\"NPU P2POp op\": \"None\", \"Bench P2POp op\": \"None\", "
                             "\"NPU P2POp peer\": \"None\", \"Bench P2POp peer\": \"None\""));
        return;
    }
    put_p2p(json, "NPU P2POp op", line->target, STR("op"));
    put_p2p(json, "Bench P2POp op", line->golden, STR("op"));
    put_p2p(json, "NPU P2POp peer", line->target, STR("peer"));
    put_p2p(json, "Bench P2POp peer", line->golden, STR("peer"));
}

static void put_forms(struct json_writer *json, const struct line *line)
{
    const struct form *target = line->target->form, *golden = line->golden ? line->golden->form : NULL;

    json_put_text(json, "NPU Name", line->name);
    json_put_text(json, "Bench Name", line->golden_name);
    json_put_text(json, "NPU Dtype", target->dtype_label);
    json_put_text(json, "Bench Dtype", golden ? golden->dtype_label : NOT_AVAILABLE);
    json_put_text(json, "NPU Tensor Shape", target->shape_label);
    json_put_text(json, "Bench Tensor Shape", golden ? golden->shape_label : NOT_AVAILABLE);
    json_put_text(json, "NPU Requires_grad", requires_grad_text(target->requires_grad));
    json_put_text(json, "Bench Requires_grad", requires_grad_text(golden ? golden->requires_grad : GRAD_ABSENT));
}

/* Each of these two returns the item's Result. */
static struct str put_checksums(struct json_writer *json, const struct line *line)
{
    struct str target = value_shown_checksum(line->target);
    struct str golden = line->golden ? value_shown_checksum(line->golden) : NOT_AVAILABLE;

    json_put_text(json, "NPU MD5", target);
    json_put_text(json, "BENCH MD5", golden);
    return str_equal(target, golden) ? STR("pass") : line->golden ? STR("Different") : NOT_AVAILABLE;
}

static struct str put_metrics(struct json_writer *json, struct buffer *scratch, const struct line *line)
{
    for (size_t i = 0; i < STATISTICS_METRIC_COUNT; i++) {
        scratch->len = 0;
        cell_add_text(scratch, &line->metrics[i]);
        json_put_text(json, metric_name(MODE_STATISTICS, i).data, buffer_str(scratch));
    }
    put_statistics(json, target_statistics, line->target);
    put_statistics(json, golden_statistics, line->golden);
    return line->golden ? STR("") : NOT_AVAILABLE;
}

static void add_item(struct diff_json *file, const struct diff_call *call, const struct line *line, struct str frames)
{
    struct json_writer *json = &(struct json_writer){.out = &file->out};
    struct buffer *scratch = &file->scratch;
    bool grads_agree = line_requires_grad_consistent(DIALECT_TABLE, line);

    json_open(json, NULL, '{');
    put_forms(json, line);
    struct str result = call->mode == MODE_MD5 ? put_checksums(json, line) : put_metrics(json, scratch, line);
    json_put_bool(json, "Requires_grad Consistent", grads_agree);
    bool looks_sound = !result.len || str_equal(result, STR("pass"));
    json_put_text(json, "Result", looks_sound && line->verdict ? verdict_name(line->verdict) : result);
    scratch->len = 0;
    if (line->golden && !grads_agree && call->mode != MODE_MD5)
        buffer_add(scratch, STR("requires_grad differs"));
    for (unsigned notes = line->notes; notes; notes &= notes - 1) {
        buffer_add(scratch, scratch->len ? STR("; ") : STR(""));
        buffer_add(scratch, note_sentence((enum note)__builtin_ctz(notes)));
    }
    json_put_text(json, "Err_message", buffer_str(scratch));
    json_put_encoded(json, "NPU_Stack_Info", frames.len ? frames : STR("\"N/A\""));
    json_put_text(json, "state", section_name(line->target->place->section));
    json_put_text(json, "api_origin_name", call->call->label);
    put_p2p_members(json, line);
    json_close(json, '}');
}

struct diff_json diff_json_begin(struct arena *arena, const struct stacks *stacks)
{
    struct diff_json file = {
        .arena = arena, .stacks = stacks, .frames = ARENA_ARRAY(arena, struct str, stacks ? stacks->stack_count : 0)};

    buffer_add_char(&file.out, '{');
    return file;
}

bool diff_json_takes(const struct call *call)
{
    return str_segment_count(call->label) >= 4;
}

void diff_json_add(struct diff_json *file, const struct diff_call *call, bool differs)
{
    const struct stack *stack = stacks_find(file->stacks, call->call->label);
    struct json_writer json = {.out = &file->out};
    struct str *frames = stack ? &file->frames[stack->index] : &(struct str){0};

    if (stack && !frames->len) {
        file->scratch.len = 0;
        json_put_stack(&(struct json_writer){.out = &file->scratch}, NULL, stack);
        *frames = arena_str(file->arena, buffer_str(&file->scratch));
    }
    buffer_add(&file->out, file->call_count++ ? STR(",\n") : STR("\n"));
    json_put_key(&json, call->call->label);
    json_open(&json, NULL, '{');
    json_put_bool(&json, "is_same", !differs);
    json_open(&json, "op_items", '[');
    for (size_t i = 0; i < call->line_count; i++) {
        buffer_add(&file->out, i ? STR(",\n  ") : STR("\n  "));
        add_item(file, call, &call->lines[i], i ? STR("") : *frames);
    }
    json_close(&json, ']');
    json_close(&json, '}');
}

void diff_json_end(struct diff_json *file)
{
    buffer_add(&file->out, STR("\n}\n"));
    buffer_free(&file->scratch);
}

static void put_section(struct json_writer *json, const struct diff_call *call, enum section section)
{
    json_open(json, section_name(section).data, '{');
    for (const struct line *line = call->lines; line < call->lines + call->line_count; line++) {
        if (diff_section(line) != section)
            continue;
        json_put_key(json, line->name);
        json_open_line(json, NULL, '{');
        if (call->mode == MODE_MD5)
            json_put_text(json, "NPU MD5", value_shown_checksum(line->target));
        else
            put_statistics(json, target_statistics, line->target);
        put_p2p(json, "NPU P2POp peer", line->target, STR("peer"));
        json_close(json, '}');
    }
    json_close(json, '}');
}

void diff_json_describe(const struct diff_json *file, const struct diff_call *call, struct suspect *suspect)
{
    struct buffer out = {0};
    struct json_writer json = origin_entry_begin(&out, call->call->label);

    put_section(&json, call, SECTION_INPUT);
    put_section(&json, call, SECTION_OUTPUT);
    json_close(&json, '}');
    suspect->json = origin_entry_end(&json, stacks_find(file->stacks, call->call->label), STR("null"));
    suspect->source = stack_source_line(stacks_find_caller(file->stacks, call->call->label));
}

#include "engine/view/hand_score.h"

#include <stdlib.h>

#include "base/number.h"
#include "engine/formats/msprobe/labels.h"
#include "engine/formats/msprobe/leaf.h"
#include "engine/graph/field_text.h"
#include "engine/measure/tensor_lines.h"
#include "engine/view/query.h"

static const char result_key[] = "Result", messages_key[] = "Err_message", grad_key[] = "Requires_grad Consistent";

static void forget_fields(json_t *values)
{
    static const enum dump_mode modes[] = {MODE_STATISTICS, MODE_TENSOR};
    const char *name;
    json_t *fields;

    json_object_foreach(values, name, fields)
    {
        for (size_t m = 0; m < ARRAY_LEN(modes); m++) {
            for (size_t i = 0; i < metric_count(modes[m]); i++)
                json_object_del(fields, metric_name(modes[m], i).data);
        }
        json_object_del(fields, result_key);
        json_object_del(fields, messages_key);
        json_object_del(fields, grad_key);
    }
}

void record_forget_score(struct vis_record *record)
{
    forget_fields(record->input);
    forget_fields(record->output);
}

static struct str field(const json_t *fields, const char *key)
{
    return json_str(json_object_get(fields, key));
}

/* Every field is stored as text. */
static struct pyval revive(struct str text)
{
    bool negative = str_starts_with(text, STR("-"));
    uint64_t whole;
    double number;

    if (!text.len || str_equal(text, STR("null")))
        return (struct pyval){0};
    if (str_equal(text, STR("True")) || str_equal(text, STR("False")))
        return (struct pyval){.kind = PY_BOOL, .integer = text.data[0] == 'T'};
    if (str_to_u64(str_skip(text, negative), &whole) && whole <= INT64_MAX)
        return (struct pyval){.kind = PY_INT, .integer = negative ? -(int64_t)whole : (int64_t)whole};
    if (double_parse(text.data, text.data + text.len, &number) == text.data + text.len)
        return pyval_from_double(number);
    return pyval_from_str(text);
}

static enum value_kind kind_of(const json_t *fields)
{
    if (json_object_get(fields, "group_ranks"))
        return VALUE_GROUP;
    if (!json_object_get(fields, "dtype"))
        return VALUE_NULL;
    return json_object_get(fields, "value") ? VALUE_SCALAR : VALUE_TENSOR;
}

/* What a leaf that is no tensor holds. */
static struct pyval revive_content(struct arena *arena, const json_t *fields, enum value_kind kind)
{
    const char *key = kind == VALUE_GROUP ? "group_ranks" : "value";
    struct pymember content = {str_from(key), revive(field(fields, key))};

    return (struct pyval){.kind = PY_DICT, .count = 1, .members = arena_copy(arena, &content, sizeof content)};
}

static void revive_value(struct arena *arena, const json_t *fields, struct place at, struct value *value)
{
    struct place *place = ARENA_NEW(arena, struct place);
    struct form *form = ARENA_NEW(arena, struct form);
    struct leaf *leaf = ARENA_NEW(arena, struct leaf);
    struct pyval stats[STAT_COUNT];
    struct pyval grad = revive(field(fields, "requires_grad"));

    *place = at;
    form->kind = kind_of(fields);
    form->requires_grad = grad.kind != PY_BOOL ? GRAD_ABSENT : grad.integer ? GRAD_TRUE : GRAD_FALSE;
    form->type_label = field(fields, "type");
    form->dtype_label = form->kind == VALUE_NULL ? STR("None") : field(fields, "dtype");
    form->shape_label = form->kind == VALUE_NULL ? STR("None") : field(fields, "shape");
    form->leaf = leaf;
    leaf->fields = revive_content(arena, fields, form->kind);
    leaf->checksum = field(fields, "md5");
    *value = (struct value){.place = place, .form = form};
    if (!str_equal(form->leaf->checksum, STR("00000000"))) /* Which stands for none. */
        value_own_details(arena, value)->checksum = form->leaf->checksum;
    for (size_t i = 0; i < STAT_COUNT; i++)
        stats[i] = revive(field(fields, statistic_keys[i].data));
    leaf_spell_statistics(arena, value, stats);
    form->dtype = dtype_named(form->dtype_label);
    form->shape.is_known = str_contains(form->shape_label, STR("[0")) || str_contains(form->shape_label, STR(" 0"));
    if (!str_equal(field(fields, "data_name"), STR("-1")))
        value_own_details(arena, value)->file = field(fields, "data_name");
}

/* Adds one side of the pair to `op`, whose values are `values`. */
static const struct value *revive_into(struct arena *arena, const struct stored_value *pair, enum tree_side side,
                                       struct call *call, struct value *values)
{
    struct str name = str_from(pair->names[side]);
    struct place place = place_from_suffix(str_skip(name, MIN(call->label.len, name.len)), pair->section);

    revive_value(arena, pair->fields[side], place, &values[call->value_count]);
    return &values[call->value_count++];
}

static struct dump dump_around(struct arena *arena, const struct vis_record *record)
{
    struct str tensors = str_from(record->tensor_folder);
    size_t end = str_find_last(tensors, STR("/"));
    const char *folder = arena_str(arena, str_slice(tensors, 0, end == STR_NOT_FOUND ? 0 : end)).data;

    return (struct dump){.path = folder, .folder = folder};
}

static void measure_tensors(struct arena *arena, const struct vis_record records[TREE_SIDES], struct line *lines,
                            size_t count, struct parallel *parallel)
{
    struct dump target = dump_around(arena, &records[TREE_TARGET]), golden = dump_around(arena, &records[TREE_GOLDEN]);
    struct job_env env;
    struct tensor_work work = {.env = &env, .target = &target, .golden = &golden, .total_bytes = 1};

    env_init(&env, parallel, (struct job_observer){0}, "match");
    lines_measure_tensors(&work, arena, lines, count);
    env_fini(&env);
}

static void append_score(json_t *fields, enum dump_mode mode, const struct line *line)
{
    struct buffer text = {0}, quoted = {0};

    for (size_t i = 0; i < metric_count(mode); i++) {
        text.len = 0;
        field_add_cell(&text, &line->metrics[i]);
        json_object_set_new(fields, metric_name(mode, i).data, json_text(buffer_str(&text)));
    }
    json_object_set_new(fields, grad_key,
                        json_string(line_requires_grad_consistent(DIALECT_GRAPH, line) ? "True" : "False"));
    json_object_set_new(fields, result_key, json_text(verdict_name(line->verdict)));
    text.len = 0;
    line_add_messages(&text, line);
    buffer_add_char(&quoted, '"');
    field_add_string(&quoted, buffer_str(&text));
    buffer_add_char(&quoted, '"');
    json_object_set_new(fields, messages_key, json_loadb(quoted.data, quoted.len, JSON_DECODE_ANY, NULL));
    buffer_free(&quoted);
    buffer_free(&text);
}

unsigned records_score(enum dump_mode mode, const struct tree_node *const nodes[TREE_SIDES],
                       struct vis_record records[TREE_SIDES], struct parallel *parallel)
{
    struct arena arena = {0};
    size_t pair_count, count = 0;
    struct stored_value *pairs = vis_records_pair(nodes, records, &pair_count);
    struct line *lines = ARENA_ARRAY(&arena, struct line, pair_count + 1);
    enum verdict worst = VERDICT_PASS;
    unsigned kinds = 0;
    struct call ops[TREE_SIDES];
    struct value *values[TREE_SIDES];
    struct map callees;

    map_init(&callees, &arena, 0);
    for (enum tree_side side = 0; side < TREE_SIDES; side++) {
        struct str name = nodes[side]->name;

        values[side] = ARENA_ARRAY(&arena, struct value, pair_count + 1);
        ops[side] = (struct call){.label = name, .values = values[side]};
        call_read_label(&ops[side], &callees);
    }
    for (size_t i = 0; mode != MODE_STRUCTURE && i < pair_count; i++) {
        struct stored_value pair = pairs[i];

        if (!pair.fields[TREE_TARGET]) {
            worst = VERDICT_WARNING;
            continue;
        }
        lines[count].name = str_from(pair.names[TREE_TARGET]);
        lines[count].target = revive_into(&arena, &pair, TREE_TARGET, &ops[TREE_TARGET], values[TREE_TARGET]);
        lines[count].target_op = &ops[TREE_TARGET];
        if (pair.fields[TREE_GOLDEN]) {
            lines[count].golden_name = str_from(pair.names[TREE_GOLDEN]);
            lines[count].golden = revive_into(&arena, &pair, TREE_GOLDEN, &ops[TREE_GOLDEN], values[TREE_GOLDEN]);
            lines[count].golden_op = &ops[TREE_GOLDEN];
        }
        if (mode == MODE_STATISTICS)
            line_measure_statistics(DIALECT_GRAPH, &lines[count]);
        pairs[count++] = pair;
    }
    if (mode == MODE_TENSOR)
        measure_tensors(&arena, records, lines, count, parallel);
    lines_judge(&(struct judging){.mode = mode, .dialect = DIALECT_GRAPH}, lines, count);
    for (size_t i = 0; i < count; i++) {
        enum value_kind kind = lines[i].target->form->kind;

        if (kind != VALUE_NULL && kind != VALUE_GROUP)
            append_score(pairs[i].fields[TREE_TARGET], mode, &lines[i]);
        worst = MAX(worst, lines[i].verdict);
        kinds |= BIT(kind);
    }
    /* The file keeps a tensor without statistics as a null, so nulls alone show no agreement. */
    if (kinds & BIT(VALUE_NULL) && !(kinds & BIT(VALUE_TENSOR)))
        worst = MAX(worst, VERDICT_WARNING);
    free(pairs);
    arena_free(&arena);
    return count ? worst : TREE_UNJUDGED;
}

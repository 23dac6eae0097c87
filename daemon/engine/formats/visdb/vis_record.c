/* The file has every field of a value as text. That is turned back into the leaf of a dump, and read as one. */
#include "engine/formats/visdb/vis_record.h"

#include "base/json_text.h"
#include "base/number.h"
#include "base/scan.h"
#include "engine/formats/format.h"
#include "engine/formats/msprobe/files.h"
#include "engine/formats/msprobe/forms.h"

static struct str field(const json_t *fields, const char *key)
{
    return json_str(json_object_get(fields, key));
}

static struct pyval read_scalar(struct str text)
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

/* "[2, 3]". */
static struct pyval read_shape(struct arena *arena, struct str text)
{
    if (!str_ends_with(text, STR("]")) || !scan_prefix(&text, STR("[")))
        return read_scalar(text);
    struct pyval *sizes = ARENA_ARRAY(arena, struct pyval, text.len);
    struct pyval list = {.kind = PY_LIST, .items = sizes};

    for (text.len--; text.len; scan_prefix(&text, STR(" ")))
        sizes[list.count++] = read_scalar(scan_until(&text, ','));
    return list;
}

/* Leaves out what the writer has added for the viewer's sake. */
static struct pyval read_leaf(struct arena *arena, json_t *fields)
{
    static const struct str texts[] = {STR_INIT("type"), STR_INIT("dtype"), STR_INIT("md5"), STR_INIT("data_name")};
    bool is_tensor = !json_object_get(fields, "value") && !str_starts_with(field(fields, "dtype"), STR("<class"));
    struct pymember *members = ARENA_ARRAY(arena, struct pymember, json_object_size(fields));
    struct pyval leaf = {.kind = PY_DICT, .members = members};
    const char *name;
    json_t *stored;

    json_object_foreach(fields, name, stored)
    {
        struct str key = str_from(name), text = json_str(stored);

        if ((str_equal(key, STR("dtype")) && !is_tensor) ||
            (str_equal(key, STR("data_name")) && str_equal(text, STR("-1"))) ||
            (str_equal(key, STR("md5")) && str_equal(text, STR("00000000"))))
            continue;
        members[leaf.count].key = key;
        members[leaf.count++].value = str_equal(key, STR("shape"))                  ? read_shape(arena, text)
                                      : str_is_one_of(key, texts, ARRAY_LEN(texts)) ? pyval_from_str(text)
                                                                                    : read_scalar(text);
    }
    return leaf;
}

/* A key is the node's label and the value's suffix, such as ".input.2.0". Only it tells inputs from weights. */
static struct place read_place(const struct node *node, enum vis_cell cell, struct str key)
{
    struct str suffix = str_starts_with(key, node->label) ? str_skip(key, node->label.len) : key;
    struct place place = {.suffix = suffix, .depth = (uint32_t)MAX(str_segment_count(suffix), 2) - 2};
    uint64_t index;

    place.section = cell == CELL_OUTPUT                         ? SECTION_OUTPUT
                    : node->call->phase == PHASE_GRADIENTS      ? SECTION_GRADIENTS
                    : str_contains(suffix, STR(".parameters.")) ? SECTION_PARAMETERS
                                                                : SECTION_INPUT;
    if (str_to_u64(str_segment(suffix, 2), &index)) {
        place.index = (uint32_t)MIN(index, NO_INDEX);
    } else if (place.section == SECTION_INPUT) {
        place.key = KEY_INPUT_KWARGS;
        place.name = str_segment(suffix, 2);
    }
    return place;
}

static void correct_result(json_t *fields)
{
    enum verdict least = stored_notes_verdict(field(fields, "Err_message"));

    if (least && !str_equal(field(fields, "Result"), verdict_name(VERDICT_ERROR)))
        json_object_set_new(fields, "Result", json_text(verdict_name(least)));
}

static void read_values(struct arena *arena, struct vis_record *record)
{
    size_t room = json_object_size(record->cells[CELL_INPUT]) + json_object_size(record->cells[CELL_OUTPUT]);
    struct value *values = ARENA_ARRAY(arena, struct value, room);
    struct call *call = arena_copy(arena, record->node.call, sizeof *call);
    struct forms forms;
    const char *key;
    json_t *fields;

    record->stored = ARENA_ARRAY(arena, struct vis_value, room);
    forms_init(&forms, arena, arena);
    for (enum section section = SECTION_INPUT; section <= SECTION_GRADIENTS; section++) {
        enum vis_cell cell = section == SECTION_OUTPUT ? CELL_OUTPUT : CELL_INPUT;

        json_object_foreach(record->cells[cell], key, fields)
        {
            struct place place = read_place(&record->node, cell, str_from(key));

            if (place.section != section || !json_is_object(fields))
                continue;
            struct pyval leaf = read_leaf(arena, fields);
            bool is_null = !json_object_get(fields, "dtype") && !json_object_get(fields, "group_ranks");
            forms_read_leaf(&forms, (struct leaf_source){.json = is_null ? NULL : &leaf}, &values[call->value_count]);
            values[call->value_count].place = arena_copy(arena, &place, sizeof place);
            record->stored[call->value_count++] = (struct vis_value){key, fields};
            correct_result(fields);
        }
    }
    forms_fini(&forms);
    record->node.call = call;
    record->node.values = call->values = values;
    record->node.value_count = call->value_count;
}

static const struct stack *read_stack(struct arena *arena, const json_t *lines)
{
    struct frame *frames = ARENA_ARRAY(arena, struct frame, json_array_size(lines));
    struct stack stack = {.frames = frames};

    for (; stack.count < json_array_size(lines); stack.count++)
        frames[stack.count] = frame_parse(json_str(json_array_get(lines, stack.count)));
    return arena_copy(arena, &stack, sizeof stack);
}

static bool read_record(struct arena *arena, const struct vis_file *file, const struct node *node,
                        struct vis_record *record, struct error *err)
{
    static const char sql[] = "SELECT input_data, output_data, stack_info, parallel_merge_info, matched_distributed, "
                              "dump_data_dir FROM tb_nodes LEFT JOIN tb_stack ON tb_stack.id = stack_id "
                              "WHERE tb_nodes.rowid = ?";
    struct sql_rows rows = sql_open(file->db[0], sql, "i", node->row);
    bool is_found = sql_next(&rows), ok = true;

    for (int i = 0; is_found && ok && i < VIS_CELL_COUNT; i++) {
        struct str text = column_str(rows.row, i);

        record->cells[i] = column_json(rows.row, i, i == CELL_STACK || i == CELL_MERGE ? JSON_ARRAY : JSON_OBJECT);
        ok = record->cells[i] || text.len == 0 || str_equal(text, STR("null")) ||
             error_set(err, "%s is damaged: the %s of %.*s is not the JSON that it should be", file->path,
                       sqlite3_column_name(rows.row, i), STR_ARG(node->label));
    }
    struct str tensors = is_found ? column_str(rows.row, VIS_CELL_COUNT) : STR("");
    const char *folder =
        arena_str(arena, str_slice(tensors, 0, str_contains(tensors, STR("/")) ? str_find_last(tensors, STR("/")) : 0))
            .data;
    record->dump = (struct dump){.path = folder, .folder = folder, .format = format_of(folder)};
    record->node = *node;
    record->node.stack = read_stack(arena, record->cells[CELL_STACK]);
    read_values(arena, record);
    return sql_close(&rows, err) && ok;
}

static enum section section_at(const struct vis_record *record, size_t index)
{
    return index < record->node.value_count ? record->node.values[index].place->section : SECTION_COUNT;
}

bool vis_records_read(struct vis_records *records, const struct vis_file *file, const struct node *target,
                      const struct node *golden, struct error *err)
{
    struct vis_record *sides = records->sides;
    size_t next[SIDE_COUNT] = {0};

    *records = (struct vis_records){0};
    if ((target && !read_record(&records->arena, file, target, &sides[SIDE_TARGET], err)) ||
        (golden && !read_record(&records->arena, file, golden, &sides[SIDE_GOLDEN], err)))
        return false;
    records->pairs =
        ARENA_ARRAY(&records->arena, struct vis_value_pair, sides[0].node.value_count + sides[1].node.value_count);
    for (enum section section;
         (section = MIN(section_at(&sides[0], next[0]), section_at(&sides[1], next[1]))) < SECTION_COUNT;) {
        struct vis_value_pair *pair = &records->pairs[records->pair_count++];

        pair->section = section;
        for (enum side side = 0; side < SIDE_COUNT; side++)
            if (section_at(&sides[side], next[side]) == section)
                pair->sides[side] = sides[side].stored[next[side]++];
    }
    return true;
}

void vis_records_free(struct vis_records *records)
{
    for (enum side side = 0; side < SIDE_COUNT; side++)
        for (size_t i = 0; i < VIS_CELL_COUNT; i++)
            json_decref(records->sides[side].cells[i]);
    arena_free(&records->arena);
}

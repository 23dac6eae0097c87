/* The viewer takes every field of a parameter as a string, spelled as msprobe spells it. */
#include "engine/report/parameter_text.h"

#include <assert.h>
#include <math.h>

#include "base/number.h"
#include "engine/formats/msprobe/leaf.h"
#include "engine/report/parameters.h"

enum { DECIMALS_KEPT = 6, DIGITS_MAX = 20, SCALE = 1000000 };

/* As "%.6f" does for a number that is not negative. Only what lies near a tie is left to printf. */
static void add_rounded(struct buffer *out, double number)
{
    double scaled = number * SCALE;

    if (scaled >= 1e12 || fabs(scaled - (double)(int64_t)scaled - 0.5) < 1e-3) {
        buffer_printf(out, "%.*f", DECIMALS_KEPT, number);
        return;
    }
    int64_t millionths = llrint(scaled);
    buffer_add_int(out, millionths / SCALE);
    size_t point = out->len;
    buffer_add_int(out, SCALE + millionths % SCALE);
    out->data[point] = '.';
}

/* Rounds what follows `start`, if that is a long decimal with an optional percent sign. */
static void round_long_decimal(struct buffer *out, size_t start)
{
    struct str text = str_skip(buffer_str(out), start);
    double number;

    if (text.len <= DECIMALS_KEPT + 2 || text.data[0] > '9')
        return;
    bool is_percent = text.data[text.len - 1] == '%';
    text.len -= is_percent;
    struct str decimals = text, whole = str_pop_first(&decimals);
    if (whole.len > DIGITS_MAX || decimals.len <= DECIMALS_KEPT || decimals.len > DIGITS_MAX || !str_is_digits(whole) ||
        !str_is_digits(decimals) || !double_parse(text.data, text.data + text.len, &number))
        return;
    out->len = start;
    add_rounded(out, number);
    if (is_percent)
        buffer_add_char(out, '%');
}

/* What follows `start` loses its single quotes, None becomes null, and a long decimal is rounded to 6 places. */
static void respell(struct buffer *out, size_t start)
{
    if (out->len == start)
        return;
    char *end = out->data + out->len, *kept = memchr(out->data + start, '\'', out->len - start);
    if (kept) {
        for (const char *byte = kept; byte < end; byte++) {
            if (*byte != '\'')
                *kept++ = *byte;
        }
        end = kept;
        out->len = (size_t)(end - out->data);
    }
    const struct str none = STR("None"), null = STR("null");
    for (char *at = out->data + start; (at = memchr(at, 'N', (size_t)(end - at))); at++) {
        if (str_starts_with((struct str){at, (size_t)(end - at)}, none))
            memcpy(at, null.data, null.len);
    }
    round_long_decimal(out, start);
}

static void field_add_string(struct buffer *out, struct str text)
{
    size_t start = out->len;

    /* Escaping neither makes nor breaks a quote or a None, so it can come first. */
    buffer_add_json_escaped(out, text);
    respell(out, start);
}

static void field_add_value(struct buffer *out, const struct pyval *value)
{
    if (value->kind == PY_FLOAT) {
        buffer_add_double(out, value->number);
    } else if (value->kind == PY_NONE) {
        buffer_add(out, STR("null"));
    } else if (value->kind == PY_STR) {
        field_add_string(out, pyval_str(value));
    } else if (value->kind == PY_LIST || value->kind == PY_DICT) {
        struct buffer text = {0};

        pyval_add_text(&text, value);
        buffer_add_json_escaped(out, buffer_str(&text));
        buffer_free(&text);
    } else {
        pyval_add_text(out, value);
    }
}

static void field_add_cell(struct buffer *out, const struct cell *cell)
{
    size_t start = out->len;

    /* Most percentages have more than six decimals, and rounding them needs no shortest digits first. */
    if (cell->kind == CELL_PERCENT && cell->number >= 1e-4 && cell->number < SCALE &&
        (double)llrint(cell->number * SCALE) / SCALE != cell->number) {
        add_rounded(out, cell->number);
        buffer_add_char(out, '%');
        return;
    }
    cell_add_text(out, cell);
    if (cell->kind == CELL_PERCENT && cell->number >= 1e-4) /* A smaller one has an exponent. */
        round_long_decimal(out, start);
}

size_t score_fields(enum dump_mode mode, unsigned fields[SCORE_FIELD_COUNT])
{
    unsigned count = 0;

    for (; count < metric_count(mode); count++)
        fields[count] = count;
    fields[count++] = mode == MODE_MD5 ? SCORE_RESULT : SCORE_GRADS_AGREE;
    fields[count++] = mode == MODE_MD5 ? SCORE_GRADS_AGREE : SCORE_RESULT;
    fields[count++] = SCORE_MESSAGES;
    return count;
}

struct str score_key(enum dump_mode mode, unsigned field)
{
    static const struct str keys[] = {STR_INIT("Requires_grad Consistent"), STR_INIT("Result"),
                                      STR_INIT("Err_message")};

    return field < SCORE_GRADS_AGREE ? metric_name(mode, field) : keys[field - SCORE_GRADS_AGREE];
}

void score_add_text(struct buffer *out, const struct line *line, unsigned field)
{
    size_t start = out->len;

    assert(line);
    if (field < SCORE_GRADS_AGREE) {
        field_add_cell(out, &line->metrics[field]);
    } else if (field == SCORE_GRADS_AGREE) {
        buffer_add(out, line_requires_grad_consistent(DIALECT_GRAPH, line) ? STR("True") : STR("False"));
    } else if (field == SCORE_RESULT) {
        buffer_add(out, verdict_name(line->verdict));
    } else {
        line_add_messages(out, line);
        respell(out, start);
    }
}

/* The fields that every parameter has. The first four are an enum statistic. */
enum known_field { KNOWN_DATA_NAME = STAT_COUNT, KNOWN_MD5, KNOWN_GRAD, KNOWN_DTYPE, KNOWN_SHAPE, KNOWN_COUNT };
/* The fields up to md5 differ among the values of one form. So do those of a score, which are numbered after them. */
enum { HOLE_SCORE = KNOWN_MD5 + 1, HOLES_MAX = HOLE_SCORE + SCORE_FIELD_COUNT };

static const struct str known_keys[KNOWN_COUNT] = {
    STR_INIT("Max"), STR_INIT("Min"),           STR_INIT("Mean"),  STR_INIT("Norm"),  STR_INIT("data_name"),
    STR_INIT("md5"), STR_INIT("requires_grad"), STR_INIT("dtype"), STR_INIT("shape"),
};
/* The order in which they follow the leaf's own fields. */
static const unsigned char added_order[KNOWN_COUNT] = {KNOWN_DATA_NAME, KNOWN_GRAD,  STAT_MAX,    STAT_MIN, STAT_MEAN,
                                                       STAT_NORM,       KNOWN_DTYPE, KNOWN_SHAPE, KNOWN_MD5};

struct form_text {
    const struct form *form;
    bool in_batch, is_group;
    struct str text; /* A JSON object, in which each hole is an empty string. */
    struct {
        size_t at;
        unsigned field;
    } holes[HOLES_MAX];
    size_t hole_count;
};

enum { RECENT_COUNT = 128, RECENT_SIZE_MAX = 744 };

/* A tensor is a parameter of each call and module that it passes, so most texts can be copied from shortly before. */
struct recent_parameter {
    const struct form_text *shared; /* NULL in a free slot. */
    struct value target, golden;
    size_t size;
    char text[RECENT_SIZE_MAX];
};

void parameter_printer_reset(struct parameter_printer *printer, enum dump_mode mode)
{
    arena_reset(&printer->arena);
    memset(printer->templates, 0, sizeof printer->templates);
    printer->mode = mode;
    printer->recent = arena_alloc(&printer->arena, RECENT_COUNT * sizeof *printer->recent);
    for (size_t i = 0; i < RECENT_COUNT; i++)
        printer->recent[i].shared = NULL;
}

void parameter_printer_fini(struct parameter_printer *printer)
{
    arena_free(&printer->arena);
    buffer_free(&printer->room);
    buffer_free(&printer->name);
}

static unsigned known_field_of(struct str key)
{
    unsigned field = 0;

    while (field < KNOWN_COUNT && !str_equal(key, known_keys[field]))
        field++;
    return field;
}

static bool is_shown(const struct parameter_printer *printer, const struct form_text *shared, struct str key)
{
    static const struct str of_p2p[] = {STR_INIT("op"), STR_INIT("peer"), STR_INIT("tag"), STR_INIT("group_id")};
    static const struct str of_group[] = {STR_INIT("type"), STR_INIT("group_ranks"), STR_INIT("group_id"),
                                          STR_INIT("data_name")};

    return (printer->mode == MODE_MD5 || !str_equal(key, known_keys[KNOWN_MD5])) &&
           !(shared->in_batch && str_is_one_of(key, of_p2p, ARRAY_LEN(of_p2p))) &&
           (!shared->is_group || str_is_one_of(key, of_group, ARRAY_LEN(of_group)));
}

static void put_hole(struct json_writer *json, struct form_text *shared, struct str key, unsigned field)
{
    json_put_key(json, key);
    json_put_text(json, NULL, STR(""));
    shared->holes[shared->hole_count].at = json->out->len - 1;
    shared->holes[shared->hole_count++].field = field;
}

static void put_field(struct parameter_printer *printer, struct json_writer *json, struct form_text *shared,
                      const struct pymember *member)
{
    const struct form *form = shared->form;
    unsigned field = known_field_of(member->key);

    if (!is_shown(printer, shared, member->key))
        return;
    if (field < HOLE_SCORE) {
        put_hole(json, shared, member->key, field);
        return;
    }
    json_put_key(json, member->key);
    buffer_add_char(json_begin_value(json, NULL), '"');
    if (field == KNOWN_DTYPE)
        field_add_string(json->out, form->dtype_label);
    else if (field == KNOWN_SHAPE && form->kind != VALUE_TENSOR)
        field_add_string(json->out, form->shape_label);
    else
        field_add_value(json->out, &member->value);
    buffer_add_char(json->out, '"');
}

static const struct form_text *template_of(struct parameter_printer *printer, const struct form *form, bool in_batch,
                                           bool is_compared)
{
    const struct form_text **slot = &printer->templates[form->index % TEMPLATE_SLOTS][is_compared];

    if (*slot && (*slot)->form == form && (*slot)->in_batch == in_batch)
        return *slot;
    struct form_text *shared = ARENA_NEW(&printer->arena, struct form_text);
    struct json_writer json = {.out = &printer->room, .tight = true};
    unsigned score[SCORE_FIELD_COUNT];

    *shared = (struct form_text){form, in_batch, .is_group = str_equal(form->type_label, STR("torch.ProcessGroup"))};
    printer->room.len = 0;
    json_open(&json, NULL, '{');
    for (size_t i = 0; i < form->leaf->fields.count; i++)
        put_field(printer, &json, shared, &form->leaf->fields.members[i]);
    for (size_t i = 0; i < KNOWN_COUNT; i++)
        if (!pyval_get(&form->leaf->fields, known_keys[added_order[i]]))
            put_field(printer, &json, shared, &(struct pymember){.key = known_keys[added_order[i]]});
    for (size_t i = 0; i < form->leaf->p2p.count; i++)
        if (!pyval_get(&form->leaf->fields, form->leaf->p2p.members[i].key))
            put_field(printer, &json, shared, &form->leaf->p2p.members[i]);
    for (size_t i = 0; is_compared && !shared->is_group && i < score_fields(printer->mode, score); i++)
        put_hole(&json, shared, score_key(printer->mode, score[i]), HOLE_SCORE + score[i]);
    json_close(&json, '}');
    shared->text = arena_str(&printer->arena, buffer_str(&printer->room));
    return *slot = shared;
}

static void fill_hole(struct buffer *out, struct buffer *room, unsigned field, const struct value *value,
                      const struct line *line)
{
    if (field < STAT_COUNT) {
        field_add_value(out, LEAF_STATISTIC(value, field));
    } else if (field == KNOWN_MD5) {
        field_add_string(out, value_shown_checksum(value));
    } else if (field == KNOWN_DATA_NAME) {
        field_add_string(out, value_file(value).len ? value_file(value) : STR("-1"));
    } else if (field != HOLE_SCORE + SCORE_MESSAGES) { /* These never need escaping. */
        score_add_text(out, line, field - HOLE_SCORE);
    } else {
        room->len = 0;
        score_add_text(room, line, SCORE_MESSAGES);
        buffer_add_json_escaped(out, buffer_str(room));
    }
}

static void fill_template(struct buffer *out, struct buffer *room, const struct form_text *shared,
                          const struct value *value, const struct line *line)
{
    size_t start = out->len, from = 0;

    for (size_t i = 0; i < shared->hole_count; i++) {
        buffer_add(out, str_slice(shared->text, from, shared->holes[i].at));
        from = shared->holes[i].at;
        size_t hole = out->len;
        fill_hole(out, room, shared->holes[i].field, value, line);
        /* The viewer takes a Max of null for no value at all. */
        if (shared->holes[i].field == STAT_MAX && str_equal(str_skip(buffer_str(out), hole), STR("null"))) {
            out->len = start;
            buffer_add(out, STR("{\"value\":\"null\"}"));
            return;
        }
    }
    buffer_add(out, str_skip(shared->text, from));
}

static void recall_template(struct parameter_printer *printer, struct buffer *out, const struct form_text *shared,
                            const struct value *value, const struct line *line)
{
    const struct value *golden = line ? line->golden : value;
    struct recent_parameter *slot =
        &printer->recent[(value->form->index + str_hash(STR_BYTES(value->stats))) % RECENT_COUNT];
    size_t start = out->len;

    if (slot->shared == shared && slot->golden.form == golden->form && value_same_bits(&slot->target, value) &&
        value_same_bits(&slot->golden, golden)) {
        buffer_add_bytes(out, slot->text, slot->size);
        return;
    }
    fill_template(out, &printer->room, shared, value, line);
    if (out->len - start > RECENT_SIZE_MAX)
        return;
    slot->shared = shared;
    slot->target = *value;
    slot->golden = *golden;
    slot->size = out->len - start;
    memcpy(slot->text, out->data + start, slot->size);
}

/* Whether the value and its golden one alone give the text. `line` may be NULL. */
static bool follows_from_values(enum dump_mode mode, const struct value *value, const struct line *line)
{
    return !value->details &&
           (!line || (mode == MODE_STATISTICS && line->target == value && line->golden &&
                      line->verdict == VERDICT_PASS && !line->rules && !line->notes && !line->remark.len));
}

void parameters_print(struct parameter_printer *printer, const struct node *node, const struct line *lines,
                      struct buffer *input, struct buffer *output)
{
    struct json_writer inputs = {.out = input, .tight = true}, outputs = {.out = output, .tight = true};
    bool in_batch = node->call->callee->op->exchange == EXCHANGE_BATCH;
    bool is_compared = lines && printer->mode != MODE_STRUCTURE;

    input->len = output->len = printer->name.len = 0;
    json_open(&inputs, NULL, '{');
    json_open(&outputs, NULL, '{');
    buffer_add(&printer->name, node->label);
    for (size_t i = 0; i < node->value_count; i++) {
        const struct value *value = &node->values[i];
        const struct line *line = is_compared ? &lines[i] : NULL;
        const struct form_text *shared = template_of(printer, value->form, in_batch, is_compared);
        struct json_writer *json = value->place->section == SECTION_OUTPUT ? &outputs : &inputs;

        printer->name.len = node->label.len;
        buffer_add(&printer->name, value->place->suffix);
        json_put_key(json, value_is_named_by_file(value) ? parameter_key(&printer->arena, node, value)
                                                         : buffer_str(&printer->name));
        if (follows_from_values(printer->mode, value, line))
            recall_template(printer, json_begin_value(json, NULL), shared, value, line);
        else
            fill_template(json_begin_value(json, NULL), &printer->room, shared, value, line);
    }
    json_close(&inputs, '}');
    json_close(&outputs, '}');
}

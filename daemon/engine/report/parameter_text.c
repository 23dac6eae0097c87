/* The viewer takes every field of a parameter as a string, spelled as msprobe spells it. */
#include "engine/report/parameter_text.h"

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

/* A string loses its single quotes, None becomes null, and a long decimal is rounded to 6 places. */
static void field_add_string(struct buffer *out, struct str text)
{
    size_t start = out->len;

    if (text.len == 0)
        return;
    /* Escaping neither makes nor breaks a quote or a None, so it can come first. */
    buffer_add_json_escaped(out, text);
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
    if (cell->kind == CELL_PERCENT)
        round_long_decimal(out, start);
}

/* The fields that every parameter has. The first four are an enum statistic. */
enum known_field { KNOWN_DATA_NAME = STAT_COUNT, KNOWN_MD5, KNOWN_GRAD, KNOWN_DTYPE, KNOWN_SHAPE, KNOWN_COUNT };
/* Those up to here differ among the values of one form. */
enum { HOLES_MAX = KNOWN_MD5 + 1 };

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
    struct str text; /* From after the key to before the closing brace. */
    struct {
        size_t at;
        unsigned field;
    } holes[HOLES_MAX];
    size_t hole_count;
};

void parameter_printer_reset(struct parameter_printer *printer, enum dump_mode mode)
{
    arena_reset(&printer->arena);
    memset(printer->templates, 0, sizeof printer->templates);
    printer->mode = mode;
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

static void add_field(struct parameter_printer *printer, struct form_text *shared, const struct pymember *member)
{
    const struct form *form = shared->form;
    struct buffer *text = &printer->room;
    unsigned field = known_field_of(member->key);

    if (!is_shown(printer, shared, member->key))
        return;
    buffer_add(text, text->len ? STR(",") : STR("\":{"));
    buffer_add_json_string(text, member->key);
    buffer_add(text, STR(":\""));
    if (field < HOLES_MAX) {
        shared->holes[shared->hole_count].at = text->len;
        shared->holes[shared->hole_count++].field = field;
    } else if (field == KNOWN_DTYPE) {
        field_add_string(text, form->dtype_label);
    } else if (field == KNOWN_SHAPE && form->kind != VALUE_TENSOR) {
        field_add_string(text, form->shape_label);
    } else {
        field_add_value(text, &member->value);
    }
    buffer_add_char(text, '"');
}

static const struct form_text *create_template(struct parameter_printer *printer, const struct form *form,
                                               bool in_batch)
{
    struct form_text *shared = ARENA_NEW(&printer->arena, struct form_text);

    shared->form = form;
    shared->in_batch = in_batch;
    shared->is_group = str_equal(form->type_label, STR("torch.ProcessGroup"));
    printer->room.len = 0;
    for (size_t i = 0; i < form->leaf->fields.count; i++)
        add_field(printer, shared, &form->leaf->fields.members[i]);
    for (size_t i = 0; i < KNOWN_COUNT; i++) {
        const struct pymember lacking = {.key = known_keys[added_order[i]]};

        if (!pyval_get(&form->leaf->fields, lacking.key))
            add_field(printer, shared, &lacking);
    }
    for (size_t i = 0; i < form->leaf->p2p.count; i++) {
        if (!pyval_get(&form->leaf->fields, form->leaf->p2p.members[i].key))
            add_field(printer, shared, &form->leaf->p2p.members[i]);
    }
    shared->text = arena_str(&printer->arena, buffer_str(&printer->room));
    return shared;
}

static const struct form_text *template_of(struct parameter_printer *printer, const struct form *form, bool in_batch)
{
    const struct form_text **slot = &printer->templates[form->index % TEMPLATE_SLOTS];

    if (!*slot || (*slot)->form != form || (*slot)->in_batch != in_batch)
        *slot = create_template(printer, form, in_batch);
    return *slot;
}

/* Returns false if its Max reads null, which the viewer takes for no value at all. */
static bool fill_template(struct buffer *out, const struct form_text *shared, const struct value *value)
{
    size_t from = 0;

    for (size_t i = 0; i < shared->hole_count; i++) {
        unsigned field = shared->holes[i].field;

        buffer_add(out, str_slice(shared->text, from, shared->holes[i].at));
        from = shared->holes[i].at;
        size_t start = out->len;
        if (field < STAT_COUNT)
            field_add_value(out, LEAF_STATISTIC(value, field));
        else if (field == KNOWN_MD5)
            field_add_string(out, value_shown_checksum(value));
        else if (value_file(value).len)
            field_add_string(out, value_file(value));
        else
            buffer_add(out, STR("-1"));
        if (field == STAT_MAX && str_equal(str_skip(buffer_str(out), start), STR("null")))
            return false;
    }
    buffer_add(out, str_skip(shared->text, from));
    return true;
}

static void add_result(struct buffer *out, const struct line *line)
{
    buffer_add(out, STR(",\"Result\":\""));
    buffer_add(out, verdict_name(line->verdict));
    buffer_add_char(out, '"');
}

void score_add_text(struct buffer *out, enum dump_mode mode, const struct line *line)
{
    struct buffer messages = {0};

    for (size_t i = 0, count = metric_count(mode); i < count; i++) {
        buffer_add(out, STR(",\""));
        buffer_add(out, metric_name(mode, i));
        buffer_add(out, STR("\":\""));
        field_add_cell(out, &line->metrics[i]);
        buffer_add_char(out, '"');
    }
    if (mode == MODE_MD5)
        add_result(out, line);
    buffer_add(out, STR(",\"Requires_grad Consistent\":"));
    buffer_add(out, line_requires_grad_consistent(DIALECT_GRAPH, line) ? STR("\"True\"") : STR("\"False\""));
    if (mode != MODE_MD5)
        add_result(out, line);
    if (!line->rules && !line->notes && !line->remark.len) {
        buffer_add(out, STR(",\"Err_message\":\"[]\""));
        return;
    }
    line_add_messages(&messages, line);
    buffer_add(out, STR(",\"Err_message\":\""));
    field_add_string(out, buffer_str(&messages));
    buffer_add_char(out, '"');
    buffer_free(&messages);
}

static void add_key(struct parameter_printer *printer, struct buffer *out, const struct node *node,
                    const struct value *value)
{
    buffer_add(out, out->len ? STR(",\"") : STR("{\""));
    if (value_file(value).len) {
        buffer_add_json_escaped(out, parameter_key(&printer->arena, node, value));
    } else {
        buffer_add(out, buffer_str(&printer->name));
        buffer_add_json_escaped(out, value->place->suffix);
    }
}

void parameters_print(struct parameter_printer *printer, const struct node *node, const struct line *lines,
                      struct buffer *input, struct buffer *output)
{
    bool in_batch = node->call->callee->op->exchange == EXCHANGE_BATCH;

    input->len = output->len = printer->name.len = 0;
    buffer_add_json_escaped(&printer->name, node->label);
    for (size_t i = 0; i < node->value_count; i++) {
        const struct value *value = &node->values[i];
        const struct form_text *shared = template_of(printer, value->form, in_batch);
        struct buffer *out = value->place->section == SECTION_OUTPUT ? output : input;

        add_key(printer, out, node, value);
        size_t start = out->len;
        if (!fill_template(out, shared, value)) {
            out->len = start;
            buffer_add(out, STR("\":{\"value\":\"null\""));
        } else if (lines && !shared->is_group && printer->mode != MODE_STRUCTURE) {
            score_add_text(out, printer->mode, &lines[i]);
        }
        buffer_add_char(out, '}');
    }
    buffer_add(input, input->len ? STR("}") : STR("{}"));
    buffer_add(output, output->len ? STR("}") : STR("{}"));
}

#include "engine/report/node_row.h"

#include <stdlib.h>

#include "base/json_writer.h"
#include "base/number.h"
#include "base/utf8.h"
#include "engine/assemble/assembly.h"
#include "engine/assemble/combine.h"
#include "engine/formats/format.h"
#include "engine/formats/msprobe/leaf.h"

void row_printer_reset(struct row_printer *printer, enum dump_mode mode)
{
    parameter_printer_reset(&printer->parameters, mode);
    printer->steps.count = 0;
    printer->source = NULL;
}

void row_printer_fini(struct row_printer *printer)
{
    parameter_printer_fini(&printer->parameters);
    buffer_free(&printer->children);
    buffer_free(&printer->input);
    buffer_free(&printer->output);
    buffer_free(&printer->merge_info);
    buffer_free(&printer->path);
    buffer_free(&printer->data_dir);
    free(printer->steps.items);
}

static struct str children_text(struct buffer *text, const struct node *node)
{
    struct json_writer json = {.out = text, .tight = true};

    text->len = 0;
    if (!node->first_child)
        return STR("");
    json_open(&json, NULL, '[');
    for (const struct node *child = node->first_child; child; child = child->next)
        json_put_text(&json, NULL, child->label);
    json_close(&json, ']');
    return buffer_str(text);
}

static struct str path_text(struct row_printer *printer, const struct node *end)
{
    size_t count = end->depth + 1, known = printer->steps.count, kept = count;
    struct buffer *text = &printer->path;
    struct json_writer json = {.out = text, .tight = true};

    while (printer->steps.count < count)
        VECTOR_PUSH(printer->steps, (struct path_step){0});
    printer->steps.count = count;
    struct path_step *steps = printer->steps.items;
    for (const struct node *node = end; kept > 0 && (kept > known || steps[kept - 1].node != node); node = node->parent)
        steps[--kept].node = node;
    text->len = 0;
    json_open(&json, NULL, '[');
    if (kept) /* Their text is still in the buffer. */
        json_begin_value(&json, NULL)->len = steps[kept - 1].end;
    for (size_t i = kept; i < count; i++) {
        json_put_text(&json, NULL, steps[i].node->label);
        steps[i].end = text->len;
    }
    json_close(&json, ']');
    return buffer_str(text);
}

void source_add_data_dir(struct buffer *out, const struct tree *source)
{
    if (source->dump->data_dir != DATA_DIR_SET)
        return;
    char *absolute = realpath(source->dump->folder, NULL);
    utf8_repair(out, str_from(absolute ? absolute : source->dump->folder));
    buffer_printf(out, "/%s", source->dump->format->tensor_folder);
    free(absolute);
}

static struct str data_dir_text(struct row_printer *printer, const struct tree *source)
{
    if (printer->source != source) {
        printer->source = source;
        printer->data_dir.len = 0;
        source_add_data_dir(&printer->data_dir, source);
    }
    return buffer_str(&printer->data_dir);
}

struct visdb_node node_row(struct row_printer *printer, const struct node *node, const struct line *lines)
{
    const struct tree *source = node->assembled ? node->assembled->groups->lead->source : node->source;

    parameters_print(&printer->parameters, node, lines, &printer->input, &printer->output);
    return (struct visdb_node){
        .texts[VISDB_NAME] = node->label,
        .texts[VISDB_PARENT] = node->parent ? node->parent->label : STR(""),
        .texts[VISDB_CHILDREN] = children_text(&printer->children, node),
        .texts[VISDB_OVERFLOW] = overflow_names[node->overflow],
        .texts[VISDB_MATCH] = node->match ? path_text(printer, node->match) : STR("[]"),
        .texts[VISDB_MERGE_INFO] = merge_info_print(&printer->merge_info, node),
        .texts[VISDB_LINKS] = STR("{}"),
        .texts[VISDB_INPUT] = buffer_str(&printer->input),
        .texts[VISDB_OUTPUT] = buffer_str(&printer->output),
        .texts[VISDB_DATA_DIR] = data_dir_text(printer, source),
        .page = MAX(node->page, 0),
        .order = node->order,
        .precision = node->is_judged ? PRECISION_PASS + node->verdict : PRECISION_NONE,
        .type = node->type == NODE_COLLECTION ? 9 : node->type,
        .has_data_dir = source->dump->data_dir != DATA_DIR_NULL,
        .is_distributed = str_starts_with(node->label, STR("Distributed")),
    };
}

static void end_sentence(struct json_writer *json, struct buffer *sentence)
{
    if (!json->out->len)
        json_open(json, NULL, '[');
    json_put_text(json, NULL, buffer_str(sentence));
    sentence->len = 0;
}

static void add_ranks(struct buffer *out, const struct call_group *group)
{
    for (size_t i = 0; i < group->count; i++) {
        buffer_add(out, i ? STR(", ") : STR("TP merge of ranks ["));
        buffer_add_int(out, group->members[i].node->source->rank);
    }
    buffer_add_char(out, ']');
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

    buffer_add(out, place_text(whole->place));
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
    struct buffer sentence = {0};
    struct split parts;

    out->len = 0;
    for (size_t i = 0; call && i < node->call->value_count; i++) {
        const struct value *whole = &node->call->values[i];
        enum combination combination = assembly_combination(call, i, &parts);

        if (combination == COMBINED_SLICES && !out->len) {
            add_ranks(&sentence, parts.group);
            end_sentence(&json, &sentence);
        }
        for (enum statistic statistic = 0; combination == COMBINED_SLICES && statistic < STAT_COUNT; statistic++) {
            if (value_has_statistic(whole, statistic) && has_statistic(&parts, statistic)) {
                add_formula(&sentence, &parts, whole, statistic);
                end_sentence(&json, &sentence);
            }
        }
        if (combination == COMBINED_REDUCED) {
            buffer_add(&sentence, STR("output taken from "));
            buffer_add(&sentence, parts.group->whole->node->label);
            buffer_add(&sentence, split_value(&parts)->place->suffix);
            end_sentence(&json, &sentence);
        }
    }
    for (size_t i = 0; call && i < call->remark_count; i++) {
        buffer_add(&sentence, call->remarks[i]);
        end_sentence(&json, &sentence);
    }
    buffer_free(&sentence);
    if (out->len)
        json_close(&json, ']');
    return buffer_str(out);
}

void links_json_add(struct buffer *out, enum transfer_role role, const struct link_partner *partners, size_t count)
{
    static const char *const types[] = {
        [TRANSFER_SENDS] = "send", [TRANSFER_RECEIVES] = "receive", [TRANSFER_BOTH] = "send_receive"};
    struct json_writer json = {.out = out, .tight = true};
    char rank[NUMBER_TEXT_MAX];

    json_open(&json, NULL, '{');
    if (count) {
        json_put_text(&json, "communications_type", str_from(types[role]));
        json_open(&json, "nodes_info", '{');
        for (const struct link_partner *partner = partners; partner < partners + count; partner++) {
            json_put_key(&json, (struct str){rank, int_format(rank, partner->rank)});
            json_open(&json, NULL, '[');
            json_put_text(&json, NULL, str_from(partner->state));
            json_put_text(&json, NULL, str_from(partner->label));
            json_close(&json, ']');
        }
        json_close(&json, '}');
    }
    json_close(&json, '}');
}

#include "engine/report/node_row.h"

#include <stdlib.h>

#include "base/json_writer.h"
#include "base/utf8.h"
#include "engine/assemble/assembly.h"
#include "engine/formats/format.h"
#include "engine/report/merge_info.h"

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

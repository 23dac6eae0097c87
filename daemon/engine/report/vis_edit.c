#include "engine/report/vis_edit.h"

#include <stdlib.h>

#include "base/json_text.h"
#include "engine/report/parameter_text.h"

enum { PATH_NODES_MAX = 1000 }; /* Recorded parents may form a cycle. */

static void forget_score(json_t *fields)
{
    for (enum dump_mode mode = 0; mode <= MODE_STRUCTURE; mode++)
        for (size_t i = 0; i < metric_count(mode); i++)
            json_object_del(fields, metric_name(mode, i).data);
    json_object_del(fields, "Result");
    json_object_del(fields, "Err_message");
    json_object_del(fields, "Requires_grad Consistent");
}

static void add_score(json_t *fields, enum dump_mode mode, const struct line *line)
{
    struct buffer text = {0};

    score_add_text(&text, mode, line);
    text.data[0] = '{';
    buffer_add_char(&text, '}');
    json_object_update_new(fields, json_loadb(text.data, text.len, 0, NULL));
    buffer_free(&text);
}

static struct str cell_text(const json_t *json)
{
    return str_from(json ? json_dumps(json, JSON_COMPACT) : xstrdup("{}"));
}

bool vis_record_save(const struct vis_file *file, const struct vis_record *record, const struct line *lines,
                     struct error *err)
{
    static const char sql[] = "UPDATE tb_nodes SET matched_node_link = ?, input_data = ?, output_data = ?, "
                              "precision_index = ?, modified = 1 WHERE rowid = ?";
    const struct node *node = &record->node;
    json_t *path = json_array();

    for (size_t i = 0; i < node->value_count; i++) {
        forget_score(record->stored[i].fields);
        if (lines && node->values[i].form->kind != VALUE_NULL && node->values[i].form->kind != VALUE_GROUP)
            add_score(record->stored[i].fields, file->mode, &lines[i]);
    }
    for (const struct node *up = node->match; up && json_array_size(path) < PATH_NODES_MAX; up = up->recorded_parent)
        json_array_insert_new(path, 0, json_text(up->label));

    struct str cells[] = {cell_text(path), cell_text(record->cells[CELL_INPUT]), cell_text(record->cells[CELL_OUTPUT])};
    struct sql_rows update = sql_open(file->db[0], sql, "sssdi", cells[0], cells[1], cells[2],
                                      node->is_judged ? node->verdict / 2.0 : NAN, node->row);
    sql_next(&update);
    bool ok = sql_close(&update, err);
    for (size_t i = 0; i < ARRAY_LEN(cells); i++)
        free((void *)cells[i].data);
    json_decref(path);
    return ok;
}

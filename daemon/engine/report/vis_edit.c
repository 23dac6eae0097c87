#include "engine/report/vis_edit.h"

#include <stdlib.h>

#include "base/json_text.h"
#include "engine/report/parameter_text.h"

enum { PATH_NODES_MAX = 1000 }; /* Recorded parents may form a cycle. */

/* `line` may be NULL. */
static void replace_score(json_t *parameter, enum dump_mode mode, const struct line *line)
{
    unsigned fields[SCORE_FIELD_COUNT];
    struct buffer text = {0};

    for (enum dump_mode other = 0; other <= MODE_STRUCTURE; other++)
        for (size_t i = 0; i < score_fields(other, fields); i++)
            json_object_del(parameter, score_key(other, fields[i]).data);
    for (size_t i = 0; line && i < score_fields(mode, fields); i++) {
        text.len = 0;
        score_add_text(&text, line, fields[i]);
        json_object_set_new(parameter, score_key(mode, fields[i]).data, json_text(buffer_str(&text)));
    }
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
        enum value_kind kind = node->values[i].form->kind;

        replace_score(record->stored[i].fields, file->mode,
                      lines && kind != VALUE_NULL && kind != VALUE_GROUP ? &lines[i] : NULL);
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

bool vis_collections_rejudge(const struct vis_file *file, const struct node *node, struct error *err)
{
    static const char sql[] =
        "UPDATE tb_nodes SET precision_index = (SELECT ifnull(max(child.precision_index), 0) FROM tb_nodes AS child "
        "WHERE (child.step, child.rank, child.data_source, child.up_node) = "
        "(tb_nodes.step, tb_nodes.rank, tb_nodes.data_source, tb_nodes.node_name)) WHERE rowid = ?";
    bool ok = true;

    for (const struct node *up = node->parent; ok && up && up->type == NODE_COLLECTION; up = up->parent) {
        struct sql_rows update = sql_open(file->db[0], sql, "i", up->row);

        sql_next(&update);
        ok = sql_close(&update, err);
    }
    return ok;
}

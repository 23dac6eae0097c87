#include "engine/formats/visdb/vis_peers.h"

#include "base/json_text.h"
#include "base/number.h"
#include "engine/formats/spelling.h"

/* A group whose members were not recorded may be any, and MindSpore passes one as a string. '/' follows '.'. */
static struct sql_rows calls_without_group(const struct vis_file *file, struct unit_id unit, enum side side,
                                           struct str api)
{
    static const char sql[] =
        "SELECT node_name, ifnull(precision_index, 'Nan') FROM tb_nodes WHERE step = ?1 AND rank = ?2 AND data_source "
        "= ?3 "
        "AND node_name > ?4 || '.' AND node_name < ?4 || '/' AND node_name GLOB '*.forward' AND length(input_data) > 4 "
        "AND NOT instr(input_data, 'group_ranks') AND NOT instr(input_data, 'ProcessGroup') "
        "AND NOT instr(input_data, '<class ''str''>') ORDER BY +node_order";

    return sql_open(file->db[0], sql, "iiss", unit.step, unit.rank, vis_source(side), api);
}

static void add_peer(json_t *peers, struct sql_rows rows, size_t ordinal, int64_t rank)
{
    char key[NUMBER_TEXT_MAX];
    bool is_found = true;

    for (size_t i = 0; is_found && i < ordinal; i++)
        is_found = sql_next(&rows);
    if (is_found)
        json_object_setn_new(
            peers, key, int_format(key, rank),
            json_pack("[o o]", json_text(column_str(rows.row, 1)), json_text(column_str(rows.row, 0))));
    sql_close(&rows, &(struct error){0});
}

json_t *vis_default_group_links(const struct vis_file *file, struct unit_id unit, enum side side,
                                const struct node *node)
{
    const struct callee *callee = node->call->callee;

    if (!callee->is_distributed || !op_is_collective(callee->op) || !str_equal(callee->library, STR("Distributed")))
        return NULL;
    struct str api = label_callee(node->label);
    struct sql_rows own = calls_without_group(file, unit, side, api);
    json_t *peers = json_object();
    bool is_found = false;
    size_t ordinal = 0;

    for (; !is_found && sql_next(&own); ordinal++)
        is_found = str_equal(column_str(own.row, 0), node->label);
    sql_close(&own, &(struct error){0});
    for (size_t i = 0, asked = 0; is_found && asked < VIS_PEERS_MAX && i < file->units.count; i++) {
        struct unit_id other = file->units.items[i];

        if (other.step != unit.step || other.rank == unit.rank)
            continue;
        add_peer(peers, calls_without_group(file, other, side, api), ordinal, other.rank);
        asked++;
    }
    if (json_object_size(peers))
        return json_pack("{ss so}", "communications_type", "send_receive", "nodes_info", peers);
    json_decref(peers);
    return NULL;
}

#include "engine/formats/sqlite/database.h"
#include "engine/view/routes.h"
#include "engine/view/survey_json.h"

enum { CURVE_POINTS_USUAL = 1200, STEP_POINTS_USUAL = 1000, NEIGHBOURS_MAX = 50 };
/* Ranks that were dumped in part may meet wrongly, and send a trail in a circle. */
enum { HOPS_SHOWN_MAX = 1000, CROSSINGS_MAX = 256 };

json_t *steps_to_json(const struct unit_id *units, size_t count)
{
    json_t *steps = json_array(), *ranks = NULL;

    for (size_t i = 0; i < count; i++) {
        if (i == 0 || units[i].step != units[i - 1].step) {
            ranks = json_array();
            json_array_append_new(steps, json_pack("{sI so}", "step", (json_int_t)units[i].step, "ranks", ranks));
        }
        json_array_append_new(ranks, json_integer(units[i].rank));
    }
    return steps;
}

json_t *survey_overview(struct view *view, struct query *query)
{
    const struct survey *survey = view->survey;

    (void)query;
    return json_pack("{so sb}", "steps", steps_to_json(survey->units.items, survey->units.count), "merges",
                     survey->heads.count && survey->heads.items[0] != UNIT_UNKNOWN);
}

static struct unit_id asked_unit(const struct survey *survey, struct query *query)
{
    return query_unit(query, survey->units.count ? survey->units.items[0] : (struct unit_id){0});
}

static const struct survey_unit *load_asked_unit(struct survey *survey, struct query *query)
{
    struct unit_id id = asked_unit(survey, query);

    return query->fault ? NULL : survey_load(survey, id, &query->err);
}

static json_t *op_to_json(const struct survey_unit *unit, size_t position)
{
    const struct survey_op *op = &unit->ops[position];

    return json_pack("{sI so so so ss}", "position", (json_int_t)position, "name", json_text(op->name), "error",
                     json_measure(op->error), "floor", json_measure(op->floor), "role", survey_role_names[op->role]);
}

json_t *curve_to_json(const struct survey_unit *unit, size_t from, size_t to, size_t limit)
{
    const struct survey_op *ops = unit->ops;
    size_t end = MIN(to, unit->count), start = MIN(from, end), stride = MAX(howmany(end - start, limit), 1);
    json_t *points = json_array();

    for (size_t first = start; first < end; first += stride) {
        size_t best = first;

        for (size_t i = first; i < MIN(first + stride, end); i++)
            best = outweighs(ops[i].role, ops[i].error, ops[best].role, ops[best].error) ? i : best;
        json_array_append_new(points, op_to_json(unit, best));
    }
    return json_pack("{sI sI so}", "total", (json_int_t)unit->count, "stride", (json_int_t)stride, "points", points);
}

json_t *survey_curve(struct view *view, struct query *query)
{
    size_t from = (size_t)query_number(query, "from", 0, INT32_MAX, 0);
    size_t to = (size_t)query_number(query, "to", 0, INT32_MAX, INT32_MAX);
    size_t limit = (size_t)query_number(query, "limit", 1, PAGE_MAX, CURVE_POINTS_USUAL);
    const struct survey_unit *unit = load_asked_unit(view->survey, query);

    return unit ? curve_to_json(unit, from, to, limit) : NULL;
}

static bool consumes(const struct survey_op *op, size_t producer)
{
    for (size_t i = 0; i < op->input_count; i++)
        if (op->inputs[i].producer == producer)
            return true;
    return false;
}

json_t *op_with_neighbours(const struct survey_unit *unit, uint32_t position)
{
    const struct survey_op *op = &unit->ops[position];
    json_t *answer = op_to_json(unit, position), *producers = json_array(), *consumers = json_array();

    for (size_t i = 0; i < MIN(op->input_count, NEIGHBOURS_MAX); i++) {
        json_t *producer = op_to_json(unit, op->inputs[i].producer);

        json_object_set_new(producer, "input", json_text(op->inputs[i].name));
        json_array_append_new(producers, producer);
    }
    for (size_t later = position + 1; later < unit->count && json_array_size(consumers) < NEIGHBOURS_MAX; later++)
        if (consumes(&unit->ops[later], position))
            json_array_append_new(consumers, op_to_json(unit, later));
    json_object_update_new(answer, json_pack("{so so}", "producers", producers, "consumers", consumers));
    return answer;
}

/* For a unit whose calls were left out. */
static json_t *cause_to_json(const struct survey *survey, struct trail_place place)
{
    static const char sql[] =
        "SELECT name, error, floor FROM causes WHERE step = ? AND rank = ? AND position = ? AND is_marked";
    struct sql_rows rows = sql_open(survey->db, sql, "iii", place.unit.step, place.unit.rank, (int64_t)place.position);
    json_t *json = NULL;

    if (sql_next(&rows))
        json = json_pack("{sI so so so ss}", "position", (json_int_t)place.position, "name",
                         json_text(column_str(rows.row, 0)), "error", json_measure(column_measure(rows.row, 1)),
                         "floor", json_measure(column_measure(rows.row, 2)), "role", survey_role_names[ROLE_CAUSE]);
    sql_close(&rows, &(struct error){0});
    return json;
}

json_t *place_to_json(struct survey *survey, struct trail_place place)
{
    const struct survey_unit *unit = survey_load(survey, place.unit, &(struct error){0});
    json_t *json =
        unit && place.position < unit->count ? op_to_json(unit, place.position) : cause_to_json(survey, place);

    if (json)
        json_object_update_new(
            json, json_pack("{sI sI}", "step", (json_int_t)place.unit.step, "rank", (json_int_t)place.unit.rank));
    return json;
}

static void add_hop(json_t *hops, struct survey *survey, struct trail_place place, enum trail_link link)
{
    json_t *hop = place_to_json(survey, place);

    if (hop && json_object_set_new(hop, "link", json_string(trail_link_names[link])) == 0)
        json_array_append_new(hops, hop);
}

/* A trail that is too long to list keeps its end. */
static json_t *trail_to_json(struct survey *survey, struct trail_place place, bool inherits)
{
    json_t *hops = json_array();
    enum trail_link link, last = LINK_NONE;
    size_t total = 0, crossings = 0;

    for (; inherits && crossings < CROSSINGS_MAX && (link = trail_follow(survey, &place)); last = link) {
        crossings += link == LINK_SENT || link == LINK_VERDICT;
        if (++total < HOPS_SHOWN_MAX)
            add_hop(hops, survey, place, link);
    }
    if (total >= HOPS_SHOWN_MAX)
        add_hop(hops, survey, place, last);
    return json_pack("{sI so}", "total", (json_int_t)total, "hops", hops);
}

json_t *survey_one_op(struct view *view, struct query *query)
{
    const struct survey_unit *unit = load_asked_unit(view->survey, query);
    uint32_t position = unit ? survey_position(unit, str_from(query_text(query, "op"))) : NO_INDEX;

    if (position == NO_INDEX)
        return unit ? query_fail(query, FAULT_ABSENT, "this step and rank has no op %s", query_text(query, "op"))
                    : NULL;
    json_t *answer = op_with_neighbours(unit, position);
    json_object_set_new(answer, "trail",
                        trail_to_json(view->survey, (struct trail_place){unit->id, position},
                                      unit->ops[position].role == ROLE_INHERITS));
    return answer;
}

static struct step_window query_window(struct query *query, size_t most, size_t usual)
{
    int64_t first = query_number(query, "first", 0, INT64_MAX, 0),
            last = query_number(query, "last", 0, INT64_MAX, INT64_MAX);

    return (struct step_window){first, last, (size_t)query_number(query, "limit", 1, (int64_t)most, (int64_t)usual)};
}

json_t *survey_heat(struct view *view, struct query *query)
{
    static const char *const axes[] = {"rank", "step", NULL};
    struct unit_id id = asked_unit(view->survey, query);
    bool by_step = query_choice(query, "by", axes);
    struct step_window window = query_window(query, HEAT_COLUMNS_MAX, HEAT_COLUMNS_USUAL);

    return query->fault ? NULL : heat_to_json(view->survey, id, by_step, window, &query->err);
}

json_t *survey_steps(struct view *view, struct query *query)
{
    struct step_window window = query_window(query, PAGE_MAX, STEP_POINTS_USUAL);

    return query->fault ? NULL : step_figures_to_json(view->survey, window, &query->err);
}

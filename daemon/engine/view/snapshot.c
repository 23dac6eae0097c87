#include "engine/view/snapshot.h"

#include <inttypes.h>

#include "engine/view/routes.h"
#include "engine/view/view.h"

struct snapshot {
    struct view *view;
    struct query query;
    json_t *parameters, *units;
    const struct diagnosis *diagnosis;
};

static struct unit_id shown_id(struct unit_id id)
{
    return (struct unit_id){MAX(id.step, 0), MAX(id.rank, 0)};
}

static json_t *ask(struct snapshot *snapshot, route_answer *route, const char *name, const char *value)
{
    json_object_set_new(snapshot->parameters, name, json_text(str_from(value)));
    return route(snapshot->view, &snapshot->query);
}

static bool has_unit(const struct snapshot *snapshot, struct unit_id id)
{
    const json_t *unit;
    size_t i;

    json_array_foreach(snapshot->units, i, unit)
    {
        if (json_integer_value(json_object_get(unit, "step")) == id.step &&
            json_integer_value(json_object_get(unit, "rank")) == id.rank)
            return true;
    }
    return false;
}

static bool add_unit(struct snapshot *snapshot, struct unit_id id)
{
    if (json_array_size(snapshot->units) == SNAPSHOT_UNITS_MAX || has_unit(snapshot, id))
        return true;
    json_t *ops = json_array();
    json_object_set_new(snapshot->parameters, "step", json_sprintf("%" PRId64, id.step));
    json_object_set_new(snapshot->parameters, "rank", json_sprintf("%" PRId64, id.rank));
    for (size_t i = 0; i < snapshot->diagnosis->suspect_count; i++) {
        const struct diagnosed_suspect *suspect = &snapshot->diagnosis->suspects[i];

        if (shown_id(suspect->unit).step == id.step && shown_id(suspect->unit).rank == id.rank)
            json_array_append_new(ops, ask(snapshot, survey_one_op, "op", suspect->op));
    }
    json_t *curve = ask(snapshot, survey_curve, "limit", "2000");
    json_t *rank_heat = ask(snapshot, survey_heat, "by", "rank"), *step_heat = ask(snapshot, survey_heat, "by", "step");
    json_t *unit = json_pack("{sI sI so so so so}", "step", (json_int_t)id.step, "rank", (json_int_t)id.rank, "ops",
                             ops, "curve", curve, "rank_heat", rank_heat, "step_heat", step_heat);
    return json_array_append_new(snapshot->units, unit) == 0;
}

json_t *survey_snapshot(const char *path, const struct diagnosis *diagnosis, struct error *err)
{
    struct snapshot snapshot = {view_create(NULL), .parameters = json_object(), json_array(), diagnosis};

    /* The path may not be UTF-8, and is only read back. */
    json_object_set_new(snapshot.parameters, "file", json_string_nocheck(path));
    snapshot.query.parameters = snapshot.parameters;
    json_t *answer = survey_overview(snapshot.view, &snapshot.query);
    bool ok = answer != NULL;
    for (size_t i = 0; ok && i < diagnosis->suspect_count; i++)
        ok = add_unit(&snapshot, shown_id(diagnosis->suspects[i].unit));
    for (size_t i = 0; ok && i < snapshot.view->survey->units.count; i++)
        ok = add_unit(&snapshot, snapshot.view->survey->units.items[i]);
    json_object_set_new(answer, "units", snapshot.units);
    json_decref(snapshot.parameters);
    view_destroy(snapshot.view);
    if (ok)
        return answer;
    *err = snapshot.query.err;
    json_decref(answer);
    return NULL;
}

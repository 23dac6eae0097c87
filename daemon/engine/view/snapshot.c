/* What the verdict view asks of a survey, answered in advance for a report. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "engine/diagnose/diagnosis.h"
#include "engine/view/routes.h"
#include "engine/view/survey_json.h"
#include "engine/view/view.h"

enum { SNAPSHOT_UNITS_MAX = 16, SNAPSHOT_POINTS = 2000, SNAPSHOT_STEPS = 500, SNAPSHOT_HOPS_MAX = 50000 };

struct place_key {
    char text[72];
};

static struct place_key key_of(struct trail_place place)
{
    struct place_key key;

    snprintf(key.text, sizeof key.text, "%" PRId64 " %" PRId64 " %u", place.unit.step, place.unit.rank, place.position);
    return key;
}

/* Trails soon run together, so `hops` has each call's next one only once. */
static void add_trail(json_t *hops, struct survey *survey, struct trail_place place)
{
    for (struct place_key key; key = key_of(place), !json_object_get(hops, key.text);) {
        enum trail_link link = json_object_size(hops) < SNAPSHOT_HOPS_MAX ? trail_follow(survey, &place) : LINK_NONE;
        json_t *hop = link ? place_to_json(survey, place) : NULL;

        if (!hop)
            return;
        json_object_set_new(hop, "link", json_string(trail_link_names[link]));
        json_object_set_new(hops, key.text, hop);
    }
}

/* NULL on failure. */
static json_t *unit_to_json(struct survey *survey, struct unit_id id, const struct diagnosis *diagnosis, json_t *hops,
                            struct error *err)
{
    const struct step_window all = {0, INT64_MAX, HEAT_COLUMNS_USUAL};
    const struct survey_unit *unit = survey_load(survey, id, err);

    if (!unit)
        return NULL;
    json_t *ops = json_array(), *curve = curve_to_json(unit, 0, SIZE_MAX, SNAPSHOT_POINTS), *point;
    size_t index;
    for (const struct diagnosed_suspect *suspect = diagnosis->suspects;
         suspect < diagnosis->suspects + diagnosis->suspect_count; suspect++)
        if (unit_id_equal(survey_unit_id(suspect->unit), id) && suspect->position < unit->count)
            json_array_append_new(ops, op_with_neighbours(unit, suspect->position));
    json_array_foreach(json_object_get(curve, "points"), index, point)
    {
        uint32_t position = (uint32_t)json_integer_value(json_object_get(point, "position"));

        if (strcmp(json_string_value(json_object_get(point, "role")), survey_role_names[ROLE_INHERITS]) == 0)
            add_trail(hops, survey, (struct trail_place){id, position});
    }
    return json_pack("{sI sI so so so so}", "step", (json_int_t)id.step, "rank", (json_int_t)id.rank, "ops", ops,
                     "curve", curve, "rank_heat", heat_to_json(survey, id, false, all, err), "step_heat",
                     heat_to_json(survey, id, true, all, err));
}

json_t *survey_snapshot(const char *path, const struct diagnosis *diagnosis, struct error *err)
{
    struct survey *survey = survey_open(path, err);
    struct unit_id shown[SNAPSHOT_UNITS_MAX];
    size_t suspects = diagnosis->suspect_count, count = 0;
    json_t *units = json_array(), *hops = json_object();
    bool ok = survey != NULL;

    for (size_t i = 0; ok && count < SNAPSHOT_UNITS_MAX && i < suspects + survey->units.count; i++) {
        size_t first = 0;

        shown[count] = i < suspects ? survey_unit_id(diagnosis->suspects[i].unit) : survey->units.items[i - suspects];
        while (!unit_id_equal(shown[first], shown[count]))
            first++;
        if (first == count) /* A rank with too many calls for a survey is left out. */
            ok = json_array_append_new(units, unit_to_json(survey, shown[count++], diagnosis, hops, err)) == 0 ||
                 err->errno_value == ENOENT;
    }
    json_t *answer =
        ok ? json_pack("{so sO sO so}", "steps", steps_to_json(survey->units.items, survey->units.count), "units",
                       units, "hops", hops, "figures",
                       step_figures_to_json(survey, (struct step_window){0, INT64_MAX, SNAPSHOT_STEPS}, err))
           : NULL;
    json_decref(units);
    json_decref(hops);
    survey_close(survey);
    return answer;
}

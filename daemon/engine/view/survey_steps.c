/* What each step comes to, on its worst rank: the errors of the loss, the gradients and the weights. */
#include "engine/formats/sqlite/database.h"
#include "engine/view/survey_json.h"

enum { OF_LOSS, OF_GRADIENTS, OF_WEIGHTS, FIGURE_KINDS };
enum { AT_STEP, AT_LOSS, AT_GOLDEN_LOSS, AT_ERRORS }; /* Each error is followed by its noise. */

/* Neighbouring steps may share one. */
struct step_point {
    int64_t first, last;
    size_t step_count;
    double loss, golden_loss; /* Where the error of the loss is worst. */
    struct {
        double error, noise;
    } figures[FIGURE_KINDS];
};

static struct step_point point_from(int64_t step)
{
    return (struct step_point){step, step, 1, NAN, NAN, {{NAN, NAN}, {NAN, NAN}, {NAN, NAN}}};
}

static void add_rank(struct step_point *point, sqlite3_stmt *row)
{
    for (int kind = 0; kind < FIGURE_KINDS; kind++) {
        double error = column_measure(row, AT_ERRORS + 2 * kind);

        if (isnan(error) || error <= point->figures[kind].error)
            continue;
        point->figures[kind].error = error;
        point->figures[kind].noise = column_measure(row, AT_ERRORS + 2 * kind + 1);
        if (kind == OF_LOSS) {
            point->loss = column_measure(row, AT_LOSS);
            point->golden_loss = column_measure(row, AT_GOLDEN_LOSS);
        }
    }
}

static json_t *point_to_json(const struct step_point *point)
{
    static const char *const names[FIGURE_KINDS] = {"result", "gradients", "weights"};
    json_t *json = json_pack("{sI sI so so}", "first", (json_int_t)point->first, "last", (json_int_t)point->last,
                             "loss", json_measure(point->loss), "golden_loss", json_measure(point->golden_loss));

    for (int kind = 0; kind < FIGURE_KINDS; kind++)
        json_object_set_new(json, names[kind],
                            json_pack("{so so}", "error", json_measure(point->figures[kind].error), "floor",
                                      json_measure(point->figures[kind].noise)));
    return json;
}

json_t *step_figures_to_json(const struct survey *survey, struct step_window window, struct error *err)
{
    static const char sql[] = "SELECT step, loss, golden_loss, loss_error, loss_noise, gradient_error, gradient_noise, "
                              "weight_error, weight_noise FROM units WHERE step BETWEEN ? AND ? ORDER BY step, rank";
    const struct unit_id *units = survey->units.items;
    struct step_point point = {0};
    json_t *points = json_array();
    size_t total = 0;

    for (size_t i = 0; i < survey->units.count; i++)
        total += (i == 0 || units[i].step != units[i - 1].step) && units[i].step >= window.first &&
                 units[i].step <= window.last;
    size_t stride = MAX(howmany(total, window.limit), 1);
    struct sql_rows rows = sql_open(survey->db, sql, "ii", window.first, window.last);
    while (sql_next(&rows)) {
        int64_t step = sqlite3_column_int64(rows.row, AT_STEP);

        if (point.step_count == stride && step != point.last) {
            json_array_append_new(points, point_to_json(&point));
            point.step_count = 0;
        }
        point = point.step_count ? point : point_from(step);
        point.step_count += step != point.last;
        point.last = step;
        add_rank(&point, rows.row);
    }
    if (point.step_count)
        json_array_append_new(points, point_to_json(&point));
    json_t *answer =
        json_pack("{sI sI so}", "total", (json_int_t)total, "stride", (json_int_t)stride, "points", points);
    if (sql_close(&rows, err))
        return answer;
    json_decref(answer);
    return NULL;
}

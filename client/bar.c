#include "client/bar.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/printable.h"
#include "client/format.h"
#include "client/output.h"

enum { USUAL_COLUMNS = 80, CELLS_MAX = 30, TEXT_COLUMNS = 52, REDRAW_MS = 40, PACE_KNOWN_MS = 200 };

void bar_init(struct bar *bar)
{
    *bar = (struct bar){.enabled = output_is_terminal(stderr)};
}

void bar_fini(struct bar *bar)
{
    bar_erase(bar);
    free(bar->unit_has_ended.items);
}

static void take_unit(struct bar *bar, const Drift__Unit *unit)
{
    if (unit->index == bar->unit_has_ended.count)
        VECTOR_PUSH(bar->unit_has_ended, false);
    if (unit->progress < 100 && unit->stage[0])
        snprintf(bar->stage, sizeof bar->stage, "%s", unit->stage);
    if (unit->progress == 100 && unit->index < bar->unit_has_ended.count && !bar->unit_has_ended.items[unit->index]) {
        bar->unit_has_ended.items[unit->index] = true;
        bar->ended_units++;
    }
}

void bar_take_progress(struct bar *bar, const Drift__Progress *progress, int64_t now_ms)
{
    for (size_t i = 0; i < progress->n_units; i++)
        take_unit(bar, progress->units[i]);
    if (progress->stage[0])
        snprintf(bar->stage, sizeof bar->stage, "%s", progress->stage);
    if (progress->slurm && progress->slurm->n_job_ids)
        snprintf(bar->slurm, sizeof bar->slurm, "Slurm %" PRIu64 "%s%s",
                 progress->slurm->job_ids[progress->slurm->n_job_ids - 1], progress->slurm->reason[0] ? " waits: " : "",
                 progress->slurm->reason);
    if (progress->progress > bar->percent) {
        bar->percent = MIN(progress->progress, 100);
        bar->latest_ms = now_ms;
    }
}

void bar_take_job(struct bar *bar, const Drift__Job *job, int64_t now_ms)
{
    Drift__Progress progress = {.stage = job->stage, .n_units = job->n_units, .units = job->units, .slurm = job->slurm};

    bar->job_id = job->id;
    bar->state = job->state;
    bar->percent = bar->first_percent = MIN(job->progress, 100);
    bar->first_ms = bar->latest_ms = now_ms;
    bar->unit_has_ended.count = bar->ended_units = 0;
    bar->stage[0] = '\0';
    bar->drawn_ms = 0;
    bar_take_progress(bar, &progress, now_ms);
}

int64_t bar_time_left_ms(const struct bar *bar, int64_t now_ms)
{
    if (bar->percent <= bar->first_percent || now_ms - bar->first_ms < PACE_KNOWN_MS)
        return -1;
    int64_t per_percent = (bar->latest_ms - bar->first_ms) / (bar->percent - bar->first_percent);

    /* It counts down between figures, but never past what the next one would say. */
    return per_percent * (100 - bar->percent) - MIN(now_ms - bar->latest_ms, per_percent);
}

static bool terminal_takes_utf8(void)
{
    static const char *const variables[] = {"LC_ALL", "LC_CTYPE", "LANG"};

    for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
        const char *locale = getenv(variables[i]);

        if (locale && locale[0])
            return strcasestr(locale, "UTF-8") || strcasestr(locale, "UTF8");
    }
    return false;
}

static void describe(const struct bar *bar, int64_t now_ms, struct buffer *text)
{
    int64_t left_ms = bar_time_left_ms(bar, now_ms);

    buffer_printf(text, "%3u%%  job %" PRIu64, bar->percent, bar->job_id);
    if (bar->state == DRIFT__JOB_STATE__JOB_STATE_QUEUED)
        buffer_add(text, STR(", waiting for its turn"));
    if (bar->slurm[0]) {
        buffer_add(text, STR(", "));
        printable_add(text, str_from(bar->slurm));
    }
    if (left_ms >= 0)
        buffer_printf(text, ", %s left", DURATION_TEXT((left_ms / 1000 + 1) * 1000));
    if (bar->unit_has_ended.count > 1)
        buffer_printf(text, ", %zu/%zu ranks", bar->ended_units, bar->unit_has_ended.count);
    if (bar->stage[0]) {
        buffer_add(text, STR(", "));
        printable_add(text, str_from(bar->stage));
    }
}

void bar_draw(struct bar *bar, int64_t now_ms)
{
    struct buffer line = {0}, text = {0};
    struct winsize size = {0};

    if (!bar->enabled || !bar->state || now_ms - bar->drawn_ms < REDRAW_MS)
        return;
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    /* A line that reached the last column would wrap, and could not be drawn over. */
    int columns = (size.ws_col ? size.ws_col : USUAL_COLUMNS) - 1;
    int cells = MIN(MAX(columns - TEXT_COLUMNS, columns / 5), CELLS_MAX);
    bool utf8 = terminal_takes_utf8();

    for (int i = 0; i < cells; i++) {
        bool filled = i < cells * (int)bar->percent / 100;
        buffer_add(&line, str_from(utf8 ? (filled ? "\u2588" : "\u2591") : (filled ? "#" : "-")));
    }
    describe(bar, now_ms, &text);
    fflush(stdout);
    fprintf(stderr, "\r%s %.*s\033[K", buffer_cstr(&line), MAX(columns - cells - 1, 0), buffer_cstr(&text));
    fflush(stderr);
    bar->visible = true;
    bar->drawn_ms = now_ms;
    buffer_free(&line);
    buffer_free(&text);
}

void bar_erase(struct bar *bar)
{
    if (bar->visible) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
    bar->visible = false;
}

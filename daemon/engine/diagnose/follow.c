/* The dumper rewrites a step's files every few thousand ops, so a file that parses may still be only a part. A step
 * is complete once its ranks have begun another, or once it ends as a complete step does: the golden run's, or its
 * own step before. Only reading tells the latter, so a step is read whenever its files have come to rest, and the
 * result is dropped unless it proves complete. */
#include "engine/diagnose/follow.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "base/percent.h"
#include "engine/diagnose/conclude.h"
#include "engine/diagnose/step_watch.h"
#include "engine/diagnose/units.h"

enum { POLL_LEAST_MS = 100, POLL_MOST_MS = 2000, WARNINGS_MAX = 20 };
/* How long a final step may stay unreadable, as behind a file system's cache, before that is an error. */
enum { DAMAGE_PATIENCE_MS = 90000 };

struct judged_step {
    struct arena arena;
    struct diagnosed_units units;
};

struct follower {
    struct diagnose_job *job;
    struct run *run;
    int64_t started_ns, least_step;
    struct judged_step first, previous;
    struct diagnosis total;

    struct step_glance target, golden, healthy;
    uint64_t seen, tried; /* States of the files: at the last poll, and at the last reading. */
    int64_t idle_ms, reading_ms;
    struct error damage; /* Why a final step could not be read; empty if it could. */
    bool has_told_of_waiting;

    pthread_mutex_t lock;
    VECTOR(char *) warnings; /* Held back until the step proves complete. */
};

static int64_t now_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void judged_step_fini(struct judged_step *step)
{
    units_fini(&step->units);
    arena_free(&step->arena);
    *step = (struct judged_step){0};
}

static void hold_warning(void *context, enum message_level level, const char *text)
{
    struct follower *follower = context;

    pthread_mutex_lock(&follower->lock);
    if (level == MESSAGE_WARNING && follower->warnings.count < WARNINGS_MAX)
        VECTOR_PUSH(follower->warnings, xstrdup(text));
    pthread_mutex_unlock(&follower->lock);
}

static void release_warnings(struct follower *follower, bool tell)
{
    for (size_t i = 0; i < follower->warnings.count; i++) {
        if (tell)
            run_warn(follower->run, "%s", follower->warnings.items[i]);
        free(follower->warnings.items[i]);
    }
    follower->warnings.count = 0;
}

/* Sets `state` to 0 unless every run that is needed has the step, and is not writing it. */
static bool glance(struct follower *follower, struct arena *arena, uint64_t *state, struct error *err)
{
    const struct diagnose_options *options = follower->job->options;
    const struct step_glance *t = &follower->target, *g = &follower->golden, *h = &follower->healthy;

    *state = 0;
    for (;;) {
        if (!step_glance(&follower->target, arena, options->target, follower->least_step, err) ||
            (options->golden && !step_glance(&follower->golden, arena, options->golden, t->path ? t->step : 0, err)) ||
            (options->noise && !step_glance(&follower->healthy, arena, options->noise, t->step, err)))
            return false;
        if (!t->path || !g->path || g->step == t->step)
            break;
        run_warn(follower->run, "step %" PRId64 " is not judged, since the golden run lacks it", t->step);
        follower->least_step = t->step + 1;
    }
    uint64_t facts[] = {(uint64_t)t->step, t->signature, t->has_moved_on, g->signature, g->has_moved_on};
    if (t->rank_count && (g->rank_count || !options->golden) && !t->is_locked && !g->is_locked)
        *state = str_hash(STR_BYTES(facts)) | 1;
    follower->healthy.path = h->step == t->step ? h->path : NULL;
    return true;
}

static bool is_complete(const struct follower *follower, const struct diagnosed_units *units)
{
    const struct diagnosed_units *before =
        follower->previous.units.count ? &follower->previous.units : &follower->first.units;
    const struct step_glance *t = &follower->target, *g = &follower->golden;
    bool target_ends = before->count == units->count, golden_ends = target_ends;
    bool ends_as_golden = g->path && t->rank_count >= g->rank_count;

    for (size_t i = 0; i < units->count; i++) {
        const struct unit_figures *figures = &units->records[i].figures;

        if (units->records[i].failure)
            return false;
        target_ends = target_ends && figures->ending == before->records[i].figures.ending;
        golden_ends = golden_ends && figures->golden_ending == before->records[i].figures.golden_ending;
        ends_as_golden &= figures->reaches_golden_end;
    }
    bool golden_is_final = !g->path || g->has_moved_on || golden_ends || g->newest_ns < follower->started_ns;
    return golden_is_final && (t->has_moved_on || ends_as_golden || (target_ends && !g->path));
}

static bool read_step(struct follower *follower, struct judged_step *step, struct error *err)
{
    struct diagnose_job job = *follower->job;
    struct run quiet;
    int64_t started_ns = now_ns(CLOCK_MONOTONIC);

    run_resume(follower->run);
    run_init(&quiet, follower->run->parallel, (struct run_observer){.context = follower, .message = hold_warning},
             follower->run->tag);
    job.run = &quiet;
    bool ok =
        units_plan(&step->units, &step->arena, &quiet,
                   (struct run_paths){follower->target.path, follower->golden.path, follower->healthy.path}, err) &&
        units_diagnose(&step->units, &job, err);
    for (size_t i = 0; ok && i < step->units.count; i++)
        step->units.records[i].batch = follower->total.steps;
    run_fini(&quiet);
    follower->reading_ms = (now_ns(CLOCK_MONOTONIC) - started_ns) / 1000000;
    return ok;
}

static void tell_verdict(const struct follower *follower, const struct diagnosis *diagnosis)
{
    int64_t step = follower->target.step;

    if (diagnosis->suspect_count)
        run_message(follower->run, MESSAGE_LOG, "step %" PRId64 ": diverged at %s on rank %" PRId64, step,
                    diagnosis->suspects->op, diagnosis->suspects->unit.rank);
    else if (diagnosis->result_error >= 0)
        run_message(follower->run, MESSAGE_LOG, "step %" PRId64 ": match; the forward pass is off by %s", step,
                    PERCENT_TEXT(diagnosis->result_error));
    else
        run_message(follower->run, MESSAGE_LOG, "step %" PRId64 ": match", step);
}

/* Takes over the step. */
static bool conclude_step(struct follower *follower, struct judged_step *step, struct arena *arena,
                          struct diagnosis *diagnosis, struct error *err)
{
    struct diagnosis *total = &follower->total;
    const struct diagnosed_units *first = &follower->first.units;

    diagnosis_conclude(diagnosis, arena, (struct step_records){first->records, first->count}, step->units.records,
                       step->units.count, follower->job->accept);
    diagnosis->steps = total->steps += 1;
    diagnosis->calls = total->calls += diagnosis->calls;
    diagnosis->compared_calls = total->compared_calls += diagnosis->compared_calls;
    diagnosis->accepted_calls = total->accepted_calls += diagnosis->accepted_calls;
    bool ok = units_check(&step->units, diagnosis, err);
    if (ok)
        tell_verdict(follower, diagnosis);
    if (diagnosis->suspect_count) {
        units_declare(&step->units, follower->run);
        for (size_t i = 0; i < step->units.count; i++)
            run_progress(follower->run, i, "done", 1);
    }
    judged_step_fini(&follower->previous);
    *(first->count ? &follower->previous : &follower->first) = *step;
    follower->least_step = follower->target.step + 1;
    follower->has_told_of_waiting = false;
    return ok;
}

/* Both runs' files may be whole and still not fit each other, which no waiting will mend. */
static bool is_misfit(const struct diagnosed_units *units)
{
    for (size_t i = 0; i < units->count; i++)
        if (units->records[i].failure && units->records[i].figures.ending)
            return true;
    return false;
}

static bool try_step(struct follower *follower, struct arena *scratch, struct arena *arena, struct diagnosis *diagnosis,
                     struct error *err)
{
    struct judged_step step = {0};
    struct error problem;
    uint64_t after;
    bool was_read = read_step(follower, &step, &problem), ok = glance(follower, scratch, &after, err);
    bool is_final = follower->target.has_moved_on && after == follower->tried;

    follower->damage.text[0] = '\0';
    if (ok && was_read && after == follower->tried && is_complete(follower, &step.units)) {
        release_warnings(follower, true);
        return conclude_step(follower, &step, arena, diagnosis, err);
    }
    if (is_final && (!was_read || !units_check(&step.units, &(struct diagnosis){.suspect_count = 1}, &problem)))
        follower->damage = problem;
    if (ok && is_final && is_misfit(&step.units) && follower->golden.newest_ns < follower->started_ns)
        ok = error_set(err, "%s", problem.text);
    release_warnings(follower, false);
    judged_step_fini(&step);
    return ok;
}

static void wait_a_while(struct follower *follower)
{
    int64_t ms = MAX(MIN(follower->idle_ms / 8, POLL_MOST_MS), POLL_LEAST_MS);

    /* Reading parts of a step again and again must not take over the machine. */
    if (follower->seen == follower->tried)
        ms = MAX(ms, follower->reading_ms);
    follower->reading_ms = 0;
    if (!follower->has_told_of_waiting && follower->idle_ms >= POLL_MOST_MS) {
        const struct diagnose_options *options = follower->job->options;
        bool for_golden = follower->target.path && options->golden && !follower->golden.path;

        run_message(follower->run, MESSAGE_LOG, "waiting for step %" PRId64 " in %s",
                    follower->target.path ? follower->target.step : follower->least_step,
                    for_golden ? options->golden : options->target);
        follower->has_told_of_waiting = true;
    }
    run_wait(follower->run);
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
    follower->idle_ms += ms;
}

static bool poll_once(struct follower *follower, struct arena *scratch, struct arena *arena,
                      struct diagnosis *diagnosis, struct error *err)
{
    uint64_t state;

    arena_reset(scratch);
    if (!glance(follower, scratch, &state, err))
        return false;
    if (state != follower->seen) {
        follower->seen = state;
        follower->idle_ms = 0;
        follower->damage.text[0] = '\0';
    }
    /* A step that the trainer has left behind need not come to rest first. */
    if (state && state != follower->tried && (follower->idle_ms || follower->target.has_moved_on)) {
        follower->tried = state;
        return try_step(follower, scratch, arena, diagnosis, err);
    }
    if (follower->damage.text[0] && follower->idle_ms > DAMAGE_PATIENCE_MS)
        return error_set(err, "%s", follower->damage.text);
    wait_a_while(follower);
    return true;
}

bool diagnose_follow(struct diagnose_job *job, struct arena *arena, struct diagnosis *diagnosis, struct error *err)
{
    struct follower follower = {job, job->run, now_ns(CLOCK_REALTIME), .lock = PTHREAD_MUTEX_INITIALIZER};
    struct arena scratch = {0};
    bool ok = true;

    while (ok && !diagnosis->suspect_count)
        ok = poll_once(&follower, &scratch, arena, diagnosis, err);
    run_resume(job->run);
    judged_step_fini(&follower.first);
    judged_step_fini(&follower.previous);
    free(follower.warnings.items);
    arena_free(&scratch);
    return ok;
}

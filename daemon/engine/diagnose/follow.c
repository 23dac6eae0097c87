/* The dumper rewrites a step's files every few thousand ops, so a file that parses may still be only a part. A step
 * is complete once its ranks have begun another, or once it ends as a complete step does: the golden run's, or its
 * own step before. Only reading tells the latter, so a step is read whenever its files have come to rest, and the
 * result is dropped unless it proves complete. A trainer that starts again writes judged steps anew, so those are
 * looked at too, a few at each poll. */
#include "engine/diagnose/follow.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "base/percent.h"
#include "engine/diagnose/conclude.h"
#include "engine/diagnose/step_watch.h"
#include "engine/diagnose/units.h"
#include "engine/formats/format.h"

enum { POLL_LEAST_MS = 100, POLL_MOST_MS = 2000, WARNINGS_MAX = 20, REVISITS_PER_POLL = 4 };
/* How long a final step may stay unreadable, as behind a file system's cache, before that is an error. */
enum { DAMAGE_PATIENCE_MS = 90000 };

/* A step that has been dealt with. */
struct past_step {
    uint64_t signature;
    uint64_t calls, compared_calls, accepted_calls;
    bool is_judged;
};

struct judged_step {
    struct arena arena;
    struct diagnosed_units units;
};

struct follower {
    struct diagnose_job *job;
    struct job_env *env;
    int64_t started_ns, least_step;
    struct judged_step first, previous;
    int64_t first_step, revisited_step;
    int64_t shift;    /* As in struct plan. The glances at the other runs have the target's numbers. */
    uint64_t aligned; /* The state of the files when it was found. */
    uint32_t batch_count;
    struct diagnosis total;
    struct map past; /* From a step's number. */

    struct step_glance target, golden, healthy;
    uint64_t seen, tried; /* States of the files: at the last poll, and at the last reading. */
    int64_t idle_ms, reading_ms;
    struct error damage; /* Why a final step could not be read; empty if it could. */
    bool has_told_of_waiting, has_warned;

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
            env_warn(follower->env, "%s", follower->warnings.items[i]);
        free(follower->warnings.items[i]);
    }
    follower->warnings.count = 0;
}

static struct step_search search_in(const struct follower *follower, const char *root, int64_t least)
{
    int64_t long_ago_ns = now_ns(CLOCK_REALTIME) - (int64_t)DAMAGE_PATIENCE_MS * 1000000;

    return (struct step_search){root, least, MAX(follower->started_ns, long_ago_ns)};
}

static bool glance_at_other(const struct follower *follower, struct step_glance *glance, struct arena *arena,
                            const char *root, struct error *err)
{
    int64_t least = follower->target.path ? follower->target.step + follower->shift : 0;
    bool ok = step_glance(glance, arena, search_in(follower, root, least), err);

    glance->step -= glance->path ? follower->shift : 0;
    return ok;
}

/* Until a step has been judged, either run may still write the one that tells how their steps pair up. */
static void align_steps(struct follower *follower, struct arena *arena)
{
    const struct diagnose_options *options = follower->job->options;
    struct run runs[SIDE_COUNT];
    struct step_glance first, last;
    struct error ignored;

    if (follower->batch_count || !options->golden ||
        !run_open(arena, options->target, NULL, &runs[SIDE_TARGET], &ignored) ||
        !run_open(arena, options->golden, NULL, &runs[SIDE_GOLDEN], &ignored) ||
        runs[SIDE_TARGET].extent != EXTENT_STEPS || runs[SIDE_GOLDEN].extent != EXTENT_STEPS)
        return;
    struct run_parts steps = runs[SIDE_GOLDEN].parts;
    if (!step_glance(&first, arena, search_in(follower, options->target, 0), &ignored) ||
        !step_glance(&last, arena, search_in(follower, options->golden, steps.items[steps.count - 1].number), &ignored))
        return;
    uint64_t state = first.values_signature + 3 * last.values_signature;
    if (state != follower->aligned)
        follower->shift = steps_find_shift(runs);
    follower->aligned = state;
}

/* The target's first step from `least` on, and the golden run's from that one on. */
static bool glance_at_both(struct follower *follower, struct arena *arena, int64_t least, struct error *err)
{
    const struct diagnose_options *options = follower->job->options;
    struct step_glance *t = &follower->target;

    return step_glance(t, arena, search_in(follower, options->target, least), err) &&
           (!options->golden || glance_at_other(follower, &follower->golden, arena, options->golden, err));
}

static uint64_t values_signature(const struct follower *follower)
{
    const struct step_glance *t = &follower->target, *g = &follower->golden;

    return t->values_signature + (g->step == t->step ? 3 * g->values_signature : 0);
}

static bool is_dealt_with(const struct follower *follower)
{
    const struct past_step *past = map_get(&follower->past, STR_BYTES(follower->target.step));

    return past && past->signature == values_signature(follower);
}

/* Takes what the step's last verdict counted out of the totals, and puts this one's in. `diagnosis` may be NULL. */
static void move_on(struct follower *follower, const struct diagnosis *diagnosis)
{
    struct map_entry *entry = map_put_copy(&follower->past, STR_BYTES(follower->target.step), NULL);
    struct past_step *past = entry->pointer ? entry->pointer : ARENA_NEW(follower->past.arena, struct past_step);
    struct past_step now = {.signature = values_signature(follower)};
    struct diagnosis *total = &follower->total;

    if (diagnosis)
        now = (struct past_step){now.signature, diagnosis->calls, diagnosis->compared_calls, diagnosis->accepted_calls,
                                 true};
    total->steps += (uint32_t)(now.is_judged - past->is_judged);
    total->calls += now.calls - past->calls;
    total->compared_calls += now.compared_calls - past->compared_calls;
    total->accepted_calls += now.accepted_calls - past->accepted_calls;
    *past = now;
    entry->pointer = past;
    follower->least_step = follower->target.step + 1;
    follower->has_told_of_waiting = false;
}

/* Goes back to an earlier step that is no longer the one that was judged. */
static bool revisit(struct follower *follower, struct arena *arena, struct error *err)
{
    const struct step_glance *t = &follower->target;

    for (size_t i = 0; i < REVISITS_PER_POLL && follower->least_step; i++) {
        if (!glance_at_both(follower, arena, follower->revisited_step, err))
            return false;
        bool is_past = t->path && t->step < follower->least_step;
        follower->revisited_step = is_past ? t->step + 1 : 0;
        if (!is_past)
            break;
        if (is_dealt_with(follower))
            continue;
        env_message(follower->env, MESSAGE_LOG, "step %" PRId64 " has been written again", t->step);
        /* The steps before it may be new as well, and those that are not are passed over. */
        follower->least_step = follower->revisited_step = 0;
        judged_step_fini(&follower->previous);
    }
    return true;
}

/* Sets `state` to 0 unless every run that is needed has the step, and is not writing it. */
static bool glance(struct follower *follower, struct arena *arena, uint64_t *state, struct error *err)
{
    const struct diagnose_options *options = follower->job->options;
    const struct step_glance *t = &follower->target, *g = &follower->golden, *h = &follower->healthy;

    *state = 0;
    for (;;) {
        if (!glance_at_both(follower, arena, follower->least_step, err))
            return false;
        if (t->path && is_dealt_with(follower)) {
            follower->least_step = t->step + 1;
        } else if (t->path && g->path && g->step != t->step) {
            if (!map_find(&follower->past, STR_BYTES(t->step)))
                env_warn(follower->env, "step %" PRId64 " is not judged, since the golden run lacks it", t->step);
            move_on(follower, NULL);
        } else {
            break;
        }
    }
    if (options->noise && !glance_at_other(follower, &follower->healthy, arena, options->noise, err))
        return false;
    uint64_t facts[] = {(uint64_t)t->step, t->signature, t->has_moved_on, g->signature, g->has_moved_on};
    if (t->rank_count && (g->rank_count || !options->golden) && !t->is_locked && !g->is_locked)
        *state = str_hash(STR_BYTES(facts)) | 1;
    follower->healthy = h->step == t->step ? *h : (struct step_glance){0};
    return true;
}

/* A step with the folders of several processes stands for its latest. */
static void choose_paths(const struct follower *follower, const char *paths[RUN_COUNT])
{
    const struct step_glance *t = &follower->target, *g = &follower->golden, *h = &follower->healthy;
    bool are_lone = t->lone_rank && (g->lone_rank || !g->path) && (h->lone_rank || !h->path);
    bool by_process = are_lone && (t->was_restarted || g->was_restarted || h->was_restarted);

    paths[SIDE_TARGET] = by_process ? t->lone_rank : t->path;
    paths[SIDE_GOLDEN] = by_process ? g->lone_rank : g->path;
    paths[SIDE_HEALTHY] = by_process ? h->lone_rank : h->path;
}

static bool is_first_step(const struct follower *follower)
{
    return !follower->first.units.count || follower->target.step <= follower->first_step;
}

static bool is_complete(const struct follower *follower, const struct diagnosed_units *units)
{
    const struct diagnosed_units *before =
        follower->previous.units.count ? &follower->previous.units : &follower->first.units;
    const struct step_glance *t = &follower->target, *g = &follower->golden;
    bool target_ends = before->count == units->count, golden_ends = target_ends;
    bool ends_as_golden = g->path && t->rank_count >= g->rank_count && units->count >= before->count;

    /* A recording says how many ranks it has, and each appears whole. */
    if (units->plan.is_recorded)
        return !units->records->has_failed &&
               (!units->records->shortfalls[SHORTFALL_MISFIT] || (t->has_moved_on && (!g->path || g->has_moved_on)));
    for (size_t i = 0; i < units->count; i++) {
        const struct unit_figures *figures = &units->records[i].figures;

        if (units->records[i].has_failed)
            return false;
        target_ends = target_ends && figures->ending == before->records[i].figures.ending;
        golden_ends = golden_ends && figures->golden_ending == before->records[i].figures.golden_ending;
        ends_as_golden &= figures->reaches_golden_end || !figures->has_golden;
    }
    bool golden_is_final = !g->path || g->has_moved_on || golden_ends || g->newest_ns < follower->started_ns;
    return golden_is_final && (t->has_moved_on || ends_as_golden || (target_ends && !g->path));
}

static bool read_step(struct follower *follower, struct judged_step *step, struct error *err)
{
    struct diagnose_job job = *follower->job;
    struct job_env quiet;
    const char *paths[RUN_COUNT];
    int64_t started_ns = now_ns(CLOCK_MONOTONIC);

    env_resume(follower->env);
    env_init(&quiet, follower->env->parallel, (struct job_observer){.context = follower, .message = hold_warning},
             follower->env->tag);
    job.env = &quiet;
    job.follows_a_step = !is_first_step(follower);
    choose_paths(follower, paths);
    bool ok = units_plan(&step->units, &step->arena, &job, paths, err);
    step->units.plan.step_shift = follower->shift;
    for (size_t i = 0; i < step->units.count; i++)
        step->units.records[i].batch = follower->batch_count;
    ok = ok && units_diagnose(&step->units, &job, err);
    env_fini(&quiet);
    follower->reading_ms = (now_ns(CLOCK_MONOTONIC) - started_ns) / 1000000;
    return ok;
}

static void settle_sink(const struct follower *follower, const struct diagnosis *diagnosis)
{
    const struct diagnose_sink *sink = &follower->job->options->sink;

    if (sink->settle)
        sink->settle(sink->context, diagnosis);
}

static void tell_verdict(struct follower *follower, const struct diagnosis *diagnosis)
{
    int64_t step = follower->target.step;

    if (diagnosis->suspect_count)
        env_message(follower->env, MESSAGE_LOG, "step %" PRId64 ": diverged at %s on rank %" PRId64, step,
                    diagnosis->suspects->op, diagnosis->suspects->unit.rank);
    else if (diagnosis->missing_count)
        env_message(follower->env, MESSAGE_LOG, "step %" PRId64 ": inconclusive. %s", step, diagnosis->missing[0]);
    else if (diagnosis->result_error >= 0)
        env_message(follower->env, MESSAGE_LOG, "step %" PRId64 ": match; the forward pass is off by %s", step,
                    PERCENT_TEXT(diagnosis->result_error));
    else
        env_message(follower->env, MESSAGE_LOG, "step %" PRId64 ": match", step);
    /* Those lines are not kept, and whoever looks at the job later must not take its silence for a match. */
    if (diagnosis->missing_count && !diagnosis->is_hopeless && !follower->has_warned)
        env_warn(follower->env, "step %" PRId64 " is the first that is inconclusive", step);
    follower->has_warned |= diagnosis->missing_count > 0;
}

static bool has_ended(const struct diagnosis *diagnosis)
{
    return diagnosis->suspect_count || diagnosis->is_hopeless;
}

/* Takes over the step. */
static bool conclude_step(struct follower *follower, struct judged_step *step, struct arena *arena,
                          struct diagnosis *diagnosis, struct error *err)
{
    const struct diagnosis *total = &follower->total;
    const struct diagnosed_units *first = &follower->first.units;

    if (is_first_step(follower)) {
        judged_step_fini(&follower->first);
        follower->first_step = follower->target.step;
    }
    const struct diagnosed_units *latest = follower->previous.units.count ? &follower->previous.units : first;
    step->units.first = (struct step_records){first->records, first->count};
    if (latest->count && latest->records->id.step < follower->target.step)
        step->units.latest = (struct step_records){latest->records, latest->count};
    /* The step before has had its verdict, so a wrong update is charged to this one's weight. */
    for (size_t i = 0; i < latest->count; i++) {
        free(latest->records[i].extra_reduction);
        latest->records[i].extra_reduction = NULL;
    }
    bool ok = units_conclude(&step->units, follower->job, arena, diagnosis, err);
    settle_sink(follower, diagnosis);
    if (ok)
        tell_verdict(follower, diagnosis);
    move_on(follower, diagnosis);
    follower->batch_count++;
    diagnosis->steps = total->steps;
    diagnosis->calls = total->calls;
    diagnosis->compared_calls = total->compared_calls;
    diagnosis->accepted_calls = total->accepted_calls;
    if (has_ended(diagnosis)) {
        units_declare(&step->units, follower->env);
        for (size_t i = 0; i < step->units.count; i++)
            env_progress(follower->env, i, "done", 1);
    }
    judged_step_fini(&follower->previous);
    *(first->count ? &follower->previous : &follower->first) = *step;
    return ok;
}

/* A recording's ranks appear whole. So where each run has files, waiting cures no failure to plan the step. */
static bool is_refused(const struct follower *follower)
{
    const struct step_glance *t = &follower->target, *g = &follower->golden, *h = &follower->healthy;

    return (t->is_recording || g->is_recording || h->is_recording) && t->newest_ns && (g->newest_ns || !g->path) &&
           (h->newest_ns || !h->path);
}

static bool try_step(struct follower *follower, struct arena *scratch, struct arena *arena, struct diagnosis *diagnosis,
                     struct error *err)
{
    struct judged_step step = {0};
    struct error problem;
    uint64_t after;
    bool was_read = read_step(follower, &step, &problem), ok = glance(follower, scratch, &after, err);
    bool is_final = (follower->target.has_moved_on || follower->target.is_recording) && after == follower->tried;

    follower->damage.text[0] = '\0';
    if (ok && was_read && after == follower->tried && is_complete(follower, &step.units)) {
        release_warnings(follower, true);
        if (follower->target.was_restarted)
            env_message(follower->env, MESSAGE_LOG, "step %" PRId64 " has several processes, and the latest is %s",
                        follower->target.step, follower->target.lone_rank);
        return conclude_step(follower, &step, arena, diagnosis, err);
    }
    if (is_final && (!was_read || !plan_check(&step.units.plan, "judged", &problem)))
        follower->damage = problem;
    if (ok && !was_read && after == follower->tried && is_refused(follower))
        ok = error_set(err, "%s", problem.text);
    else if (follower->damage.text[0] && follower->target.is_recording)
        env_message(follower->env, MESSAGE_LOG, "cannot yet read %s", problem.text);
    release_warnings(follower, false);
    settle_sink(follower, NULL);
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

        env_message(follower->env, MESSAGE_LOG, "waiting for step %" PRId64 " in %s",
                    follower->target.path ? follower->target.step + (for_golden ? follower->shift : 0)
                                          : follower->least_step,
                    for_golden ? options->golden : options->target);
        follower->has_told_of_waiting = true;
    }
    env_wait(follower->env);
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
    follower->idle_ms += ms;
}

static bool poll_once(struct follower *follower, struct arena *scratch, struct arena *arena,
                      struct diagnosis *diagnosis, struct error *err)
{
    uint64_t state;

    arena_reset(scratch);
    align_steps(follower, scratch);
    if (!revisit(follower, scratch, err) || !glance(follower, scratch, &state, err))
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
    struct follower follower = {job, job->env, now_ns(CLOCK_REALTIME), .lock = PTHREAD_MUTEX_INITIALIZER};
    struct arena scratch = {0}, lasting = {0};
    bool ok = true;

    map_init(&follower.past, &lasting, 0);
    while (ok && !has_ended(diagnosis))
        ok = poll_once(&follower, &scratch, arena, diagnosis, err);
    env_resume(job->env);
    judged_step_fini(&follower.first);
    judged_step_fini(&follower.previous);
    free(follower.warnings.items);
    arena_free(&scratch);
    arena_free(&lasting);
    return ok;
}

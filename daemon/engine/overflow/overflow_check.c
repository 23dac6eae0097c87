/* Each worker holds one rank's dump at a time. Stacks and parents are read only for the ranks that are reported. */
#include "engine/overflow/overflow_check.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "engine/formats/format.h"
#include "engine/overflow/recorded_scan.h"
#include "engine/plan/execute.h"
#include "engine/report/origin_json.h"

/* The plan has one step, so a rank's index is its unit's. */
struct overflow_job {
    struct job_env *env;
    struct arena arena;
    struct plan plan;
    struct origin_search search;
    struct overflow_scan *scans;
    struct origin origin;
    size_t failed_count, unchecked_count;
    bool has_masks;
    atomic_bool report_failed;
};

struct rank_work {
    struct overflow_job *job;
    const struct unit *unit;
};

static bool read_and_scan(void *context, enum side side, struct arena *arena, const struct read_progress *progress,
                          struct error *err)
{
    const struct rank_work *work = context;
    const struct dump *dump =
        side == SIDE_TARGET ? dump_load(arena, work->unit->ranks[side]->dump, progress, err) : NULL;

    if (!dump)
        return side != SIDE_TARGET;
    unit_report_lacks(work->unit, side, dump, work->job->env);
    work->job->scans[work->unit->index] =
        (dump->recording ? overflow_scan_recording : overflow_scan_rank)(&work->job->search, work->unit, dump);
    return true;
}

static bool run_rank(void *context, const struct open_unit *open, struct error *err)
{
    return unit_read(open, 0.95, read_and_scan, &(struct rank_work){context, open->unit}, err);
}

static void describe_reported(void *context, size_t turn, unsigned worker)
{
    struct overflow_job *job = context;
    size_t rank = job->origin.ranks[turn];
    const struct unit *unit = &job->plan.units[rank];
    struct arena arena = {0};
    struct error err;

    (void)worker;
    if (!suspect_copy_call(&job->search.suspects[rank], &arena, unit->ranks[SIDE_TARGET],
                           job->scans[rank].suspect_offset, job->env, &err)) {
        env_message(job->env, MESSAGE_ERROR, "%s%s", unit->label, err.text);
        job->report_failed = true;
    }
    arena_free(&arena);
}

struct earliest {
    struct nonfinite_call *call; /* NULL if there is none. */
    size_t rank;
    struct moment moment;
};

/* Of the calls on all ranks with a non-finite value, masks aside or not. */
static struct earliest find_earliest(struct overflow_job *job, bool skips_masks)
{
    struct earliest best = {0};

    for (size_t rank = 0; rank < job->plan.count; rank++) {
        struct nonfinite_call *call = skips_masks ? &job->scans[rank].first_unlike_mask : &job->scans[rank].first;
        struct moment moment = causal_moment(&job->origin.order, rank, call->suspect.position);

        if (call->suspect.label && (!best.call || moment_compare(moment, best.moment) < 0))
            best = (struct earliest){call, rank, moment};
    }
    return best;
}

/* Remarks "<opening> <call> on rank <r> (<fault>), called at <source>". */
static void introduce(struct overflow_job *job, const char *opening, struct earliest found)
{
    struct suspect *suspect = &found.call->suspect;

    suspect_find_source(suspect, &job->arena, job->plan.units[found.rank].ranks[SIDE_TARGET], job->env);
    summary_remark(&job->env->summary, "%s %s on rank %" PRId64 " (%s)%s%s", opening, suspect->label,
                   job->origin.logs[found.rank].rank, suspect->fault, suspect->source ? ", called at " : "",
                   suspect->source ? suspect->source : "");
}

static void remark_on_masks(struct overflow_job *job)
{
    struct earliest worse = find_earliest(job, true);
    size_t masks = 0, count = job->origin.reported_count;

    for (size_t i = 0; i < count; i++)
        masks += job->scans[job->origin.ranks[i]].suspect_is_mask;
    if (masks)
        summary_remark(&job->env->summary, "The only fault of %s is a Min of -inf, as in a healthy attention mask.",
                       count == 1       ? "this op"
                       : masks == count ? "these ops"
                                        : "some of these ops");
    if (masks && worse.call)
        introduce(job, "The first op with more than that is", worse);
}

/* No rank has a suspect, which need not mean that all is finite. Returns the number of errors found. */
static size_t explain_no_origin(struct overflow_job *job)
{
    struct summary *summary = &job->env->summary;
    struct earliest first = find_earliest(job, false), worse = find_earliest(job, true);

    if (!first.call) {
        if (!job->unchecked_count)
            summary_remark(summary, "No NaN or infinity%s%s.",
                           job->failed_count        ? " in the ranks that could be read"
                           : summary->finding_count ? " in what was recorded"
                                                    : "",
                           job->has_masks ? ", apart from masks" : "");
        return 0;
    }
    if (first.call->is_mask && worse.call) {
        introduce(job, "Passed over, as it looks like a mask:", first);
        first = worse;
    }
    const struct nonfinite_call *call = first.call;
    const char *why = job->plan.has_recordings
                          ? "it reaches no result, weight, gradient or other rank, so no report is written"
                      : call->is_bad  ? "it never reaches a communication op, so no report is written"
                      : call->is_mask ? "it looks like a mask, and its source was not dumped"
                                      : "its source was not dumped (casts, by default, are not)";
    introduce(job,
              arena_printf(&job->arena, "A non-finite value is present, but %s. The first op to hold it is", why).data,
              first);
    enum verdict verdict = call->is_bad || call->is_mask ? VERDICT_WARNING : VERDICT_ERROR;
    summary_add_finding(summary, (struct unit_id){job->origin.step, job->origin.logs[first.rank].rank},
                        call->suspect.index, verdict, str_from(call->suspect.label), str_from(call->suspect.fault));
    return verdict == VERDICT_ERROR;
}

/* The reported calls are errors. All others that hold a non-finite value, or could hold one unseen, are warnings. */
static void count_calls(struct overflow_job *job, size_t errors)
{
    struct summary *summary = &job->env->summary;
    struct tally tally = {.verdicts[VERDICT_ERROR] = errors, .notes[NOTE_NO_VALUES] = job->unchecked_count};

    for (size_t i = 0; i < job->plan.count; i++) {
        const struct overflow_scan *scan = &job->scans[i];

        tally.verdicts[VERDICT_PASS] += scan->finite_count;
        tally.verdicts[VERDICT_WARNING] += scan->nonfinite_count + scan->unchecked_count;
        if (!scan->has_statistics)
            summary_add_gap(summary, (struct unit_id){job->origin.step, job->origin.logs[i].rank},
                            job->plan.units[i].ranks[SIDE_TARGET]->path, "no tensor has a Max or a Min");
    }
    tally.verdicts[VERDICT_WARNING] -= errors;
    summary->counted = "ops";
    summary_add_tally(summary, &tally);
    if (job->unchecked_count)
        summary_remark(summary,
                       "A NaN or infinity would not be seen in %zu %s, whose tensors have no Max or Min. With "
                       "summary_mode xor, only 0-d floats have them.",
                       job->unchecked_count, job->unchecked_count == 1 ? "op" : "ops");
}

static bool conclude(struct overflow_job *job, const char *input, struct error *err)
{
    struct job_env *env = job->env;
    bool has_statistics = false;

    for (size_t i = 0; i < job->plan.count; i++) {
        has_statistics |= job->scans[i].has_statistics;
        job->has_masks |= job->scans[i].has_masks;
        job->unchecked_count += job->scans[i].unchecked_count;
        job->failed_count += job->plan.units[i].failure != NULL;
    }
    if (job->failed_count == job->plan.count)
        return plan_check(&job->plan, "read", err);
    if (!has_statistics && !job->plan.has_recordings)
        env_warn(env,
                 "%s: no tensor has a Max or a Min, so nothing could be checked; dump with the task "
                 "\"statistics\" or \"tensor\", and a summary_mode other than xor",
                 input);
    env_progress(env, LAST_PASS, "order", 0);
    job->origin = origin_find(&job->arena, &job->search, job->plan.units->step, false);
    size_t reported = job->origin.reported_count;
    parallel_for(env->parallel, reported, describe_reported, job);
    if (job->report_failed)
        return error_set(err, "%s: the dump changed while it was read", input);
    if (reported) {
        if (!origin_json_write(&job->origin, env, "anomaly_analyze_", err))
            return false;
        origin_add_findings(&job->origin, &env->summary);
        origin_remark(&job->origin, &env->summary, "NaN or infinity");
        remark_on_masks(job);
    }
    count_calls(job, reported || !has_statistics ? reported : explain_no_origin(job));
    env_progress(env, LAST_PASS, "order", 1);
    return staging_publish(env->staging, err) && plan_check(&job->plan, "read", err);
}

static bool plan_step(struct overflow_job *job, const char *input, struct error *err)
{
    struct run run;

    if (!run_open(&job->arena, input, NULL, &run, err))
        return false;
    if (run.extent == EXTENT_DUMP)
        return error_set(err, "%s is not a folder; give the folder of a step, or of one rank", input);
    if (run.extent > EXTENT_STEP)
        return error_set(err, "%s holds steps, where one step is needed; name one, such as %s", input,
                         run.parts.items->path);
    if (run.is_debug)
        return error_set(err, "%s was dumped at level debug, which records no ops", input);
    return plan_build(&job->plan, &job->arena, job->env, &(struct plan_request){.paths = {input}}, err);
}

bool overflow_check_run(const struct overflow_check_options *options, struct job_env *env, struct error *err)
{
    struct overflow_job job = {.env = env};
    bool ok = plan_step(&job, options->input, err) && env_open_output(env, options->output, 0666, err);

    if (ok) {
        job.search = origin_search_create(&job.arena, &job.plan);
        job.scans = ARENA_ARRAY(&job.arena, struct overflow_scan, job.plan.count);
        plan_declare(&job.plan, env);
        ok = plan_execute(&job.plan, env, &(struct unit_task){.context = &job, .run = run_rank}, err) &&
             conclude(&job, options->input, err);
        for (size_t i = 0; i < job.plan.count; i++) {
            suspect_fini(&job.scans[i].first.suspect);
            suspect_fini(&job.scans[i].first_unlike_mask.suspect);
        }
        origin_search_fini(&job.search);
    }
    plan_fini(&job.plan);
    arena_free(&job.arena);
    return ok;
}

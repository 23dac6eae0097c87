#include "base/clock.h"
#include "engine/formats/benchmark/benchmark_file.h"
#include "engine/topo/cluster.h"
#include "runner/history/user_file.h"
#include "runner/job_call.h"
#include "runner/perf_result.h"

struct perf_job {
    const struct job_call *call;
    const Drift__PerfCheck *check;
    const char *history_file;
    struct sample_set results, baseline;
    size_t files_read;
};

static bool read_files(struct perf_job *job, struct sample_set *set, const ProtobufCBinaryData *paths, size_t count,
                       struct error *err)
{
    const Drift__PerfCheck *check = job->check;
    struct perf_hints hints = {check->name[0] ? check->name : NULL, check->ranks, check->ranks_per_node};

    for (size_t i = 0; i < count; i++) {
        const char *path = job_path(job->call, paths[i]);
        size_t runs = set->run_count, samples = set->samples.count;

        env_progress(job->call->env, LAST_PASS, "read",
                     (double)job->files_read++ / (double)(check->n_perf_files + check->n_baseline_files));
        if (!perf_read_file(set, path, &hints, job->call->env, err))
            return false;
        /* A run that was killed before it flushed must not hide behind the others. Alone, it is nothing-compared. */
        if (set == &job->results && count > 1 && set->run_count == runs && set->samples.count == samples)
            VECTOR_PUSH(set->problems, (struct perf_problem){path, 1, PROBLEM_INCOMPLETE});
    }
    return true;
}

static bool add_baseline_key(struct sample_set *set, const Drift__PerfBaselineKey *stored, struct error *err)
{
    const Drift__PerfKey *key = stored->key;

    if (!key)
        return error_set(err, "it is damaged");
    struct perf_sample sample = {.key = {str_from(key->name), (int64_t)key->kernel, (int64_t)key->ranks,
                                         (int64_t)key->rankspernode, str_from(key->type), str_from(key->redop),
                                         str_from(key->place), (int64_t)key->size},
                                 .target = perf_target_parse(str_from(stored->target)),
                                 .is_stored = true};

    for (size_t i = 0; i < stored->n_times; i++) {
        sample.time = stored->times[i];
        if (!sample_set_add(set, sample, err))
            return false;
    }
    return true;
}

static bool add_baseline(struct perf_job *job, struct str packed, struct error *err)
{
    Drift__PerfBaseline *baseline = message_unpack(&drift__perf_baseline__descriptor, packed);
    bool ok = baseline || error_set(err, "it is damaged");

    for (size_t i = 0; ok && baseline && i < baseline->n_keys; i++)
        ok = add_baseline_key(&job->baseline, baseline->keys[i], err);
    message_free(baseline);
    return ok || error_prefix(err, "the baseline of the history '%s'", job->check->history);
}

static bool read_history(struct perf_job *job, struct error *err)
{
    const struct user_file *own = job->call->histories;
    struct buffer packed = {0};
    struct history history = {history_file_open(job->history_file, HISTORY_READ, err), .name = job->check->history};
    bool ok = history_file_close(history.db, history.db && history_read_baseline(&history, &packed, err), err) &&
              add_baseline(job, buffer_str(&packed), err);

    /* Beginning anew would pass anything. */
    if (ok && !packed.len && own && own->unread.text[0])
        ok = error_set(err, "the history '%s' has no baseline, but an older store may have one: %s", history.name,
                       own->unread.text);
    buffer_free(&packed);
    return ok;
}

static bool record_in_file(const struct perf_job *job, Drift__PerfResult *result, struct error *err)
{
    struct history history = {history_file_open(job->history_file, HISTORY_CREATE, err), .name = job->check->history};
    struct history_entry entry = {result, job->check->label, job->call->env->tag, clock_ms(CLOCK_REALTIME)};
    uint64_t number = 0;

    if (!history_file_close(history.db, history.db && history_record(&history, entry, &number, err), err))
        return error_prefix(err, "the verdict is %s, but it could not be recorded", result->verdict);
    result->has_check_case = DRIFT__PERF_RESULT__HAS_CHECK_CHECK;
    result->check = number;
    return true;
}

static struct gate_options options_of(const struct perf_job *job)
{
    const Drift__PerfCheck *check = job->check;
    struct gate_options options = {
        .time_threshold = check->has_time_threshold_case ? check->time_threshold : PERF_USUAL_TIME_THRESHOLD,
        .bandwidth_threshold =
            check->has_bandwidth_threshold_case ? check->bandwidth_threshold : PERF_USUAL_BANDWIDTH_THRESHOLD,
        .strict = check->strict,
        .begins_history = check->record && !job->baseline.samples.count,
        .min_efficiency = check->has_min_efficiency_case ? check->min_efficiency : -1,
    };

    for (enum perf_status status = 0; status < PERF_STATUS_COUNT; status++)
        options.fail_on |= perf_check_fails_on(check, perf_status_name(status)) ? BIT(status) : 0;
    return options;
}

/* For whoever knows only the summary that all jobs have. */
static void summarise(const struct perf_job *job, const struct gate_result *gate, const struct gate_options *options)
{
    struct summary *summary = &job->call->env->summary;
    struct tally tally = {0};

    for (enum perf_status status = 0; status < PERF_STATUS_COUNT; status++) {
        enum verdict verdict = status == STATUS_NOISY || status == STATUS_MISSING ? VERDICT_WARNING : VERDICT_PASS;

        tally.verdicts[VERDICT_ERROR] += gate->failures[status];
        tally.verdicts[verdict] += gate->counts[status] - gate->failures[status];
    }
    summary->counted = "keys";
    summary_add_tally(summary, &tally);
    if (gate->counts[STATUS_NOISY])
        summary_remark(summary, "The noisy keys moved, but within their own spread: more runs would decide them.");
    if (gate->failures[STATUS_NOISY] && !(options->fail_on & BIT(STATUS_NOISY)))
        summary_remark(summary, "Noisy keys that are slower by more than three times their threshold fail: %zu here.",
                       gate->failures[STATUS_NOISY]);
    if (gate->pooled)
        summary_remark(summary,
                       "New keys fail if the baseline has them without a type and operation: %zu here. Renew it from "
                       "runs that you know to be good: %s.",
                       gate->pooled,
                       job->check->history[0] ? "record a check of them and run `drift perf accept`"
                                              : "run `drift perf import` on their logs");
    else if (gate->failures[STATUS_MISSING] && !(options->fail_on & BIT(STATUS_MISSING)))
        summary_remark(summary, "Missing keys fail if others of their job size ran: %zu here. If that is meant, %s.",
                       gate->failures[STATUS_MISSING],
                       job->check->history[0] ? "record this check and run `drift perf accept`"
                                              : "take them out of the baseline");
    if (gate->series_judged)
        summary_remark(summary, "Efficiency at the largest size of %zu series: %.2f at the lowest, and %g is needed.",
                       gate->series_judged, gate->lowest_efficiency, options->min_efficiency);
    if (!job->check->n_baseline_files && !job->check->history[0] && options->min_efficiency < 0)
        summary_remark(summary, "Without a baseline, --cluster judges only with --min-efficiency: start with 0.6.");
    if (options->begins_history && gate->passed)
        summary_remark(summary, "The history '%s' has begun: this check is its first baseline.", job->check->history);
    else if (job->check->history[0] && !job->baseline.samples.count)
        summary_remark(summary, "The history '%s' has no baseline yet: it needs a check that passes, with --record.",
                       job->check->history);
}

static bool judge(struct perf_job *job, struct error *err)
{
    const struct job_call *call = job->call;
    const char *cluster = job_path(call, job->check->cluster_path);
    struct gate_options options = options_of(job);
    struct gate_result gate;

    if ((cluster && !(options.cluster = cluster_load(call->arena, cluster, err))) ||
        !gate_judge(&gate, call->arena, &job->results, &job->baseline, &options, call->env, err))
        return false;
    summarise(job, &gate, &options);
    Drift__PerfResult *result = call->result->perf = perf_result_from(&gate, &job->results, call->arena);
    if (call->histories) {
        result->has_history_case = DRIFT__PERF_RESULT__HAS_HISTORY_HISTORY;
        result->history = job->check->history;
    }
    return !job->check->record || record_in_file(job, result, err);
}

static bool prepare(struct job_call *call, struct frame_reader *daemon, struct error *err)
{
    const Drift__PerfCheck *check = call->request->perf_check;

    if (!check->history[0] || check->history_file.len)
        return true;
    struct user_file *file = ARENA_NEW(call->arena, struct user_file);
    call->histories = file;
    return user_file_prepare(file, bytes_str(call->request->environment->histories_dir), daemon, call->arena, err);
}

static bool run(const struct job_call *call, struct error *err)
{
    const Drift__PerfCheck *check = call->request->perf_check;
    struct perf_job job = {
        call, check, .history_file = call->histories ? call->histories->path : job_path(call, check->history_file)};

    sample_set_init(&job.results);
    sample_set_init(&job.baseline);
    bool ok = read_files(&job, &job.results, check->perf_files, check->n_perf_files, err) &&
              read_files(&job, &job.baseline, check->baseline_files, check->n_baseline_files, err) &&
              (!check->history[0] || read_history(&job, err));
    if (ok)
        sample_set_warn(&job.baseline, call->env);
    ok = ok && judge(&job, err);
    sample_set_fini(&job.results);
    sample_set_fini(&job.baseline);
    return ok;
}

const struct job_handler perf_check_job = {&perf_check_kind, .run = run, .last_pass_share = 1, .prepare = prepare};

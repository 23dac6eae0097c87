#include "runner/slurm/head.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/replace.h"
#include "engine/topo/cluster.h"
#include "runner/call.h"
#include "runner/placement.h"
#include "runner/result.h"
#include "runner/slurm/array.h"
#include "runner/slurm/batches.h"
#include "runner/slurm/checked_file.h"
#include "runner/slurm/records.h"

enum {
    /* Less would spend more time in the scheduler than at work. */
    TASK_BYTES_MIN = 256 << 20,
    LOOK_INTERVAL_MIN_MS = 50,
    LOOK_INTERVAL_MAX_MS = 2000,
    STAGE_NAMES_MAX = 64,
};

/* A unit is finished only when it is saved. */
static const double unsaved_fraction_max = 0.99;

struct head {
    struct job_split split;
    const struct job_handler *handler;
    const struct job_call *call;
    const Drift__SlurmSettings *settings;
    const Drift__Execution *execution;
    struct reporter *reporter;
    bool asked, taken, resumed;

    struct job_folder place;
    struct manifest manifest;
    struct array array;
    size_t *saved; /* These two are by batch: the units that have been told, and whether its task said so. */
    bool *done, ready;
    struct timespec folder_time;
    unsigned idle_looks;

    struct news news;
    struct buffer room;
    struct map stages; /* Observers take them to be constants. */
};

static const ProtobufCFieldDescriptor *execution_field(const Drift__JobRequest *request)
{
    return protobuf_c_message_descriptor_get_field_by_name(job_request_options(request)->descriptor, "execution");
}

static const Drift__Execution *execution_of(const Drift__JobRequest *request)
{
    static const Drift__Execution usual = DRIFT__EXECUTION__INIT;
    const ProtobufCFieldDescriptor *field = execution_field(request);
    size_t count = 0;
    const Drift__Execution *const *given = field ? message_field(job_request_options(request), field, &count) : NULL;

    return count ? *given : &usual;
}

static const char *job_name(const struct job_call *call)
{
    return arena_printf(call->arena, "drift-%s", call->assignment->tag).data;
}

static const char *job_folder_parent(const struct job_handler *handler, const struct job_call *call)
{
    const Drift__JobRequest *request = call->request;
    const char *chosen = job_path(call, execution_of(request)->slurm_dir);
    const char *folder = chosen ? chosen : job_output_folder(handler, call);
    const char *working_dir = job_path(call, request->environment->working_dir);

    if (!folder)
        return working_dir;
    return folder[0] == '/' ? folder : arena_printf(call->arena, "%s/%s", working_dir, folder).data;
}

static const char *job_folder_path(const struct job_handler *handler, const struct job_call *call)
{
    return arena_printf(call->arena, "%s/.drift-%s-slurm", job_folder_parent(handler, call), call->assignment->tag)
        .data;
}

static uint64_t total_weight(const struct manifest *manifest)
{
    uint64_t total = 0;

    for (size_t i = 0; i < manifest->weights.count; i++)
        total += manifest->weights.items[i];
    return total;
}

static bool on_units(struct job_split *split, struct job_env *env, const struct unit_work *work, struct error *err)
{
    struct head *head = CONTAINER_OF(split, struct head, split);
    struct manifest *manifest = &head->manifest;

    if (!head->resumed) {
        manifest->fingerprint = units_fingerprint(work);
        while (manifest->weights.count < work->count) {
            VECTOR_PUSH(manifest->weights, 0);
            VECTOR_PUSH(manifest->batch_of, 0);
        }
        units_weigh(work, manifest->weights.items);
    }
    head->taken = head->resumed || head->asked || total_weight(manifest) > (uint64_t)head->settings->above_mb << 20;
    if (head->taken)
        return error_set(err, "the job goes to Slurm");
    parallel_for(env->parallel, work->count, work->run, work->context);
    return true;
}

/* One that cannot be read has had its warning. */
static bool copy_cluster(struct head *head, struct error *err)
{
    const char *path = placement_cluster_path(head->call);

    return !path || !file_read(path, CLUSTER_FILE_MAX, &head->room, err) ||
           file_replace(job_folder_entry(&head->place, "cluster"), buffer_str(&head->room), err);
}

static bool submit_as(struct head *head, size_t batch_count, struct error *err)
{
    struct manifest *manifest = &head->manifest;

    manifest->batch_count = batch_count;
    units_deal(manifest->weights.items, manifest->weights.count, batch_count, manifest->batch_of.items);
    manifest_index(manifest);
    return job_folder_remove(&head->place, err) && job_folder_create(&head->place, err) && copy_cluster(head, err) &&
           manifest_write(manifest, &head->place, err) && array_start(&head->array, batch_count, err);
}

/* The cluster's limits on arrays depend on the user, the QOS and what else is queued, so sbatch is the one to ask. */
static bool submit(struct head *head, struct error *err)
{
    struct manifest *manifest = &head->manifest;
    size_t wanted = head->execution->slurm_tasks;
    size_t count =
        wanted ? wanted : MIN(total_weight(manifest) / TASK_BYTES_MIN + 1, MAX(head->settings->max_tasks, 1));
    Drift__Assignment for_tasks = *head->call->assignment;
    struct buffer packed = {0};

    if (wanted > SLURM_TASKS_MAX)
        return error_set(err, "--slurm-tasks may be at most %d", SLURM_TASKS_MAX);
    /* An earlier runner's tasks may have outlived their folder. If Slurm is out of reach, sbatch will say so. */
    if (head->call->assignment->clean)
        slurm_cancel(head->array.name, err);
    for_tasks.slurm_token.len = 0;
    message_pack(&packed, &for_tasks.base);
    manifest->assignment = arena_str(&manifest->arena, buffer_str(&packed));
    buffer_free(&packed);
    for (count = MIN(count, manifest->weights.count); !submit_as(head, count, err); count /= 2) {
        if (wanted || count == 1 || !slurm_refused_size(err))
            return false;
    }
    return true;
}

static const char *stage_constant(struct head *head, struct str stage)
{
    if (head->stages.count >= STAGE_NAMES_MAX && !map_get(&head->stages, stage))
        return "";
    struct map_entry *entry = map_put_copy(&head->stages, stage, NULL);

    if (!entry->pointer)
        entry->pointer = result_string(head->call->arena, stage.data);
    return entry->pointer;
}

static void tell_news(struct head *head, double fraction_max)
{
    const struct news *news = &head->news;

    for (size_t i = 0; i < news->messages.count; i++)
        env_message(head->call->env, news->messages.items[i].level, "%s", news->messages.items[i].text.data);
    for (size_t at = 0; at < news->units.count; at++) {
        const struct saved_progress *progress = &news->units.items[at];

        if (progress->stage.len)
            env_progress(head->call->env, progress->unit, stage_constant(head, progress->stage),
                         MIN(progress->fraction, fraction_max));
    }
}

static bool look_at_batch(struct head *head, size_t batch, struct error *err)
{
    const struct manifest *manifest = &head->manifest;
    size_t *saved = &head->saved[batch];

    for (; *saved < batch_size(manifest, batch); *saved += head->news.units.count) {
        const char *path = job_folder_entry(&head->place, "%zu.%zu.round", batch, *saved);

        if (!news_read(&head->news, path, &head->room, NULL, err)) {
            if (err->errno_value != ENOENT)
                return false;
            path = job_folder_entry(&head->place, "%zu.progress", batch);
            if (news_read(&head->news, path, &head->room, NULL, err) &&
                news_is_round(&head->news, manifest, batch, *saved))
                tell_news(head, unsaved_fraction_max);
            return true;
        }
        if (!news_is_round(&head->news, manifest, batch, *saved))
            return error_set(err, "%s is damaged", path);
        tell_news(head, 1);
    }
    head->done[batch] = path_exists(job_folder_entry(&head->place, "%zu.done", batch));
    head->array.status.tasks_done += head->done[batch];
    return true;
}

static bool look(struct head *head, struct error *err)
{
    /* First, so that every round is seen before the end is. */
    bool ready = path_exists(job_folder_entry(&head->place, "ready"));
    struct str fault;

    if (!ready && checked_file_read(job_folder_entry(&head->place, "fault"), &head->room, &fault, 1, err))
        return error_set(err, "%.*s", STR_ARG(fault));
    for (size_t batch = 0; batch < head->manifest.batch_count; batch++) {
        if (!head->done[batch] && !look_at_batch(head, batch, err))
            return false;
    }
    if (head->array.status.tasks_done < head->manifest.batch_count)
        return true;
    head->ready = ready;
    if (news_read(&head->news, job_folder_entry(&head->place, "joining.progress"), &head->room, NULL, err))
        tell_news(head, unsaved_fraction_max);
    return true;
}

/* A job that waits in the queue for a day costs the file server one call a look. A folder's time may be coarse, so it
 * is trusted only after it has stood still for a while. */
static bool may_have_changed(struct head *head)
{
    enum { IDLE_LOOKS_TRUSTED = 32 };
    struct stat status;

    if (stat(head->place.path, &status) != 0)
        return true;
    if (timespec_ms(status.st_mtim) != timespec_ms(head->folder_time)) {
        head->folder_time = status.st_mtim;
        head->idle_looks = 0;
    }
    return head->idle_looks++ < IDLE_LOOKS_TRUSTED;
}

static bool await_tasks(struct head *head, struct error *err)
{
    int64_t began = clock_ms(CLOCK_MONOTONIC);

    head->saved = ARENA_ARRAY(head->call->arena, size_t, head->manifest.batch_count);
    head->done = ARENA_ARRAY(head->call->arena, bool, head->manifest.batch_count);
    for (;;) {
        bool answered;

        reporter_tell_slurm(head->reporter, &head->array.status);
        poll(NULL, 0,
             (int)MIN(MAX((clock_ms(CLOCK_MONOTONIC) - began) / 10, LOOK_INTERVAL_MIN_MS), LOOK_INTERVAL_MAX_MS));
        /* Slurm before the folder: a task that it calls ended has left its files by then. */
        if (!array_list(&head->array, &answered, err))
            return false;
        if (!job_folder_refresh(&head->place))
            return error_set(err, "%s was removed while the job ran", head->place.path);
        if ((may_have_changed(head) || answered) && !look(head, err))
            return false;
        if (head->ready)
            return true;
        if (answered && !array_mend(&head->array, head->done, err))
            return false;
    }
}

static bool take_result(const struct job_call *call, struct str packed)
{
    const Drift__Job *result = message_unpack_into(call->arena, &drift__job__descriptor, packed);

    if (result)
        *call->result = *result;
    return result != NULL;
}

/* Removing the job folder may take a while. A runner that follows one killed meanwhile must not do the job again. */
static void leave_receipt(struct head *head)
{
    struct error ignored;

    head->room.len = 0;
    message_pack(&head->room, &head->call->result->base);
    const struct str section = buffer_str(&head->room);
    checked_file_write(job_folder_receipt(&head->place), WRITE_REPLACING, &section, 1, &ignored);
}

static bool take_receipt(struct head *head)
{
    struct error ignored;
    struct str packed;

    return checked_file_read(job_folder_receipt(&head->place), &head->room, &packed, 1, &ignored) &&
           take_result(head->call, packed);
}

static bool publish(struct head *head, struct error *err)
{
    const struct job_call *call = head->call;
    const char *path = job_folder_entry(&head->place, "outcome");
    struct staging *staging = call->env->staging;
    struct str packed;

    if (!news_read(&head->news, path, &head->room, &packed, err))
        return false;
    if (!take_result(call, packed) || (head->news.files.count && !staging))
        return error_set(err, "%s is damaged", path);
    for (size_t i = 0; i < head->news.files.count; i++) {
        if (!staging_adopt(staging, &head->news.files.items[i], err))
            return false;
    }
    if (staging && !staging_publish(staging, err))
        return false;
    tell_news(head, 1);
    result_collect_outputs(call->result, call->env, call->arena);
    leave_receipt(head);
    return true;
}

static bool hand_to_slurm(struct head *head, struct error *err)
{
    struct array *array = &head->array;
    struct arena *arena = head->call->arena;

    env_wait(head->call->env);
    slurm_prepare_environment(job_path(head->call, head->call->assignment->slurm_token));
    map_init(&head->stages, arena, 0);
    if (!slurm_add_options(&array->options, arena, head->settings, head->execution, err) ||
        !(array->program = slurm_own_program(arena, err)))
        return false;
    bool ok =
        head->resumed
            ? manifest_read(&head->manifest, &head->place, err) && array_resume(array, head->manifest.batch_count, err)
            : folder_create(job_folder_parent(head->handler, head->call), 0777, err) && submit(head, err);

    if (!ok && !head->asked && !head->resumed)
        error_prefix(err, "this job reads over slurm_above_mb = %u, so it goes to Slurm", head->settings->above_mb);
    return ok && await_tasks(head, err) && publish(head, err);
}

/* The folder goes first, so that a task which Slurm is slow to stop finds nothing to do. */
static bool withdraw(struct job_folder *place, const char *name, bool cancels, struct error *err)
{
    struct error refusal;

    job_folder_close(place);
    bool cancelled = !cancels || slurm_cancel(name, &refusal);
    return job_folder_remove(place, err) &&
           (cancelled || error_set(err, "Slurm job %s could not be cancelled, but its tasks will end by themselves: %s",
                                   name, refusal.text));
}

static void conclude(struct head *head, bool ok)
{
    Drift__SlurmStatus *status = &head->array.status;
    struct error err;
    /* Its tasks must not stay in Slurm's queue because someone has removed their folder. */
    bool has_remains = job_folder_exists(&head->place) || (!ok && status->n_job_ids);

    /* A refused submission may have been taken all the same, but Slurm's silence on that is no news. */
    if (has_remains && !withdraw(&head->place, head->array.name, !ok || status->retries, &err) && status->n_job_ids)
        env_message(head->call->env, MESSAGE_RUNNING, "%s", err.text);
    if (!status->n_job_ids)
        return;
    status->state = ok ? "COMPLETED" : "FAILED";
    status->reason = "";
    status->tasks_running = 0;
    reporter_tell_slurm(head->reporter, status);
}

static void job_split(struct head *head)
{
    const struct job_call *call = head->call;
    struct error err = {0};
    bool ok = head->resumed && take_receipt(head);

    head->array = (struct array){.env = call->env,
                                 .place = &head->place,
                                 .name = job_name(call),
                                 .retries = head->settings->retries,
                                 .poll_seconds = head->settings->poll_seconds};
    call->env->split = &head->split;
    if (!ok)
        job_call_run(head->handler, call);
    call->env->split = NULL;
    if (head->taken) {
        ok = hand_to_slurm(head, &err);
        if (!ok) {
            drift__job__init(call->result);
            job_call_fail(call, &err);
        }
    }
    conclude(head, ok);
    array_fini(&head->array);
    manifest_fini(&head->manifest);
    news_clear(&head->news);
    buffer_free(&head->room);
}

/* What keeps the job from going to Slurm, or NULL. */
static const char *obstacle_of(const Drift__JobRequest *request)
{
    if (!execution_field(request))
        return job_request_kind(request)->name;
    for (const struct flag *option = NULL; (option = option_next_set(request, option));) {
        if (option->stays_local)
            return option->name;
    }
    return NULL;
}

static bool has_slurm_options(const Drift__Execution *execution)
{
    return execution->partition[0] || execution->account[0] || execution->n_sbatch_options || execution->slurm_tasks ||
           execution->slurm_dir.len;
}

static bool check_execution(const Drift__Execution *execution, const char *obstacle, bool may_go, struct error *err)
{
    if (execution->executor == DRIFT__EXECUTOR__EXECUTOR_SLURM && obstacle)
        return error_set(err, "%s cannot be used with --executor slurm", obstacle);
    return may_go || !has_slurm_options(execution) ||
           error_set(err,
                     "--partition, --account, --sbatch-option, --slurm-tasks and --slurm-dir need --executor slurm");
}

void slurm_or_local_run(const struct job_handler *handler, const struct job_call *call, struct reporter *reporter)
{
    static const Drift__SlurmSettings no_settings = DRIFT__SLURM_SETTINGS__INIT;
    const Drift__SlurmSettings *settings = call->assignment->slurm ? call->assignment->slurm : &no_settings;
    const Drift__Execution *execution = execution_of(call->request);
    const char *obstacle = obstacle_of(call->request);
    struct head head = {
        .split.run_units = on_units,
        .handler = handler,
        .call = call,
        .settings = settings,
        .execution = execution,
        .reporter = reporter,
        .asked = execution->executor == DRIFT__EXECUTOR__EXECUTOR_SLURM,
    };
    struct error err;

    if (!obstacle) {
        head.place.path = job_folder_path(handler, call);
        head.resumed = call->assignment->clean && (path_exists(job_folder_entry(&head.place, "journal")) ||
                                                   path_exists(job_folder_receipt(&head.place)));
    }
    bool may_go = !obstacle && (head.asked || head.resumed || (!execution->executor && settings->above_mb));
    if (!check_execution(execution, obstacle, may_go, &err))
        job_call_fail(call, &err);
    else if (may_go)
        job_split(&head);
    else
        job_call_run(handler, call);
    job_folder_fini(&head.place);
}

bool slurm_clean(const struct job_handler *handler, const struct job_call *call, struct error *err)
{
    if (obstacle_of(call->request))
        return true;
    struct job_folder place = {.path = job_folder_path(handler, call)};
    bool asked = execution_of(call->request)->executor == DRIFT__EXECUTOR__EXECUTOR_SLURM;

    slurm_prepare_environment(job_path(call, call->assignment->slurm_token));
    bool ok = !(asked || job_folder_exists(&place)) || withdraw(&place, job_name(call), true, err);
    job_folder_fini(&place);
    return ok;
}

#include "runner/slurm/array.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/scan.h"
#include "engine/job/part.h"
#include "proto/runner_process.h"
#include "runner/slurm/checked_file.h"
#include "runner/slurm/reasons.h"

enum {
    LIST_INTERVAL_MIN_MS = 1000,
    SILENCE_MAX_MINUTES = 60,
    /* A submission may still be on its way through a busy controller this long after its sbatch has gone. */
    UNCONFIRMED_MS = 10000,
    FIRST_REASON_MS = 10000, /* By default the scheduler sees a new job within three seconds. */
    IDS_TOLD_MAX = 1024,
    LOG_SIZE_MAX = 1 << 20,
    LOG_QUOTED_MAX = 400,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
};

static size_t batch_count_of(const struct array *array)
{
    return array->attempts.count - 1;
}

static void pass_journal(struct array *array, struct part *part)
{
    PART_VECTOR(part, array->job_ids);
    PART_VECTOR(part, array->attempts);
    array->unconfirmed = part_number(part, array->unconfirmed);
    array->status.retries = (uint32_t)part_number(part, array->status.retries);
    array->status.job_ids = array->job_ids.items;
    array->status.n_job_ids = MIN(array->job_ids.count, IDS_TOLD_MAX);
}

static bool save_journal(struct array *array, struct error *err)
{
    struct part part = {0};

    pass_journal(array, &part);
    const struct str section = buffer_str(&part.saved);
    bool ok = checked_file_write(job_folder_entry(array->place, "journal"), WRITE_REPLACING, &section, 1, err);
    buffer_free(&part.saved);
    return ok;
}

static bool submit(struct array *array, const char *indexes, struct error *err)
{
    char *script = xstrdup(job_folder_entry(array->place, "task.sh"));
    const char *const script_call[] = {script, array->program, array->place->path, NULL};
    uint64_t id;

    array->unconfirmed = true;
    bool ok = save_journal(array, err) &&
              slurm_submit(&(struct submission){array->name, array->options, indexes, script_call}, &id, err);
    free(script);
    array->submitted_ms = clock_ms(CLOCK_MONOTONIC);
    array->next_list_ms = array->submitted_ms + LIST_INTERVAL_MIN_MS;
    if (!ok)
        return false;
    array->unconfirmed = false;
    VECTOR_PUSH(array->job_ids, id);
    return save_journal(array, err);
}

static void begin_status(struct array *array, size_t batch_count)
{
    drift__slurm_status__init(&array->status);
    array->status.state = "PENDING";
    array->status.tasks = (uint32_t)batch_count;
    free(array->awaited_since_ms);
    array->awaited_since_ms = xcalloc(batch_count + 1, sizeof *array->awaited_since_ms);
}

bool array_start(struct array *array, size_t batch_count, struct error *err)
{
    char *indexes = xasprintf("0-%zu", batch_count - 1);

    begin_status(array, batch_count);
    array->attempts.count = 0;
    while (array->attempts.count <= batch_count)
        VECTOR_PUSH(array->attempts, 1);
    bool ok = submit(array, indexes, err);
    free(indexes);
    return ok;
}

bool array_resume(struct array *array, size_t batch_count, struct error *err)
{
    const char *path = job_folder_entry(array->place, "journal");
    struct buffer room = {0};
    struct str section;
    bool ok = checked_file_read(path, &room, &section, 1, err);

    begin_status(array, batch_count);
    if (ok) {
        struct part part = part_to_load(section);

        pass_journal(array, &part);
        ok = part_require(&part, array->attempts.count == batch_count + 1) || error_set(err, "%s is damaged", path);
    }
    array->submitted_ms = array->next_list_ms = clock_ms(CLOCK_MONOTONIC);
    buffer_free(&room);
    return ok;
}

void array_fini(struct array *array)
{
    free(array->job_ids.items);
    free(array->attempts.items);
    free(array->awaited_since_ms);
    free(array->listed.items);
    free(array->options.items);
    buffer_free(&array->listing);
    buffer_free(&array->reason);
}

static bool knows_id(const struct array *array, uint64_t id)
{
    for (size_t i = 0; i < array->job_ids.count; i++) {
        if (array->job_ids.items[i] == id)
            return true;
    }
    return false;
}

static bool take_listing(struct array *array, struct error *err)
{
    size_t known = array->job_ids.count;

    array->status.tasks_running = 0;
    array->accounting_asked &= array->accounting_known;
    for (size_t at = 0; at < array->listed.count; at++) {
        const struct listed_task *task = &array->listed.items[at];

        if (!knows_id(array, task->job_id))
            VECTOR_PUSH(array->job_ids, task->job_id);
        array->status.tasks_running += task->phase == TASK_RUNNING;
        if (task->phase == TASK_WAITING && !array->reason.len)
            buffer_add(&array->reason,
                       task->reason.len || str_equal(task->state, STR("PENDING")) ? task->reason : task->state);
    }
    array->status.state = array->status.tasks_running ? "RUNNING" : "PENDING";
    if (array->job_ids.count == known)
        return true;
    array->unconfirmed = false;
    return save_journal(array, err);
}

bool array_list(struct array *array, bool *answered, struct error *err)
{
    *answered = false;
    if (clock_ms(CLOCK_MONOTONIC) < array->next_list_ms)
        return true;
    *answered = slurm_list(array->name, &array->listing, &array->listed, err);

    int64_t now = clock_ms(CLOCK_MONOTONIC), longest = (int64_t)array->poll_seconds * 1000;
    bool ok;

    array->next_list_ms = now + MAX(MIN((now - array->submitted_ms) / 2, longest), LIST_INTERVAL_MIN_MS);
    array->reason.len = 0;
    if (*answered) {
        array->silent_since_ms = 0;
        ok = take_listing(array, err);
    } else { /* The tasks go on without the controller. */
        array->silent_since_ms = array->silent_since_ms ? array->silent_since_ms : now;
        buffer_add(&array->reason, str_from(err->text));
        ok = now - array->silent_since_ms < SILENCE_MAX_MINUTES * INT64_C(60000) ||
             error_prefix(err, "Slurm has not answered for %d minutes", SILENCE_MAX_MINUTES);
    }
    array->status.reason = (char *)buffer_cstr(&array->reason);
    return ok;
}

/* The value of the last option that sets `name`, which sbatch lets one shorten to `least` letters. Or empty. */
static struct str option_value(const struct array *array, const char *name, size_t least)
{
    struct str value = {0};

    for (size_t i = 0; i < array->options.count; i++) {
        struct str rest = str_skip(str_from(array->options.items[i]), strlen("--")), given = scan_until(&rest, '=');

        if (given.len >= least && str_starts_with(str_from(name), given))
            value = rest;
    }
    return value;
}

static bool has_one_place(const struct array *array)
{
    return !str_contains(option_value(array, "partition", 4), STR(",")) &&
           !str_contains(option_value(array, "qos", 2), STR(","));
}

/* For a range, that is its least. */
static bool asks_for_several(const struct array *array, const char *name)
{
    struct str value = option_value(array, name, strlen(name));
    uint64_t count;

    return str_to_u64(scan_digits(&value), &count) && count > 1;
}

/* Asks once for each listing, until there is an answer. */
static bool enforces_accounts(struct array *array)
{
    if (!array->accounting_asked)
        array->accounting_known = slurm_enforces_accounts(&array->enforces_accounts);
    array->accounting_asked = true;
    return array->enforces_accounts;
}

static bool is_dead_end(struct array *array, struct str reason)
{
    switch (reason_dead_end(reason)) {
    case DEAD_END_NEVER:
        return false;
    case DEAD_END_ALWAYS:
        return true;
    case DEAD_END_IF_ONE_PLACE:
        return has_one_place(array);
    case DEAD_END_IF_LASTING:
        return has_one_place(array) && clock_ms(CLOCK_MONOTONIC) - array->submitted_ms > FIRST_REASON_MS;
    case DEAD_END_IF_SEVERAL_NODES:
        return has_one_place(array) && (asks_for_several(array, "nodes") || asks_for_several(array, "ntasks"));
    case DEAD_END_IF_ACCOUNTING:
        return enforces_accounts(array);
    }
    return false;
}

/* sbatch takes such a job unless EnforcePartLimits or a QOS's DenyOnLimit is set, and it would wait for ever. */
static bool can_start(struct array *array, const struct listed_task *task, struct error *err)
{
    return task->phase != TASK_WAITING || !is_dead_end(array, task->reason) ||
           error_set(err,
                     "Slurm will not start job %" PRIu64 ": %.*s (`scontrol show partition` and `sacctmgr show qos` "
                     "list the limits; change --partition, --account or --sbatch-option)",
                     task->job_id, STR_ARG(task->reason));
}

/* `task` is NULL once Slurm has forgotten it. */
static void describe_end(struct array *array, const struct listed_task *task, size_t batch, struct error *end)
{
    struct buffer text = {0}, log = {0};

    if (!task) {
        buffer_printf(&text, "Slurm task %zu left the queue unfinished", batch);
    } else {
        buffer_printf(&text, "Slurm task %" PRIu64 "_%zu ended as %.*s", task->job_id, batch, STR_ARG(task->state));
        if (task->node.len)
            buffer_printf(&text, " on %.*s", STR_ARG(task->node));
        if (str_equal(task->state, STR("FAILED")))
            buffer_printf(&text, " (%s %u)", task->signal ? "signal" : "exit status",
                          task->signal ? task->signal : task->exit_status);
    }
    if (file_read(job_folder_entry(array->place, "%zu.log", batch), LOG_SIZE_MAX, &log, end)) {
        struct str said = scan_trim(buffer_str(&log));

        if (said.len)
            buffer_printf(&text, ", saying \"%.*s\"", (int)MIN(said.len, LOG_QUOTED_MAX), said.data);
    }
    error_set(end, "%s", buffer_cstr(&text));
    buffer_free(&text);
    buffer_free(&log);
}

static const char *advice_for(const struct listed_task *task)
{
    if (task && str_equal(task->state, STR("TIMEOUT")))
        return "; allow more time with --sbatch-option=--time=..., or raise --slurm-tasks";
    if (task && (str_equal(task->state, STR("OUT_OF_MEMORY")) || task->exit_status == RUNNER_EXIT_NO_MEMORY))
        return "; ask for more memory with --sbatch-option=--mem-per-cpu=...";
    return "";
}

static bool may_retry(struct array *array, const struct listed_task *task, size_t batch, size_t slot, struct error *err)
{
    unsigned status = task && str_equal(task->state, STR("FAILED")) ? task->exit_status : 0;
    uint32_t attempts = array->attempts.items[slot];
    struct error end;

    describe_end(array, task, batch, &end);
    if (status == TASK_EXIT_NO_FOLDER)
        return error_set(err,
                         "node %.*s cannot see %s, or cannot write there: put the output on a file system that the "
                         "nodes share, or name a folder on one with --slurm-dir",
                         STR_ARG(task->node), array->place->path);
    if (status == EXIT_CANNOT_EXECUTE || status == EXIT_NOT_FOUND)
        return error_set(err, "%s: install drift and its libraries so that the nodes can run %s", end.text,
                         array->program);
    /* Someone meant that. */
    if (task && (str_equal(task->state, STR("CANCELLED")) || str_equal(task->state, STR("DEADLINE"))))
        return error_set(err, "%s", end.text);
    if (attempts > array->retries)
        return error_set(err, "%s; gave up after %" PRIu32 " attempt%s%s%s%s", end.text, attempts,
                         attempts > 1 ? "s" : "", advice_for(task), array->refusal.text[0] ? "; " : "",
                         array->refusal.text);
    env_message(array->env, MESSAGE_RUNNING, "%s; what it had not finished is tried again", end.text);
    array->attempts.items[slot]++;
    array->awaited_since_ms[slot] = 0;
    array->status.retries++;
    return true;
}

/* A live task, or else the last that was submitted. */
static bool tells_more(const struct listed_task *task, const struct listed_task *known)
{
    return !known || (known->phase == TASK_ENDED && (task->phase != TASK_ENDED || task->job_id > known->job_id));
}

static bool has_succeeded(const struct listed_task *task)
{
    return task && str_equal(task->state, STR("COMPLETED"));
}

/* A task that succeeded has left its files. Retries would all be spent before a slow file system shows them. */
static bool awaits_files(struct array *array, size_t slot)
{
    int64_t now = clock_ms(CLOCK_MONOTONIC), *since = &array->awaited_since_ms[slot];

    *since = *since ? *since : now;
    return now - *since < JOB_FOLDER_LATE_MS;
}

/* With every batch done, any task goes straight to the join. */
static bool mend_join(struct array *array, const struct listed_task *const *latest, struct buffer *indexes,
                      struct error *err)
{
    const struct listed_task *joiner = NULL;
    bool any_succeeded = false;

    for (size_t batch = 0; batch < batch_count_of(array); batch++) {
        const struct listed_task *task = latest[batch];

        any_succeeded |= has_succeeded(task);
        if (task && !has_succeeded(task) && tells_more(task, joiner))
            joiner = task;
    }
    if (joiner ? joiner->phase != TASK_ENDED : any_succeeded && awaits_files(array, batch_count_of(array)))
        return true;
    if (!may_retry(array, joiner, joiner && joiner->index != UINT64_MAX ? joiner->index : 0, batch_count_of(array),
                   err))
        return false;
    unlink(job_folder_entry(array->place, "joining"));
    buffer_add_char(indexes, '0');
    return true;
}

static bool choose_retries(struct array *array, const struct listed_task *const *latest, const bool *done,
                           struct buffer *indexes, struct error *err)
{
    bool all_done = true;

    for (size_t batch = 0; batch < batch_count_of(array); batch++) {
        all_done &= done[batch];
        if (done[batch] || (latest[batch] && latest[batch]->phase != TASK_ENDED) ||
            (has_succeeded(latest[batch]) && awaits_files(array, batch)))
            continue;
        if (!may_retry(array, latest[batch], batch, batch, err))
            return false;
        buffer_printf(indexes, "%s%zu", indexes->len ? "," : "", batch);
    }
    return !all_done || mend_join(array, latest, indexes, err);
}

bool array_mend(struct array *array, const bool *done, struct error *err)
{
    const struct listed_task **latest = xcalloc(batch_count_of(array), sizeof(const struct listed_task *));
    const struct listed_task *unstarted = NULL;
    struct buffer indexes = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < array->listed.count; i++) {
        const struct listed_task *task = &array->listed.items[i];

        ok = can_start(array, task, err);
        if (task->index < batch_count_of(array) && tells_more(task, latest[task->index]))
            latest[task->index] = task;
        if (task->index == UINT64_MAX && tells_more(task, unstarted))
            unstarted = task;
    }
    /* Tasks that were cancelled before they started share one line, without their indexes. */
    for (size_t batch = 0; unstarted && batch < batch_count_of(array); batch++) {
        if (tells_more(unstarted, latest[batch]))
            latest[batch] = unstarted;
    }
    if (ok && (!array->unconfirmed || clock_ms(CLOCK_MONOTONIC) - array->submitted_ms > UNCONFIRMED_MS))
        ok = choose_retries(array, latest, done, &indexes, err);
    /* A refusal uses up an attempt, and the next listing shows whether it was one. */
    if (ok && indexes.len && submit(array, buffer_cstr(&indexes), &array->refusal))
        array->refusal.text[0] = '\0';
    buffer_free(&indexes);
    free(latest);
    return ok;
}

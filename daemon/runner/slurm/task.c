#include "runner/slurm/task.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/map.h"
#include "base/random_name.h"
#include "proto/job_check.h"
#include "runner/call.h"
#include "runner/handlers.h"
#include "runner/pool.h"
#include "runner/slurm/batches.h"
#include "runner/slurm/checked_file.h"
#include "runner/slurm/commands.h"
#include "runner/slurm/task_reporter.h"

enum { THREADS_MAX = 4096, LATE_PAUSE_MS = 100 };
/* Units this large spread over the cores by themselves, and are too dear to lose with the rest of a round. */
#define ROUND_BYTES_MAX (UINT64_C(4) << 30)

struct task {
    struct job_folder place;
    struct manifest manifest;
    size_t batch;
    const struct job_handler *handler;
    struct job_call call;
    struct parallel *pool;
    struct news news; /* These two are for reading rounds. */
    struct buffer room;
};

/* One run of the analysis: for the batch, or for the join. */
struct task_pass {
    struct job_split split;
    struct task *task;
    struct job_env env;
    struct task_reporter *reporter;
    Drift__Job result;
    bool (*at_units)(struct task_pass *pass, const struct unit_work *work, struct error *err);
    bool concludes, planned, ok;
    bool is_overtaken; /* Another task saved a round first. */
    struct error *err;
};

static bool blame_file_system(struct error *err)
{
    struct error cause = *err;

    return error_set(err,
                     "node %s does not see what the head node sees: %s; the inputs must be on a file system that "
                     "the nodes share, under the same paths, and must stay as they are",
                     slurm_node_name(), cause.text);
}

static bool on_units(struct job_split *split, struct job_env *env, const struct unit_work *work, struct error *err)
{
    struct task_pass *pass = CONTAINER_OF(split, struct task_pass, split);
    const struct manifest *manifest = &pass->task->manifest;

    (void)env;
    if (work->count != manifest->batch_of.count || units_fingerprint(work) != manifest->fingerprint)
        return error_set(err, "it finds other steps and ranks (%zu, where there were %zu)", work->count,
                         manifest->batch_of.count);
    pass->planned = true;
    pass->ok = pass->at_units(pass, work, pass->err);
    return (pass->ok && pass->concludes) || error_set(err, "the task ends here");
}

static bool pass_run(struct task_pass *pass, const char *progress_name, struct error *err)
{
    struct task *task = pass->task;
    struct job_call call = task->call;
    struct error stop = {0};
    char folder[RANDOM_NAME_SIZE];

    if (!random_name(folder, err) || !(pass->reporter = task_reporter_create(task->place.path, progress_name, err)))
        return false;
    pass->split.run_units = on_units;
    pass->split.held_folder = arena_printf(call.arena, "%s/files/%s", task->place.path, folder).data;
    pass->err = err;
    drift__job__init(&pass->result);
    env_init(&pass->env, task->pool, task_reporter_observer(pass->reporter), "task");
    pass->env.split = &pass->split;
    call.env = &pass->env;
    call.result = &pass->result;
    if (pass->concludes)
        job_call_run(task->handler, &call);
    else if (!task->handler->run(&call, &stop))
        job_call_fail(&call, &stop);
    if (pass->planned)
        return pass->ok;
    error_set(err, "%s", pass->result.error);
    return blame_file_system(err);
}

static void pass_fini(struct task_pass *pass)
{
    if (pass->reporter)
        env_fini(&pass->env);
    task_reporter_destroy(pass->reporter);
    pass->reporter = NULL;
}

static bool read_round(struct task *task, size_t batch, size_t start, struct str *body, struct error *err)
{
    const char *path = job_folder_entry(&task->place, "%zu.%zu.round", batch, start);

    return news_read(&task->news, path, &task->room, body, err) &&
           (news_is_round(&task->news, &task->manifest, batch, start) || error_set(err, "%s is damaged", path));
}

/* Moves past the rounds that another task has saved. */
static bool skip_saved(struct task *task, size_t *start, struct error *err)
{
    job_folder_refresh(&task->place);
    for (; *start < batch_size(&task->manifest, task->batch); *start += task->news.units.count) {
        if (!read_round(task, task->batch, *start, NULL, err))
            return err->errno_value == ENOENT;
    }
    return true;
}

struct round {
    const struct unit_work *work;
    const size_t *units;
    size_t start, count;
};

static struct round next_round(const struct task *task, const struct unit_work *work, size_t start)
{
    const struct manifest *manifest = &task->manifest;
    struct round round = {work, manifest->units + manifest->starts[task->batch] + start, start, 0};
    size_t most = MIN(batch_size(manifest, task->batch) - start, parallel_workers(task->pool));

    for (uint64_t bytes = 0; round.count < most && bytes < ROUND_BYTES_MAX; round.count++)
        bytes += manifest->weights.items[round.units[round.count]];
    return round;
}

static void run_turn(void *context, size_t index, unsigned worker)
{
    const struct round *round = context;

    round->work->run(round->work->context, round->units[index], worker);
}

static bool pass_round(struct job_env *env, const struct round *round, struct part *body, struct error *err)
{
    const struct unit_work *work = round->work;

    summary_pass(&env->summary, body);
    if (work->pass_shared && !work->pass_shared(work->context, body, err))
        return false;
    for (size_t i = 0; i < round->count; i++)
        work->pass_unit(work->context, round->units[i], body);
    return true;
}

/* The name is taken, but a shared file system may not show the file yet. */
static bool await_round(struct task *task, size_t start, struct error *err)
{
    fprintf(stderr, "driftd: another task has saved round %zu.%zu\n", task->batch, start);
    for (int waited = 0; !read_round(task, task->batch, start, NULL, err); waited += LATE_PAUSE_MS) {
        if (err->errno_value != ENOENT || waited >= JOB_FOLDER_LATE_MS || !job_folder_refresh(&task->place))
            return false;
        poll(NULL, 0, LATE_PAUSE_MS);
    }
    return true;
}

static bool save_round(struct task_pass *pass, const struct round *round, size_t *file_cursor, struct error *err)
{
    struct task *task = pass->task;
    struct part news = {0}, body = {0};
    bool ok = pass_round(&pass->env, round, &body, err);

    task_reporter_save(pass->reporter, pass->env.staging, file_cursor, &news);
    const struct str sections[] = {buffer_str(&news.saved), buffer_str(&body.saved)};
    if (ok && !checked_file_write(job_folder_entry(&task->place, "%zu.%zu.round", task->batch, round->start),
                                  WRITE_IF_FIRST, sections, ARRAY_LEN(sections), err)) {
        pass->is_overtaken = err->errno_value == EEXIST;
        ok = pass->is_overtaken && await_round(task, round->start, err);
    }
    buffer_free(&news.saved);
    buffer_free(&body.saved);
    return ok;
}

static bool run_rounds(struct task_pass *pass, const struct unit_work *work, struct error *err)
{
    struct task *task = pass->task;
    size_t start = 0, file_cursor = 0;

    while (skip_saved(task, &start, err)) {
        if (pass->is_overtaken || start == batch_size(&task->manifest, task->batch))
            return true;
        struct round round = next_round(task, work, start);

        summary_fini(&pass->env.summary);
        summary_init(&pass->env.summary);
        task_reporter_follow(pass->reporter, round.units, round.count);
        parallel_for(task->pool, round.count, run_turn, &round);
        if (!save_round(pass, &round, &file_cursor, err))
            break;
    }
    return false;
}

static bool leave_sign(const char *path, struct error *err)
{
    return checked_file_write(path, WRITE_REPLACING, NULL, 0, err);
}

/* An overtaken task starts anew: the other's round may be shorter, and an analysis can run a unit only once. */
static bool do_batch(struct task *task, struct error *err)
{
    const char *progress_name = arena_printf(task->call.arena, "%zu.progress", task->batch).data;

    while (!path_exists(job_folder_entry(&task->place, "%zu.done", task->batch))) {
        struct task_pass pass = {.task = task, .at_units = run_rounds};
        bool ok = pass_run(&pass, progress_name, err);

        pass_fini(&pass);
        if (!ok || !pass.is_overtaken)
            return ok && leave_sign(job_folder_entry(&task->place, "%zu.done", task->batch), err);
    }
    return true;
}

static bool load_round(struct task_pass *pass, struct round *round, size_t batch, struct error *err)
{
    struct task *task = pass->task;
    struct str bytes;

    if (!read_round(task, batch, round->start, &bytes, err))
        return false;
    round->units = task->manifest.units + task->manifest.starts[batch] + round->start;
    round->count = task->news.units.count;
    for (size_t i = 0; i < task->news.files.count; i++) {
        if (!pass->env.staging || !staging_adopt(pass->env.staging, &task->news.files.items[i], err))
            return error_set(err, "cannot take over %s", task->news.files.items[i].path);
    }
    struct part body = part_to_load(bytes);
    return pass_round(&pass->env, round, &body, err) &&
           (part_require(&body, !body.rest.len) ||
            error_set(err, "%s was written by another build of drift; give every node the same one",
                      job_folder_entry(&task->place, "%zu.%zu.round", batch, round->start)));
}

static bool load_rounds(struct task_pass *pass, const struct unit_work *work, struct error *err)
{
    const struct manifest *manifest = &pass->task->manifest;

    task_reporter_follow(pass->reporter, &(size_t){LAST_PASS}, 1);
    env_progress(&pass->env, LAST_PASS, "join", 0);
    for (size_t batch = 0; batch < manifest->batch_count; batch++) {
        for (struct round round = {.work = work}; round.start < batch_size(manifest, batch);
             round.start += round.count) {
            if (!load_round(pass, &round, batch, err))
                return false;
        }
    }
    return true;
}

static bool save_outcome(struct task_pass *pass, struct error *err)
{
    struct part news = {0};
    struct buffer result = {0};
    size_t cursor = 0;

    task_reporter_save(pass->reporter, pass->result.n_outputs ? pass->env.staging : NULL, &cursor, &news);
    pass->result.n_outputs = 0;
    message_pack(&result, &pass->result.base);
    const struct str sections[] = {buffer_str(&news.saved), buffer_str(&result)};
    bool ok = checked_file_write(job_folder_entry(&pass->task->place, "outcome"), WRITE_IF_FIRST, sections,
                                 ARRAY_LEN(sections), err) ||
              err->errno_value == EEXIST;
    buffer_free(&news.saved);
    buffer_free(&result);
    return ok;
}

static bool is_result(void *results, const char *path)
{
    return map_get(results, str_from(path)) != NULL;
}

/* Freeing gigabytes takes time, which the head node should not spend. */
static bool remove_leftovers(struct task *task, struct error *err)
{
    struct map results;

    if (!news_read(&task->news, job_folder_entry(&task->place, "outcome"), &task->room, NULL, err))
        return false;
    map_init(&results, task->call.arena, task->news.files.count);
    for (size_t i = 0; i < task->news.files.count; i++)
        map_put(&results, str_from(task->news.files.items[i].path), NULL)->pointer = task;
    job_folder_sweep(&task->place, is_result, &results);
    return true;
}

static bool join(struct task *task, struct error *err)
{
    struct task_pass pass = {.concludes = true, .task = task, .at_units = load_rounds};
    bool ok = path_exists(job_folder_entry(&task->place, "outcome")) ||
              (pass_run(&pass, "joining.progress", err) && save_outcome(&pass, err));

    pass_fini(&pass);
    return ok && remove_leftovers(task, err) && leave_sign(job_folder_entry(&task->place, "ready"), err);
}

/* If no task finds itself last, or the last one dies, the head node sends another. */
static bool is_last(struct task *task)
{
    struct error taken;

    job_folder_refresh(&task->place);
    for (size_t batch = task->manifest.batch_count; batch-- > 0;) {
        if (!path_exists(job_folder_entry(&task->place, "%zu.done", batch)))
            return false;
    }
    return checked_file_write(job_folder_entry(&task->place, "joining"), WRITE_IF_FIRST, NULL, 0, &taken);
}

static bool prepare(struct task *task, struct error *err)
{
    if (!manifest_read(&task->manifest, &task->place, err))
        return error_prefix(err, "node %s", slurm_node_name());
    task->batch = slurm_number("SLURM_ARRAY_TASK_ID", SIZE_MAX);
    task->call.assignment = message_unpack(&drift__assignment__descriptor, task->manifest.assignment);
    task->call.request = task->call.assignment ? task->call.assignment->request : NULL;
    task->call.cluster_copy = arena_printf(task->call.arena, "%s/cluster", task->place.path).data;
    task->handler = task->call.request && task->call.request->environment ? job_handler_find(task->call.request) : NULL;
    if (!task->handler || task->batch >= task->manifest.batch_count)
        return error_set(err, TASK_FLAG " is for drift's own job arrays, and this is no task of one");
    if (!job_check(task->call.request, err))
        return false;
    if (!job_call_enter(&task->call, err))
        return blame_file_system(err);
    task->pool = pool_create((unsigned)MIN(MAX(slurm_number("SLURM_CPUS_ON_NODE", 1), 1), THREADS_MAX));
    return true;
}

int slurm_task_main(const char *folder)
{
    struct arena arena = {0};
    struct task task = {.place.path = folder, .call.arena = &arena};
    struct error err = {0}, ignored;

    job_process_prepare("drift-task");
    bool ok = prepare(&task, &err) && do_batch(&task, &err) && (!is_last(&task) || join(&task, &err));
    if (!ok) {
        const struct str fault = str_from(err.text);

        fprintf(stderr, "driftd: %s\n", err.text);
        /* A task that was given up for lost must not spoil what its successor has finished. */
        if (!path_exists(job_folder_entry(&task.place, "outcome")))
            checked_file_write(job_folder_entry(&task.place, "fault"), WRITE_IF_FIRST, &fault, 1, &ignored);
    }
    if (task.pool)
        pool_destroy(task.pool);
    message_free((void *)task.call.assignment);
    buffer_free(&task.room);
    news_clear(&task.news);
    manifest_fini(&task.manifest);
    job_folder_fini(&task.place);
    arena_free(&arena);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

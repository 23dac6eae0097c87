#include "jobs/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "jobs/schema.h"

enum { LIST_BYTES_MAX = 4 << 20 };

enum statement { FIND_KEY, INSERT, UPDATE, PRUNE, SELECT_RANGE, SELECT_UNFINISHED, STATEMENT_COUNT };

static const char *const statement_sql[STATEMENT_COUNT] = {
    [FIND_KEY] = "SELECT id FROM jobs WHERE uid = ?1 AND key = ?2",
    [INSERT] = "INSERT INTO jobs (uid, key, tag, record) VALUES (?1, nullif(?2, ''), ?3, ?4)",
    [UPDATE] = ("UPDATE jobs SET record = ?2, cancelling = ?3,"
                " end_order = CASE WHEN ?4 THEN (SELECT coalesce(max(end_order), 0) + 1 FROM jobs) END WHERE id = ?1"),
    [PRUNE] = "DELETE FROM jobs WHERE end_order <= (SELECT max(end_order) FROM jobs) - ?1",
    [SELECT_RANGE] = "SELECT id, record FROM jobs WHERE uid = ?1 AND id BETWEEN ?2 AND ?3 ORDER BY id DESC",
    [SELECT_UNFINISHED] = "SELECT id, record, tag, cancelling FROM jobs WHERE end_order IS NULL ORDER BY id",
};

/* Belongs to the loop until its batch starts, then to the store's thread until the batch ends. */
struct task {
    bool (*write)(struct store *store, struct task *task, struct error *err); /* NULL for a read. */
    store_callback *done;
    void *context;

    uid_t uid;
    int64_t first_id, last_id;
    unsigned limit;
    struct buffer record;
    char *key, tag[JOB_TAG_SIZE];
    bool cancelling, ended, must_sync;

    struct store_answer answer;
    char *problem;
};

typedef VECTOR(struct task *) task_list;

struct store {
    uv_loop_t *loop;
    uv_work_t work;
    task_list waiting, batch;
    sqlite3 *db;
    sqlite3_stmt *statements[STATEMENT_COUNT];
    unsigned history;
};

struct store *store_open(uv_loop_t *loop, const char *path, unsigned history, struct error *err)
{
    struct store *store = xcalloc(1, sizeof *store);

    store->loop = loop;
    store->history = history;
    store->db = schema_open(path, err);
    bool ok = store->db != NULL;
    for (size_t i = 0; ok && i < STATEMENT_COUNT; i++)
        ok = sqlite3_prepare_v2(store->db, statement_sql[i], -1, &store->statements[i], NULL) == SQLITE_OK ||
             schema_error(store->db, err);
    if (ok)
        return store;
    store_close(store);
    return NULL;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(store->statements[i]);
    sqlite3_close(store->db);
    free(store->waiting.items);
    free(store->batch.items);
    free(store);
}

/* Resets the statement, whose last step gave `code`. */
static bool conclude(struct store *store, sqlite3_stmt *statement, int code, struct error *err)
{
    bool ok = code == SQLITE_DONE || code == SQLITE_ROW || schema_error(store->db, err);

    sqlite3_reset(statement);
    return ok;
}

static Drift__Job *read_record(struct store *store, sqlite3_stmt *row, struct error *err)
{
    const char *bytes = sqlite3_column_blob(row, 1);
    Drift__Job *job =
        message_unpack(&drift__job__descriptor, (struct str){bytes, (size_t)sqlite3_column_bytes(row, 1)});
    uint64_t id = (uint64_t)sqlite3_column_int64(row, 0);

    if (job && job->request) {
        job->id = id;
        return job;
    }
    error_set(err,
              "the job database %s is damaged (job %" PRIu64 " cannot be read): move it away to start with no jobs",
              sqlite3_db_filename(store->db, "main"), id);
    message_free(job);
    return NULL;
}

bool store_read_unfinished(struct store *store, void (*found)(void *context, const struct stored_job *job),
                           void *context, struct error *err)
{
    sqlite3_stmt *query = store->statements[SELECT_UNFINISHED];
    bool ok = true;
    int code;

    while (ok && (code = sqlite3_step(query)) == SQLITE_ROW) {
        struct stored_job job = {.record = read_record(store, query, err), .cancelling = sqlite3_column_int(query, 3)};
        const char *tag = (const char *)sqlite3_column_text(query, 2);

        snprintf(job.tag, sizeof job.tag, "%s", tag ? tag : "");
        ok = job.record != NULL;
        if (ok)
            found(context, &job);
        message_free(job.record);
    }
    return conclude(store, query, code, err) && ok;
}

static bool add_job(struct store *store, struct task *task, struct error *err)
{
    sqlite3_stmt *find = store->statements[FIND_KEY], *insert = store->statements[INSERT];

    sqlite3_bind_int64(find, 1, task->uid);
    sqlite3_bind_text(find, 2, task->key, -1, SQLITE_STATIC);
    int code = sqlite3_step(find);
    task->answer.existed = code == SQLITE_ROW;
    if (task->answer.existed)
        task->answer.id = (uint64_t)sqlite3_column_int64(find, 0);
    if (!conclude(store, find, code, err))
        return false;
    if (task->answer.existed)
        return true;

    sqlite3_bind_int64(insert, 1, task->uid);
    sqlite3_bind_text(insert, 2, task->key, -1, SQLITE_STATIC);
    sqlite3_bind_text(insert, 3, task->tag, -1, SQLITE_STATIC);
    sqlite3_bind_blob64(insert, 4, task->record.data, task->record.len, SQLITE_STATIC);
    code = sqlite3_step(insert);
    task->answer.id = (uint64_t)sqlite3_last_insert_rowid(store->db);
    return conclude(store, insert, code, err);
}

static bool update_job(struct store *store, struct task *task, struct error *err)
{
    sqlite3_stmt *update = store->statements[UPDATE], *prune = store->statements[PRUNE];

    sqlite3_bind_int64(update, 1, task->first_id);
    sqlite3_bind_blob64(update, 2, task->record.data, task->record.len, SQLITE_STATIC);
    sqlite3_bind_int(update, 3, task->cancelling);
    sqlite3_bind_int(update, 4, task->ended);
    sqlite3_bind_int64(prune, 1, store->history);
    return conclude(store, update, sqlite3_step(update), err) &&
           (!task->ended || conclude(store, prune, sqlite3_step(prune), err));
}

static bool read_jobs(struct store *store, struct task *task, struct error *err)
{
    sqlite3_stmt *query = store->statements[SELECT_RANGE];
    struct store_answer *answer = &task->answer;
    size_t bytes = 0;
    bool ok = true;
    int code;

    sqlite3_bind_int64(query, 1, task->uid);
    sqlite3_bind_int64(query, 2, task->first_id);
    sqlite3_bind_int64(query, 3, task->last_id);
    answer->jobs = xcalloc(task->limit, sizeof *answer->jobs);
    while (ok && (code = sqlite3_step(query)) == SQLITE_ROW) {
        answer->more = answer->job_count == task->limit || bytes > LIST_BYTES_MAX;
        if (answer->more)
            break;
        answer->jobs[answer->job_count] = read_record(store, query, err);
        ok = answer->jobs[answer->job_count++] != NULL;
        bytes += (size_t)sqlite3_column_bytes(query, 1);
    }
    return conclude(store, query, code, err) && ok;
}

/* All of the batch's writes, or none. */
static bool write_batch(struct store *store, struct error *err)
{
    bool writes = false, must_sync = false;

    for (size_t i = 0; i < store->batch.count; i++) {
        writes |= store->batch.items[i]->write != NULL;
        must_sync |= store->batch.items[i]->must_sync;
    }
    if (!writes)
        return true;
    bool ok = schema_execute(
        store->db, must_sync ? "PRAGMA synchronous = FULL; BEGIN" : "PRAGMA synchronous = NORMAL; BEGIN", err);
    for (size_t i = 0; ok && i < store->batch.count; i++) {
        struct task *task = store->batch.items[i];
        ok = !task->write || task->write(store, task, err);
    }
    if (ok && schema_execute(store->db, "COMMIT", err))
        return true;
    sqlite3_exec(store->db, "ROLLBACK", NULL, NULL, NULL);
    return false;
}

static void run_batch(uv_work_t *work)
{
    struct store *store = CONTAINER_OF(work, struct store, work);
    struct error write_error, read_error;
    bool written = write_batch(store, &write_error);

    for (size_t i = 0; i < store->batch.count; i++) {
        struct task *task = store->batch.items[i];

        if (task->write ? !written : !read_jobs(store, task, &read_error))
            task->answer.problem = task->problem = xstrdup(task->write ? write_error.text : read_error.text);
    }
}

static void task_free(struct task *task)
{
    for (size_t i = 0; i < task->answer.job_count; i++)
        message_free(task->answer.jobs[i]);
    free(task->answer.jobs);
    free(task->problem);
    free(task->key);
    buffer_free(&task->record);
    free(task);
}

static void start_batch(struct store *store);

static void end_batch(uv_work_t *work, int status)
{
    struct store *store = CONTAINER_OF(work, struct store, work);

    (void)status;
    for (size_t i = 0; i < store->batch.count; i++) {
        struct task *task = store->batch.items[i];

        if (task->done)
            task->done(task->context, &task->answer);
        task_free(task);
    }
    store->batch.count = 0;
    start_batch(store);
}

static void start_batch(struct store *store)
{
    if (store->batch.count || !store->waiting.count)
        return;
    task_list empty = store->batch;
    store->batch = store->waiting;
    store->waiting = empty;
    uv_queue_work(store->loop, &store->work, run_batch, end_batch);
}

static void enqueue(struct store *store, struct task task, store_callback *done, void *context)
{
    struct task *queued = xmalloc(sizeof *queued);

    *queued = task;
    queued->done = done;
    queued->context = context;
    VECTOR_PUSH(store->waiting, queued);
    start_batch(store);
}

void store_add(struct store *store, const struct stored_job *job, const char *key, store_callback *done, void *context)
{
    struct task task = {.write = add_job, .uid = job->record->uid, .key = xstrdup(key), .must_sync = true};

    memcpy(task.tag, job->tag, sizeof task.tag);
    message_pack(&task.record, &job->record->base);
    enqueue(store, task, done, context);
}

void store_update(struct store *store, const struct stored_job *job, store_callback *done, void *context)
{
    struct task task = {
        .write = update_job,
        .first_id = (int64_t)job->record->id,
        .cancelling = job->cancelling,
        .must_sync = job->cancelling,
        .ended = job_state_has_ended(job->record->state),
    };

    message_pack(&task.record, &job->record->base);
    enqueue(store, task, done, context);
}

void store_get(struct store *store, uid_t uid, uint64_t id, store_callback *done, void *context)
{
    int64_t row = (int64_t)MIN(id, INT64_MAX);

    enqueue(store, (struct task){.uid = uid, .first_id = row, .last_id = row, .limit = 1}, done, context);
}

void store_list(struct store *store, uid_t uid, uint64_t before_id, unsigned limit, store_callback *done, void *context)
{
    /* A before_id of 0 wraps around to the newest. */
    int64_t last_id = (int64_t)MIN(before_id - 1, INT64_MAX);

    enqueue(store, (struct task){.uid = uid, .last_id = last_id, .limit = limit}, done, context);
}

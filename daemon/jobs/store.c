#include "jobs/store.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "jobs/schema.h"

enum { LIST_BYTES_MAX = 1 << 20, DAY_MS = 24 * 60 * 60 * 1000 };

enum statement {
    FIND_KEY,
    INSERT,
    UPDATE,
    PRUNE,
    EXPIRE,
    SELECT_OF_USER,
    SELECT_OF_ALL,
    SELECT_UNFINISHED,
    STATEMENT_COUNT
};

static const char *const statement_sql[STATEMENT_COUNT] = {
    [FIND_KEY] = "SELECT id FROM jobs WHERE uid = ?1 AND key = ?2",
    [INSERT] = "INSERT INTO jobs (uid, key, tag, record, identity) VALUES (?1, nullif(?2, ''), ?3, ?4, ?5)",
    [UPDATE] =
        ("UPDATE jobs SET record = ?2, cancelling = ?3, ended_ms = nullif(?4, 0), end_order ="
         " CASE WHEN ?4 THEN (SELECT coalesce(max(end_order), 0) + 1 FROM jobs WHERE uid = ?5) END WHERE id = ?1"),
    [PRUNE] = "DELETE FROM jobs WHERE uid = ?1 AND end_order <= (SELECT max(end_order) FROM jobs WHERE uid = ?1) - ?2",
    [EXPIRE] = "DELETE FROM jobs WHERE ended_ms < ?1",
    [SELECT_OF_USER] = "SELECT id, record FROM jobs WHERE uid = ?1 AND id BETWEEN ?2 AND ?3 ORDER BY id DESC",
    [SELECT_OF_ALL] = "SELECT id, record FROM jobs WHERE id BETWEEN ?2 AND ?3 ORDER BY id DESC",
    [SELECT_UNFINISHED] = "SELECT id, record, tag, cancelling, identity FROM jobs WHERE ended_ms IS NULL ORDER BY id",
};

/* Belongs to the loop until its batch starts, then to the store's thread until the batch ends. */
struct task {
    bool (*run)(struct store *store, struct task *task, struct error *err);
    store_work *work;
    store_callback *done;
    void *context;

    uid_t uid;
    int64_t first_id, last_id, ended_ms;
    unsigned limit;
    struct buffer record, identity;
    char *key, tag[JOB_TAG_SIZE];
    bool writes, must_sync, cancelling;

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
    const struct limits *limits;
};

struct store *store_open(uv_loop_t *loop, const char *path, const struct limits *limits, struct error *err)
{
    struct store *store = xcalloc(1, sizeof *store);

    store->loop = loop;
    store->limits = limits;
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

static struct str column_bytes(sqlite3_stmt *row, int column)
{
    const char *bytes = sqlite3_column_blob(row, column);

    return (struct str){bytes, (size_t)sqlite3_column_bytes(row, column)};
}

static bool row_is_damaged(struct store *store, sqlite3_stmt *row, struct error *err)
{
    return error_set(err,
                     "the job database %s is damaged (job %lld cannot be read): move it away to start with no jobs",
                     sqlite3_db_filename(store->db, "main"), sqlite3_column_int64(row, 0));
}

static Drift__Job *read_record(struct store *store, sqlite3_stmt *row, struct error *err)
{
    Drift__Job *job = message_unpack(&drift__job__descriptor, column_bytes(row, 1));

    if (job && job->request) {
        job->id = (uint64_t)sqlite3_column_int64(row, 0);
        return job;
    }
    row_is_damaged(store, row, err);
    message_free(job);
    return NULL;
}

bool store_read_unfinished(struct store *store,
                           bool (*found)(void *context, const struct stored_job *job, struct error *err), void *context,
                           struct error *err)
{
    sqlite3_stmt *query = store->statements[SELECT_UNFINISHED];
    bool ok = true;
    int code;

    while (ok && (code = sqlite3_step(query)) == SQLITE_ROW) {
        struct stored_job job = {
            .record = read_record(store, query, err),
            .owner = identity_unpack(column_bytes(query, 4)),
            .cancelling = sqlite3_column_int(query, 3),
        };
        const char *tag = (const char *)sqlite3_column_text(query, 2);

        snprintf(job.tag, sizeof job.tag, "%s", tag ? tag : "");
        if (job.record && job.owner && job.owner->uid == job.record->uid)
            ok = found(context, &job, err);
        else
            ok = row_is_damaged(store, query, err);
        identity_release(job.owner);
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
    sqlite3_bind_blob64(insert, 5, task->identity.data, task->identity.len, SQLITE_STATIC);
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
    sqlite3_bind_int64(update, 4, task->ended_ms);
    sqlite3_bind_int64(update, 5, task->uid);
    sqlite3_bind_int64(prune, 1, task->uid);
    sqlite3_bind_int64(prune, 2, task->limit);
    return conclude(store, update, sqlite3_step(update), err) &&
           (!task->ended_ms || conclude(store, prune, sqlite3_step(prune), err));
}

static bool expire_jobs(struct store *store, struct task *task, struct error *err)
{
    sqlite3_stmt *expire = store->statements[EXPIRE];

    sqlite3_bind_int64(expire, 1, task->ended_ms);
    return conclude(store, expire, sqlite3_step(expire), err);
}

static bool do_work(struct store *store, struct task *task, struct error *err)
{
    return task->work(store->db, task->context, err);
}

static bool read_jobs(struct store *store, struct task *task, struct error *err)
{
    sqlite3_stmt *query = store->statements[task->uid == ANY_USER ? SELECT_OF_ALL : SELECT_OF_USER];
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
        writes |= store->batch.items[i]->writes;
        must_sync |= store->batch.items[i]->must_sync;
    }
    if (!writes)
        return true;
    bool ok = schema_execute(
        store->db, must_sync ? "PRAGMA synchronous = FULL; BEGIN" : "PRAGMA synchronous = NORMAL; BEGIN", err);
    for (size_t i = 0; ok && i < store->batch.count; i++) {
        struct task *task = store->batch.items[i];
        ok = !task->writes || task->run(store, task, err);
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

        if (task->writes ? !written : !task->run(store, task, &read_error))
            task->answer.problem = task->problem = xstrdup(task->writes ? write_error.text : read_error.text);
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
    buffer_free(&task->identity);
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
    struct task task = {.run = add_job, .writes = true, .must_sync = true, .uid = job->owner->uid, .key = xstrdup(key)};

    identity_pack(&task.identity, job->owner);
    memcpy(task.tag, job->tag, sizeof task.tag);
    message_pack(&task.record, &job->record->base);
    enqueue(store, task, done, context);
}

void store_update(struct store *store, const struct stored_job *job, store_callback *done, void *context)
{
    struct task task = {
        .run = update_job,
        .writes = true,
        .uid = job->record->uid,
        .limit = store->limits->history,
        .first_id = (int64_t)job->record->id,
        .cancelling = job->cancelling,
        .must_sync = job->cancelling,
        .ended_ms = job->record->ended_ms,
    };

    message_pack(&task.record, &job->record->base);
    enqueue(store, task, done, context);
}

void store_get(struct store *store, uid_t uid, uint64_t id, store_callback *done, void *context)
{
    int64_t row = (int64_t)MIN(id, INT64_MAX);

    enqueue(store, (struct task){.run = read_jobs, .uid = uid, .first_id = row, .last_id = row, .limit = 1}, done,
            context);
}

void store_list(struct store *store, uid_t uid, uint64_t before_id, unsigned limit, store_callback *done, void *context)
{
    /* A before_id of 0 wraps around to the newest. */
    int64_t last_id = (int64_t)MIN(before_id - 1, INT64_MAX);

    enqueue(store, (struct task){.run = read_jobs, .uid = uid, .last_id = last_id, .limit = limit}, done, context);
}

void store_expire(struct store *store)
{
    int64_t before_ms = clock_ms(CLOCK_REALTIME) - (int64_t)store->limits->history_days * DAY_MS;

    if (store->limits->history_days)
        enqueue(store, (struct task){.run = expire_jobs, .writes = true, .ended_ms = before_ms}, NULL, NULL);
}

void store_run(struct store *store, bool writes, store_work *work, store_callback *done, void *context)
{
    enqueue(store, (struct task){.run = do_work, .work = work, .writes = writes, .must_sync = writes}, done, context);
}

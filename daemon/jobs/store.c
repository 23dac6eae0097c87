#include "jobs/store.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/column.h"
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

struct lane;

/* Belongs to the loop until its batch starts, then to the store's thread until the batch ends. */
struct store_task {
    bool (*run)(struct lane *lane, struct store_task *task, struct error *err);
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

typedef VECTOR(struct store_task *) task_list;

/* A connection, and the tasks that it takes in order. */
struct lane {
    uv_loop_t *loop;
    uv_work_t work;
    task_list waiting, batch;
    sqlite3 *db;
    sqlite3_stmt *statements[STATEMENT_COUNT];
};

struct store {
    struct lane ordered, express;
    const struct limits *limits;
};

static bool lane_open(struct lane *lane, uv_loop_t *loop, sqlite3 *db, struct error *err)
{
    bool ok = db != NULL;

    lane->loop = loop;
    lane->db = db;
    for (size_t i = 0; ok && i < STATEMENT_COUNT; i++)
        ok = sqlite3_prepare_v2(db, statement_sql[i], -1, &lane->statements[i], NULL) == SQLITE_OK ||
             schema_error(db, err);
    return ok;
}

static void lane_close(struct lane *lane)
{
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(lane->statements[i]);
    sqlite3_close(lane->db);
    free(lane->waiting.items);
    free(lane->batch.items);
}

struct store *store_open(uv_loop_t *loop, const char *path, const struct limits *limits, struct error *err)
{
    struct store *store = xcalloc(1, sizeof *store);

    store->limits = limits;
    if (lane_open(&store->ordered, loop, schema_open(path, err), err) &&
        lane_open(&store->express, loop, schema_open_reader(store->ordered.db, err), err))
        return store;
    store_close(store);
    return NULL;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    lane_close(&store->express);
    lane_close(&store->ordered);
    free(store);
}

/* Resets the statement, whose last step gave `code`. */
static bool conclude(struct lane *lane, sqlite3_stmt *statement, int code, struct error *err)
{
    bool ok = code == SQLITE_DONE || code == SQLITE_ROW || schema_error(lane->db, err);

    sqlite3_reset(statement);
    return ok;
}

static bool row_is_damaged(struct lane *lane, sqlite3_stmt *row, struct error *err)
{
    return error_set(err, "the job database %s is damaged (job %lld cannot be read): " START_AFRESH,
                     sqlite3_db_filename(lane->db, "main"), sqlite3_column_int64(row, 0));
}

static Drift__Job *read_record(struct lane *lane, sqlite3_stmt *row, struct error *err)
{
    Drift__Job *job = message_unpack(&drift__job__descriptor, column_str(row, 1));

    if (job && job->request) {
        job->id = (uint64_t)sqlite3_column_int64(row, 0);
        return job;
    }
    row_is_damaged(lane, row, err);
    message_free(job);
    return NULL;
}

bool store_read_unfinished(struct store *store,
                           bool (*found)(void *context, const struct stored_job *job, struct error *err), void *context,
                           struct error *err)
{
    struct lane *lane = &store->ordered;
    sqlite3_stmt *query = lane->statements[SELECT_UNFINISHED];
    bool ok = true;
    int code;

    while (ok && (code = sqlite3_step(query)) == SQLITE_ROW) {
        struct stored_job job = {
            .record = read_record(lane, query, err),
            .owner = identity_unpack(column_str(query, 4)),
            .cancelling = sqlite3_column_int(query, 3),
        };
        const char *tag = (const char *)sqlite3_column_text(query, 2);

        snprintf(job.tag, sizeof job.tag, "%s", tag ? tag : "");
        if (job.record && job.owner && job.owner->uid == job.record->uid)
            ok = found(context, &job, err);
        else
            ok = row_is_damaged(lane, query, err);
        identity_release(job.owner);
        message_free(job.record);
    }
    return conclude(lane, query, code, err) && ok;
}

static bool add_job(struct lane *lane, struct store_task *task, struct error *err)
{
    sqlite3_stmt *find = lane->statements[FIND_KEY], *insert = lane->statements[INSERT];

    sqlite3_bind_int64(find, 1, task->uid);
    sqlite3_bind_text(find, 2, task->key, -1, SQLITE_STATIC);
    int code = sqlite3_step(find);
    task->answer.existed = code == SQLITE_ROW;
    if (task->answer.existed)
        task->answer.id = (uint64_t)sqlite3_column_int64(find, 0);
    if (!conclude(lane, find, code, err))
        return false;
    if (task->answer.existed)
        return true;

    sqlite3_bind_int64(insert, 1, task->uid);
    sqlite3_bind_text(insert, 2, task->key, -1, SQLITE_STATIC);
    sqlite3_bind_text(insert, 3, task->tag, -1, SQLITE_STATIC);
    sqlite3_bind_blob64(insert, 4, task->record.data, task->record.len, SQLITE_STATIC);
    sqlite3_bind_blob64(insert, 5, task->identity.data, task->identity.len, SQLITE_STATIC);
    code = sqlite3_step(insert);
    task->answer.id = (uint64_t)sqlite3_last_insert_rowid(lane->db);
    return conclude(lane, insert, code, err);
}

static bool update_job(struct lane *lane, struct store_task *task, struct error *err)
{
    sqlite3_stmt *update = lane->statements[UPDATE], *prune = lane->statements[PRUNE];

    sqlite3_bind_int64(update, 1, task->first_id);
    sqlite3_bind_blob64(update, 2, task->record.data, task->record.len, SQLITE_STATIC);
    sqlite3_bind_int(update, 3, task->cancelling);
    sqlite3_bind_int64(update, 4, task->ended_ms);
    sqlite3_bind_int64(update, 5, task->uid);
    sqlite3_bind_int64(prune, 1, task->uid);
    sqlite3_bind_int64(prune, 2, task->limit);
    return conclude(lane, update, sqlite3_step(update), err) &&
           (!task->ended_ms || conclude(lane, prune, sqlite3_step(prune), err));
}

static bool expire_jobs(struct lane *lane, struct store_task *task, struct error *err)
{
    sqlite3_stmt *expire = lane->statements[EXPIRE];

    sqlite3_bind_int64(expire, 1, task->ended_ms);
    return conclude(lane, expire, sqlite3_step(expire), err);
}

static bool do_work(struct lane *lane, struct store_task *task, struct error *err)
{
    return task->work(lane->db, task->context, err);
}

static bool read_jobs(struct lane *lane, struct store_task *task, struct error *err)
{
    sqlite3_stmt *query = lane->statements[task->uid == ANY_USER ? SELECT_OF_ALL : SELECT_OF_USER];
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
        answer->jobs[answer->job_count] = read_record(lane, query, err);
        ok = answer->jobs[answer->job_count++] != NULL;
        bytes += (size_t)sqlite3_column_bytes(query, 1);
    }
    return conclude(lane, query, code, err) && ok;
}

/* All of the batch's writes, or none. */
static bool write_batch(struct lane *lane, struct error *err)
{
    bool writes = false, must_sync = false;

    for (size_t i = 0; i < lane->batch.count; i++) {
        writes |= lane->batch.items[i]->writes;
        must_sync |= lane->batch.items[i]->must_sync;
    }
    if (!writes)
        return true;
    bool ok = schema_execute(
        lane->db, must_sync ? "PRAGMA synchronous = FULL; BEGIN" : "PRAGMA synchronous = NORMAL; BEGIN", err);
    for (size_t i = 0; ok && i < lane->batch.count; i++) {
        struct store_task *task = lane->batch.items[i];
        ok = !task->writes || task->run(lane, task, err);
    }
    if (ok && schema_execute(lane->db, "COMMIT", err))
        return true;
    sqlite3_exec(lane->db, "ROLLBACK", NULL, NULL, NULL);
    return false;
}

static void run_batch(uv_work_t *work)
{
    struct lane *lane = CONTAINER_OF(work, struct lane, work);
    struct error write_error, read_error;
    bool written = write_batch(lane, &write_error);

    for (size_t i = 0; i < lane->batch.count; i++) {
        struct store_task *task = lane->batch.items[i];

        if (task->writes ? !written : !task->run(lane, task, &read_error))
            task->answer.problem = task->problem = xstrdup(task->writes ? write_error.text : read_error.text);
    }
}

static void task_free(struct store_task *task)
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

static void start_batch(struct lane *lane);

static void end_batch(uv_work_t *work, int status)
{
    struct lane *lane = CONTAINER_OF(work, struct lane, work);

    (void)status;
    for (size_t i = 0; i < lane->batch.count; i++) {
        struct store_task *task = lane->batch.items[i];

        if (task->done)
            task->done(task->context, &task->answer);
        task_free(task);
    }
    lane->batch.count = 0;
    start_batch(lane);
}

static void start_batch(struct lane *lane)
{
    if (lane->batch.count || !lane->waiting.count)
        return;
    task_list empty = lane->batch;
    lane->batch = lane->waiting;
    lane->waiting = empty;
    uv_queue_work(lane->loop, &lane->work, run_batch, end_batch);
}

static void enqueue(struct lane *lane, struct store_task task, store_callback *done, void *context)
{
    struct store_task *queued = xmalloc(sizeof *queued);

    *queued = task;
    queued->done = done;
    queued->context = context;
    VECTOR_PUSH(lane->waiting, queued);
    start_batch(lane);
}

void store_add(struct store *store, const struct stored_job *job, const char *key, store_callback *done, void *context)
{
    struct store_task task = {
        .run = add_job, .writes = true, .must_sync = true, .uid = job->owner->uid, .key = xstrdup(key)};

    identity_pack(&task.identity, job->owner);
    memcpy(task.tag, job->tag, sizeof task.tag);
    message_pack(&task.record, &job->record->base);
    enqueue(&store->ordered, task, done, context);
}

void store_update(struct store *store, const struct stored_job *job, store_callback *done, void *context)
{
    struct store_task task = {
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
    enqueue(&store->ordered, task, done, context);
}

static struct store_task reading_one(uid_t uid, uint64_t id)
{
    int64_t row = (int64_t)MIN(id, INT64_MAX);

    return (struct store_task){.run = read_jobs, .uid = uid, .first_id = row, .last_id = row, .limit = 1};
}

void store_get(struct store *store, uid_t uid, uint64_t id, store_callback *done, void *context)
{
    enqueue(&store->ordered, reading_one(uid, id), done, context);
}

void store_peek(struct store *store, uid_t uid, uint64_t id, store_callback *done, void *context)
{
    enqueue(&store->express, reading_one(uid, id), done, context);
}

void store_list(struct store *store, uid_t uid, uint64_t before_id, unsigned limit, store_callback *done, void *context)
{
    /* A before_id of 0 wraps around to the newest. */
    int64_t last_id = (int64_t)MIN(before_id - 1, INT64_MAX);

    enqueue(&store->ordered, (struct store_task){.run = read_jobs, .uid = uid, .last_id = last_id, .limit = limit},
            done, context);
}

void store_expire(struct store *store)
{
    int64_t before_ms = clock_ms(CLOCK_REALTIME) - (int64_t)store->limits->history_days * DAY_MS;

    if (store->limits->history_days)
        enqueue(&store->ordered, (struct store_task){.run = expire_jobs, .writes = true, .ended_ms = before_ms}, NULL,
                NULL);
}

void store_run(struct store *store, bool writes, store_work *work, store_callback *done, void *context)
{
    enqueue(&store->ordered, (struct store_task){.run = do_work, .work = work, .writes = writes, .must_sync = writes},
            done, context);
}

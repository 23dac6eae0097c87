#include "server/http/readers.h"

#include <stdlib.h>

#include "runner/result_reader.h"

enum { USER_READERS_MAX = 8, READER_QUEUE_MAX = 100, READER_THREADS = 2 };
enum { IDLE_MS = 300 * 1000, ANSWER_TIMEOUT_MS = 120 * 1000 };

struct reader_process {
    struct readers *readers; /* NULL once it is being ended. */
    TAILQ_ENTRY(reader_process) link;
    struct identity *identity;
    char *file;
    bool is_quick;
    struct child *child;
    STAILQ_HEAD(, pending_read) queue; /* The first has been sent. */
    unsigned waiting;
    uint64_t active_ms;
};

void readers_init(struct readers *readers, uv_loop_t *loop)
{
    *readers = (struct readers){.loop = loop};
    TAILQ_INIT(&readers->all);
}

static void touch(struct reader_process *reader)
{
    reader->active_ms = uv_now(reader->readers->loop);
    TAILQ_REMOVE(&reader->readers->all, reader, link);
    TAILQ_INSERT_TAIL(&reader->readers->all, reader, link);
}

static struct pending_read *take_first(struct reader_process *reader)
{
    struct pending_read *read = STAILQ_FIRST(&reader->queue);

    STAILQ_REMOVE_HEAD(&reader->queue, link);
    reader->waiting--;
    return read;
}

static void withdraw(struct reader_process *reader, const char *problem)
{
    if (!reader->readers)
        return;
    TAILQ_REMOVE(&reader->readers->all, reader, link);
    reader->readers->count--;
    reader->readers = NULL;
    while (reader->waiting) {
        struct pending_read *read = take_first(reader);

        read->done(read, NULL, problem);
    }
}

static void end(struct reader_process *reader, const char *problem)
{
    withdraw(reader, problem);
    child_kill(reader->child, NULL);
}

static bool on_report(void *context, const Drift__Report *report, struct error *err)
{
    struct reader_process *reader = context;

    if (!reader->waiting || !report->answer || report->result || report->answer->body.len > READ_ANSWER_MAX)
        return error_set(err, "it is not the answer to a question");
    struct pending_read *read = take_first(reader);
    touch(reader);
    if (reader->waiting)
        child_send(reader->child, &STAILQ_FIRST(&reader->queue)->question.base);
    read->done(read, report->answer, NULL);
    return true;
}

static void on_ended(void *context, const char *problem)
{
    struct reader_process *reader = context;
    struct error err;

    error_set(&err, "reading %s: %s", reader->file, problem ? problem : "the process ended");
    withdraw(reader, err.text);
    identity_release(reader->identity);
    free(reader->file);
    free(reader);
}

static bool make_room(struct readers *readers, uid_t uid, struct error *err)
{
    struct reader_process *reader, *idlest = NULL;
    unsigned count = 0;

    TAILQ_FOREACH (reader, &readers->all, link) {
        count += reader->identity->uid == uid;
        if (reader->identity->uid == uid && !reader->waiting && !idlest)
            idlest = reader;
    }
    if (count >= USER_READERS_MAX && idlest)
        end(idlest, NULL);
    return count < USER_READERS_MAX || idlest ||
           error_set(err, "%d of your files are being read; try again shortly", USER_READERS_MAX);
}

static struct reader_process *start_reader(struct readers *readers, const struct caller *caller, const char *file,
                                           struct error *err)
{
    static const struct child_handlers handlers = {on_report, on_ended};
    Drift__Assignment assignment = DRIFT__ASSIGNMENT__INIT;

    if (!make_room(readers, caller->identity->uid, err))
        return NULL;
    struct reader_process *reader = xcalloc(1, sizeof *reader);
    assignment.read = true;
    assignment.threads = MIN(READER_THREADS, caller->server->config->limits.threads);
    reader->child = caller_start_runner(caller, &assignment, 0, &handlers, reader, err);
    if (!reader->child) {
        free(reader);
        return NULL;
    }
    reader->readers = readers;
    reader->identity = identity_retain(caller->identity);
    reader->file = xstrdup(file);
    STAILQ_INIT(&reader->queue);
    TAILQ_INSERT_TAIL(&readers->all, reader, link);
    readers->count++;
    return reader;
}

void readers_ask(struct readers *readers, const struct caller *caller, const char *file, struct pending_read *read)
{
    struct reader_process *reader;
    struct error err;

    TAILQ_FOREACH (reader, &readers->all, link) {
        if (reader->identity == caller->identity && strcmp(reader->file, file) == 0 &&
            reader->is_quick == read->is_quick)
            break;
    }
    if (!reader && (reader = start_reader(readers, caller, file, &err)))
        reader->is_quick = read->is_quick;
    if (!reader || reader->waiting == READER_QUEUE_MAX) {
        if (reader)
            error_set(&err, "%d questions wait for this file, which is the limit; try again shortly", READER_QUEUE_MAX);
        read->done(read, NULL, err.text);
        return;
    }
    STAILQ_INSERT_TAIL(&reader->queue, read, link);
    if (reader->waiting++ == 0) {
        touch(reader);
        child_send(reader->child, &read->question.base);
    }
}

void readers_review(struct readers *readers, bool end_all)
{
    for (struct reader_process *next, *reader = TAILQ_FIRST(&readers->all); reader; reader = next) {
        uint64_t quiet_ms = uv_now(readers->loop) - reader->active_ms;

        next = TAILQ_NEXT(reader, link);
        if (end_all)
            end(reader, "the daemon is stopping");
        else if (quiet_ms > (reader->waiting ? ANSWER_TIMEOUT_MS : IDLE_MS))
            end(reader, "reading the file takes too long; is its file system still there?");
    }
}

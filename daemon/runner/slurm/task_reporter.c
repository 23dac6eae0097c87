#include "runner/slurm/task_reporter.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "runner/side_thread.h"
#include "runner/slurm/checked_file.h"

enum { INTERVAL_MS = 1000 };

struct task_reporter {
    struct job_folder place; /* The thread's. */
    char *name;
    struct side_thread side;

    pthread_mutex_t lock; /* Guards the rest. */
    struct news news;
    bool following, changed;
};

static int order_by_unit(const void *unit, const void *progress)
{
    size_t wanted = *(const size_t *)unit, found = ((const struct saved_progress *)progress)->unit;

    return (wanted > found) - (wanted < found);
}

static void on_progress(void *context, size_t unit, const char *stage, double fraction)
{
    struct task_reporter *reporter = context;

    pthread_mutex_lock(&reporter->lock);
    struct saved_progress *progress =
        reporter->following
            ? bsearch(&unit, reporter->news.units.items, reporter->news.units.count, sizeof *progress, order_by_unit)
            : NULL;
    if (progress) {
        progress->stage = str_from(stage);
        if (fraction > progress->fraction)
            progress->fraction = MIN(fraction, 1);
        reporter->changed = true;
    }
    pthread_mutex_unlock(&reporter->lock);
}

static void on_message(void *context, enum message_level level, const char *text)
{
    struct task_reporter *reporter = context;

    pthread_mutex_lock(&reporter->lock);
    if (reporter->following)
        VECTOR_PUSH(reporter->news.messages,
                    (struct kept_message){level, arena_str(&reporter->news.arena, str_from(text))});
    pthread_mutex_unlock(&reporter->lock);
}

static void leave_progress(struct task_reporter *reporter)
{
    struct news latest = {0};
    struct part part = {0};
    struct error ignored; /* The work matters more, and a fault of the folder will show when that is saved. */

    pthread_mutex_lock(&reporter->lock);
    latest.units = reporter->news.units;
    if (reporter->changed)
        news_pass(&latest, &part);
    reporter->changed = false;
    pthread_mutex_unlock(&reporter->lock);

    const struct str section = buffer_str(&part.saved);
    if (section.len)
        checked_file_write(job_folder_entry(&reporter->place, "%s", reporter->name), WRITE_UNSYNCED, &section, 1,
                           &ignored);
    buffer_free(&part.saved);
}

static void *keep_until_woken(void *context)
{
    struct task_reporter *reporter = context;
    struct pollfd wake = {.fd = reporter->side.wake, .events = POLLIN};

    while (poll(&wake, 1, INTERVAL_MS) <= 0) {
        if (!job_folder_refresh(&reporter->place))
            _exit(EXIT_FAILURE);
        leave_progress(reporter);
    }
    return NULL;
}

static void release(struct task_reporter *reporter)
{
    pthread_mutex_destroy(&reporter->lock);
    news_clear(&reporter->news);
    job_folder_fini(&reporter->place);
    free(reporter->name);
    free(reporter);
}

struct task_reporter *task_reporter_create(const char *folder, const char *name, struct error *err)
{
    struct task_reporter *reporter = xcalloc(1, sizeof *reporter);

    reporter->place.path = folder;
    reporter->name = xstrdup(name);
    pthread_mutex_init(&reporter->lock, NULL);
    if (side_thread_start(&reporter->side, keep_until_woken, reporter, err))
        return reporter;
    release(reporter);
    return NULL;
}

void task_reporter_destroy(struct task_reporter *reporter)
{
    if (!reporter)
        return;
    side_thread_stop(&reporter->side);
    release(reporter);
}

struct job_observer task_reporter_observer(struct task_reporter *reporter)
{
    return (struct job_observer){.context = reporter, .progress = on_progress, .message = on_message};
}

void task_reporter_follow(struct task_reporter *reporter, const size_t *units, size_t count)
{
    pthread_mutex_lock(&reporter->lock);
    news_clear(&reporter->news);
    for (size_t i = 0; i < count; i++)
        VECTOR_PUSH(reporter->news.units, (struct saved_progress){.unit = units[i]});
    reporter->following = true;
    pthread_mutex_unlock(&reporter->lock);
}

void task_reporter_save(struct task_reporter *reporter, const struct staging *staging, size_t *cursor,
                        struct part *part)
{
    pthread_mutex_lock(&reporter->lock);
    for (struct held_file file; staging && staging_next_held(staging, cursor, &file);)
        VECTOR_PUSH(reporter->news.files, file);
    news_pass(&reporter->news, part);
    pthread_mutex_unlock(&reporter->lock);
}

#include "runner/slurm/diary.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "runner/side_thread.h"
#include "runner/slurm/sealed.h"

enum { INTERVAL_MS = 1000 };

struct diary {
    struct workplace place; /* The thread's. */
    char *name;
    struct side_thread side;

    pthread_mutex_t lock; /* Guards the rest. */
    struct news news;
    bool following, changed;
};

static int order_by_unit(const void *unit, const void *mark)
{
    size_t wanted = *(const size_t *)unit, found = ((const struct mark *)mark)->unit;

    return (wanted > found) - (wanted < found);
}

static void on_progress(void *context, size_t unit, const char *stage, double fraction)
{
    struct diary *diary = context;

    pthread_mutex_lock(&diary->lock);
    struct mark *mark =
        diary->following ? bsearch(&unit, diary->news.marks.items, diary->news.marks.count, sizeof *mark, order_by_unit)
                         : NULL;
    if (mark) {
        mark->stage = str_from(stage);
        if (fraction > mark->fraction)
            mark->fraction = MIN(fraction, 1);
        diary->changed = true;
    }
    pthread_mutex_unlock(&diary->lock);
}

static void on_message(void *context, enum message_level level, const char *text)
{
    struct diary *diary = context;

    pthread_mutex_lock(&diary->lock);
    if (diary->following)
        VECTOR_PUSH(diary->news.messages, (struct kept_message){level, arena_str(&diary->news.arena, str_from(text))});
    pthread_mutex_unlock(&diary->lock);
}

static void leave_progress(struct diary *diary)
{
    struct news marks = {0};
    struct part part = {0};
    struct error ignored; /* The work matters more, and a fault of the folder will show when that is saved. */

    pthread_mutex_lock(&diary->lock);
    marks.marks = diary->news.marks;
    if (diary->changed)
        news_pass(&marks, &part);
    diary->changed = false;
    pthread_mutex_unlock(&diary->lock);

    const struct str section = buffer_str(&part.saved);
    if (section.len)
        sealed_write(workplace_entry(&diary->place, "%s", diary->name), SEAL_FLEETING, &section, 1, &ignored);
    buffer_free(&part.saved);
}

static void *keep_until_woken(void *context)
{
    struct diary *diary = context;
    struct pollfd wake = {.fd = diary->side.wake, .events = POLLIN};

    while (poll(&wake, 1, INTERVAL_MS) <= 0) {
        if (!workplace_refresh(&diary->place))
            _exit(EXIT_FAILURE);
        leave_progress(diary);
    }
    return NULL;
}

static void release(struct diary *diary)
{
    pthread_mutex_destroy(&diary->lock);
    news_clear(&diary->news);
    workplace_fini(&diary->place);
    free(diary->name);
    free(diary);
}

struct diary *diary_create(const char *workplace, const char *name, struct error *err)
{
    struct diary *diary = xcalloc(1, sizeof *diary);

    diary->place.path = workplace;
    diary->name = xstrdup(name);
    pthread_mutex_init(&diary->lock, NULL);
    if (side_thread_start(&diary->side, keep_until_woken, diary, err))
        return diary;
    release(diary);
    return NULL;
}

void diary_destroy(struct diary *diary)
{
    if (!diary)
        return;
    side_thread_stop(&diary->side);
    release(diary);
}

struct job_observer diary_observer(struct diary *diary)
{
    return (struct job_observer){.context = diary, .progress = on_progress, .message = on_message};
}

void diary_follow(struct diary *diary, const size_t *units, size_t count)
{
    pthread_mutex_lock(&diary->lock);
    news_clear(&diary->news);
    for (size_t i = 0; i < count; i++)
        VECTOR_PUSH(diary->news.marks, (struct mark){.unit = units[i]});
    diary->following = true;
    pthread_mutex_unlock(&diary->lock);
}

void diary_save(struct diary *diary, const struct staging *staging, size_t *cursor, struct part *part)
{
    pthread_mutex_lock(&diary->lock);
    for (struct held_file file; staging && staging_next_held(staging, cursor, &file);)
        VECTOR_PUSH(diary->news.files, file);
    news_pass(&diary->news, part);
    pthread_mutex_unlock(&diary->lock);
}

#include "runner/reporter.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "proto/message.h"
#include "runner/memory_limit.h"
#include "runner/pool.h"
#include "runner/side_thread.h"

enum { REPORT_INTERVAL_MS = 50, WAITING_INTERVAL_MS = 250, MESSAGES_PER_REPORT = 256 };

struct unit_progress {
    Drift__Unit unit;
    double fraction;
    bool unsent;
};

struct reporter {
    struct reporter_setup setup;
    struct side_thread side;

    pthread_mutex_t lock; /* Guards the rest, and writing to the socket. */
    pthread_cond_t resumed;
    bool waiting;
    struct unit_progress *units;
    size_t unit_count;
    double fraction_sum;
    struct unit_progress last_pass;
    VECTOR(Drift__Unit *) unsent;
    Drift__Message messages[MESSAGES_PER_REPORT];
    size_t message_count;
    struct buffer slurm_told; /* Packed. */
};

static uint32_t overall_percent(const struct reporter *reporter)
{
    double units = reporter->unit_count ? reporter->fraction_sum / (double)reporter->unit_count : 0;
    double share = reporter->setup.last_pass_share;

    return (uint32_t)(100 * (units * (1 - share) + reporter->last_pass.fraction * share));
}

/* With the lock held, so workers that outrun the daemon wait here and nothing piles up. */
static void send_report(struct reporter *reporter)
{
    Drift__Message *messages[MESSAGES_PER_REPORT];
    Drift__Progress progress = DRIFT__PROGRESS__INIT;
    Drift__Report report = DRIFT__REPORT__INIT;

    progress.progress = overall_percent(reporter);
    progress.stage = reporter->last_pass.unit.stage;
    progress.units = reporter->unsent.items;
    progress.n_units = reporter->unsent.count;
    report.progress = progress.n_units || reporter->last_pass.unsent ? &progress : NULL;
    report.messages = messages;
    for (; report.n_messages < reporter->message_count; report.n_messages++)
        messages[report.n_messages] = &reporter->messages[report.n_messages];
    if ((report.progress || report.n_messages) && !frame_send(reporter->setup.socket, &report.base))
        _exit(EXIT_FAILURE);

    while (reporter->message_count)
        free(reporter->messages[--reporter->message_count].text);
    while (reporter->unsent.count)
        reporter->units[reporter->unsent.items[--reporter->unsent.count]->index].unsent = false;
    reporter->last_pass.unsent = false;
}

static void on_units(void *context, const struct unit_id *ids, size_t count)
{
    struct reporter *reporter = context;

    pthread_mutex_lock(&reporter->lock);
    reporter->units = xcalloc(count, sizeof *reporter->units);
    reporter->unit_count = count;
    for (size_t i = 0; i < count; i++) {
        Drift__Unit *unit = &reporter->units[i].unit;

        drift__unit__init(unit);
        unit->index = (uint32_t)i;
        unit->step = ids[i].step;
        unit->rank = ids[i].rank;
        VECTOR_PUSH(reporter->unsent, unit);
    }
    send_report(reporter);
    pthread_mutex_unlock(&reporter->lock);
}

/* Returns whether a subscriber would see a difference. */
static bool advance(struct unit_progress *progress, const char *stage, double fraction)
{
    if (fraction > progress->fraction)
        progress->fraction = MIN(fraction, 1);
    uint32_t percent = (uint32_t)(100 * progress->fraction);
    bool changed = percent != progress->unit.progress || stage != progress->unit.stage;

    progress->unit.progress = percent;
    progress->unit.stage = (char *)stage;
    return changed;
}

static void on_progress(void *context, size_t index, const char *stage, double fraction)
{
    struct reporter *reporter = context;

    pthread_mutex_lock(&reporter->lock);
    if (index == LAST_PASS) {
        reporter->last_pass.unsent |= advance(&reporter->last_pass, stage, fraction);
    } else if (index < reporter->unit_count) {
        struct unit_progress *progress = &reporter->units[index];
        double before = progress->fraction;

        if (advance(progress, stage, fraction) && !progress->unsent) {
            progress->unsent = true;
            VECTOR_PUSH(reporter->unsent, &progress->unit);
        }
        reporter->fraction_sum += progress->fraction - before;
    }
    pthread_mutex_unlock(&reporter->lock);
}

static void on_message(void *context, enum message_level level, const char *text)
{
    static const Drift__Level levels[] = {
        [MESSAGE_LOG] = DRIFT__LEVEL__LEVEL_LOG,
        [MESSAGE_RUNNING] = DRIFT__LEVEL__LEVEL_WARNING,
        [MESSAGE_WARNING] = DRIFT__LEVEL__LEVEL_WARNING,
        [MESSAGE_ERROR] = DRIFT__LEVEL__LEVEL_ERROR,
    };
    struct reporter *reporter = context;
    Drift__Message message = DRIFT__MESSAGE__INIT;

    message.level = levels[level];
    message.about_running = level == MESSAGE_RUNNING;
    message.text = message_string(text, REPORT_TEXT_MAX);
    pthread_mutex_lock(&reporter->lock);
    reporter->messages[reporter->message_count++] = message;
    if (reporter->message_count == MESSAGES_PER_REPORT)
        send_report(reporter);
    pthread_mutex_unlock(&reporter->lock);
}

static void on_waiting(void *context, bool waiting)
{
    struct reporter *reporter = context;
    Drift__Report report = DRIFT__REPORT__INIT;

    report.wait = waiting;
    report.resume = !waiting;
    pthread_mutex_lock(&reporter->lock);
    if (reporter->waiting != waiting) {
        reporter->waiting = true;
        if (waiting)
            pool_rest(reporter->setup.pool);
        send_report(reporter);
        if (!frame_send(reporter->setup.socket, &report.base))
            _exit(EXIT_FAILURE);
        while (!waiting && reporter->waiting)
            pthread_cond_wait(&reporter->resumed, &reporter->lock);
    }
    pthread_mutex_unlock(&reporter->lock);
}

/* With the lock held. A share that was sent before the daemon heard of a wait no longer counts. */
static void take_shares(struct reporter *reporter)
{
    struct error ignored;
    struct str frame;

    while (frame_reader_next(reporter->setup.reader, &frame, &ignored) == FRAME_READY) {
        Drift__Share *share = message_unpack(&drift__share__descriptor, frame);

        if (share && (share->resume || !reporter->waiting)) {
            pool_allow(reporter->setup.pool, share->threads);
            reporter->waiting = false;
            pthread_cond_signal(&reporter->resumed);
        }
        message_free(share);
    }
}

/* Where the kernel schedules by session, as it does outside cgroups, a runner that has its own must be nice there too.
 * The kernel takes only ten such changes a second, so short jobs make none. False if it should be tried again. */
static bool make_session_nice(void)
{
    int nice = getpriority(PRIO_PROCESS, 0);
    int fd = nice > 0 && getsid(0) == getpid() ? open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC) : -1;
    bool settled = fd < 0 || dprintf(fd, "%d", nice) > 0 || errno != EAGAIN;

    if (fd >= 0)
        close(fd);
    return settled;
}

static void *report_until_woken(void *context)
{
    struct reporter *reporter = context;
    struct pollfd watched[] = {{.fd = reporter->setup.socket, .events = POLLIN},
                               {.fd = reporter->side.wake, .events = POLLIN}};
    bool session_is_nice = false;
    int interval_ms = REPORT_INTERVAL_MS;
    int64_t reported_ms = clock_ms(CLOCK_MONOTONIC);

    while (!watched[1].revents) {
        poll(watched, ARRAY_LEN(watched), (int)MAX(reported_ms + interval_ms - clock_ms(CLOCK_MONOTONIC), 0));
        if (watched[0].revents && !frame_reader_fill(reporter->setup.reader, reporter->setup.socket))
            _exit(EXIT_FAILURE);
        pthread_mutex_lock(&reporter->lock);
        take_shares(reporter);
        if (watched[1].revents || clock_ms(CLOCK_MONOTONIC) - reported_ms >= interval_ms) {
            reported_ms = clock_ms(CLOCK_MONOTONIC);
            send_report(reporter);
            if (!watched[1].revents) {
                memory_limit_check(reporter->setup.memory_limit_mb);
                session_is_nice = session_is_nice || make_session_nice();
            }
        }
        interval_ms = reporter->waiting ? WAITING_INTERVAL_MS : REPORT_INTERVAL_MS;
        pthread_mutex_unlock(&reporter->lock);
    }
    return NULL;
}

struct reporter *reporter_create(struct reporter_setup setup, struct error *err)
{
    struct reporter *reporter = xcalloc(1, sizeof *reporter);

    reporter->setup = setup;
    pthread_cond_init(&reporter->resumed, NULL);
    drift__unit__init(&reporter->last_pass.unit);
    pthread_mutex_init(&reporter->lock, NULL);
    if (side_thread_start(&reporter->side, report_until_woken, reporter, err))
        return reporter;
    free(reporter);
    return NULL;
}

struct job_observer reporter_observer(struct reporter *reporter)
{
    return (struct job_observer){reporter, on_units, on_progress, on_message, on_waiting};
}

void reporter_tell_slurm(struct reporter *reporter, const Drift__SlurmStatus *status)
{
    Drift__Report report = DRIFT__REPORT__INIT;
    Drift__SlurmStatus valid = *status;
    struct buffer packed = {0};

    valid.reason = message_string(status->reason, REPORT_TEXT_MAX);
    report.slurm = &valid;
    message_pack(&packed, &valid.base);
    pthread_mutex_lock(&reporter->lock);
    if (!str_equal(buffer_str(&packed), buffer_str(&reporter->slurm_told)) &&
        !frame_send(reporter->setup.socket, &report.base))
        _exit(EXIT_FAILURE);
    buffer_free(&reporter->slurm_told);
    reporter->slurm_told = packed;
    pthread_mutex_unlock(&reporter->lock);
    free(valid.reason);
}

void reporter_destroy(struct reporter *reporter)
{
    side_thread_stop(&reporter->side);
    pthread_cond_destroy(&reporter->resumed);
    pthread_mutex_destroy(&reporter->lock);
    buffer_free(&reporter->slurm_told);
    free(reporter->unsent.items);
    free(reporter->units);
    free(reporter);
}

#include "jobs/log.h"

#include <pthread.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/printable.h"

enum { LINE_MAX_BYTES = 4096, UNWRITTEN_MAX = 1 << 20, STOP_TIMEOUT_S = 2, NAMES_KEPT = 64, PASSWD_SIZE = 4096 };

/* In an unwritten line, the bytes of a uid follow this. Escaping keeps it out of any text. */
#define USER_MARK "\001"

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool running, to_journal;
    struct buffer unwritten;
    size_t dropped;
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

/* For the one thread that writes. */
static void add_user(struct buffer *out, uid_t uid)
{
    static struct {
        uid_t uid;
        char name[64];
    } names[NAMES_KEPT];
    char *name = names[uid % NAMES_KEPT].name, room[PASSWD_SIZE];
    struct passwd entry, *found = NULL;

    if (!name[0] || names[uid % NAMES_KEPT].uid != uid) {
        getpwuid_r(uid, &entry, room, sizeof room, &found);
        names[uid % NAMES_KEPT].uid = uid;
        snprintf(name, sizeof names[0].name, "%s", found ? found->pw_name : "?");
    }
    buffer_add(out, STR(" user="));
    printable_add(out, str_from(name));
    buffer_printf(out, " uid=%u", uid);
}

static void write_out(struct str lines)
{
    struct buffer out = {0};
    uid_t uid;

    for (size_t at; (at = str_find(lines, STR(USER_MARK))) != STR_NOT_FOUND;) {
        buffer_add(&out, str_slice(lines, 0, at));
        memcpy(&uid, lines.data + at + 1, sizeof uid);
        add_user(&out, uid);
        lines = str_skip(lines, at + 1 + sizeof uid);
    }
    buffer_add(&out, lines);
    file_write_all(STDERR_FILENO, out.data, out.len);
    buffer_free(&out);
}

static void *write_lines(void *unused)
{
    for (bool running = true; running;) {
        pthread_mutex_lock(&writer.lock);
        while (writer.running && !writer.unwritten.len)
            pthread_cond_wait(&writer.changed, &writer.lock);
        struct buffer lines = writer.unwritten;
        writer.unwritten = (struct buffer){0};
        if (writer.dropped)
            buffer_printf(&lines, "%zu lines were dropped, since the log could not take them\n", writer.dropped);
        writer.dropped = 0;
        running = writer.running;
        pthread_mutex_unlock(&writer.lock);
        write_out(buffer_str(&lines));
        buffer_free(&lines);
    }
    return unused;
}

/* The journal adds the time itself. systemd names the stream that leads there. */
static bool is_journal(void)
{
    const char *named = getenv("JOURNAL_STREAM");
    char own[64];
    struct stat status;

    if (!named || fstat(STDERR_FILENO, &status) != 0)
        return false;
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(own, named) == 0;
}

void log_start(void)
{
    writer.to_journal = is_journal();
    pthread_mutex_lock(&writer.lock);
    writer.running = pthread_create(&writer.thread, NULL, write_lines, NULL) == 0;
    pthread_mutex_unlock(&writer.lock);
}

void log_stop(void)
{
    struct timespec deadline = {.tv_sec = time(NULL) + STOP_TIMEOUT_S};

    pthread_mutex_lock(&writer.lock);
    bool was_running = writer.running;
    writer.running = false;
    pthread_cond_signal(&writer.changed);
    pthread_mutex_unlock(&writer.lock);
    if (was_running)
        pthread_timedjoin_np(writer.thread, NULL, &deadline);
}

static PRINTF_LIKE(2, 0) void add_line(const uid_t *uid, const char *format, va_list args)
{
    char text[LINE_MAX_BYTES], stamp[sizeof "2000-01-01T00:00:00Z "];
    struct buffer line = {0};
    time_t now = time(NULL);
    struct tm utc;

    vsnprintf(text, sizeof text, format, args);
    if (!writer.to_journal)
        buffer_add_bytes(&line, stamp, strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ ", gmtime_r(&now, &utc)));
    printable_add(&line, str_from(text));
    if (uid) {
        buffer_add(&line, STR(USER_MARK));
        buffer_add_bytes(&line, uid, sizeof *uid);
    }
    buffer_add_char(&line, '\n');

    pthread_mutex_lock(&writer.lock);
    if (!writer.running)
        write_out(buffer_str(&line));
    else if (writer.unwritten.len < UNWRITTEN_MAX)
        buffer_add(&writer.unwritten, buffer_str(&line));
    else
        writer.dropped++;
    pthread_cond_signal(&writer.changed);
    pthread_mutex_unlock(&writer.lock);
    buffer_free(&line);
}

void log_line(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    add_line(NULL, format, args);
    va_end(args);
}

void log_user_line(uid_t uid, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    add_line(&uid, format, args);
    va_end(args);
}

#ifdef __SANITIZE_THREAD__
/* libuv closes descriptors, and NSS modules open them, by calls that TSan does not see. So it takes the reuse of a
 * number for a race. */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "race:libnss_";
}
#endif

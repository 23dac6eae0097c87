#include "jobs/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/printable.h"

enum { LINE_MAX_BYTES = 4096, UNWRITTEN_MAX = 1 << 20, STOP_TIMEOUT_S = 2 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool running;
    struct buffer unwritten;
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void *write_lines(void *unused)
{
    for (bool running = true; running;) {
        pthread_mutex_lock(&writer.lock);
        while (writer.running && !writer.unwritten.len)
            pthread_cond_wait(&writer.changed, &writer.lock);
        struct buffer lines = writer.unwritten;
        writer.unwritten = (struct buffer){0};
        running = writer.running;
        pthread_mutex_unlock(&writer.lock);
        file_write_all(STDERR_FILENO, lines.data, lines.len);
        buffer_free(&lines);
    }
    return unused;
}

void log_start(void)
{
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

void log_line(const char *format, ...)
{
    char text[LINE_MAX_BYTES], stamp[sizeof "2000-01-01T00:00:00Z "];
    struct buffer line = {0};
    time_t now = time(NULL);
    struct tm utc;
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    buffer_add_bytes(&line, stamp, strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ ", gmtime_r(&now, &utc)));
    printable_add(&line, str_from(text));
    buffer_add_char(&line, '\n');

    pthread_mutex_lock(&writer.lock);
    if (!writer.running)
        file_write_all(STDERR_FILENO, line.data, line.len);
    else if (writer.unwritten.len < UNWRITTEN_MAX)
        buffer_add(&writer.unwritten, buffer_str(&line));
    pthread_cond_signal(&writer.changed);
    pthread_mutex_unlock(&writer.lock);
    buffer_free(&line);
}

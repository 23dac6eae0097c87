#include "client/output.h"

#include <float.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/json_text.h"
#include "base/json_writer.h"
#include "base/printable.h"
#include "proto/json.h"

#define PROGRESS_WORD "PROGRESS"

static struct {
    enum output_mode mode;
    int64_t percent; /* The last that was printed, or -1. */
    VECTOR(char *) errors;
} output = {.percent = -1};

void output_set_mode(enum output_mode mode)
{
    output.mode = mode;
}

bool output_is_json(void)
{
    return output.mode == OUTPUT_JSON;
}

bool output_is_terminal(FILE *stream)
{
    const char *terminal = getenv("TERM");

    return isatty(fileno(stream)) && !(terminal && strcmp(terminal, "dumb") == 0);
}

/* The viewer takes any line with the word for its own, so in users' text the last letter becomes an escape. */
static void write_guarded(FILE *stream, struct str text)
{
    size_t at;

    while (output.mode == OUTPUT_PROGRESS_LOG && (at = str_find(text, STR(PROGRESS_WORD))) != STR_NOT_FOUND) {
        fprintf(stream, "%.*sPROGRES\\u0053", (int)at, text.data);
        text = str_skip(text, at + strlen(PROGRESS_WORD));
    }
    fprintf(stream, "%.*s", STR_ARG(text));
}

static void write_text(FILE *stream, enum tone tone, const char *text)
{
    static const char *const codes[] = {
        [TONE_BOLD] = "1", [TONE_DIM] = "2", [TONE_GOOD] = "1;32", [TONE_WARNING] = "1;33", [TONE_ERROR] = "1;31"};
    const char *no_color = getenv("NO_COLOR");
    bool coloured = tone != TONE_PLAIN && !(no_color && no_color[0]) && output_is_terminal(stream);
    struct buffer safe = {0};

    printable_add(&safe, str_from(text));
    if (coloured)
        fprintf(stream, "\033[%sm", codes[tone]);
    write_guarded(stream, buffer_str(&safe));
    if (coloured)
        fputs("\033[0m", stream);
    buffer_free(&safe);
}

static PRINTF_LIKE(3, 0) void write_formatted(FILE *stream, enum tone tone, const char *format, va_list args)
{
    char *text;

    if (vasprintf(&text, format, args) < 0)
        alloc_fail();
    write_text(stream, tone, text);
    free(text);
}

static FILE *text_stream(void)
{
    return output.mode == OUTPUT_TEXT ? stdout : stderr;
}

void say(enum tone tone, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    write_formatted(text_stream(), tone, format, args);
    va_end(args);
}

void say_end(void)
{
    fputc('\n', text_stream());
}

/* Both streams may go to one file, where the lines should keep their order. */
static void begin_notice(void)
{
    fflush(stdout);
    fputs("drift: ", stderr);
}

void notice(const char *format, ...)
{
    va_list args;

    begin_notice();
    va_start(args, format);
    write_formatted(stderr, TONE_PLAIN, format, args);
    va_end(args);
    fputc('\n', stderr);
}

static void notice_labelled(enum tone tone, const char *label, const char *text)
{
    begin_notice();
    write_text(stderr, tone, label);
    write_text(stderr, TONE_PLAIN, text);
    fputc('\n', stderr);
}

static void write_progress_line(bool running)
{
    struct buffer line = {0};
    struct json_writer json = {.out = &line, .ascii = true, .ends_line = true};

    json_open(&json, NULL, '{');
    json_put_int(&json, "current_progress", MAX(output.percent, 0));
    json_put_bool(&json, "process_running", running);
    json_open(&json, "error_msg", '[');
    for (size_t i = 0; i < output.errors.count; i++)
        json_put_text(&json, NULL, str_from(output.errors.items[i]));
    json_close(&json, ']');
    json_close(&json, '}');
    fputs(PROGRESS_WORD ": ", stdout);
    write_guarded(stdout, buffer_str(&line));
    fflush(stdout);
    buffer_free(&line);
}

void notice_warning(const char *text)
{
    notice_labelled(TONE_WARNING, "warning: ", text);
}

void notice_error(const char *text)
{
    notice_labelled(TONE_ERROR, "error: ", text);
    output_record_error(text);
}

void output_record_error(const char *text)
{
    VECTOR_PUSH(output.errors, xstrdup(text));
    /* The viewer shows errors only while the process is running, and takes any end for a success. */
    if (output.mode == OUTPUT_PROGRESS_LOG)
        write_progress_line(true);
}

void output_progress(uint32_t percent)
{
    if (output.mode != OUTPUT_PROGRESS_LOG || percent <= output.percent)
        return;
    output.percent = percent;
    if (percent < 100) /* That is for the last line. */
        write_progress_line(true);
}

/* In ASCII, so that no character of a user's can act on a terminal. */
static void write_json(json_t *document, size_t flags)
{
    json_dumpf(document, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | flags);
    putchar('\n');
    json_decref(document);
}

void output_json(json_t *document)
{
    write_json(document, 0);
}

void output_json_rounded(json_t *document)
{
    write_json(document, JSON_REAL_PRECISION(DBL_DIG));
}

int output_failure(int status, const struct error *err)
{
    notice_error(err->text);
    if (output_is_json())
        output_json(json_pack("{so}", "error", json_text(str_from(err->text))));
    return status;
}

int output_finish(int status)
{
    struct error err;

    if (output.mode == OUTPUT_PROGRESS_LOG)
        write_progress_line(false);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        error_errno(&err, "cannot write to standard output");
        notice_error(err.text);
        status = status ? status : EXIT_FAILED;
    }
    for (size_t i = 0; i < output.errors.count; i++)
        free(output.errors.items[i]);
    free(output.errors.items);
    return status;
}

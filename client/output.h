/* output.h - everything that drift prints.
 *
 * Standard output carries text for a person, one JSON document, the PROGRESS lines that msprobe's viewer reads, or the
 * one word of perf-check's verdict. In all modes but the first, text goes to standard error.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

enum exit_status { EXIT_OK, EXIT_FAILED, EXIT_USAGE, EXIT_FINDINGS, EXIT_INTERRUPTED = 130 };
enum output_mode { OUTPUT_TEXT, OUTPUT_JSON, OUTPUT_PROGRESS_LOG, OUTPUT_VERDICT };
enum tone { TONE_PLAIN, TONE_BOLD, TONE_DIM, TONE_GOOD, TONE_WARNING, TONE_ERROR };

void output_set_mode(enum output_mode mode);
bool output_is_json(void);
/* Whether the stream is a terminal that can redraw a line. */
bool output_is_terminal(FILE *stream);

/* A piece of a line of text, in colour on a terminal. Control characters in it are escaped, newlines too. */
void say(enum tone tone, const char *format, ...) PRINTF_LIKE(2, 3);
void say_end(void);
#define say_line(...) (say(__VA_ARGS__), say_end())

/* "drift: warning: ..." and the like, on standard error, escaped in the same way. */
void notice(const char *format, ...) PRINTF_LIKE(1, 2);
void notice_warning(const char *text);
void notice_error(const char *text);

/* Prints the one document, and releases it. */
void output_json(json_t *document);
/* For numbers that were decimal to begin with: 182.9 should not come back as 182.90000000000001. */
void output_json_rounded(json_t *document);
/* A PROGRESS line, in that mode, if the figure has risen. */
void output_progress(uint32_t percent);
/* Adds to the errors of the next PROGRESS line, as notice_error does. The viewer reads too slowly for a line each. */
void output_record_error(const char *text);

/* Reports why the command failed, in every mode. Returns `status`. */
int output_failure(int status, const struct error *err);
/* Ends the output. Returns the exit status, which is a failure if standard output could not be written. */
int output_finish(int status);

#include "client/perf_text.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/printable.h"
#include "client/output.h"
#include "proto/json.h"

enum { COLUMNS_MAX = 10, HOSTS_SHOWN_MAX = 3, DIGITS = 15 };

struct cell {
    char *text;
    enum tone tone;
};

/* Its first row is the header. A column with nothing below that is left out. */
struct table {
    const char *alignments; /* '<' or '>' for each column. */
    VECTOR(struct cell) cells;
};

static void add_cell(struct table *table, char *text)
{
    VECTOR_PUSH(table->cells, (struct cell){text, TONE_PLAIN});
}

#define ADD_CELL(table, ...) add_cell(table, xasprintf(__VA_ARGS__))
#define ADD_CELL_IF(table, exists, ...) add_cell(table, (exists) ? xasprintf(__VA_ARGS__) : xstrdup(""))

static void add_toned_cell(struct table *table, enum tone tone, const char *text)
{
    VECTOR_PUSH(table->cells, (struct cell){xstrdup(text), tone});
}

static struct table table_with(const char *alignments, const char *const *titles)
{
    struct table table = {.alignments = alignments};

    for (size_t i = 0; alignments[i]; i++)
        add_toned_cell(&table, TONE_DIM, titles[i]);
    return table;
}

/* In characters, once it is escaped. */
static int shown_width(const char *text)
{
    struct buffer safe = {0};
    int width = 0;

    printable_add(&safe, str_from(text));
    for (size_t i = 0; i < safe.len; i++)
        width += (safe.data[i] & 0xc0) != 0x80;
    buffer_free(&safe);
    return width;
}

static void print_row(const struct table *table, const struct cell *cells, const int *widths)
{
    int gap = 0;

    for (size_t i = 0; table->alignments[i]; i++) {
        int spare = widths[i] - shown_width(cells[i].text), before = table->alignments[i] == '>' ? spare : 0;

        if (!widths[i])
            continue;
        gap += 2 + before;
        if (cells[i].text[0]) {
            say(TONE_PLAIN, "%*s", gap, "");
            say(cells[i].tone, "%s", cells[i].text);
            gap = 0;
        }
        gap += spare - before;
    }
    say_end();
}

/* Releases it too. */
static void print_table(struct table *table)
{
    size_t columns = strlen(table->alignments), count = table->cells.count;
    int widths[COLUMNS_MAX] = {0};

    for (size_t i = count; i-- > 0;) {
        int width = shown_width(table->cells.items[i].text), *widest = &widths[i % columns];

        if (i >= columns || *widest)
            *widest = MAX(*widest, width);
    }
    for (size_t i = 0; count > columns && i < count; i += columns)
        print_row(table, &table->cells.items[i], widths);
    for (size_t i = 0; i < count; i++)
        free(table->cells.items[i].text);
    free(table->cells.items);
}

static char *take_text(struct buffer *text)
{
    buffer_cstr(text);
    return text->data;
}

/* "allreduce 16 ranks (8 a node) float sum out". */
static char *series_text(const Drift__PerfKey *key)
{
    const char *words[] = {key->type, key->redop, key->place};
    struct buffer text = {0};

    buffer_printf(&text, "%s", key->name);
    if (key->kernel)
        buffer_printf(&text, " kernel %" PRIu64, key->kernel);
    if (key->ranks)
        buffer_printf(&text, ", %" PRIu64 " rank%s", key->ranks, key->ranks == 1 ? "" : "s");
    if (key->rankspernode != key->ranks)
        buffer_printf(&text, " (%" PRIu64 " a node)", key->rankspernode);
    for (size_t i = 0, shown = 0; i < ARRAY_LEN(words); i++) {
        if (words[i][0])
            buffer_printf(&text, "%s%s", shown++ ? " " : ", ", words[i]);
    }
    return take_text(&text);
}

/* Exact, since it is a part of the key. */
static char *size_text(uint64_t size)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;

    for (; size && size % 1024 == 0 && unit + 1 < ARRAY_LEN(units); unit++)
        size /= 1024;
    return xasprintf("%" PRIu64 " %s", size, units[unit]);
}

static bool fails(const Drift__PerfResult *result, const char *status)
{
    for (size_t i = 0; i < result->n_failing; i++) {
        if (strcmp(result->failing[i], status) == 0)
            return true;
    }
    return false;
}

static void add_result_row(struct table *table, const Drift__PerfRow *row, bool failed)
{
    Drift__PerfKey key = perf_row_key(row);

    add_toned_cell(table, failed ? TONE_ERROR : TONE_PLAIN, row->status);
    add_cell(table, series_text(&key));
    add_cell(table, size_text(row->size));
    ADD_CELL_IF(table, row->has_baseline_case, "%.2f", row->baseline);
    ADD_CELL_IF(table, row->has_time_case, "%.2f", row->time);
    ADD_CELL_IF(table, row->has_change_case, "%+.1f%%", row->change * 100);
    ADD_CELL_IF(table, row->has_threshold_case, "%g%%", row->threshold * 100);
    ADD_CELL(table, "%u + %u", row->baseline_samples, row->samples);
    ADD_CELL_IF(table, row->has_efficiency_case, "%.2f", row->efficiency);
    ADD_CELL_IF(table, row->has_slowest_file_case, "%.*s%s%s", STR_ARG(bytes_str(row->slowest_file)),
                row->has_slowest_hosts_case ? " on " : "", row->has_slowest_hosts_case ? row->slowest_hosts : "");
}

/* The keys that fail come last, where a terminal or a CI log ends. */
static void print_rows(const Drift__PerfResult *result)
{
    struct table table =
        table_with("<<>>>>>>><", (const char *const[]){"status", "key", "size", "baseline us", "time us", "change",
                                                       "threshold", "samples", "efficiency", "slowest sample"});

    for (int failed = 0; failed <= 1; failed++) {
        for (size_t i = 0; i < result->n_rows; i++) {
            const Drift__PerfRow *row = result->rows[i];

            if (strcmp(row->status, "ok") != 0 && fails(result, row->status) == failed)
                add_result_row(&table, row, failed);
        }
    }
    print_table(&table);
}

static void print_problem(const Drift__PerfProblem *problem)
{
    say(TONE_ERROR, "%s: ", problem->problem);
    if (!problem->has_file_case)
        say_line(TONE_PLAIN, "no key is in both the results and the baseline");
    else
        say_line(TONE_PLAIN, "run %u of %.*s %s", problem->run, STR_ARG(bytes_str(problem->file)),
                 strcmp(problem->problem, "wrong") == 0 ? "found wrong values" : "crashed or hung");
}

void perf_text_print_result(const Drift__Job *job)
{
    const Drift__PerfResult *result = job->perf;
    const char *separator = ": ";

    if (!result)
        return;
    print_rows(result);
    say(TONE_BOLD, "%s key%s", COUNT_TEXT(result->n_rows), result->n_rows == 1 ? "" : "s");
    for (size_t i = 0; i < result->n_counts; i++) {
        if (!result->counts[i]->value)
            continue;
        say(TONE_PLAIN, "%s", separator);
        say(fails(result, result->counts[i]->key) ? TONE_ERROR : TONE_PLAIN, "%s %s",
            COUNT_TEXT(result->counts[i]->value), result->counts[i]->key);
        separator = ", ";
    }
    say_end();
    for (size_t i = 0; i < result->n_problems; i++)
        print_problem(result->problems[i]);
    for (size_t i = 0; job->summary && i < job->summary->n_remarks; i++)
        say_line(TONE_PLAIN, "%s", job->summary->remarks[i]);
    if (result->has_check_case)
        say_line(TONE_PLAIN, "Recorded as check %" PRIu64 ".", result->check);
}

static void add_verdict(struct table *table, const char *verdict)
{
    add_toned_cell(table, strcmp(verdict, "PASS") == 0 ? TONE_GOOD : TONE_ERROR, verdict);
}

static void add_check_row(struct table *table, const Drift__PerfHistoryCheck *check)
{
    struct buffer counts = {0}, hosts = {0};

    for (size_t i = 0; i < check->n_counts; i++) {
        if (check->counts[i]->value)
            buffer_printf(&counts, "%s%" PRIu64 " %s", counts.len ? ", " : "", check->counts[i]->value,
                          check->counts[i]->key);
    }
    for (size_t i = 0; i < MIN(check->n_hosts, HOSTS_SHOWN_MAX); i++)
        buffer_printf(&hosts, "%s%s", i ? ", " : "", check->hosts[i]);
    if (check->n_hosts > HOSTS_SHOWN_MAX)
        buffer_printf(&hosts, " and %zu more", check->n_hosts - HOSTS_SHOWN_MAX);
    ADD_CELL(table, "%" PRIu64, check->number);
    ADD_CELL(table, "%s", TIME_TEXT(check->time_ms));
    ADD_CELL(table, "%s", check->label);
    add_verdict(table, check->verdict);
    ADD_CELL_IF(table, check->accepted, "accepted");
    add_cell(table, take_text(&counts));
    add_cell(table, take_text(&hosts));
}

static const char *label_of(const Drift__PerfHistory *history, uint64_t number)
{
    uint64_t at = history->n_checks ? number - history->checks[0]->number : 0;

    return at < history->n_checks ? history->checks[at]->label : "";
}

static void print_streaks(const Drift__PerfHistory *history)
{
    struct table table =
        table_with("<>>><<", (const char *const[]){"key", "size", "baseline us", "time us", "since", "label"});
    size_t count = 0;

    for (size_t i = 0; i < history->n_trends; i++) {
        const Drift__PerfTrend *trend = history->trends[i];

        if (!trend->has_slower_since_case || !trend->key || !trend->n_times)
            continue;
        add_cell(&table, series_text(trend->key));
        add_cell(&table, size_text(trend->key->size));
        ADD_CELL_IF(&table, trend->has_baseline_case, "%.2f", trend->baseline);
        ADD_CELL(&table, "%.2f", trend->times[trend->n_times - 1]);
        ADD_CELL(&table, "check %" PRIu64, trend->slower_since);
        ADD_CELL(&table, "%s", label_of(history, trend->slower_since));
        count++;
    }
    say_line(TONE_BOLD, "%s", count ? "Slower now" : "No key is slower now.");
    print_table(&table);
}

void perf_text_print_history(const Drift__PerfHistory *history)
{
    struct table table =
        table_with("><<<<<<", (const char *const[]){"check", "time", "label", "verdict", "", "keys", "hosts"});

    say(TONE_BOLD, "%s: %s check%s", history->name, COUNT_TEXT(history->total), history->total == 1 ? "" : "s");
    if (history->n_checks < history->total)
        say(TONE_PLAIN, ", of which these are the latest %zu", history->n_checks);
    say_end();
    for (size_t i = 0; i < history->n_checks; i++)
        add_check_row(&table, history->checks[i]);
    print_table(&table);
    print_streaks(history);
}

void perf_text_print_names(const Drift__PerfHistory *list)
{
    struct table table = table_with("<><<", (const char *const[]){"history", "checks", "latest", "verdict"});

    for (size_t i = 0; i < list->n_histories; i++) {
        ADD_CELL(&table, "%s", list->histories[i]->name);
        ADD_CELL(&table, "%" PRIu64, list->histories[i]->checks);
        ADD_CELL(&table, "%s", TIME_TEXT(list->histories[i]->time_ms));
        add_verdict(&table, list->histories[i]->verdict);
    }
    if (!list->n_histories)
        say_line(TONE_PLAIN, "No histories. `drift perf-check --history NAME --record` begins one.");
    print_table(&table);
}

/* Times were decimal to begin with: 182.9 should not come back as 182.90000000000001. */
void perf_print_json(json_t *document)
{
    json_dumpf(document, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(DIGITS));
    putchar('\n');
    json_decref(document);
}

#include "client/perf_text.h"

#include <inttypes.h>

#include "client/format.h"
#include "client/table.h"

enum { HOSTS_SHOWN_MAX = 3 };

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
        buffer_printf(&text, ", %" PRIu64 " rank%s", key->ranks, plural(key->ranks));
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

static void add_result_row(struct text_table *table, const Drift__PerfRow *row, bool failed)
{
    Drift__PerfKey key = perf_row_key(row);

    table_add_toned(table, failed ? TONE_ERROR : TONE_PLAIN, row->status);
    table_add(table, series_text(&key));
    table_add(table, size_text(row->size));
    TABLE_ADD_IF(table, row->has_baseline_case, "%.2f", row->baseline);
    TABLE_ADD_IF(table, row->has_time_case, "%.2f", row->time);
    TABLE_ADD_IF(table, row->has_change_case, "%+.1f%%", row->change * 100);
    TABLE_ADD_IF(table, row->has_threshold_case, "%g%%", row->threshold * 100);
    TABLE_ADD(table, "%u + %u", row->baseline_samples, row->samples);
    TABLE_ADD_IF(table, row->has_efficiency_case, "%.2f", row->efficiency);
    TABLE_ADD_IF(table, row->has_slowest_file_case, "%.*s%s%s", STR_ARG(bytes_str(row->slowest_file)),
                 row->has_slowest_hosts_case ? " on " : "", row->has_slowest_hosts_case ? row->slowest_hosts : "");
}

/* The keys that fail come last, where a terminal or a CI log ends. */
static void print_rows(const Drift__PerfResult *result)
{
    struct text_table table =
        table_with("<<>>>>>>><", (const char *const[]){"status", "key", "size", "baseline us", "time us", "change",
                                                       "threshold", "samples", "efficiency", "slowest sample"});

    for (int failed = 0; failed <= 1; failed++) {
        for (size_t i = 0; i < result->n_rows; i++) {
            const Drift__PerfRow *row = result->rows[i];
            bool row_fails = row->has_fails_case ? row->fails : fails(result, row->status);

            if (strcmp(row->status, "ok") != 0 && row_fails == failed)
                add_result_row(&table, row, failed);
        }
    }
    table_print(&table);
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
    say(TONE_BOLD, "%s key%s", COUNT_TEXT(result->n_rows), plural(result->n_rows));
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

static void add_verdict(struct text_table *table, const char *verdict)
{
    table_add_toned(table, strcmp(verdict, "PASS") == 0 ? TONE_GOOD : TONE_ERROR, verdict);
}

static void add_check_row(struct text_table *table, const Drift__PerfHistoryCheck *check)
{
    struct buffer counts = {0}, hosts = {0};

    for (size_t i = 0; i < check->n_counts; i++) {
        if (check->counts[i]->value)
            buffer_printf(&counts, "%s%" PRIu64 " %s", counts.len ? ", " : "", check->counts[i]->value,
                          check->counts[i]->key);
    }
    for (size_t i = 0; i < check->n_problems; i++)
        buffer_printf(&counts, "%s%s", !counts.len ? "" : i ? ", " : "; ", check->problems[i]);
    for (size_t i = 0; i < MIN(check->n_hosts, HOSTS_SHOWN_MAX); i++)
        buffer_printf(&hosts, "%s%s", i ? ", " : "", check->hosts[i]);
    if (check->n_hosts > HOSTS_SHOWN_MAX)
        buffer_printf(&hosts, " and %zu more", check->n_hosts - HOSTS_SHOWN_MAX);
    TABLE_ADD(table, "%" PRIu64, check->number);
    TABLE_ADD(table, "%s", TIME_TEXT(check->time_ms));
    TABLE_ADD(table, "%s", check->label);
    add_verdict(table, check->verdict);
    TABLE_ADD_IF(table, check->accepted, "accepted");
    table_add(table, take_text(&counts));
    table_add(table, take_text(&hosts));
}

static const char *label_of(const Drift__PerfHistory *history, uint64_t number)
{
    uint64_t at = history->n_checks ? number - history->checks[0]->number : 0;

    return at < history->n_checks ? history->checks[at]->label : "";
}

static void print_streaks(const Drift__PerfHistory *history)
{
    struct text_table table =
        table_with("<>>><<", (const char *const[]){"key", "size", "baseline us", "time us", "since", "label"});
    size_t count = 0;

    for (size_t i = 0; i < history->n_trends; i++) {
        const Drift__PerfTrend *trend = history->trends[i];

        if (!trend->has_slower_since_case || !trend->key || !trend->n_times)
            continue;
        table_add(&table, series_text(trend->key));
        table_add(&table, size_text(trend->key->size));
        TABLE_ADD_IF(&table, trend->has_baseline_case, "%.2f", trend->baseline);
        TABLE_ADD(&table, "%.2f", trend->times[trend->n_times - 1]);
        TABLE_ADD(&table, "check %" PRIu64, trend->slower_since);
        TABLE_ADD(&table, "%s", label_of(history, trend->slower_since));
        count++;
    }
    say_line(TONE_BOLD, "%s", count ? "Slower now" : "No key is slower now.");
    table_print(&table);
}

void perf_text_print_history(const Drift__PerfHistory *history)
{
    struct text_table table =
        table_with("><<<<<<", (const char *const[]){"check", "time", "label", "verdict", "", "keys", "hosts"});

    say(TONE_BOLD, "%s: %s check%s", history->name, COUNT_TEXT(history->total), plural(history->total));
    if (history->n_checks < history->total)
        say(TONE_PLAIN, ", of which these are the latest %zu", history->n_checks);
    say_end();
    for (size_t i = 0; i < history->n_checks; i++)
        add_check_row(&table, history->checks[i]);
    table_print(&table);
    print_streaks(history);
}

void perf_text_print_names(const Drift__PerfHistory *list)
{
    struct text_table table = table_with("<><<", (const char *const[]){"history", "checks", "latest", "verdict"});

    for (size_t i = 0; i < list->n_histories; i++) {
        TABLE_ADD(&table, "%s", list->histories[i]->name);
        TABLE_ADD(&table, "%" PRIu64, list->histories[i]->checks);
        TABLE_ADD(&table, "%s", TIME_TEXT(list->histories[i]->time_ms));
        add_verdict(&table, list->histories[i]->verdict);
    }
    if (!list->n_histories)
        say_line(TONE_PLAIN, "No histories. `drift perf-check --history NAME --record` begins one.");
    table_print(&table);
}

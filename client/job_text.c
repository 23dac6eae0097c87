#include "client/job_text.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "client/diagnose_hint.h"
#include "client/format.h"
#include "client/output.h"
#include "proto/job_words.h"

enum { FINDINGS_SHOWN = 5, FILES_SHOWN = 8, UNITS_SHOWN = 16 };

bool job_has_findings(const Drift__Job *job, const char *level)
{
    if (!job->summary)
        return false;
    struct summary_counts counts = summary_count(job->summary);

    /* What was left out, such as a rank or an empty dump, is a finding but is not counted. */
    for (size_t i = 0; i < job->summary->n_findings; i++)
        *(strcmp(job->summary->findings[i]->verdict, "error") == 0 ? &counts.error : &counts.warning) += 1;
    return counts.error || (counts.warning && strcmp(level, "error") != 0) ||
           ((job_has_reservations(job) || counts.spelling_notes) && strcmp(level, "note") == 0);
}

static void begin_row(const char *label)
{
    say(TONE_DIM, "  %-10s", label);
}

static int64_t time_taken_ms(const Drift__Job *job)
{
    return job->started_ms ? (job->ended_ms ? job->ended_ms : clock_ms(CLOCK_REALTIME)) - job->started_ms : 0;
}

static void print_verdict(const Drift__Job *job)
{
    static const enum tone tones[] = {
        [STANDING_GOOD] = TONE_GOOD, [STANDING_WARNING] = TONE_WARNING, [STANDING_ERROR] = TONE_ERROR};
    struct buffer text = {0};
    enum standing standing = job_add_tally(&text, job);

    say(tones[standing], " %s", buffer_cstr(&text));
    buffer_free(&text);
}

static void print_headline(const Drift__Job *job)
{
    say(TONE_BOLD, "Job %" PRIu64 " (%s) ", job->id, job->kind);
    if (job->state == DRIFT__JOB_STATE__JOB_STATE_DONE)
        say(TONE_BOLD, "done in %s.", DURATION_TEXT(time_taken_ms(job)));
    else if (job->state == DRIFT__JOB_STATE__JOB_STATE_FAILED)
        say(TONE_ERROR, job->n_outputs ? "failed, and wrote only part of its result." : "failed.");
    else if (job->state == DRIFT__JOB_STATE__JOB_STATE_CANCELLED)
        say(TONE_BOLD, "was cancelled.");
    else if (job->state == DRIFT__JOB_STATE__JOB_STATE_RUNNING)
        say(TONE_BOLD, "is running%s: %u%% after %s.", job->waiting ? ", and waits" : "", job->progress,
            DURATION_TEXT(time_taken_ms(job)));
    else
        say(TONE_BOLD, "is queued, since %s.", TIME_TEXT(job->submitted_ms));
    if (job->summary && job->summary->counted[0])
        print_verdict(job);
    say_end();
}

static void print_counts(const Drift__Summary *summary)
{
    struct summary_counts counts = summary_count(summary);

    begin_row("Verdicts");
    say(TONE_PLAIN, "%s pass, ", COUNT_TEXT(counts.pass));
    say(counts.warning ? TONE_WARNING : TONE_PLAIN, "%s warning", COUNT_TEXT(counts.warning));
    say(TONE_PLAIN, ", ");
    say_line(counts.error ? TONE_ERROR : TONE_PLAIN, "%s error", COUNT_TEXT(counts.error));
    if (summary->n_notes) {
        begin_row("Notes");
        for (size_t i = 0; i < summary->n_notes; i++)
            say(TONE_PLAIN, "%s%s %s", i ? ", " : "", COUNT_TEXT(summary->notes[i]->value), summary->notes[i]->key);
        say_end();
    }
    if (summary->golden_only) {
        begin_row("Left out");
        say_line(TONE_PLAIN, "%s of the golden run's %s, which nothing in the target matches",
                 COUNT_TEXT(summary->golden_only), summary->counted);
    }
}

static void print_place(int64_t step, int64_t rank)
{
    if (step >= 0)
        say(TONE_DIM, "  step %" PRId64, step);
    if (rank >= 0)
        say(TONE_DIM, "%srank %" PRId64, step >= 0 ? ", " : "  ", rank);
}

static void print_findings(const Drift__Summary *summary)
{
    if (!summary->n_findings)
        return;
    say_end();
    say_line(TONE_BOLD, "First to fail");
    for (size_t i = 0; i < MIN(summary->n_findings, FINDINGS_SHOWN); i++) {
        const Drift__Finding *finding = summary->findings[i];

        say(strcmp(finding->verdict, "error") == 0 ? TONE_ERROR : TONE_WARNING, "  %-10s", finding->verdict);
        say(TONE_PLAIN, "%s", finding->name);
        print_place(finding->step, finding->rank);
        say_end();
        if (finding->reason[0])
            say_line(TONE_DIM, "  %-10s%s", "", finding->reason);
    }
}

static void print_summary(const Drift__Summary *summary)
{
    if (summary->counted[0])
        print_counts(summary);
    print_findings(summary);
    if (summary->n_remarks)
        say_end();
    for (size_t i = 0; i < summary->n_remarks; i++)
        say_line(TONE_PLAIN, "%s", summary->remarks[i]);
}

static void print_slurm(const Drift__Job *job)
{
    const Drift__SlurmStatus *slurm = job->slurm;

    if (!slurm || !slurm->n_job_ids)
        return;
    begin_row("Slurm");
    say(TONE_PLAIN, "job %" PRIu64 ": %u of %u task%s done", slurm->job_ids[0], slurm->tasks_done, slurm->tasks,
        plural(slurm->tasks));
    if (slurm->retries)
        say(TONE_PLAIN, ", %u tried again (last as job %" PRIu64 ")", slurm->retries,
            slurm->job_ids[slurm->n_job_ids - 1]);
    if (!job_state_has_ended(job->state))
        say(TONE_PLAIN, ", %u running%s%s", slurm->tasks_running, slurm->reason[0] ? "; waiting: " : "", slurm->reason);
    say_end();
}

static void print_message_count(const Drift__Job *job)
{
    if (!job->n_messages)
        return;
    begin_row("Messages");
    say(TONE_PLAIN, "%s on standard error", COUNT_TEXT(job->n_messages));
    if (job->messages_dropped)
        say(TONE_PLAIN, ", and %s more that were not kept", COUNT_TEXT(job->messages_dropped));
    say_end();
}

static void print_files(const Drift__Job *job)
{
    if (!job->n_outputs)
        return;
    say_end();
    say_line(TONE_BOLD, "Wrote %s file%s", COUNT_TEXT(job->n_outputs), plural(job->n_outputs));
    for (size_t i = 0; i < MIN(job->n_outputs, FILES_SHOWN); i++)
        say_line(TONE_PLAIN, "  %.*s", STR_ARG(bytes_str(job->outputs[i])));
    if (job->n_outputs > FILES_SHOWN)
        say_line(TONE_DIM, "  and %s more, which `drift status %" PRIu64 " --json` lists",
                 COUNT_TEXT(job->n_outputs - FILES_SHOWN), job->id);
}

static void print_active_units(const Drift__Job *job)
{
    size_t shown = 0;

    for (size_t i = 0; i < job->n_units && shown < UNITS_SHOWN; i++) {
        const Drift__Unit *unit = job->units[i];

        if (!unit->stage[0] || unit->progress == 100)
            continue;
        say(TONE_PLAIN, "  %3u%%  %-8s", unit->progress, unit->stage);
        print_place(unit->step, unit->rank);
        say_end();
        shown++;
    }
    if (job->stage[0])
        say_line(TONE_PLAIN, "  %s, over all ranks", job->stage);
}

void job_text_print(const Drift__Job *job)
{
    print_headline(job);
    print_slurm(job);
    print_message_count(job);
    if (job->summary)
        print_summary(job->summary);
    if (!job_state_has_ended(job->state))
        print_active_units(job);
    print_files(job);
    if (job->summary && summary_count(job->summary).total)
        diagnose_hint_print(job);
}

/* A kind's first path is its main input. */
static struct str main_input(const Drift__Job *job)
{
    const ProtobufCMessage *options = job_request_kind(job->request) ? job_request_options(job->request) : NULL;

    if (!options || options->descriptor->fields[0].type != PROTOBUF_C_TYPE_BYTES)
        return STR("");
    size_t count;
    const ProtobufCBinaryData *paths = message_field(options, &options->descriptor->fields[0], &count);
    return count ? bytes_str(paths[0]) : STR("");
}

void job_text_print_list(const Drift__JobList *list)
{
    if (!list->n_jobs) {
        say_line(TONE_PLAIN, "No jobs yet.");
        return;
    }
    bool with_users = false;
    for (size_t i = 0; i < list->n_jobs; i++)
        with_users |= list->jobs[i]->uid != geteuid();
    say_line(TONE_BOLD, "%6s  %s%-15s  %-9s  %4s  %-19s  %11s  %s", "ID", with_users ? "USER          " : "", "KIND",
             "STATE", "DONE", "SUBMITTED", "TIME", "INPUT");
    for (size_t i = 0; i < list->n_jobs; i++) {
        const Drift__Job *job = list->jobs[i];

        say(TONE_PLAIN, "%6" PRIu64 "  ", job->id);
        if (with_users)
            say(TONE_PLAIN, "%-12s  ", USER_TEXT(job->uid));
        say(TONE_PLAIN, "%-15s  ", job->kind);
        say(job->state == DRIFT__JOB_STATE__JOB_STATE_FAILED ? TONE_ERROR : TONE_PLAIN, "%-9s",
            job_state_name(job->state));
        say_line(TONE_PLAIN, "  %3u%%  %-19s  %11s  %.*s", job->progress, TIME_TEXT(job->submitted_ms),
                 job->started_ms ? DURATION_TEXT(time_taken_ms(job)) : "-", STR_ARG(main_input(job)));
    }
    if (list->more)
        say_line(TONE_DIM, "For older jobs: drift jobs --before %" PRIu64, list->jobs[list->n_jobs - 1]->id);
}

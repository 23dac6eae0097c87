#include "client/diagnosis_text.h"

#include <inttypes.h>

#include "client/format.h"
#include "client/job_text.h"
#include "client/output.h"
#include "proto/job_words.h"

enum { OTHER_SUSPECTS_SHOWN = 3 };

static void say_field(const char *label, const char *text)
{
    if (!text[0])
        return;
    say(TONE_DIM, "  %-8s", label);
    say_line(TONE_PLAIN, "%s", text);
}

static void say_suspect_name(const Drift__Suspect *suspect)
{
    say(TONE_BOLD, "%s", suspect->op);
    if (suspect->rank < 0)
        return;
    say(TONE_PLAIN, " (rank %" PRId64, suspect->rank);
    if (suspect->step >= 0)
        say(TONE_PLAIN, ", step %" PRId64, suspect->step);
    say(TONE_PLAIN, ")");
}

static void say_sameness(const char *what, const char *sameness)
{
    if (strcmp(sameness, "unknown") == 0)
        say(TONE_DIM, "%s: not compared.", what);
    else
        say(strcmp(sameness, "same") == 0 ? TONE_PLAIN : TONE_WARNING, "%s: %s.", what, sameness);
}

static void say_first_suspect(const Drift__Diagnosis *diagnosis)
{
    const Drift__Suspect *suspect = diagnosis->suspects[0];

    say_end();
    say(TONE_PLAIN, "First suspect: ");
    say_suspect_name(suspect);
    say_end();
    say_field("module", suspect->module);
    say_field("source", suspect->source);
    if (strcmp(suspect->source, suspect->golden_source) != 0)
        say_field("golden", suspect->golden_source);
    say_field("finding", suspect->reason);
    for (size_t i = 0; i < suspect->n_details; i++)
        say_field("", suspect->details[i]);
    say_field("extent", suspect->spread);
    if (diagnosis->inheriting_calls) {
        say(TONE_DIM, "  %-8s", "effect");
        say_line(TONE_PLAIN, "%s later call%s only inherit%s an error", COUNT_TEXT(diagnosis->inheriting_calls),
                 plural(diagnosis->inheriting_calls), diagnosis->inheriting_calls == 1 ? "s" : "");
    }
}

static void say_other_suspects(const Drift__Diagnosis *diagnosis)
{
    if (diagnosis->n_suspects < 2)
        return;
    say_end();
    say_line(TONE_PLAIN, "Other suspects, which may follow from the first:");
    for (size_t i = 1; i < diagnosis->n_suspects && i <= OTHER_SUSPECTS_SHOWN; i++) {
        say(TONE_PLAIN, "  ");
        say_suspect_name(diagnosis->suspects[i]);
        say_line(TONE_PLAIN, " %s", diagnosis->suspects[i]->reason);
    }
    if (diagnosis->n_suspects > OTHER_SUSPECTS_SHOWN + 1)
        say_line(TONE_DIM, "  and %zu more in --json", diagnosis->n_suspects - OTHER_SUSPECTS_SHOWN - 1);
}

/* Empties it. */
static void say_sentences(struct buffer *text)
{
    if (text->len)
        say_line(TONE_PLAIN, "%s", buffer_cstr(text));
    buffer_free(text);
}

static void say_missing(const Drift__Diagnosis *diagnosis)
{
    if (!diagnosis->n_missing)
        return;
    say_end();
    say_line(TONE_PLAIN, "What is missing:");
    for (size_t i = 0; i < diagnosis->n_missing; i++)
        say_line(TONE_PLAIN, "  %s", diagnosis->missing[i]);
}

static void say_settings(const Drift__Diagnosis *diagnosis)
{
    for (size_t i = 0; i < diagnosis->n_settings; i++) {
        const Drift__Setting *setting = diagnosis->settings[i];

        say(TONE_PLAIN, "%s%s is %s against %s", i ? "; " : "Settings that differ: ", setting->name,
            setting->target[0] ? setting->target : "unset", setting->golden[0] ? setting->golden : "unset");
    }
    if (diagnosis->n_settings)
        say_line(TONE_PLAIN, ".");
}

static void say_diagnosis(const Drift__Diagnosis *diagnosis, bool has_golden)
{
    struct buffer text = {0};

    say(diagnosis->n_suspects ? TONE_ERROR : diagnosis->n_missing ? TONE_WARNING : TONE_GOOD, "%s", diagnosis->verdict);
    say_line(TONE_PLAIN, ": %s.", diagnosis_meaning(diagnosis, has_golden));
    diagnosis_add_layouts(&text, diagnosis);
    say_sentences(&text);
    for (size_t i = 0; i < diagnosis->n_outcomes; i++)
        say_line(TONE_PLAIN, "%s", diagnosis->outcomes[i]);
    if (has_golden && (strcmp(diagnosis->weights, "unknown") != 0 || strcmp(diagnosis->batch, "unknown") != 0)) {
        say_sameness("Weights", diagnosis->weights);
        say_sameness(" Batch", diagnosis->batch);
        say_end();
    }
    say_settings(diagnosis);
    for (size_t i = 0; i < diagnosis->n_notes; i++)
        say_line(TONE_PLAIN, "%s", diagnosis->notes[i]);
    if (diagnosis->n_suspects)
        say_first_suspect(diagnosis);
    say_other_suspects(diagnosis);
    say_missing(diagnosis);
    if (diagnosis->n_missing && !diagnosis->calls)
        return;
    say_end();
    diagnosis_add_extent(&text, diagnosis, has_golden);
    say_sentences(&text);
    diagnosis_add_reach(&text, diagnosis, has_golden);
    say_sentences(&text);
    if (diagnosis->tensors_pattern[0]) {
        say_line(TONE_PLAIN, "To see its elements, record both runs again:");
        diagnosis_add_tensors_command(&text, diagnosis);
        say_line(TONE_BOLD, "  %s", buffer_cstr(&text));
        buffer_free(&text);
    }
    if (diagnosis->dumper_config[0]) {
        say_line(TONE_PLAIN,
                 "To see its elements, dump %s again with this config.json:", has_golden ? "both runs" : "the run");
        say_line(TONE_DIM, "  %s", diagnosis->dumper_config);
    }
}

void diagnosis_print(const Drift__Job *job)
{
    if (!job->diagnosis || !job->request || job->request->kind_case != DRIFT__JOB_REQUEST__KIND_DIAGNOSE) {
        job_text_print(job);
        return;
    }
    say_diagnosis(job->diagnosis, job->request->diagnose->golden_path.len > 0);
    for (size_t i = 0; job->summary && i < job->summary->n_remarks; i++)
        say_line(TONE_PLAIN, "%s", job->summary->remarks[i]);
    if (job->request->diagnose->html_path.len && job->n_outputs)
        say_line(TONE_PLAIN, "Wrote %.*s", STR_ARG(bytes_str(job->outputs[0])));
}

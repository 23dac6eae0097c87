#include "proto/job_words.h"

#include "base/count_text.h"
#include "base/json_text.h"
#include "base/percent.h"
#include "base/shell_word.h"
#include "proto/json.h"

struct summary_counts summary_count(const Drift__Summary *summary)
{
    struct summary_counts counts = {0};

    for (size_t i = 0; i < summary->n_verdicts; i++) {
        const Drift__Summary__VerdictsEntry *entry = summary->verdicts[i];
        bool passed = strcmp(entry->key, "pass") == 0, warned = strcmp(entry->key, "warning") == 0;

        *(passed ? &counts.pass : warned ? &counts.warning : &counts.error) += entry->value;
        counts.total += entry->value;
    }
    for (size_t i = 0; i < summary->n_notes; i++)
        *(strcmp(summary->notes[i]->key, "spelling-only") == 0 ? &counts.spelling_notes : &counts.notes) +=
            summary->notes[i]->value;
    return counts;
}

/* Its messages name what it left out. */
bool job_has_reservations(const Drift__Job *job)
{
    bool has_messages = job->messages_dropped > 0;

    for (size_t i = 0; i < job->n_messages; i++)
        has_messages |= !job->messages[i]->about_running;
    return summary_count(job->summary).notes || job->summary->golden_only || job->summary->n_findings || has_messages;
}

enum standing job_add_tally(struct buffer *out, const Drift__Job *job)
{
    struct summary_counts counts = summary_count(job->summary);
    const char *counted = job->summary->counted;

    if (counts.error || counts.warning) {
        buffer_printf(out, "%s in %s of %s %s.", counts.error ? "Errors" : "Warnings",
                      COUNT_TEXT(counts.error ? counts.error : counts.warning), COUNT_TEXT(counts.total), counted);
    } else if (!counts.total) {
        buffer_printf(out, "No %s were compared.", counted);
    } else if (job->state != DRIFT__JOB_STATE__JOB_STATE_DONE || job_has_reservations(job)) {
        buffer_printf(out, "No %s fail, but not everything was compared or found equal.", counted);
    } else {
        buffer_printf(out, "All %s %s pass.", COUNT_TEXT(counts.total), counted);
        return STANDING_GOOD;
    }
    return counts.error ? STANDING_ERROR : STANDING_WARNING;
}

static bool is_of_checkpoints(const Drift__Diagnosis *diagnosis)
{
    return strcmp(diagnosis->basis, "checkpoints") == 0;
}

const char *diagnosis_meaning(const Drift__Diagnosis *diagnosis, bool has_golden)
{
    const char *kind = diagnosis->n_suspects ? diagnosis->suspects[0]->kind : NULL;

    if (is_of_checkpoints(diagnosis))
        return kind                   ? "the tensors differ by more than a conversion"
               : diagnosis->n_missing ? "no tensor is surely wrong, but some may be"
                                      : "the tensors are the same, but for their conversion";
    if (diagnosis->n_missing)
        return has_golden ? "no call stands out, but the files do not show that the runs agree"
                          : "no call stands out, but the files do not show that the run is sound";
    if (!has_golden)
        return kind ? "the run is unsound" : "no NaN or infinity, and no replicas that differ";
    if (!kind)
        return diagnosis->xor_checksums ? "the runs have the same XOR checksums"
                                        : "the runs differ by no more than rounding";
    return strcmp(kind, "checksum") == 0  ? "the runs are not the same bit for bit"
           : strcmp(kind, "replica") == 0 ? "the target's replicas differ"
                                          : "the runs differ by more than rounding";
}

void diagnosis_add_layouts(struct buffer *out, const Drift__Diagnosis *diagnosis)
{
    if (diagnosis->target_layout[0] && strcmp(diagnosis->target_layout, diagnosis->golden_layout) != 0)
        buffer_printf(out, "Target: %s; golden: %s.", diagnosis->target_layout, diagnosis->golden_layout);
    else if (diagnosis->target_layout[0] && diagnosis->ranks > 1)
        buffer_printf(out, "Both runs: %s.", diagnosis->target_layout);
}

void diagnosis_add_extent(struct buffer *out, const Drift__Diagnosis *diagnosis, bool has_golden)
{
    if (is_of_checkpoints(diagnosis))
        buffer_printf(out, "Compared %s of %s tensors", COUNT_TEXT(diagnosis->compared_calls),
                      COUNT_TEXT(diagnosis->calls));
    else
        buffer_printf(out, "%s the %s of %s of %s calls, in %u step%s on %u rank%s",
                      has_golden ? "Compared" : "Checked", diagnosis->basis, COUNT_TEXT(diagnosis->compared_calls),
                      COUNT_TEXT(diagnosis->calls), diagnosis->steps, plural(diagnosis->steps), diagnosis->ranks,
                      plural(diagnosis->ranks));
    if (diagnosis->accepted_calls)
        buffer_printf(out, "; the accept file excused %s", COUNT_TEXT(diagnosis->accepted_calls));
    buffer_printf(out, ".");
}

void diagnosis_add_reach(struct buffer *out, const Drift__Diagnosis *diagnosis, bool has_golden)
{
    if (diagnosis->n_suspects || diagnosis->n_missing)
        return;
    if (!has_golden)
        buffer_printf(out, "%s%s tensor%s had a replica on another rank. A golden run (-gp) would show much more.",
                      diagnosis->n_kernels ? "Every kernel that was checked is right to within rounding. " : "",
                      COUNT_TEXT(diagnosis->replicated_tensors), plural(diagnosis->replicated_tensors));
    else if (is_of_checkpoints(diagnosis) && diagnosis->sensitivity > 0)
        buffer_printf(out, "Activations were allowed %s for rounding.", PERCENT_TEXT(diagnosis->sensitivity));
    else if (is_of_checkpoints(diagnosis))
        buffer_printf(out, "A single wrong element would have been seen.");
    else if (diagnosis->xor_checksums)
        buffer_printf(out, "An XOR cannot see changes that come in pairs, such as a tensor's flipped sign or elements "
                           "that have swapped places. summary_mode md5 can.");
    else if (strcmp(diagnosis->basis, "checksums") == 0)
        buffer_printf(out, "Checksums would have shown a single wrong bit.");
    else if (diagnosis->sensitivity > 0 && strcmp(diagnosis->basis, "sketches") == 0)
        buffer_printf(out,
                      "An error above %s would have been seen at nine modules in ten, and so would a misplaced token.",
                      PERCENT_TEXT(diagnosis->sensitivity));
    else if (diagnosis->sensitivity > 0)
        buffer_printf(out, "An error of scale above %s would have been seen at nine calls in ten.%s",
                      PERCENT_TEXT(diagnosis->sensitivity),
                      strcmp(diagnosis->basis, "tensors") == 0
                          ? ""
                          : " A tensor dump would also show misplaced or single wrong elements.");
}

void diagnosis_add_tensors_command(struct buffer *out, const Drift__Diagnosis *diagnosis)
{
    if (!diagnosis->tensors_pattern[0] || !diagnosis->n_suspects)
        return;
    buffer_printf(out, "drift record -o DIR --steps %jd --tensors", (intmax_t)MAX(diagnosis->suspects[0]->step, 0));
    shell_word_add(out, str_from(diagnosis->tensors_pattern));
    buffer_printf(out, " -- COMMAND");
}

static void move_text(json_t *words, const char *key, struct buffer *text)
{
    json_object_set_new(words, key, json_text(buffer_str(text)));
    buffer_free(text);
}

json_t *job_words_to_json(const Drift__Job *job)
{
    static const char *const standings[] = {
        [STANDING_GOOD] = "good", [STANDING_WARNING] = "warning", [STANDING_ERROR] = "error"};
    json_t *words = json_object();
    struct buffer text = {0};

    if (job->summary && job->summary->counted[0]) {
        json_object_set_new(words, "standing", json_string(standings[job_add_tally(&text, job)]));
        move_text(words, "tally", &text);
    }
    if (!job->diagnosis || !job->request || job->request->kind_case != DRIFT__JOB_REQUEST__KIND_DIAGNOSE)
        return words;
    bool has_golden = job->request->diagnose->golden_path.len > 0;
    json_object_set_new(words, "meaning", json_string(diagnosis_meaning(job->diagnosis, has_golden)));
    diagnosis_add_layouts(&text, job->diagnosis);
    move_text(words, "layouts", &text);
    diagnosis_add_extent(&text, job->diagnosis, has_golden);
    move_text(words, "extent", &text);
    diagnosis_add_reach(&text, job->diagnosis, has_golden);
    move_text(words, "reach", &text);
    diagnosis_add_tensors_command(&text, job->diagnosis);
    move_text(words, "tensors_command", &text);
    return words;
}

json_t *job_to_worded_json(const Drift__Job *job)
{
    json_t *json = message_to_json(&job->base);

    json_object_set_new(json, "words", job_words_to_json(job));
    return json;
}

#include "engine/diagnose/diagnose.h"
#include "runner/kinds.h"
#include "runner/layout_flags.h"
#include "runner/result.h"
#include "runner/survey_output.h"

static char **result_strings(struct arena *arena, const char *const *texts, size_t count)
{
    char **strings = ARENA_ARRAY(arena, char *, count + 1);

    for (size_t i = 0; i < count; i++)
        strings[i] = result_string(arena, texts[i]);
    return strings;
}

static Drift__Suspect *describe_suspect(struct arena *arena, const struct diagnosed_suspect *suspect)
{
    Drift__Suspect *message = ARENA_NEW(arena, Drift__Suspect);

    drift__suspect__init(message);
    message->op = result_string(arena, suspect->op);
    message->rank = suspect->unit.rank;
    message->step = suspect->unit.step;
    message->reason = result_string(arena, suspect->reason);
    message->kind = result_string(arena, suspect->kind);
    message->golden_op = result_string(arena, suspect->golden_op);
    message->module = result_string(arena, suspect->module);
    message->source = result_string(arena, suspect->source);
    message->golden_source = result_string(arena, suspect->golden_source);
    message->position = suspect->position;
    message->error = suspect->error;
    message->noise = suspect->noise;
    message->n_details = suspect->detail_count;
    message->details = result_strings(arena, suspect->details, suspect->detail_count);
    message->calls = suspect->calls;
    message->n_ranks = suspect->rank_count;
    message->ranks = suspect->ranks;
    message->spread = result_string(arena, suspect->spread);
    return message;
}

static Drift__Diagnosis *describe(struct arena *arena, const struct diagnosis *diagnosis)
{
    Drift__Diagnosis *message = ARENA_NEW(arena, Drift__Diagnosis);

    drift__diagnosis__init(message);
    message->verdict = result_string(arena, diagnosis_verdict(diagnosis));
    message->n_suspects = diagnosis->suspect_count;
    message->suspects = ARENA_ARRAY(arena, Drift__Suspect *, diagnosis->suspect_count + 1);
    for (size_t i = 0; i < diagnosis->suspect_count; i++)
        message->suspects[i] = describe_suspect(arena, &diagnosis->suspects[i]);
    message->weights = result_string(arena, diagnosis->weights);
    message->batch = result_string(arena, diagnosis->batch);
    message->n_notes = diagnosis->note_count;
    message->notes = result_strings(arena, diagnosis->notes, diagnosis->note_count);
    message->basis = result_string(arena, diagnosis->basis);
    message->steps = diagnosis->steps;
    message->ranks = diagnosis->ranks;
    message->calls = diagnosis->calls;
    message->compared_calls = diagnosis->compared_calls;
    message->inheriting_calls = diagnosis->inheriting_calls;
    message->accepted_calls = diagnosis->accepted_calls;
    message->replicated_tensors = diagnosis->replicated_tensors;
    message->sensitivity = diagnosis->sensitivity;
    message->result_error = diagnosis->result_error;
    message->gradient_error = diagnosis->gradient_error;
    message->dumper_config = result_string(arena, diagnosis->dumper_config);
    message->n_missing = diagnosis->missing_count;
    message->missing = result_strings(arena, diagnosis->missing, diagnosis->missing_count);
    message->xor_checksums = diagnosis->has_xor && strcmp(diagnosis->basis, "checksums") == 0;
    return message;
}

static bool run(const struct job_call *call, struct error *err)
{
    const Drift__Diagnose *request = call->request->diagnose;
    struct diagnose_options options = {
        .target = job_path(call, request->target_path),
        .golden = job_path(call, request->golden_path),
        .noise = job_path(call, request->noise_path),
        .accept = job_path(call, request->accept_path),
        .data_mapping = job_mapping(call, request->data_mapping),
        .cell_mapping = job_mapping(call, request->cell_mapping),
        .api_mapping = job_mapping(call, request->api_mapping),
        .layer_mapping = job_mapping(call, request->layer_mapping),
        .follow = request->follow,
        .layouts = job_layout_flags(request->layouts),
    };
    struct diagnosis diagnosis = {0};
    struct survey_output output;
    bool needs_golden =
        options.noise || options.data_mapping || options.cell_mapping || options.api_mapping || options.layer_mapping;

    if (!job_require(options.target, "target_path", err) ||
        (needs_golden && !job_require(options.golden, "golden_path", err)))
        return false;
    bool ok = survey_output_begin(&output, call, &options.sink, err) &&
              diagnose_run(&options, call->env, call->arena, &diagnosis, err);
    if (ok || diagnosis.suspect_count)
        call->result->diagnosis = describe(call->arena, &diagnosis);
    return survey_output_end(&output, call, &diagnosis, ok ? "" : err->text, err) && ok;
}

static const char *stays_local(const Drift__JobRequest *request)
{
    const Drift__Diagnose *diagnose = request->diagnose;

    return diagnose->follow ? "--follow" : diagnose->html_path.len || diagnose->survey ? "--html" : NULL;
}

const struct job_kind diagnose_job = {
    .id = DRIFT__JOB_REQUEST__KIND_DIAGNOSE,
    .reports_ranks = true,
    .output = survey_output_folder,
    .run = run,
    .stays_local = stays_local,
};

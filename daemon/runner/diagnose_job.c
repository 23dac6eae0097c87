#include "engine/diagnose/diagnose.h"
#include "runner/job_call.h"
#include "runner/kept.h"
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
    Drift__Suspect *message = message_new(&drift__suspect__descriptor, arena);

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
    message->tokens_per_error = token_bin_size(suspect->token_count);
    message->token_errors = ARENA_ARRAY(arena, double, TOKEN_BINS);
    for (; message->n_token_errors * message->tokens_per_error < suspect->token_count; message->n_token_errors++)
        message->token_errors[message->n_token_errors] = suspect->token_errors[message->n_token_errors];
    return message;
}

static void describe_recorded(struct arena *arena, const struct diagnosis *diagnosis, Drift__Diagnosis *message)
{
    message->tensors_pattern = result_string(arena, diagnosis->tensors_pattern ? diagnosis->tensors_pattern : "");
    message->settings = ARENA_ARRAY(arena, Drift__Setting *, message->n_settings = diagnosis->setting_count);
    for (size_t i = 0; i < diagnosis->setting_count; i++) {
        Drift__Setting *setting = message->settings[i] = message_new(&drift__setting__descriptor, arena);

        setting->name = result_string(arena, diagnosis->settings[i].name);
        setting->target = result_string(arena, diagnosis->settings[i].target);
        setting->golden = result_string(arena, diagnosis->settings[i].golden);
    }
    message->kernels = ARENA_ARRAY(arena, Drift__KernelError *, message->n_kernels = diagnosis->kernel_count);
    for (size_t i = 0; i < diagnosis->kernel_count; i++) {
        const struct kernel_error *own = &diagnosis->kernels[i];
        Drift__KernelError *kernel = message->kernels[i] = message_new(&drift__kernel_error__descriptor, arena);

        kernel->op = result_string(arena, own->op);
        kernel->dtype = result_string(arena, dtypes[own->dtype].name);
        kernel->calls = own->calls;
        kernel->error = own->error;
        kernel->bias = own->bias;
        kernel->roundoff = dtypes[own->dtype].roundoff;
    }
}

static Drift__Diagnosis *describe(struct arena *arena, const struct diagnosis *diagnosis)
{
    Drift__Diagnosis *message = message_new(&drift__diagnosis__descriptor, arena);

    message->verdict = result_string(arena, diagnosis_verdict(diagnosis));
    message->n_suspects = diagnosis->suspect_count;
    message->suspects = ARENA_ARRAY(arena, Drift__Suspect *, diagnosis->suspect_count + 1);
    for (size_t i = 0; i < diagnosis->suspect_count; i++)
        message->suspects[i] = describe_suspect(arena, &diagnosis->suspects[i]);
    message->weights = result_string(arena, diagnosis->weights);
    message->batch = result_string(arena, diagnosis->batch);
    message->n_notes = diagnosis->note_count;
    message->notes = result_strings(arena, diagnosis->notes, diagnosis->note_count);
    message->n_outcomes = diagnosis->outcome_count;
    message->outcomes = result_strings(arena, diagnosis->outcomes, diagnosis->outcome_count);
    message->target_layout = result_string(arena, diagnosis->layouts[SIDE_TARGET]);
    message->golden_layout = result_string(arena, diagnosis->layouts[SIDE_GOLDEN]);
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
    describe_recorded(arena, diagnosis, message);
    return message;
}

static bool run(const struct job_call *call, struct error *err)
{
    struct diagnose_options options = {0};
    struct diagnosis diagnosis = {0};
    struct survey_output output;

    if (!kept_check_inputs(call, err))
        return false;
    job_fill_options(call, &options);
    bool ok = survey_output_begin(&output, call, &options.sink, err) &&
              diagnose_run(&options, call->env, call->arena, &diagnosis, err);
    if (!kept_check_inputs(call, err))
        ok = false;
    else if (ok || diagnosis.suspect_count)
        call->result->diagnosis = describe(call->arena, &diagnosis);
    return survey_output_end(&output, call, &diagnosis, ok ? "" : err->text, err) && ok;
}

const struct job_handler diagnose_job = {&diagnose_kind, .run = run, .output_folder = survey_output_folder};

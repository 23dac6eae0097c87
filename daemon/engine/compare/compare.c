#include "engine/compare/compare.h"

#include <stdlib.h>

#include "engine/compare/checkpoint_table.h"
#include "engine/compare/first_diff.h"
#include "engine/compare/table.h"
#include "engine/formats/compare_input.h"

enum { ADVICE_SHOWN_MAX = 8 };

static bool read_input_file(struct compare_job *job, struct arena *arena, struct error *err)
{
    struct compare_input input = {.path = job->options.input};

    if (!compare_input_read(arena, job->env, &input, err))
        return false;
    job->options.target = input.target;
    job->options.golden = input.golden;
    job->options.tensor_log |= input.tensor_log;
    job->stack_path = input.stack_path;
    return true;
}

static bool load_policy(struct compare_job *job, struct arena *arena, struct error *err)
{
    const struct compare_options *options = &job->options;
    const char *paths[] = {options->api_mapping, options->cell_mapping, options->layer_mapping, options->data_mapping};
    struct pair_policy *policy = &job->policy;

    *policy = (struct pair_policy){PAIR_BY_TURN, options->consistent_check, .looks_through_modules = true,
                                   .refuses_unlike_dtypes = true};
    if (options->consistent_check != BACKEND_NONE) {
        if (options->fuzzy_match || paths[0] || paths[1] || paths[2] || paths[3])
            env_warn(job->env, "-fm, -dm, -cm, -am and -lm have no effect with --consistent_check");
        memset(paths, 0, sizeof paths);
        policy->method = PAIR_WITH_INFERENCE;
    }
    return mapping_load(&policy->mapping, arena, paths, job->env, err);
}

/* Recordings count every view and cast, so their calls' numbers are out of step after the least change. */
static void choose_method(struct compare_job *job)
{
    struct pair_policy *policy = &job->policy;
    bool names_calls = mapping_is(policy->mapping, MAPPING_LAYER) || mapping_is(policy->mapping, MAPPING_DATA);

    if ((job->options.fuzzy_match || job->plan.has_recordings) && job->options.consistent_check == BACKEND_NONE)
        policy->method = names_calls ? PAIR_BY_LABEL : PAIR_BY_STRUCTURE;
}

static bool check_options(const struct compare_job *job, struct error *err)
{
    const struct compare_options *options = &job->options;
    const char *refusal =
        options->consistent_check != BACKEND_NONE
            ? "--consistent_check: drift diagnose holds a recording of training against one of inference"
        : options->tensor_log ? "-tensor_log: its tables are made from sketches, and read no tensor files"
        : job->stack_path && options->stack_mode ? "stack_path: it has its own stacks"
                                                 : NULL;

    if (job->plan.has_checkpoints && (options->diff_analyze || options->consistent_check != BACKEND_NONE))
        return error_set(err, "-da and --consistent_check follow calls, which a checkpoint does not have");
    return !job->plan.has_recordings || !refusal ||
           error_set(err, "%s is a recording, which takes no %s", options->target, refusal);
}

static bool compare_unit(void *context, const struct open_unit *open, struct error *err)
{
    struct compare_job *job = context;
    struct compared_pair pair;

    if (job->plan.has_checkpoints)
        return checkpoint_table_write(job, open, err);
    if (!compared_pair_load(&pair, job, open, err))
        return false;
    if (!pair.pairing.calls)
        return true;
    if (pair.judging.mode == MODE_MD5 && pair.dumps[SIDE_TARGET]->checksum_kind == CHECKSUM_XOR)
        job->compares_xors = true;
    return job->search ? first_diff_add(&pair, err) : table_write(&pair, &job->advice[open->unit->index], err);
}

static void pass_unit(void *context, const struct unit *unit, struct part *part)
{
    struct compare_job *job = context;

    part_text(part, &job->advice[unit->index]);
    if (job->search)
        origin_search_pass(job->search, unit->index, part);
}

static bool pass_shared(void *context, struct part *part, struct error *err)
{
    struct compare_job *job = context;

    (void)err;
    mapping_pass(job->policy.mapping, part);
    if (part_number(part, job->compares_xors))
        job->compares_xors = true;
    return true;
}

static void show_advice(const struct compare_job *job)
{
    struct summary *summary = &job->env->summary;
    size_t count = 0;

    for (size_t i = 0; i < job->plan.count; i++) {
        const char *text = job->advice[i];
        if (!text || ++count > ADVICE_SHOWN_MAX)
            continue;
        for (const char *end; (end = strchr(text, '\n')); text = end + 1)
            summary_remark(summary, "%s%.*s", job->plan.units[i].label, (int)(end - text), text);
    }
    if (count > ADVICE_SHOWN_MAX)
        summary_remark(summary, "The advice for %zu more ranks is in their advisor files.", count - ADVICE_SHOWN_MAX);
}

static bool conclude(const struct compare_job *job, struct error *err)
{
    struct job_env *env = job->env;

    env->summary.counted = job->search ? "ops" : "rows";
    plan_report_gaps(&job->plan, env, job->options.target);
    show_advice(job);
    mapping_warn_unused(job->policy.mapping, env);
    if (job->search && !first_diff_conclude(job->search, env, plan_check(&job->plan, "compared", err), err))
        return false;
    if (job->compares_xors)
        summary_remark_on_xors(&env->summary);
    return staging_publish(env->staging, err) && plan_check(&job->plan, "compared", err);
}

static bool compare_units(struct compare_job *job, struct arena *arena, struct error *err)
{
    struct origin_search search = origin_search_create(arena, &job->plan);
    const struct unit_task task = {job, compare_unit, pass_unit, pass_shared, false};

    choose_method(job);
    job->search = first_diff_applies(job) ? &search : NULL;
    job->advice = ARENA_ARRAY(arena, char *, job->plan.count);
    plan_declare(&job->plan, job->env);
    bool ok = plan_execute(&job->plan, job->env, &task, err) && conclude(job, err);
    job->search = NULL;
    origin_search_fini(&search);
    for (size_t i = 0; i < job->plan.count; i++)
        free(job->advice[i]);
    return ok;
}

bool compare_run(const struct compare_options *options, struct job_env *env, struct error *err)
{
    struct arena arena = {0};
    struct compare_job job = {.env = env, .options = *options};

    job.options.xlsx |= options->input || options->highlight;
    bool ok = (!options->input || read_input_file(&job, &arena, err)) && load_policy(&job, &arena, err) &&
              plan_build(&job.plan, &arena, env,
                         &(struct plan_request){.paths = {job.options.target, job.options.golden},
                                                .search = LAYOUTS_WARN,
                                                .takes_checkpoints = true},
                         err) &&
              check_options(&job, err) && env_open_output(env, options->output, 0666, err) &&
              compare_units(&job, &arena, err);
    plan_fini(&job.plan);
    arena_free(&arena);
    return ok;
}

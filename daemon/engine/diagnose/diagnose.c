#include "engine/diagnose/diagnose.h"

#include <assert.h>

#include "engine/diagnose/accept.h"
#include "engine/diagnose/checkpoint/diagnose.h"
#include "engine/diagnose/conclude.h"
#include "engine/diagnose/follow.h"
#include "engine/diagnose/units.h"
#include "engine/formats/format.h"
#include "engine/pair/mapping/mapping.h"
#include "engine/tensor/metrics.h"

static bool diagnose_all(const struct diagnose_job *job, struct arena *scratch, struct arena *arena,
                         struct diagnosis *diagnosis, struct error *err)
{
    const struct diagnose_options *options = job->options;
    struct diagnosed_units units = {0};

    if (format_of_input(options->target)->is_checkpoint)
        return diagnose_checkpoints(job, arena, diagnosis, err);
    bool ok = units_plan(&units, scratch, job, (const char *[]){options->target, options->golden, options->noise}, err);

    if (ok) {
        units_declare(&units, job->env);
        ok = units_diagnose(&units, job, err);
    }
    if (ok) {
        env_progress(job->env, LAST_PASS, "order", 0);
        ok = units_conclude(&units, job, arena, diagnosis, err);
    }
    units_fini(&units);
    return ok;
}

bool diagnose_run(const struct diagnose_options *options, struct job_env *env, struct arena *arena,
                  struct diagnosis *diagnosis, struct error *err)
{
    struct arena scratch = {0};
    struct meter meter;
    struct diagnose_job job = {options, env, .meter = &meter};
    const char *mappings[] = {options->api_mapping, options->cell_mapping, options->layer_mapping,
                              options->data_mapping};

    *diagnosis = (struct diagnosis){.has_golden = options->golden != NULL};
    assert(!options->follow || !env->split);
    meter_init(&meter, env->parallel);
    bool ok = mapping_load(&job.mapping, &scratch, mappings, env, err) &&
              (!options->accept || (job.accept = accept_list_load(&scratch, options->accept, err))) &&
              (options->follow ? diagnose_follow(&job, arena, diagnosis, err)
                               : diagnose_all(&job, &scratch, arena, diagnosis, err));
    if (ok || diagnosis->suspect_count)
        diagnosis_summarise(diagnosis, &env->summary);
    if (ok && !options->follow)
        accept_list_warn_unused(job.accept, env);
    mapping_warn_unused(job.mapping, env);
    meter_fini(&meter);
    arena_free(&scratch);
    return ok;
}

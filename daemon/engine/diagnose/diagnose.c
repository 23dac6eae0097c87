#include "engine/diagnose/diagnose.h"

#include "engine/diagnose/accept.h"
#include "engine/diagnose/conclude.h"
#include "engine/diagnose/units.h"

bool diagnose_run(const struct diagnose_options *options, struct run *run, struct arena *arena,
                  struct diagnosis *diagnosis, struct error *err)
{
    struct arena scratch = {0};
    struct diagnose_job job;
    struct diagnosed_units units = {0};

    *diagnosis = (struct diagnosis){.has_golden = options->golden != NULL};
    bool ok =
        diagnose_job_init(&job, &scratch, options, run, err) &&
        units_plan(&units, &scratch, run, (struct run_paths){options->target, options->golden, options->noise}, err);
    if (ok) {
        units_declare(&units, run);
        ok = units_diagnose(&units, &job, err);
    }
    if (ok) {
        run_progress(run, RUN_LAST_PASS, "order", 0);
        diagnosis_conclude(diagnosis, arena, units.records, units.count, job.accept);
        diagnosis_summarise(diagnosis, &run->summary);
        ok = units_check(&units, diagnosis, err);
    }
    if (ok)
        accept_list_warn_unused(job.accept, run);
    units_fini(&units);
    diagnose_job_fini(&job);
    arena_free(&scratch);
    return ok;
}

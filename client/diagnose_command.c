#include "client/diagnosis_text.h"
#include "client/job_command.h"
#include "proto/json.h"

static const struct flag flags[] = {
    {"-tp", "--target_path", "PATH", "the run under test: a folder of steps, of ranks, or of one rank", "target_path",
     .required = true},
    {"-gp", "--golden_path", "PATH", "the run to trust; without it, look for NaN and for unequal replicas",
     .field = "golden_path"},
    {NULL, "--noise", "DIR", "a second healthy run, whose differences from the golden run are noise",
     .field = "noise_path"},
    {NULL, "--accept", "FILE", "a YAML list of known differences", .field = "accept_path"},
    CLUSTER_FLAG,
    {0},
};

static bool check(const struct arguments *arguments, struct error *err)
{
    const char *golden = argument(arguments, "--golden_path");

    /* An unset shell variable must not turn a comparison into a check of one run. */
    if (golden && !golden[0])
        return error_set(err, "-gp/--golden_path is empty");
    return golden || !argument(arguments, "--noise") || error_set(err, "--noise needs -gp/--golden_path");
}

static bool has_findings(const Drift__Job *job, const char *fail_on)
{
    (void)fail_on;
    return job->diagnosis && job->diagnosis->n_suspects;
}

/* The diagnosis is the document, and the job's own keys follow it. */
static json_t *to_json(const Drift__Job *job)
{
    json_t *rest = message_to_json(&job->base);

    if (!job->diagnosis)
        return rest;
    json_t *document = json_incref(json_object_get(rest, "diagnosis"));
    json_object_del(rest, "diagnosis");
    json_object_update_missing_new(document, rest);
    return document;
}

const struct command diagnose_command = {
    .name = "diagnose",
    .synopsis = "-tp PATH [-gp PATH] [FLAGS]",
    .purpose = "Tell a bug from rounding, and name the call at fault",
    .examples = "  drift diagnose -tp npu_dump -gp gpu_dump\n"
                "  drift diagnose -tp new -gp baseline --accept known.yaml --json\n"
                "  drift diagnose -tp run\n",
    .flags = flags,
    .shared_flags = job_flags,
    .check = check,
    .run = job_command_run,
    .print_result = diagnosis_print,
    .has_findings = has_findings,
    .to_json = to_json,
};

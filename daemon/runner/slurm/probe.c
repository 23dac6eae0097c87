#include "runner/slurm/probe.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/map.h"
#include "base/scan.h"
#include "engine/formats/cluster/cluster_file.h"
#include "engine/topo/probe.h"
#include "runner/slurm/commands.h"
#include "runner/slurm/node_reports.h"

enum { NODES_MAX = 1 << 16, LAUNCH_LIMIT_MS = 120000 };

static void keep_warning(void *context, enum message_level level, const char *text)
{
    struct node_report *report = context;

    (void)level;
    VECTOR_PUSH(report->warnings, xstrdup(text));
}

int slurm_probe_node_main(const char *limit_ms)
{
    struct node_report report = {.name = xstrdup(slurm_node_name())};
    uint64_t limit = 0;
    struct buffer out = {0};
    struct job_env env;

    str_to_u64(str_from(limit_ms), &limit);
    env_init(&env, NULL, (struct job_observer){.context = &report, .message = keep_warning}, "probe");
    captures_take(&report.captures, (int)MIN(limit, INT_MAX), &env);
    node_report_print(&out, &report, slurm_number("SLURM_NODEID", 0));
    bool ok = file_write_all(STDOUT_FILENO, out.data, out.len);
    buffer_free(&out);
    env_fini(&env);
    node_report_fini(&report);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* The step shares the job's resources, so it starts beside a training run.
 */
static bool run_step(struct arena *arena, size_t nodes, int limit_ms, struct buffer *output, struct error *err)
{
    const char *program = slurm_own_program(arena, err);
    const char *const command[] = {
        "srun",
        arena_printf(arena, "--jobid=%s", getenv("SLURM_JOB_ID")).data,
        arena_printf(arena, "--nodes=%zu", nodes).data,
        arena_printf(arena, "--ntasks=%zu", nodes).data,
        "--ntasks-per-node=1",
        "--overlap",
        "--mpi=none",
        "--chdir=/",
        "--job-name=drift-probe",
        program,
        PROBE_FLAG,
        arena_printf(arena, "%d", limit_ms).data,
        NULL,
    };

    /* They would narrow the step to the share of one of the job's own tasks. And srun talks to the nodes, which take no
     * token. */
    slurm_prepare_environment(NULL);
    return program && slurm_command(command, (int)MIN((int64_t)limit_ms * CAPTURE_COUNT + LAUNCH_LIMIT_MS, INT_MAX),
                                    "every node of the allocation must be up, and able to run driftd", output, err);
}

static struct str host_of(const struct node_report *report)
{
    struct str text = buffer_str(&report->captures.texts[CAPTURE_HOST]);

    return scan_word(&text);
}

/* Nodes in containers, or emulated ones, may all call themselves the same. */
static void name_hosts_apart(struct arena *arena, struct node_report *reports, size_t count)
{
    struct map hosts;

    map_init(&hosts, arena, count);
    for (size_t i = 0; i < count; i++)
        map_put_copy(&hosts, host_of(&reports[i]), NULL);
    for (size_t i = 0; hosts.count < count && i < count; i++) {
        struct buffer *host = &reports[i].captures.texts[CAPTURE_HOST];
        struct str address = arena_str(arena, buffer_str(host));

        scan_word(&address);
        host->len = 0;
        buffer_printf(host, "%s%.*s", reports[i].name, STR_ARG(address));
    }
}

struct node_voice {
    struct job_env *env;
    const char *name;
};

static void warn_for_node(void *context, enum message_level level, const char *text)
{
    const struct node_voice *voice = context;

    env_message(voice->env, level, "%s: %s", voice->name, text);
}

static bool describe_node(struct buffer *out, struct node_report *report, struct job_env *env, struct error *err)
{
    struct job_env own;

    env_init(&own, NULL,
             (struct job_observer){.context = &(struct node_voice){env, report->name}, .message = warn_for_node},
             env->tag);
    for (size_t i = 0; i < report->warnings.count; i++)
        env_warn(&own, "%s", report->warnings.items[i]);
    bool ok = probe_write_node(out, &report->captures, &own, err) || error_prefix(err, "%s", report->name);
    env_fini(&own);
    return ok;
}

bool slurm_probe(struct buffer *out, const struct slurm_probe_options *options, struct job_env *env, struct error *err)
{
    size_t count = slurm_number("SLURM_JOB_NUM_NODES", 0);

    if (!slurm_number("SLURM_JOB_ID", 0) || !count)
        return error_set(err, "--slurm describes the allocation that it runs in, and there is none; put it in a batch "
                              "script, or after `salloc --nodes=N --exclusive --gpus-per-node=N`");
    if (count > NODES_MAX)
        return error_set(err, "the allocation is over the limit of %d nodes", NODES_MAX);
    struct arena arena = {0};
    struct node_report *reports = ARENA_ARRAY(&arena, struct node_report, count);
    struct buffer output = {0}, *files = ARENA_ARRAY(&arena, struct buffer, count);
    const char **names = ARENA_ARRAY(&arena, const char *, count);
    bool ok = run_step(&arena, count, options->limit_ms, &output, err) &&
              node_reports_parse(buffer_str(&output), reports, count, err);

    if (ok)
        name_hosts_apart(&arena, reports, count);
    for (size_t i = 0; ok && options->save && i < count; i++)
        ok = captures_save(&reports[i].captures, arena_printf(&arena, "%s/%s", options->save, reports[i].name).data,
                           err);
    for (size_t i = 0; ok && i < count; i++) {
        names[i] = reports[i].name;
        ok = describe_node(&files[i], &reports[i], env, err);
    }
    ok = ok && cluster_merge(out, names, files, count, options->net_bandwidth, err);
    for (size_t i = 0; i < count; i++) {
        node_report_fini(&reports[i]);
        buffer_free(&files[i]);
    }
    buffer_free(&output);
    arena_free(&arena);
    return ok;
}

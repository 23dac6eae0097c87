/* The client has checked the flags, and counted the operands. */
#include "runner/topo_command.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/replace.h"
#include "engine/formats/cluster/cluster_file.h"
#include "engine/topo/nominal.h"
#include "engine/topo/probe.h"
#include "engine/topo/show.h"
#include "runner/slurm/probe.h"

struct topo_call {
    const Drift__Topo *topo;
    const char **operands;
    struct arena arena;
    struct buffer *out;
    struct job_env *env;
};

static const char *path_of(struct topo_call *call, ProtobufCBinaryData path)
{
    return arena_str(&call->arena, bytes_str(path)).data;
}

/* The captures are saved before they are parsed, since those that do not parse are the ones worth keeping. */
static bool probe(struct topo_call *call, struct error *err)
{
    const Drift__Topo *topo = call->topo;
    const char *from = path_of(call, topo->from);
    struct captures captures = {0};

    if (topo->slurm) {
        const struct slurm_probe_options options = {(int)(topo->timeout * 1000), topo->net_bandwidth,
                                                    topo->save.len ? path_of(call, topo->save) : NULL};

        return slurm_probe(call->out, &options, call->env, err);
    }
    if (!from[0])
        captures_take(&captures, (int)(topo->timeout * 1000), call->env);
    bool ok = (!from[0] || captures_load(&captures, from, call->env, err)) &&
              (!topo->save.len || captures_save(&captures, path_of(call, topo->save), err)) &&
              (probe_write_node(call->out, &captures, call->env, err) || (from[0] && error_prefix(err, "%s", from)));
    captures_free(&captures);
    return ok;
}

static bool merge(struct topo_call *call, struct error *err)
{
    return cluster_merge(call->out, call->operands, NULL, call->topo->n_operands, call->topo->net_bandwidth, err);
}

static bool nominal(struct topo_call *call, struct error *err)
{
    const Drift__Topo *topo = call->topo;
    struct nominal_cluster cluster = {topo->model,           topo->memory, topo->intra_bandwidth,
                                      topo->inter_bandwidth, topo->nodes,  topo->devices};

    return nominal_cluster_write(call->out, &cluster, err);
}

static bool show(struct topo_call *call, struct error *err)
{
    const struct cluster *cluster = cluster_load(&call->arena, call->operands[0], err);

    if (cluster)
        (call->topo->json ? topo_show_json : topo_show_text)(call->out, &call->arena, cluster);
    return cluster != NULL;
}

static bool path(struct topo_call *call, struct error *err)
{
    const struct cluster *cluster = cluster_load(&call->arena, call->operands[0], err);
    uint64_t from = UINT64_MAX, to = UINT64_MAX;

    str_to_u64(str_from(call->operands[1]), &from);
    str_to_u64(str_from(call->operands[2]), &to);
    if (!cluster || !group_check_rank(cluster, from, err) || !group_check_rank(cluster, to, err))
        return false;
    if (call->topo->json)
        topo_path_json(call->out, cluster, from, to);
    else
        topo_path_text(call->out, &call->arena, cluster, from, to);
    return true;
}

static bool cost(struct topo_call *call, struct error *err)
{
    const Drift__Topo *topo = call->topo;
    const struct collective *collective = collective_find(str_from(topo->op));
    enum algorithm algorithm = !topo->algo[0]                    ? ALGORITHM_USUAL
                               : strcmp(topo->algo, "tree") == 0 ? ALGORITHM_TREE
                                                                 : ALGORITHM_RING;
    const struct cluster *cluster = cluster_load(&call->arena, call->operands[0], err);
    struct rank_set members;

    if (!cluster || !group_parse_ranks(&call->arena, cluster, str_from(topo->ranks), &members, err))
        return false;
    if (!collective_has_model(collective))
        return error_set(err, "there is no model of '%s'", topo->op);
    struct device_group group = group_survey(&call->arena, cluster, members);
    struct cost result = cost_of(cluster, &group, collective, algorithm);

    if (algorithm == ALGORITHM_TREE && result.algorithm != ALGORITHM_TREE)
        env_warn(call->env, "only an allreduce has a tree, so this is the cost of a ring");
    if (topo->json)
        topo_cost_json(call->out, &group, &result, (double)topo->size);
    else
        topo_cost_text(call->out, &call->arena, cluster, &group, &result, (double)topo->size);
    return true;
}

static bool dispatch(struct topo_call *call, struct error *err)
{
    static const struct {
        const char *name;
        size_t least_operands;
        bool (*run)(struct topo_call *call, struct error *err);
    } verbs[] = {{"probe", 0, probe}, {"merge", 1, merge}, {"default", 0, nominal},
                 {"show", 1, show},   {"path", 3, path},   {"cost", 1, cost}};

    for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
        if (strcmp(call->topo->verb, verbs[i].name) == 0 && call->topo->n_operands >= verbs[i].least_operands)
            return verbs[i].run(call, err);
    }
    return error_set(err, "driftd " DRIFT_VERSION " does not know this use of `topo %s`", call->topo->verb);
}

/* The output may take the place of an earlier cluster or node file, but not of one that it was made from. */
static bool may_replace(struct topo_call *call, const char *output, struct error *err)
{
    struct stat old;

    if (stat(output, &old) != 0 || !S_ISREG(old.st_mode) || old.st_size == 0)
        return true;
    for (size_t i = 0; i < call->topo->n_operands; i++)
        if (path_is_same(call->operands[i], output))
            return error_set(err, "-o %s: that is one of the files to merge; name another", output);
    return cluster_load(&call->arena, output, err) ||
           error_prefix(err, "-o replaces only a cluster or node file; name another, or remove this one");
}

bool topo_command_run(const Drift__Topo *topo, struct buffer *out, struct job_env *env, struct error *err)
{
    struct topo_call call = {.topo = topo, .out = out, .env = env};

    call.operands = ARENA_ARRAY(&call.arena, const char *, topo->n_operands);
    for (size_t i = 0; i < topo->n_operands; i++)
        call.operands[i] = path_of(&call, topo->operands[i]);
    bool ok = dispatch(&call, err);
    if (ok && topo->output.len) {
        const char *output = path_of(&call, topo->output);

        ok = may_replace(&call, output, err) && file_replace(output, buffer_str(out), err);
        out->len = 0;
    }
    arena_free(&call.arena);
    return ok;
}

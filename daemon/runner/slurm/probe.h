/* probe.h - `topo probe --slurm`: one cluster file for the allocation that the command runs in.
 *
 * One job step runs `driftd --slurm-probe` on every node. They answer through srun, so no file system need be shared.
 */
#pragma once

#include "base/buffer.h"
#include "engine/job/env.h"

#define PROBE_FLAG "--slurm-probe"

struct slurm_probe_options {
    int limit_ms;         /* For each vendor tool. */
    double net_bandwidth; /* As for topo_merge(). */
    const char *save;     /* Where each node's captures get a folder, or NULL. */
};

/* The machines are in the order of the allocation. One that cannot be probed fails it, since ranks would shift. */
bool slurm_probe(struct buffer *out, const struct slurm_probe_options *options, struct job_env *env, struct error *err);

/* On a node. Returns the exit status. */
int slurm_probe_node_main(const char *limit_ms);

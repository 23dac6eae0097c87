/* slurm_flags.h - the rows of a table of flags that fill a message's `Execution execution`. */
#pragma once

/* clang-format off */
#define EXECUTOR_FLAGS \
    {NULL, "--executor", "local|slurm", "where to run (default: local, or as in driftd.conf)", \
     .field = "execution.executor"}, \
    {NULL, "--partition", "NAME", "with Slurm: the partition", .field = "execution.partition"}, \
    {NULL, "--account", "NAME", "with Slurm: the account to charge", .field = "execution.account"}, \
    {NULL, "--sbatch-option", "OPTION", "with Slurm: as in --sbatch-option=--time=30; may be repeated", \
     .field = "execution.sbatch_options"}, \
    {NULL, "--slurm-tasks", "N", "with Slurm: the size of the job array (default: by the size of the dumps)", \
     .field = "execution.slurm_tasks"}, \
    {NULL, "--slurm-dir", "DIR", "with Slurm: a shared folder for unfinished work (default: the output's, or .)", \
     .field = "execution.slurm_dir"}
/* clang-format on */

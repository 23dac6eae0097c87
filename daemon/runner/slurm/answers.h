/* answers.h - reads what sbatch and squeue print. Slurm 22.05 and later. */
#pragma once

#include "base/alloc.h"
#include "base/error.h"
#include "base/str.h"

/* No width, so that nothing is cut. The reason comes last, because it may hold any character. */
#define SQUEUE_FORMAT "ArrayJobID:|,ArrayTaskID:|,State:|,exit_code:|,NodeList:|,Reason:"

enum task_phase { TASK_WAITING, TASK_RUNNING, TASK_ENDED };

/* The texts point into squeue's output. */
struct listed_task {
    uint64_t job_id, index;
    enum task_phase phase;
    struct str state, node, reason; /* The last two may be empty. */
    unsigned exit_status, signal;
};

typedef VECTOR(struct listed_task) task_list;

/* The output of `sbatch --parsable`. */
bool sbatch_answer_parse(struct str text, uint64_t *job_id, struct error *err);

/* Appends the tasks in the output of `squeue --array --noheader` in SQUEUE_FORMAT. */
bool squeue_answer_parse(struct str text, task_list *tasks, struct error *err);

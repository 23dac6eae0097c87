/* execute.h - runs a plan's units, side by side or in other processes (job/units.h), and keeps their failures. */
#pragma once

#include "engine/job/part.h"
#include "engine/model/dump.h"
#include "engine/plan/plan.h"

/* A unit while a worker has it. Its memory is empty at the start, and serves the worker's next unit afterwards. */
struct open_unit {
    const struct unit *unit;
    struct job_env *env;
    unsigned worker;
    struct arena *sides[RUN_COUNT]; /* One for each rank of a side, since all are read at once. */
    struct arena *arena;            /* For the rest. */
};

struct unit_task {
    void *context;
    bool (*run)(void *context, const struct open_unit *open, struct error *err);
    /* As in struct unit_work. Only a job that can be split needs them. */
    void (*pass_unit)(void *context, const struct unit *unit, struct part *part);
    bool (*pass_shared)(void *context, struct part *part, struct error *err);
    bool stops_at_failure; /* The first unit to fail then fails the job, with its own message. */
};

/* True once every unit has run, well or not. On false the analysis only frees its memory and fails. */
bool plan_execute(struct plan *plan, struct job_env *env, const struct unit_task *task, struct error *err);

/* Fails if a unit or a step did. `verb` completes "could not be ...". */
bool plan_check(const struct plan *plan, const char *verb, struct error *err);

/* Reads one side into its arenas. It is called for every side, also for those that the unit lacks. */
typedef bool side_reader(void *context, enum side side, struct arena *arena, const struct read_progress *progress,
                         struct error *err);

/* Reads all sides at once. `share` is the part of the unit's progress that this stands for. */
bool unit_read(const struct open_unit *open, double share, side_reader *read, void *context, struct error *err);

/* Whether the target has saved tensors, which take far longer to compare than its dump does to read. */
bool unit_has_tensors(const struct open_unit *open);

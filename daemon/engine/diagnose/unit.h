/* unit.h - one rank in one step, from its files to its record. */
#pragma once

#include "engine/diagnose/align.h"
#include "engine/diagnose/diagnose.h"
#include "engine/diagnose/record.h"
#include "engine/plan/execute.h"

/* What all units of a job share. It does not change while they run. */
struct diagnose_job {
    const struct diagnose_options *options;
    struct job_env *env;
    const struct accept_list *accept; /* Or NULL. */
    struct mapping *mapping;          /* Or NULL. */
    struct meter *meter;
    bool follows_a_step; /* --follow has judged an earlier step. */
};

/* Reads the files that the options name beside the dumps. Call diagnose_job_fini() whether or not it succeeds. */
bool diagnose_job_init(struct diagnose_job *job, struct arena *arena, const struct diagnose_options *options,
                       struct job_env *env, struct error *err);
void diagnose_job_fini(struct diagnose_job *job);

bool diagnose_unit(const struct diagnose_job *job, const struct open_unit *open, struct unit_record *record,
                   struct error *err);

/* The steps that a merge of layouts shares. */

/* Reads a dump that has values, and its tree. */
bool side_load(struct pair_side *side, struct arena *arena, const char *path, struct error *err);
/* Warns of tensor files that could not be read, and makes them the shortfall of the record, which may be NULL. */
void record_unread(struct unit_record *record, struct job_env *env, const char *label, size_t count,
                   const struct error *first);
/* The `healthy_error` that a healthy run's value pair, which has a partner, gives the target's. */
float healthy_error_of(const struct value_pair *value);

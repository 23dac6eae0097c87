/* origin.h - picks the op where a fault began, from the suspects of all ranks, and tells the user.
 *
 * -da and overflow_check differ in what makes an op bad. They share what follows.
 */
#pragma once

#include "engine/comm/causal_order.h"
#include "engine/formats/format.h"
#include "engine/job/env.h"

/* Tried in this order. */
enum origin_stage { BEFORE_COMMUNICATION, DURING_COMMUNICATION, AFTER_COMMUNICATION, ORIGIN_STAGE_COUNT };

/* An op that is remembered after its dump is gone. All zeros is none. */
struct suspect {
    char *name;
    char *fault; /* What is wrong with it, for the user. */
    size_t index;
    struct op_position position;
    char *source; /* Where it was called, or NULL. */
    char *json;   /* The members of its entry in the report, after "op_name". */
};

void suspect_fini(struct suspect *suspect);

/* The arrays have an item for each rank. */
struct origin_search {
    struct run_parts ranks;
    int64_t step;
    struct comm_log *logs;
    struct suspect (*suspects)[ORIGIN_STAGE_COUNT];

    /* Set by origin_search_choose(). */
    struct arena arena;
    struct causal_order order;
    enum origin_stage stage;
    size_t *chosen, chosen_count; /* Indexes of ranks, ascending. */
};

/* Workers then fill the log and the suspects of their own ranks. */
void origin_search_init(struct origin_search *search, struct run_parts ranks, int64_t step);
void origin_search_fini(struct origin_search *search);
/* Saves or loads the log and the suspects at one index of the ranks. */
void origin_search_pass(struct origin_search *search, size_t rank, struct part *part);

/* Ops that hand out memory with anything in it, or fill it with what was asked for. They do not go in the log. */
bool origin_ignores(struct str op_name);

/* The stage for the first bad op of a rank whose log is complete. */
enum origin_stage origin_stage_of(const struct comm_log *log, struct op_position position);

/* Of suspects that tie during communication, it keeps all or only that of the lowest rank. */
void origin_search_choose(struct origin_search *search, bool keep_ties);

/* Stages <prefix><nanoseconds>.json with the chosen suspects, and adds them to the summary as errors. */
bool origin_search_report(const struct origin_search *search, struct job_env *env, const char *prefix,
                          struct error *err);
/* Tells the summary "<what> first appears in <op> on rank <r>", and the ranks that tie for that. Both need at least
 * one chosen suspect. */
void origin_search_remark(const struct origin_search *search, struct job_env *env, const char *what);

/* Appends a list with one item a line, as a member of a suspect's entry. */
struct pyval;
void origin_add_json_list(struct buffer *out, const struct pyval *items, size_t count);

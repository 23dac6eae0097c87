/* origin.h - picks the call where a fault began, from the suspects of all ranks, and tells the user.
 *
 * -da and overflow_check differ in what makes a call bad. They share what follows.
 */
#pragma once

#include "engine/comm/causal_order.h"
#include "engine/plan/plan.h"

/* A call that is remembered after its dump is gone. It owns its texts. All zeros is none. */
struct suspect {
    char *label;
    char *fault;  /* What is wrong with it, for the user. */
    char *source; /* Where it was called, or NULL. */
    char *json;   /* Its entry in the report (report/origin_json.h). */
    size_t index; /* In its dump. */
    struct comm_position position;
};

void suspect_fini(struct suspect *suspect);

/* Each array has an item for each unit of the plan, which that unit's worker fills. */
struct origin_search {
    const struct plan *plan;
    struct comm_log *logs;
    struct suspect *suspects;
};

struct origin_search origin_search_create(struct arena *arena, const struct plan *plan);
void origin_search_fini(struct origin_search *search);
/* Saves or loads the log and the suspect of one unit. */
void origin_search_pass(struct origin_search *search, size_t unit, struct part *part);

/* The answer for one step. A rank is an index into `logs` and `suspects`. */
struct origin {
    int64_t step;
    const struct comm_log *logs;
    const struct suspect *suspects;
    struct causal_order order;
    size_t *ranks, tied_count; /* Those that went wrong first, ascending. */
    size_t reported_count;     /* The first so many of them. 0 if no rank has a suspect. */
};

/* Suspects before a rank's first communication come first, then those up to its last, of which only the causally
 * earliest count, and then the rest. Of a tie in the second stage, it reports all or only the lowest rank. */
struct origin origin_find(struct arena *arena, struct origin_search *search, const struct planned_step *step,
                          bool reports_ties);

/* Adds the reported suspects to the summary as errors. */
void origin_add_findings(const struct origin *origin, struct summary *summary);
/* Tells the summary "<what> first appears in <call> on rank <r>", and the ranks that tie for that. */
void origin_remark(const struct origin *origin, struct summary *summary, const char *what);

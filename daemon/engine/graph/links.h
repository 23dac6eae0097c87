/* links.h - ties each communication node to its partners on other ranks.
 *
 * A graph leaves a short record of each such call, and can then be freed. Once all ranks have done so,
 * any thread can ask for any link, in time linear in the size of its group.
 */
#pragma once

#include "engine/graph/graph.h"
#include "engine/job/part.h"

/* The calls of one graph. All zeros is none. */
struct call_log {
    int64_t rank;
    struct map channels; /* The calls of one kind with one peer or group, in order. */
    struct map groups;
    VECTOR(struct linked_call *) calls; /* By their numbers. */
    struct arena arena;
};

/* Sets `call` on each node of the arranged graph that could have a partner. */
bool call_log_fill(struct call_log *log, int64_t rank, struct tree *graph, struct error *err);
void call_log_fini(struct call_log *log);
/* Saves it, or loads an empty one. */
void call_log_pass(struct call_log *log, struct part *part);

/* Its place in the log's `calls`. */
size_t call_number(const struct linked_call *call);

/* What partners show of the call. The text must outlive the log. */
void call_set_state(struct linked_call *call, struct str state);

/* The logs of one side in one step, by ascending rank. */
struct peers {
    const struct call_log *logs;
    size_t count;
};

/* Appends the JSON of matched_distributed for a call in `own`. */
void call_add_links(struct buffer *out, const struct linked_call *call, const struct call_log *own, struct peers peers);

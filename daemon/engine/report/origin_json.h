/* origin_json.h - msprobe's reports on where a fault began: diff_analyze_*.json and anomaly_analyze_*.json. */
#pragma once

#include "base/json_writer.h"
#include "engine/comm/origin.h"
#include "engine/model/stack.h"

/* Stages <prefix><nanoseconds>.json with the entries of the reported suspects. */
bool origin_json_write(const struct origin *origin, struct job_env *env, const char *prefix, struct error *err);

/* Starts an entry in `out`, and leaves its "data_info" open. */
struct json_writer origin_entry_begin(struct buffer *out, struct str label);
/* Returns the entry, on the heap. `absent` is the JSON that stands for a stack which is NULL. */
char *origin_entry_end(struct json_writer *json, const struct stack *stack, struct str absent);

/* Sets the `source` of a suspect of overflow_check from the files of its rank. A file that only adds to the answer may
 * be absent, and a damaged one gets a warning. Returns the suspect's stack, or NULL. */
const struct stack *suspect_find_source(struct suspect *suspect, struct arena *arena, const struct run_part *rank,
                                        struct job_env *env);
/* Sets its `json` too, which copies the call at `offset` of the dump. */
bool suspect_copy_call(struct suspect *suspect, struct arena *arena, const struct run_part *rank, uint64_t offset,
                       struct job_env *env, struct error *err);

/* train_infer.h - --consistent_check: a training run as the target, an inference run of the same model as the golden.
 */
#pragma once

#include "engine/compare/pairing.h"

/* Takes the place of matching. Replaces both sides' rows by one for each line of the table, some of them
 * made up (joined.h), and sets the matches. Fails if the matched rows run in different orders. */
bool train_infer_match(struct pairing *pairing, struct error *err);

/* Whether the golden side is one projection for several of the target's. */
static inline bool line_golden_is_fused(const struct line *line)
{
    return str_contains(line->golden_name, STR("qkv")) || str_contains(line->golden_name, STR("gate_up"));
}

/* What takes the place of the shape rule in tensor mode, for a line that has both sides. */
bool train_infer_shapes_differ(enum backend backend, const struct line *line);

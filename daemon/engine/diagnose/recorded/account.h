/* account.h - what a judged step of recordings leaves beside its findings. */
#pragma once

#include "engine/diagnose/recorded/step.h"
#include "engine/diagnose/sink.h"

/* Why the runs cannot be compared at all, on the heap; or NULL. `is_whole_step` is false where the user named a rank.
 */
char *recorded_misfit(const struct recorded_step *step, bool is_whole_step);
/* The same for the run of --noise, which may have no ranks. */
char *recorded_noise_misfit(struct recorded_ranks ranks, bool is_whole_step);

/* Gives the ranks' records their figures, and the first the outcomes, notes, settings and shortfalls. */
void recorded_account(struct recorded_step *step);

/* Shows the sink how each call of the rank was judged. */
bool recorded_feed_sink(const struct recorded_step *step, const struct recorded_rank *rank, struct run_parts world,
                        const struct diagnose_sink *sink, struct error *err);

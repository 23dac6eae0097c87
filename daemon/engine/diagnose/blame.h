/* blame.h - which call answers for an error that the call under judgement shows. */
#pragma once

#include "engine/diagnose/walk.h"

/* Offers a value as the evidence against the call under judgement, which keeps the best. */
void propose(struct walk *walk, enum cause cause, const struct value_pair *value, const struct assessment *assessment);
/* The same for a difference that has no degrees. */
void propose_certain(struct walk *walk, enum cause cause, const struct value_pair *value, bool follows);
/* The same, but the blame may move upstream: to a near miss, or to calls that only the target makes. */
void propose_upstream(struct walk *walk, enum cause cause, const struct value_pair *value,
                      const struct estimate *inherited, const struct assessment *assessment);
/* Blames the calls without a partner from `start` on, which made the evidence. */
void move_to_extra_calls(struct walk *walk, uint32_t start);

/* If the proposal is about this input, and a call without a partner has just made the extreme that is off, blames that.
 */
void move_to_maker_of_extreme(struct walk *walk, const struct value_pair *input);
/* Raises the assessment of an input that one run passes on as it was, while the other's extra calls change it. */
void weigh_detour(const struct walk *walk, const struct value_pair *input, struct assessment *assessment);

/* Keeps the best proposal, which fell short of its threshold, for what may show downstream. */
void add_near_miss(struct walk *walk);
/* Returns false if the accept list excuses it. */
bool add_candidate(struct walk *walk, struct candidate candidate);
/* At a module whose result agrees: takes back the candidates inside it, if its calls may have been paired in error. */
void withdraw_guesses(struct walk *walk);

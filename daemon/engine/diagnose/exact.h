/* exact.h - differences that rounding cannot cause, however little they change the numbers. */
#pragma once

#include "engine/diagnose/walk.h"

/* For the call under judgement, once its inputs have been checked. */
void check_exact(struct walk *walk);

/* These add candidates once the walk has ended. The last needs no golden run. */
void find_untied_weights(struct walk *walk);
void find_odd_gradient(struct walk *walk);
void find_missing_gradient(struct walk *walk);
void find_fresh_random_numbers(struct walk *walk);

/* The variant of its function that a call computes, or nothing if the op table does not tell variants apart. */
struct str call_formula(const struct call *call);
/* The number in a scalar, or in a tensor of one element. Otherwise NaN. */
double value_single_number(const struct value *value);
/* Whether the call changes a trained tensor in place. */
bool call_changes_weight(const struct call *call);

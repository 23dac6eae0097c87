/* joint.h - one value pair, put together from the ranks' pieces.
 *
 * Shapes tell slices. Unlike tensors of the whole shape are partial sums where the model goes on to reduce them, and
 * elsewhere copies of which some are wrong. What cannot be told is not compared, and a later call answers for it.
 */
#pragma once

#include "engine/assemble/wholes.h"
#include "engine/diagnose/layouts/model.h"

enum joint_state {
    JOINT_NONE, /* No pair of tensors. */
    JOINT_UNTOLD,
    JOINT_TOLD,
    JOINT_REDUCED,   /* Partial sums, for which the result of their reduction stands. */
    JOINT_UNREDUCED, /* Judged as copies, although they add up to the other run's tensor. */
};

struct joint {
    struct split_pair pair;
    enum joint_state state;
    bool may_be_local; /* Integers that may differ by design. */
    /* What surrounds an open pair. A call that takes slices and gives the whole shape has summed over each. */
    bool takes_slices, is_product, is_reduced_later;
};

struct joint_site {
    const struct model *target, *golden;
    const struct call_pair *call;
    const struct vocabulary *vocabulary;
    const struct meter *meter;
};

/* Settles the relation, and replaces the value pair of the first slices by that of the wholes, whose values go in
 * `arena`. False if a file failed, so that statistics stand for it. */
bool joint_measure(struct joint *joint, struct value_pair *value, const struct joint_site *site, struct arena *arena,
                   struct error *err);

/* The value pair of one turn (split_pair_turns()) by statistics. Neither side may be terms. */
void pair_measure_turn(struct value_pair *value, struct arena *arena, const struct split_pair *pair, size_t turn,
                       double scale);
/* Orders value pairs, with those that have no degree of error last. */
float value_badness(const struct value_pair *value);

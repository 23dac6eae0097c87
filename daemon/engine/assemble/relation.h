/* relation.h - how the parts of a value in one assembled run answer to those in another.
 *
 * Shapes tell slices. Unlike tensors of the whole shape are partial sums where the model goes on to reduce them, and
 * elsewhere copies of which some are wrong. What cannot be told is not guessed.
 */
#pragma once

#include "engine/assemble/assembly.h"

/* Copies that are all this near the other run's tensor are no partial sums. */
#define COPIES_ERROR_MAX 0.02
/* One account of the parts is better than another if it leaves this many times less error. */
#define EXPLAINS 8

/* Two assembled runs whose calls have been paired. Any thread may read it. */
struct assembly_pair {
    const struct assembly *target, *golden;
    const struct call *const *partners; /* For each call of the target's dump, one of the golden run's or NULL. */
    struct vocabulary vocabulary;
    /* By call: the first module call from it on, in its pass, whose output is not open. Or NO_INDEX. */
    uint32_t *next_settled;
    uint32_t *next_outside_experts; /* The same among the modules that are no experts. */
};

/* Fills the last two fields. */
void assembly_pair_survey(struct assembly_pair *runs, struct arena *arena);

static inline bool assembly_pair_slices_differ(const struct assembly_pair *runs)
{
    return runs->target->grouping.slice_count != runs->golden->grouping.slice_count;
}

struct relation {
    struct split_pair parts;
    bool may_be_local; /* Integers that may differ by design. */
    /* What surrounds an open pair. A call that takes slices and gives the whole shape has summed over each. */
    bool takes_slices;
    uint8_t reduction; /* An enum evidence: that the model adds it up before any module gives a settled result. */
};

enum fit { FIT_INCOMPLETE /* Some rank has no tensor there. */, FIT_NONE, FIT_FOUND };

/* The parts of two values of the target's call at `call` and of its partner, by their indexes. */
struct relation relation_of(const struct assembly_pair *runs, size_t call, size_t target_value, size_t golden_value);
/* Finds their placements, and fills the rest. */
enum fit relation_fit(const struct assembly_pair *runs, size_t call, struct relation *relation);

/* What an open pair is: copied, partial or still unknown. The caller has measured whether the tensor of one rank but
 * not of all is the other run's, and whether their sum is. */
enum placement_kind relation_choose(const struct relation *relation, bool one_is_right, bool adds_up);

/* wholes.h - the two whole tensors that a split pair stands for, as views of the ranks' files.
 *
 * Nothing is built in memory: a reader of a whole streams from each rank's file in turn. One thread opens and closes
 * them, and in between any may read.
 */
#pragma once

#include "engine/assemble/arrangement.h"
#include "engine/assemble/split.h"
#include "engine/measure/operand.h"
#include "engine/tensor/metrics.h"

/* All zeros is closed. */
struct wholes {
    struct split_pair pair; /* The caller may change unknown parts to terms, and back. */
    struct arrangement arrangement;
    struct operand *target, *golden; /* One for each part. */
    struct arena arena;
};

struct tensor_pair {
    struct tensor target, golden;
};

/* Whether every part names a file. */
bool split_pair_has_files(const struct split_pair *pair);

/* The pair must fit. The errno_value is ENOENT if a file is missing. Close them whether or not this succeeds. */
bool wholes_open(struct wholes *wholes, const struct split_pair *pair, const struct meter *meter, struct error *err);
void wholes_close(struct wholes *wholes);

/* What one turn compares (split_pair_turns()), without padding. False if the shapes do not agree. */
bool wholes_in_turn(struct wholes *wholes, size_t turn, struct tensor_pair *out);
/* What one of the target's slices answers for, beside the same part of the golden whole. False if it is all padding. */
bool wholes_of_slice(struct wholes *wholes, size_t slice, struct tensor_pair *out);

/* The norm of the error over that of the larger side, and infinite where NaN or infinities differ. */
double difference_relative(const struct difference *difference);

/* Of the best and the worst turn. The wholes must agree in shape and have elements. */
struct extremes {
    struct difference best, worst;
    size_t worst_turn;
};

bool wholes_measure(struct wholes *wholes, const struct meter *meter, struct extremes *extremes, struct error *err);

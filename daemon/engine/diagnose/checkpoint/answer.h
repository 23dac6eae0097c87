/* answer.h - the findings on two checkpoints, grouped and worded. It owns its texts, so that it can go through a file.
 */
#pragma once

#include "engine/diagnose/checkpoint/judge.h"
#include "engine/diagnose/diagnosis.h"

enum suspect_text { SUSPECT_OP, SUSPECT_GOLDEN_OP, SUSPECT_REASON, SUSPECT_DETAIL, SUSPECT_SPREAD, SUSPECT_TEXT_COUNT };

/* All zeros is an empty one. */
struct checkpoint_answer {
    struct tensor_suspect {
        char *texts[SUSPECT_TEXT_COUNT]; /* NULL for none. */
        enum cause cause;
        uint32_t position, count;
        double error;
    } suspects[DIAGNOSIS_SUSPECTS_MAX];
    size_t suspect_count;
    VECTOR(char *) notes, missing;
    uint64_t tensors, compared, accepted;
    double noise; /* Of activations, if any were compared. */
};

/* Reads the suspects again, to say where they differ. A golden tensor that has a finding takes a position after the
 * target's, in order. */
void answer_fill(struct checkpoint_answer *answer, const struct judged_checkpoints *judged);
void answer_pass(struct checkpoint_answer *answer, struct part *part);
void answer_fini(struct checkpoint_answer *answer);

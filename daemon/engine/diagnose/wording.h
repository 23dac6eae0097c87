/* wording.h - candidates and differences of structure, in sentences. */
#pragma once

#include "engine/diagnose/judgement.h"

/* The error of its evidence, relative to the golden side. */
double candidate_shown_error(const struct judgement *judgement, const struct candidate *candidate);
/* "output.0: Norm is 15.3 against 14.9: off by 2.9%, 7.6 times the noise here (0.38%)". */
void candidate_add_reason(struct buffer *out, const struct judgement *judgement, const struct candidate *candidate);
/* What else may help, a line for each sentence. */
void candidate_add_details(struct buffer *out, const struct judgement *judgement, const struct candidate *candidate);

enum unit_note {
    UNIT_NOTE_START, /* The weights differ from the first dumped step on. */
    UNIT_NOTE_DTYPES,
    UNIT_NOTE_LOSS_SCALE,
    UNIT_NOTE_TARGET_ONLY,
    UNIT_NOTE_GOLDEN_ONLY,
    UNIT_NOTE_QUANTISED,
    UNIT_NOTE_PADDING,
    UNIT_NOTE_UNUSED_ROWS,
    UNIT_NOTE_FLIP,
    UNIT_NOTE_DROPOUT,
    UNIT_NOTE_NO_RULE, /* Operations that the op table lacks. */
    UNIT_NOTE_LAYOUTS, /* What a merge of layouts could not compare. */
    UNIT_NOTE_COUNT
};

/* Adds nothing if there is nothing to say. */
void unit_note_add(struct buffer *out, const struct judgement *judgement, enum unit_note note);

/* The sentences on these two outcomes, if the dumps show them. */
void loss_add_text(struct buffer *out, const struct judgement *judgement);
void gradients_add_text(struct buffer *out, const struct judgement *judgement, size_t rank_count);
/* ", which is the number of ranks", or "". `batch` may be NULL. */
const char *factor_meaning(double factor, size_t rank_count, const struct batch_facts *batch);

/* wording.h - candidates and differences of structure, in sentences. */
#pragma once

#include "engine/diagnose/record.h"

/* "output.0: Norm is 15.3 against 14.9: off by 2.9%, 7.6 times the noise here (0.38%)". */
void candidate_add_reason(struct buffer *out, const struct judgement *judgement, const struct candidate *candidate);
/* What else may help, a line for each sentence. */
void candidate_add_details(struct buffer *out, const struct judgement *judgement, const struct candidate *candidate);

/* Adds nothing if there is nothing to say. */
void unit_note_add(struct buffer *out, const struct judgement *judgement, enum unit_note note);

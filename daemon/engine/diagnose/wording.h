/* wording.h - charges and differences of structure, in sentences. */
#pragma once

#include "engine/diagnose/record.h"

/* "output.0: Norm is 15.3 against 14.9: off by 2.9%, 7.6 times the noise here (0.38%)". */
void charge_add_reason(struct buffer *out, const struct judgement *judgement, const struct charge *charge);
/* What else may help, a line for each sentence. */
void charge_add_details(struct buffer *out, const struct judgement *judgement, const struct charge *charge);

/* Adds nothing if there is nothing to say. */
void topic_add_note(struct buffer *out, const struct judgement *judgement, enum topic topic);

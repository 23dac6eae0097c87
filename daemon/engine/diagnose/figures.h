/* figures.h - what a unit adds to a diagnosis' counts and overall errors. */
#pragma once

#include "engine/diagnose/record.h"

/* The findings may add that the parameters or the data differ. */
void figures_count(struct unit_figures *figures, const struct judgement *judgement);

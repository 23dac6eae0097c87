/* figures.h - what a unit adds to a diagnosis' counts and overall errors. */
#pragma once

#include "engine/diagnose/record.h"

/* Fills all but whether the parameters and the data differ, which the leads tell. */
void figures_count(struct unit_figures *figures, const struct judgement *judgement);

/* patterns.h - causes that no single comparison shows. Each adds candidates once the walk has ended. */
#pragma once

#include "engine/diagnose/walk.h"

/* APIs whose results are all too large, or all too small, each by less than its noise. */
void find_biases(struct walk *walk);
/* A few calls in a coarser dtype than all the rest. */
void find_precision_loss(struct walk *walk);
/* The first call that makes NaN or infinity in the target. It needs no golden run, and replaces all candidates. */
void find_nonfinite(struct walk *walk);

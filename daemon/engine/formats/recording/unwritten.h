/* unwritten.h - finds what in a recording may be memory that nothing has written. Linear in its size. */
#pragma once

#include "engine/formats/recording/head.h"

/* Sets `may_be_unwritten`. */
void recording_mark_unwritten(const struct dump *dump, struct recorded_tensor *tensors, uint32_t count);
/* Sets `is_dry_run`. The recorder leaves out the modules of such a pass, but not its loss. */
void recording_mark_dry_run(struct dump *dump, struct call *calls, const struct recording *recording);

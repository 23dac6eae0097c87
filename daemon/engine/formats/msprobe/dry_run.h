/* dry_run.h - torch.distributed.pipelining first runs each stage on uninitialised input, to learn the shapes. */
#pragma once

#include "engine/model/dump.h"

/* Whether the calls under that frame belong to such a run. */
bool frame_learns_shapes(struct str file, struct str function);

/* Sets `is_dry_run`. Only stacks tell, so it reads them if the calls look like a pipeline's first step. */
void dry_run_mark(struct dump *dump, struct call *calls);

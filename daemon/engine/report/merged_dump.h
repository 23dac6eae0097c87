/* merged_dump.h - writes a merged graph as the three files of a dump (--file_type json). */
#pragma once

#include "base/staging.h"
#include "engine/model/run.h"
#include "engine/model/tree.h"

/* Fails if any of the unit's files exists under `output`: a dump is never replaced. */
bool merged_dump_check(const char *output, struct unit_id unit, struct error *err);

/* Stages step<N>/rank<R>/{construct,stack,dump}.json. Each call is read again from its own rank's file. */
bool merged_dump_write(struct staging *staging, struct unit_id unit, const struct tree *graph, struct error *err);

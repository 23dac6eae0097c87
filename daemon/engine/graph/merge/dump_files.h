/* dump_files.h - writes a merged graph as the three files of a dump (--file_type json). */
#pragma once

#include "base/staging.h"
#include "engine/graph/graph.h"

/* Fails if any of the unit's files exists under `output`: a dump is never replaced. */
bool dump_files_check(const char *output, struct unit_id unit, struct error *err);

/* Stages step<N>/rank<R>/{construct,stack,dump}.json. Each op is read again from its own rank's file. */
bool dump_files_write(struct staging *staging, struct unit_id unit, const struct tree *graph, struct error *err);

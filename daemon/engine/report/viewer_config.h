/* viewer_config.h - what the viewer is told about the file as a whole. */
#pragma once

#include "engine/model/dump.h"
#include "engine/plan/plan.h"
#include "engine/report/visdb.h"

/* Fills all but `page_count` and `overflow_check`. `mode` counts only if the units have a golden side. */
struct visdb_config viewer_config(struct arena *arena, const struct plan *plan, enum dump_mode mode);

/* probe.h - a machine's node file, from its captures. It runs nothing, so any machine's can be tested anywhere. */
#pragma once

#include "engine/topo/capture.h"

/* Cleans the captures in place (base/scan.h). An error names the capture and the line. */
bool probe_write_node(struct buffer *out, struct captures *captures, struct job_env *env, struct error *err);

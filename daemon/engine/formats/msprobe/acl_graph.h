/* acl_graph.h - the order of calls in a dump of msprobe's AclGraphDumper.
 *
 * The other dumpers list a module where it returned, after its children. This one lists it where it was entered, so the
 * whole model would be the first call with a wrong output. It writes no construct.json, so paths tell the nesting.
 */
#pragma once

#include "engine/model/dump.h"

/* Moves each module to where it returned, if that dumper wrote the ops. `folder` holds the dump. Returns whether it
 * did. */
bool acl_graph_reorder(struct call *ops, size_t count, const char *folder);

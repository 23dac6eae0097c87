/* folders.h - the folders that msprobe's dumpers make: [graph|pynative/]step<N>/rank<R>/dump.json. */
#pragma once

#include "base/error.h"
#include "engine/model/run.h"

/* The format's open_run. Entries of other names are ignored. */
bool folder_open(struct arena *arena, const struct run *like, struct run *run, struct error *err);

/* A process without a rank writes to proc<pid>, or to pid<N> with AclGraphDumper. */
bool folder_is_named_by_pid(struct str name);

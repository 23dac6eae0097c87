/* dump_file.h - reads one rank's dump.json or debug.json, in one pass. */
#pragma once

#include "engine/formats/json/pyval.h"
#include "engine/model/dump.h"

/* Returns NULL and fills err if the file is unreadable or malformed. `progress` may be NULL. A file
 * whose name is debug.json is read as one. */
struct dump *dump_file_read(struct arena *arena, const char *path, const struct read_progress *progress,
                            struct error *err);

/* Reads an op's JSON again, as it is in the file. */
bool dump_read_op(struct arena *arena, const char *path, uint64_t offset, struct pyval *json, struct error *err);

const char *dump_file_tensor_path(struct arena *arena, const struct dump *dump, const struct value *value,
                                  struct error *err);

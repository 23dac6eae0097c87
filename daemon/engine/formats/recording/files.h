/* files.h - the files of `drift record`: step<N>/rank<R>/ holds recording.json and numbers.bin, which
 * docs/recording-format.md defines. These are the functions of its `struct format`, which has their contracts. */
#pragma once

#include "engine/model/run.h"
#include "engine/model/tree.h"

#define RECORDING_HEAD "recording.json"
#define RECORDING_NUMBERS "numbers.bin"
#define RECORDING_TENSORS "tensors"

bool recording_recognises(const char *path);
bool recording_open(struct arena *arena, const struct run *like, struct run *run, struct error *err);
bool recording_check_structure(const char *folder, struct error *err);
/* Time and memory are linear in the size of the files. */
struct dump *recording_read(struct arena *arena, const char *path, const struct read_progress *progress,
                            struct error *err);
bool recording_read_parents(struct tree *tree, struct error *err);
const struct stacks *recording_read_stacks(struct arena *arena, const char *folder, const char *file,
                                           struct error *err);
const char *recording_tensor_path(struct arena *arena, const struct dump *dump, const struct value *value,
                                  struct error *err);

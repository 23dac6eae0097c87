/* checkpoint.h - the format of checkpoints, and of folders of saved tensors. Loading reads no elements. */
#pragma once

#include "engine/model/checkpoint.h"
#include "engine/model/run.h"

bool checkpoint_recognises(const char *path);
bool checkpoint_open_run(struct arena *arena, const struct run *like, struct run *run, struct error *err);
struct dump *checkpoint_read(struct arena *arena, const char *path, const struct read_progress *progress,
                             struct error *err);

/* Names each file that reading the checkpoint may open, in no order. */
typedef void input_file_visitor(void *context, const char *path);
void checkpoint_list_files(const char *path, input_file_visitor *visit, void *context);

/* Closes the files that the dump's tensors lie in. Takes NULL. */
void checkpoint_close(const struct dump *dump);

/* A bit for each pair of opposites that a name has one of: self- or cross-attention, mean or variance, and so on. */
struct name_opposites {
    unsigned first, second;
};

struct name_opposites tensor_name_opposites(struct str family);

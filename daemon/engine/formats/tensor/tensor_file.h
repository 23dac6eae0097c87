/* tensor_file.h - opens a .pt or .npy file as a tensor. */
#pragma once

#include "base/map.h"
#include "base/zip.h"
#include "engine/formats/tensor/pickled.h"

/* Tells the format by the first bytes, and checks that every element lies inside the file. Nothing in
 * the file is ever executed. `path` must outlive the tensor. Errors name it, and have the errno_value
 * ENOENT if the file is missing. After a failure there is nothing to close, though closing is harmless. */
bool tensor_open(struct tensor *tensor, const char *path, struct error *err);

/* The rest serves checkpoints. Its errors do not name the file. */

enum { CHECKPOINT_PICKLE_MAX = 256 << 20 };

/* Of `size` bytes from `start` on. Fails unless they begin as a zip archive or a .npy file does. */
bool tensor_file_kind(int fd, uint64_t start, uint64_t size, bool *is_archive, struct error *err);
/* As tensor_open(), for such a part of `tensor->fd`. */
bool tensor_find_at(struct tensor *tensor, uint64_t start, uint64_t size, struct error *err);

/* The container that torch.save writes: a zip archive with a pickle and a member for each storage. */
struct archive {
    const struct pickled *root;
    struct zip zip;
    struct map members;
    struct str folder; /* With its slash. */
    struct buffer pickle, name, byte_order;
    struct arena arena;
    bool big_endian;
};

/* Close it whether or not this succeeds. */
bool archive_open(struct archive *archive, int fd, uint64_t start, uint64_t size, enum pickle_kind kind,
                  struct error *err);
void archive_close(struct archive *archive);
/* Fills in all of an ITEM_TENSOR but its file. */
bool archive_find_tensor(struct archive *archive, const struct pickled *item, struct tensor *tensor, struct error *err);

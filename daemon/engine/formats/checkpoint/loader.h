/* loader.h - what the readers of checkpoints share. Each adds the tensors that it finds, and names the file in its
 * errors. */
#pragma once

#include "base/alloc.h"
#include "engine/formats/tensor/tensor_file.h"
#include "engine/model/checkpoint.h"

enum { CHECKPOINT_TENSORS_MAX = 1 << 20, TENSOR_NAME_MAX = 4096 };

/* What a kind of file is used for. */
enum tensor_origin { ORIGIN_WEIGHTS, ORIGIN_ANYTHING, ORIGIN_ACTIVATIONS };

struct found_tensor {
    struct str name; /* Followed by a NUL. */
    struct stored_tensor stored;
    enum tensor_origin origin;
    uint32_t fused_groups;
    uint32_t rank;   /* If several ranks hold a tensor of this name; else NO_INDEX. */
    struct str copy; /* What tells it from the first of those. */
    const char *problem;
};

struct checkpoint_loader {
    struct arena *arena;
    VECTOR(struct found_tensor) found;
    VECTOR(const char *) unread;
    VECTOR(int) fds;
    int spill; /* A file without a name, for what was compressed. 0 until it is needed. */
};

struct source_file {
    const char *path;
    int fd;
    uint64_t size;
    bool is_kept; /* It stays open as long as the checkpoint. */
};

/* Close it whether or not this succeeds. */
bool source_open(struct checkpoint_loader *loader, const char *path, struct source_file *file, struct error *err);
void source_close(struct source_file *file);
/* The path of a file that another file names, which may not lie outside their folder. */
const char *source_path(struct checkpoint_loader *loader, const char *folder, struct str name, struct error *err);

/* A tensor of that file, as one piece. */
struct stored_tensor stored_from(struct arena *arena, const struct source_file *file, const struct tensor *tensor);
/* Gives a tensor its pieces, each with elements. Fails unless they hold each of its elements once. */
bool stored_set_pieces(struct stored_tensor *stored, struct stored_piece *pieces, size_t count, struct error *err);
/* Whether the two can be pieces of one tensor. */
bool stored_alike(const struct stored_tensor *a, const struct stored_tensor *b);

/* The result lasts until the next is added. NULL past a limit. */
struct found_tensor *loader_add(struct checkpoint_loader *loader, struct str name, struct stored_tensor stored,
                                enum tensor_origin origin, struct error *err);
/* Orders those from `first` on by name, with layer 2 before layer 10. */
void loader_sort(struct checkpoint_loader *loader, size_t first);

/* The bytes of a tensor, as a header claims them. */
struct byte_range {
    const char *path; /* The same pointer for the same file. */
    uint64_t begin, end;
    struct str name;
};

/* Sorts them, and fails if two overlap. */
bool byte_ranges_check(struct byte_range *ranges, size_t count, struct error *err);

/* What torch.save wrote. Close it whether or not opening succeeds. */
struct torch_file {
    struct source_file source;
    struct archive archive;
};

bool torch_file_open(struct checkpoint_loader *loader, const char *path, struct torch_file *file, struct error *err);
/* Adds all tensors under the item, named by their keys from there. */
bool torch_file_add(struct checkpoint_loader *loader, struct torch_file *file, const struct pickled *item,
                    struct error *err);
void torch_file_close(struct torch_file *file);

/* One file of any kind. A lone tensor gets an empty name. */
bool saved_file_read(struct checkpoint_loader *loader, const char *path, struct error *err);
bool safetensors_read(struct checkpoint_loader *loader, const char *path, struct error *err);
/* The shards that an index lists. Adds their names to `files`. */
bool shard_index_read(struct checkpoint_loader *loader, const char *path, struct map *files, struct error *err);
/* A folder of torch.distributed.checkpoint. */
bool distributed_read(struct checkpoint_loader *loader, const char *folder, struct error *err);
/* A folder with these entries, among which are mp_rank_* folders. */
bool megatron_read(struct checkpoint_loader *loader, const char *folder, const struct str *names, size_t count,
                   struct error *err);
/* Any of these, or a folder of them. */
bool saved_path_read(struct checkpoint_loader *loader, const char *path, struct error *err);

/* Whether it is one that trainers keep beside a model, such as "best_val_loss". */
bool tensor_name_tells_progress(struct str plain);
/* Fills in the name, and the use unless that is USE_COMPUTED. */
void tensor_name_read(struct arena *arena, const struct found_tensor *found, struct saved_tensor *tensor);

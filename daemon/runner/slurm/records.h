/* records.h - what the files of a job folder hold. Each _pass function both saves and loads (engine/job/part.h). */
#pragma once

#include "engine/job/env.h"
#include "engine/job/part.h"
#include "runner/slurm/job_folder.h"

enum { SLURM_TASKS_MAX = 10000 };

/* The file `job`. */
struct manifest {
    struct str assignment; /* Packed. */
    uint64_t fingerprint;
    size_t batch_count;
    VECTOR(uint32_t) batch_of; /* These two are by unit. */
    VECTOR(uint64_t) weights;

    /* Not saved: batch B is units[starts[B]] up to units[starts[B + 1]], ascending. */
    size_t *units, *starts;
    struct arena arena;
};

void manifest_pass(struct manifest *manifest, struct part *part);
/* Sets `units` and `starts`. */
void manifest_index(struct manifest *manifest);
bool manifest_write(struct manifest *manifest, struct job_folder *place, struct error *err);
/* Refuses one that another version of drift wrote. */
bool manifest_read(struct manifest *manifest, struct job_folder *place, struct error *err);
void manifest_fini(struct manifest *manifest);

static inline size_t batch_size(const struct manifest *manifest, size_t batch)
{
    return manifest->starts[batch + 1] - manifest->starts[batch];
}

struct kept_message {
    enum message_level level;
    struct str text;
};

/* How far a unit is, or the last pass. */
struct saved_progress {
    size_t unit;
    struct str stage;
    double fraction;
};

/* What a task tells the head node: the whole of a .progress file, and the first section of a round or the outcome.
 * A round has the progress of each of its units, in order. All zeros is an empty one. */
struct news {
    VECTOR(struct saved_progress) units;
    VECTOR(struct kept_message) messages;
    VECTOR(struct held_file) files;
    struct arena arena;
};

void news_pass(struct news *news, struct part *part);
/* Loads the first section of a file. Unless `second` is NULL, it gets the next one, which points into `room`. */
bool news_read(struct news *news, const char *path, struct buffer *room, struct str *second, struct error *err);
/* Whether they are those of a round that starts there. */
bool news_is_round(const struct news *news, const struct manifest *manifest, size_t batch, size_t start);
/* Frees it, and leaves it empty. */
void news_clear(struct news *news);

/* What units add to a summary. Loading adds to it, and saving leaves it as it is. */
void summary_pass(struct summary *summary, struct part *part);

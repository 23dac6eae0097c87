#include "runner/slurm/batches.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/path.h"
#include "engine/formats/format.h"

enum {
    /* A large run has a hundred million tensor files, and each look is a call to the file server. */
    LOOKS_IN_ALL = 1 << 16,
    LOOKS_A_FOLDER_MIN = 8,
    /* About what dump.json says of one tensor. */
    JSON_BYTES_A_TENSOR = 400,
};

static void add_to_fingerprint(void *visitor, const char *path)
{
    uint64_t *fingerprint = visitor, pair[] = {*fingerprint, str_hash(str_from(path))};

    *fingerprint = str_hash((struct str){(const char *)pair, sizeof pair});
}

uint64_t units_fingerprint(const struct unit_work *work)
{
    uint64_t fingerprint = work->count;

    for (size_t unit = 0; unit < work->count; unit++)
        work->inputs(work->context, unit, add_to_fingerprint, &fingerprint);
    return fingerprint;
}

struct scales {
    uint64_t bytes;
    size_t looks; /* For each folder of tensors. */
};

static uint64_t weigh_tensors(const char *folder, size_t looks, uint64_t json_size)
{
    DIR *listing = opendir(folder);
    const struct dirent *entry = NULL;
    uint64_t bytes = 0, seen = 0;
    struct stat status;

    if (!listing)
        return 0;
    while ((entry = readdir(listing)) && seen < looks) {
        if (entry->d_name[0] == '.')
            continue;
        seen++;
        if (fstatat(dirfd(listing), entry->d_name, &status, 0) == 0)
            bytes += (uint64_t)status.st_size;
    }
    closedir(listing);
    return entry && seen ? bytes / seen * MAX(seen, json_size / JSON_BYTES_A_TENSOR) : bytes;
}

/* What cannot be read weighs nothing: its task will say what is wrong. */
static void weigh_input(void *visitor, const char *path)
{
    struct scales *scales = visitor;
    struct arena arena = {0};
    struct stat status;
    const struct format *format = format_of(path);

    /* A recording's few tensor files are read only for a suspect. */
    for (const struct rank_file *file = format->files; format->is_recording && file->name; file++)
        if (stat(arena_concat(&arena, path_folder(str_from(path)), str_from(file->name)).data, &status) == 0)
            scales->bytes += (uint64_t)status.st_size;
    if (!format->is_recording && stat(path, &status) == 0)
        scales->bytes += (uint64_t)status.st_size +
                         weigh_tensors(dump_tensor_folder(&arena, path), scales->looks, (uint64_t)status.st_size);
    arena_free(&arena);
}

void units_weigh(const struct unit_work *work, uint64_t *weights)
{
    for (size_t unit = 0; unit < work->count; unit++) {
        struct scales scales = {.looks = MAX(LOOKS_IN_ALL / 2 / work->count, LOOKS_A_FOLDER_MIN)};

        work->inputs(work->context, unit, weigh_input, &scales);
        weights[unit] = scales.bytes;
    }
}

struct load {
    uint64_t weight;
    size_t index;
};

static int order_heaviest_first(const void *first, const void *second)
{
    const struct load *a = first, *b = second;

    if (a->weight != b->weight)
        return a->weight > b->weight ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static bool is_lighter(struct load a, struct load b)
{
    return a.weight != b.weight ? a.weight < b.weight : a.index < b.index;
}

static void sink_top(struct load *heap, size_t count)
{
    struct load top = heap[0];
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_lighter(heap[child + 1], heap[child]);
        if (!is_lighter(heap[child], top))
            break;
        heap[at] = heap[child];
    }
    heap[at] = top;
}

/* The heaviest unit that is left goes to the lightest batch. */
void units_deal(const uint64_t *weights, size_t count, size_t batch_count, uint32_t *batch_of)
{
    struct load *units = xcalloc(count, sizeof *units), *batches = xcalloc(batch_count, sizeof *batches);

    for (size_t i = 0; i < count; i++)
        units[i] = (struct load){MAX(weights[i], 1), i};
    for (size_t i = 0; i < batch_count; i++)
        batches[i].index = i;
    qsort(units, count, sizeof *units, order_heaviest_first);
    for (size_t i = 0; i < count; i++) {
        batch_of[units[i].index] = (uint32_t)batches[0].index;
        batches[0].weight += units[i].weight;
        sink_top(batches, batch_count);
    }
    free(units);
    free(batches);
}

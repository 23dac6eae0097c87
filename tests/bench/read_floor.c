/* read_floor THREADS FOLDER...
 *
 * Prints the seconds that the threads take only to read every file under the folders: the floor for any
 * program that reads them. They share the work in blocks, and read into buffers that stay in the cache.
 */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "runner/pool.h"

enum { BLOCK_SIZE = 4 << 20, READ_SIZE = 128 << 10, THREADS_MAX = 4096 };

struct block {
    const char *path;
    uint64_t first, end;
};

static VECTOR(struct block) blocks;

static int add_file(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)walk;
    if (kind != FTW_F || !S_ISREG(status->st_mode) || status->st_size == 0)
        return 0;
    uint64_t size = (uint64_t)status->st_size;
    const char *kept = xstrdup(path);
    for (uint64_t first = 0; first < size; first += BLOCK_SIZE)
        VECTOR_PUSH(blocks, (struct block){kept, first, MIN(first + BLOCK_SIZE, size)});
    return 0;
}

static void read_block(void *context, size_t index, unsigned worker)
{
    _Alignas(64) char bytes[READ_SIZE];
    const struct block *block = &blocks.items[index];
    struct error err;
    uint64_t size;
    int fd = file_open(block->path, &size, &err);
    bool ok = fd >= 0;

    (void)context, (void)worker;
    for (uint64_t at = block->first; ok && at < block->end; at += READ_SIZE)
        ok = file_read_at(fd, bytes, MIN(READ_SIZE, block->end - at), at) >= 0 || error_errno(&err, "%s", block->path);
    if (!ok) {
        fprintf(stderr, "%s\n", err.text);
        _exit(1);
    }
    close(fd);
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    uint64_t threads = 0;

    if (argc < 3 || !str_to_u64(str_from(argv[1]), &threads) || threads < 1 || threads > THREADS_MAX) {
        fprintf(stderr, "usage: read_floor THREADS FOLDER...\n");
        return 2;
    }
    for (int i = 2; i < argc; i++) {
        if (nftw(argv[i], add_file, 16, 0) != 0) {
            perror(argv[i]);
            return 1;
        }
    }
    struct parallel *pool = pool_create((unsigned)threads);
    double start = now();
    parallel_for(pool, blocks.count, read_block, NULL);
    printf("%.4f\n", now() - start);
    pool_destroy(pool);
    return 0;
}

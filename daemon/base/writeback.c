#include "base/writeback.h"

#include <fcntl.h>

enum {
    BLOCK_SIZE = 4 << 20,
    WRITE_LAG = 1, /* In blocks. Other threads may still be filling the last. */
    DROP_LAG = 8,  /* Only pages that have reached the disk can be dropped. */
};

void writeback_advance(int fd, uint64_t start, uint64_t end, bool is_read_back)
{
    for (uint64_t block = start / BLOCK_SIZE; block < end / BLOCK_SIZE; block++) {
        if (block >= WRITE_LAG)
            sync_file_range(fd, (off_t)(block - WRITE_LAG) * BLOCK_SIZE, BLOCK_SIZE, SYNC_FILE_RANGE_WRITE);
        if (block >= DROP_LAG && !is_read_back)
            posix_fadvise(fd, (off_t)(block - DROP_LAG) * BLOCK_SIZE, BLOCK_SIZE, POSIX_FADV_DONTNEED);
    }
}

void writeback_flush(int fd)
{
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
}

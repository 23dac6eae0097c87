/* overflow_scan.h - one pass over a rank's ops for NaN and infinity. */
#pragma once

#include "engine/comm/origin.h"
#include "engine/formats/msprobe/dump_file.h"

/* An op with a non-finite tensor. */
struct nonfinite_op {
    struct suspect suspect;
    uint64_t offset; /* For dump_read_op(). */
    bool is_bad;     /* It made the value from finite inputs. */
    bool is_mask;    /* Its only fault is a Min of -inf. */
};

/* Any op may be none. */
struct overflow_scan {
    struct nonfinite_op suspects[ORIGIN_STAGE_COUNT];
    struct nonfinite_op first, first_unlike_mask; /* Whether bad or not. */
    size_t op_count, nonfinite_count;
    size_t unchecked_count; /* The other ops with a tensor that has no statistics, as in an xor dump. */
    bool has_statistics;
};

/* Also fills the rank's log. The result owes nothing to the dump. */
void overflow_scan_rank(struct overflow_scan *scan, struct comm_log *log, struct run_parts world,
                        const struct dump *dump);
void overflow_scan_fini(struct overflow_scan *scan);

/* overflow_scan.h - one pass over a rank's calls for NaN and infinity. */
#pragma once

#include "engine/comm/origin.h"
#include "engine/model/dump.h"

/* A call with a non-finite tensor. */
struct nonfinite_call {
    struct suspect suspect;
    bool is_bad;  /* It made the value from finite inputs. */
    bool is_mask; /* Its only fault is a Min of -inf. */
};

struct overflow_scan {
    struct nonfinite_call first, first_unlike_mask; /* Whether bad or not. Either may be none. */
    uint64_t suspect_offset;
    bool suspect_is_mask, has_statistics;
    bool has_masks; /* In a recording, where they count as finite. */
    size_t finite_count, nonfinite_count;
    size_t unchecked_count; /* The other calls. They have a tensor without statistics, as in an xor dump. */
};

/* Also fills the unit's log and its suspect in the search. The result owes nothing to the dump. */
struct overflow_scan overflow_scan_rank(struct origin_search *search, const struct unit *unit, const struct dump *dump);

/* " has Max nan and Min nan". */
void overflow_add_extremes(struct buffer *out, const struct value *value);

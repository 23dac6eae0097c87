/* head.h - recording.json: the tables that the records of numbers.bin point into. */
#pragma once

#include "engine/formats/msprobe/forms.h"
#include "engine/model/dump.h"
#include "engine/model/recording.h"

struct described_form {
    struct value value; /* Without a place, and for a tensor without statistics. */
    struct shard shard;
};

/* Each stack is a frame under the stack of its caller, which comes before it. */
struct stack_tree {
    const struct pyval *frames, *nodes; /* Lists, which have been checked. */
};

struct recording_head {
    struct recording recording; /* As far as the head tells it. */
    const struct pyval *callees;
    struct place *places;
    struct described_form *forms;
    struct value none; /* Stands for a tensor that was not measured. */
    uint32_t place_count, form_count, distinct_form_count, call_count, value_count;
    uint64_t size, crc; /* Of numbers.bin. */
};

/* Everything lives in the arena. */
bool recording_head_read(struct recording_head *head, struct arena *arena, const char *path, struct error *err);

/* record.h - what the pass over all ranks needs of one unit, once its dumps are gone.
 *
 * It holds numbers, vectors and heap strings, and points into nothing else, so it can go through a file. It
 * grows with the unit's communication calls and, if the step has several ranks, with its parameters.
 */
#pragma once

#include "engine/comm/log.h"
#include "engine/diagnose/diagnosis.h"
#include "engine/diagnose/shortfall.h"
#include "engine/diagnose/wording.h"

enum finding_text {
    FINDING_OP,
    FINDING_GOLDEN_OP,
    FINDING_MODULE, /* Its path. */
    FINDING_API,    /* "Functional.gelu" or "Functional.gelu backward". Findings of one API and cause form a group. */
    FINDING_REASON,
    FINDING_DETAILS, /* Sentences, each ended by a newline. */
    FINDING_SOURCE,
    FINDING_GOLDEN_SOURCE,
    FINDING_SCOPE,   /* What the dumper should record to show more, as a JSON list; NULL if it has already. */
    FINDING_TENSORS, /* The same for the recorder: a module's path. */
    FINDING_TEXT_COUNT
};

/* The first candidate of a group. */
struct unit_finding {
    char *texts[FINDING_TEXT_COUNT]; /* NULL for none. */
    enum cause cause;
    uint32_t position;
    struct comm_position start;
    float error, noise, excess;
    double shown_error;        /* For the user, where `error` is for thresholds. */
    uint32_t calls, api_calls; /* In the group, and of its API. */
    uint32_t token_count;      /* As in struct diagnosed_suspect. */
    float token_errors[TOKEN_BINS];
    bool follows, is_received, is_communication;
    bool is_update; /* It comes before all calls of its step. */
    bool is_entry;  /* It is the first tensor of a pass, which may have come from another rank unrecorded. */
};

/* A tensor that other ranks may hold too. */
struct shared_tensor {
    char *call, *place, *module;
    uint64_t name;   /* A hash of its call and place. */
    uint64_t digest; /* Of its size, extremes and checksum. */
    double norm;
    uint32_t position;
    struct comm_position start;
    uint32_t reduced_by;          /* The all-reduce that gave it or that sums its gradient, or NO_INDEX. */
    bool is_parameter, is_matrix; /* A matrix is a parameter of two or more dimensions. */
};

/* A weight as a step begins. It is kept until the next step has shown its update. */
struct weight_state {
    char *call, *place, *module;
    uint64_t name; /* A hash of its module and place. */
    int64_t rank;
    uint32_t position;
    double stats[SIDE_COUNT][STAT_COUNT];
    double floors[STAT_COUNT];                 /* By how much rounding alone may move each. */
    double root;                               /* Of its number of elements. */
    float gradient_error, next_gradient_error; /* The largest before this step, and with it. */
    bool is_matrix, is_bias;
};

enum basis { BASIS_STATISTICS, BASIS_CHECKSUMS, BASIS_SKETCHES, BASIS_TENSORS };

struct unit_figures {
    uint64_t statuses[CALL_STATUS_COUNT]; /* Calls. */
    uint64_t compared_calls;
    uint32_t parameters, data; /* Tensors that were compared. */
    bool parameters_differ, data_differ;
    bool has_golden, has_apis, has_modules, has_rank, has_xor;
    enum basis basis;
    /* For --follow: hashes of each side's last op, and whether the target has come as far as the golden run. */
    uint64_t ending, golden_ending;
    bool reaches_golden_end;
    uint64_t replicated_tensors;
    float update_error; /* Of the median matrix, in the update before this step; or negative. */
    float sensitivity;
    float result_error, gradient_error; /* Of the last forward result, and of the median gradient; or negative. */
};

/* All zeros is an empty one. */
struct unit_record {
    struct unit_id id;
    uint32_t batch; /* The units of one step share this number, and are next to each other in order of rank. */
    bool has_failed;
    char *shortfalls[SHORTFALL_COUNT]; /* NULL for those that it does not have. */
    struct unit_figures figures;
    char *notes[UNIT_NOTE_COUNT];
    char *outcomes[OUTCOME_KIND_COUNT]; /* A sentence on each, or NULL. */
    char *folder;                       /* Of the target's dump. */
    /* The first all-reduce of gradients that only the target records, or NULL. */
    char *extra_reduction;
    uint32_t extra_reduction_position;
    VECTOR(struct weight_state) weights;
    VECTOR(struct unit_finding) findings;
    VECTOR(struct shared_tensor) shared;
    VECTOR(struct differing_setting) settings;
    VECTOR(struct kernel_error) kernels;
    struct comm_log log;
    VECTOR(float) sent; /* The outcome's `sent`, for each call of the log. */
};

/* The records of one step. */
struct step_records {
    struct unit_record *items;
    size_t count;
};

/* Free what only the checks across ranks need, and what only the next step does. */
void record_drop_shared(struct unit_record *record);
void record_drop_weights(struct unit_record *record);
void record_fini(struct unit_record *record);
/* Leaves only which unit it is. */
void record_clear(struct unit_record *record);
/* Saves it, or loads an empty one. A new text in any of these structs needs a line in visit_texts(). */
void record_pass(struct unit_record *record, struct part *part);

/* A copy for a record to own, or NULL for an empty text. */
char *record_text(struct str text);
/* Lengthens such a text, which may be NULL. */
void text_append(char **text, const char *format, ...) PRINTF_LIKE(2, 3);

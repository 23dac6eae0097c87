/* line.h - a target value beside its golden one: the metrics, the verdict and the notes.
 *
 * Tables and graphs share this. The caller pairs the values, has their tensors measured if there are any
 * (tensor_lines.h), and then calls lines_judge() on the lines of each call.
 */
#pragma once

#include "engine/infer/garbage.h"
#include "engine/job/summary.h"
#include "engine/measure/sketch_gap.h"
#include "engine/pair/pairing.h"

enum cell_kind {
    CELL_NOT_AVAILABLE,   /* N/A */
    CELL_INTEGER,         /* 0, -3 */
    CELL_FLOAT,           /* 0.5, inf */
    CELL_PERCENT,         /* 25.0%, inf%, nan% */
    CELL_NAN,             /* Nan */
    CELL_DIFFERENT,       /* Diff */
    CELL_UNSUPPORTED,     /* unsupported */
    CELL_SHAPE_UNMATCHED, /* shape unmatched */
    CELL_BLANK,           /* One space. */
};

struct cell {
    enum cell_kind kind;
    union {
        double number;
        __extension__ __int128 integer __attribute__((packed, aligned(8))); /* Holds any int64 minus another. */
    };
};

void cell_add_text(struct buffer *out, const struct cell *cell);

/* Indexes into a line's metrics. In statistics mode, add an enum statistic to one of the first two. */
enum { METRIC_DIFF = 0, METRIC_RELATIVE = STAT_COUNT, STATISTICS_METRIC_COUNT = 2 * STAT_COUNT };
enum tensor_metric {
    METRIC_COSINE,
    METRIC_DISTANCE,
    METRIC_MAX_ABS,
    METRIC_MAX_RELATIVE,
    METRIC_ONE_THOUSANDTH,
    METRIC_FIVE_THOUSANDTHS,
    TENSOR_METRIC_COUNT
};
/* NormRelativeErr. In tensor mode it is no column, but is measured too. */
enum { METRIC_NORM_ERROR = METRIC_RELATIVE + STAT_NORM };

/* The metrics' column names; none in md5 and structure modes. */
size_t metric_count(enum dump_mode mode);
struct str metric_name(enum dump_mode mode, size_t metric);

struct line {
    struct str name, golden_name;
    const struct value *target;                   /* NULL only for a value that an inference run alone has. */
    const struct value *golden;                   /* NULL when unmatched; in a graph, for a surplus parameter. */
    const struct call *target_call, *golden_call; /* Those that dumped them, or NULL. */
    /* Against an inference run: the other parts of what the other side has fused, or NULL. */
    const struct dumped_value *target_rest, *golden_rest;
    bool is_against_inference; /* Its statistics then show as floats. */
    struct cell metrics[STATISTICS_METRIC_COUNT];
    enum verdict verdict;
    unsigned rules;     /* Those that fired; line_add_messages() words them. */
    unsigned notes;     /* BIT(enum note). The caller may set some beforehand; judging only adds. */
    const char *reason; /* Why its tensors could not be compared, or NULL. */
    struct str remark;  /* One more sentence for Err_message, by which a merge has raised the verdict. */
};

/* Against an inference run, a side may be several values or none. */
struct dumped_value line_side(const struct line *line, enum side side);
/* As the table shows it. Several parts have their largest Max and their least Min, but no number for the others. */
struct scalar line_statistic(const struct line *line, enum side side, enum statistic statistic);

enum line_field { FIELD_DTYPE, FIELD_SHAPE, FIELD_CHECKSUM, FIELD_FILE, FIELD_MEAN, FIELD_NORM };
/* That of each part, with ";" between them. "N/A" for a side without a value. */
void line_add_field(struct buffer *out, const struct line *line, enum side side, enum line_field field);

/* msprobe's table and graph differ in their statistics cells and in how they treat null. */
enum dialect { DIALECT_TABLE, DIALECT_GRAPH };

struct judging {
    enum dump_mode mode;
    enum dialect dialect;
    bool crosses_frameworks;
    bool skips_rules; /* As -da does, so that only notes give verdicts. */
    /* For graphs: */
    bool is_merged;
    bool ignores_shapes;  /* A merged parameter keeps the shape of its shard. */
    enum backend backend; /* Of --consistent_check. */
};

void line_measure_statistics(enum dialect dialect, struct line *line);

/* Sets the verdict, rules and notes of all the lines of one call. In statistics mode it measures them first. */
void lines_judge(const struct judging *how, struct line *lines, size_t count);

static inline struct sketch_gap line_sketch_gap(const struct line *line)
{
    return sketch_gap_measure(line->target, line->golden);
}

/* Whether either side may hold memory that nothing has written. */
enum garbage line_garbage(const struct line *line);

/* The cell "Requires_grad Consistent". */
bool line_requires_grad_consistent(enum dialect dialect, const struct line *line);

/* Whether the target's Max or Min is NaN or infinite while the golden's are not. */
bool line_turns_nonfinite(const struct line *line);

/* Err_message: a JSON list with a sentence for each rule that fired, and for each note. */
void line_add_messages(struct buffer *out, const struct line *line);

/* "Norm 15.3 against 3.82". */
void line_add_statistic(struct buffer *out, const struct line *line, enum statistic statistic);

/* What gives a line that did not pass its verdict, with its numbers. */
void line_explain(struct buffer *out, const struct line *line);
/* Offers such a line to the summary. */
void line_report(struct summary *summary, struct unit_id unit, uint64_t position, const struct line *line);

/* samples.h - the timings in a set of benchmark files, whatever their format. Times are microseconds. */
#pragma once

#include "base/alloc.h"
#include "base/error.h"
#include "base/map.h"

enum { PERF_SAMPLES_MAX = 2000000, PERF_RUNS_MAX = 100000, PERF_HOSTS_MAX = 100000, PERF_NAME_MAX = 255 };

/* Samples of one key measure the same thing. The texts are C strings too, and valid UTF-8. */
struct perf_key {
    struct str name;
    int64_t kernel, ranks, ranks_per_node;
    struct str type, redop, place;
    int64_t size;
};

/* By the fields in the order above. A series is the keys that differ only in size. */
int perf_series_compare(const struct perf_key *a, const struct perf_key *b);
int perf_key_compare(const struct perf_key *a, const struct perf_key *b);
/* Bus bandwidth over algorithm bandwidth; 0 if unknown. */
double perf_bus_factor(const struct perf_key *key);

/* Which threshold applies. */
enum perf_target { TARGET_BY_SIZE, TARGET_LATENCY, TARGET_THROUGHPUT };

const char *perf_target_name(enum perf_target target);
enum perf_target perf_target_parse(struct str name);

/* One run of a benchmark, or one file of JSON lines. */
struct perf_source {
    const char *file;
    const char *hosts; /* The first few, for a person; NULL if unknown. */
};

struct perf_sample {
    struct perf_key key;
    double time;
    enum perf_target target;
    bool wrong;     /* The benchmark found wrong values. */
    bool is_stored; /* It comes from JSON lines or a history, and not from a log that was read just now. */
    const struct perf_source *source;
};

enum perf_problem_kind { PROBLEM_WRONG, PROBLEM_INCOMPLETE, PROBLEM_NOTHING_COMPARED };

const char *perf_problem_name(enum perf_problem_kind kind);

struct perf_problem {
    const char *file; /* NULL for PROBLEM_NOTHING_COMPARED. */
    size_t run;       /* From 1. */
    enum perf_problem_kind kind;
};

/* What the user says of logs that do not tell. NULL and 0 say nothing. */
struct perf_hints {
    const char *name;
    int64_t ranks, ranks_per_node;
};

/* Everything is in the order of the input, and lives as long as the set. */
struct sample_set {
    struct arena arena;
    struct map texts, known_hosts;
    VECTOR(struct perf_sample) samples;
    VECTOR(struct perf_problem) problems;
    VECTOR(struct str) hosts;
    size_t run_count;
};

void sample_set_init(struct sample_set *set);
void sample_set_fini(struct sample_set *set);

/* Copies the key's texts, and settles its redop and the target. Drops a sample of size 0, and refuses a bad time. */
bool sample_set_add(struct sample_set *set, struct perf_sample sample, struct error *err);
/* Replaces the text by the set's own copy, trimmed. */
bool sample_set_keep_text(struct sample_set *set, struct str *text, struct error *err);
/* The same for a host, which joins the set's list. */
bool sample_set_keep_host(struct sample_set *set, struct str *host, struct error *err);

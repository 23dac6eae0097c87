/* job_kind.h - the kinds of job, each declared once in kinds/, and a request's options read through that declaration.
 *
 * Nothing here opens a file or keeps state, so the client, the daemon's loop and the runner all use it.
 */
#pragma once

#include "proto/flag.h"
#include "proto/message.h"

enum option_relation { NEEDS, EXCLUDES };

/* A request with one of `flags` needs one of `others`, or may have none of them. Both are names with spaces between. */
struct option_rule {
    const char *flags; /* Empty for every request. NULL ends a table. */
    enum option_relation relation;
    const char *others;
    const char *refusal; /* The error. NULL for one that names the two flags, which suits one other or EXCLUDES. */
    const char *reason;  /* Optional: follows "--a needs --b, " in that error. */
    bool fails_job;      /* The CLI leaves it to the job, so its exit status is 1 and not that of a bad command line. */
};

struct job_kind {
    Drift__JobRequest__KindCase id;
    const char *command;                       /* Its field's name in JobRequest, in which '-' may stand for '_'. */
    const char *synopsis, *purpose, *examples; /* As in client/command.h. */
    const struct flag *options;
    const struct option_rule *rules; /* Optional. */
    /* Optional: what neither table can state. */
    bool (*check)(const Drift__JobRequest *request, struct error *err);
    bool uses_histories; /* Its environment names their folder. */
    struct {
        unsigned position; /* Among the form's tabs, from 1. 0 for a kind that the form does not offer. */
        const char *title, *purpose;
    } form;
};

extern const struct job_kind diagnose_kind, compare_kind, graph_visualize_kind, overflow_check_kind, merge_result_kind,
    perf_check_kind;
/* In the order of the help. NULL ends the list. */
extern const struct job_kind *const job_kinds[];

/* NULL if the request is NULL, or of no kind that this version knows. */
const struct job_kind *job_kind_of(const Drift__JobRequest *request);
/* By its long name. NULL if the kind has none such. */
const struct flag *job_kind_option(const struct job_kind *kind, struct str name);
/* NULL for a flag that sets none. */
const ProtobufCFieldDescriptor *job_kind_field(const struct job_kind *kind, const struct flag *option);
/* A request of that kind with no option set. */
Drift__JobRequest *job_kind_new_request(const struct job_kind *kind, struct arena *arena);

/* The rest is for a request of a known kind, and the rows of that kind. */

/* As message_field_at() gives them. None if the option is not set: absent, empty, false or 0. */
struct field_values option_values(const Drift__JobRequest *request, const struct flag *option);
/* The `index`th of them, for a path or a text; a mapping's file. */
struct str option_text(struct field_values values, size_t index);
/* The message from which the option's `field` is found. */
ProtobufCMessage *option_root(const Drift__JobRequest *request, const struct flag *option);
/* The next option after `last` (NULL at first) that the request sets, or NULL. */
const struct flag *option_next_set(const Drift__JobRequest *request, const struct flag *last);

/* finding.h - what the rules for checkpoints find, and how they word it. */
#pragma once

#include "base/alloc.h"
#include "engine/diagnose/judgement.h"
#include "engine/pair/content/paired.h"

struct tensor_finding {
    const char *reason; /* A clause about the tensor, such as "is absent from the target". NULL if it has no finding. */
    const char *rule;   /* The same pointer for findings of one kind. */
    const struct tensor_link *link; /* Or NULL. */
    enum cause cause;
    double error;
    bool is_doubt; /* It may be meant, and the tensors cannot tell. */
    bool is_accepted;
};

struct judged_checkpoints {
    struct arena *arena;
    const struct accept_list *accept; /* Or NULL. */
    const struct dump *dumps[SIDE_COUNT];
    const struct content_pairing *content;
    struct tensor_finding *findings[SIDE_COUNT]; /* By tensor. */
    struct excused_fault *excused;               /* The latest first. */
};

static inline struct tensor_finding *finding_of(const struct judged_checkpoints *judged,
                                                const struct paired_tensor *paired, enum side side)
{
    return &judged->findings[side][paired - judged->content->tensors[side]];
}

/* For a tensor without links. Whether it holds nothing that the other side should have. */
static inline bool tensor_is_optional(const struct paired_tensor *paired)
{
    const struct saved_tensor *tensor = paired->tensor;

    return paired->is_set_aside ||
           (!paired->namesake && (tensor->use == USE_DERIVED || (!tensor->stored.count && !tensor->problem)));
}

/* A tensor keeps its first finding, but a fault replaces a doubt. The format is the finding's rule. */
void finding_add(struct judged_checkpoints *judged, const struct paired_tensor *paired, enum side side,
                 struct tensor_finding finding, const char *format, ...) PRINTF_LIKE(5, 6);
/* After the last finding: brings back the faults whose entries of --accept have since settled a doubt. */
void findings_restore_unexcused(struct judged_checkpoints *judged);

#define FAULT(kind, of) ((struct tensor_finding){.link = (of), .cause = (kind), .error = 1})
#define DOUBT(kind, of) ((struct tensor_finding){.link = (of), .cause = (kind), .error = 1, .is_doubt = true})
#define BLAME_LINK(judged, finding, link, ...) \
    finding_add(judged, link_end((judged)->content, link, SIDE_TARGET), SIDE_TARGET, finding, __VA_ARGS__)

static inline const char *link_label(const struct tensor_link *link, enum side side)
{
    return link->tensors[side]->label.data;
}

/* These texts live in the arena. */

/* "equal", or "transposed and scaled by 0.125". The first form leaves out the dtypes. */
const char *link_layout_text(struct arena *arena, const struct tensor_link *link);
const char *link_text(struct arena *arena, const struct tensor_link *link);
/* "rows 8:16". */
const char *lines_text(struct arena *arena, const struct saved_tensor *tensor, struct line_cut cut, uint64_t first,
                       uint64_t count);
const char *shape_text(struct arena *arena, const struct saved_tensor *tensor);
/* How a target tensor is made: "fused from q, k and v, interleaved". With `by_family` it names families, and is empty
 * for a tensor that is only renamed or converted. */
const char *making_text(struct arena *arena, const struct content_pairing *content, const struct paired_tensor *target,
                        bool by_family);

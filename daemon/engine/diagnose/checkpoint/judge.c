#include "engine/diagnose/checkpoint/judge.h"

#include <inttypes.h>
#include <math.h>

#include "base/percent.h"
#include "engine/diagnose/checkpoint/conversion.h"
#include "engine/formats/checkpoint/checkpoint.h"
#include "engine/formats/format.h"
#include "engine/pair/content/content.h"
#include "engine/pair/policy.h"

/* Of the unit's progress. */
#define READ_SHARE 0.02

static const char *const side_names[SIDE_COUNT] = {"target", "golden checkpoint"};

/* Merging an adapter in another order or precision leaves that. In 16 bits, so does truncating. */
static bool seems_recomputed(const struct tensor_link *link)
{
    const struct difference *difference = &link->difference;
    double roundoff = dtypes[DTYPE_FLOAT32].roundoff, count = (double)difference->count;

    return !link->is_guess && (double)difference->elements.intolerable > MAX(count / 100, 4) &&
           link_error(link) <= 2 * roundoff &&
           difference->sums.max_error <= 64 * roundoff * sqrt(difference->sums.golden_square / count);
}

static void judge_elements(struct judged_checkpoints *judged, const struct tensor_link *link)
{
    const struct difference *difference = &link->difference;
    struct arena *arena = judged->arena;
    struct tensor_finding fault = {
        .link = link, .cause = link_is_computed(link) ? CAUSE_OUTPUT : CAUSE_PARAMETER, .error = link_error(link)};
    const char *golden = link_label(link, SIDE_GOLDEN);

    if (link->is_misplaced) {
        BLAME_LINK(judged, FAULT(fault.cause, link), link, "is out of order: its %s are %s of %s",
                   lines_text(arena, link->tensors[SIDE_TARGET], link->cuts[SIDE_TARGET], link->run_starts[SIDE_TARGET],
                              link->run_length),
                   lines_text(arena, link->tensors[SIDE_GOLDEN], link->cuts[SIDE_GOLDEN], link->run_starts[SIDE_GOLDEN],
                              link->run_length),
                   golden);
    } else if (link->is_misshapen) {
        BLAME_LINK(judged, FAULT(CAUSE_SHAPE, link), link, "has the shape %s against %s of %s%s",
                   shape_text(arena, link->tensors[SIDE_TARGET]), shape_text(arena, link->tensors[SIDE_GOLDEN]), golden,
                   link->likeness == LIKENESS_EXACT
                       ? ", and the elements in the same order: it was reshaped and not transposed"
                       : "");
    } else if (difference->nonfinite_differs) {
        BLAME_LINK(judged, FAULT(CAUSE_NONFINITE, link), link, "does not have NaN or infinity in the same places as %s",
                   golden);
    } else if (link->likeness == LIKENESS_UNDERFLOWED) {
        fault.cause = CAUSE_PRECISION;
        BLAME_LINK(judged, fault, link, "is off by %s, because its numbers are too small for the change of dtype",
                   PERCENT_TEXT(fault.error));
    } else if (link->row_error) {
        fault.is_doubt = true;
        BLAME_LINK(judged, fault, link, "has a row that is off by %s, although it is off by only %s in all",
                   PERCENT_TEXT(link->row_error), PERCENT_TEXT(fault.error));
    } else if (link->likeness == LIKENESS_CLOSE && link->tensors[SIDE_TARGET]->may_be_weight &&
               link->tensors[SIDE_GOLDEN]->may_be_weight) {
        fault.is_doubt = true;
        BLAME_LINK(judged, fault, link,
                   "is off by %s, as an activation may be and a weight may not, and its name does not tell which it is",
                   PERCENT_TEXT(fault.error));
    } else if (link->likeness == LIKENESS_DOUBTFUL) {
        fault.is_doubt = true;
        BLAME_LINK(judged, fault, link,
                   "is off by %s, and by %.3g at most, which is a little more than rounding usually leaves",
                   PERCENT_TEXT(fault.error), difference->sums.max_error);
    } else if (difference->imaginary_differs) {
        BLAME_LINK(judged, FAULT(fault.cause, link), link, "has other imaginary parts than %s", golden);
    } else if (link->likeness == LIKENESS_DIFFERENT && seems_recomputed(link)) {
        fault.is_doubt = true;
        BLAME_LINK(judged, fault, link,
                   "is off by %s, in its last bits only, as a weight is that was computed in another way",
                   PERCENT_TEXT(fault.error));
    } else if (link->likeness == LIKENESS_DIFFERENT) {
        BLAME_LINK(judged, fault, link, "differs from %s%s in %" PRIu64 " of %" PRIu64 " elements, by %s in all",
                   link_end(judged->content, link, SIDE_TARGET)->namesake &&
                           str_equal(link->tensors[SIDE_TARGET]->label, link->tensors[SIDE_GOLDEN]->label)
                       ? "the golden tensor"
                       : golden,
                   link->is_guess ? ", the only one left of its size," : "", difference->elements.intolerable,
                   difference->count, PERCENT_TEXT(fault.error));
    } else if (difference->shares_nan) {
        BLAME_LINK(judged, DOUBT(CAUSE_NONFINITE, link), link, "holds NaN, and so does %s", golden);
    }
}

static void judge_name(struct judged_checkpoints *judged, const struct paired_tensor *target)
{
    const struct tensor_link *link = target->links, *taker = target->namesake->links;

    for (const struct tensor_link *own = link; own; own = own->next[SIDE_TARGET])
        if (own->tensors[SIDE_GOLDEN] == target->namesake->tensor)
            return;
    if (taker &&
        link_end(judged->content, taker, SIDE_TARGET)->namesake == link_end(judged->content, link, SIDE_GOLDEN))
        BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link, "is swapped with %s", link_label(taker, SIDE_TARGET));
    else
        BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link, "holds the golden %s, and not %s",
                   link_label(link, SIDE_GOLDEN), target->namesake->tensor->label.data);
}

/* Only a vocabulary, which lies outside the layers, is padded with more than zeros. */
static void judge_spare(struct judged_checkpoints *judged, const struct paired_tensor *paired, enum side side)
{
    const struct spare_lines *spare = &paired->spare;
    const struct tensor_link *link = paired->links;
    bool is_in_layer = paired->tensor->name.number_count || link->tensors[!side]->name.number_count;

    if (!spare->count || (spare->are_blank && (spare->are_last || is_in_layer || link->next[side])))
        return;
    bool may_pad = spare->are_last && spare->are_finite && spare->count < spare->first && !is_in_layer;
    bool is_vocabulary = paired->tensor->name.role == WEIGHT_EMBEDDING || paired->tensor->name.role == WEIGHT_HEAD ||
                         link->follows_weight;
    const char *lines = lines_text(judged->arena, paired->tensor, spare->cut, spare->first, spare->count);
    struct tensor_finding finding = may_pad ? DOUBT(CAUSE_SHAPE, link) : FAULT(CAUSE_SHAPE, link);

    if (spare->are_blank)
        BLAME_LINK(judged, finding, link, "is shifted: the %s has zeros in %s, and not only at its end",
                   side_names[side], lines_text(judged->arena, paired->tensor, spare->cut, spare->first, 1));
    else if (side == SIDE_GOLDEN)
        BLAME_LINK(judged, finding, link, "lacks %s of %s, which are not zeros", lines, paired->tensor->label.data);
    else if (!may_pad || !is_vocabulary)
        BLAME_LINK(judged, finding, link, "has %s that are not zeros, and are in no golden tensor", lines);
}

static void judge_unlinked(struct judged_checkpoints *judged, const struct paired_tensor *paired, enum side side)
{
    const struct saved_tensor *own = paired->tensor, *other = paired->namesake ? paired->namesake->tensor : NULL;
    struct tensor_finding absent = own->use == USE_COMPUTED ? DOUBT(CAUSE_OUTPUT, NULL) : FAULT(CAUSE_PARAMETER, NULL);

    if (paired->twin || paired->is_zero_bias || tensor_is_optional(paired) || (other && side == SIDE_GOLDEN))
        return;
    if (own->problem || (other && other->problem))
        finding_add(judged, paired, side, DOUBT(CAUSE_PARAMETER, NULL), "was not compared: %s",
                    own->problem ? own->problem : other->problem);
    else if (other && (own->stored.count || other->stored.count))
        finding_add(judged, paired, side, FAULT(CAUSE_SHAPE, NULL), "has the shape %s against %s",
                    shape_text(judged->arena, own), shape_text(judged->arena, other));
    else if (!other && paired->original)
        finding_add(judged, paired, side, FAULT(CAUSE_REPLICA, NULL), "differs from its copy %s in the %s",
                    paired->original->tensor->label.data, side_names[side]);
    else if (!other)
        finding_add(judged, paired, side, absent, "is absent from the %s", side_names[!side]);
}

static void judge_tensors(struct judged_checkpoints *judged)
{
    for (enum side side = 0; side < SIDE_COUNT; side++)
        judged->findings[side] = ARENA_ARRAY(judged->arena, struct tensor_finding, judged->content->counts[side]);
    EACH_TENSOR (target, judged->content, SIDE_TARGET) {
        if (target->links && target->namesake)
            judge_name(judged, target);
        for (const struct tensor_link *link = target->links; link; link = link->next[SIDE_TARGET])
            judge_elements(judged, link);
    }
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        EACH_TENSOR (paired, judged->content, side) {
            if (paired->links)
                judge_spare(judged, paired, side);
            else
                judge_unlinked(judged, paired, side);
        }
    }
}

struct checkpoint_load {
    struct judged_checkpoints *judged;
    const struct open_unit *open;
    atomic_uint_fast64_t billionths; /* Of the target's elements that have been compared. */
};

static bool read_side(void *context, enum side side, struct arena *arena, const struct read_progress *progress,
                      struct error *err)
{
    const struct checkpoint_load *load = context;

    return side >= SIDE_COUNT ||
           (load->judged->dumps[side] = dump_load(arena, load->open->unit->ranks[side]->dump, progress, err));
}

static void report_share(void *context, double share)
{
    struct checkpoint_load *load = context;
    double done = (double)atomic_fetch_add(&load->billionths, (uint64_t)(share * 1e9)) / 1e9 + share;

    env_progress(load->open->env, load->open->unit->index, "tensors", READ_SHARE + (0.99 - READ_SHARE) * MIN(done, 1));
}

bool checkpoints_judge(struct judged_checkpoints *judged, const struct open_unit *open, struct mapping *mapping,
                       const struct meter *meter, bool wants_ranges, struct error *err)
{
    struct checkpoint_load load = {judged, open, 0};
    const struct content_options options = {meter, wants_ranges, {report_share, &load}};
    const struct pair_policy policy = {PAIR_BY_CONTENT, .mapping = mapping, .content = &options};
    struct pairing pairing;

    judged->arena = open->arena;
    if (mapping_is(mapping, MAPPING_API) || mapping_is(mapping, MAPPING_LAYER))
        return error_set(err, "-am and -lm map calls, which a checkpoint does not have; use -cm or -dm");
    if (!unit_read(open, READ_SHARE, read_side, &load, err) ||
        !pairing_make(&pairing, open->arena, (struct pair_side){judged->dumps[SIDE_TARGET], NULL},
                      (struct pair_side){judged->dumps[SIDE_GOLDEN], NULL}, &policy, err))
        return false;
    judged->content = pairing.content;
    judge_tensors(judged);
    conversion_check_places(judged);
    if (!conversion_check_layouts(judged, err))
        return false;
    findings_restore_unexcused(judged);
    return true;
}

void judged_checkpoints_fini(struct judged_checkpoints *judged)
{
    for (enum side side = 0; side < SIDE_COUNT; side++)
        checkpoint_close(judged->dumps[side]);
}

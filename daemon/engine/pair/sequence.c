#include "engine/pair/sequence.h"

#include <stdlib.h>

#include "base/alloc.h"

/* Longer sequences are paired through a window of this many calls, of which the first half is kept. */
enum { WINDOW = 768, NEIGHBOURS = 16 };
/* Relative differences of two tensors' sizes: what a coarser dtype may cause, and what float32 alone may. */
#define ALIKE_WITHIN 0.02
#define SAME_WITHIN 1e-4

/* A call without values, such as a view, only breaks ties. */
enum { WEIGHT_BARE = 1, WEIGHT_WORD = 4, WEIGHT_NAME = 4, WEIGHT_SHAPE = 8, WEIGHT_INPUT = 8, WEIGHT_OUTPUT = 12 };
enum { WEIGHT_SAME = 2, WEIGHT_ALIKE = WEIGHT_WORD + WEIGHT_NAME + WEIGHT_SHAPE + WEIGHT_INPUT + WEIGHT_OUTPUT };
_Static_assert((WEIGHT_ALIKE + WEIGHT_SAME) * WINDOW <= UINT16_MAX, "a window's weight must fit");

struct signature {
    uint64_t name, word, shape, checksum; /* Hashes; the last two are of the first tensor that it returns. */
    double input, output;                 /* The size of the first tensor of each, or NaN. */
    bool is_bare, is_module;
};

static struct signature signature_of(const struct listed_call *listed)
{
    const struct call *call = listed->node->call;
    struct signature signature = {str_hash(listed->name), .input = NAN, .output = NAN, .is_bare = !call->value_count,
                                  .is_module = call_is_module(call)};
    struct str word = call->callee->word;

    for (size_t i = 0; i < word.len; i++)
        if (word.data[i] != '_')
            signature.word = signature.word * 131 + (uint8_t)(word.data[i] | ' ');
    for (size_t i = call->value_count; i-- > 0;) {
        const struct value *value = &call->values[i];
        double size = isfinite(value->stats[STAT_NORM]) ? value->stats[STAT_NORM] : value->stats[STAT_MAX];

        if (value->form->kind == VALUE_TENSOR && value->place->section < SECTION_OUTPUT) {
            signature.input = size;
        } else if (value->form->kind == VALUE_TENSOR) {
            signature.shape = str_hash(value->form->shape_label);
            signature.checksum = isnan(size) ? str_hash(value_checksum(value)) : 0;
            signature.output = size;
        }
    }
    return signature;
}

static bool is_within(double a, double b, double share)
{
    return fabs(a - b) <= share * fabs(b) || (isnan(a) && isnan(b));
}

static unsigned weight_of(const struct signature *t, const struct signature *g)
{
    /* Another spelling of the operation counts only with a like result. */
    if (t->name != g->name &&
        (t->word != g->word || (t->shape != g->shape && !is_within(t->output, g->output, ALIKE_WITHIN))))
        return 0;
    bool is_same = t->checksum == g->checksum && is_within(t->output, g->output, SAME_WITHIN);
    /* A module's calls are mostly micro-batches. A mere likeness would give each module another of them. */
    if (t->is_bare || g->is_bare || (t->is_module && !(is_same && is_within(t->input, g->input, SAME_WITHIN))))
        return WEIGHT_BARE;
    return WEIGHT_WORD + WEIGHT_NAME * (t->name == g->name) + WEIGHT_SHAPE * (t->shape == g->shape) +
           WEIGHT_INPUT * is_within(t->input, g->input, ALIKE_WITHIN) +
           WEIGHT_OUTPUT * is_within(t->output, g->output, ALIKE_WITHIN) + WEIGHT_SAME * is_same;
}

struct pairer {
    struct call_list target, golden;
    const struct node **partners;
    struct signature *t, *g;
    uint16_t *best; /* The weight that can be had from each pair of places in the window on. */
    size_t at, golden_at;
};

static void pair_window(struct pairer *pairer)
{
    size_t rows = MIN(pairer->target.count - pairer->at, WINDOW);
    size_t columns = MIN(pairer->golden.count - pairer->golden_at, WINDOW), width = columns + 1;
    const struct signature *t = pairer->t + pairer->at, *g = pairer->g + pairer->golden_at;
    bool is_last = rows < WINDOW && columns < WINDOW;
    uint16_t *best = pairer->best;

    memset(best + rows * width, 0, width * sizeof *best);
    for (size_t i = rows; i--;) {
        uint16_t *row = best + i * width;

        row[columns] = 0;
        for (size_t j = columns; j--;) {
            unsigned paired = weight_of(&t[i], &g[j]) + row[width + j + 1], skipped = MAX(row[j + 1], row[width + j]);
            row[j] = (uint16_t)MAX(paired, skipped);
        }
    }
    size_t i = 0, j = 0;
    while (i < rows && j < columns && (is_last || MAX(i, j) < WINDOW / 2)) {
        const uint16_t *here = best + i * width + j;
        unsigned weight = weight_of(&t[i], &g[j]);

        if (weight && *here == weight + here[width + 1])
            pairer->partners[pairer->at + i++] = pairer->golden.items[pairer->golden_at + j++].node;
        else if (*here == here[width] && (*here != here[1] || pairer->target.count - pairer->at - i >=
                                                                  pairer->golden.count - pairer->golden_at - j))
            i++;
        else
            j++;
    }
    pairer->at += i;
    pairer->golden_at += j;
}

/* Whether the next two calls are so alike that no search is needed. A neighbour may be nearer still. */
static bool next_calls_agree(const struct pairer *pairer)
{
    const struct signature *t = &pairer->t[pairer->at], *g = &pairer->g[pairer->golden_at];
    unsigned weight = weight_of(t, g);

    if (t->is_bare && g->is_bare)
        return weight > 0;
    for (size_t i = 1; weight == WEIGHT_ALIKE && i <= NEIGHBOURS; i++)
        if ((pairer->at + i < pairer->target.count && weight_of(t + i, g) > weight) ||
            (pairer->golden_at + i < pairer->golden.count && weight_of(t, g + i) > weight))
            return false;
    return weight >= WEIGHT_ALIKE;
}

static struct signature *signatures_of(struct call_list list)
{
    struct signature *signatures = xcalloc(list.count, sizeof *signatures);

    for (size_t i = 0; i < list.count; i++)
        signatures[i] = signature_of(&list.items[i]);
    return signatures;
}

void sequences_pair(struct call_list target, struct call_list golden, const struct node **partners)
{
    bool same = target.count == golden.count;

    for (size_t i = 0; same && i < target.count; i++)
        same = str_equal(target.items[i].name, golden.items[i].name);
    for (size_t i = 0; i < target.count; i++)
        partners[i] = same ? golden.items[i].node : NULL;
    if (same || !target.count || !golden.count)
        return;
    struct pairer pairer = {target, golden, partners, signatures_of(target), signatures_of(golden), NULL, 0, 0};
    pairer.best = xcalloc((MIN(target.count, WINDOW) + 1) * (MIN(golden.count, WINDOW) + 1), sizeof *pairer.best);
    while (pairer.at < target.count && pairer.golden_at < golden.count) {
        if (next_calls_agree(&pairer))
            partners[pairer.at++] = golden.items[pairer.golden_at++].node;
        else
            pair_window(&pairer);
    }
    free(pairer.best);
    free(pairer.t);
    free(pairer.g);
}

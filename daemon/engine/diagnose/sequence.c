#include "engine/diagnose/sequence.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "engine/formats/msprobe/leaf.h"

/* Longer sequences are paired through a window of this many calls, of which the first half is kept. */
enum { WINDOW = 768 };
#define ALIKE_WITHIN 0.02

struct signature {
    uint64_t api, word, shape;
    double input, output; /* The size of the first tensor of each, or NaN. */
};

static double size_of(const struct value *value)
{
    double size;

    if (pyval_number(LEAF_STATISTIC(value, STAT_NORM), &size) && isfinite(size))
        return size;
    return pyval_number(LEAF_STATISTIC(value, STAT_MAX), &size) ? size : NAN;
}

static struct signature signature_of(const struct call *call)
{
    struct signature signature = {str_hash(call->callee->label), 0, 0, NAN, NAN};
    struct str word = call->callee->word;

    for (size_t i = 0; i < word.len; i++)
        if (word.data[i] != '_')
            signature.word = signature.word * 131 + (uint8_t)(word.data[i] | ' ');
    for (const struct value *value = call->values + call->value_count; value-- > call->values;) {
        if (value->form->kind != VALUE_TENSOR)
            continue;
        if (value->place->section == SECTION_OUTPUT) {
            signature.shape = str_hash(value->form->shape_label);
            signature.output = size_of(value);
        } else {
            signature.input = size_of(value);
        }
    }
    return signature;
}

static bool alike(double a, double b)
{
    return fabs(a - b) <= ALIKE_WITHIN * fabs(b) || (isnan(a) && isnan(b));
}

enum { WEIGHT_MAX = 9 };

static unsigned weight_of(const struct signature *t, const struct signature *g)
{
    if (t->word != g->word)
        return 0;
    return 1U + (t->api == g->api) + 2U * (t->shape == g->shape) + 2U * alike(t->input, g->input) +
           3U * alike(t->output, g->output);
}

struct pairer {
    struct op_list target, golden;
    const struct call **partners;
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
            pairer->partners[pairer->at + i++] = pairer->golden.items[pairer->golden_at + j++];
        else if (*here == here[width] && (*here != here[1] || pairer->target.count - pairer->at - i >=
                                                                  pairer->golden.count - pairer->golden_at - j))
            i++;
        else
            j++;
    }
    pairer->at += i;
    pairer->golden_at += j;
}

static bool same_apis(struct op_list target, struct op_list golden)
{
    for (size_t i = 0; target.count == golden.count && i < target.count; i++)
        if (!str_equal(target.items[i]->callee->label, golden.items[i]->callee->label))
            return false;
    return target.count == golden.count;
}

static struct signature *signatures_of(struct op_list list)
{
    struct signature *signatures = xcalloc(list.count + 1, sizeof *signatures);

    for (size_t i = 0; i < list.count; i++)
        signatures[i] = signature_of(list.items[i]);
    return signatures;
}

void sequences_pair(struct op_list target, struct op_list golden, const struct call **partners)
{
    bool same = same_apis(target, golden);

    for (size_t i = 0; i < target.count; i++)
        partners[i] = same ? golden.items[i] : NULL;
    if (same)
        return;
    struct pairer pairer = {target, golden, partners, signatures_of(target), signatures_of(golden), NULL, 0, 0};
    pairer.best = xcalloc((MIN(target.count, WINDOW) + 1) * (MIN(golden.count, WINDOW) + 1), sizeof *pairer.best);
    while (pairer.at < target.count && pairer.golden_at < golden.count) {
        if (weight_of(&pairer.t[pairer.at], &pairer.g[pairer.golden_at]) == WEIGHT_MAX)
            partners[pairer.at++] = golden.items[pairer.golden_at++];
        else
            pair_window(&pairer);
    }
    free(pairer.best);
    free(pairer.t);
    free(pairer.g);
}

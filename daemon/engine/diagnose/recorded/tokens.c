/* Tensors that lie in the same batches in both runs are a family, and have their tokens in the same rows. Two rows are
 * one token if they are near each other in the family's first tensor, and nearest over the others. So a token that a
 * later module moves or loses keeps its partner, and shows as an error there.
 *
 * The row after a match is tried first, so that time is linear in the rows unless they are shuffled. */
#include "engine/diagnose/recorded/tokens.h"

#include <assert.h>
#include <stdlib.h>

enum { KEYS_SAMPLED = 24 };
#define SEARCH_BUDGET (1ULL << 32) /* Rows looked at, in one step. */

struct token_matcher {
    struct recorded_step *step;
    uint64_t searched;
    float typical_cost;
};

static void find_unused_rows(struct token_batch *batch)
{
    memset(batch->uses, batch->has_gradients ? ROW_UNUSED : ROW_USED, batch->row_count);
    for (size_t key = 0; key < batch->family->key_count; key++)
        for (uint32_t row = 0; batch->family->keys[key]->result && batch->tensors[key] && row < batch->row_count; row++)
            if (batch->tensors[key]->rows.scales[row] != 0)
                batch->uses[row] = ROW_USED;
}

/* Relative to the larger row. Gradients are compared by their direction, since their scale is not known yet. */
static float row_distance(struct token a, struct token b, size_t key)
{
    const struct recorded_tensor *ours = a.batch->tensors[key], *theirs = b.batch->tensors[key];
    float x[SKETCH_SIDE], y[SKETCH_SIDE], xx = 0, yy = 0, xy = 0, gap = 0;

    if (!ours || !theirs)
        return 0;
    row_sketch_get(ours->rows, a.row, x);
    row_sketch_get(theirs->rows, b.row, y);
    for (size_t i = 0; i < SKETCH_SIDE; i++) {
        xx += x[i] * x[i];
        yy += y[i] * y[i];
        xy += x[i] * y[i];
        gap += (x[i] - y[i]) * (x[i] - y[i]);
    }
    if (gap == 0)
        return 0;
    float square = a.batch->family->keys[key]->result ? 2 - 2 * xy / sqrtf(xx) / sqrtf(yy) : gap / MAX(xx, yy);
    return square < 1 ? sqrtf(MAX(square, 0)) : 1;
}

/* Infinite if the two cannot be one token. It stops counting at `bound`. */
static float cost_of(struct token a, struct token b, float bound)
{
    size_t count = a.batch->family->key_count, sampled = MIN(count, KEYS_SAMPLED);
    float cost = row_distance(a, b, 0);

    if (cost > method.token_distance)
        return INFINITY;
    for (size_t i = 1; i < sampled && cost < bound; i++)
        cost += fminf(row_distance(a, b, i * (count - 1) / (sampled - 1)), 2 * method.token_distance);
    return cost;
}

struct token_fit {
    struct token token;
    float cost;
};

/* The best row of the other run, if it is clearly better than `best`. */
static struct token_fit search(struct token_matcher *matcher, struct token token, struct token_fit best)
{
    const struct batch_list *others = &token.batch->family->batches[!token.batch->rank->side];
    float scale = token.batch->tensors[0] ? token.batch->tensors[0]->rows.scales[token.row] : NAN;
    float bound = 0.8F * best.cost;

    if (matcher->searched > SEARCH_BUDGET || !isfinite(scale))
        return best;
    matcher->searched += others->row_count;
    for (size_t i = 0; i < others->count && bound > 0; i++) {
        const struct token_batch *batch = others->items[i];

        for (uint32_t row = 0; batch->tensors[0] && row < batch->row_count; row++) {
            /* Near rows have near largest numbers, which spares most rows the rest. */
            if (fabsf(batch->tensors[0]->rows.scales[row] - scale) > 4 * method.token_distance * scale)
                continue;
            float cost = cost_of(token, (struct token){batch, row}, bound);
            if (cost < bound)
                best = (struct token_fit){{batch, row}, bound = cost};
        }
    }
    return best;
}

static struct token_fit better_guess(struct token token, struct token_fit best, struct token from, int64_t stride)
{
    int64_t row = (int64_t)from.row + stride;

    if (!from.batch || row < 0 || row >= from.batch->row_count)
        return best;
    struct token guess = {from.batch, (uint32_t)row};
    float cost = cost_of(token, guess, best.cost);
    return cost < 0.8F * best.cost ? (struct token_fit){guess, cost} : best;
}

/* The batch in the same place of a run that is cut alike, or NULL. */
static const struct token_batch *twin_of(const struct token_family *family, enum side side, size_t index)
{
    const struct batch_list *own = &family->batches[side], *others = &family->batches[!side];

    assert(others->count); /* Both runs have every key of a family. */
    if (own->count % others->count || own->items[index]->shape != others->items[index % others->count]->shape ||
        own->items[index]->row_count != others->items[index % others->count]->row_count)
        return NULL;
    return others->items[index % others->count];
}

static void match_batch(struct token_matcher *matcher, struct token_batch *batch, const struct token_batch *twin)
{
    struct shape shape = batch->tensors[0] ? batch->tensors[0]->value.form->shape : (struct shape){0};
    uint32_t line = shape.dims > 2 ? (uint32_t)shape.sizes[shape.dims - 2] : 0; /* Rows to the next in its column. */
    struct token *partners = batch->partners;

    for (uint32_t row = 0; row < batch->row_count; row++) {
        struct token token = {batch, row};
        struct token_fit fit = better_guess(token, (struct token_fit){.cost = INFINITY}, (struct token){twin, row}, 0);

        if (batch->uses[row] != ROW_USED)
            continue;
        if (row && fit.cost > matcher->typical_cost)
            fit = better_guess(token, fit, partners[row - 1], 1);
        if (line && row >= 2 * line && fit.cost > matcher->typical_cost)
            fit = better_guess(token, fit, partners[row - line],
                               (int64_t)partners[row - line].row - partners[row - 2 * line].row);
        if (fit.cost > 1.5F * matcher->typical_cost + 0.01F) {
            fit = search(matcher, token, fit);
            if (isfinite(fit.cost))
                matcher->typical_cost = matcher->typical_cost ? fminf(2 * matcher->typical_cost, fit.cost) : fit.cost;
        } else {
            matcher->typical_cost += (fit.cost - matcher->typical_cost) / 8;
        }
        partners[row] = fit.token.batch ? fit.token : (struct token){twin, row};
        batch->costs[row] = fit.cost;
    }
}

/* Gives each golden row the target's row that fits it best. */
static void answer_back(const struct batch_list *targets)
{
    for (size_t i = 0; i < targets->count; i++) {
        const struct token_batch *batch = targets->items[i];

        for (uint32_t row = 0; row < batch->row_count; row++) {
            struct token golden = batch->partners[row];

            if (golden.batch &&
                (!golden.batch->partners[golden.row].batch || batch->costs[row] < golden.batch->costs[golden.row])) {
                golden.batch->partners[golden.row] = (struct token){batch, row};
                golden.batch->costs[golden.row] = batch->costs[row];
            }
        }
    }
}

/* Whether it has no partner, or one that another row fits far better. */
static bool is_left_over(struct token token)
{
    struct token golden = token.batch->partners[token.row];

    return !golden.batch || token.batch->costs[token.row] > 4 * golden.batch->costs[golden.row] + method.token_distance;
}

/* A golden row without a partner may repeat another, or be a row that the target does not use or has spoiled. Returns
 * how many are neither. */
static uint32_t place_golden_rows(struct token_matcher *matcher, struct token_batch *batch,
                                  const struct token_batch *twin)
{
    uint32_t lost = 0;
    struct token before = {0};

    for (uint32_t row = 0; row < batch->row_count; row++) {
        struct token token = {batch, row};

        if (batch->uses[row] != ROW_USED || batch->partners[row].batch)
            continue;
        struct token_fit fit = better_guess(token, (struct token_fit){.cost = INFINITY}, before, 1);
        if (twin && is_left_over((struct token){twin, row}))
            fit = (struct token_fit){{twin, row}, cost_of(token, (struct token){twin, row}, INFINITY)};
        else if (fit.cost > 1.5F * matcher->typical_cost + 0.01F)
            fit = search(matcher, token, fit);
        before = fit.token;
        if (fit.token.batch && is_left_over(fit.token)) {
            fit.token.batch->partners[fit.token.row] = token;
            fit.token.batch->costs[fit.token.row] = batch->costs[row] = fit.cost;
            fit.token.batch->uses[fit.token.row] = ROW_USED;
        } else if (!fit.token.batch || fit.cost > 4 * fit.token.batch->costs[fit.token.row] + method.token_distance) {
            lost++;
        }
    }
    return lost;
}

/* For a run that has as many rows as the golden run, but lacks some: those that it has twice took their places. */
static void part_from_repeated_rows(struct token_batch *batch)
{
    for (uint32_t row = 0; row < batch->row_count; row++) {
        struct token golden = batch->partners[row], best = golden.batch ? golden.batch->partners[golden.row] : golden;

        if (best.batch && (best.batch != batch || best.row != row) && batch->uses[row] == ROW_USED)
            batch->partners[row] = (struct token){0};
    }
}

/* Without gradients, rows that only one run has may be padding, or tokens that the other run does not compute. */
static void match_family(struct token_matcher *matcher, struct token_family *family)
{
    const struct batch_list *targets = &family->batches[SIDE_TARGET], *goldens = &family->batches[SIDE_GOLDEN];
    struct recorded_step *step = matcher->step;
    uint32_t lost[2] = {0}; /* By has_gradients. */
    bool has_strangers = false;

    for (enum side side = 0; side < SIDE_COUNT; side++)
        for (size_t i = 0; i < family->batches[side].count; i++)
            find_unused_rows(family->batches[side].items[i]);
    matcher->typical_cost = 0;
    for (size_t i = 0; i < targets->count; i++)
        match_batch(matcher, targets->items[i], twin_of(family, SIDE_TARGET, i));
    answer_back(targets);
    for (size_t i = 0; i < goldens->count; i++)
        lost[goldens->items[i]->has_gradients] +=
            place_golden_rows(matcher, goldens->items[i], twin_of(family, SIDE_GOLDEN, i));
    for (size_t i = 0; lost[0] + lost[1] && targets->row_count == goldens->row_count && i < targets->count; i++)
        part_from_repeated_rows(targets->items[i]);
    for (size_t i = 0; i < targets->count; i++) {
        struct token_batch *batch = targets->items[i];
        bool may_be_lone = !batch->has_gradients && !lost[0] && !twin_of(family, SIDE_TARGET, i);

        for (uint32_t row = 0; row < batch->row_count; row++) {
            bool is_stranger = batch->uses[row] == ROW_USED && is_left_over((struct token){batch, row});

            if (is_stranger && may_be_lone && (targets->row_count % goldens->row_count || !batch->partners[row].batch))
                batch->uses[row] = ROW_LONE;
            has_strangers |= is_stranger && batch->uses[row] == ROW_USED;
            step->compared_rows += (batch->uses[row] == ROW_USED) * family->key_count;
            step->unused_rows += (batch->uses[row] == ROW_UNUSED) * family->key_count;
            step->lone_rows[SIDE_TARGET] += (batch->uses[row] == ROW_LONE) * family->key_count;
        }
    }
    targets->items[0]->lost_count = has_strangers ? 0 : lost[1];
    step->lone_rows[SIDE_GOLDEN] += has_strangers ? 0 : lost[0] * family->key_count;
}

const struct token_batch *batch_find_partner(const struct token_batch *batch, bool *is_in_order)
{
    const struct token_batch *other = NULL;

    *is_in_order = true;
    for (uint32_t row = 0; row < batch->row_count; row++) {
        struct token partner = batch->partners[row];

        other = other ? other : partner.batch;
        *is_in_order &= !partner.batch || (partner.batch == other && partner.row == row);
    }
    return other;
}

static void add_pass_partner(struct arena *arena, struct token_batch *batch)
{
    struct pass_partner **link = &batch->rank->pass_partners[batch->pass];
    bool is_in_order;
    const struct token_batch *other = batch_find_partner(batch, &is_in_order);

    batch->is_first = !*link;
    while (other && *link && ((*link)->rank != other->rank || (*link)->pass != other->pass))
        link = &(*link)->next;
    if (other && !*link)
        *link = arena_copy(
            arena,
            &(struct pass_partner){other->rank, other->pass, .is_aligned = is_in_order && other->shape == batch->shape},
            sizeof **link);
}

/* A table such as that of the positions is the same in every pass, and its gradient is a sum over the pass's tokens. */
static void set_aside_gradients_of_tables(const struct token_family *family)
{
    const struct batch_list *targets = &family->batches[SIDE_TARGET], *goldens = &family->batches[SIDE_GOLDEN];
    bool is_table = targets->count + goldens->count > 2, is_aligned = true;

    for (size_t i = 0; is_table && i < targets->count; i++) {
        const struct pass_partner *first = targets->items[i]->rank->pass_partners[targets->items[i]->pass];

        batch_find_partner(targets->items[i], &is_table);
        is_aligned &= !first || first->is_aligned;
    }
    for (size_t i = 0; is_table && !is_aligned && i < goldens->count; i++)
        for (size_t key = 0; key < family->key_count; key++)
            goldens->items[i]->tensors[key] = family->keys[key]->result ? NULL : goldens->items[i]->tensors[key];
}

static int compare_families(const void *first, const void *second)
{
    const struct token_family *a = *(struct token_family *const *)first, *b = *(struct token_family *const *)second;
    int order =
        COMPARE(b->key_count * b->batches[SIDE_GOLDEN].row_count, a->key_count * a->batches[SIDE_GOLDEN].row_count);

    return order ? order : str_compare(a->keys[0]->text, b->keys[0]->text);
}

/* The largest family of a pass has its tokens, and tells which golden pass has the same. */
void tokens_match(struct recorded_step *step, const struct map *all)
{
    struct token_matcher *matcher = &(struct token_matcher){.step = step};
    size_t count = all->count;
    struct token_family **families = ARENA_ARRAY(matcher->step->arena, struct token_family *, count);

    for (size_t i = 0; i < count; i++)
        families[i] = all->entries[i].pointer;
    qsort(families, count, sizeof(struct token_family *), compare_families);
    for (size_t i = 0; i < count; i++) {
        match_family(matcher, families[i]);
        for (size_t k = 0; k < families[i]->batches[SIDE_TARGET].count; k++)
            add_pass_partner(matcher->step->arena, families[i]->batches[SIDE_TARGET].items[k]);
        set_aside_gradients_of_tables(families[i]);
    }
    step->is_search_cut = matcher->searched > SEARCH_BUDGET;
}

struct token border_find_row(const struct recorded_step *step, const struct border *border, uint32_t row)
{
    const struct batch_list *goldens = &border->batch->family->batches[SIDE_GOLDEN];
    struct token_fit best = {.cost = 16 * step->roundoff};

    for (size_t i = 0; i < goldens->count; i++) {
        for (uint32_t other = 0; goldens->items[i]->tensors[border->key->index] && other < goldens->items[i]->row_count;
             other++) {
            struct token token = {goldens->items[i], other};
            float distance = row_distance((struct token){border->batch, row}, token, border->key->index);

            best = distance < best.cost ? (struct token_fit){token, distance} : best;
        }
    }
    return best.token;
}

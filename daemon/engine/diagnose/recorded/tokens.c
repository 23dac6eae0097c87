/* Tensors that lie in the same batches in both runs are a family, and have their tokens in the same rows. Two rows are
 * one token if they are near each other in the family's first tensor, and nearest over the others. So a token that a
 * later module moves or loses keeps its partner, and shows as an error there.
 *
 * The row after a match is tried first, so that time is linear in the rows unless they are shuffled. */
#include "engine/diagnose/recorded/tokens.h"

#include <stdlib.h>

#include "base/median.h"

enum { KEYS_SAMPLED = 24 };
#define SEARCH_BUDGET (1ULL << 32) /* Rows looked at, in one step. */

struct batch_list {
    struct token_batch **items;
    size_t count, capacity;
    uint64_t row_count;
};

struct token_family {
    struct border_key **keys; /* In the order of the target. The first is no gradient. */
    size_t key_count, key_capacity;
    struct batch_list batches[SIDE_COUNT];
};

struct token_matcher {
    struct recorded_step *step;
    struct map keys, occurrences, families, batches;
    VECTOR(struct border *) borders;
    uint64_t searched;
    float typical_cost;
};

static uint64_t hash_rows_shape(struct shape shape)
{
    return str_hash((struct str){(const char *)shape.sizes, (shape.dims - 1) * sizeof *shape.sizes});
}

static bool has_comparable_rows(const struct value *value)
{
    return value_tensor(value) && value_tensor(value)->rows.count && !value_is_mask(value);
}

static struct border_key *key_of(struct token_matcher *matcher, const struct site *site, const char *role,
                                 uint32_t ordinal, const struct value *value)
{
    struct shape shape = value->form->shape;
    struct buffer text = {0};

    buffer_printf(&text, "%s %u %ju %.*s", role, ordinal, (uintmax_t)shape.sizes[shape.dims - 1], STR_ARG(site->key));
    struct map_entry *entry = map_put_copy(&matcher->keys, buffer_str(&text), NULL);
    buffer_free(&text);
    if (!entry->pointer)
        entry->pointer =
            arena_copy(matcher->step->arena, &(struct border_key){.text = entry->key}, sizeof(struct border_key));
    return entry->pointer;
}

/* Two experts may get equally many tokens, but not the same ones. They take them as a matrix, and have a number. */
static uint64_t hash_owner(struct str path, struct shape shape)
{
    for (struct str rest = path; shape.dims == 2 && rest.len; path = rest)
        if (str_is_digits(str_pop_last(&rest)))
            return str_hash(path);
    return 0;
}

static void add_border(struct token_matcher *matcher, struct border_key *key, struct recorded_rank *rank, uint32_t call,
                       const struct value *value)
{
    const struct border border = {key, rank, call, value, .shape = hash_rows_shape(value->form->shape)};
    const uint64_t occurrence[] = {(uintptr_t)key, rank->side, (uint64_t)rank->number, rank->scopes[call]->pass,
                                   border.shape};
    bool added;

    map_put_copy(&matcher->occurrences, STR_BYTES(occurrence), &added);
    if (added)
        key->batches += str_hash(str_skip(STR_BYTES(occurrence), sizeof *occurrence)) ^
                        hash_owner(rank->scopes[call]->site->path, value->form->shape);
    key->sides |= BIT(rank->side);
    VECTOR_PUSH(matcher->borders, arena_copy(matcher->step->arena, &border, sizeof border));
}

/* Its gradient is then that of all who use the input. */
static bool is_passed_through(const struct call *call, const struct value *result)
{
    for (const struct value *value = call->values; value->place->section == SECTION_INPUT; value++)
        if (value_tensor(value) == value_tensor(result))
            return true;
    return false;
}

/* A result counts among those that have rows, so that a loss in front of the logits changes nothing. */
static void add_module(struct token_matcher *matcher, struct recorded_rank *rank, uint32_t index)
{
    const struct recorded_call *recorded = &rank->recording->calls[index];
    bool is_backward = recorded->stage == STAGE_BACKWARD, has_input = is_backward;
    const struct call *call = &rank->dump->calls[index],
                      *forward = is_backward ? &rank->dump->calls[recorded->forward] : call;
    const struct site *site = rank->scopes[index]->site;
    uint32_t ordinal = 0;

    for (const struct value *value = forward->values; value < forward->values + forward->value_count; value++) {
        if (value->place->section == SECTION_INPUT && !has_input && value_roundoff(value) > 0) {
            has_input = true;
            if (has_comparable_rows(value))
                add_border(matcher, key_of(matcher, site, "input", 0, value), rank, index, value);
        }
        if (value->place->section != SECTION_OUTPUT || !has_comparable_rows(value))
            continue;
        struct border_key *key = key_of(matcher, site, "result", ordinal++, value);
        if (!is_backward)
            add_border(matcher, key, rank, index, value);
        if (is_passed_through(forward, value))
            continue;
        for (const struct value *gradient = call->values; is_backward && gradient < call->values + call->value_count;
             gradient++) {
            if (gradient->place->index != value->place->index || !value_tensor(gradient) ||
                !value_tensor(gradient)->rows.count || !shape_equal(gradient->form->shape, value->form->shape))
                continue;
            struct border_key *own = key_of(matcher, site, "gradient", ordinal - 1, gradient);
            own->result = key;
            add_border(matcher, own, rank, index, gradient);
        }
    }
}

static bool is_shared(const struct border_key *key)
{
    return key->sides == (BIT(SIDE_TARGET) | BIT(SIDE_GOLDEN));
}

static void join_family(struct token_matcher *matcher, struct border_key *key)
{
    struct arena *arena = matcher->step->arena;

    if (key->family || !is_shared(key) || (key->result && !key->result->family))
        return;
    struct map_entry *entry =
        map_put_copy(&matcher->families, STR_BYTES((key->result ? key->result : key)->batches), NULL);
    struct token_family *family = key->family = entry->pointer =
        entry->pointer ? entry->pointer : ARENA_NEW(arena, struct token_family);
    family->keys = arena_make_room(arena, family->keys, family->key_count, &family->key_capacity, sizeof(void *));
    key->index = (uint32_t)family->key_count;
    family->keys[family->key_count++] = key;
}

static void join_batch(struct token_matcher *matcher, struct border *border)
{
    struct arena *arena = matcher->step->arena;
    struct token_family *family = border->key->family;
    const struct recorded_tensor *tensor = value_tensor(border->value);
    uint32_t pass = border->rank->scopes[border->call]->pass, rows = tensor->rows.count;
    const uint64_t place[] = {(uintptr_t)family, (uintptr_t)border->rank, pass, border->shape, rows};
    struct map_entry *entry = map_put_copy(&matcher->batches, STR_BYTES(place), NULL);
    struct batch_list *list = &family->batches[border->rank->side];

    if (!entry->pointer) {
        const struct token_batch batch = {family,
                                          border->rank,
                                          pass,
                                          rows,
                                          border->shape,
                                          ARENA_ARRAY(arena, const struct recorded_tensor *, family->key_count),
                                          ARENA_ARRAY(arena, struct token, rows),
                                          ARENA_ARRAY(arena, float, rows),
                                          .uses = ARENA_ARRAY(arena, uint8_t, rows)};

        list->items = arena_make_room(arena, list->items, list->count, &list->capacity, sizeof(void *));
        list->items[list->count++] = entry->pointer = arena_copy(arena, &batch, sizeof batch);
        list->row_count += rows;
    }
    border->batch = entry->pointer;
    if (!border->batch->tensors[border->key->index])
        border->batch->tensors[border->key->index] = tensor;
    border->batch->has_gradients |= border->key->result != NULL;
    if (border->rank->side == SIDE_TARGET) {
        border->next = state_of(border->rank, tensor)->borders;
        state_of(border->rank, tensor)->borders = border;
    }
}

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

/* The golden batch that has the partner of its first row, or NULL. Tells whether that has all rows in the same order.
 */
static const struct token_batch *find_partner_batch(const struct token_batch *batch, bool *is_in_order)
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
    const struct token_batch *other = find_partner_batch(batch, &is_in_order);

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

        find_partner_batch(targets->items[i], &is_table);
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
static void match_families(struct token_matcher *matcher)
{
    size_t count = matcher->families.count;
    struct token_family **families = ARENA_ARRAY(matcher->step->arena, struct token_family *, count);

    for (size_t i = 0; i < count; i++)
        families[i] = matcher->families.entries[i].pointer;
    qsort(families, count, sizeof(struct token_family *), compare_families);
    for (size_t i = 0; i < count; i++) {
        match_family(matcher, families[i]);
        for (size_t k = 0; k < families[i]->batches[SIDE_TARGET].count; k++)
            add_pass_partner(matcher->step->arena, families[i]->batches[SIDE_TARGET].items[k]);
        set_aside_gradients_of_tables(families[i]);
    }
}

static void get_rows(const struct recorded_step *step, const struct border *border, uint32_t row, float *x, float *y)
{
    struct token golden = border->batch->partners[row];

    row_sketch_get(value_tensor(border->value)->rows, row, x);
    for (size_t i = 0; border->key->result && i < SKETCH_SIDE; i++)
        x[i] = (float)(x[i] / step->gradient_scale);
    memset(y, 0, SKETCH_SIDE * sizeof *y);
    if (golden.batch && golden.batch->tensors[border->key->index])
        row_sketch_get(golden.batch->tensors[border->key->index]->rows, golden.row, y);
}

static double dot(const float *x, const float *y)
{
    double sum = 0;

    for (size_t i = 0; i < SKETCH_SIDE; i++)
        sum += (double)x[i] * y[i];
    return sum;
}

/* From the gradient that is nearest to the loss. The median lets no few tokens sway it. */
static double find_gradient_scale(const struct token_matcher *matcher)
{
    const struct border *first = NULL;
    VECTOR(float) ratios = {0};

    for (size_t i = 0; i < matcher->borders.count; i++) {
        const struct border *border = matcher->borders.items[i];

        if (border->batch && border->key->result && border->rank->side == SIDE_TARGET &&
            (!first || (border->rank->recording->loss_count && !first->rank->recording->loss_count) ||
             (border->rank == first->rank && value_tensor(border->value) < value_tensor(first->value))))
            first = border;
    }
    for (size_t i = 0; first && i < matcher->borders.count; i++) {
        const struct border *border = matcher->borders.items[i];

        for (uint32_t row = 0;
             border->key == first->key && border->rank->side == SIDE_TARGET && row < border->batch->row_count; row++) {
            float x[SKETCH_SIDE], y[SKETCH_SIDE];

            get_rows(matcher->step, border, row, x, y);
            float ratio = (float)(dot(x, y) / dot(y, y));
            if (ratio > 0 && ratio < INFINITY && dot(x, y) > 0.99 * sqrt(dot(x, x) * dot(y, y)))
                VECTOR_PUSH(ratios, ratio);
        }
    }
    double scale = ratios.count ? median_of(ratios.items, ratios.count) : 1;
    double whole = scale > 1 ? round(scale) : 1 / round(1 / scale);
    free(ratios.items);
    return fabs(scale / whole - 1) < 2 * matcher->step->roundoff ? whole : scale;
}

void tokens_match(struct recorded_step *step)
{
    struct token_matcher matcher = {.step = step};
    struct map *maps[] = {&matcher.keys, &matcher.occurrences, &matcher.families, &matcher.batches};

    for (size_t i = 0; i < ARRAY_LEN(maps); i++)
        map_init(maps[i], step->arena, 0);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (struct recorded_rank *rank = step->sides[side].items;
             rank < step->sides[side].items + step->sides[side].count; rank++) {
            rank->pass_partners = ARENA_ARRAY(step->arena, struct pass_partner *, rank->pass_count + 1);
            for (uint32_t i = 0; i < rank->dump->call_count; i++)
                if (call_is_module(&rank->dump->calls[i]) && rank->scopes[i] &&
                    !map_find(&rank->holds_parts, rank->scopes[i]->site->path))
                    add_module(&matcher, rank, i);
        }
    }
    for (size_t i = 0; i < matcher.borders.count; i++)
        join_family(&matcher, matcher.borders.items[i]->key);
    for (size_t i = 0; i < matcher.borders.count; i++)
        if (matcher.borders.items[i]->key->family)
            join_batch(&matcher, matcher.borders.items[i]);
    match_families(&matcher);
    step->gradient_scale = 1;
    step->gradient_scale = find_gradient_scale(&matcher);
    step->is_search_cut = matcher.searched > SEARCH_BUDGET;
    free(matcher.borders.items);
}

struct row_gap {
    double square, own; /* Of the difference, and of the target's row. */
    uint32_t row;
};

static int compare_gaps(const void *a, const void *b)
{
    return COMPARE(((const struct row_gap *)b)->square, ((const struct row_gap *)a)->square);
}

static float share_of(double square, double whole)
{
    return square > 0 ? (float)fmin(sqrt(square / whole), method.gain_most) : 0;
}

struct row_errors border_measure(const struct recorded_step *step, const struct border *border, float trimmed_share,
                                 float *by_row)
{
    const struct token_batch *batch = border->batch;
    uint32_t lost = border->key->index ? 0 : batch->lost_count;
    struct row_gap *gaps = xcalloc(batch->row_count + lost, sizeof *gaps);
    struct row_errors errors = {0};
    double own = 0, golden = 0, product = 0, all = 0, kept = 0;

    for (uint32_t row = 0; row < batch->row_count; row++) {
        const struct token_batch *other = batch->partners[row].batch;
        float x[SKETCH_SIDE], y[SKETCH_SIDE], gap[SKETCH_SIDE];

        if (by_row)
            by_row[row] = -1;
        if (batch->uses[row] != ROW_USED || (other && !other->tensors[border->key->index]))
            continue;
        get_rows(step, border, row, x, y);
        for (size_t i = 0; i < SKETCH_SIDE; i++)
            gap[i] = x[i] - y[i];
        bool ours = isfinite(dot(x, x)), theirs = isfinite(dot(y, y));
        errors.is_nonfinite |= ours != theirs;
        errors.is_nonfinite_in_both |= !ours && !theirs;
        if (!ours || !theirs) {
            gaps[errors.count] = (struct row_gap){INFINITY, 0, row};
            errors.count += ours != theirs;
            continue;
        }
        gaps[errors.count++] = (struct row_gap){dot(gap, gap), dot(x, x), row};
        own += dot(x, x);
        golden += dot(y, y);
        product += dot(x, y);
    }
    /* A few rows of eight numbers may be small by chance, but the tensor's norm is exact. */
    double norm = border->value->norm / (border->key->result ? step->gradient_scale : 1);
    double typical =
        fmax(own / MAX(errors.count, 1), isfinite(norm) ? SKETCH_SIDE * norm * norm / batch->row_count : 0);
    for (uint32_t i = 0; i < lost; i++)
        gaps[errors.count++] = (struct row_gap){typical, typical, NO_INDEX};
    size_t trimmed = (size_t)(trimmed_share * (float)errors.count + 0.9F) * !errors.is_nonfinite;
    if (trimmed)
        qsort(gaps, errors.count, sizeof *gaps, compare_gaps);
    for (size_t i = 0; i < errors.count; i++) {
        float error = share_of(gaps[i].square, fmax(gaps[i].own, typical));

        errors.worst = error > errors.peak ? gaps[i].row : errors.worst;
        errors.peak = MAX(errors.peak, error);
        errors.trimmed_peak = i < trimmed ? 0 : MAX(errors.trimmed_peak, error);
        all += gaps[i].square;
        kept += i < trimmed ? 0 : gaps[i].square;
        if (by_row && gaps[i].row != NO_INDEX)
            by_row[gaps[i].row] = error;
    }
    errors.error = share_of(all, typical * errors.count);
    errors.trimmed_error = share_of(kept, typical * errors.count);
    errors.golden_error = golden > 0 ? share_of(all, golden) : 1;
    if (golden > 0 && own - product * product / golden < 0.01 * fmin(all, own))
        errors.factor = product / golden;
    free(gaps);
    return errors;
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

#include "engine/compare/match.h"

#include "engine/formats/msprobe/leaf.h"

#define NO_ROW SIZE_MAX

/* For each key, the rows of one side that have it, oldest first. */
struct queues {
    struct map oldest;
    size_t *next;
};

static struct queues queue_by_key(struct arena *arena, const struct rows *rows, size_t first)
{
    struct queues queues = {.next = ARENA_ARRAY(arena, size_t, rows->count)};

    map_init(&queues.oldest, arena, rows->count - first);
    for (size_t i = rows->count; i-- > first;) {
        bool added;
        struct map_entry *entry = map_put(&queues.oldest, rows->items[i].key, &added);
        queues.next[i] = added ? NO_ROW : entry->number;
        entry->number = i;
    }
    return queues;
}

struct match *match_exactly(struct arena *arena, const struct rows *target, const struct rows *golden)
{
    struct match *matches = ARENA_ARRAY(arena, struct match, target->count);
    size_t at = 0;

    /* Two runs mostly make the same calls, and as long as they do, no table is needed. */
    for (; at < MIN(target->count, golden->count) && str_equal(target->items[at].key, golden->items[at].key); at++)
        matches[at].golden = &golden->items[at];
    if (at == target->count)
        return matches;
    struct queues queues = queue_by_key(arena, golden, at);
    for (; at < target->count; at++) {
        struct map_entry *entry = map_find(&queues.oldest, target->items[at].key);
        if (entry && entry->number != NO_ROW) {
            matches[at].golden = &golden->items[entry->number];
            entry->number = queues.next[entry->number];
        }
    }
    return matches;
}

/* The oldest row with the key among those from `start` up to `end`. `start` never falls. */
static size_t oldest_between(struct queues *queues, struct str key, size_t start, size_t end)
{
    struct map_entry *entry = map_find(&queues->oldest, key);

    if (!entry)
        return NO_ROW;
    while (entry->number < start)
        entry->number = queues->next[entry->number];
    return entry->number < end ? entry->number : NO_ROW;
}

struct match *match_in_order(struct arena *arena, const struct rows *target, const struct rows *golden)
{
    struct match *matches = ARENA_ARRAY(arena, struct match, target->count);
    struct queues targets = queue_by_key(arena, target, 0), goldens = queue_by_key(arena, golden, 0);
    size_t target_start = 0, golden_start = 0;

    for (size_t seen = 1; seen <= MAX(target->count, golden->count); seen++) {
        size_t target_end = MIN(seen, target->count), golden_end = MIN(seen, golden->count);

        if (target_start == target_end || golden_start == golden_end)
            break;
        size_t t = target_end - 1, g = oldest_between(&goldens, target->items[t].key, golden_start, golden_end);
        if (g == NO_ROW) {
            g = golden_end - 1;
            t = oldest_between(&targets, golden->items[g].key, target_start, target_end);
        }
        if (t != NO_ROW) {
            matches[t].golden = &golden->items[g];
            target_start = t + 1;
            golden_start = g + 1;
        }
    }
    return matches;
}

static bool dtypes_comparable(struct str target, struct str golden, bool crosses_frameworks)
{
    if (str_equal(target, golden))
        return true;
    enum dtype t = dtype_if_shared(target), g = dtype_if_shared(golden);
    enum dtype_family ours = dtypes[t].family, theirs = dtypes[g].family;

    if (t == DTYPE_UNKNOWN || g == DTYPE_UNKNOWN)
        return false;
    if (crosses_frameworks)
        return (t == DTYPE_BOOL) == (g == DTYPE_BOOL) &&
               (ours == theirs || (ours <= FAMILY_DOUBLE && theirs <= FAMILY_DOUBLE));
    return str_contains(target, STR(".")) == str_contains(golden, STR(".")) && ours == FAMILY_FLOAT &&
           theirs == FAMILY_FLOAT;
}

void match_refuse_dtypes(struct match *matches, const struct rows *target, bool crosses_frameworks)
{
    for (size_t i = 0; i < target->count; i++)
        if (matches[i].golden && !dtypes_comparable(target->items[i].value->form->dtype_label,
                                                    matches[i].golden->value->form->dtype_label, crosses_frameworks))
            matches[i] = (struct match){.dtype_refused = true};
}

size_t match_count_golden_only(struct arena *arena, const struct match *matches, const struct rows *target,
                               const struct rows *golden)
{
    bool *met = ARENA_ARRAY(arena, bool, golden->count);
    size_t count = golden->count;

    for (size_t i = 0; i < target->count; i++) {
        if (!matches[i].golden)
            continue;
        count -= !met[matches[i].golden - golden->items];
        met[matches[i].golden - golden->items] = true;
    }
    return count;
}

#include "engine/formats/msprobe/call_cache.h"

#include "base/cache_slot.h"

enum {
    OUTLINES_MAX = 2048,
    OUTLINE_SIZE_MAX = 4096,
    NUMBER_BITS = 16,  /* Of an outline's number. */
    HISTORY_CALLS = 3, /* So many calls tell the next. */
    GUESS_BITS = 10,
    RECENT_BITS = 8,
    STATISTICS_SIZE_MAX = 208,
    HASHED_SIZE = 48, /* Max and Min. */
};

/* A call's text with a NUL in place of each tensor's statistics. */
struct call_outline {
    struct str text;
    const struct value *values;
    struct gap {
        uint32_t at, value;
    } * gaps;
    uint32_t value_count, gap_count, number;
    bool of_gradients, is_shuffled;
};

/* What last came after the same calls, and what came there before that. */
struct guesses {
    const struct call_outline *outlines[2];
};

struct recent_statistics {
    double stats[STAT_COUNT];
    uint8_t kinds[STAT_COUNT];
    uint32_t size;
    char text[STATISTICS_SIZE_MAX];
};

void call_cache_init(struct call_cache *cache, struct arena *scratch)
{
    *cache = (struct call_cache){ARENA_ARRAY(scratch, struct guesses, 1 << GUESS_BITS),
                                 ARENA_ARRAY(scratch, struct recent_statistics, 1 << RECENT_BITS), .history = 0};
    map_init(&cache->outlines, scratch, 0);
}

void call_cache_fini(struct call_cache *cache)
{
    buffer_free(&cache->key);
}

static struct guesses *guesses_of(const struct call_cache *cache)
{
    return &cache->guesses[cache_slot(cache->history, GUESS_BITS)];
}

static void add_to_history(struct call_cache *cache, uint32_t number)
{
    cache->history = (cache->history << NUMBER_BITS | number) % (UINT64_C(1) << HISTORY_CALLS * NUMBER_BITS);
}

/* A recent text may be the start of a longer number. The outline's next piece then does not fit. */
static const char *recall_statistics(struct call_cache *cache, struct syntax *syntax, const char *at,
                                     struct value *value)
{
    uint64_t sum = 0;

    if (syntax->end - at < STATISTICS_SIZE_MAX)
        return NULL;
#pragma GCC unroll 8
    for (size_t i = 0; i < HASHED_SIZE; i += 8)
        sum += load_word(at + i);
    struct recent_statistics *recent = &cache->recent[cache_slot(sum, RECENT_BITS)];
    if (recent->size && memcmp(recent->text, at, recent->size) == 0) {
        memcpy(value->stats, recent->stats, sizeof value->stats);
        memcpy(value->stat_kinds, recent->kinds, sizeof value->stat_kinds);
        return at + recent->size;
    }
    const char *keys[STAT_COUNT], *end = leaf_read_statistics(syntax, at, keys, value);
    if (end && end - at <= STATISTICS_SIZE_MAX) {
        memcpy(recent->stats, value->stats, sizeof recent->stats);
        memcpy(recent->kinds, value->stat_kinds, sizeof recent->kinds);
        memcpy(recent->text, at, recent->size = (uint32_t)(end - at));
    }
    return end;
}

static const char *read_as(struct call_cache *cache, struct syntax *syntax, const char *at,
                           const struct call_outline *outline, struct found_values *found)
{
    found->values.count = 0;
    for (size_t i = 0; i < outline->value_count; i++)
        VECTOR_PUSH(found->values, outline->values[i]);
    for (size_t i = 0, from = 0; at; from = outline->gaps[i++].at + 1) {
        struct str piece =
            str_slice(outline->text, from, i < outline->gap_count ? outline->gaps[i].at : outline->text.len);

        if (!str_starts_with((struct str){at, (size_t)(syntax->end - at)}, piece))
            return NULL;
        if (i == outline->gap_count)
            return at + piece.len;
        at = recall_statistics(cache, syntax, at + piece.len, &found->values.items[outline->gaps[i].value]);
    }
    return NULL;
}

const char *call_cache_read(struct call_cache *cache, struct syntax *syntax, const char *at, bool of_gradients,
                            struct found_values *found)
{
    const struct guesses *guesses = guesses_of(cache);

    for (size_t i = 0; i < ARRAY_LEN(guesses->outlines) && guesses->outlines[i]; i++) {
        const struct call_outline *outline = guesses->outlines[i];
        const char *end = outline->of_gradients == of_gradients ? read_as(cache, syntax, at, outline, found) : NULL;

        if (end) {
            found->is_shuffled = outline->is_shuffled;
            add_to_history(cache, outline->number);
            cache->hits++;
            return end;
        }
    }
    found->values.count = 0;
    return NULL;
}

/* Checksums and file names never come again in the same order, and in some dumps no shape does. */
static bool may_come_again(const struct call_cache *cache, const struct found_values *found)
{
    for (size_t i = 0; i < found->values.count; i++)
        if (found->values.items[i].details)
            return false;
    return cache->misses < cache->hits + OUTLINES_MAX;
}

static const struct call_outline *create_outline(struct call_cache *cache, struct str text, bool of_gradients,
                                                 const struct found_values *found)
{
    struct arena *arena = cache->outlines.arena;
    struct call_outline outline = {
        text,
        arena_copy(arena, found->values.items, found->values.count * sizeof *outline.values),
        ARENA_ARRAY(arena, struct gap, found->statistics.count),
        (uint32_t)found->values.count,
        (uint32_t)found->statistics.count,
        (uint32_t)cache->outlines.count,
        of_gradients,
        found->is_shuffled,
    };

    /* JSON has no NUL of its own. */
    for (size_t i = 0, at = 0; i < outline.gap_count; i++, at++) {
        at += strlen(text.data + at);
        outline.gaps[i] = (struct gap){(uint32_t)at, (uint32_t)found->statistics.items[i].value};
    }
    return arena_copy(arena, &outline, sizeof outline);
}

/* NULL if it is new, and there is no room for it. */
static const struct call_outline *outline_of(struct call_cache *cache, struct str text, bool of_gradients,
                                             const struct found_values *found)
{
    struct buffer *key = &cache->key;
    size_t from = 0;

    key->len = 0;
    buffer_add_char(key, (char)of_gradients);
    for (size_t i = 0; i < found->statistics.count; i++) {
        struct str statistics = found->statistics.items[i].text;

        buffer_add(key, str_slice(text, from, (size_t)(statistics.data - text.data)));
        buffer_add_char(key, '\0');
        from = (size_t)(statistics.data - text.data) + statistics.len;
    }
    buffer_add(key, str_skip(text, from));
    if (cache->outlines.count == OUTLINES_MAX)
        return map_get(&cache->outlines, buffer_str(key));
    struct map_entry *entry = map_put_copy(&cache->outlines, buffer_str(key), NULL);
    if (!entry->pointer)
        entry->pointer = (void *)create_outline(cache, str_skip(entry->key, 1), of_gradients, found);
    return entry->pointer;
}

void call_cache_learn(struct call_cache *cache, struct str text, bool of_gradients, const struct found_values *found)
{
    bool is_worthwhile = found && text.len <= OUTLINE_SIZE_MAX && may_come_again(cache, found);
    const struct call_outline *outline = is_worthwhile ? outline_of(cache, text, of_gradients, found) : NULL;
    struct guesses *guesses = guesses_of(cache);

    if (outline && outline != guesses->outlines[0])
        *guesses = (struct guesses){{outline, guesses->outlines[0]}};
    add_to_history(cache, outline ? outline->number : 0);
    cache->misses += is_worthwhile;
}

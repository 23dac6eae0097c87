#include "engine/formats/msprobe/leaf_cache.h"

#include "base/cache_slot.h"

enum {
    RECENT_BITS = 8,
    RECENT_COUNT = 1 << RECENT_BITS,
    HASHED_SIZE = 128, /* The end of a tensor's text holds its statistics, which tell it from others. */
};

struct recent_leaf {
    uint16_t size, statistics_at, statistics_size;
    struct value value;
    char text[CACHED_LEAF_SIZE_MAX];
};

/* A tensor's text with its statistics cut out. */
struct tensor_outline {
    char text[CACHED_LEAF_SIZE_MAX];
    size_t size;
    struct str statistics;
    const char *keys[STAT_COUNT]; /* Where each statistic's name stood. */
};

void leaf_cache_init(struct leaf_cache *cache, struct arena *scratch)
{
    cache->recent = arena_alloc(scratch, RECENT_COUNT * sizeof *cache->recent);
    for (size_t i = 0; i < RECENT_COUNT; i++)
        cache->recent[i].size = 0;
    map_init(&cache->forms_by_outline, scratch, 0);
}

/* The text of the leaf at `at`, if it is null or a short object without another in it. */
static struct str guess_text(const struct syntax *syntax, const char *at)
{
    if (*at != '{')
        return (struct str){at, memcmp(at, "null", 4) == 0 ? 4 : 0};
    const char *brace = memchr(at, '}', MIN((size_t)(syntax->end - at), CACHED_LEAF_SIZE_MAX));
    return (struct str){at, brace ? (size_t)(brace + 1 - at) : 0};
}

/* A clash costs only time, so a long text's last words are merely added up. */
static struct recent_leaf *slot_of(const struct leaf_cache *cache, struct str text)
{
    uint64_t sum = text.len;

    if (text.len < HASHED_SIZE)
        return &cache->recent[str_hash(text) % RECENT_COUNT];
#pragma GCC unroll 16
    for (size_t back = 8; back <= HASHED_SIZE; back += 8)
        sum += load_word(text.data + text.len - back);
    return &cache->recent[cache_slot(sum, RECENT_BITS)];
}

static void remember(struct recent_leaf *slot, struct str text, struct str statistics, const struct value *value)
{
    slot->size = (uint16_t)text.len;
    slot->statistics_at = (uint16_t)(statistics.len ? statistics.data - text.data : 0);
    slot->statistics_size = (uint16_t)statistics.len;
    slot->value = *value;
    memcpy(slot->text, text.data, text.len);
}

const char *leaf_read_statistics(struct syntax *syntax, const char *at, const char *keys[STAT_COUNT],
                                 struct value *value)
{
    static const struct str labels[STAT_COUNT] = {STR_INIT("\"Max\": "), STR_INIT("\"Min\": "), STR_INIT("\"Mean\": "),
                                                  STR_INIT("\"Norm\": ")};

#pragma GCC unroll 4
    for (size_t i = 0; i < STAT_COUNT; i++) {
        struct pyval statistic;

        if (i > 0 && *at != ',')
            return NULL;
        at = syntax_skip_space(at + (i > 0));
        if (memcmp(at, labels[i].data, labels[i].len) != 0)
            return NULL;
        keys[i] = at + 1;
        at += labels[i].len;
        if (*at == '"' || *at == '[' || *at == '{' || !(at = syntax_value(syntax, at, 0, &statistic)) ||
            !leaf_set_statistic(value, i, &statistic))
            return NULL;
    }
    return at;
}

static bool cut_statistics(struct syntax *syntax, struct str text, struct tensor_outline *outline, struct value *value)
{
    size_t name_at = str_find(text, STR("Max\": "));

    if (name_at == STR_NOT_FOUND)
        return false;
    size_t head_size = name_at - 1;
    const char *at = leaf_read_statistics(syntax, text.data + head_size, outline->keys, value);
    if (!at)
        return false;
    size_t tail_size = (size_t)(text.data + text.len - at);
    outline->statistics = str_slice(text, head_size, text.len - tail_size);
    memcpy(outline->text, &head_size, sizeof head_size); /* The labels have left room for it. */
    memcpy(outline->text + sizeof head_size, text.data, head_size);
    memcpy(outline->text + sizeof head_size + head_size, at, tail_size);
    outline->size = sizeof head_size + head_size + tail_size;
    return true;
}

const char *leaf_cache_read(struct leaf_cache *cache, struct syntax *syntax, const char *at, struct value *value,
                            struct str *statistics)
{
    struct str text = guess_text(syntax, at);
    struct recent_leaf *slot = slot_of(cache, text);
    struct tensor_outline outline;

    if (text.len == 0)
        return NULL;
    if (slot->size == text.len && memcmp(slot->text, at, text.len) == 0) {
        *value = slot->value;
        *statistics = (struct str){at + slot->statistics_at, slot->statistics_size};
        return at + text.len;
    }
    if (cache->forms_by_outline.count == 0 || !cut_statistics(syntax, text, &outline, value))
        return NULL;
    value->form = map_get(&cache->forms_by_outline, (struct str){outline.text, outline.size});
    if (!value->form)
        return NULL;
    value->details = NULL;
    remember(slot, text, *statistics = outline.statistics, value);
    return at + text.len;
}

/* What was cut may have been part of a string, or a member that a later one of the same name replaces. */
static bool cuts_own_members(const struct tensor_outline *outline, const struct pyval *json)
{
    size_t found = 0;

    for (size_t i = 0; i < json->count; i++)
        for (size_t statistic = 0; statistic < STAT_COUNT; statistic++)
            found += json->members[i].key.data == outline->keys[statistic];
    return found == STAT_COUNT;
}

void leaf_cache_learn(struct leaf_cache *cache, struct syntax *syntax, struct str text, const struct pyval *json,
                      const struct value *value, struct str *statistics)
{
    struct value unused;
    struct tensor_outline outline;

    if (value_file(value).len || guess_text(syntax, text.data).len != text.len)
        return;
    if (value->form->kind == VALUE_TENSOR && !value->details && cut_statistics(syntax, text, &outline, &unused) &&
        cuts_own_members(&outline, json)) {
        map_put_copy(&cache->forms_by_outline, (struct str){outline.text, outline.size}, NULL)->pointer =
            (void *)value->form;
        *statistics = outline.statistics;
    }
    remember(slot_of(cache, text), text, *statistics, value);
}

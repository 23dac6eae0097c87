#include "engine/formats/yaml/yaml_file.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <yaml.h>

#include "base/map.h"
#include "base/scan.h"
#include "base/text_file.h"
#include "base/utf8.h"

enum {
    FILE_SIZE_MAX = 1 << 30, /* A generated data mapping has some 150 bytes for each row of a rank. */
    DEPTH_MAX = 32,
    ALIAS_WEIGHT_MAX = 1 << 24,
    NODE_WEIGHT = 32,
    REPLACED_WARNINGS_MAX = 20,
};

struct anchor {
    struct yaml_value value;
    size_t weight;
};

struct yaml_reader {
    struct arena *arena, scratch;
    struct yaml_file *file;
    struct error *err;
    struct str text;
    bool was_repaired; /* The file is not all UTF-8, which matters only outside comments. */
    yaml_parser_t parser;
    yaml_event_t event;
    struct map anchors;
    size_t weight, alias_weight; /* Roughly the bytes of the tree if aliases were copies; their share of it. */
    VECTOR(struct yaml_pair) replaced;
};

bool yaml_reject(const struct yaml_file *file, size_t line, struct error *err, const char *format, ...)
{
    char message[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    return error_set(err, "%s: line %zu: %s", file->path, line, message);
}

/* Slips that an editor hides or that look right. NULL if the line has none. */
static const char *advice_for(struct str line)
{
    static const struct {
        struct str text;
        bool at_start;
        const char *advice;
    } slips[] = {
        {STR_INIT("\t"), true, "indent with spaces, not tabs"},
        {STR_INIT("```"), true, "remove the ``` lines around the text"},
        {STR_INIT("<<<<<<<"), true, "a merge conflict is not resolved here"},
        {STR_INIT("– "), true, "start an item with a plain hyphen"},
        {STR_INIT("• "), true, "start an item with a plain hyphen"},
        {STR_INIT("\xc2\xa0"), false, "replace the no-break space by a plain one"},
        {STR_INIT("："), false, "replace the full-width colon by a colon and a space"},
        {STR_INIT(": *."), false, "put a value that starts with * in quotes"},
    };

    for (size_t i = 0; i < ARRAY_LEN(slips); i++)
        if ((slips[i].at_start ? str_starts_with : str_contains)(line, slips[i].text))
            return slips[i].advice;
    return NULL;
}

/* The parser stumbles on a slip's line or the next. True if it set the error. */
static bool blame_slip(struct yaml_reader *reader, size_t problem_line)
{
    struct str rest = reader->text;

    for (size_t number = 1; number <= problem_line && rest.len; number++) {
        struct str line = scan_until(&rest, '\n');

        if (number + 1 < problem_line)
            continue;
        line.len = MIN(line.len, str_find(line, STR("#")));
        while (str_starts_with(line, STR(" ")))
            line = str_skip(line, 1);
        if (advice_for(line))
            return !yaml_reject(reader->file, number, reader->err, "not valid YAML: %s", advice_for(line));
    }
    return false;
}

static bool reject_syntax(struct yaml_reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;

    if (parser->error == YAML_MEMORY_ERROR)
        alloc_fail();
    if (parser->error == YAML_READER_ERROR)
        return yaml_reject(reader->file, scan_line_number(reader->text, parser->problem_offset), reader->err,
                           "not valid YAML: %s", parser->problem);
    size_t line = parser->problem_mark.line + 1;
    if (blame_slip(reader, line))
        return false;
    if (parser->context && parser->context_mark.line + 1 != line)
        return yaml_reject(reader->file, line, reader->err, "not valid YAML: %s %s that starts on line %zu",
                           parser->problem, parser->context, parser->context_mark.line + 1);
    return yaml_reject(reader->file, line, reader->err, "not valid YAML at column %zu: %s",
                       parser->problem_mark.column + 1, parser->problem);
}

static bool advance(struct yaml_reader *reader)
{
    yaml_event_delete(&reader->event);
    return yaml_parser_parse(&reader->parser, &reader->event) || reject_syntax(reader);
}

static bool read_value(struct yaml_reader *reader, unsigned depth, struct yaml_value *value);

/* The no-break, the zero-width and the ideographic one, which YAML takes for letters. */
static const struct str odd_spaces[] = {STR_INIT("\xc2\xa0"), STR_INIT("\xe2\x80\x8b"), STR_INIT("\xe3\x80\x80")};

static size_t odd_space_at(bool (*at_edge)(struct str, struct str), struct str text)
{
    for (size_t i = 0; i < ARRAY_LEN(odd_spaces); i++)
        if (at_edge(text, odd_spaces[i]))
            return odd_spaces[i].len;
    return 0;
}

/* Without what a web page or a word processor puts around a word. */
static struct str unwrapped(struct str text)
{
    for (size_t length; (length = odd_space_at(str_starts_with, text));)
        text = scan_trim(str_skip(text, length));
    for (size_t length; (length = odd_space_at(str_ends_with, text));)
        text = scan_trim(str_slice(text, 0, text.len - length));
    if ((str_starts_with(text, STR("“")) && str_ends_with(text, STR("”"))) ||
        (str_starts_with(text, STR("‘")) && str_ends_with(text, STR("’"))))
        return str_slice(text, strlen("“"), text.len - strlen("”"));
    return text;
}

static struct str scalar_text(const yaml_event_t *event)
{
    return (struct str){(const char *)event->data.scalar.value, event->data.scalar.length};
}

static bool is_plain_scalar(const yaml_event_t *event)
{
    return event->type == YAML_SCALAR_EVENT && event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

static bool read_text(struct yaml_reader *reader, struct yaml_value *value)
{
    static const struct str nulls[] = {STR_INIT(""), STR_INIT("~"), STR_INIT("null"), STR_INIT("Null"),
                                       STR_INIT("NULL")};
    struct str text = scalar_text(&reader->event);
    bool is_plain = is_plain_scalar(&reader->event);

    if (reader->was_repaired && str_contains(text, STR("\xef\xbf\xbd")))
        return yaml_reject(reader->file, value->line, reader->err, "this text is not UTF-8; save the file as UTF-8");
    value->kind = YAML_TEXT;
    value->text = arena_str(reader->arena, is_plain ? unwrapped(text) : text);
    value->is_null = is_plain && str_is_one_of(text, nulls, ARRAY_LEN(nulls));
    reader->weight += text.len;
    return true;
}

static bool read_list(struct yaml_reader *reader, unsigned depth, struct yaml_value *value)
{
    VECTOR(struct yaml_value) items = {0};
    struct yaml_value item;
    bool ok;

    while ((ok = advance(reader)) && reader->event.type != YAML_SEQUENCE_END_EVENT &&
           (ok = read_value(reader, depth, &item)))
        VECTOR_PUSH(items, item);
    value->kind = YAML_LIST;
    value->count = items.count;
    value->items = arena_copy(reader->arena, items.items, items.count * sizeof item);
    free(items.items);
    return ok;
}

struct map_builder {
    VECTOR(struct yaml_pair) pairs;
    VECTOR(bool) is_merged;
    struct map index;
};

/* A map's own keys win over merged ones, and an earlier merge over a later one. */
static void add_pair(struct yaml_reader *reader, struct map_builder *map, const struct yaml_pair *pair, bool is_merged)
{
    bool added;
    struct map_entry *entry = map_put(&map->index, pair->key, &added);

    if (added) {
        entry->number = map->pairs.count;
        VECTOR_PUSH(map->pairs, *pair);
        VECTOR_PUSH(map->is_merged, is_merged);
    } else if (!is_merged && entry->number < map->pairs.count) {
        struct yaml_pair *old = &map->pairs.items[entry->number];
        bool is_same = old->value.kind == YAML_TEXT && pair->value.kind == YAML_TEXT &&
                       str_equal(old->value.text, pair->value.text);

        if (!is_same && !map->is_merged.items[entry->number])
            VECTOR_PUSH(reader->replaced, *old);
        *old = *pair;
        map->is_merged.items[entry->number] = false;
    }
}

static bool merge_maps(struct yaml_reader *reader, struct map_builder *map, const struct yaml_value *value)
{
    const struct yaml_value *sources = value->kind == YAML_LIST ? value->items : value;

    for (size_t i = 0; i < (value->kind == YAML_LIST ? value->count : 1); i++) {
        if (!yaml_expect(reader->file, &sources[i], YAML_MAP, "a map to merge after <<", reader->err))
            return false;
        for (size_t j = 0; j < sources[i].count; j++)
            add_pair(reader, map, &sources[i].pairs[j], true);
    }
    return true;
}

static bool read_pair(struct yaml_reader *reader, unsigned depth, struct map_builder *map)
{
    bool is_plain = is_plain_scalar(&reader->event);
    struct yaml_value key;

    /* It looks indented, and is not. */
    if (is_plain && odd_space_at(str_starts_with, scalar_text(&reader->event)))
        return yaml_reject(reader->file, reader->event.start_mark.line + 1, reader->err,
                           "this key starts with a no-break or another odd space; indent with plain ones");
    if (!read_value(reader, depth, &key) || !yaml_expect(reader->file, &key, YAML_TEXT, "a name as a key", reader->err))
        return false;
    struct yaml_pair pair = {.key = key.text, .line = key.line};
    if (!advance(reader) || !read_value(reader, depth, &pair.value))
        return false;
    if (is_plain && str_equal(key.text, STR("<<")))
        return merge_maps(reader, map, &pair.value);
    add_pair(reader, map, &pair, false);
    return true;
}

static bool read_map(struct yaml_reader *reader, unsigned depth, struct yaml_value *value)
{
    struct map_builder map = {0};
    bool ok;

    map_init(&map.index, &reader->scratch, 0);
    while ((ok = advance(reader)) && reader->event.type != YAML_MAPPING_END_EVENT &&
           (ok = read_pair(reader, depth, &map)))
        continue;
    value->kind = YAML_MAP;
    value->count = map.pairs.count;
    value->pairs = arena_copy(reader->arena, map.pairs.items, map.pairs.count * sizeof(struct yaml_pair));
    free(map.pairs.items);
    free(map.is_merged.items);
    return ok;
}

static bool read_alias(struct yaml_reader *reader, struct yaml_value *value)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    const struct anchor *anchor = map_get(&reader->anchors, str_from(name));
    size_t line = value->line;

    if (!anchor)
        return yaml_reject(reader->file, line, reader->err, "the alias *%s has no complete anchor before it", name);
    reader->weight += anchor->weight;
    reader->alias_weight += anchor->weight;
    if (reader->alias_weight > ALIAS_WEIGHT_MAX)
        return yaml_reject(reader->file, line, reader->err, "the aliases expand to more than %d MiB",
                           ALIAS_WEIGHT_MAX >> 20);
    *value = anchor->value;
    value->line = line;
    return true;
}

/* Reads the value that starts at the current event, and stops on its last one. */
static bool read_value(struct yaml_reader *reader, unsigned depth, struct yaml_value *value)
{
    const yaml_event_t *event = &reader->event;

    *value = (struct yaml_value){.line = event->start_mark.line + 1};
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, value);
    if (depth == DEPTH_MAX)
        return yaml_reject(reader->file, value->line, reader->err, "nested more than %d levels deep", DEPTH_MAX);

    bool is_text = event->type == YAML_SCALAR_EVENT, is_list = event->type == YAML_SEQUENCE_START_EVENT;
    const yaml_char_t *label = is_text   ? event->data.scalar.anchor
                               : is_list ? event->data.sequence_start.anchor
                                         : event->data.mapping_start.anchor;
    struct str name = label ? arena_str(&reader->scratch, str_from((const char *)label)) : (struct str){0};
    size_t weight_before = reader->weight;

    reader->weight += NODE_WEIGHT;
    if (!(is_text ? read_text(reader, value) : (is_list ? read_list : read_map)(reader, depth + 1, value)))
        return false;
    if (name.len) {
        struct anchor anchor = {*value, reader->weight - weight_before};
        map_put(&reader->anchors, name, NULL)->pointer = arena_copy(&reader->scratch, &anchor, sizeof anchor);
    }
    return true;
}

/* Empty documents, as a stray "---" makes, are passed over. */
static bool read_documents(struct yaml_reader *reader)
{
    struct yaml_value *root = &reader->file->root, value;

    while (advance(reader)) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        if (!advance(reader) || !read_value(reader, 0, &value))
            return false;
        if (value.is_null)
            continue;
        if (!root->is_null)
            return yaml_reject(reader->file, value.line, reader->err,
                               "a second document starts here; remove the \"---\" before it");
        *root = value;
    }
    return false;
}

static bool parse(struct arena *arena, struct yaml_file *file, struct str content, struct error *err)
{
    struct buffer repaired = {0};

    buffer_reserve(&repaired, content.len);
    utf8_repair(&repaired, content);
    struct yaml_reader reader = {.arena = arena, .file = file, .err = err, .text = buffer_str(&repaired)};
    reader.was_repaired = repaired.len != content.len;
    if (!yaml_parser_initialize(&reader.parser))
        alloc_fail();
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)repaired.data, repaired.len);
    map_init(&reader.anchors, &reader.scratch, 0);

    bool ok = read_documents(&reader);
    file->replaced_count = reader.replaced.count;
    file->replaced = arena_copy(arena, reader.replaced.items, reader.replaced.count * sizeof(struct yaml_pair));

    free(reader.replaced.items);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    arena_free(&reader.scratch);
    buffer_free(&repaired);
    return ok;
}

const struct yaml_file *yaml_file_load(struct arena *arena, const char *path, struct error *err)
{
    struct yaml_file *file = ARENA_NEW(arena, struct yaml_file);
    struct buffer content = {0};

    file->path = arena_str(arena, str_from(path ? path : "")).data;
    file->root = (struct yaml_value){.is_null = true, .line = 1};
    bool ok = !*file->path ||
              (file_read_text(path, FILE_SIZE_MAX, &content, err) && parse(arena, file, buffer_str(&content), err));
    buffer_free(&content);
    return ok ? file : NULL;
}

void yaml_file_warn_replaced(const struct yaml_file *file, struct job_env *env)
{
    for (size_t i = 0; i < MIN(file->replaced_count, REPLACED_WARNINGS_MAX); i++)
        env_warn(env, "%s: line %zu: \"%.*s\" is given again further down, and only the last one counts", file->path,
                 file->replaced[i].line, STR_ARG(file->replaced[i].key));
    if (file->replaced_count > REPLACED_WARNINGS_MAX)
        env_warn(env, "%s: %zu more keys are given again", file->path, file->replaced_count - REPLACED_WARNINGS_MAX);
}

bool yaml_expect(const struct yaml_file *file, const struct yaml_value *value, enum yaml_kind kind, const char *what,
                 struct error *err)
{
    if (kind == YAML_TEXT ? value->kind == kind && value->text.len : value->kind == kind || value->is_null)
        return true;
    const char *advice = value->kind == YAML_TEXT ? advice_for(value->text) : NULL;
    if (advice)
        return yaml_reject(file, value->line, err, "expected %s: %s", what, advice);
    if (value->kind == YAML_TEXT && value->text.len)
        return yaml_reject(file, value->line, err, "expected %s, found \"%.*s\"", what, STR_ARG(value->text));
    static const char *const kinds[] = {[YAML_TEXT] = "nothing", [YAML_LIST] = "a list", [YAML_MAP] = "a map"};
    return yaml_reject(file, value->line, err, "expected %s, found %s", what, kinds[value->kind]);
}

bool yaml_texts(const struct yaml_file *file, const struct yaml_value *value, const char *what,
                struct yaml_texts *texts, struct error *err)
{
    *texts = value->kind == YAML_LIST ? (struct yaml_texts){value->items, value->count}
                                      : (struct yaml_texts){value, value->is_null ? 0 : 1};
    for (size_t i = 0; i < texts->count; i++)
        if (!yaml_expect(file, &texts->items[i], YAML_TEXT, what, err))
            return false;
    return true;
}

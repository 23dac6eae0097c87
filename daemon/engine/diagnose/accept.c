#include "engine/diagnose/accept.h"

#include <stdatomic.h>

#include "base/number.h"
#include "engine/formats/yaml/yaml_file.h"

struct accept_entry {
    struct str op, module; /* Patterns; empty for any. */
    enum cause cause;      /* CAUSE_COUNT for any. */
    double up_to;
    size_t line;
    atomic_bool is_used, settles_doubt;
};

struct accept_list {
    const struct yaml_file *file;
    struct accept_entry *entries;
    size_t count;
};

/* Only `*` is special, since modules' names may hold brackets and backslashes. */
static bool pattern_fits(struct str pattern, struct str text)
{
    size_t star = str_find(pattern, STR("*"));

    if (star == STR_NOT_FOUND)
        return str_equal(pattern, text);
    if (!str_starts_with(text, str_slice(pattern, 0, star)))
        return false;
    text = str_skip(text, star);
    for (pattern = str_skip(pattern, star + 1); (star = str_find(pattern, STR("*"))) != STR_NOT_FOUND;
         pattern = str_skip(pattern, star + 1)) {
        size_t at = star ? str_find(text, str_slice(pattern, 0, star)) : 0;

        if (at == STR_NOT_FOUND)
            return false;
        text = str_skip(text, at + star);
    }
    return str_ends_with(text, pattern);
}

static bool read_cause(const struct yaml_file *file, const struct yaml_pair *pair, enum cause *cause, struct error *err)
{
    struct buffer names = {0};

    for (*cause = 0; *cause < CAUSE_COUNT; (*cause)++)
        if (str_equal(pair->value.text, str_from(cause_name(*cause))))
            return true;
    for (enum cause known = 0; known < CAUSE_COUNT; known++)
        buffer_printf(&names, "%s%s", known ? ", " : "", cause_name(known));
    yaml_reject(file, pair->line, err, "there is no kind \"%.*s\"; the kinds are %s", STR_ARG(pair->value.text),
                buffer_cstr(&names));
    buffer_free(&names);
    return false;
}

static bool read_limit(const struct yaml_file *file, const struct yaml_pair *pair, double *limit, struct error *err)
{
    struct str text = pair->value.text;
    const char *end = text.data + text.len, *rest = double_parse(text.data, end, limit);

    while (rest && rest < end && *rest == ' ')
        rest++;
    if (rest && rest + 1 == end && *rest == '%') {
        *limit /= 100;
        rest++;
    }
    return (rest == end && *limit > 0 && *limit <= 1) ||
           yaml_reject(file, pair->line, err,
                       "up_to is \"%.*s\"; expected a relative error up to 1, such as 0.05 or 5%%", STR_ARG(text));
}

static bool read_pair(const struct yaml_file *file, const struct yaml_pair *pair, struct accept_entry *entry,
                      struct error *err)
{
    bool is_op = str_equal(pair->key, STR("op"));

    if (str_equal(pair->key, STR("reason")))
        return true;
    if (!yaml_expect(file, &pair->value, YAML_TEXT, "a text", err))
        return false;
    if (is_op || str_equal(pair->key, STR("module"))) {
        *(is_op ? &entry->op : &entry->module) = pair->value.text;
        return pair->value.text.len <= ACCEPT_PATTERN_MAX ||
               yaml_reject(file, pair->line, err, "a pattern may have at most %d bytes", ACCEPT_PATTERN_MAX);
    }
    if (str_equal(pair->key, STR("kind")))
        return read_cause(file, pair, &entry->cause, err);
    if (str_equal(pair->key, STR("up_to")))
        return read_limit(file, pair, &entry->up_to, err);
    return yaml_reject(file, pair->line, err,
                       "there is no key \"%.*s\"; the keys are op, module, kind, up_to and reason", STR_ARG(pair->key));
}

static bool read_entry(const struct yaml_file *file, const struct yaml_value *item, struct accept_entry *entry,
                       struct error *err)
{
    *entry = (struct accept_entry){.cause = CAUSE_COUNT, .up_to = INFINITY, .line = item->line};
    if (!yaml_expect(file, item, YAML_MAP, "an entry such as \"- op: Functional.gelu.*\"", err))
        return false;
    for (size_t i = 0; i < item->count; i++)
        if (!read_pair(file, &item->pairs[i], entry, err))
            return false;
    return entry->op.len || entry->module.len || yaml_reject(file, item->line, err, "an entry needs an op or a module");
}

const struct accept_list *accept_list_load(struct arena *arena, const char *path, struct error *err)
{
    const struct yaml_file *file = yaml_file_load(arena, path, err);

    if (!file ||
        !yaml_expect(file, &file->root, YAML_LIST, "a list of entries such as \"- op: Functional.gelu.*\"", err))
        return NULL;
    if (file->root.count > ACCEPT_ENTRIES_MAX) {
        yaml_reject(file, file->root.items[ACCEPT_ENTRIES_MAX].line, err, "there may be at most %d entries",
                    ACCEPT_ENTRIES_MAX);
        return NULL;
    }
    if (file->replaced_count) {
        yaml_reject(file, file->replaced->line, err,
                    "\"%.*s\" is given twice in one entry; start each entry with \"- \"", STR_ARG(file->replaced->key));
        return NULL;
    }
    struct accept_list *list = ARENA_NEW(arena, struct accept_list);
    *list = (struct accept_list){file, ARENA_ARRAY(arena, struct accept_entry, file->root.count + 1), file->root.count};
    for (size_t i = 0; i < list->count; i++)
        if (!read_entry(file, &file->root.items[i], &list->entries[i], err))
            return NULL;
    return list;
}

/* A module's entry covers the modules inside it. */
static bool module_fits(struct str pattern, struct str module)
{
    enum { DEPTH_MAX = 64 };

    for (size_t depth = 0; module.len && depth < DEPTH_MAX; depth++, str_pop_last(&module))
        if (pattern_fits(pattern, module))
            return true;
    return false;
}

static bool entry_covers(const struct accept_entry *entry, struct str op, struct str module, enum cause cause,
                         double error)
{
    return (entry->cause == CAUSE_COUNT || entry->cause == cause) && error <= entry->up_to &&
           (!entry->op.len || pattern_fits(entry->op, op)) &&
           (!entry->module.len || module_fits(entry->module, module));
}

bool accept_list_excuses(const struct accept_list *list, struct str op, struct str module, enum cause cause,
                         double error)
{
    for (size_t i = 0; list && i < list->count; i++) {
        struct accept_entry *entry = &list->entries[i];

        if (!entry->settles_doubt && entry_covers(entry, op, module, cause, error)) {
            atomic_store_explicit(&entry->is_used, true, memory_order_relaxed);
            return true;
        }
    }
    return false;
}

bool accept_list_settles(const struct accept_list *list, struct str op, struct str module, enum cause cause,
                         double error)
{
    for (size_t i = 0; list && i < list->count; i++) {
        struct accept_entry *entry = &list->entries[i];

        if (entry_covers(entry, op, module, cause, error)) {
            entry->is_used = entry->settles_doubt = true;
            return true;
        }
    }
    return false;
}

void accept_list_warn_unused(const struct accept_list *list, struct job_env *env)
{
    if (list && !list->count)
        env_warn(env, "%s: holds no entries", list->file->path);
    for (size_t i = 0; list && i < list->count; i++)
        if (!list->entries[i].is_used)
            env_warn(env, "%s: line %zu: this entry accepted nothing", list->file->path, list->entries[i].line);
}

void accept_list_pass(const struct accept_list *list, struct part *part)
{
    for (size_t i = 0; list && i < list->count; i++)
        list->entries[i].is_used = part_total(part, list->entries[i].is_used) > 0;
}

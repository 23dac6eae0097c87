#include "server/config.h"

#include <ini.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"

enum { CONFIG_SIZE_MAX = 1 << 20 };

static const struct setting {
    const char *key;
    size_t offset;
    unsigned least, most, usual; /* All 0 for a path. */
} settings[] = {
    {"socket", offsetof(struct config, socket), 0, 0, 0},
    {"state_dir", offsetof(struct config, state_dir), 0, 0, 0},
    {"threads", offsetof(struct config, threads), 0, 4096, 0},
    {"max_running_jobs", offsetof(struct config, max_running_jobs), 1, 4096, 4},
    {"max_queued_jobs", offsetof(struct config, max_queued_jobs), 1, 1000000, 10000},
    {"history", offsetof(struct config, history), 1, 100000000, 1000},
    {"idle_timeout", offsetof(struct config, idle_timeout), 0, 100000000, 600},
};

static void *member(struct config *config, const struct setting *setting)
{
    return (char *)config + setting->offset;
}

void config_init(struct config *config)
{
    *config = (struct config){0};
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        if (settings[i].most)
            *(unsigned *)member(config, &settings[i]) = settings[i].usual;
    }
}

void config_fini(struct config *config)
{
    free(config->socket);
    free(config->state_dir);
}

static bool set_value(struct config *config, const struct setting *setting, const char *value, struct error *err)
{
    uint64_t number;

    if (!setting->most) {
        char **path = member(config, setting);

        if (!value[0])
            return error_set(err, "%s needs a path", setting->key);
        free(*path);
        *path = xstrdup(value);
        return true;
    }
    if (!str_to_u64(str_from(value), &number) || number < setting->least || number > setting->most)
        return error_set(err, "%s must be a whole number from %u to %u, not '%s'", setting->key, setting->least,
                         setting->most, value);
    *(unsigned *)member(config, setting) = (unsigned)number;
    return true;
}

bool config_set(struct config *config, const char *key, const char *value, struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        if (strcmp(key, settings[i].key) == 0)
            return set_value(config, &settings[i], value, err);
    }
    return error_set(err, "there is no setting '%s'", key);
}

struct parse {
    struct config *config;
    struct str rest;
    int line;
    bool failed;
    struct error *err;
};

/* Without its indentation, which inih would take to continue the line before. */
static char *next_line(char *line, int size, void *context)
{
    struct parse *parse = context;

    if (!parse->rest.len || parse->failed)
        return NULL;
    size_t end = MIN(str_find(parse->rest, STR("\n")), parse->rest.len);
    struct str text = str_slice(parse->rest, 0, end);

    parse->rest = str_skip(parse->rest, MIN(end + 1, parse->rest.len));
    parse->line++;
    while (text.len && (text.data[0] == ' ' || text.data[0] == '\t'))
        text = str_skip(text, 1);
    if (str_starts_with(text, STR("#")) || str_starts_with(text, STR(";")))
        text.len = 0;
    if (text.len + 2 > (size_t)size || memchr(text.data, '\0', text.len)) {
        parse->failed = !error_set(parse->err, "it is over %d bytes, or not text", size - 2);
        return NULL;
    }
    snprintf(line, (size_t)size, "%.*s", STR_ARG(text));
    return line;
}

static int on_setting(void *context, const char *section, const char *key, const char *value)
{
    struct parse *parse = context;

    if (section[0] && strcmp(section, "daemon") != 0)
        parse->failed = !error_set(parse->err, "there is no section [%s]", section);
    else
        parse->failed = !config_set(parse->config, key, value, parse->err);
    return !parse->failed;
}

bool config_parse(struct config *config, struct str text, struct error *err)
{
    struct parse parse = {.config = config, .rest = text, .err = err};
    int bad_line = ini_parse_stream(next_line, &parse, on_setting, &parse);

    if (bad_line && (!parse.failed || bad_line < parse.line))
        return error_set(err, "line %d: expected 'key = value' or '[section]'", bad_line);
    return !parse.failed || error_prefix(err, "line %d", parse.line);
}

bool config_load(struct config *config, const char *path, struct error *err)
{
    struct buffer text = {0};
    bool ok = file_read_text(path, CONFIG_SIZE_MAX, &text, err) &&
              (config_parse(config, buffer_str(&text), err) || error_prefix(err, "%s", path));

    buffer_free(&text);
    return ok;
}

#include "server/config.h"

#include <arpa/inet.h>
#include <errno.h>
#include <grp.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/scan.h"
#include "base/text_file.h"
#include "runner/slurm/commands.h"
#include "server/cores.h"

enum { CONFIG_SIZE_MAX = 1 << 20, GROUP_ENTRY_MAX = 16 << 20, MANY = 100000000 };

enum type { NUMBER, SWITCH, TEXT, GROUP };

#define SETTING(name) #name, offsetof(struct config, name), sizeof((struct config){0}.name)
#define LIMIT_TEXT(name) #name, offsetof(struct config, limits.name), sizeof(char *), .type = TEXT
#define LIMIT(name) #name, offsetof(struct config, limits.name), sizeof(unsigned), .type = NUMBER

static bool check_cluster(const char *value, struct error *err)
{
    return value[0] == '/' || error_set(err, "cluster must be an absolute path, not '%s'", value);
}

static bool check_address(const char *value, struct error *err)
{
    struct in6_addr address;
    char *host = xasprintf("%.*s", (int)strcspn(value, "%"), value); /* An IPv6 address may name its interface. */
    bool ok = strcmp(value, "off") == 0 || inet_pton(AF_INET, value, &address) == 1 ||
              inet_pton(AF_INET6, host, &address) == 1;

    free(host);
    return ok || error_set(err, "http_address must be a numeric address or off, not '%s'", value);
}

static bool check_slurm_options(const char *value, struct error *err)
{
    Drift__SlurmSettings slurm = DRIFT__SLURM_SETTINGS__INIT;
    struct arena arena = {0};
    word_list words = {0};

    slurm.options = (char *)value;
    bool ok = slurm_add_options(&words, &arena, &slurm, NULL, err);
    free(words.items);
    arena_free(&arena);
    return ok;
}

static const struct setting {
    const char *key;
    size_t offset, size;
    enum type type;
    unsigned least, most, usual;
    bool needs_restart;
    bool (*check)(const char *value, struct error *err); /* Of a text that is not empty. */
} settings[] = {
    {SETTING(socket), .type = TEXT, .needs_restart = true},
    {SETTING(state_dir), .type = TEXT, .needs_restart = true},
    {SETTING(idle_timeout), .type = NUMBER, .most = MANY, .usual = 600},
    {LIMIT_TEXT(cluster), .check = check_cluster},
    {SETTING(user), .type = TEXT, .needs_restart = true},
    {SETTING(admin_group), .type = GROUP},
    {SETTING(allowed_group), .type = GROUP},
    {SETTING(allow_root), .type = SWITCH, .needs_restart = true},
    {SETTING(min_uid), .type = NUMBER, .least = 1, .most = INT32_MAX, .usual = 1000, .needs_restart = true},
    {LIMIT(threads), .most = 4096},
    {LIMIT(threads_per_user), .most = 4096},
    {LIMIT(max_running_jobs), .most = 4096},
    {LIMIT(max_queued_jobs), .least = 1, .most = 1000000, .usual = 100000},
    {LIMIT(max_queued_jobs_per_user), .least = 1, .most = 1000000, .usual = 10000},
    {LIMIT(max_waiting_jobs_per_user), .least = 1, .most = 100000, .usual = 256},
    {LIMIT(max_connections_per_user), .least = 1, .most = 1000000, .usual = 4096},
    {LIMIT(max_job_memory_mb), .most = MANY, .usual = 65536},
    {LIMIT(max_job_seconds), .most = MANY, .usual = 86400},
    {LIMIT(nice), .most = 19, .usual = 5},
    {LIMIT_TEXT(slurm_partition)},
    {LIMIT_TEXT(slurm_account)},
    {LIMIT_TEXT(slurm_options), .check = check_slurm_options},
    {LIMIT(slurm_above_mb), .most = MANY},
    {LIMIT(slurm_max_tasks), .least = 1, .most = 10000, .usual = 128},
    {LIMIT(slurm_retries), .most = 100, .usual = 3},
    {LIMIT(slurm_poll_seconds), .least = 1, .most = 3600, .usual = 30},
    {LIMIT(history), .least = 1, .most = MANY, .usual = 10000},
    {LIMIT(history_days), .most = 100000, .usual = 90},
    {SETTING(http_address), .type = TEXT, .needs_restart = true, .check = check_address},
    {SETTING(http_port), .type = NUMBER, .most = UINT16_MAX, .needs_restart = true},
    {SETTING(http_hosts), .type = TEXT, .needs_restart = true},
    {SETTING(http_link_seconds), .type = NUMBER, .least = 1, .most = MANY, .usual = 600},
    {SETTING(http_token_seconds), .type = NUMBER, .least = 1, .most = MANY, .usual = 86400},
};

static void *member(struct config *config, const struct setting *setting)
{
    return (char *)config + setting->offset;
}

const char *config_key(size_t index)
{
    return index < ARRAY_LEN(settings) ? settings[index].key : NULL;
}

void config_init(struct config *config, bool shared)
{
    *config = (struct config){.shared = shared};
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        if (settings[i].type == NUMBER)
            *(unsigned *)member(config, &settings[i]) = settings[i].usual;
    }
}

void config_fini(struct config *config)
{
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        if (settings[i].type == TEXT || settings[i].type == GROUP)
            free(*(char **)member(config, &settings[i]));
    }
}

void config_complete(struct config *config)
{
    unsigned *connections = &config->limits.max_connections_per_user;
    struct rlimit files;

    /* One user must not be able to take every descriptor. */
    if (config->shared && getrlimit(RLIMIT_NOFILE, &files) == 0)
        *connections = (unsigned)MIN(*connections, files.rlim_max / 2);
    if (!config->limits.threads)
        config->limits.threads = cores_usable();
}

static bool differs(const struct setting *setting, const void *one, const void *other)
{
    if (setting->type != TEXT)
        return memcmp(one, other, setting->size) != 0;
    const char *first = *(char *const *)one, *second = *(char *const *)other;
    return first && second ? strcmp(first, second) != 0 : first != second;
}

void config_update(struct config *config, struct config *fresh, void (*ignored)(const char *key))
{
    struct config old = *config;

    for (const struct setting *setting = settings; setting < settings + ARRAY_LEN(settings); setting++) {
        if (!setting->needs_restart) {
            memcpy(member(config, setting), member(fresh, setting), setting->size);
            memcpy(member(fresh, setting), member(&old, setting), setting->size);
        } else if (differs(setting, member(config, setting), member(fresh, setting))) {
            ignored(setting->key);
        }
    }
}

static bool set_number(unsigned *target, const struct setting *setting, const char *value, struct error *err)
{
    uint64_t number;

    if (!str_to_u64(str_from(value), &number) || number < setting->least || number > setting->most)
        return error_set(err, "%s must be a whole number from %u to %u, not '%s'", setting->key, setting->least,
                         setting->most, value);
    *target = (unsigned)number;
    return true;
}

static bool set_switch(bool *target, const struct setting *setting, const char *value, struct error *err)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};

    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (strcasecmp(value, words[i]) == 0) {
            *target = i % 2;
            return true;
        }
    }
    return error_set(err, "%s must be yes or no, not '%s'", setting->key, value);
}

/* An empty value brings back the default. */
static bool set_text(char **target, const char *value)
{
    free(*target);
    *target = value[0] ? xstrdup(value) : NULL;
    return true;
}

static bool find_group(const char *name, gid_t *gid)
{
    struct group entry, *found = NULL;
    uint64_t number;
    int code = ERANGE;

    /* An entry lists all the group's members. */
    for (size_t size = 4096; code == ERANGE && size <= GROUP_ENTRY_MAX; size *= 4) {
        char *room = xmalloc(size);

        code = getgrnam_r(name, &entry, room, size, &found);
        free(room);
    }
    if (!found && (!str_to_u64(str_from(name), &number) || number >= UINT32_MAX))
        return false;
    *gid = found ? entry.gr_gid : (gid_t)number;
    return true;
}

static bool set_value(void *target, const struct setting *setting, const char *value, struct error *err)
{
    if (setting->type == SWITCH)
        return set_switch(target, setting, value ? value : "yes", err);
    if (!value)
        return error_set(err, "%s needs a value", setting->key);
    if (setting->type == NUMBER)
        return set_number(target, setting, value, err);
    if (setting->check && value[0] && !setting->check(value, err))
        return false;
    if (setting->type == TEXT)
        return set_text(target, value);
    struct group_setting *group = target;
    if (value[0] && !find_group(value, &group->gid))
        return error_set(err, "%s: there is no group '%s'", setting->key, value);
    return set_text(&group->name, value);
}

bool config_set(struct config *config, const char *key, const char *value, struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        if (strcmp(key, settings[i].key) == 0)
            return set_value(member(config, &settings[i]), &settings[i], value, err);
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
    text.len = MIN(text.len, MIN(str_find(text, STR(" #")), str_find(text, STR("\t#")))); /* inih knows only " ;". */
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
    size_t length = strlen(value);
    bool is_quoted = length >= 2 && strchr("\"'", value[0]) && strchr(value + 1, value[0]) == value + length - 1;
    char *bare = is_quoted ? xasprintf("%.*s", (int)length - 2, value + 1) : xstrdup(value);

    if (section[0] && strcmp(section, "daemon") != 0)
        parse->failed = !error_set(parse->err, "there is no section [%s]", section);
    else
        parse->failed = !config_set(parse->config, key, bare, parse->err);
    free(bare);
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
              (config_parse(config, (struct str){text.data, scan_clean(text.data, text.len)}, err) ||
               error_prefix(err, "%s", path));

    buffer_free(&text);
    return ok;
}

#include "engine/formats/compare_input.h"

#include <jansson.h>
#include <strings.h>

#include "base/text_file.h"
#include "engine/formats/json/pyjson_syntax.h"
#include "engine/formats/yaml/yaml_file.h"

enum { INPUT_SIZE_MAX = 1 << 20 };

static bool read_path(struct arena *arena, const char *key, const json_t *value, const char **path, struct error *err)
{
    if (!json_is_string(value) && !json_is_null(value))
        return error_set(err, "\"%s\" should be a path in double quotes", key);
    if (json_string_length(value))
        *path = arena_str(arena, str_from(json_string_value(value))).data;
    return true;
}

/* msprobe's templates carry these keys with nothing in them. */
static bool is_unset(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) || (json_is_array(value) && json_array_size(value) == 0);
}

static bool read_field(struct arena *arena, struct job_env *env, const char *key, const json_t *value,
                       struct compare_input *read, struct error *err)
{
    if (strcmp(key, "npu_path") == 0)
        return read_path(arena, key, value, &read->target, err);
    if (strcmp(key, "bench_path") == 0)
        return read_path(arena, key, value, &read->golden, err);
    if (strcmp(key, "stack_path") == 0)
        return read_path(arena, key, value, &read->stack_path, err);
    if (strcmp(key, "is_print_compare_log") == 0) {
        read->tensor_log |= json_is_true(value);
        return json_is_boolean(value) || error_set(err, "\"%s\" should be true or false", key);
    }
    if (strcmp(key, "rank_id") == 0 || strcmp(key, "step_id") == 0)
        return is_unset(value) ||
               error_set(err, "\"%s\" selects MindSpore's static-graph kernel dumps, which drift does not read", key);
    if (strcmp(key, "common") == 0)
        return is_unset(value) ||
               error_set(
                   err,
                   "\"common\" compares plain folders of .npy files; drift knows those by themselves, so leave it out");
    env_warn(env, "%s: the key \"%s\" is unknown and has no effect", read->path, key);
    return true;
}

static bool read_fields(struct arena *arena, struct job_env *env, json_t *input, struct compare_input *read,
                        struct error *err)
{
    for (void *field = json_object_iter(input); field; field = json_object_iter_next(input, field))
        if (!read_field(arena, env, json_object_iter_key(field), json_object_iter_value(field), read, err))
            return false;
    if (!read->target || !read->golden)
        return error_set(err, "should be a JSON object with \"npu_path\" and \"bench_path\", but lacks \"%s\"",
                         read->target ? "bench_path" : "npu_path");
    return true;
}

/* Of a list or a map, the fields ask only whether it is empty. */
static json_t *json_from_yaml(const struct yaml_value *value)
{
    if (value->kind != YAML_TEXT)
        return value->count ? json_object() : json_array();
    if (value->is_null || str_equal(value->text, STR("None")))
        return json_null();
    if (strcasecmp(value->text.data, "true") == 0 || strcasecmp(value->text.data, "false") == 0)
        return json_boolean(value->text.len == strlen("true"));
    return json_string(value->text.data);
}

/* Single quotes, bare keys, Python's True and a trailing comma are no JSON, but YAML has them all. NULL unless the
 * file then names both dumps and repeats no key. */
static json_t *load_leniently(struct arena *arena, const char *path)
{
    struct error ignored;
    const struct yaml_file *file = yaml_file_load(arena, path, &ignored);

    if (!file || file->root.kind != YAML_MAP || file->replaced_count)
        return NULL;
    json_t *input = json_object();
    for (const struct yaml_pair *pair = file->root.pairs; pair < file->root.pairs + file->root.count; pair++)
        json_object_set_new(input, pair->key.data, json_from_yaml(&pair->value));
    if (json_object_get(input, "npu_path") && json_object_get(input, "bench_path"))
        return input;
    json_decref(input);
    return NULL;
}

/* jansson stops behind the character that it does not expect. */
static const char *explain(struct str text, const json_error_t *problem)
{
    size_t at = MIN((size_t)problem->position, text.len);

    while (at > 0 && (text.data[--at] & 0xc0) == 0x80)
        continue;
    return text.len ? syntax_advice(text, at, problem->text) : "the file is empty";
}

bool compare_input_read(struct arena *arena, struct job_env *env, struct compare_input *read, struct error *err)
{
    const char *path = read->path;
    struct buffer text = {0};
    json_error_t problem;
    bool ok = file_read_text(path, INPUT_SIZE_MAX, &text, err);

    if (ok) {
        json_t *input = json_loadb(text.data, text.len, JSON_REJECT_DUPLICATES, &problem);
        if (!input && json_error_code(&problem) != json_error_duplicate_key)
            input = load_leniently(arena, path);
        if (input)
            ok = read_fields(arena, env, input, read, err) || error_prefix(err, "%s", path);
        else
            ok = error_set(err, "%s: line %d, column %d: %s", path, problem.line, problem.column,
                           explain(buffer_str(&text), &problem));
        json_decref(input);
    }
    buffer_free(&text);
    return ok;
}

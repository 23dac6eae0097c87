#include "engine/report/origin_json.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "engine/formats/format.h"
#include "engine/formats/msprobe/files.h"
#include "engine/formats/msprobe/leaf.h"

enum { INDENT = 2, ENTRY_DEPTH = 2 };

bool origin_json_write(const struct origin *origin, struct job_env *env, const char *prefix, struct error *err)
{
    struct staged_file *file = staged_file_create(env->staging, prefix, STAMP_NANOSECONDS, ".json", err);
    struct buffer out = {0};
    struct json_writer json = {.out = &out, .indent = INDENT, .ends_line = true};
    char key[32];

    json_open(&json, NULL, '{');
    for (const size_t *rank = origin->ranks; rank < origin->ranks + origin->reported_count; rank++) {
        snprintf(key, sizeof key, "rank_%" PRId64, origin->logs[*rank].rank);
        json_open(&json, key, '[');
        json_put_encoded(&json, NULL, str_from(origin->suspects[*rank].json));
        json_close(&json, ']');
    }
    json_close(&json, '}');
    bool ok = file && staged_file_write(file, buffer_str(&out), err) && staged_file_finish(file, err);
    buffer_free(&out);
    return ok;
}

struct json_writer origin_entry_begin(struct buffer *out, struct str label)
{
    struct json_writer json = {.out = out, .indent = INDENT, .depth = ENTRY_DEPTH};

    json_open(&json, NULL, '{');
    json_put_text(&json, "op_name", label);
    json_open(&json, "data_info", '{');
    return json;
}

char *origin_entry_end(struct json_writer *json, const struct stack *stack, struct str absent)
{
    if (stack)
        json_put_stack(json, "stack_info", stack);
    else
        json_put_encoded(json, "stack_info", absent);
    json_close(json, '}');
    return buffer_release(json->out);
}

static void warn_unless_absent(struct job_env *env, const struct error *err)
{
    if (err->errno_value != ENOENT)
        env_warn(env, "%s; the report goes without this file", err->text);
}

const struct stack *suspect_find_source(struct suspect *suspect, struct arena *arena, const struct run_part *rank,
                                        struct job_env *env)
{
    struct error err;
    const struct stacks *stacks = dump_stacks(arena, rank->path, NULL, &err);

    if (!stacks)
        warn_unless_absent(env, &err);
    suspect->source = stack_source_line(stacks_find_caller(stacks, str_from(suspect->label)));
    return stacks_find(stacks, str_from(suspect->label));
}

static void put_member(struct json_writer *json, const struct pyval *call, const char *key, struct str absent)
{
    const struct pyval *member = pyval_get(call, str_from(key));

    if (member)
        pyval_add_json(json_begin_value(json, key), member);
    else
        json_put_encoded(json, key, absent);
}

/* The recorded parents, outermost first, and then the call. They may form a cycle. */
static void put_ancestors(struct json_writer *json, struct arena *arena, const struct tree *tree, struct str label)
{
    const struct node *node = tree ? tree_find(tree, label) : NULL;
    size_t most = node ? tree->node_count : 1, count = 0;
    struct str *chain = ARENA_ARRAY(arena, struct str, most);
    bool *is_seen = ARENA_ARRAY(arena, bool, most);

    if (!node)
        chain[count++] = label;
    for (; node && !is_seen[node->index]; node = node->recorded_parent) {
        is_seen[node->index] = true;
        chain[count++] = node->label;
    }
    json_open(json, "construct_info", '[');
    while (count)
        json_put_text(json, NULL, chain[--count]);
    json_close(json, ']');
}

static bool put_dumped_values(struct json_writer *json, struct arena *arena, const struct run_part *rank,
                              struct str label, uint64_t offset, struct error *err)
{
    bool is_forward = str_contains(label, STR("forward"));
    struct pyval call;

    if (!dump_read_op(arena, rank->dump, offset, &call, err))
        return false;
    put_member(json, &call, is_forward ? "input_args" : "input", STR("[]"));
    if (is_forward)
        put_member(json, &call, "input_kwargs", STR("{}"));
    put_member(json, &call, "output", STR("[]"));
    return true;
}

/* As a dump would have it. */
static void put_leaf(struct json_writer *json, const struct value *value)
{
    const struct pyval *fields = &value->form->leaf->fields;

    if (value->form->kind != VALUE_TENSOR) {
        json_put_pyval(json, NULL, fields);
        return;
    }
    json_open(json, NULL, '{');
    for (const struct pymember *member = fields->members; member < fields->members + fields->count; member++) {
        enum statistic statistic = 0;

        while (statistic < STAT_COUNT && !str_equal(member->key, statistic_keys[statistic]))
            statistic++;
        json_put_key(json, member->key);
        json_put_pyval(json, NULL, statistic < STAT_COUNT ? LEAF_STATISTIC(value, statistic) : &member->value);
    }
    json_close(json, '}');
}

/* A recording leaves out the arguments that are None, so its values go by their places. */
static bool put_recorded_values(struct json_writer *json, const struct dump *dump, struct str label, struct error *err)
{
    const struct call *call = dump_find(dump, label);

    if (!call)
        return error_set(err, "%s: no longer has the call %.*s", dump->path, STR_ARG(label));
    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        json_put_key(json, place_text(value->place));
        put_leaf(json, value);
    }
    return true;
}

bool suspect_copy_call(struct suspect *suspect, struct arena *arena, const struct run_part *rank, uint64_t offset,
                       struct job_env *env, struct error *err)
{
    const struct format *format = format_of(rank->dump);
    /* msprobe's file of parents names every call itself, so its dump need not be read again. */
    const struct dump unread = {.folder = rank->path};
    const struct dump *dump = format->is_recording ? dump_load(arena, rank->dump, NULL, err) : &unread;
    struct str label = str_from(suspect->label);
    struct buffer out = {0};
    struct json_writer json = origin_entry_begin(&out, label);

    if (!dump || !(dump->recording ? put_recorded_values(&json, dump, label, err)
                                   : put_dumped_values(&json, arena, rank, label, offset, err))) {
        buffer_free(&out);
        return false;
    }
    json_close(&json, '}');

    struct tree *tree = tree_create(arena, dump);
    bool has_parents = format->read_parents(tree, err);
    if (!has_parents)
        warn_unless_absent(env, err);
    put_ancestors(&json, arena, has_parents ? tree : NULL, label);
    suspect->json = origin_entry_end(&json, suspect_find_source(suspect, arena, rank, env), STR("{}"));
    return true;
}

/* Recursion here follows a value's nesting, which the reader bounds (PYJSON_DEPTH_MAX). */
#include "engine/report/merged_dump.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json_writer.h"
#include "engine/assemble/assembly.h"
#include "engine/formats/json/pyjson.h"
#include "engine/formats/msprobe/leaf.h"
#include "engine/report/node_row.h"

#define UNIT_FOLDER "step%" PRId64 "/rank%" PRId64 "/"

enum { FLUSH_SIZE = 256 << 10 };

struct dump_writer {
    const struct tree *graph;
    struct staged_file *file;
    struct json_writer json;
    struct buffer text, room;
    struct arena scratch;
    struct pyjson *reader;
    const struct dump *read_dump;
};

static bool flush(struct dump_writer *writer, size_t least, struct error *err)
{
    if (writer->text.len < least)
        return true;
    bool ok = staged_file_write(writer->file, buffer_str(&writer->text), err);
    writer->text.len = 0;
    return ok;
}

static bool write_construct(struct dump_writer *writer, struct error *err)
{
    bool ok = true;

    for (size_t i = 0; ok && i + 1 < writer->graph->count; i++) {
        json_put_key(&writer->json, writer->graph->order[i]->label);
        json_put_text(&writer->json, NULL, writer->graph->order[i]->parent->label);
        ok = flush(writer, FLUSH_SIZE, err);
    }
    return ok;
}

struct stack_group {
    const struct node **nodes;
    size_t count, capacity;
};

/* Equal stacks of different ranks make one group, so groups go by their text. */
static bool write_stacks(struct dump_writer *writer, struct error *err)
{
    struct arena *arena = &writer->scratch;
    struct json_writer *json = &writer->json;
    struct map by_address, by_text;
    bool ok = true;

    map_init(&by_address, arena, 0);
    map_init(&by_text, arena, 0);
    for (size_t i = 0; i + 1 < writer->graph->count; i++) {
        const struct node *node = writer->graph->order[i];

        if (!node->stack || node->stack->count == 0)
            continue;
        struct map_entry *known = map_put(&by_address, STR_BYTES(node->stack), NULL);
        if (!known->pointer) {
            writer->room.len = 0;
            json_put_stack(&(struct json_writer){.out = &writer->room}, NULL, node->stack);
            struct map_entry *entry = map_put_copy(&by_text, buffer_str(&writer->room), NULL);
            known->pointer = entry->pointer = entry->pointer ? entry->pointer : ARENA_NEW(arena, struct stack_group);
        }
        struct stack_group *group = known->pointer;
        group->nodes = arena_make_room(arena, group->nodes, group->count, &group->capacity, sizeof node);
        group->nodes[group->count++] = node;
    }
    for (size_t i = 0; ok && i < by_text.count; i++) {
        const struct stack_group *group = by_text.entries[i].pointer;

        json_open_line(json, arena_printf(arena, "%zu", i).data, '[');
        json_open(json, NULL, '[');
        for (size_t k = 0; k < group->count; k++)
            json_put_text(json, NULL, group->nodes[k]->label);
        json_close(json, ']');
        json_put_encoded(json, NULL, by_text.entries[i].key);
        json_close(json, ']');
        ok = flush(writer, FLUSH_SIZE, err);
    }
    return ok;
}

/* `values` has the merged value of each leaf in turn, or NULL. */
struct patching {
    const struct value *const *values, *const *end;
};

/* Gives the leaves of a private copy the merged statistics. */
static void patch(struct patching *patching, const struct pyval *json)
{
    const struct pyval *leaf;

    if (!json_is_leaf(json, &leaf)) {
        for (size_t i = 0; (json->kind == PY_LIST || json->kind == PY_DICT) && i < json->count; i++)
            patch(patching, json->kind == PY_LIST ? &json->items[i] : &json->members[i].value);
        return;
    }
    const struct value *merged = patching->values < patching->end ? *patching->values++ : NULL;
    for (enum statistic statistic = 0; merged && merged->form->kind == VALUE_TENSOR && statistic < STAT_COUNT;
         statistic++) {
        struct pyval *field = (struct pyval *)pyval_get(leaf, statistic_keys[statistic]);

        if (field)
            *field = leaf_statistic(merged, statistic);
    }
}

/* The call as the group's lead dumped it, with the statistics that the node has for its values. */
static bool read_call(struct dump_writer *writer, const struct node *node, const struct call_group *group,
                      struct pyval *json, struct error *err)
{
    static const struct str keys[] = {STR_INIT("input_args"), STR_INIT("input_kwargs"), STR_INIT("input"),
                                      STR_INIT("parameters"), STR_INIT("output")};
    const struct call *call = group->lead->call;

    *json = (struct pyval){.kind = PY_DICT};
    if (!group->lead->is_dumped)
        return true;
    if (writer->read_dump != group->lead->source->dump) {
        pyjson_close(writer->reader);
        writer->read_dump = group->lead->source->dump;
        if (!(writer->reader = pyjson_open(writer->read_dump->path, err)))
            return false;
    }
    pyjson_seek(writer->reader, call->offset);
    if (!pyjson_read(writer->reader, json, err))
        return false;
    if (json->kind != PY_DICT)
        return error_set(err, "%s changed while it was being read", writer->read_dump->path);
    *json = pyval_copy(&writer->scratch, json);

    const struct value **values = ARENA_ARRAY(&writer->scratch, const struct value *, call->value_count);
    for (size_t i = 0; i < node->call->value_count; i++) {
        struct split split = assembled_split(node->assembled, i);

        if (split.group == group)
            values[split.index] = &node->call->values[i];
    }
    struct patching patching = {values, values + call->value_count};
    if (call->phase == PHASE_GRADIENTS)
        patch(&patching, json);
    for (size_t i = 0; call->phase != PHASE_GRADIENTS && i < ARRAY_LEN(keys); i++)
        if (pyval_get(json, keys[i]))
            patch(&patching, pyval_get(json, keys[i]));
    return true;
}

/* Adds the call's outputs and gradients if they come from this group, and likewise the rest. */
static bool add_members(struct dump_writer *writer, const struct node *node, const struct call_group *group,
                        struct error *err)
{
    struct pyval json;

    if (!read_call(writer, node, group, &json, err))
        return false;
    for (const struct pymember *member = json.members; member && member < json.members + json.count; member++) {
        bool is_output = node->call->phase == PHASE_GRADIENTS || str_equal(member->key, STR("output"));

        if (group == (is_output ? node->assembled->outputs : node->assembled->inputs) &&
            !str_equal(member->key, STR("parallel_merge_info"))) {
            json_put_key(&writer->json, member->key);
            pyval_add_json(json_begin_value(&writer->json, NULL), &member->value);
        }
    }
    return true;
}

static bool add_call(struct dump_writer *writer, const struct node *node, struct error *err)
{
    const struct assembled_call *call = node->assembled;

    arena_reset(&writer->scratch);
    json_put_key(&writer->json, node->label);
    json_open_line(&writer->json, NULL, '{');
    if (!add_members(writer, node, call->inputs, err) ||
        (call->outputs != call->inputs && !add_members(writer, node, call->outputs, err)))
        return false;
    if (merge_info_print(&writer->room, node).len)
        json_put_encoded(&writer->json, "parallel_merge_info", buffer_str(&writer->room));
    json_close(&writer->json, '}');
    return flush(writer, FLUSH_SIZE, err);
}

static bool write_dump(struct dump_writer *writer, struct error *err)
{
    static const struct str frameworks[] = {[FRAMEWORK_PYTORCH] = STR_INIT("pytorch"),
                                            [FRAMEWORK_MINDSPORE] = STR_INIT("mindspore"),
                                            [FRAMEWORK_MINDTORCH] = STR_INIT("mindtorch")};
    const struct dump *dump = writer->graph->dump;
    struct json_writer *json = &writer->json;

    json_put_text(json, "task", dump->task);
    json_put_text(json, "level", dump->level);
    json_put_text(json, "framework", frameworks[dump->framework]);
    writer->room.len = 0;
    source_add_data_dir(&writer->room, writer->graph);
    if (dump->data_dir == DATA_DIR_NULL)
        json_put_null(json, "dump_data_dir");
    else
        json_put_text(json, "dump_data_dir", buffer_str(&writer->room));
    json_put_bool(json, "is_merged", true);
    json_open(json, "data", '{');
    for (size_t i = 0; i + 1 < writer->graph->count; i++)
        if (writer->graph->order[i]->value_count && !add_call(writer, writer->graph->order[i], err))
            return false;
    json_close(json, '}');
    return true;
}

static const struct {
    const char *name;
    bool (*write)(struct dump_writer *writer, struct error *err); /* What lies between the braces. */
} files[] = {{"construct.json", write_construct}, {"stack.json", write_stacks}, {"dump.json", write_dump}};

bool merged_dump_check(const char *output, struct unit_id unit, struct error *err)
{
    bool ok = true;

    for (size_t i = 0; ok && i < ARRAY_LEN(files); i++) {
        char *path = xasprintf("%s/" UNIT_FOLDER "%s", output, unit.step, unit.rank, files[i].name);

        ok = !path_exists(path) ||
             error_set(err, "%s exists, and drift replaces no dump; remove it or name another folder with -o", path);
        free(path);
    }
    return ok;
}

bool merged_dump_write(struct staging *staging, struct unit_id unit, const struct tree *graph, struct error *err)
{
    struct dump_writer writer = {.graph = graph};
    bool ok = true;

    for (size_t i = 0; ok && i < ARRAY_LEN(files); i++) {
        const char *folder = arena_printf(&writer.scratch, UNIT_FOLDER, unit.step, unit.rank).data;

        writer.file = staged_file_create(staging, folder, STAMP_NONE, files[i].name, err);
        writer.json = (struct json_writer){.out = &writer.text, .indent = 1, .ends_line = true};
        json_open(&writer.json, NULL, '{');
        ok = writer.file && files[i].write(&writer, err);
        if (ok)
            json_close(&writer.json, '}');
        ok = ok && flush(&writer, 0, err) && staged_file_finish(writer.file, err);
    }
    pyjson_close(writer.reader);
    buffer_free(&writer.text);
    buffer_free(&writer.room);
    arena_free(&writer.scratch);
    return ok;
}

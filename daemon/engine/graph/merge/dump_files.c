/* Recursion here follows a value's nesting, which the reader bounds (PYJSON_DEPTH_MAX). */
#include "engine/graph/merge/dump_files.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "engine/formats/json/pyjson.h"
#include "engine/formats/msprobe/leaf.h"
#include "engine/graph/merge/members.h"
#include "engine/report/node_row.h"

enum { FLUSH_SIZE = 256 << 10 };

struct writer {
    const struct tree *graph;
    struct staged_file *file;
    struct buffer text;
    struct arena scratch;
    struct pyjson *reader;
    const struct dump *read_dump;
};

static bool flush(struct writer *writer, size_t least, struct error *err)
{
    if (writer->text.len < least)
        return true;
    bool ok = staged_file_write(writer->file, buffer_str(&writer->text), err);
    writer->text.len = 0;
    return ok;
}

static void add_key(struct buffer *text, bool *is_first, struct str key)
{
    buffer_add(text, *is_first ? STR("\n ") : STR(",\n "));
    *is_first = false;
    buffer_add_json_string(text, key);
    buffer_add(text, STR(": "));
}

static bool write_construct(struct writer *writer, struct error *err)
{
    bool is_first = true, ok = true;

    for (size_t i = 0; ok && i + 1 < writer->graph->count; i++) {
        add_key(&writer->text, &is_first, writer->graph->order[i]->label);
        buffer_add_json_string(&writer->text, writer->graph->order[i]->parent->label);
        ok = flush(writer, FLUSH_SIZE, err);
    }
    return ok;
}

struct stack_group {
    struct str frames;
    struct buffer names;
};

/* Equal stacks of different ranks make one group, so groups go by their text. */
static bool write_stacks(struct writer *writer, struct error *err)
{
    VECTOR(struct stack_group *) groups = {0};
    struct buffer frames = {0};
    struct map by_address, by_text;
    bool is_first = true, ok = true, added;

    map_init(&by_address, &writer->scratch, 0);
    map_init(&by_text, &writer->scratch, 0);
    for (size_t i = 0; i + 1 < writer->graph->count; i++) {
        const struct node *node = writer->graph->order[i];

        if (!node->stack || node->stack->count == 0)
            continue;
        struct map_entry *known = map_put(&by_address, STR_BYTES(node->stack), &added);
        if (added) {
            frames.len = 0;
            json_put_stack(&(struct json_writer){.out = &frames}, NULL, node->stack);
            struct map_entry *entry = map_put_copy(&by_text, buffer_str(&frames), &added);
            if (added) {
                entry->pointer = arena_copy(&writer->scratch, &(struct stack_group){.frames = entry->key},
                                            sizeof(struct stack_group));
                VECTOR_PUSH(groups, entry->pointer);
            }
            known->pointer = entry->pointer;
        }
        struct buffer *names = &((struct stack_group *)known->pointer)->names;
        buffer_add(names, names->len ? STR(", ") : STR("[["));
        buffer_add_json_string(names, node->label);
    }
    for (size_t i = 0; i < groups.count; i++) {
        add_key(&writer->text, &is_first, arena_printf(&writer->scratch, "%zu", i));
        buffer_add(&writer->text, buffer_str(&groups.items[i]->names));
        buffer_add(&writer->text, STR("], "));
        buffer_add(&writer->text, groups.items[i]->frames);
        buffer_add_char(&writer->text, ']');
        buffer_free(&groups.items[i]->names);
        ok = ok && flush(writer, FLUSH_SIZE, err);
    }
    free(groups.items);
    buffer_free(&frames);
    return ok;
}

/* Gives a leaf of a private copy the merged statistics. */
static void patch_leaf(const struct pyval *leaf, const struct value *merged)
{
    for (enum statistic statistic = 0; merged && merged->form->kind == VALUE_TENSOR && statistic < STAT_COUNT;
         statistic++) {
        struct pyval *field = (struct pyval *)pyval_get(leaf, statistic_keys[statistic]);

        if (field)
            *field = leaf_statistic(merged, statistic);
    }
}

/* `values` has the merged form of each leaf in turn, or NULL. */
struct patching {
    const struct value *const *values, *const *end;
};

static void patch(struct patching *patching, const struct pyval *json)
{
    const struct pyval *leaf;

    if (json_is_leaf(json, &leaf)) {
        if (patching->values < patching->end)
            patch_leaf(leaf, *patching->values++);
        return;
    }
    for (size_t i = 0; (json->kind == PY_LIST || json->kind == PY_DICT) && i < json->count; i++)
        patch(patching, json->kind == PY_LIST ? &json->items[i] : &json->members[i].value);
}

/* The op of `origin`, with the statistics that `node` has for its values. */
static bool read_op(struct writer *writer, const struct node *node, const struct node *origin, struct pyval *json,
                    struct error *err)
{
    static const struct str keys[] = {STR_INIT("input_args"), STR_INIT("input_kwargs"), STR_INIT("input"),
                                      STR_INIT("parameters"), STR_INIT("output")};
    const struct call *call = origin->call;

    *json = (struct pyval){.kind = PY_DICT};
    if (!origin->is_dumped)
        return true;
    if (writer->read_dump != origin->source->dump) {
        pyjson_close(writer->reader);
        writer->read_dump = origin->source->dump;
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
    const struct shard *shards = node_shards(&writer->scratch, node);
    for (size_t i = 0; i < node->value_count; i++, shards += node_member_count(node)) {
        if (shards->origin == origin && shards->value)
            values[shards->value - call->values] = &node->values[i];
    }
    struct patching patching = {values, values + call->value_count};
    if (call->phase == PHASE_GRADIENTS)
        patch(&patching, json);
    for (size_t i = 0; call->phase != PHASE_GRADIENTS && i < ARRAY_LEN(keys); i++) {
        const struct pyval *part = pyval_get(json, keys[i]);

        if (part)
            patch(&patching, part);
    }
    return true;
}

static void add_member(struct buffer *text, size_t start, struct str key)
{
    if (text->len > start)
        buffer_add(text, STR(", "));
    buffer_add_json_string(text, key);
    buffer_add(text, STR(": "));
}

static bool add_op(struct writer *writer, const struct node *node, struct error *err)
{
    const struct str output_key = STR("output"), info_key = STR("parallel_merge_info");
    const struct node *inputs_from = node_origin(node, SECTION_INPUT),
                      *outputs_from = node_origin(node, SECTION_OUTPUT);
    struct buffer *text = &writer->text;
    struct pyval json, other;

    arena_reset(&writer->scratch);
    if (!read_op(writer, node, inputs_from, &json, err) ||
        (outputs_from != inputs_from && !read_op(writer, node, outputs_from, &other, err)))
        return false;
    const struct pyval *output = pyval_get(outputs_from == inputs_from ? &json : &other, output_key);

    buffer_add_char(text, '{');
    size_t start = text->len;
    for (size_t at = 0; at < json.count; at++) {
        const struct pymember *member = &json.members[at];

        bool is_output = str_equal(member->key, output_key);

        if ((is_output && !output) || str_equal(member->key, info_key))
            continue;
        add_member(text, start, member->key);
        pyval_add_json(text, is_output ? output : &member->value);
    }
    if (output && !pyval_get(&json, output_key)) {
        add_member(text, start, output_key);
        pyval_add_json(text, output);
    }
    if (node->merge->lines.len) {
        add_member(text, start, info_key);
        buffer_add(text, node->merge->lines);
    }
    buffer_add_char(text, '}');
    return true;
}

static void add_header(struct writer *writer)
{
    static const struct str frameworks[] = {[FRAMEWORK_PYTORCH] = STR_INIT("pytorch"),
                                            [FRAMEWORK_MINDSPORE] = STR_INIT("mindspore"),
                                            [FRAMEWORK_MINDTORCH] = STR_INIT("mindtorch")};
    const struct dump *dump = writer->graph->dump;
    struct buffer *text = &writer->text, folder = {0};
    bool is_first = true;

    add_key(text, &is_first, STR("task"));
    buffer_add_json_string(text, dump->task);
    add_key(text, &is_first, STR("level"));
    buffer_add_json_string(text, dump->level);
    add_key(text, &is_first, STR("framework"));
    buffer_add_json_string(text, frameworks[dump->framework]);
    add_key(text, &is_first, STR("dump_data_dir"));
    source_add_data_dir(&folder, writer->graph);
    if (dump->data_dir == DATA_DIR_NULL)
        buffer_add(text, STR("null"));
    else
        buffer_add_json_string(text, buffer_str(&folder));
    buffer_add(text, STR(",\n \"is_merged\": true,\n \"data\": {"));
    buffer_free(&folder);
}

static bool write_dump(struct writer *writer, struct error *err)
{
    bool is_first = true, ok = true;

    add_header(writer);
    for (size_t i = 0; ok && i + 1 < writer->graph->count; i++) {
        const struct node *node = writer->graph->order[i];

        if (node->value_count == 0)
            continue;
        add_key(&writer->text, &is_first, node->label);
        ok = add_op(writer, node, err) && flush(writer, FLUSH_SIZE, err);
    }
    buffer_add(&writer->text, STR("\n }"));
    return ok;
}

static const struct {
    const char *name;
    bool (*write)(struct writer *writer, struct error *err); /* What lies between the braces. */
} files[] = {{"construct.json", write_construct}, {"stack.json", write_stacks}, {"dump.json", write_dump}};

static char *folder_of(struct unit_id unit)
{
    return xasprintf("step%" PRId64 "/rank%" PRId64 "/", unit.step, unit.rank);
}

bool dump_files_check(const char *output, struct unit_id unit, struct error *err)
{
    char *folder = folder_of(unit);
    bool ok = true;

    for (size_t i = 0; ok && i < ARRAY_LEN(files); i++) {
        char *path = xasprintf("%s/%s%s", output, folder, files[i].name);

        ok = !path_exists(path) ||
             error_set(err, "%s exists, and drift replaces no dump; remove it or name another folder with -o", path);
        free(path);
    }
    free(folder);
    return ok;
}

bool dump_files_write(struct staging *staging, struct unit_id unit, const struct tree *graph, struct error *err)
{
    struct writer writer = {.graph = graph};
    char *folder = folder_of(unit);
    bool ok = true;

    for (size_t i = 0; ok && i < ARRAY_LEN(files); i++) {
        writer.file = staged_file_create(staging, folder, STAMP_NONE, files[i].name, err);
        buffer_add_char(&writer.text, '{');
        ok = writer.file && files[i].write(&writer, err);
        buffer_add(&writer.text, STR("\n}\n"));
        ok = ok && flush(&writer, 0, err) && staged_file_finish(writer.file, err);
    }
    pyjson_close(writer.reader);
    buffer_free(&writer.text);
    arena_free(&writer.scratch);
    free(folder);
    return ok;
}

#include "engine/formats/msprobe/files.h"

#include <errno.h>
#include <stdlib.h>

#include "base/path.h"
#include "engine/formats/msprobe/dry_run.h"
#include "engine/formats/msprobe/flatten.h"
#include "engine/formats/msprobe/labels.h"
#include "engine/formats/msprobe/transfers.h"

enum { CALLS_BETWEEN_REPORTS = 2048, PREFETCHED_CALLS = 16 };

struct dump_loader {
    struct dump *dump;
    struct arena *arena;
    const struct read_progress *progress;
    struct flattener flattener;
    /* The calls wait in `scratch`, since an array of them would move to fresh pages as it grows. A label is hashed
     * while it is in the processor's cache. */
    struct arena scratch;
    VECTOR(struct waiting_call {
        const struct call *call;
        uint32_t hash;
    }) calls;
    struct str framework;
    struct str first_framework_type; /* The first type that starts with "torch" or "mindspore". */
    bool has_data;
};

static bool read_values(struct dump_loader *loader, struct pyjson *reader, struct call *call, struct error *err)
{
    /* The label is in the processor's cache, and the callee seldom is. */
    enum exchange exchange = name_is_distributed(call->label) ? call->callee->op->exchange : EXCHANGE_NONE;
    struct pyval json = {.kind = PY_NONE};

    if (call->label.len > NAME_SIZE_MAX || exchange == EXCHANGE_BATCH ||
        !flatten_text(&loader->flattener, reader, call)) {
        if (!pyjson_read(reader, &json, err))
            return false;
        if (json.kind != PY_DICT && (call->phase == PHASE_FORWARD || call->phase == PHASE_BACKWARD))
            return pyjson_reject(reader, err, "the op %.*s should be a JSON object", STR_ARG(call->label));
        if (call->label.len > NAME_SIZE_MAX || !flatten_json(&loader->flattener, &json, call))
            return pyjson_reject(reader, err,
                                 "this op's name, or a path of keys in it, is longer than the limit of %d bytes",
                                 NAME_SIZE_MAX);
    }
    if (exchange != EXCHANGE_NONE)
        call->comm = communication_read(loader->arena, call, &json);
    return true;
}

/* Notes what the call's values tell of the whole dump. */
static void note_values(struct dump_loader *loader, const struct call *call)
{
    struct dump *dump = loader->dump;

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        struct str type = value->form->type_label;

        dump->has_md5 |= value->form->leaf->has_md5_key;
        if (value->details)
            dump->checksum_kind = MAX(dump->checksum_kind, value->details->checksum_kind);
        if (!loader->first_framework_type.len &&
            (str_starts_with(type, STR("torch")) || str_starts_with(type, STR("mindspore"))))
            loader->first_framework_type = type;
    }
}

static bool read_call(void *context, struct pyjson *reader, struct str label, struct error *err)
{
    struct dump_loader *loader = context;
    struct dump *dump = loader->dump;
    struct call call = {.label = arena_str(loader->arena, label), .offset = pyjson_offset(reader)};
    const struct read_progress *progress = loader->progress;

    call_read_label(&call, &dump->callees);
    if (dump->is_debug)
        call.phase = PHASE_DEBUG;
    if (!read_values(loader, reader, &call, err))
        return false;
    note_values(loader, &call);
    if (progress && progress->has_seen_enough && progress->has_seen_enough(progress->context, dump, &call))
        return error_set(err, "%s: only its start was asked for", dump->path);
    VECTOR_PUSH(loader->calls,
                (struct waiting_call){arena_copy(&loader->scratch, &call, sizeof call), map_hash(call.label)});
    if (progress && progress->report && loader->calls.count % CALLS_BETWEEN_REPORTS == 0)
        progress->report(progress->context, pyjson_fraction(reader));
    return true;
}

static bool read_field(void *context, struct pyjson *reader, struct str key, struct error *err)
{
    struct dump_loader *loader = context;
    struct dump *dump = loader->dump;
    struct pyval value;

    if (str_equal(key, STR("data"))) {
        loader->has_data = true;
        loader->calls.count = 0;
        return pyjson_each_member(reader, "\"data\"", read_call, loader, err);
    }
    if (!pyjson_read(reader, &value, err))
        return false;
    if (str_equal(key, STR("task")))
        dump->task = arena_str(loader->arena, pyval_str(&value));
    else if (str_equal(key, STR("level")))
        dump->level = arena_str(loader->arena, pyval_str(&value));
    else if (str_equal(key, STR("framework")))
        loader->framework = arena_str(loader->arena, pyval_str(&value));
    else if (str_equal(key, STR("dump_data_dir")) && value.kind == PY_NONE)
        dump->data_dir = DATA_DIR_NULL;
    else if (str_equal(key, STR("dump_data_dir")))
        dump->data_dir = pyval_str(&value).len ? DATA_DIR_SET : DATA_DIR_EMPTY;
    return true;
}

static enum framework framework_of(const struct dump_loader *loader)
{
    if (str_equal(loader->framework, STR("mindtorch")))
        return FRAMEWORK_MINDTORCH;
    struct str evidence = loader->framework.len ? loader->framework : loader->first_framework_type;
    return str_starts_with(evidence, STR("mindspore")) ? FRAMEWORK_MINDSPORE : FRAMEWORK_PYTORCH;
}

/* A label that repeats keeps its first place and its last values. Indexing each call as it is read would take several
 * times as long, since the file's text pushes the index out of the processor's cache. */
static struct call *index_calls(const struct dump_loader *loader)
{
    struct dump *dump = loader->dump;
    size_t count = loader->calls.count;
    struct call *calls = arena_alloc(loader->arena, count * sizeof *calls);

    map_reserve(&dump->call_index, count);
    for (size_t i = 0; i < count; i++) {
        const struct call *call = loader->calls.items[i].call;
        bool added;
        struct map_entry *entry = map_put_hashed(&dump->call_index, call->label, loader->calls.items[i].hash, &added);

        map_prefetch(&dump->call_index, loader->calls.items[MIN(i + PREFETCHED_CALLS, count - 1)].hash);
        if (added)
            entry->number = dump->call_count++;
        calls[entry->number] = *call;
    }
    return calls;
}

static void finish(struct dump_loader *loader)
{
    struct dump *dump = loader->dump;
    struct call *calls = index_calls(loader);

    if (acl_graph_reorder(calls, dump->call_count, dump->folder))
        for (size_t i = 0; i < dump->call_count; i++)
            map_find(&dump->call_index, calls[i].label)->number = i;
    dry_run_mark(dump, calls);
    dump->calls = calls;
    for (size_t i = 0; i < dump->call_count; i++)
        dump->value_count += dump->calls[i].value_count;
    dump->callee_count = loader->dump->callees.count;
    dump->form_count = loader->flattener.forms.by_signature.count;
    dump->framework = framework_of(loader);
    dump->is_debug |= str_equal(dump->level, STR("debug"));
}

/* A folder that has the other of the two files was dumped at another level, and no job was killed. */
static void explain_missing(const struct dump *dump, struct error *err)
{
    const char *other = dump->is_debug ? "dump.json" : "debug.json";
    bool is_standard = dump->is_debug || str_ends_with(str_from(dump->path), STR("dump.json"));

    if (is_standard && folder_holds(dump->folder, other))
        error_set(err, "%s: the file is missing, but there is a %s: this run was %s at level debug", dump->path, other,
                  dump->is_debug ? "not dumped" : "dumped");
    else if (is_standard && folder_holds(dump->folder, "dump_tensor_data") && !folder_holds(dump->folder, "stack.json"))
        error_set(err,
                  "%s: the file is missing, and tensor files alone do not tell the order of calls; if AclGraphDumper "
                  "wrote them, dump with the task statistics",
                  dump->path);
    else
        error_set(err, "%s: the file is missing; the training job was probably killed before it wrote it", dump->path);
    err->errno_value = ENOENT;
}

struct dump *dump_file_read(struct arena *arena, const char *path, const struct read_progress *progress,
                            struct error *err)
{
    struct dump_loader loader = {.arena = arena, .progress = progress};
    const char *slash = strrchr(path, '/');
    struct dump *dump = loader.dump = ARENA_NEW(arena, struct dump);

    dump->path = arena_str(arena, str_from(path)).data;
    dump->folder = slash ? arena_str(arena, (struct str){path, (size_t)(slash - path) + (slash == path)}).data : ".";
    dump->is_lone_process = folder_is_named_by_pid(path_name(str_from(dump->folder)));
    dump->is_debug = strcmp(slash ? slash + 1 : path, "debug.json") == 0;
    flattener_init(&loader.flattener, arena);
    map_init(&dump->callees, arena, 0);
    map_init(&dump->call_index, arena, 0);

    bool ok =
        pyjson_read_file(path, "a dump", read_field, &loader, err) &&
        (loader.has_data || error_set(err, "%s: has no \"data\" object, so it is not a dump.json of msprobe", path));
    if (ok)
        finish(&loader);
    else if (err->errno_value == ENOENT)
        explain_missing(dump, err);
    flattener_fini(&loader.flattener);
    free(loader.calls.items);
    arena_free(&loader.scratch);
    return ok ? dump : NULL;
}

bool dump_read_op(struct arena *arena, const char *path, uint64_t offset, struct pyval *json, struct error *err)
{
    struct pyjson *reader = pyjson_open(path, err);

    if (!reader)
        return false;
    pyjson_seek(reader, offset);
    bool ok = pyjson_read(reader, json, err);
    if (ok)
        *json = pyval_copy(arena, json);
    pyjson_close(reader);
    return ok;
}

const char *dump_file_tensor_path(struct arena *arena, const struct dump *dump, const struct value *value,
                                  struct error *err)
{
    struct str name = value_file(value);

    if (name.len == 0) {
        error_set(err, "%s: names no file for this tensor", dump->path);
        err->errno_value = ENOENT;
    } else if (memchr(name.data, '\0', name.len)) {
        error_set(err, "%s: the data_name that starts \"%.*s\" holds a NUL", dump->path, STR_ARG(name));
    } else if (str_contains(name, STR("/")) || str_equal(name, STR(".."))) {
        error_set(err, "%s: the data_name \"%.*s\" is not a name in dump_tensor_data", dump->path, STR_ARG(name));
    } else {
        return arena_printf(arena, "%s/dump_tensor_data/%.*s", dump->folder, STR_ARG(name)).data;
    }
    return NULL;
}

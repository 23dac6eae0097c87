#include "engine/formats/msprobe/dump_file.h"

#include <errno.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/path.h"
#include "engine/formats/msprobe/acl_graph.h"
#include "engine/formats/msprobe/folders.h"
#include "engine/formats/msprobe/labels.h"
#include "engine/formats/msprobe/skim.h"
#include "engine/formats/msprobe/transfers.h"

enum { CALLS_SAMPLED = 2048, CALLS_RESERVED_MAX = 500000, OPS_BETWEEN_REPORTS = 2048 };

struct loader {
    struct dump *dump;
    struct arena *arena;
    struct pyjson *reader;
    const struct read_progress *progress;
    struct flattener flattener;
    struct skimmer skimmer;
    VECTOR(struct call) ops;
    struct str framework;
    bool has_data;
};

/* Leaves `json` as it is if the call could be skimmed. */
static bool read_values(struct loader *loader, struct call *call, struct pyval *json, struct error *err)
{
    if (call->label.len <= NAME_SIZE_MAX && skim_op(&loader->skimmer, loader->reader, call))
        return true;
    if (!pyjson_read(loader->reader, json, err))
        return false;
    if (json->kind != PY_DICT && (call->phase == PHASE_FORWARD || call->phase == PHASE_BACKWARD))
        return pyjson_reject(loader->reader, err, "the op %.*s should be a JSON object", STR_ARG(call->label));
    if (call->label.len > NAME_SIZE_MAX || !flatten_op(&loader->flattener, json, call))
        return pyjson_reject(loader->reader, err,
                             "this op's name, or a path of keys in it, is longer than the limit of %d bytes",
                             NAME_SIZE_MAX);
    return true;
}

static bool read_op(struct loader *loader, struct str name, struct error *err)
{
    struct call call = {.label = arena_str(loader->arena, name), .offset = pyjson_offset(loader->reader)};
    const struct read_progress *progress = loader->progress;
    struct pyval json = {.kind = PY_NONE};
    bool added;

    call_read_label(&call, &loader->dump->callees);
    if (loader->dump->is_debug)
        call.phase = PHASE_DEBUG;
    if (!read_values(loader, &call, &json, err))
        return false;
    call.comm = communication_read(loader->arena, &call, &json);
    if (progress && progress->has_seen_enough && progress->has_seen_enough(progress->context, loader->dump, &call))
        return error_set(err, "%s: only its start was asked for", loader->dump->path);
    struct map_entry *entry = map_put(&loader->dump->call_index, call.label, &added);
    if (added) {
        entry->number = loader->ops.count;
        VECTOR_PUSH(loader->ops, call);
    } else {
        loader->ops.items[entry->number] = call;
    }
    return true;
}

static bool read_ops(struct loader *loader, struct error *err)
{
    enum pyjson_step step;
    struct str name;

    if (!pyjson_enter(loader->reader, "\"data\"", err))
        return false;
    loader->has_data = true;
    loader->ops.count = 0;
    map_init(&loader->dump->call_index, loader->arena, 0);
    while ((step = pyjson_next_key(loader->reader, &name, err)) == PYJSON_KEY) {
        if (!read_op(loader, name, err))
            return false;
        if (loader->ops.count == CALLS_SAMPLED) /* The rest of the file is likely to be as dense. */
            map_reserve(&loader->dump->call_index,
                        (size_t)fmin(CALLS_SAMPLED / pyjson_fraction(loader->reader), CALLS_RESERVED_MAX));
        if (loader->progress && loader->progress->report && loader->ops.count % OPS_BETWEEN_REPORTS == 0)
            loader->progress->report(loader->progress->context, pyjson_fraction(loader->reader));
    }
    return step == PYJSON_END;
}

static bool read_header_field(struct loader *loader, struct str key, struct error *err)
{
    struct dump *dump = loader->dump;
    struct pyval value;

    if (!pyjson_read(loader->reader, &value, err))
        return false;
    if (str_equal(key, STR("task")))
        dump->task = arena_str(loader->arena, pyval_str(&value));
    else if (str_equal(key, STR("level")))
        dump->level = arena_str(loader->arena, pyval_str(&value));
    else if (str_equal(key, STR("framework")))
        loader->framework = arena_str(loader->arena, pyval_str(&value));
    else if (str_equal(key, STR("dump_data_dir")))
        dump->data_dir = value.kind == PY_NONE ? DATA_DIR_NULL : pyval_str(&value).len ? DATA_DIR_SET : DATA_DIR_EMPTY;
    return true;
}

static bool read_file(struct loader *loader, struct error *err)
{
    enum pyjson_step step;
    struct str key;

    if (!pyjson_enter(loader->reader, "a dump", err))
        return false;
    while ((step = pyjson_next_key(loader->reader, &key, err)) == PYJSON_KEY)
        if (!(str_equal(key, STR("data")) ? read_ops(loader, err) : read_header_field(loader, key, err)))
            return false;
    if (step == PYJSON_FAILED || !pyjson_finish(loader->reader, err))
        return false;
    return loader->has_data ||
           error_set(err, "%s: has no \"data\" object, so it is not a dump.json of msprobe", loader->dump->path);
}

static enum framework framework_of(const struct loader *loader)
{
    if (str_equal(loader->framework, STR("mindtorch")))
        return FRAMEWORK_MINDTORCH;
    struct str evidence = loader->framework.len ? loader->framework : loader->flattener.forms.first_framework_type;
    return str_starts_with(evidence, STR("mindspore")) ? FRAMEWORK_MINDSPORE : FRAMEWORK_PYTORCH;
}

static void finish(struct loader *loader)
{
    struct dump *dump = loader->dump;

    dump->call_count = loader->ops.count;
    if (acl_graph_reorder(loader->ops.items, dump->call_count, dump->folder))
        for (size_t i = 0; i < dump->call_count; i++)
            map_find(&dump->call_index, loader->ops.items[i].label)->number = i;
    dump->calls = arena_copy(loader->arena, loader->ops.items, dump->call_count * sizeof *dump->calls);
    for (size_t i = 0; i < dump->call_count; i++)
        dump->value_count += dump->calls[i].value_count;
    dump->callee_count = loader->dump->callees.count;
    dump->form_count = loader->flattener.forms.by_signature.count;
    dump->has_md5 = loader->flattener.forms.has_md5;
    dump->checksum_kind = loader->flattener.forms.checksum_kind;
    dump->framework = framework_of(loader);
    dump->is_debug |= str_equal(dump->level, STR("debug"));
}

/* A folder that has the other of the two files was dumped at another level, and no job was killed. */
static void explain_missing(struct arena *arena, const struct dump *dump, struct error *err)
{
    const char *other = dump->is_debug ? "dump.json" : "debug.json";
    bool is_standard = dump->is_debug || str_ends_with(str_from(dump->path), STR("dump.json"));

    if (is_standard && path_exists(path_join(arena, dump->folder, other)))
        error_set(err, "%s: the file is missing, but there is a %s: this run was %s at level debug", dump->path, other,
                  dump->is_debug ? "not dumped" : "dumped");
    else if (is_standard && path_exists(path_join(arena, dump->folder, "dump_tensor_data")) &&
             !path_exists(path_join(arena, dump->folder, "stack.json")))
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
    struct loader loader = {.arena = arena, .progress = progress, .reader = pyjson_open(path, err)};
    const char *slash = strrchr(path, '/');
    struct dump *dump = loader.dump = ARENA_NEW(arena, struct dump);

    dump->path = arena_str(arena, str_from(path)).data;
    dump->folder = slash ? arena_str(arena, (struct str){path, (size_t)(slash - path) + (slash == path)}).data : ".";
    dump->is_lone_process = folder_is_named_by_pid(path_name(str_from(dump->folder)));
    dump->is_debug = strcmp(slash ? slash + 1 : path, "debug.json") == 0;
    if (!loader.reader) {
        if (err->errno_value == ENOENT)
            explain_missing(arena, dump, err);
        return NULL;
    }

    flattener_init(&loader.flattener, arena);
    map_init(&dump->callees, arena, 0);
    skimmer_init(&loader.skimmer, &loader.flattener);
    bool ok = read_file(&loader, err);
    if (ok)
        finish(&loader);
    skimmer_fini(&loader.skimmer);
    flattener_fini(&loader.flattener);
    free(loader.ops.items);
    pyjson_close(loader.reader);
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

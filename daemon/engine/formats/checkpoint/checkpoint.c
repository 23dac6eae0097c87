#include "engine/formats/checkpoint/checkpoint.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/utf8.h"
#include "engine/formats/checkpoint/loader.h"
#include "engine/formats/msprobe/labels.h"

enum { VECTOR_LEAST = 8 };

bool checkpoint_open_run(struct arena *arena, const struct run *like, struct run *run, struct error *err)
{
    const struct run_part part = {0, run->path, run->path, run->path};

    (void)like;
    run->extent = EXTENT_DUMP;
    run->id = (struct unit_id){UNIT_UNKNOWN, UNIT_UNKNOWN};
    run->parts = (struct run_parts){arena_copy(arena, &part, sizeof part), 1};
    return path_exists(run->path) || error_errno(err, "%s", run->path);
}

/* Unique: a hook that saves under one name twice gives "name" and "name#2". */
static struct str add_label(struct dump *dump, struct arena *arena, struct map *uses, struct found_tensor *found)
{
    struct buffer text = {0};

    utf8_repair(&text, found->name); /* It may hold a file's name. */
    struct str name = buffer_move_to(&text, arena);
    for (bool is_taken = false;; is_taken = true) {
        size_t use = found->copy.len && !is_taken ? 1 : ++map_put(uses, name, NULL)->number;

        found->name = use > 1 ? arena_printf(arena, "%.*s#%zu", STR_ARG(name), use) : name;
        struct str label = found->copy.len
                               ? arena_printf(arena, "%.*s@%.*s", STR_ARG(found->name), STR_ARG(found->copy))
                               : found->name;
        if (!map_find(&dump->call_index, label)) {
            map_put(&dump->call_index, label, NULL)->number = dump->call_count;
            return label;
        }
    }
}

static const struct form *intern_form(struct dump *dump, struct arena *arena, struct map *forms,
                                      const struct stored_tensor *stored)
{
    struct buffer text = {0};

    shape_add_text(&text, stored->shape);
    size_t shape_len = text.len;
    buffer_printf(&text, "torch.%s", dtypes[stored->dtype].name);
    struct map_entry *entry = map_put_copy(forms, buffer_str(&text), NULL);
    if (!entry->pointer) {
        struct str labels = arena_str(arena, entry->key);
        const struct form form = {VALUE_TENSOR,
                                  stored->dtype,
                                  stored->shape,
                                  stored->count,
                                  .scalar.number = NAN,
                                  .index = (uint32_t)dump->form_count++,
                                  .dtype_label = str_skip(labels, shape_len),
                                  .shape_label = str_slice(labels, 0, shape_len)};

        entry->pointer = arena_copy(arena, &form, sizeof form);
    }
    buffer_free(&text);
    return entry->pointer;
}

/* The module that holds a tensor. */
static const struct callee *intern_callee(struct dump *dump, struct arena *arena, struct str label)
{
    str_pop_last(&label);
    struct map_entry *entry = map_put(&dump->callees, label, NULL);
    if (!entry->pointer) {
        struct callee *callee = entry->pointer = ARENA_NEW(arena, struct callee);

        *callee = (struct callee){.label = label,
                                  .name = label,
                                  .path = label,
                                  .op = &op_module,
                                  .class_op = &op_module,
                                  .index = (uint32_t)dump->callee_count++,
                                  .is_module = true};
        callee_read_path_numbers(callee);
    }
    return entry->pointer;
}

/* Files that may hold anything hold activations, unless a good part of their tensors are named as parameters. Shapes
 * tell too: a model has norms and biases, and activations have a batch and a sequence. */
static void find_activations(const struct checkpoint_loader *loader, struct saved_tensor *tensors)
{
    size_t parameters = 0, stored = 0, vectors = 0, batches = 0;

    for (const struct saved_tensor *tensor = tensors; tensor < tensors + loader->found.count; tensor++) {
        if (tensor->use != USE_STORED)
            continue;
        stored++;
        parameters += tensor->name.is_parameter;
        vectors += tensor->stored.shape.dims == 1 && tensor->stored.count >= VECTOR_LEAST &&
                   dtypes[tensor->stored.dtype].family <= FAMILY_DOUBLE;
        batches += tensor->stored.shape.dims > 2;
    }
    const bool are_computed[] = {[ORIGIN_WEIGHTS] = !parameters && !vectors && 2 * batches > stored,
                                 [ORIGIN_ANYTHING] = 4 * parameters < stored,
                                 [ORIGIN_ACTIVATIONS] = true};
    for (size_t i = 0; i < loader->found.count; i++) {
        enum tensor_origin origin = loader->found.items[i].origin;

        if (tensors[i].use == USE_STORED && !tensors[i].name.is_parameter && are_computed[origin])
            tensors[i].use = USE_COMPUTED;
        if (tensors[i].use == USE_STORED && !tensors[i].stored.shape.dims &&
            tensor_name_tells_progress(tensors[i].name.plain))
            tensors[i].use = USE_DERIVED;
        tensors[i].may_be_weight = origin == ORIGIN_ANYTHING && vectors > 2 && stored > vectors + 2 &&
                                   16 * vectors >= stored && 2 * batches <= stored;
    }
}

static void fill_dump(struct dump *dump, struct checkpoint *checkpoint, const struct checkpoint_loader *loader)
{
    static const struct place place = {.key = KEY_PARAMETERS, .section = SECTION_PARAMETERS};
    struct arena *arena = loader->arena, scratch = {0};
    size_t count = loader->found.count;
    struct saved_tensor *tensors = ARENA_ARRAY(arena, struct saved_tensor, count);
    struct call *calls = ARENA_ARRAY(arena, struct call, count);
    struct value *values = ARENA_ARRAY(arena, struct value, count);
    struct map uses, forms;

    map_init(&dump->call_index, arena, count);
    map_init(&dump->callees, arena, 0);
    map_init(&uses, &scratch, count);
    map_init(&forms, &scratch, 0);
    for (size_t i = 0; i < count; dump->call_count = ++i) {
        struct found_tensor *found = &loader->found.items[i];
        struct str label = add_label(dump, arena, &uses, found);

        tensors[i] = (struct saved_tensor){label, .stored = found->stored, .fused_groups = found->fused_groups,
                                           .problem = found->problem};
        tensor_name_read(arena, found, &tensors[i]);
        values[i] =
            (struct value){&place, intern_form(dump, arena, &forms, &found->stored), .stats = {NAN, NAN, NAN, NAN}};
        calls[i] = (struct call){label,
                                 intern_callee(dump, arena, label),
                                 &values[i],
                                 .value_count = 1,
                                 .number = NO_INDEX,
                                 .phase = PHASE_FORWARD};
    }
    find_activations(loader, tensors);
    dump->calls = calls;
    dump->value_count = checkpoint->count = count;
    checkpoint->tensors = tensors;
    checkpoint->unread = arena_copy(arena, loader->unread.items, loader->unread.count * sizeof *loader->unread.items);
    checkpoint->unread_count = loader->unread.count;
    arena_free(&scratch);
}

struct dump *checkpoint_read(struct arena *arena, const char *path, const struct read_progress *progress,
                             struct error *err)
{
    struct checkpoint_loader loader = {.arena = arena};
    struct checkpoint *checkpoint = ARENA_NEW(arena, struct checkpoint);
    struct dump *dump = ARENA_NEW(arena, struct dump);
    bool ok =
        saved_path_read(&loader, path, err) && (loader.found.count || error_set(err, "%s: holds no tensors", path));

    (void)progress;
    *dump =
        (struct dump){.path = arena_str(arena, str_from(path)).data, .task = STR("tensor"), .checkpoint = checkpoint};
    dump->folder = dump->path;
    checkpoint->fds = arena_copy(arena, loader.fds.items, loader.fds.count * sizeof *loader.fds.items);
    checkpoint->fd_count = loader.fds.count;
    if (ok)
        fill_dump(dump, checkpoint, &loader);
    else
        checkpoint_close(dump);
    free(loader.found.items);
    free(loader.unread.items);
    free(loader.fds.items);
    return ok ? dump : NULL;
}

void checkpoint_close(const struct dump *dump)
{
    for (size_t i = 0; dump && i < dump->checkpoint->fd_count; i++)
        close(dump->checkpoint->fds[i]);
}

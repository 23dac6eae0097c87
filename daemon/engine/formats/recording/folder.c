/* A recording's folders are laid out as a dump's. Its parents and stacks are in the same files as its values. */
#include "engine/formats/recording/files.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/scan.h"
#include "engine/formats/msprobe/files.h"
#include "engine/formats/recording/head.h"

enum { FRAMES_MAX = 256, FOLDERS_TRIED_MAX = 4 };

/* The recorder writes into .step<N>.<host>.<pid>, and renames that once it is whole. */
static bool is_unfinished_step(const char *name)
{
    struct str rest = str_from(name);

    return scan_prefix(&rest, STR(".step")) && scan_digits(&rest).len && scan_prefix(&rest, STR(".")) &&
           str_pop_first(&rest).len && rest.len && str_is_digits(str_pop_last(&rest));
}

/* The first by name, or NULL. */
static const char *find_unfinished_step(struct arena *arena, const char *path)
{
    DIR *folder = opendir(path);
    const char *first = NULL;

    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (is_unfinished_step(entry->d_name) && (!first || strcmp(entry->d_name, first) < 0))
            first = arena_str(arena, str_from(entry->d_name)).data;
    if (folder)
        closedir(folder);
    return first ? path_join(arena, path, first) : NULL;
}

static bool holds_recording(const char *path, unsigned depth)
{
    if (folder_holds(path, RECORDING_HEAD) || folder_holds(path, RECORDING_NUMBERS))
        return true;
    DIR *folder = depth ? opendir(path) : NULL;
    bool found = false;
    size_t tried = 0;

    for (const struct dirent *entry; folder && !found && tried < FOLDERS_TRIED_MAX && (entry = readdir(folder));) {
        found = is_unfinished_step(entry->d_name);
        if (strncmp(entry->d_name, "step", 4) != 0 && strncmp(entry->d_name, "rank", 4) != 0)
            continue;
        char *inner = xasprintf("%s/%s", path, entry->d_name);
        found = holds_recording(inner, entry->d_name[0] == 's' && depth > 1);
        tried++;
        free(inner);
    }
    if (folder)
        closedir(folder);
    return found;
}

bool recording_recognises(const char *path)
{
    struct str name = path_name(str_from(path));

    return str_ends_with(name, STR(".json")) ? str_equal(name, STR(RECORDING_HEAD)) : holds_recording(path, 2);
}

bool recording_open(struct arena *arena, const struct run *like, struct run *run, struct error *err)
{
    (void)like;
    if (!folder_open(arena, NULL, run, err))
        return false;
    if (run->extent == EXTENT_NONE && holds_recording(run->path, 0)) { /* A rank's folder under another name. */
        run->extent = EXTENT_RANK;
        run->parts = (struct run_parts){ARENA_NEW(arena, struct run_part), 1};
        *run->parts.items = (struct run_part){.name = run->path, .path = run->path};
    }
    if (run->extent == EXTENT_NONE || run->extent == EXTENT_STEPS)
        run->unfinished = find_unfinished_step(arena, run->path);
    if (run->extent == EXTENT_NONE)
        run->problem =
            arena_printf(arena, "%s holds no finished rank: its job was killed while it wrote one, or is still running",
                         run->path)
                .data;
    for (size_t i = 0; (run->extent == EXTENT_RANK || run->extent == EXTENT_STEP) && i < run->parts.count; i++)
        run->parts.items[i].dump = path_join(arena, run->parts.items[i].path, RECORDING_HEAD);
    return true;
}

bool recording_check_structure(const char *folder, struct error *err)
{
    return folder_holds(folder, RECORDING_HEAD) ||
           error_set(err, "%s/" RECORDING_HEAD ": the file is missing; copy the recording again", folder);
}

bool recording_read_parents(struct tree *tree, struct error *err)
{
    (void)err;
    for (size_t i = 0; i < tree->dump->call_count; i++) {
        const struct recorded_call *call = &tree->dump->recording->calls[i];
        struct node *node = &tree->nodes[i];

        tree_enlist(tree, node);
        node->is_listed = true;
        node->recorded_parent = call->parent == NO_INDEX ? NULL : &tree->nodes[call->parent];
        node->forward = call->forward == NO_INDEX ? NULL : &tree->nodes[call->forward];
    }
    tree->listed_count = tree->dump->call_count;
    return true;
}

static struct frame *read_frames(struct arena *arena, const struct pyval *list)
{
    struct frame *frames = ARENA_ARRAY(arena, struct frame, list->count);

    for (size_t i = 0; i < list->count; i++) {
        const struct pyval *parts = list->items[i].items;

        frames[i] =
            frame_parse(arena_printf(arena, "File %.*s, line %" PRId64 ", in %.*s, \n %.*s", STR_ARG(pyval_str(parts)),
                                     parts[1].integer, STR_ARG(pyval_str(&parts[2])), STR_ARG(pyval_str(&parts[3]))));
    }
    return frames;
}

static struct stack *unfold_stack(struct arena *arena, const struct pyval *nodes, const struct frame *frames,
                                  int64_t node, size_t index)
{
    struct frame found[FRAMES_MAX];
    uint32_t count = 0;

    for (; node >= 0 && count < FRAMES_MAX; node = nodes->items[node].items[0].integer)
        found[count++] = frames[nodes->items[node].items[1].integer];
    const struct stack stack = {arena_copy(arena, found, count * sizeof *found), count, (uint32_t)index};
    return arena_copy(arena, &stack, sizeof stack);
}

/* Every backward call has a stack of its own. */
static bool has_no_forward_label(struct buffer *out, struct str label)
{
    (void)out, (void)label;
    return false;
}

const struct stacks *recording_read_stacks(struct arena *arena, const char *folder, const char *file, struct error *err)
{
    struct arena scratch = {0};
    const struct dump *dump = recording_read(&scratch, path_join(&scratch, folder, RECORDING_HEAD), NULL, err);
    struct stacks *stacks = dump ? ARENA_NEW(arena, struct stacks) : NULL;

    (void)file;
    if (dump) {
        const struct stack_tree *tree = dump->recording->stacks;
        const struct frame *frames = read_frames(arena, tree->frames);
        struct stack **by_node = ARENA_ARRAY(&scratch, struct stack *, tree->nodes->count);

        stacks->forward_label = has_no_forward_label;
        map_init(&stacks->by_label, arena, dump->call_count);
        for (size_t i = 0; i < dump->call_count; i++) {
            uint32_t node = dump->recording->calls[i].stack;

            if (node == NO_INDEX)
                continue;
            if (!by_node[node])
                by_node[node] = unfold_stack(arena, tree->nodes, frames, node, stacks->stack_count++);
            map_put_copy(&stacks->by_label, dump->calls[i].label, NULL)->pointer = by_node[node];
        }
    }
    arena_free(&scratch);
    return stacks;
}

const char *recording_tensor_path(struct arena *arena, const struct dump *dump, const struct value *value,
                                  struct error *err)
{
    if (value_file(value).len)
        return arena_printf(arena, "%s/" RECORDING_TENSORS "/%.*s", dump->folder, STR_ARG(value_file(value))).data;
    error_set(err, "%s: this tensor was not kept; record with --tensors", dump->path);
    err->errno_value = ENOENT;
    return NULL;
}

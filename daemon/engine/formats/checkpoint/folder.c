/* Tells what a path holds, and reads a folder of saved tensors. */
#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/scan.h"
#include "base/text_file.h"
#include "engine/formats/checkpoint/checkpoint.h"
#include "engine/formats/checkpoint/loader.h"

#define TRACKER "latest_checkpointed_iteration.txt"

enum { FOLDER_DEPTH_MAX = 4, FOLDERS_SEARCHED = 4096, TRACKER_MAX = 64 };

/* The name without its extension. All of it, if that is none of a file of tensors. */
static struct str stem_of(struct str name)
{
    static const struct str extensions[] = {
        STR_INIT(".safetensors"), STR_INIT(".pt"),  STR_INIT(".pth"), STR_INIT(".pth.tar"), STR_INIT(".bin"),
        STR_INIT(".ckpt"),        STR_INIT(".npz"), STR_INIT(".npy"), STR_INIT(".distcp"),  STR_INIT(".index.json")};

    for (size_t i = 0; i < ARRAY_LEN(extensions); i++)
        if (str_ends_with(name, extensions[i]))
            return str_slice(name, 0, name.len - extensions[i].len);
    return name;
}

static bool is_tensor_file(struct str name)
{
    return stem_of(name).len < name.len;
}

static bool begins_as_torch_file(const char *path)
{
    char head[512];
    struct error ignored;
    uint64_t size;
    int fd = file_open(path, &size, &ignored);
    struct str start = {head, fd < 0 ? 0 : (size_t)MAX(file_read_at(fd, head, sizeof head, 0), 0)};

    if (fd >= 0)
        close(fd);
    return (str_starts_with(start, STR("PK")) && str_contains(start, STR("/data.pkl"))) ||
           str_starts_with(start, STR("\x80\x02\x8a\x0a"));
}

struct folder_search {
    bool has_tensors, has_dump;
    size_t folders;
    input_file_visitor *visit; /* Or NULL. */
    void *context;
};

static void search_folder(struct folder_search *search, const char *path, unsigned depth)
{
    static const struct str marks[] = {STR_INIT("dump.json"), STR_INIT("debug.json"), STR_INIT("construct.json"),
                                       STR_INIT("stack.json"), STR_INIT("dump_tensor_data")};
    DIR *folder = depth <= FOLDER_DEPTH_MAX && search->folders++ < FOLDERS_SEARCHED ? opendir(path) : NULL;

    for (const struct dirent *entry; folder && !search->has_dump && (entry = readdir(folder));) {
        struct str name = str_from(entry->d_name);
        bool is_part = is_tensor_file(name) || str_equal(name, STR(".metadata")) || str_equal(name, STR(TRACKER));
        bool may_be_folder = name.data[0] != '.' && entry->d_type != DT_REG;

        search->has_dump = str_is_one_of(name, marks, ARRAY_LEN(marks));
        search->has_tensors |= is_part;
        if (search->has_dump || !(may_be_folder || (is_part && search->visit)))
            continue;
        char *below = xasprintf("%s/%s", path, entry->d_name);
        if (is_part && search->visit)
            search->visit(search->context, below);
        if (may_be_folder)
            search_folder(search, below, depth + 1);
        free(below);
    }
    if (folder)
        closedir(folder);
}

bool checkpoint_recognises(const char *path)
{
    struct folder_search search = {0};

    if (is_tensor_file(str_from(path)) && !path_is_folder(path))
        return true;
    if (str_ends_with(str_from(path), STR(".json")))
        return false;
    search_folder(&search, path, 0);
    return (search.has_tensors && !search.has_dump) || begins_as_torch_file(path);
}

void checkpoint_list_files(const char *path, input_file_visitor *visit, void *context)
{
    struct folder_search search = {.visit = visit, .context = context};
    struct str above = path_folder(str_from(path));
    char *folder =
        str_ends_with(str_from(path), STR(".index.json")) ? xstrdup_str(above.len ? above : STR(".")) : xstrdup(path);

    if (path_is_folder(folder))
        search_folder(&search, folder, 0);
    else
        visit(context, path);
    free(folder);
}

struct saved_folder {
    struct checkpoint_loader *loader;
    const char *path;
    unsigned depth;
    struct str *names; /* Of its tensor files and folders, each followed by a NUL. */
    size_t count;
    struct map done; /* The names of the files that have been read. */
};

/* The value of a tag in a name of SGLang's dumper, which is like "step=0___rank=0___dump_index=7___name=x.pt". */
static bool find_tag(struct str name, struct str tag, uint64_t *number)
{
    size_t at = str_find(name, tag);
    struct str rest = at == STR_NOT_FOUND ? STR("") : str_skip(name, at + tag.len);

    return str_to_u64(scan_digits(&rest), number);
}

static int order_entries(const void *first, const void *second)
{
    const struct str *a = first, *b = second;
    uint64_t ours = 0, theirs = 0;

    find_tag(*a, STR("___dump_index="), &ours);
    find_tag(*b, STR("___dump_index="), &theirs);
    return ours != theirs ? COMPARE(ours, theirs) : strverscmp(a->data, b->data);
}

/* Its tags without the count of dumps, which one more dump would shift, and with the name at the end. */
static struct str sglang_name(struct arena *arena, struct str stem)
{
    struct buffer tags = {0};
    struct str name = {0};

    while (stem.len) {
        struct str tag = str_slice(stem, 0, MIN(str_find(stem, STR("___")), stem.len));

        stem = str_skip(stem, MIN(tag.len + 3, stem.len));
        if (str_starts_with(tag, STR("name=")))
            name = tag;
        else if (!str_starts_with(tag, STR("dump_index=")) && !str_equal(tag, STR("recompute_status=disabled")))
            buffer_printf(&tags, "%.*s___", STR_ARG(tag));
    }
    buffer_add(&tags, name);
    return buffer_move_to(&tags, arena);
}

static bool list_entries(struct saved_folder *folder, struct error *err)
{
    struct arena *arena = folder->loader->arena;
    struct dirent **entries;
    int count = scandir(folder->path, &entries, NULL, NULL);

    if (count < 0)
        return error_errno(err, "%s", folder->path);
    folder->names = ARENA_ARRAY(arena, struct str, count);
    for (int i = 0; i < count; free(entries[i++])) {
        struct str name = str_from(entries[i]->d_name);

        if (name.data[0] != '.' && (is_tensor_file(name) || path_is_folder(path_join(arena, folder->path, name.data))))
            folder->names[folder->count++] = arena_str(arena, name);
    }
    free(entries);
    qsort(folder->names, folder->count, sizeof *folder->names, order_entries);
    return true;
}

static bool read_file(struct saved_folder *folder, const char *path, struct error *err)
{
    return str_ends_with(str_from(path), STR(".index.json"))
               ? shard_index_read(folder->loader, path, &folder->done, err)
               : saved_file_read(folder->loader, path, err);
}

/* The file that Hugging Face would load, or NULL. */
static const char *find_weights(const struct saved_folder *folder)
{
    static const char *const names[] = {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                                        "pytorch_model.bin.index.json", "adapter_model.safetensors"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (str_is_one_of(str_from(names[i]), folder->names, folder->count))
            return names[i];
    for (size_t i = 0; i < folder->count; i++)
        if (str_ends_with(folder->names[i], STR(".index.json")))
            return folder->names[i].data;
    return NULL;
}

/* Of a shard's name, such as "model-00001-of-00003". */
static size_t shard_mark(struct str name)
{
    size_t at = str_find_last(name, STR("-of-"));

    return at != STR_NOT_FOUND && at >= 5 && str_is_digits(str_slice(name, at - 5, at)) &&
                   str_is_digits(str_skip(stem_of(name), MIN(at + 4, stem_of(name).len)))
               ? at
               : 0;
}

/* Without an index, each shard vouches for the one before it and the one after it. */
static bool check_neighbours(const struct saved_folder *folder, struct str name, struct error *err)
{
    size_t at = shard_mark(name);
    uint64_t number = 0, count = 0;

    if (!at || !str_to_u64(str_slice(name, at - 5, at), &number) || !find_tag(str_skip(name, at), STR("-of-"), &count))
        return true;
    for (uint64_t other = MAX(number, 2) - 1; other <= MIN(number + 1, count); other++) {
        const char *path = arena_printf(folder->loader->arena, "%s/%.*s%05" PRIu64 "%s", folder->path, (int)at - 5,
                                        name.data, other, name.data + at)
                               .data;

        if (!path_exists(path))
            return error_set(err, "the shard %s is missing", path);
    }
    return true;
}

/* Beside a model's weights lie the same in other formats, earlier checkpoints, and what a trainer pickles. */
static bool lies_beside_weights(struct str name)
{
    static const struct str starts[] = {STR_INIT("model."),        STR_INIT("pytorch_model"), STR_INIT("consolidated"),
                                        STR_INIT("adapter_model"), STR_INIT("original"),      STR_INIT("checkpoint-"),
                                        STR_INIT("global_step"),   STR_INIT("training_args"), STR_INIT("rng_state")};

    for (size_t i = 0; i < ARRAY_LEN(starts); i++)
        if (str_starts_with(name, starts[i]))
            return true;
    return shard_mark(name);
}

static bool read_folder(struct checkpoint_loader *loader, const char *path, unsigned depth, struct error *err);

static bool read_entry(struct saved_folder *folder, struct str name, bool has_weights, struct error *err)
{
    struct checkpoint_loader *loader = folder->loader;
    const char *path = path_join(loader->arena, folder->path, name.data);
    bool is_folder = path_is_folder(path), is_sglang = !is_folder && str_contains(name, STR("___name="));
    struct str stem = is_folder ? name : is_sglang ? sglang_name(loader->arena, stem_of(name)) : stem_of(name);
    size_t first = loader->found.count;

    if (!(has_weights && lies_beside_weights(name)) &&
        (is_folder || !str_ends_with(name, STR(".bin")) || begins_as_torch_file(path)) &&
        !(is_folder ? read_folder(loader, path, folder->depth + 1, err)
                    : check_neighbours(folder, name, err) && read_file(folder, path, err)))
        return false;
    if (first == loader->found.count)
        VECTOR_PUSH(loader->unread, path);
    for (struct found_tensor *found = loader->found.items + first; first < loader->found.count; first++, found++) {
        if (!found->name.len || is_sglang || (folder->count > 1 && !shard_mark(name)))
            found->name =
                arena_printf(loader->arena, "%.*s%s%s", STR_ARG(stem), found->name.len ? "." : "", found->name.data);
        found->origin = is_sglang ? ORIGIN_ACTIVATIONS : found->origin;
    }
    return true;
}

static bool read_latest_iteration(const struct saved_folder *folder, const char *tracker, struct error *err)
{
    struct buffer text = {0};
    uint64_t iteration = 0;
    bool ok = file_read_text(tracker, TRACKER_MAX, &text, err),
         is_release = str_equal(scan_trim(buffer_str(&text)), STR("release"));

    ok = ok && (is_release || str_to_u64(scan_trim(buffer_str(&text)), &iteration) ||
                error_set(err, "%s: holds neither a number nor \"release\"", tracker));
    buffer_free(&text);
    const char *name = is_release ? "release" : arena_printf(folder->loader->arena, "iter_%07" PRIu64, iteration).data;
    return ok &&
           read_folder(folder->loader, path_join(folder->loader->arena, folder->path, name), folder->depth + 1, err);
}

static bool read_folder(struct checkpoint_loader *loader, const char *path, unsigned depth, struct error *err)
{
    struct saved_folder folder = {.loader = loader, .path = path, .depth = depth};
    const char *tracker = path_join(loader->arena, path, TRACKER);
    bool is_distributed = path_exists(path_join(loader->arena, path, ".metadata"));

    if (depth > FOLDER_DEPTH_MAX)
        return error_set(err, "%s: lies more than the limit of %d folders deep", path, FOLDER_DEPTH_MAX);
    if (path_exists(tracker))
        return read_latest_iteration(&folder, tracker, err);
    if (!list_entries(&folder, err))
        return false;
    for (size_t i = 0; i < folder.count; i++) {
        if (str_starts_with(folder.names[i], STR("mp_rank_")) && !is_tensor_file(folder.names[i]))
            return megatron_read(loader, path, folder.names, folder.count, err);
        is_distributed |= str_ends_with(folder.names[i], STR(".distcp"));
    }
    if (is_distributed)
        return distributed_read(loader, path, err);
    const char *weights = find_weights(&folder);
    map_init(&folder.done, loader->arena, 0);
    if (weights)
        map_put(&folder.done, str_from(weights), NULL);
    bool ok = !weights || read_file(&folder, path_join(loader->arena, path, weights), err);
    for (size_t i = 0; ok && i < folder.count; i++)
        ok = map_find(&folder.done, folder.names[i]) || read_entry(&folder, folder.names[i], weights != NULL, err);
    return ok;
}

bool saved_path_read(struct checkpoint_loader *loader, const char *path, struct error *err)
{
    struct saved_folder folder = {.loader = loader};

    if (path_is_folder(path))
        return read_folder(loader, path, 0, err);
    if (str_ends_with(str_from(path), STR(".distcp")))
        return error_set(err, "%s is one shard of a distributed checkpoint; name its folder", path);
    map_init(&folder.done, loader->arena, 0);
    if (!read_file(&folder, path, err))
        return false;
    if (loader->found.count == 1 && !loader->found.items->name.len)
        loader->found.items->name = arena_str(loader->arena, stem_of(path_name(str_from(path))));
    return true;
}

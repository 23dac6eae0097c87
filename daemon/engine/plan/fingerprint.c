#include "engine/plan/fingerprint.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/path.h"
#include "engine/formats/checkpoint/checkpoint.h"
#include "engine/formats/format.h"

/* Modes hold steps, and steps hold ranks. A link may lead in a circle. */
enum { RUN_DEPTH_MAX = 3 };
/* Past so many parts, a folder stands for what it holds: the job has yet to check its limits. */
enum { PARTS_OPENED_MAX = 1 << 15 };

static void add_text(struct fingerprint *print, const char *text)
{
    uint64_t both[] = {print->hash, str_hash(str_from(text))};

    print->hash = str_hash(STR_BYTES(both));
}

/* A copy may keep the time of its source, but never that of its last change. */
static void add_file(struct fingerprint *print, const char *path)
{
    struct stat status;

    if (stat(path, &status) != 0)
        status = (struct stat){0};
    int64_t facts[] = {(int64_t)print->hash,   status.st_size,        status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    print->hash = str_hash(STR_BYTES(facts));
    print->changed_ms = MAX(print->changed_ms, status.st_ctim.tv_sec * 1000 + status.st_ctim.tv_nsec / 1000000);
}

static void add_dump(struct fingerprint *print, struct arena *arena, const struct format *format, const char *dump)
{
    struct str folder = path_folder(str_from(dump));

    add_file(print, dump);
    for (const struct rank_file *file = format->files; file && file->name; file++)
        add_file(print, arena_concat(arena, folder, str_from(file->name)).data);
    if (format->tensor_folder)
        add_file(print, arena_concat(arena, folder, str_from(format->tensor_folder)).data);
}

static void add_run(struct fingerprint *print, const char *path, unsigned depth, size_t *opened)
{
    struct arena arena = {0};
    struct error ignored;
    struct run run;
    bool is_open = run_open(&arena, path, NULL, &run, &ignored);

    for (size_t i = 0; is_open && i < run.parts.count; i++) {
        const struct run_part *part = &run.parts.items[i];

        add_text(print, part->name ? part->name : "");
        if (++*opened > PARTS_OPENED_MAX)
            add_file(print, part->dump ? part->dump : part->path);
        else if (part->dump)
            add_dump(print, &arena, run.format, part->dump);
        else if (depth < RUN_DEPTH_MAX)
            add_run(print, part->path, depth + 1, opened);
    }
    arena_free(&arena);
}

/* In any order. */
static void add_checkpoint_file(void *context, const char *path)
{
    struct fingerprint *print = context, own = {0};

    add_text(&own, path);
    add_file(&own, path);
    print->hash += own.hash;
    print->changed_ms = MAX(print->changed_ms, own.changed_ms);
}

struct fingerprint fingerprint_of(const char *path)
{
    struct fingerprint print = {0};
    char *absolute = realpath(path, NULL);
    size_t opened = 0;

    add_text(&print, absolute ? absolute : path);
    if (format_of_input(path)->is_checkpoint)
        checkpoint_list_files(absolute ? absolute : path, add_checkpoint_file, &print);
    else
        add_run(&print, absolute ? absolute : path, 1, &opened);
    free(absolute);
    return print;
}

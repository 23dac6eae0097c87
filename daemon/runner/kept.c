#include "runner/kept.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "engine/plan/fingerprint.h"
#include "proto/places.h"
#include "runner/placement.h"

/* In each of the two folders. */
enum { KEPT_FILES_MAX = 500, KEPT_MB_MAX = 2048, CLUSTER_COPY_MAX = 256 << 20 };

struct kept_file {
    char *name;
    int64_t written_ns;
    uint64_t size;
};

static int newest_first(const void *first, const void *second)
{
    return COMPARE(((const struct kept_file *)second)->written_ns, ((const struct kept_file *)first)->written_ns);
}

/* By when they were last written, since --follow may add to one for days. */
static void make_room(const char *folder)
{
    DIR *listing = opendir(folder);
    VECTOR(struct kept_file) files = {0};
    uint64_t bytes = 0;
    struct stat status;

    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode))
            VECTOR_PUSH(files, (struct kept_file){xstrdup(entry->d_name),
                                                  status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec,
                                                  (uint64_t)status.st_size});
    if (files.count)
        qsort(files.items, files.count, sizeof *files.items, newest_first);
    for (size_t i = 0; i < files.count; i++) {
        bytes += files.items[i].size;
        if (i + 1 >= KEPT_FILES_MAX || bytes >> 20 >= KEPT_MB_MAX)
            unlinkat(dirfd(listing), files.items[i].name, 0);
        free(files.items[i].name);
    }
    free(files.items);
    closedir(listing);
}

/* With room for one more file. NULL if it cannot be made. */
static const char *kept_folder(struct arena *arena, const char *name)
{
    struct error ignored;
    bool has_no_home;
    char *state = place_state_folder(&has_no_home, &ignored);
    const char *folder = state ? arena_printf(arena, "%s/%s", state, name).data : NULL;

    free(state);
    if (!folder || !folder_create(folder, 0700, &ignored))
        return NULL;
    make_room(folder);
    return folder;
}

/* Named by its content, so that all jobs on one cluster share a copy. Empty if there is none. */
static const char *copy_cluster(const struct job_call *call, const char *path)
{
    struct buffer content = {0};
    struct error ignored;
    const char *folder =
        file_read(path, CLUSTER_COPY_MAX, &content, &ignored) ? kept_folder(call->arena, "clusters") : NULL;
    const char *copy = "";

    if (folder) {
        copy = arena_printf(call->arena, "%s/%016" PRIx64 ".json", folder, str_hash(buffer_str(&content))).data;
        const char *draft = arena_printf(call->arena, "%s.%s", copy, call->assignment->tag).data;

        if (utimensat(AT_FDCWD, copy, NULL, 0) != 0) {
            int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
            bool ok = fd >= 0 && file_write_all(fd, content.data, content.len) && fsync(fd) == 0;

            if (fd < 0 || close(fd) != 0 || !ok || rename(draft, copy) != 0) {
                unlink(draft);
                copy = "";
            }
        }
    }
    buffer_free(&content);
    return copy;
}

static const char *cluster_of(const struct job_handler *handler, const struct job_call *call)
{
    const struct flag *option = job_kind_option(handler->kind, STR("--cluster"));

    if (!option || option->of_request)
        return option ? placement_cluster_path(call) : NULL;
    struct field_values values = option_values(call->request, option);
    return values.count ? arena_str(call->arena, option_text(values, 0)).data : NULL;
}

struct input_prints {
    uint64_t runs, all;
    int64_t changed_ms;
};

/* Of the files that the verdict on this job would read. Kinds list their options in different orders, so it sums. */
static struct input_prints print_inputs(const struct job_call *call)
{
    struct input_prints prints = {0};

    for (const struct flag *option = NULL; (option = option_next_set(call->request, option));) {
        const struct flag *own = job_kind_option(&diagnose_kind, str_from(option->name));

        if (!own || !own->describes_runs || own->path != PATH_READ)
            continue;
        struct str path = option_text(option_values(call->request, option), 0);
        struct fingerprint print =
            path.len ? fingerprint_of(arena_str(call->arena, path).data) : (struct fingerprint){0};
        uint64_t both[] = {str_hash(str_from(own->name)), print.hash}, hash = str_hash(STR_BYTES(both));

        prints.all += hash;
        prints.runs += strcmp(own->field, "target_path") == 0 || strcmp(own->field, "golden_path") == 0 ? hash : 0;
        prints.changed_ms = MAX(prints.changed_ms, print.changed_ms);
    }
    return prints;
}

static char *hash_text(struct arena *arena, uint64_t hash)
{
    return hash ? (char *)arena_printf(arena, "%016" PRIx64, hash).data : "";
}

Drift__Kept *kept_prepare(const struct job_handler *handler, const struct job_call *call)
{
    Drift__Kept *kept = message_new(&drift__kept__descriptor, call->arena);
    struct input_prints prints = print_inputs(call);
    const char *cluster = cluster_of(handler, call);
    const char *surveys = handler->kind == &diagnose_kind ? kept_folder(call->arena, "surveys") : NULL;

    kept->runs = hash_text(call->arena, prints.runs);
    kept->inputs = hash_text(call->arena, prints.all);
    if (cluster)
        kept->cluster_path = bytes_from(copy_cluster(call, cluster));
    if (surveys)
        kept->survey_path = bytes_from(arena_printf(call->arena, "%s/%" PRId64 "-%s.survey.db", surveys,
                                                    clock_ms(CLOCK_REALTIME), call->assignment->tag)
                                           .data);
    return prints.all || cluster ? kept : NULL;
}

bool kept_check_inputs(const struct job_call *call, struct error *err)
{
    const Drift__Survey *survey = call->request->diagnose->survey;

    if (!survey || (!survey->inputs[0] && !survey->written_before_ms))
        return true;
    struct input_prints now = print_inputs(call);
    bool are_same = survey->inputs[0] ? strcmp(survey->inputs, hash_text(call->arena, now.all)) == 0
                                      : now.changed_ms <= survey->written_before_ms;
    return are_same || error_set(err,
                                 "the dumps of job %" PRIu64
                                 ", or the files that it read with them, have changed or gone since it ran",
                                 survey->of_job);
}

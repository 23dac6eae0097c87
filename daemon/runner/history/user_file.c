#include "runner/history/user_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "proto/places.h"
#include "proto/runner_process.h"
#include "runner/history/baseline.h"
#include "runner/history/old_check.h"
#include "runner/history/rows.h"

/* Beside HISTORY_TABLES, where a reader of the same format ignores them. */
static const char copying_tables[] =
    "CREATE TABLE IF NOT EXISTS copied_checks (name TEXT, tag TEXT, PRIMARY KEY (name, tag)) WITHOUT ROWID;"
    "CREATE TABLE IF NOT EXISTS copied_stores (folder TEXT PRIMARY KEY, stamp TEXT) WITHOUT ROWID;";

/* A job database that is read here, or else that of the daemon, which a runner may have no right to open. */
struct old_store {
    const char *name;
    sqlite3 *db;
    struct frame_reader *daemon;
};

struct copying {
    sqlite3 *db;
    const char *folder; /* Of the file and the state folders. */
    uid_t folder_owner;
    struct arena arena;
    struct map copied_from; /* By a history's name: the old history that it is a plain copy of, or NULL. */
    VECTOR(const char *) merged;
    struct error *unread;
};

/* Runs a statement whose parameters are two texts. Gives SQLITE_ROW, SQLITE_DONE or, with an error, 0. */
static int step_with(struct copying *copying, const char *sql, const char *first, const char *second, struct error *err)
{
    struct history history = {copying->db, .name = first};
    sqlite3_stmt *statement = history_prepare(&history, sql, err);

    sqlite3_bind_text(statement, 3, second, -1, SQLITE_STATIC);
    int code = sqlite3_step(statement);
    return history_finish(&history, statement, code, err) ? code : 0;
}

/* The first old history of a name keeps its numbers and its baseline. Any other makes it a merge. */
static bool note_origin(struct copying *copying, struct history *history, const char *origin, struct str baseline,
                        struct error *err)
{
    bool is_first;
    struct map_entry *entry = map_put_copy(&copying->copied_from, str_from(history->name), &is_first);

    if (history->checks > 1 || !baseline.len) {
        if (is_first || (entry->pointer && strcmp(entry->pointer, origin) != 0)) {
            entry->pointer = NULL;
            VECTOR_PUSH(copying->merged, arena_str(&copying->arena, entry->key).data);
        }
        return true;
    }
    entry->pointer = (char *)arena_str(&copying->arena, str_from(origin)).data;
    return history_save_baseline(history, baseline, err);
}

static const char *text_of(ProtobufCBinaryData bytes, struct arena *arena)
{
    return arena_str(arena, bytes_str(bytes)).data;
}

/* As step_with. */
static int find_copy(struct copying *copying, const Drift__OldCheck *old, struct arena *arena, struct error *err)
{
    return step_with(copying, "SELECT 1 FROM copied_checks WHERE name = ?2 AND tag = ?3", text_of(old->name, arena),
                     text_of(old->tag, arena), err);
}

static bool copy_check(struct copying *copying, const char *store, const Drift__OldCheck *old, struct arena *arena,
                       struct error *err)
{
    struct history history = {copying->db, .name = text_of(old->name, arena)};
    struct stored_check check = {
        text_of(old->tag, arena), text_of(old->label, arena), old->time_ms, old->passed, old->accepted,
        bytes_str(old->result)};
    const char *origin = arena_printf(arena, "%s %jd", store, (intmax_t)old->history).data;
    int known = find_copy(copying, old, arena, err);

    return known == SQLITE_ROW ||
           (known && step_with(copying, "INSERT INTO copied_checks VALUES (?2, ?3)", history.name, check.tag, err) &&
            history_append(&history, check, err) &&
            note_origin(copying, &history, origin, bytes_str(old->baseline), err));
}

/* NULL if the daemon has gone. A change in the job's threads is passed over, since the gate uses one. */
static const Drift__OldCheck *ask_daemon(struct frame_reader *daemon, int64_t after, struct arena *arena)
{
    Drift__OldCheckWanted wanted = DRIFT__OLD_CHECK_WANTED__INIT;
    Drift__Report report = DRIFT__REPORT__INIT;
    const Drift__Share *share = NULL;
    struct error ignored;
    struct str frame;

    wanted.after = after;
    report.old_check_wanted = &wanted;
    for (bool open = frame_send(RUNNER_SOCKET_FD, &report.base); open && !(share && share->old_check);) {
        enum frame_status status = frame_reader_next(daemon, &frame, &ignored);

        if (status == FRAME_READY)
            open = (share = message_unpack_into(arena, &drift__share__descriptor, frame)) != NULL;
        else
            open = status == FRAME_INCOMPLETE && frame_reader_fill(daemon, RUNNER_SOCKET_FD);
    }
    return share ? share->old_check : NULL;
}

/* NULL at the end, and on a failure, which clears `whole`. Every row of a private daemon's store is its user's,
 * whichever uid a container gave them. */
static const Drift__OldCheck *read_check(struct copying *copying, struct old_store store, int64_t after,
                                         struct arena *arena, bool *whole)
{
    const Drift__OldCheck *old =
        store.db ? old_check_read(store.db, OLD_CHECK_ANY_OWNER, after, arena) : ask_daemon(store.daemon, after, arena);

    *whole = old && !old->problem.len;
    if (!*whole)
        error_set(copying->unread, "%s cannot be read (%s): restore it or move it away", store.name,
                  old ? text_of(old->problem, arena) : "no answer came");
    return *whole && old->row > 0 ? old : NULL;
}

/* Checks are copied oldest first, so with the newest all have been. Fails only for the user's file; `whole` tells
 * whether the old store could be read. */
static bool copy_checks(struct copying *copying, struct old_store store, bool *whole, struct error *err)
{
    struct arena arena = {0};
    const Drift__OldCheck *old = read_check(copying, store, OLD_CHECK_NEWEST, &arena, whole);
    int known = old ? find_copy(copying, old, &arena, err) : SQLITE_ROW;
    bool ok = known != 0;

    for (int64_t after = 0; ok && known == SQLITE_DONE && (old = read_check(copying, store, after, &arena, whole));) {
        after = old->row;
        ok = copy_check(copying, store.name, old, &arena, err);
        arena_free(&arena);
    }
    arena_free(&arena);
    return ok;
}

/* Its daemon may be running, and then holds its lock for good. So this takes none, reads the write-ahead log without
 * shared memory, and leaves the log where it is. */
static bool copy_foreign_store(struct copying *copying, const char *path, bool *whole, struct error *err)
{
    sqlite3 *store = NULL;
    int code = sqlite3_open_v2(path, &store, SQLITE_OPEN_READONLY, "unix-none");

    if (code == SQLITE_OK)
        code = sqlite3_db_config(store, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    if (code == SQLITE_OK)
        code = sqlite3_exec(store, "PRAGMA locking_mode = EXCLUSIVE", NULL, NULL, NULL);
    if (code != SQLITE_OK)
        error_set(copying->unread, "%s cannot be read (%s): restore it or move it away", path, sqlite3_errstr(code));
    bool ok = code != SQLITE_OK || copy_checks(copying, (struct old_store){path, .db = store}, whole, err);
    sqlite3_close(store);
    return ok;
}

/* Each container leaves a folder, so a store is opened only if it has changed since it was last read. */
static bool copy_folder(struct copying *copying, const char *name, struct error *err)
{
    char *path = xasprintf("%s/%s/jobs.db", copying->folder, name), *log_path = xasprintf("%s-wal", path);
    struct stat store = {0}, log = {0};
    bool is_users = stat(path, &store) == 0 && S_ISREG(store.st_mode) &&
                    (store.st_uid == geteuid() || store.st_uid == copying->folder_owner);
    bool has_log = stat(log_path, &log) == 0 && log.st_size, whole = false;
    char *stamp =
        xasprintf("%jd %jd.%ld %jd %jd", (intmax_t)store.st_size, (intmax_t)store.st_mtim.tv_sec, store.st_mtim.tv_nsec,
                  (intmax_t)log.st_size, has_log ? (intmax_t)log.st_mtim.tv_sec * 1000000000 + log.st_mtim.tv_nsec : 0);
    int known =
        is_users ? step_with(copying, "SELECT 1 FROM copied_stores WHERE folder = ?2 AND stamp = ?3", name, stamp, err)
                 : SQLITE_ROW;
    bool ok = known == SQLITE_ROW ||
              (known && copy_foreign_store(copying, path, &whole, err) &&
               (!whole || step_with(copying, "REPLACE INTO copied_stores VALUES (?2, ?3)", name, stamp, err)));

    free(stamp);
    free(log_path);
    free(path);
    return ok;
}

static bool finish_merge(struct copying *copying, const char *name, struct error *err)
{
    struct history history = {copying->db, .name = name};

    /* By way of negative numbers, since no two checks may share one meanwhile. */
    return history_find(&history, true, err) &&
           history_execute(&history,
                           "UPDATE perf_checks SET number = -place FROM (SELECT number AS old,"
                           " row_number() OVER (ORDER BY time_ms, number) AS place FROM perf_checks WHERE history = ?1)"
                           " WHERE history = ?1 AND number = old",
                           err) &&
           history_execute(&history, "UPDATE perf_checks SET number = -number WHERE history = ?1", err) &&
           baseline_rebuild(&history, err);
}

static int is_state_folder(const struct dirent *entry)
{
    return fnmatch("*-[0-9]*", entry->d_name, 0) == 0;
}

static bool copy_all(struct copying *copying, struct frame_reader *daemon, struct error *err)
{
    struct dirent **entries = NULL;
    int count = scandir(copying->folder, &entries, is_state_folder, alphasort);
    bool whole,
        ok = (count >= 0 || error_errno(err, "cannot list %s", copying->folder)) &&
             (sqlite3_exec(copying->db, copying_tables, NULL, NULL, NULL) == SQLITE_OK ||
              error_set(err, "%s: %s", sqlite3_db_filename(copying->db, "main"), sqlite3_errmsg(copying->db))) &&
             copy_checks(copying, (struct old_store){"the daemon's job database", .daemon = daemon}, &whole, err);

    for (int i = 0; i < count; i++) {
        ok = ok && copy_folder(copying, entries[i]->d_name, err);
        free(entries[i]);
    }
    free(entries);
    for (size_t i = 0; ok && i < copying->merged.count; i++)
        ok = finish_merge(copying, copying->merged.items[i], err);
    return ok;
}

/* Root in a container with the user's home acts for that user. Anyone else in another's folder has a file apart. */
static const char *claim_file(const struct copying *copying, struct arena *arena)
{
    const char *path = geteuid() && geteuid() != copying->folder_owner
                           ? arena_printf(arena, "%s/histories-%u.db", copying->folder, geteuid()).data
                           : path_join(arena, copying->folder, "histories.db");
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd >= 0 && !geteuid() && fchown(fd, copying->folder_owner, (gid_t)-1) != 0)
        errno = 0; /* A file system without owners lets the user in anyway. */
    if (fd >= 0)
        close(fd);
    return path;
}

/* A history must not move to a temporary folder, as a daemon's state may: it would begin anew and pass anything. */
static const char *find_file(struct copying *copying, struct str folder, struct arena *arena, struct error *err)
{
    char *usual = place_histories();
    struct error cause = {.text = "you have no home folder"};
    const char *path = NULL;
    struct stat status;

    copying->folder = arena_str(arena, folder.len || !usual ? folder : str_from(usual)).data;
    free(usual);
    if (copying->folder[0] && folder_create(copying->folder, 0700, &cause)) {
        copying->folder_owner = stat(copying->folder, &status) == 0 ? status.st_uid : geteuid();
        path = claim_file(copying, arena);
        if (path_exists(path))
            return path;
        error_set(&cause, "cannot create %s", path);
    }
    error_set(err,
              "there is no place for your histories (%s): set XDG_STATE_HOME to a folder that lasts, or use "
              "--history-file",
              cause.text);
    return NULL;
}

bool user_file_prepare(struct user_file *file, struct str folder, struct frame_reader *daemon, struct arena *arena,
                       struct error *err)
{
    struct copying copying = {.unread = &file->unread};
    struct error cause;

    *file = (struct user_file){.path = find_file(&copying, folder, arena, err)};
    if (!file->path)
        return false;
    map_init(&copying.copied_from, &copying.arena, 0);
    copying.db = history_file_open(file->path, HISTORY_CREATE, &cause);
    /* A file that cannot be written, as in a container with a read-only home, can still be judged against. */
    if (!history_file_close(copying.db, copying.db && copy_all(&copying, daemon, &cause), &cause))
        file->unread = cause;
    free(copying.merged.items);
    arena_free(&copying.arena);
    return true;
}

#include "engine/view/survey_writer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/formats/sqlite/database.h"
#include "engine/view/survey.h"
#include "engine/view/survey_rank.h"

enum { READER_PATIENCE_MS = 30000 };

enum { INSERT_BLOB, INSERT_UNIT, FORGET_CAUSES, INSERT_BLAMED, MARK_SUSPECT, MARK_ALIKE, MARK_SOUND, STATEMENT_COUNT };

static const char *const statements[STATEMENT_COUNT] = {
    [INSERT_BLOB] = "INSERT INTO blobs VALUES (?1, ?2)",
    [INSERT_UNIT] =
        "INSERT OR REPLACE INTO units VALUES (?, ?, ?, nullif(?, -1), 0, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    [FORGET_CAUSES] = "DELETE FROM causes WHERE step = ? AND rank = ?",
    [INSERT_BLAMED] = "INSERT INTO causes VALUES (?, ?, ?, ?, ?, ?, ifnull(?, 0), ?, 0, NULL)",
    [MARK_SUSPECT] =
        ("INSERT INTO causes VALUES (?, ?, ?, ?, NULL, ?, ifnull(?, 0), ?, 1, ?) ON CONFLICT DO UPDATE SET "
         "error = excluded.error, floor = excluded.floor, is_marked = 1, suspect = excluded.suspect"),
    [MARK_ALIKE] = "UPDATE causes SET is_marked = 1 WHERE step >= ? AND api IN (SELECT api FROM causes WHERE suspect)",
    [MARK_SOUND] = "UPDATE units SET is_sound = 1 WHERE id >= ? AND step < ?",
};

struct survey_writer {
    pthread_mutex_t lock; /* Guards all the rest. */
    sqlite3 *db;
    sqlite3_stmt *statements[STATEMENT_COUNT];
    int64_t unit_count, settled_count;
    uint64_t budget, spent, settled_spent;
    bool ok;
    struct error failure;
};

static bool open_file(struct survey_writer *writer, const char *path, bool is_live)
{
    struct error *err = &writer->failure;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return error_errno(err, "cannot create %s", path);
    close(fd);
    if (sqlite3_open_v2(path, &writer->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return error_set(err, "cannot create %s: %s", path, sqlite3_errmsg(writer->db));
    sqlite3_busy_timeout(writer->db, READER_PATIENCE_MS);
    /* A live file that spilled its cache would lock its readers out until the step is settled. */
    bool ok = database_execute(writer->db,
                               "PRAGMA page_size = 16384; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY", err) &&
              database_execute(writer->db, is_live ? "PRAGMA cache_spill = OFF" : "PRAGMA journal_mode = OFF", err) &&
              database_execute(writer->db, "BEGIN;" SURVEY_SCHEMA, err);
    for (size_t i = 0; ok && i < STATEMENT_COUNT; i++)
        ok = (writer->statements[i] = database_prepare(writer->db, statements[i], err)) != NULL;
    return ok;
}

static bool commit(struct survey_writer *writer)
{
    char *sql = xasprintf("PRAGMA user_version = %d; COMMIT; BEGIN", SURVEY_VERSION);
    bool ok = database_execute(writer->db, sql, &writer->failure);

    free(sql);
    writer->settled_count = writer->unit_count;
    writer->settled_spent = writer->spent;
    return ok;
}

struct survey_writer *survey_writer_create(const char *path, bool is_live, uint64_t budget)
{
    struct survey_writer *writer = xcalloc(1, sizeof *writer);

    pthread_mutex_init(&writer->lock, NULL);
    writer->budget = budget;
    writer->ok = open_file(writer, path, is_live) && (!is_live || commit(writer));
    return writer;
}

void survey_writer_destroy(struct survey_writer *writer)
{
    if (!writer)
        return;
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(writer->statements[i]);
    sqlite3_close(writer->db);
    pthread_mutex_destroy(&writer->lock);
    free(writer);
}

bool survey_writer_check(const struct survey_writer *writer, struct error *err)
{
    return writer->ok || error_set(err, "%s", writer->failure.text);
}

/* A blob that is left out keeps its id, which then leads nowhere. Written in pieces, SQLite needs no copy of it. */
static bool write_blob(struct survey_writer *writer, int64_t id, struct str bytes, uint64_t budget)
{
    sqlite3_stmt *insert = writer->statements[INSERT_BLOB];
    struct sql_rows known = sql_open(writer->db, "SELECT 1 FROM blobs WHERE id = ?", "i", id);
    bool is_needless = sql_next(&known) || writer->spent >= budget || bytes.len > SURVEY_BLOB_MAX;
    sqlite3_blob *blob = NULL;

    if (!sql_close(&known, &writer->failure))
        return false;
    if (is_needless)
        return true;
    writer->spent += bytes.len;
    sqlite3_bind_zeroblob(insert, 2, (int)bytes.len);
    if (!database_run(insert, &writer->failure, "i", id))
        return false;
    bool ok = !bytes.len || (sqlite3_blob_open(writer->db, "main", "blobs", "bytes", id, 1, &blob) == SQLITE_OK &&
                             sqlite3_blob_write(blob, bytes.data, (int)bytes.len, 0) == SQLITE_OK);
    ok = sqlite3_blob_close(blob) == SQLITE_OK && ok;
    return ok ||
           error_set(&writer->failure, "%s: %s", sqlite3_db_filename(writer->db, "main"), sqlite3_errmsg(writer->db));
}

/* A suspect stands for the blamed calls that share this with it. A recording's parameters are all of one kind. */
static struct str kind_of_call(const struct dump *dump, int64_t position)
{
    const struct call *call = &dump->calls[position];

    return call_lists_parameter(dump, (size_t)position) ? call->callee->library : call_api(call);
}

static bool write_blamed(struct survey_writer *writer, const struct judged_rank *rank, const struct packed_rank *packed)
{
    struct str measures = buffer_str(&packed->blobs[BLOB_MEASURES]);
    const struct call *call = rank->dump->calls;
    struct unit_id id = survey_unit_id(rank->id);
    bool ok = database_run(writer->statements[FORGET_CAUSES], &writer->failure, "ii", id.step, id.rank);
    bool has_any = packed->has_finding && writer->spent < 3 * writer->budget;
    struct stored_measure measure;

    for (int64_t i = 0; ok && has_any && blob_take(&measures, &measure, sizeof measure); i++) {
        if (!(measure.marks & MARK_BLAMED))
            continue;
        ok = database_run(writer->statements[INSERT_BLAMED], &writer->failure, "iiiissdd", id.step, id.rank, i,
                          (int64_t)measure.layer, kind_of_call(rank->dump, i), call[i].label, (double)measure.error,
                          (double)measure.floor);
        writer->spent += 2 * call[i].label.len;
    }
    return ok;
}

static bool write_unit(struct survey_writer *writer, const struct judged_rank *rank, const struct packed_rank *packed,
                       const int64_t *ids)
{
    const struct step_figures *figures = &packed->figures;
    struct unit_id id = survey_unit_id(rank->id);

    for (enum survey_blob blob = 0; blob < BLOB_COUNT; blob++)
        if (!write_blob(writer, ids[blob], buffer_str(&packed->blobs[blob]),
                        writer->budget * (packed->has_finding   ? 3
                                          : blob == BLOB_LAYERS ? 2
                                                                : 1)))
            return false;
    return database_run(writer->statements[INSERT_UNIT], &writer->failure, "iiiiiiiidddddddd", writer->unit_count++,
                        id.step, id.rank, rank->whole_labels ? MAX(rank->head, 0) : INT64_C(-1), ids[BLOB_OUTLINE],
                        ids[BLOB_MEASURES], ids[BLOB_TRANSFERS], ids[BLOB_LAYERS], figures->loss, figures->golden_loss,
                        figures->loss_error, figures->loss_noise, figures->gradient_error, figures->gradient_noise,
                        figures->weight_error, figures->weight_noise) &&
           write_blamed(writer, rank, packed);
}

static bool take_rank(void *context, const struct judged_rank *rank, struct error *err)
{
    struct survey_writer *writer = context;
    struct packed_rank packed = rank_pack(rank);
    int64_t ids[BLOB_COUNT];

    (void)err;
    for (enum survey_blob blob = 0; blob < BLOB_COUNT; blob++)
        ids[blob] = (int64_t)str_hash(buffer_str(&packed.blobs[blob]));
    pthread_mutex_lock(&writer->lock);
    writer->ok = writer->ok && write_unit(writer, rank, &packed, ids);
    pthread_mutex_unlock(&writer->lock);
    packed_rank_fini(&packed);
    return true;
}

/* The call shows the error that its finding states. Some findings, as of a wrong shape, have none. */
static bool mark_suspect(struct survey_writer *writer, const struct diagnosed_suspect *suspect, int64_t number)
{
    static const char sql[] =
        "SELECT substr(bytes, ?, ?) FROM units JOIN blobs ON blobs.id = measures WHERE step = ? AND rank = ?";
    struct unit_id id = survey_unit_id(suspect->unit);
    struct stored_measure measure = {.layer = NO_INDEX};
    int64_t size = sizeof measure;
    struct sql_rows rows = sql_open(writer->db, sql, "iiii", 1 + suspect->position * size, size, id.step, id.rank);
    struct str bytes = sql_next(&rows) ? column_str(rows.row, 0) : STR("");
    bool is_stated = suspect->error > 0 && isfinite(suspect->error);

    blob_take(&bytes, &measure, sizeof measure);
    return sql_close(&rows, &writer->failure) &&
           database_run(writer->statements[MARK_SUSPECT], &writer->failure, "iiiisddi", id.step, id.rank,
                        (int64_t)suspect->position, (int64_t)measure.layer, str_from(suspect->op),
                        is_stated ? suspect->error : measure.error,
                        is_stated && suspect->noise > 0 ? suspect->noise : measure.floor, number);
}

static bool mark_causes(struct survey_writer *writer, const struct diagnosis *diagnosis)
{
    int64_t first_step = INT64_MAX;

    for (size_t i = 0; i < diagnosis->suspect_count; i++) {
        first_step = MIN(first_step, survey_unit_id(diagnosis->suspects[i].unit).step);
        if (!mark_suspect(writer, &diagnosis->suspects[i], (int64_t)i + 1))
            return false;
    }
    return (!diagnosis->suspect_count ||
            database_run(writer->statements[MARK_ALIKE], &writer->failure, "i", first_step)) &&
           database_run(writer->statements[MARK_SOUND], &writer->failure, "ii", writer->settled_count, first_step);
}

void survey_writer_settle(struct survey_writer *writer, const struct diagnosis *diagnosis)
{
    if (diagnosis) {
        writer->ok = writer->ok && mark_causes(writer, diagnosis) && commit(writer);
    } else {
        writer->ok = writer->ok && database_execute(writer->db, "ROLLBACK; BEGIN", &writer->failure);
        writer->spent = writer->settled_spent;
    }
}

static void settle(void *writer, const struct diagnosis *diagnosis)
{
    survey_writer_settle(writer, diagnosis);
}

struct diagnose_sink survey_writer_sink(struct survey_writer *writer)
{
    return (struct diagnose_sink){writer, take_rank, settle};
}

#include "engine/view/survey_writer.h"

#include <stdlib.h>

#include "engine/diagnose/sink.h"
#include "engine/formats/sqlite/database.h"
#include "engine/view/survey.h"
#include "engine/view/survey_layers.h"

static const char schema[] = "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;"
                             "CREATE TABLE units (id INTEGER PRIMARY KEY, step INTEGER, rank INTEGER);"
                             "CREATE INDEX units_by_place ON units (step, rank);"
                             /* An op's id is its unit's, shifted left by 32, plus its position; a layer's likewise. */
                             "CREATE TABLE ops (id INTEGER PRIMARY KEY, name TEXT, error REAL, floor REAL, role "
                             "INTEGER, inputs TEXT, layer INTEGER);"
                             "CREATE TABLE layers (id INTEGER PRIMARY KEY, key TEXT, name TEXT, backward INTEGER, op "
                             "TEXT, error REAL, role INTEGER)";

enum { INSERT_UNIT, INSERT_OP, INSERT_LAYER, MARK_OP, MARK_LAYER, STATEMENT_COUNT };

static const char *const statements[STATEMENT_COUNT] = {
    [INSERT_UNIT] = "INSERT INTO units VALUES (?, ?, ?)",
    [INSERT_OP] = "INSERT INTO ops VALUES (?, ?, ?, ?, ?, ?, ?)",
    [INSERT_LAYER] = "INSERT INTO layers VALUES (?, ?, ?, ?, ?, ?, ?)",
    [MARK_OP] = "UPDATE ops SET role = ?2, error = max(coalesce(error, 0), ?3) WHERE id = ?1",
    [MARK_LAYER] = ("UPDATE layers SET (op, error, role) = (SELECT name, error, role FROM ops WHERE id = ?1) "
                    "WHERE role != ?2 AND id = (SELECT layer FROM ops WHERE id = ?1)"),
};

struct blamed {
    int64_t id;
    struct str api;
};

struct written_unit {
    struct unit_id id;
    int64_t first_id;
};

struct survey_writer {
    pthread_mutex_t lock; /* Guards all the rest. */
    sqlite3 *db;
    sqlite3_stmt *statements[STATEMENT_COUNT];
    VECTOR(struct written_unit) units;
    VECTOR(struct blamed) blamed; /* By their own rank. */
    struct arena arena;
};

struct survey_writer *survey_writer_create(const char *path, struct error *err)
{
    struct survey_writer *writer = xcalloc(1, sizeof *writer);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;

    pthread_mutex_init(&writer->lock, NULL);
    bool ok = sqlite3_open_v2(path, &writer->db, flags, NULL) == SQLITE_OK
                  ? database_execute(writer->db, schema, err)
                  : error_set(err, "cannot create %s: %s", path, sqlite3_errmsg(writer->db));
    for (size_t i = 0; ok && i < STATEMENT_COUNT; i++)
        ok = (writer->statements[i] = database_prepare(writer->db, statements[i], err)) != NULL;
    if (ok)
        return writer;
    survey_writer_destroy(writer);
    return NULL;
}

void survey_writer_destroy(struct survey_writer *writer)
{
    if (!writer)
        return;
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(writer->statements[i]);
    sqlite3_close(writer->db);
    pthread_mutex_destroy(&writer->lock);
    free(writer->units.items);
    free(writer->blamed.items);
    arena_free(&writer->arena);
    free(writer);
}

/* `call` may be NULL. */
static void list_inputs(struct buffer *out, const struct judged_rank *rank, const struct call_pair *call)
{
    out->len = 0;
    for (uint32_t i = 0; call && i < call->value_count; i++) {
        const struct value_pair *value = &rank->judgement->trace->values[call->first_value + i];
        uint32_t producer = value->is_output ? NO_INDEX : flow_producer(&rank->judgement->flow, call->first_value + i);
        struct str place = place_text(value->target->place);

        if (producer != NO_INDEX && rank->positions)
            producer = rank->positions[producer];
        if (producer != NO_INDEX && place.len && !memchr(place.data, '\n', place.len)) {
            buffer_add_int(out, producer);
            buffer_add_char(out, ' ');
            buffer_add(out, place);
            buffer_add_char(out, '\n');
        }
    }
}

/* A call with no output to measure would be drawn as exact. SQLite keeps NaN as NULL. */
static double error_of(const struct trace *trace, const struct call_pair *call, float error)
{
    for (size_t i = 0; call && error == 0 && i < call->value_count; i++) {
        if (call_values(trace, call)[i].is_output && call_values(trace, call)[i].gap != GAP_UNKNOWN)
            return 0;
    }
    return error == 0 ? NAN : error;
}

static bool write_ops(struct survey_writer *writer, const struct layering *layering, int64_t first_id,
                      struct error *err)
{
    const struct judged_rank *rank = layering->rank;
    sqlite3_stmt *insert = writer->statements[INSERT_OP];
    struct buffer inputs = {0};
    bool ok = true;

    for (uint32_t i = 0; ok && i < rank->tree->dump->call_count; i++) {
        const struct call *call = &rank->tree->dump->calls[i];
        const struct outcome outcome = judged_outcome(rank, i);

        list_inputs(&inputs, rank, judged_pair(rank, i));
        ok = database_run(insert, err, "isddisi", first_id + i, call->label,
                          error_of(rank->judgement->trace, judged_pair(rank, i), outcome.error), outcome.noise,
                          (int64_t)outcome_role(&outcome), buffer_str(&inputs), first_id + layering->of_call[i]);
        if (outcome.status == CALL_CAUSE && !rank->is_cleared)
            VECTOR_PUSH(writer->blamed, (struct blamed){first_id + i, arena_str(&writer->arena, call_api(call))});
    }
    buffer_free(&inputs);
    return ok;
}

static bool write_layers(struct survey_writer *writer, const struct layering *layering, int64_t first_id,
                         struct error *err)
{
    const struct judged_rank *rank = layering->rank;
    sqlite3_stmt *insert = writer->statements[INSERT_LAYER];
    bool ok = true;

    for (size_t i = 0; ok && i < layering->layers.count; i++) {
        const struct layer *layer = &layering->layers.items[i];
        const struct outcome outcome = judged_outcome(rank, layer->worst);

        ok = database_run(insert, err, "issisdi", first_id + (int64_t)i, layer->key, layer->name,
                          (int64_t)layer->backward, rank->tree->dump->calls[layer->worst].label, outcome.error,
                          (int64_t)outcome_role(&outcome));
    }
    return ok;
}

static bool take_rank(void *context, const struct judged_rank *rank, struct error *err)
{
    struct survey_writer *writer = context;
    struct layering layering = {.rank = rank};
    struct unit_id id = rank->id;
    sqlite3_stmt *insert = writer->statements[INSERT_UNIT];

    layering_find(&layering);
    pthread_mutex_lock(&writer->lock);
    /* In order of arrival, so that every row is an append. */
    int64_t number = (int64_t)writer->units.count, first_id = number << SURVEY_UNIT_SHIFT;
    VECTOR_PUSH(writer->units, (struct written_unit){id, first_id});
    bool ok = database_run(insert, err, "iii", number, MAX(id.step, 0), MAX(id.rank, 0)) &&
              write_ops(writer, &layering, first_id, err) && write_layers(writer, &layering, first_id, err);
    pthread_mutex_unlock(&writer->lock);
    layering_fini(&layering);
    return ok;
}

struct diagnose_sink survey_writer_sink(struct survey_writer *writer)
{
    return (struct diagnose_sink){writer, take_rank};
}

static bool mark_cause(struct survey_writer *writer, int64_t id, double error, struct error *err)
{
    return database_run(writer->statements[MARK_OP], err, "iid", id, (int64_t)ROLE_CAUSE, error) &&
           database_run(writer->statements[MARK_LAYER], err, "ii", id, (int64_t)ROLE_CAUSE);
}

/* Adds its API to `apis`. */
static bool mark_suspect(struct survey_writer *writer, const struct diagnosed_suspect *suspect, struct map *apis,
                         struct error *err)
{
    const struct written_unit *units = writer->units.items;
    size_t at = 0;

    while (at < writer->units.count &&
           (units[at].id.step != suspect->unit.step || units[at].id.rank != suspect->unit.rank))
        at++;
    if (at == writer->units.count)
        return true;
    int64_t id = units[at].first_id + suspect->position;
    for (size_t i = 0; i < writer->blamed.count; i++) {
        if (writer->blamed.items[i].id == id)
            map_put(apis, writer->blamed.items[i].api, NULL);
    }
    return mark_cause(writer, id, suspect->error, err);
}

bool survey_writer_finish(struct survey_writer *writer, const struct diagnosis *diagnosis, struct error *err)
{
    struct map apis;
    bool ok = true;

    map_init(&apis, &writer->arena, 0);
    for (size_t i = 0; ok && i < diagnosis->suspect_count; i++)
        ok = mark_suspect(writer, &diagnosis->suspects[i], &apis, err);
    for (size_t i = 0; ok && i < writer->blamed.count; i++) {
        if (map_find(&apis, writer->blamed.items[i].api))
            ok = mark_cause(writer, writer->blamed.items[i].id, 0, err);
    }
    struct str absolve = arena_printf(
        &writer->arena, "UPDATE ops SET role = %d WHERE role = %d; UPDATE layers SET role = %d WHERE role = %d",
        ROLE_CLEAN, ROLE_INHERITS, ROLE_CLEAN, ROLE_INHERITS);
    struct str commit = arena_printf(&writer->arena, "PRAGMA user_version = %d; COMMIT", SURVEY_VERSION);
    return ok && (diagnosis->suspect_count || database_execute(writer->db, absolve.data, err)) &&
           database_execute(writer->db, commit.data, err);
}

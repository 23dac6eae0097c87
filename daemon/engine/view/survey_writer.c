#include "engine/view/survey_writer.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/diagnose/sink.h"
#include "engine/formats/sqlite/database.h"
#include "engine/view/survey.h"

/* An op's id is its unit's, shifted left by 32, plus its position; a layer's likewise. `blamed` has the ops that their
 * own rank takes for causes. The first op of a layer that is marked as a cause stands for it. */
static const char schema[] =
    "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY; BEGIN;"
    "CREATE TABLE units (id INTEGER PRIMARY KEY, step INTEGER, rank INTEGER);"
    "CREATE INDEX units_by_place ON units (step, rank);"
    "CREATE TABLE ops (id INTEGER PRIMARY KEY, name TEXT, error REAL, floor REAL, role INTEGER, inputs TEXT, layer "
    "INTEGER);"
    "CREATE TABLE layers (id INTEGER PRIMARY KEY, key TEXT, name TEXT, backward INTEGER, op TEXT, error REAL, role "
    "INTEGER);"
    "CREATE TEMP TABLE blamed (id INTEGER PRIMARY KEY, api TEXT);"
    "CREATE TEMP TRIGGER mark_layer AFTER UPDATE OF error ON ops BEGIN UPDATE layers "
    "SET (op, error, role) = (new.name, new.error, new.role) WHERE id = new.layer AND role != new.role; END";

enum {
    INSERT_UNIT,
    INSERT_OP,
    INSERT_LAYER,
    INSERT_BLAMED,
    MARK_SUSPECT,
    MARK_BLAMED,
    CLEAR_OPS,
    CLEAR_LAYERS,
    STATEMENT_COUNT
};

static const char *const statements[STATEMENT_COUNT] = {
    [INSERT_UNIT] = "INSERT INTO units VALUES (?, ?, ?)",
    [INSERT_OP] = "INSERT INTO ops VALUES (?, ?, ?, ?, ?, ?, ?)",
    [INSERT_LAYER] = "INSERT INTO layers VALUES (?, ?, ?, ?, ?, ?, ?)",
    [INSERT_BLAMED] = "INSERT INTO blamed VALUES (?, ?)",
    [MARK_SUSPECT] = ("UPDATE ops SET role = ?, error = max(coalesce(error, 0), ?) "
                      "WHERE id = ? + (SELECT id << 32 FROM units WHERE step = ? AND rank = ?)"),
    [MARK_BLAMED] = ("UPDATE ops SET role = ?1, error = coalesce(error, 0) WHERE id IN (SELECT id FROM blamed "
                     "WHERE api IN (SELECT api FROM blamed CROSS JOIN ops USING (id) WHERE role = ?1))"),
    [CLEAR_OPS] = "UPDATE ops SET role = ? WHERE role = ?",
    [CLEAR_LAYERS] = "UPDATE layers SET role = ? WHERE role = ?",
};

struct survey_writer {
    pthread_mutex_t lock; /* Guards all the rest. */
    sqlite3 *db;
    sqlite3_stmt *statements[STATEMENT_COUNT];
    int64_t unit_count;
};

/* A row of the heat map: one direction through a numbered layer, through a module with none inside it, or through the
 * calls that lie between two of those. */
struct heat_layer {
    struct str key, name;
    bool backward;
    uint32_t worst; /* The call with the weightiest role, and then the largest error. */
};

struct layering {
    const struct judged_rank *rank;
    struct arena arena;
    VECTOR(struct heat_layer) layers;
    uint32_t *of_call;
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
    free(writer);
}

static struct str layer_path(const struct node *node)
{
    const struct node *module = node_module(node);
    const struct callee *callee = module ? module->call->callee : NULL;

    return !callee ? (struct str){0} : callee->layer_path.len ? callee->layer_path : callee->path;
}

/* The paths of the modules that have layers inside. */
static void find_containers(struct map *containers, const struct tree *tree)
{
    for (const struct node *node = tree->nodes; node < tree->nodes + tree->dump->call_count; node++) {
        struct str path = call_is_module(node->call) ? layer_path(node) : (struct str){0};

        for (bool added = true; added && path.len;) {
            str_pop_last(&path);
            map_put(containers, path, &added);
        }
    }
}

/* Only the pass over all ranks names causes. */
static enum survey_role role_of(struct outcome outcome)
{
    if (outcome.status == CALL_CLEAN || outcome.status == CALL_ACCEPTED)
        return ROLE_CLEAN;
    return outcome.status == CALL_UNMATCHED ? ROLE_UNPAIRED : ROLE_INHERITS;
}

static bool is_worse(struct outcome a, struct outcome b)
{
    return role_of(a) != role_of(b) ? role_of(a) > role_of(b) : a.error > b.error;
}

/* A backward module that is written in Python makes forward calls. Takes NULL. */
static bool goes_backward(const struct node *node)
{
    return node && (node->call->phase == PHASE_BACKWARD || node->call->phase == PHASE_GRADIENTS);
}

static void find_layers(struct layering *layering)
{
    const struct judged_rank *rank = layering->rank;
    const struct tree *tree = rank->tree;
    struct map containers, by_key;
    struct buffer key = {0};
    struct heat_layer before = {0}; /* The latest that is not between others. */

    map_init(&containers, &layering->arena, 0);
    map_init(&by_key, &layering->arena, 0);
    find_containers(&containers, tree);
    layering->of_call = ARENA_ARRAY(&layering->arena, uint32_t, tree->dump->call_count);
    for (uint32_t i = 0; i < tree->dump->call_count; i++) {
        struct str path = layer_path(&tree->nodes[i]);
        bool is_between = !path.len || map_find(&containers, path), added;
        /* The loss belongs to the forward pass, and the all_reduce of the gradients to the backward one. */
        bool backward = is_between ? before.backward
                                   : goes_backward(&tree->nodes[i]) || goes_backward(node_module(&tree->nodes[i]));

        key.len = 0;
        buffer_add(&key, is_between ? STR("after ") : STR(""));
        buffer_add_char(&key, backward ? '<' : '>');
        buffer_add(&key, is_between ? before.key : path);
        struct map_entry *entry = map_put_copy(&by_key, buffer_str(&key), &added);
        if (added) {
            if (is_between)
                path = arena_printf(&layering->arena, "(%.*s)", STR_ARG(path.len ? path : STR("top level")));
            entry->number = layering->layers.count;
            VECTOR_PUSH(layering->layers, (struct heat_layer){entry->key, path, backward, .worst = i});
        }
        struct heat_layer *layer = &layering->layers.items[entry->number];
        if (is_worse(judged_outcome(rank, i), judged_outcome(rank, layer->worst)))
            layer->worst = i;
        before = is_between ? before : *layer;
        layering->of_call[i] = (uint32_t)entry->number;
    }
    buffer_free(&key);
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

static bool write_unit(struct survey_writer *writer, const struct layering *layering, struct error *err)
{
    const struct judged_rank *rank = layering->rank;
    const struct call *calls = rank->tree->dump->calls;
    struct unit_id id = survey_unit_id(rank->id);
    /* Units are numbered in order of arrival, so that every row is an append. */
    int64_t number = writer->unit_count++, first_id = number << SURVEY_UNIT_SHIFT;
    struct buffer inputs = {0};
    bool ok = database_run(writer->statements[INSERT_UNIT], err, "iii", number, id.step, id.rank);

    for (uint32_t i = 0; ok && i < rank->tree->dump->call_count; i++) {
        const struct outcome outcome = judged_outcome(rank, i);

        list_inputs(&inputs, rank, judged_pair(rank, i));
        ok = database_run(writer->statements[INSERT_OP], err, "isddisi", first_id + i, calls[i].label,
                          error_of(rank->judgement->trace, judged_pair(rank, i), outcome.error), outcome.noise,
                          (int64_t)role_of(outcome), buffer_str(&inputs), first_id + layering->of_call[i]);
        if (ok && outcome.status == CALL_CAUSE && !rank->is_cleared)
            ok = database_run(writer->statements[INSERT_BLAMED], err, "is", first_id + i, call_api(&calls[i]));
    }
    for (uint32_t i = 0; ok && i < layering->layers.count; i++) {
        const struct heat_layer *layer = &layering->layers.items[i];
        const struct outcome outcome = judged_outcome(rank, layer->worst);

        ok =
            database_run(writer->statements[INSERT_LAYER], err, "issisdi", first_id + i, layer->key, layer->name,
                         (int64_t)layer->backward, calls[layer->worst].label, outcome.error, (int64_t)role_of(outcome));
    }
    buffer_free(&inputs);
    return ok;
}

static bool take_rank(void *context, const struct judged_rank *rank, struct error *err)
{
    struct survey_writer *writer = context;
    struct layering layering = {.rank = rank};

    find_layers(&layering);
    pthread_mutex_lock(&writer->lock);
    bool ok = write_unit(writer, &layering, err);
    pthread_mutex_unlock(&writer->lock);
    free(layering.layers.items);
    arena_free(&layering.arena);
    return ok;
}

struct diagnose_sink survey_writer_sink(struct survey_writer *writer)
{
    return (struct diagnose_sink){writer, take_rank};
}

bool survey_writer_finish(struct survey_writer *writer, const struct diagnosis *diagnosis, struct error *err)
{
    char commit[64];
    bool ok = true;

    for (size_t i = 0; ok && i < diagnosis->suspect_count; i++) {
        const struct diagnosed_suspect *suspect = &diagnosis->suspects[i];
        struct unit_id id = survey_unit_id(suspect->unit);

        ok = database_run(writer->statements[MARK_SUSPECT], err, "idiii", (int64_t)ROLE_CAUSE, (double)suspect->error,
                          (int64_t)suspect->position, id.step, id.rank);
    }
    /* Without a cause, no call inherits from one. */
    for (size_t i = CLEAR_OPS; ok && !diagnosis->suspect_count && i <= CLEAR_LAYERS; i++)
        ok = database_run(writer->statements[i], err, "ii", (int64_t)ROLE_CLEAN, (int64_t)ROLE_INHERITS);
    snprintf(commit, sizeof commit, "PRAGMA user_version = %d; COMMIT", SURVEY_VERSION);
    return ok && database_run(writer->statements[MARK_BLAMED], err, "i", (int64_t)ROLE_CAUSE) &&
           database_execute(writer->db, commit, err);
}

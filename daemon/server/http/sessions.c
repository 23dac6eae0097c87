#include "server/http/sessions.h"

#include <nettle/base16.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/column.h"
#include "jobs/log.h"
#include "jobs/schema.h"

static void hash(struct str text, uint8_t digest[SECRET_BYTES])
{
    struct sha256_ctx state;

    sha256_init(&state);
    sha256_update(&state, text.len, (const uint8_t *)(text.data ? text.data : ""));
    sha256_digest(&state, SECRET_BYTES, digest);
}

static void to_hex(const uint8_t bytes[SECRET_BYTES], char text[SECRET_TEXT_SIZE])
{
    base16_encode_update(text, SECRET_BYTES, bytes);
    text[SECRET_TEXT_SIZE - 1] = '\0';
}

static void session_free(struct web_session *session)
{
    identity_release(session->identity);
    message_free(session->environment);
    free(session);
}

struct session_loader {
    struct web_sessions *sessions;
    void (*loaded)(struct web_sessions *sessions);
    VECTOR(struct web_session *) found;
    unsigned port;
};

static bool read_tokens(sqlite3 *db, void *context, struct error *err)
{
    static const char sql[] = "SELECT key, identity, environment, expires_ms, port FROM tokens ORDER BY rowid";
    struct session_loader *loading = context;
    sqlite3_stmt *rows = NULL;

    if (sqlite3_prepare_v2(db, "SELECT port FROM listener", -1, &rows, NULL) != SQLITE_OK)
        return schema_error(db, err);
    loading->port = sqlite3_step(rows) == SQLITE_ROW ? (unsigned)sqlite3_column_int(rows, 0) : 0;
    sqlite3_finalize(rows);
    if (sqlite3_prepare_v2(db, sql, -1, &rows, NULL) != SQLITE_OK)
        return schema_error(db, err);
    while (sqlite3_step(rows) == SQLITE_ROW) {
        struct web_session *session = xcalloc(1, sizeof *session);
        struct str key = column_str(rows, 0);

        session->identity = identity_unpack(column_str(rows, 1));
        session->environment = message_unpack(&drift__environment__descriptor, column_str(rows, 2));
        session->expires_ms = sqlite3_column_int64(rows, 3);
        if (key.len != SECRET_BYTES || !session->identity || !session->environment) {
            session_free(session);
            continue;
        }
        memcpy(session->key, key.data, SECRET_BYTES);
        VECTOR_PUSH(loading->found, session);
        loading->port = (unsigned)sqlite3_column_int(rows, 4);
    }
    sqlite3_finalize(rows);
    return true;
}

static void on_tokens_read(void *context, const struct store_answer *answer)
{
    struct session_loader *loading = context;
    struct web_sessions *sessions = loading->sessions;

    if (answer->problem)
        log_line("cannot read the dashboard's tokens: %s", answer->problem);
    for (size_t i = 0; i < loading->found.count; i++)
        TAILQ_INSERT_TAIL(&sessions->all, loading->found.items[i], link);
    sessions->port = loading->port;
    loading->loaded(sessions);
    free(loading->found.items);
    free(loading);
}

void sessions_init(struct web_sessions *sessions, struct store *store, void (*loaded)(struct web_sessions *sessions))
{
    struct session_loader *loading = xmalloc(sizeof *loading);

    *sessions = (struct web_sessions){.store = store};
    TAILQ_INIT(&sessions->all);
    *loading = (struct session_loader){.sessions = sessions, .loaded = loaded};
    store_run(store, false, read_tokens, on_tokens_read, loading);
}

void sessions_fini(struct web_sessions *sessions)
{
    for (struct web_session *next, *session = TAILQ_FIRST(&sessions->all); session; session = next) {
        next = TAILQ_NEXT(session, link);
        session_free(session);
    }
}

static bool write_port(sqlite3 *db, void *sql, struct error *err)
{
    return schema_execute(db, sql, err);
}

static void on_port_written(void *sql, const struct store_answer *answer)
{
    if (answer->problem)
        log_line("cannot remember the dashboard's port: %s", answer->problem);
    free(sql);
}

void sessions_set_port(struct web_sessions *sessions, unsigned port)
{
    sessions->port = port;
    store_run(sessions->store, true, write_port, on_port_written,
              xasprintf("INSERT OR REPLACE INTO listener VALUES (1, %u)", port));
}

/* A row to write or, without an identity, to delete. */
struct change {
    uint8_t key[SECRET_BYTES];
    struct buffer identity, environment;
    int64_t expires_ms;
    unsigned port;
    store_callback *stored;
    void *context;
};

static bool write_change(sqlite3 *db, void *context, struct error *err)
{
    const struct change *change = context;
    const char *sql = change->identity.len ? "INSERT OR REPLACE INTO tokens VALUES (?, ?, ?, ?, ?)"
                                           : "DELETE FROM tokens WHERE key = ?";
    sqlite3_stmt *statement = NULL;

    if (sqlite3_prepare_v2(db, sql, -1, &statement, NULL) != SQLITE_OK)
        return schema_error(db, err);
    sqlite3_bind_blob(statement, 1, change->key, SECRET_BYTES, SQLITE_STATIC);
    if (change->identity.len) {
        sqlite3_bind_blob(statement, 2, change->identity.data, (int)change->identity.len, SQLITE_STATIC);
        sqlite3_bind_blob(statement, 3, change->environment.data, (int)change->environment.len, SQLITE_STATIC);
        sqlite3_bind_int64(statement, 4, change->expires_ms);
        sqlite3_bind_int64(statement, 5, change->port);
    }
    bool ok = sqlite3_step(statement) == SQLITE_DONE || schema_error(db, err);
    sqlite3_finalize(statement);
    return ok;
}

static void on_change_written(void *context, const struct store_answer *answer)
{
    struct change *change = context;

    if (change->stored)
        change->stored(change->context, answer);
    else if (answer->problem)
        log_line("cannot forget a token: %s", answer->problem);
    buffer_free(&change->identity);
    buffer_free(&change->environment);
    free(change);
}

static struct change *change_of(const struct web_session *session)
{
    struct change *change = xcalloc(1, sizeof *change);

    memcpy(change->key, session->key, SECRET_BYTES);
    return change;
}

void sessions_remove(struct web_sessions *sessions, struct web_session *session)
{
    if (!session->is_link)
        store_run(sessions->store, true, write_change, on_change_written, change_of(session));
    TAILQ_REMOVE(&sessions->all, session, link);
    session_free(session);
}

static void make_room(struct web_sessions *sessions, uid_t uid)
{
    struct web_session *session, *oldest = NULL;
    size_t count = 0;

    TAILQ_FOREACH (session, &sessions->all, link) {
        if (session->identity->uid == uid && count++ == 0)
            oldest = session;
    }
    if (count > USER_SESSIONS_MAX)
        sessions_remove(sessions, oldest);
}

void sessions_add(struct web_sessions *sessions, struct web_session model, char secret[SECRET_TEXT_SIZE],
                  store_callback *stored, void *context)
{
    struct web_session *session = xmalloc(sizeof *session);
    uint8_t random[SECRET_BYTES];

    if (uv_random(NULL, NULL, random, sizeof random, 0, NULL) != 0)
        abort(); /* Linux always has randomness to give, and a guessable secret must never go out. */
    to_hex(random, secret);
    *session = model;
    session->identity = identity_retain(model.identity);
    session->environment = message_clone(&model.environment->base);
    hash(str_from(secret), session->key);
    TAILQ_INSERT_TAIL(&sessions->all, session, link);

    if (session->is_link) {
        stored(context, &(struct store_answer){0});
    } else {
        struct change *change = change_of(session);

        identity_pack(&change->identity, session->identity);
        message_pack(&change->environment, &session->environment->base);
        change->expires_ms = session->expires_ms;
        change->port = sessions->port;
        change->stored = stored;
        change->context = context;
        store_run(sessions->store, true, write_change, on_change_written, change);
    }
    make_room(sessions, session->identity->uid);
}

static bool has_expired(const struct web_session *session)
{
    return session->expires_ms <= clock_ms(CLOCK_REALTIME);
}

void sessions_expire(struct web_sessions *sessions, bool all)
{
    for (struct web_session *next, *session = TAILQ_FIRST(&sessions->all); session; session = next) {
        next = TAILQ_NEXT(session, link);
        if (all || has_expired(session))
            sessions_remove(sessions, session);
    }
}

struct web_session *sessions_find_key(const struct web_sessions *sessions, const uint8_t key[SECRET_BYTES])
{
    struct web_session *session;

    TAILQ_FOREACH (session, &sessions->all, link) {
        if (memeql_sec(session->key, key, SECRET_BYTES))
            return has_expired(session) ? NULL : session;
    }
    return NULL;
}

struct web_session *sessions_find(const struct web_sessions *sessions, struct str secret, bool is_link)
{
    uint8_t key[SECRET_BYTES];

    hash(secret, key);
    struct web_session *session = sessions_find_key(sessions, key);
    return session && session->is_link == is_link ? session : NULL;
}

bool sessions_prove(const struct web_sessions *sessions, struct str id, struct str challenge,
                    char proof[SECRET_TEXT_SIZE])
{
    const struct web_session *session;
    uint8_t digest[SECRET_BYTES];
    struct hmac_sha256_ctx state;

    TAILQ_FOREACH (session, &sessions->all, link) {
        hash((struct str){(const char *)session->key, SECRET_BYTES}, digest);
        to_hex(digest, proof);
        if (!str_equal(id, str_from(proof)) || has_expired(session))
            continue;
        hmac_sha256_set_key(&state, SECRET_BYTES, session->key);
        hmac_sha256_update(&state, challenge.len, (const uint8_t *)(challenge.data ? challenge.data : ""));
        hmac_sha256_digest(&state, SECRET_BYTES, digest);
        to_hex(digest, proof);
        return true;
    }
    return false;
}

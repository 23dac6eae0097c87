/* sessions.h - who holds which link or token.
 *
 * Only a secret's hash is kept. Tokens are in jobs.db too, so that an open page outlives a restart; links are not.
 * Loop thread only.
 */
#pragma once

#include <sys/queue.h>

#include "jobs/identity.h"
#include "jobs/store.h"

enum { SECRET_BYTES = 32, SECRET_TEXT_SIZE = 2 * SECRET_BYTES + 1 };
enum { USER_SESSIONS_MAX = 256, SESSION_ENVIRONMENT_MAX = 64 << 10 };

struct web_session {
    TAILQ_ENTRY(web_session) link;
    uint8_t key[SECRET_BYTES];
    bool is_link; /* Good only to be traded for a token, once. */
    int64_t expires_ms;
    struct identity *identity;
    Drift__Environment *environment; /* Of the command that asked for it: the default for its jobs. */
};

struct web_sessions {
    struct store *store;
    TAILQ_HEAD(, web_session) all; /* Oldest first. */
    unsigned port;                 /* Where the daemon last listened, and gave the tokens out; or 0. */
};

/* `loaded` is called once the stored tokens are back, and before the callback of any later call on the store. */
void sessions_init(struct web_sessions *sessions, struct store *store, void (*loaded)(struct web_sessions *sessions));
void sessions_fini(struct web_sessions *sessions);
/* It is stored, since bookmarks outlive tokens. */
void sessions_set_port(struct web_sessions *sessions, unsigned port);

/* Fills `secret`. A user's oldest session makes room for the newest. `stored` is called when it would survive a crash.
 */
void sessions_add(struct web_sessions *sessions, struct web_session model, char secret[SECRET_TEXT_SIZE],
                  store_callback *stored, void *context);
void sessions_remove(struct web_sessions *sessions, struct web_session *session);
/* Removes those that have expired, or all. */
void sessions_expire(struct web_sessions *sessions, bool all);

/* These give NULL if there is none, or it has expired. It lasts until the loop next turns. */
struct web_session *sessions_find(const struct web_sessions *sessions, struct str secret, bool is_link);
struct web_session *sessions_find_key(const struct web_sessions *sessions, const uint8_t key[SECRET_BYTES]);

/* Shows a page that this daemon knows its token, without either sending it: for the token whose hash has the hash
 * `id`, the HMAC of `challenge`. Both in hex. False if there is no such token. */
bool sessions_prove(const struct web_sessions *sessions, struct str id, struct str challenge,
                    char proof[SECRET_TEXT_SIZE]);

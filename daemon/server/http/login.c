#include "server/http/login.h"

#include <stdlib.h>

#include "base/clock.h"
#include "server/http/front_end.h"
#include "server/http/http.h"

struct login {
    struct caller *caller;
    uint64_t request_id;
    Drift__Login *asked;
    int64_t expires_ms;
    char secret[SECRET_TEXT_SIZE];
};

static void end_login(struct login *login, Drift__ErrorCode code, const char *problem)
{
    const struct http *http = login->caller->server->http;
    Drift__Access access = DRIFT__ACCESS__INIT;

    if (problem) {
        caller_refuse(login->caller, login->request_id, code, problem);
    } else {
        access.url = http_url(http);
        access.secret = login->secret;
        access.expires_ms = login->expires_ms;
        caller_answer(login->caller, login->request_id, DRIFT__RESPONSE__ANSWER_ACCESS, &access.base);
        free(access.url);
    }
    caller_end_call(login->caller);
    message_free(login->asked);
    free(login);
}

static void on_login_stored(void *login, const struct store_answer *answer)
{
    end_login(login, DRIFT__ERROR_CODE__ERROR_CODE_STORAGE, answer->problem);
}

static void grant(void *context, const struct store_answer *answer)
{
    struct login *login = context;
    struct server *server = login->caller->server;
    unsigned seconds = login->asked->link ? server->config->http_link_seconds : server->config->http_token_seconds;
    struct web_session session = {.is_link = login->asked->link,
                                  .expires_ms = clock_ms(CLOCK_REALTIME) + seconds * INT64_C(1000),
                                  .identity = login->caller->identity,
                                  .environment = login->asked->environment};
    struct error err;

    (void)answer;
    login->expires_ms = session.expires_ms;
    if (http_listen(server->http, &err))
        sessions_add(&server->http->sessions, session, login->secret, on_login_stored, login);
    else
        end_login(login, DRIFT__ERROR_CODE__ERROR_CODE_UNSUPPORTED, err.text);
}

static bool do_nothing(sqlite3 *db, void *context, struct error *err)
{
    (void)db, (void)context, (void)err;
    return true;
}

void handle_login(struct caller *caller, const Drift__Request *request)
{
    const Drift__Environment *environment = request->login->environment;

    if (!environment || !str_starts_with(bytes_str(environment->working_dir), STR("/")) ||
        protobuf_c_message_get_packed_size(&environment->base) > SESSION_ENVIRONMENT_MAX) {
        struct error err;

        error_set(&err, "the environment needs an absolute working_dir, and may have at most %d bytes",
                  SESSION_ENVIRONMENT_MAX);
        caller_refuse(caller, request->id, DRIFT__ERROR_CODE__ERROR_CODE_INVALID, err.text);
        return;
    }
    struct login *login = xmalloc(sizeof *login);
    *login = (struct login){caller, request->id, .asked = message_clone(&request->login->base)};
    caller_begin_call(caller);
    /* The store answers in order, so the tokens of the last run, and their port, are known by then. */
    store_run(caller->server->store, false, do_nothing, grant, login);
}

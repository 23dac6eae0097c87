/* drift dashboard and drift token: each trades the socket's proof of identity for a secret that HTTP takes. */
#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json_text.h"
#include "client/format.h"
#include "client/job_command.h"
#include "client/output.h"
#include "proto/json.h"

static Drift__Response *log_in(struct session *session, bool link, struct error *err)
{
    Drift__Environment environment = DRIFT__ENVIRONMENT__INIT;
    Drift__Request request = DRIFT__REQUEST__INIT;
    Drift__Login login = DRIFT__LOGIN__INIT;
    struct arena arena = {0};
    const char *home = getenv("HOME");

    login.link = link;
    login.environment = &environment;
    environment.histories_dir = describe_histories_dir(&arena);
    environment.home_dir = bytes_from(home ? home : "");
    request.call_case = DRIFT__REQUEST__CALL_LOGIN;
    request.login = &login;
    Drift__Response *response = describe_environment(&environment, &arena, err)
                                    ? session_call(session, &request, DRIFT__RESPONSE__ANSWER_ACCESS, err)
                                    : NULL;
    arena_free(&arena);
    return response;
}

static bool add_file(struct buffer *place, const char *name, struct error *err)
{
    uint64_t size;
    int fd = file_open(name, &size, err);

    if (fd < 0)
        return false;
    close(fd);
    char *path = realpath(name, NULL);
    if (!path)
        return error_errno(err, "%s", name);
    buffer_add(place, STR("file?path="));
    for (const unsigned char *at = (unsigned char *)path; *at; at++)
        buffer_printf(place, isalnum(*at) || strchr("/._-", *at) ? "%c" : "%%%02X", *at);
    buffer_add_char(place, '&');
    free(path);
    return true;
}

/* The page's address for a job or a file, ready for one more parameter. */
static bool find_place(struct buffer *place, const char *operand, struct session *session, struct error *err)
{
    uint64_t id;

    if (operand && !str_to_u64(str_from(operand), &id))
        return add_file(place, operand, err);
    buffer_printf(place, "jobs%s%s?", operand ? "/" : "", operand ? operand : "");
    Drift__Response *job = operand ? session_ask_about(session, DRIFT__REQUEST__CALL_STATUS, id, err) : NULL;
    bool ok = !operand || job;
    message_free(job);
    return ok;
}

static char *tunnel_command(const char *url)
{
    const char *authority = url + strlen("http://"), *port = strrchr(url, ':');
    const struct passwd *user = getpwuid(getuid());
    char host[256] = "";

    gethostname(host, sizeof host - 1);
    return xasprintf("ssh -N -L %s:%s %s%s%s", port ? port + 1 : "", authority, user ? user->pw_name : "",
                     user ? "@" : "", host);
}

static void print_link(const Drift__Access *access, const char *place)
{
    char *link = xasprintf("%s/#/%scode=%s", access->url, place, access->secret), *tunnel = tunnel_command(access->url);
    long long minutes = (access->expires_ms - clock_ms(CLOCK_REALTIME) + 59999) / 60000;

    if (output_is_json()) {
        output_json(json_pack("{ss ss so sI}", "link", link, "url", access->url, "tunnel", json_text(str_from(tunnel)),
                              "expires_ms", (json_int_t)access->expires_ms));
    } else {
        say_line(TONE_PLAIN, "Open this link within %lld minute%s. It works once.", minutes, plural((uint64_t)minutes));
        say_line(TONE_BOLD, "  %s", link);
        say_line(TONE_PLAIN, "If your browser is on another machine, run this there first:");
        say_line(TONE_PLAIN, "  %s", tunnel);
    }
    free(link);
    free(tunnel);
}

static int run_dashboard(const struct command *command, const struct arguments *arguments, struct session *session)
{
    const char *operand = arguments->operands.count ? arguments->operands.items[0] : NULL;
    struct buffer place = {0};
    struct error err;
    Drift__Response *response = find_place(&place, operand, session, &err) ? log_in(session, true, &err) : NULL;

    (void)command;
    if (response)
        print_link(response->access, buffer_cstr(&place));
    message_free(response);
    buffer_free(&place);
    return response ? EXIT_OK : output_failure(EXIT_FAILED, &err);
}

static int run_token(const struct command *command, const struct arguments *arguments, struct session *session)
{
    struct error err;
    Drift__Response *response = log_in(session, false, &err);

    (void)command, (void)arguments;
    if (!response)
        return output_failure(EXIT_FAILED, &err);
    const Drift__Access *access = response->access;
    if (output_is_json()) {
        output_json(json_pack("{ss ss sI}", "token", access->secret, "url", access->url, "expires_ms",
                              (json_int_t)access->expires_ms));
    } else {
        say_line(TONE_PLAIN, "%s", access->secret);
        notice("the token is for %s/api/v1/, until %s", access->url, TIME_TEXT(access->expires_ms));
    }
    message_free(response);
    return EXIT_OK;
}

const struct command dashboard_command = {
    .name = "dashboard",
    .synopsis = "[JOB | FILE]",
    .purpose = "Print a link to your jobs and their results in the browser",
    .examples = "  drift dashboard\n"
                "  drift dashboard 12\n"
                "  drift dashboard output/compare_20260101120000.vis.db\n",
    .operand = "a job's id, a vis.db or a table from compare",
    .operand_is_optional = true,
    .run = run_dashboard,
};

const struct command token_command = {
    .name = "token",
    .synopsis = "",
    .purpose = "Print a bearer token for the HTTP API",
    .examples = "  drift token\n"
                "  drift token --json\n",
    .run = run_token,
};

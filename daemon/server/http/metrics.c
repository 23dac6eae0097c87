#include "server/http/metrics.h"

#include <inttypes.h>

static void declare(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP drift_%s %s\n# TYPE drift_%s %s\n", name, help, name, type);
}

static void gauge(struct buffer *out, const char *name, const char *help, int64_t value)
{
    declare(out, name, "gauge", help);
    buffer_printf(out, "drift_%s %" PRId64 "\n", name, value);
}

void metrics_write(struct buffer *out, const struct http *http)
{
    const struct server *server = http->server;
    const struct account *account;
    unsigned queued = 0, running = 0, waiting = 0, threads = 0;

    LIST_FOREACH (account, &server->queue.scheduler.accounts, link) {
        queued += account->counts[PHASE_QUEUED];
        running += account->counts[PHASE_WORKING];
        waiting += account->counts[PHASE_WAITING] + account->counts[PHASE_RESUMING];
        threads += account->threads;
    }
    declare(out, "build_info", "gauge", "The version of driftd.");
    buffer_add(out, STR("drift_build_info{version=\"" DRIFT_VERSION "\"} 1\n"));
    gauge(out, "start_time_seconds", "When the daemon started, since the epoch.", server->started_ms / 1000);
    declare(out, "jobs", "gauge", "Unfinished jobs.");
    buffer_printf(out, "drift_jobs{state=\"queued\"} %u\ndrift_jobs{state=\"running\"} %u\n", queued, running);
    buffer_printf(out, "drift_jobs{state=\"waiting\"} %u\n", waiting);
    gauge(out, "threads", "The threads that jobs share.", server->config->limits.threads);
    gauge(out, "threads_in_use", "Those of them that jobs have now.", threads);
    gauge(out, "connections", "Clients on the socket, and HTTP requests under way.", server->connection_count);
    gauge(out, "readers", "Processes that read results for the dashboard.", http->readers.count);
    declare(out, "http_responses_total", "counter", "HTTP answers, by the class of their status.");
    for (int digit = 2; digit < STATUS_CLASSES; digit++)
        buffer_printf(out, "drift_http_responses_total{code=\"%dxx\"} %" PRIu64 "\n", digit, http->answers[digit]);
}

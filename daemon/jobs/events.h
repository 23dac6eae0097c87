/* events.h - telling subscribers about jobs.
 *
 * No event is ever queued. A watch remembers how much of its job the subscriber has seen, and sends the
 * difference whenever the channel has room. So a slow subscriber gets fewer events and costs no more memory.
 * Loop thread only.
 */
#pragma once

#include "jobs/channel.h"
#include "jobs/job.h"

/* A subscriber that is this many jobs behind is disconnected, since its watches keep them in memory. */
enum { SUBSCRIBER_ENDED_JOBS_MAX = 256 };

struct subscriber {
    struct channel *channel;
    TAILQ_HEAD(, watch) watches;
    size_t watch_count, ended_count;
};

void subscriber_init(struct subscriber *subscriber, struct channel *channel);
/* Drops its watches. */
void subscriber_fini(struct subscriber *subscriber);

/* Sends the job as it is now, then its changes until it ends. The events carry `request_id`. */
void subscriber_watch(struct subscriber *subscriber, struct job *job, uint64_t request_id);
/* The one event of a job that has ended and is no longer in memory. */
void subscriber_send_record(struct subscriber *subscriber, Drift__Job *record, uint64_t request_id);
/* For when the channel has room again. */
void subscriber_catch_up(struct subscriber *subscriber);

/* After any change to a job. The caller holds a reference to it. */
void events_announce(struct job *job);

/* channel.h - frames over a libuv pipe, to a client or a runner. Loop thread only. */
#pragma once

#include <uv.h>

#include "proto/frame.h"

struct frame_channel;

struct channel_handlers {
    void (*frame)(struct frame_channel *channel, struct str frame);
    /* Nothing more will arrive. `problem` is NULL if the peer has simply gone. */
    void (*ended)(struct frame_channel *channel, const char *problem);
    /* Optional: it was congested and is no longer. */
    void (*drained)(struct frame_channel *channel);
    /* The memory may now be freed. */
    void (*closed)(struct frame_channel *channel);
};

struct frame_channel {
    uv_pipe_t pipe;
    const struct channel_handlers *handlers;
    struct frame_reader reader;
    struct buffer outbox; /* Put, but not yet flushed. */
    size_t unsent;        /* Flushed, but not yet written. */
    bool reading, held, ended;
};

void channel_init(struct frame_channel *channel, uv_loop_t *loop, size_t frame_limit,
                  const struct channel_handlers *handlers);
/* A channel starts held. While it is held or congested it delivers no frame and reads nothing, so a peer
 * that never reads costs bounded memory. Releasing it may deliver frames at once. */
void channel_hold(struct frame_channel *channel, bool held);

/* These do nothing once the channel is closed. Frames that are put go out together at the next flush or send. */
void channel_send(struct frame_channel *channel, const ProtobufCMessage *message);
void channel_put(struct frame_channel *channel, const ProtobufCMessage *message);
void channel_flush(struct frame_channel *channel);
/* The peer is not keeping up, or is gone: send only what cannot wait. */
bool channel_is_congested(const struct frame_channel *channel);
/* The memory that waits for the peer, in either direction. */
size_t channel_buffered_bytes(const struct frame_channel *channel);

/* Closing twice is harmless. */
void channel_close(struct frame_channel *channel);
bool channel_is_closed(const struct frame_channel *channel);

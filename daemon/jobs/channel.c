#include "jobs/channel.h"

#include <stdlib.h>

#include "base/alloc.h"

enum { UNSENT_MAX = 64 << 10, READ_SIZE = 64 << 10 };

struct outgoing {
    uv_write_t request;
    struct buffer frame;
};

static void deliver(struct frame_channel *channel);

void channel_init(struct frame_channel *channel, uv_loop_t *loop, size_t frame_limit,
                  const struct channel_handlers *handlers)
{
    *channel = (struct frame_channel){.handlers = handlers, .reader.limit = frame_limit, .held = true};
    uv_pipe_init(loop, &channel->pipe, 0);
    channel->pipe.data = channel;
}

bool channel_is_closed(const struct frame_channel *channel)
{
    return uv_is_closing((const uv_handle_t *)&channel->pipe);
}

bool channel_is_congested(const struct frame_channel *channel)
{
    return channel->unsent + channel->outbox.len > UNSENT_MAX || channel_is_closed(channel);
}

size_t channel_buffered_bytes(const struct frame_channel *channel)
{
    return channel->unsent + channel->reader.received.capacity;
}

static void end(struct frame_channel *channel, const char *problem)
{
    if (channel->ended || channel_is_closed(channel))
        return;
    channel->ended = true;
    uv_read_stop((uv_stream_t *)&channel->pipe);
    channel->handlers->ended(channel, problem);
}

/* One buffer serves every channel, since each read is copied out before the next. */
static void lend_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    static char bytes[READ_SIZE];

    (void)handle;
    *buffer = uv_buf_init(bytes, (unsigned)MIN(suggested, sizeof bytes));
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer)
{
    struct frame_channel *channel = stream->data;

    if (count < 0) {
        end(channel, NULL);
        return;
    }
    frame_reader_add(&channel->reader, (struct str){buffer->base, (size_t)count});
    deliver(channel);
}

static bool wants_frames(const struct frame_channel *channel)
{
    return !channel->held && !channel->ended && !channel_is_congested(channel);
}

static void deliver(struct frame_channel *channel)
{
    enum frame_status status = FRAME_READY;
    struct error err;
    struct str frame;

    while (status == FRAME_READY && wants_frames(channel)) {
        status = frame_reader_next(&channel->reader, &frame, &err);
        if (status == FRAME_READY)
            channel->handlers->frame(channel, frame);
    }
    if (status == FRAME_INCOMPLETE && channel->reader.taken == channel->reader.received.len)
        frame_reader_free(&channel->reader); /* An idle channel holds no buffer. */
    if (status == FRAME_OVERSIZED)
        end(channel, err.text);
    if (channel_is_closed(channel) || channel->reading == wants_frames(channel))
        return;
    channel->reading = !channel->reading;
    if (!channel->reading)
        uv_read_stop((uv_stream_t *)&channel->pipe);
    else if (uv_read_start((uv_stream_t *)&channel->pipe, lend_buffer, on_read) != 0)
        end(channel, NULL);
}

void channel_hold(struct frame_channel *channel, bool held)
{
    bool released = channel->held && !held;

    channel->held = held;
    if (released)
        deliver(channel);
}

static void outgoing_free(struct outgoing *outgoing)
{
    buffer_free(&outgoing->frame);
    free(outgoing);
}

static void on_written(uv_write_t *request, int status)
{
    struct outgoing *outgoing = CONTAINER_OF(request, struct outgoing, request);
    struct frame_channel *channel = request->handle->data;
    bool was_congested = channel_is_congested(channel);

    channel->unsent -= outgoing->frame.len;
    outgoing_free(outgoing);
    /* A failure ends nothing: what the peer sent before it left must still be read, and reading finds the end. */
    (void)status;
    if (was_congested && !channel_is_congested(channel)) {
        deliver(channel);
        if (channel->handlers->drained)
            channel->handlers->drained(channel);
    }
}

void channel_put(struct frame_channel *channel, const ProtobufCMessage *message)
{
    if (!channel_is_closed(channel))
        frame_pack(&channel->outbox, message);
}

void channel_flush(struct frame_channel *channel)
{
    if (!channel->outbox.len || channel_is_closed(channel))
        return;
    struct outgoing *outgoing = xcalloc(1, sizeof *outgoing);
    uv_buf_t bytes = {.base = channel->outbox.data, .len = channel->outbox.len};

    outgoing->frame = channel->outbox;
    channel->outbox = (struct buffer){0};
    if (uv_write(&outgoing->request, (uv_stream_t *)&channel->pipe, &bytes, 1, on_written) == 0)
        channel->unsent += bytes.len;
    else
        outgoing_free(outgoing);
}

void channel_send(struct frame_channel *channel, const ProtobufCMessage *message)
{
    channel_put(channel, message);
    channel_flush(channel);
}

static void on_closed(uv_handle_t *handle)
{
    struct frame_channel *channel = handle->data;

    frame_reader_free(&channel->reader);
    buffer_free(&channel->outbox);
    channel->handlers->closed(channel);
}

void channel_close(struct frame_channel *channel)
{
    if (!channel_is_closed(channel))
        uv_close((uv_handle_t *)&channel->pipe, on_closed);
}

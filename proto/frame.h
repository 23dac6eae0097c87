/* frame.h - messages on a stream: four big-endian bytes of length, then that many bytes. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/buffer.h"
#include "base/error.h"

enum {
    PROTOCOL_VERSION = 1,
    FRAME_REQUEST_MAX = 1 << 20,
    /* A result lists a file for each rank and step. */
    FRAME_REPORT_MAX = 64 << 20,
    FRAME_RESPONSE_MAX = 2 * FRAME_REPORT_MAX,
};

/* Cuts bytes, however they arrive, into frames. Start with all zeros and a limit. Memory follows the
 * bytes received, never the length that a frame claims. */
struct frame_reader {
    size_t limit;
    struct buffer received;
    size_t taken;
};

enum frame_status { FRAME_READY, FRAME_INCOMPLETE, FRAME_OVERSIZED };

void frame_reader_add(struct frame_reader *reader, struct str bytes);
/* The frame lasts until the next call on the reader. `err` is filled for FRAME_OVERSIZED. */
enum frame_status frame_reader_next(struct frame_reader *reader, struct str *frame, struct error *err);
void frame_reader_free(struct frame_reader *reader);

void frame_pack(struct buffer *out, const ProtobufCMessage *message);

/* For blocking sockets. Both fail with errno set, to ECONNRESET when the peer has gone. */
bool frame_send(int fd, const ProtobufCMessage *message);
/* Reads once, whatever is there. */
bool frame_reader_fill(struct frame_reader *reader, int fd);

/* Waits for the next frame, and returns it for message_free. NULL if the peer goes first, or sends something else. */
void *frame_receive(struct frame_reader *reader, int fd, const ProtobufCMessageDescriptor *type);

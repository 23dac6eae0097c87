#include "proto/frame.h"

#include <arpa/inet.h>
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/message.h"

enum { HEADER_SIZE = 4, READ_SIZE = 32 << 10 };

void frame_reader_add(struct frame_reader *reader, struct str bytes)
{
    struct buffer *received = &reader->received;

    if (reader->taken) {
        received->len -= reader->taken;
        memmove(received->data, received->data + reader->taken, received->len);
        reader->taken = 0;
    }
    buffer_add(received, bytes);
}

enum frame_status frame_reader_next(struct frame_reader *reader, struct str *frame, struct error *err)
{
    struct str rest = str_skip(buffer_str(&reader->received), reader->taken);
    uint32_t length;

    if (rest.len < HEADER_SIZE)
        return FRAME_INCOMPLETE;
    memcpy(&length, rest.data, HEADER_SIZE);
    length = ntohl(length);
    if (length > reader->limit) {
        error_set(err, "a frame of %u bytes is over the limit of %zu", length, reader->limit);
        return FRAME_OVERSIZED;
    }
    if (rest.len - HEADER_SIZE < length)
        return FRAME_INCOMPLETE;
    *frame = (struct str){rest.data + HEADER_SIZE, length};
    reader->taken += HEADER_SIZE + (size_t)length;
    return FRAME_READY;
}

void frame_reader_free(struct frame_reader *reader)
{
    buffer_free(&reader->received);
    *reader = (struct frame_reader){.limit = reader->limit};
}

void frame_pack(struct buffer *out, const ProtobufCMessage *message)
{
    size_t start = out->len;
    uint32_t length = 0;

    buffer_add_bytes(out, &length, HEADER_SIZE);
    message_pack(out, message);
    length = htonl((uint32_t)(out->len - start - HEADER_SIZE));
    memcpy(out->data + start, &length, HEADER_SIZE);
}

bool frame_send(int fd, const ProtobufCMessage *message)
{
    struct buffer frame = {0};
    int failure = 0;

    frame_pack(&frame, message);
    for (size_t done = 0; done < frame.len && !failure;) {
        ssize_t sent = send(fd, frame.data + done, frame.len - done, MSG_NOSIGNAL);

        if (sent >= 0)
            done += (size_t)sent;
        else if (errno != EINTR)
            failure = errno == EPIPE ? ECONNRESET : errno;
    }
    buffer_free(&frame);
    errno = failure;
    return !failure;
}

bool frame_reader_fill(struct frame_reader *reader, int fd)
{
    char bytes[READ_SIZE];
    ssize_t count;

    do
        count = read(fd, bytes, sizeof bytes);
    while (count < 0 && errno == EINTR);
    if (count == 0)
        errno = ECONNRESET;
    if (count > 0)
        frame_reader_add(reader, (struct str){bytes, (size_t)count});
    return count > 0;
}

void *frame_receive(struct frame_reader *reader, int fd, const ProtobufCMessageDescriptor *type)
{
    enum frame_status status;
    struct error ignored;
    struct str frame;

    while ((status = frame_reader_next(reader, &frame, &ignored)) == FRAME_INCOMPLETE) {
        if (!frame_reader_fill(reader, fd))
            return NULL;
    }
    return status == FRAME_READY ? message_unpack(type, frame) : NULL;
}

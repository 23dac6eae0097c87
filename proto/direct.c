#include "proto/direct.h"

#include <errno.h>

void *direct_receive(int fd, const ProtobufCMessageDescriptor *type)
{
    struct frame_reader reader = {.limit = FRAME_REPORT_MAX};
    enum frame_status status = FRAME_INCOMPLETE;
    struct error ignored;
    struct str frame;

    while (status == FRAME_INCOMPLETE && (frame_reader_fill(&reader, fd) || errno == EINTR))
        status = frame_reader_next(&reader, &frame, &ignored);
    void *message = status == FRAME_READY ? message_unpack(type, frame) : NULL;
    frame_reader_free(&reader);
    return message;
}

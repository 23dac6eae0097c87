#include "proto/direct.h"

void *direct_receive(int fd, const ProtobufCMessageDescriptor *type)
{
    struct frame_reader reader = {.limit = FRAME_REPORT_MAX};
    void *message = frame_receive(&reader, fd, type);

    frame_reader_free(&reader);
    return message;
}

/* result_reader.h - a runner that does no job, but answers the dashboard's questions about its user's result files. */
#pragma once

#include "proto/frame.h"
#include "proto/message.h"

/* The longest body of an answer. */
enum { READ_ANSWER_MAX = 16 << 20 };

/* Answers each Read from the daemon with a Report, until the socket closes. */
void result_reader_serve(const Drift__Assignment *assignment, struct frame_reader *frames);

/* command.h - what an echoed command says of the run that follows it. hccl_test's own output says none of this. */
#pragma once

#include "base/buffer.h"

/* Empty or 0 where the command does not tell. */
struct benchmark_command {
    struct str name, type, redop;
    int64_t ranks, ranks_per_node;
    bool is_call; /* It names the program itself, and not a log or a script that is called after it. */
};

/* For the lines between two runs, in order. Starts zeroed. */
struct command_reader {
    struct benchmark_command command; /* Its texts last until the next line. */
    struct buffer unfinished;         /* The lines so far that ended in a backslash. */
    struct buffer type, redop;
};

/* Takes any line. One that mentions no benchmark changes nothing. */
void command_reader_add(struct command_reader *reader, struct str line);
void command_reader_forget(struct command_reader *reader);
void command_reader_fini(struct command_reader *reader);

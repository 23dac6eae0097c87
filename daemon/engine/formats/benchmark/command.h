/* command.h - what a program's name, a file's name or an echoed command says of a benchmark's run. */
#pragma once

#include "base/buffer.h"

/* "allreduce" for ./build/all_reduce_perf. The name need not be a known one. */
struct str name_of_program(struct arena *arena, struct str program);
/* The longest known name in the last part of the path, or an empty one. */
struct str name_in_path(struct str path);

/* hccl_test's own output says none of this. Each is empty or 0 where the command does not tell. */
struct benchmark_command {
    struct str name, type, redop;
    int64_t ranks, ranks_per_node;
    bool is_call; /* It names the program itself, and not a log or a script that is called after it. */
};

/* For the lines between two runs, in order. Starts zeroed. */
struct command_reader {
    struct benchmark_command command; /* Its texts last until the next line. */
    struct buffer unfinished;         /* The lines so far that ended in a backslash. */
    struct arena texts;
};

/* Takes any line. One that mentions no benchmark changes nothing. */
void command_reader_add(struct command_reader *reader, struct str line);
void command_reader_forget(struct command_reader *reader);
void command_reader_fini(struct command_reader *reader);

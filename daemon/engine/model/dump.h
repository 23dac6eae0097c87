/* dump.h - what one rank did in one step: its calls, in order of execution.
 *
 * A dump never changes once it is loaded, so any thread may read it. Everything in it lives as long as its arena.
 */
#pragma once

#include "base/error.h"
#include "base/map.h"
#include "engine/model/call.h"

enum framework { FRAMEWORK_PYTORCH, FRAMEWORK_MINDSPORE, FRAMEWORK_MINDTORCH };

enum data_dir { DATA_DIR_EMPTY, DATA_DIR_NULL, DATA_DIR_SET }; /* Empty stands for absent too. */

struct dump {
    const struct format *format;
    const char *path, *folder; /* Of the file, as given. Tensors are in <folder>/dump_tensor_data. */
    struct str task, level;
    enum framework framework;
    enum data_dir data_dir;
    bool is_debug, has_dry_run;
    bool is_lone_process;              /* It was written outside any group of ranks. */
    bool has_md5;                      /* Some leaf has an md5 key. */
    enum checksum_kind checksum_kind;  /* None if every such key holds null. */
    const struct recording *recording; /* NULL unless it is one. */
    const struct call *calls;
    size_t call_count, callee_count, value_count, form_count;
    const struct checkpoint *checkpoint; /* NULL unless it is one. */
    struct map call_index, callees;      /* By label. */
};

/* Hears now and then how much of the file is read, from 0 to 1. */
struct read_progress {
    void (*report)(void *context, double fraction); /* May be NULL. */
    void *context;
    /* If it is set, it sees each call as soon as that is read. Once it says yes, loading stops and gives no dump. */
    bool (*has_seen_enough)(void *context, const struct dump *so_far, const struct call *call);
};

/* Asserts what every analysis relies on, and so what every format must give. Linear in the number of calls. */
void dump_assert_sound(const struct dump *dump);

/* Returns NULL if the dump has no such op. Constant time. */
const struct call *dump_find(const struct dump *dump, struct str name);

/* Fails, naming the files, if one has CRCs and the other XORs. */
bool dump_pair_check_checksums(const struct dump *target, const struct dump *golden, struct error *err);

enum dump_mode { MODE_STATISTICS, MODE_MD5, MODE_TENSOR, MODE_STRUCTURE };
/* Fails, naming the files, if a task cannot be compared or the two sides do not agree. Tensor dumps may have
 * checksums of different kinds, since that mode does not look at them. */
bool dump_pair_mode(const struct dump *target, const struct dump *golden, enum dump_mode *mode, struct error *err);

/* Exactly one side is PyTorch. */
bool dump_pair_crosses_frameworks(const struct dump *target, const struct dump *golden);

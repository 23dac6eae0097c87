/* survey_format.h - the file of a survey, as survey_writer.c writes it and survey.c reads it.
 *
 * It is a cache in SQLite, which only the version that wrote it reads. Every diagnosis writes one, so a rank's calls
 * are not rows but a few blobs of the structs below. A blob's id is its hash, so ranks and steps that make the same
 * calls share their outline.
 */
#pragma once

#include <stdint.h>

enum { SURVEY_VERSION = 2, SURVEY_BLOB_MAX = 250 << 20 };

/* A unit `is_sound` if no suspect comes in or before its step. `head` is as in struct judged_rank, or NULL. `causes`
 * has the calls that their own rank blames. The pass over all ranks marks those that count, and numbers the suspects.
 */
#define SURVEY_SCHEMA \
    "CREATE TABLE units (id INTEGER PRIMARY KEY, step INTEGER, rank INTEGER, head INTEGER, is_sound INTEGER," \
    " outline INTEGER, measures INTEGER, transfers INTEGER, layers INTEGER, loss REAL, golden_loss REAL," \
    " loss_error REAL, loss_noise REAL, gradient_error REAL, gradient_noise REAL, weight_error REAL," \
    " weight_noise REAL, UNIQUE (step, rank));" \
    "CREATE TABLE blobs (id INTEGER PRIMARY KEY, bytes BLOB);" \
    "CREATE TABLE causes (step INTEGER, rank INTEGER, position INTEGER, layer INTEGER, api TEXT, name TEXT," \
    " error REAL, floor REAL, is_marked INTEGER, suspect INTEGER, PRIMARY KEY (step, rank, position));"

/* In order of weight, so that the largest stands for a group of ops. */
enum survey_role { ROLE_UNPAIRED, ROLE_CLEAN, ROLE_INHERITS, ROLE_CAUSE, ROLE_COUNT };

/* The outline has one for each call, followed by its two names and its inputs. Calls are named by their positions. */
struct stored_call {
    uint32_t name_length, whole_length;
    uint32_t maker, forward; /* Of its result, and of a backward call. Or NO_INDEX. */
    uint32_t input_count;
};

/* Followed by its name. */
struct stored_input {
    uint32_t producer, name_length;
};

enum call_mark {
    MARK_EXCHANGES = 1, /* It sends or receives. */
    MARK_RECEIVED = 2,  /* Its error came from another rank. */
    MARK_BLAMED = 4,    /* Its inputs do not explain its error. */
    MARK_GRADIENTS = 8, /* It lists a module's gradients, which no call of the pass takes. */
};

struct stored_measure {
    float error, floor; /* NaN where nothing could be measured. */
    uint32_t layer;
    uint16_t role, marks;
};

/* As a struct comm_exchange. */
struct stored_transfer {
    uint64_t channel, role;
    uint32_t position;
    float sent;
};

/* Followed by its key, its name, and the name of its worst call. */
struct stored_layer {
    uint32_t key_length, name_length, op_length;
    float error;
    uint16_t role, backward;
};

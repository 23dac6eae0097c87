/* operand.h - one side of a line in tensor mode: the tensor that a dump's value stands for. */
#pragma once

#include "engine/pair/pairing.h"
#include "engine/tensor/tensor.h"

struct operand {
    struct tensor tensor; /* What to compare. */
    struct tensor *files; /* The open files behind it. */
    size_t file_count;
    struct arena arena;
};

/* Opens the value's file. The errno_value is
 * ENOENT if no file was saved or it is missing. Close the operand whether or not this succeeds. */
bool operand_open(struct operand *operand, const struct dump *dump, const struct value *value, struct error *err);
/* The same for a value and the `rest` of what the other run has fused it with. Their inputs are all one tensor. */
bool operand_open_parts(struct operand *operand, const struct dump *dump, const struct value *value,
                        const struct dumped_value *rest, struct error *err);
void operand_close(struct operand *operand);

/* Ascend's grouped ops leave garbage in the output rows past their last group. If `value`, which is open
 * in `operand`, is such an output and its op's group sizes were saved, those rows now read as zeros. */
void operand_clear_garbage_rows(struct operand *operand, const struct dump *dump, const struct value *value);

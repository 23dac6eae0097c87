/* operand.h - one side of a line in tensor mode: the tensor that a dump's value stands for. */
#pragma once

#include "engine/model/dump.h"
#include "engine/tensor/tensor.h"

struct operand {
    struct tensor tensor; /* What to compare. */
    struct tensor *files; /* The open files behind it. */
    size_t file_count;
    struct arena arena;
};

/* How many dumped values the tensor of `value` is made of, and each of them. Most stand only for themselves,
 * and the parts of a joined input are all one tensor. */
static inline size_t operand_part_count(const struct value *value)
{
    return value->form->part_count && value->place->section != SECTION_INPUT ? value->form->part_count : 1;
}

static inline const struct value *operand_part(const struct value *value, size_t index)
{
    return value->form->part_count ? value->form->parts[index] : value;
}

/* Fails if the value's data_name would lead out of dump_tensor_data. */
bool operand_check_name(const struct dump *dump, const struct value *value, struct error *err);

/* Opens the value's file in the dump's dump_tensor_data, and never a file elsewhere. The errno_value is
 * ENOENT if no file was saved or it is missing. Close the operand whether or not this succeeds. */
bool operand_open(struct operand *operand, const struct dump *dump, const struct value *value, struct error *err);
void operand_close(struct operand *operand);

/* Ascend's grouped ops leave garbage in the output rows past their last group. If `value`, which is open
 * in `operand`, is such an output and its op's group sizes were saved, those rows now read as zeros. */
void operand_clear_garbage_rows(struct operand *operand, const struct dump *dump, const struct value *value);

/* readers.h - the file formats behind tensor_open(). Errors do not name the file. */
#pragma once

#include "engine/tensor/tensor.h"

/* Where a format says that the elements are. tensor_open() checks the tensor against it. */
struct storage {
    uint64_t start, size; /* In the file, in bytes. */
    uint64_t offset;      /* Of the tensor's first element in the storage, in elements. */
};

/* Reads `tensor->fd`, and fills in the dtype, sizes, strides and flags. */
bool npy_read(struct tensor *tensor, uint64_t file_size, struct storage *storage, struct error *err);

/* Interprets the data.pkl of a .pt file. `key` names the storage's member and points into `pickle`. The
 * storage's size is what the pickle claims, and its start is 0. */
bool pickle_read(struct str pickle, struct tensor *tensor, struct storage *storage, struct str *key, struct error *err);

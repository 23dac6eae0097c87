/* npy.h - the header of a .npy file. Errors do not name the file. */
#pragma once

#include "engine/formats/tensor/pickled.h"

/* Reads the `file_size` bytes of `tensor->fd` from `at` on, and fills in the dtype, sizes, strides and flags. */
bool npy_read(struct tensor *tensor, uint64_t at, uint64_t file_size, struct storage *storage, struct error *err);

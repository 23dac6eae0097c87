/* tensor_file.h - opens a .pt or .npy file as a tensor. */
#pragma once

#include "engine/tensor/tensor.h"

/* Tells the format by the first bytes, and checks that every element lies inside the file. Nothing in
 * the file is ever executed. `path` must outlive the tensor. Errors name it, and have the errno_value
 * ENOENT if the file is missing. After a failure there is nothing to close, though closing is harmless. */
bool tensor_open(struct tensor *tensor, const char *path, struct error *err);

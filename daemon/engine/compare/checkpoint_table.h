/* checkpoint_table.h - the tensor table of two checkpoints: a row for each part of a tensor and its golden part. */
#pragma once

#include "engine/compare/compared_pair.h"

bool checkpoint_table_write(const struct compare_job *job, const struct open_unit *open, struct error *err);

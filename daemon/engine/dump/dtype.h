/* dtype.h - what the spellings of a dtype mean: "torch.bfloat16" in PyTorch, "BFloat16" in MindSpore. */
#pragma once

#include "base/str.h"

enum dtype_family { FAMILY_UNKNOWN, FAMILY_INTEGER, FAMILY_FLOAT, FAMILY_BOOL, FAMILY_COMPLEX };

struct dtype {
    struct str torch, mindspore;
    enum dtype_family family;
    unsigned bits;
};

/* NULL for a dtype that the two frameworks do not share, such as an 8-bit float. */
const struct dtype *dtype_find(struct str spelling);

/* Equal, or two spellings of one dtype. */
bool dtype_same(struct str a, struct str b);

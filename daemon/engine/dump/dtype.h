/* dtype.h - what the spellings of a dtype mean: "torch.bfloat16" in PyTorch, "BFloat16" in MindSpore. */
#pragma once

#include "base/str.h"

enum number_kind { NUMBERS_INTEGER, NUMBERS_FLOAT, NUMBERS_BOOL, NUMBERS_COMPLEX };

struct dtype_spelling {
    struct str torch, mindspore;
    enum number_kind kind;
    unsigned bits;
};

/* NULL for a dtype that the two frameworks do not share, such as an 8-bit float. */
const struct dtype_spelling *dtype_find(struct str spelling);

/* Equal, or two spellings of one dtype. */
bool dtype_same(struct str a, struct str b);

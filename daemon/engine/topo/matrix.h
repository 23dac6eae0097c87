/* matrix.h - the table of links that `nvidia-smi topo -m` and `npu-smi info -t topo` print. It borrows the text.
 *
 * A terminal swallows the tab at its right edge, so a copied table may have words joined. They are parted where there
 * is one way to do it, and the table is refused otherwise.
 */
#pragma once

#include "base/arena.h"
#include "base/error.h"

enum { MATRIX_COLUMNS_MAX = 1024 };

enum label_kind { LABEL_NIC, LABEL_GPU, LABEL_NPU, LABEL_PHYSICAL_ID };

/* An accelerator or a NIC: a column, and the row of the same label. */
struct matrix_entry {
    struct str name; /* The label, or the name that the legend gives a NIC. */
    enum label_kind kind;
    uint64_t number; /* In an accelerator's label. */
    struct str *cells;
    struct str cpu_affinity, numa_node; /* Empty when unknown. */
    size_t affinity_count, line;        /* The words after the row's links, and where the row is. */
    size_t users;                       /* Starts as 0, for the caller to count a NIC's devices. */
};

struct matrix {
    struct matrix_entry *entries;
    size_t count; /* 0 for a text without a header. */
};

/* An error names the line. */
bool matrix_parse(struct matrix *matrix, struct arena *arena, struct str text, struct error *err);

/* translation.h - a mapping's entries, and what they make of one pair of dumps. Only pair/ reads this. */
#pragma once

#include <stdatomic.h>

#include "engine/formats/yaml/yaml_file.h"
#include "engine/pair/mapping/mapping.h"

struct mapping_entry {
    size_t line;
    struct str from, to;
    atomic_bool fits_target, fits_golden;
};

/* What becomes of one of the target's APIs. */
struct api_rule {
    struct str from, to;
    bool moves[SECTION_COUNT]; /* The section's values go where `places` says, or nowhere. */
    struct map places;         /* From a place's suffix to its struct str in the golden. All zeros if nothing moves. */
};

struct mapping {
    enum mapping_kind kind;
    const struct yaml_file *file;
    struct mapping_entry *entries; /* In file order. */
    size_t count;
    struct map index;             /* -cm and -dm: the entries by `from`. -lm: the rules of each class. */
    const struct needles *pieces; /* -cm: every `from`. */
    struct api_rule *api_rules;   /* -am: two for each entry, as it is written and with its sides swapped. */
    atomic_size_t units_mapped, units_without_tree;
};

/* An entry of -dm, applied to value `index` of a target call. */
struct named_value {
    uint32_t call, index;
    const struct call *golden_call;
    const struct value *golden; /* NULL if it should meet none. */
};

/* An entry of -cm that has changed a target call's label. */
struct renaming {
    struct mapping_entry *entry;
    size_t call;
};

struct translation {
    struct arena *arena;
    struct pair_side target, golden;
    struct str *labels; /* By target call. -am and -cm change them into the golden run's. */
    /* These two stay NULL unless the mapping has a use for them. */
    const struct api_rule **rules;     /* By target callee. */
    const struct call **calls;         /* By target call: the golden call that -lm or -dm names, or NULL. */
    VECTOR(struct named_value) values; /* In the target's order. */
    VECTOR(struct renaming) renamings;
};

void mapping_translate(struct mapping *mapping, struct translation *translation);
void translation_fini(struct translation *translation);

/* Notes that the entry fits something in the target, and whether the golden run has what it names. */
static inline void entry_mark(struct mapping_entry *entry, bool in_golden)
{
    atomic_bool *fits = in_golden ? &entry->fits_golden : &entry->fits_target;

    /* Many threads mark one entry many times, and a store would take its cache line from the others. */
    if (!atomic_load_explicit(fits, memory_order_relaxed))
        atomic_store_explicit(fits, true, memory_order_relaxed);
}

/* Each kind reads its entries from mapping->file, and translates. */
typedef bool mapping_reader(struct mapping *mapping, struct arena *arena, struct job_env *env, struct error *err);
typedef void mapping_translator(struct translation *translation, struct mapping *mapping);
mapping_reader read_apis, read_cells, read_layers, read_values;
mapping_translator translate_apis, translate_cells, translate_layers, translate_values;

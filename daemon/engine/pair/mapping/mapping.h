/* mapping.h - -am, -cm, -lm and -dm: what a user says about which names of two runs mean the same.
 *
 * All the units of a job share one mapping, from any thread. It remembers which of its entries did any good.
 */
#pragma once

#include <stdatomic.h>

#include "engine/formats/yaml/yaml_file.h"
#include "engine/job/part.h"
#include "engine/model/tree.h"

/* In order of precedence. */
enum mapping_kind { MAPPING_API, MAPPING_CELL, MAPPING_LAYER, MAPPING_DATA, MAPPING_KIND_COUNT };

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

/* A path is NULL when its flag is absent, and empty for the flag without a file. Reads the file of the flag that
 * applies, and warns of the other flags. Leaves NULL if there is none. */
bool mapping_load(struct mapping **mapping, struct arena *arena, const char *const paths[MAPPING_KIND_COUNT],
                  struct job_env *env, struct error *err);

/* These take NULL too. */

bool mapping_is(const struct mapping *mapping, enum mapping_kind kind);
/* Once all units are paired: a warning for each entry that none of them used. */
void mapping_warn_unused(const struct mapping *mapping, struct job_env *env);
/* Saves which entries were used and forgets it, or loads that and adds it. */
void mapping_pass(struct mapping *mapping, struct part *part);

struct pair_side {
    const struct dump *dump;
    struct tree *tree; /* Arranged. It may be NULL where pairing_needs_trees() says so. */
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

/* What a mapping makes of one pair of dumps. */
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

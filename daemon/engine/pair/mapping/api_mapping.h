/* api_mapping.h - -am: gives the target's APIs the golden's names, and their arguments the golden's places. */
#pragma once

#include "engine/model/dump.h"
#include "engine/pair/mapping/entry_use.h"

/* The entries of one file. Every unit of a job shares them, from any thread. */
struct api_mapping;

/* A NULL or empty path leaves only the built-in names. */
struct api_mapping *api_mapping_load(struct arena *arena, const char *path, struct job_env *env, struct error *err);
/* Once all units are done: a warning for each entry that none of them used. */
void api_mapping_warn_unused(const struct api_mapping *mapping, struct job_env *env);
/* Saves or loads which entries were used. */
void api_mapping_pass(struct api_mapping *mapping, struct part *part);

/* What becomes of one of the target's APIs. */
struct api_rule {
    struct str from, to;
    const struct map *slots[SECTION_COUNT]; /* From a slot to its struct str in the golden; NULL keeps them all. */
};

/* The rules for a pair of dumps, by the first two parts of an op's name. */
const struct map *api_mapping_rules(struct api_mapping *mapping, struct arena *arena, const struct dump *target,
                                    const struct dump *golden);
/* NULL if the op keeps its name. */
const struct api_rule *api_rule_find(const struct map *rules, struct str op_name);

/* Appends what follows the op's name in the name of the golden row that `value` should meet. `own` is that part
 * of its own name. False if the rule leaves the row unmatched. */
bool api_rule_add_suffix(const struct api_rule *rule, struct buffer *out, const struct value *value, struct str own);

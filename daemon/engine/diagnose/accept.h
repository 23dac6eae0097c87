/* accept.h - the file of --accept: differences that a team knows of and has decided to live with. */
#pragma once

#include "engine/diagnose/judgement.h"
#include "engine/job/env.h"
#include "engine/job/part.h"

enum { ACCEPT_ENTRIES_MAX = 1000, ACCEPT_PATTERN_MAX = 1000 };

/* It lives as long as the arena, and any thread may use it. Errors name the file and the line. */
const struct accept_list *accept_list_load(struct arena *arena, const char *path, struct error *err);

/* Whether an entry covers this finding. `list` may be NULL. */
bool accept_list_excuses(const struct accept_list *list, struct str op, struct str module, enum cause cause,
                         double error);
/* The same for a finding that may be meant, such as a checkpoint's layout. The first entry that covers it excuses no
 * fault from then on: whoever accepts a layout has not accepted wrong elements in it. */
bool accept_list_settles(const struct accept_list *list, struct str op, struct str module, enum cause cause,
                         double error);

/* Once all units are done: a warning for each entry that excused nothing. */
void accept_list_warn_unused(const struct accept_list *list, struct job_env *env);
/* Saves or loads which entries excused something. `list` may be NULL. */
void accept_list_pass(const struct accept_list *list, struct part *part);

/* coverage.h - how much of two dumps a trace has compared. Linear in the number of values. */
#pragma once

#include "engine/diagnose/judgement.h"

/* Each of these returns NULL if enough was compared. Otherwise it returns what is missing and what to do about it, on
 * the heap. */

/* So few calls pair up that a suspect would mean nothing. */
char *coverage_misfit(const struct trace *trace, size_t compared_calls);
/* One run has calls, modules or an end that the other lacks. */
char *coverage_of_calls(const struct trace *trace, size_t compared_calls);
/* One run, of a job with ranks, has only the first layers of the other and no loss. `end` gets the target's first call
 * of the last module with weights that both have. */
char *coverage_of_stages(const struct trace *trace, uint32_t *end);
/* Many tensors have no values, or none that could show a difference. */
char *coverage_of_values(const struct judgement *judgement);
/* The same for one rank of a merge, whose trace shows only what the ranks make together. */
char *coverage_of_rank(const struct dump *dump);

struct module_coverage {
    size_t count, missed;            /* A module counts once in each direction, however often it is called. */
    const struct call *first_missed; /* NULL unless more are missed than a match allows. */
};

/* With `by_parents`, a module is covered if the one right around it is, as where the other run fuses it with others. */
struct module_coverage coverage_of_modules(const struct trace *trace, bool golden, bool by_parents);

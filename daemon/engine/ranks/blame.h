/* blame.h - tells the summary which ranks a search found to go wrong first, so that they can be placed on a cluster. */
#pragma once

#include "engine/ranks/origin.h"

/* Whether the rank, by its index, brought sound inputs to that one of its calls. */
typedef bool blame_inputs_are_sound(const void *context, size_t rank, uint32_t call);

/* For a search that has chosen. Ranks that tie count, whether or not it kept them. */
void origin_search_blame(const struct origin_search *search, struct summary *summary, blame_inputs_are_sound *are_sound,
                         const void *context);

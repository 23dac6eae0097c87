/* recorded_scan.h - follows NaN and infinity along a recording's edges, in time linear in its size.
 *
 * Each such tensor has an origin: the first tensor on its way that was not finite. Only an origin whose value reaches
 * an end of the step, or another rank, is a suspect. An infinity that the program asked for is a mask, and no fault.
 */
#pragma once

#include "engine/overflow/overflow_scan.h"

/* As overflow_scan_rank(). */
struct overflow_scan overflow_scan_recording(struct origin_search *search, const struct unit *unit,
                                             const struct dump *dump);

/* layer_rows.h - turns the pairs of ops that -lm finds into pairs of rows, and writes those as a data mapping. */
#pragma once

#include "engine/compare/pairing.h"
#include "engine/pair/mapping/layer_mapping.h"

/* Leaves the pairing's matches NULL when a side has no module tree. */
bool layer_rows_match(struct layer_mapping *mapping, struct pairing *pairing, struct error *err);

#include "engine/pair/pairing.h"

#include <assert.h>

#include "engine/formats/spelling.h"

/* msprobe compares float16, bfloat16 and float32 with each other, and across frameworks all dtypes of one family. */
static bool dtypes_alike(const struct pairing *pairing, const struct form *target, const struct form *golden)
{
    if (str_equal(target->dtype_label, golden->dtype_label))
        return true;
    enum dtype_spelling ours = dtype_spelling(target), theirs = dtype_spelling(golden);
    enum dtype_family t = dtypes[target->dtype].family, g = dtypes[golden->dtype].family;

    if (ours == SPELLED_OTHERWISE || theirs == SPELLED_OTHERWISE)
        return false;
    if (!dump_pair_crosses_frameworks(pairing->target, pairing->golden))
        return ours == theirs && t == FAMILY_FLOAT && g == FAMILY_FLOAT;
    return (target->dtype == DTYPE_BOOL) == (golden->dtype == DTYPE_BOOL) &&
           (t == g || (t <= FAMILY_DOUBLE && g <= FAMILY_DOUBLE));
}

struct value_match pairing_value(const struct pairing *pairing, size_t call, size_t index)
{
    const struct call_match *match = &pairing->calls[call];
    const struct call *target = &pairing->target->calls[call], *golden = match->golden;
    struct value_match pair = {0};

    assert(index < match->value_count);
    if (match->values) {
        pair = match->values[index];
    } else {
        pair.target = (struct dumped_value){target, &target->values[index], NULL};
        if (golden && index < golden->value_count)
            pair.golden = (struct dumped_value){golden, &golden->values[index], NULL};
    }
    if (pairing->refuses_unlike_dtypes && pair.golden.value &&
        !dtypes_alike(pairing, pair.target.value->form, pair.golden.value->form))
        return (struct value_match){pair.target, .dtype_refused = true};
    return pair;
}

const uint32_t *pairing_count_golden_only(const struct pairing *pairing, struct arena *arena)
{
    const struct dump *golden = pairing->golden;
    uint32_t *counts = ARENA_ARRAY(arena, uint32_t, golden->call_count);
    size_t *firsts = ARENA_ARRAY(arena, size_t, golden->call_count + 1);
    bool *is_met = ARENA_ARRAY(arena, bool, golden->value_count);

    for (size_t i = 0; i < golden->call_count; i++) {
        counts[i] = golden->calls[i].value_count;
        firsts[i + 1] = firsts[i] + counts[i];
    }
    for (size_t i = 0; i < pairing->target->call_count; i++) {
        for (size_t k = 0; k < pairing->calls[i].value_count; k++) {
            struct value_match pair = pairing_value(pairing, i, k);

            for (const struct dumped_value *part = &pair.golden; part && part->value; part = part->next) {
                bool *met = &is_met[firsts[part->call - golden->calls] + (size_t)(part->value - part->call->values)];

                counts[part->call - golden->calls] -= !*met;
                *met = true;
            }
        }
    }
    return counts;
}

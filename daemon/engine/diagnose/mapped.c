#include "engine/diagnose/mapped.h"

static void match_keys(struct pairing *pairing)
{
    pairing->matches = match_exactly(pairing->arena, &pairing->target, &pairing->golden);
}

bool hints_from_mapping(struct align_hints *hints, struct arena *arena, struct row_mapping *mapping,
                        struct job_env *env, const struct dump *target, const struct dump *golden, struct error *err)
{
    struct pairing pairing = {
        .job = &(struct compare_job){.env = env},
        .arena = arena,
        .judging.crosses_frameworks = dump_pair_crosses_frameworks(target, golden),
        .target = rows_build(arena, target),
        .golden = rows_build(arena, golden),
    };
    size_t *first_value = ARENA_ARRAY(arena, size_t, target->call_count + 1);

    *hints = (struct align_hints){ARENA_ARRAY(arena, const struct call *, target->call_count + 1),
                                  ARENA_ARRAY(arena, const struct value *, target->value_count + 1)};
    if (!row_mapping_match(mapping, &pairing, match_keys, err))
        return false;
    for (size_t i = 0; i < target->call_count; i++)
        first_value[i + 1] = first_value[i] + target->calls[i].value_count;
    for (size_t i = 0; i < pairing.target.count; i++) {
        const struct row *row = &pairing.target.items[i], *partner = pairing.matches[i].golden;
        size_t op = (size_t)(row->op - target->calls);

        if (!partner)
            continue;
        hints->ops[op] = hints->ops[op] ? hints->ops[op] : partner->op;
        hints->values[first_value[op] + (size_t)(row->value - row->op->values)] = partner->value;
    }
    return true;
}

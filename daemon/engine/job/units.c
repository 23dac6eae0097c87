#include "engine/job/units.h"

bool unit_failures_check(struct unit_failures failures, size_t unit_count, const char *verb, struct error *err)
{
    if (failures.count && unit_count == 1)
        return error_set(err, "%s", failures.first);
    if (failures.count)
        return error_set(err, "%zu of %zu ranks could not be %s; %s%s", failures.count, unit_count, verb,
                         failures.count > 1 ? "the first is " : "", failures.first);
    return !failures.step_count || error_set(err, "%zu of the steps could not be %s", failures.step_count, verb);
}

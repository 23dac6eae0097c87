#include "engine/compare/gaps.h"

#include <inttypes.h>

#include "base/file.h"

void gaps_check_left_out(struct job_env *env, const char *target)
{
    if (env->left_out)
        summary_add_gap(&env->summary, (struct unit_id){UNIT_UNKNOWN, UNIT_UNKNOWN}, target,
                        "a part was not compared, since %s", env->left_out);
}

bool gaps_check_same_dump(struct job_env *env, struct unit_id unit, const char *target, const char *golden)
{
    if (!path_is_same(target, golden))
        return false;
    env_warn(env, "%s and %s are one dump, so comparing them shows nothing", target, golden);
    summary_add_gap(&env->summary, unit, target, "it was compared with itself");
    return true;
}

void gaps_remark_on_xors(struct summary *summary)
{
    summary_remark(summary, "Equal XOR checksums do not show equal tensors: changes that come in pairs cancel, such as "
                            "flipped signs or swapped rows. Dump with summary_mode md5 to see those.");
}

void gaps_check_golden_only(struct summary *summary, struct unit_id unit, const struct dump *golden, uint64_t count,
                            const char *what)
{
    if (count)
        summary_add_gap(summary, unit, golden->path, "nothing in the target matches %" PRIu64 " of its %s", count,
                        what);
}

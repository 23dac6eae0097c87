#include "engine/pair/mapping/entry_use.h"

/* A data mapping made for another model misses with every one of its million lines. */
enum { WARNINGS_MAX = 50 };

void entry_uses_warn(const struct yaml_file *file, const struct entry_use *uses, size_t count, struct job_env *env)
{
    size_t idle = 0;

    yaml_file_warn_replaced(file, env);
    if (*file->path && file->root.count == 0)
        env_warn(env, "%s: holds no entries", file->path);
    for (size_t i = 0; i < count; i++) {
        unsigned reached = atomic_load(&uses[i].reached);

        if (reached & BIT(REACH_GOLDEN) || ++idle > WARNINGS_MAX)
            continue;
        if (reached & BIT(REACH_TARGET))
            env_warn(env, "%s: line %zu: \"%.*s\" matches nothing in the golden", file->path, uses[i].line,
                     STR_ARG(uses[i].to));
        else
            env_warn(env, "%s: line %zu: \"%.*s\" matches nothing in the target", file->path, uses[i].line,
                     STR_ARG(uses[i].from));
    }
    if (idle > WARNINGS_MAX)
        env_warn(env, "%s: %zu more entries match nothing", file->path, idle - WARNINGS_MAX);
}

void entry_uses_pass(struct entry_use *uses, size_t count, struct part *part)
{
    if (!part_require(part, part_number(part, count) == count))
        return;
    for (size_t i = 0; i < count; i++) {
        unsigned reached = (unsigned)part_number(part, uses[i].reached);

        uses[i].reached = part->loading ? uses[i].reached | reached : 0;
    }
}

#include "proto/verdict_request.h"

static bool has_verdict(const Drift__JobRequest *request, struct error *err)
{
    const struct job_kind *kind = job_kind_of(request);
    const struct flag *golden = kind ? job_kind_option(kind, STR("--golden_path")) : NULL;

    if (!golden || (kind != &diagnose_kind && !option_values(request, golden).count))
        return error_set(err, "does not compare two dumps, so it has no verdict");
    for (const struct flag *option = NULL; (option = option_next_set(request, option));) {
        if (option->prevents_verdict)
            return error_set(err, "pairs its dumps by %s, which diagnose cannot do", option->name);
    }
    return true;
}

Drift__JobRequest *verdict_request(const Drift__JobRequest *request, struct arena *arena, struct error *err)
{
    if (!has_verdict(request, err))
        return NULL;
    Drift__JobRequest *verdict = job_kind_new_request(&diagnose_kind, arena);

    for (const struct flag *option = NULL; (option = option_next_set(request, option));) {
        const struct flag *own = job_kind_option(&diagnose_kind, str_from(option->name));
        struct field_values values = option_values(request, option);

        for (size_t i = 0; own && own->describes_runs && i < values.count; i++)
            message_put(option_root(verdict, own), own->field,
                        (const char *)values.items + i * field_value_size(values.field->type), arena);
    }
    return verdict;
}

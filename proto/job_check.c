#include "proto/job_check.h"

#include <math.h>

#include "base/scan.h"

#define SPELLING "%s%s%s"
#define SPELLING_ARG(flag) (flag)->brief ? (flag)->brief : "", (flag)->brief ? "/" : "", (flag)->name

/* The first of the named options that the request sets, or NULL. */
static const struct flag *first_set(const Drift__JobRequest *request, const char *names)
{
    for (struct str rest = str_from(names ? names : ""); rest.len;) {
        const struct flag *option = job_kind_option(job_kind_of(request), scan_word(&rest));

        if (option && option_values(request, option).count)
            return option;
    }
    return NULL;
}

static bool check_value(const struct flag *option, struct field_values values, size_t index, struct error *err)
{
    const ProtobufCFieldDescriptor *field = values.field;

    if (field->type == PROTOBUF_C_TYPE_ENUM &&
        !protobuf_c_enum_descriptor_get_value(field->descriptor, ((const int *)values.items)[index]))
        return error_set(err, "driftd " DRIFT_VERSION " does not know this value of %s", option->name);
    if (option->path && !option->value_is_optional && !option_text(values, index).len)
        return error_set(err, "%s %s", option->name,
                         field->type == PROTOBUF_C_TYPE_MESSAGE ? "needs a file" : "has an empty path");
    if (option->not_negative) {
        double number = ((const double *)values.items)[index];

        return (isfinite(number) && number >= 0) || error_set(err, "%s must not be negative", option->name);
    }
    return true;
}

static bool check_option(const Drift__JobRequest *request, const struct flag *option, struct error *err)
{
    struct field_values values = option_values(request, option);

    if (option->required && !values.count && !first_set(request, option->unless))
        return error_set(err, SPELLING " is required", SPELLING_ARG(option));
    for (size_t i = 0; i < values.count; i++) {
        if (!check_value(option, values, i, err))
            return false;
    }
    return true;
}

static bool check_rule(const Drift__JobRequest *request, const struct option_rule *rule, struct error *err)
{
    const struct flag *option = first_set(request, rule->flags), *other = first_set(request, rule->others);

    if ((rule->flags[0] && !option) || (rule->relation == NEEDS) == (other != NULL))
        return true;
    if (rule->refusal || !option)
        return error_set(err, "%s", rule->refusal);
    if (other)
        return error_set(err, "%s and %s cannot be given together", option->name, other->name);
    other = job_kind_option(job_kind_of(request), str_from(rule->others));
    return error_set(err, "%s needs " SPELLING "%s%s", option->name, SPELLING_ARG(other), rule->reason ? ", " : "",
                     rule->reason ? rule->reason : "");
}

static bool check_rules(const Drift__JobRequest *request, bool fails_job, struct error *err)
{
    for (const struct option_rule *rule = job_kind_of(request)->rules; rule && rule->flags; rule++) {
        if (rule->fails_job == fails_job && !check_rule(request, rule, err))
            return false;
    }
    return true;
}

static bool check_counts(const Drift__JobRequest *request, struct error *err)
{
    size_t runs = first_set(request, "--golden_path") ? 2 : 1;

    for (const struct flag *option = NULL; (option = option_next_set(request, option));) {
        size_t count = option_values(request, option).count;

        if (option->one_per_run && count != runs)
            return error_set(err, "%s has %zu %s, but %s", option->name, count, count == 1 ? "value" : "values",
                             runs == 1 ? "a build takes one, the target's"
                                       : "a comparison takes two: the target's, then the golden run's");
    }
    return true;
}

bool job_check_usage(const Drift__JobRequest *request, struct error *err)
{
    const struct job_kind *kind = job_kind_of(request);
    bool takes_cluster = false;

    for (const struct flag *option = kind->options; option->name; option++) {
        if (!check_option(request, option, err))
            return false;
        takes_cluster |= option->of_request;
    }
    if (request->cluster_case && request->cluster_path.len && !takes_cluster)
        return error_set(err, "this kind of job reports no ranks to place on a cluster");
    return check_rules(request, false, err) && (!kind->check || kind->check(request, err));
}

bool job_check(const Drift__JobRequest *request, struct error *err)
{
    return job_check_usage(request, err) && check_rules(request, true, err) && check_counts(request, err);
}

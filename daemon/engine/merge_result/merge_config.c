#include "engine/merge_result/merge_config.h"

#include "engine/measure/line.h"

bool merge_config_load(struct merge_config *config, struct arena *arena, const char *path, struct job_env *env,
                       struct error *err)
{
    const struct yaml_file *file = yaml_file_load(arena, path, err);
    struct yaml_texts apis = {0};

    *config = (struct merge_config){.file = file};
    if (!file || !yaml_expect(file, &file->root, YAML_MAP, "the keys \"api\" and \"compare_index\"", err))
        return false;
    yaml_file_warn_replaced(file, env);
    for (size_t i = 0; i < file->root.count; i++) {
        const struct yaml_pair *pair = &file->root.pairs[i];
        bool is_api = str_equal(pair->key, STR("api"));

        if (!is_api && !str_equal(pair->key, STR("compare_index")))
            env_warn(env, "%s: line %zu: \"%.*s\" is ignored; the keys are \"api\" and \"compare_index\"", file->path,
                     pair->line, STR_ARG(pair->key));
        else if (!yaml_texts(file, &pair->value, is_api ? "an API's name" : "a metric's name",
                             is_api ? &apis : &config->compare_index, err))
            return false;
    }
    if (!apis.count)
        return error_set(err, "%s: \"api\" must list at least one name, such as Distributed.all_reduce", file->path);
    config->apis = ARENA_ARRAY(arena, struct str, apis.count);
    config->api_count = apis.count;
    for (size_t i = 0; i < apis.count; i++)
        config->apis[i] = arena_concat(arena, apis.items[i].text, STR("."));
    config->api_finder = needles_create(arena, config->apis, apis.count);
    return true;
}

static bool reject_metric(const struct merge_config *config, const struct yaml_value *metric,
                          const struct merge_metrics *all, struct error *err)
{
    struct buffer names = {0};

    for (size_t i = 0; i < all->count; i++)
        buffer_printf(&names, "%s%.*s", i ? ", " : "", STR_ARG(all->names[i]));
    yaml_reject(config->file, metric->line, err, "\"%.*s\" is not a metric of these results, which have %s",
                STR_ARG(metric->text), buffer_cstr(&names));
    buffer_free(&names);
    return false;
}

bool merge_config_metrics(const struct merge_config *config, enum dump_mode mode, struct merge_metrics *metrics,
                          struct error *err)
{
    struct merge_metrics all = {0};

    for (; all.count < metric_count(mode); all.count++)
        all.names[all.count] = metric_name(mode, all.count);
    all.names[all.count++] = STR("Requires_grad Consistent");
    *metrics = config->compare_index.count ? (struct merge_metrics){0} : all;
    for (size_t i = 0; i < config->compare_index.count; i++) {
        const struct yaml_value *metric = &config->compare_index.items[i];

        if (!str_is_one_of(metric->text, all.names, all.count))
            return reject_metric(config, metric, &all, err);
        if (!str_is_one_of(metric->text, metrics->names, metrics->count))
            metrics->names[metrics->count++] = metric->text;
    }
    return true;
}

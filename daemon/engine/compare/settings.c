#include "engine/compare/settings.h"

#include "engine/formats/compare_input.h"

/* --consistent_check has its own way to match rows. */
static void drop_other_matching(struct job_env *env, struct compare_options *options)
{
    if (options->fuzzy_match || options->data_mapping || options->cell_mapping || options->api_mapping ||
        options->layer_mapping)
        env_warn(env, "-fm, -dm, -cm, -am and -lm have no effect with --consistent_check");
    options->fuzzy_match = false;
    options->data_mapping = options->cell_mapping = options->api_mapping = options->layer_mapping = NULL;
}

bool compare_settings_resolve(struct arena *arena, struct job_env *env, const struct compare_options *options,
                              struct compare_settings *settings, struct error *err)
{
    *settings = (struct compare_settings){
        .options = *options,
        .advisor = options->input && !options->compare_only,
        .accuracy_column = options->input != NULL,
    };
    settings->options.xlsx |= options->input || options->highlight;
    if (options->input) {
        struct compare_input input = {.path = options->input};

        if (!compare_input_read(arena, env, &input, err))
            return false;
        settings->options.target = input.target;
        settings->options.golden = input.golden;
        settings->options.tensor_log |= input.tensor_log;
        settings->stack_path = input.stack_path;
    }
    if (options->consistent_check != BACKEND_NONE)
        drop_other_matching(env, &settings->options);
    settings->wants_stacks = !settings->stack_path || options->stack_mode;
    return true;
}

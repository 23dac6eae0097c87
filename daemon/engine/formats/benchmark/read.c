#include "engine/formats/benchmark/read.h"

#include "base/scan.h"
#include "base/text_file.h"

/* A baseline with a remark above it, or made into a list, counts too, so that the JSON reader can say what is wrong. */
static bool is_json(struct str text)
{
    if (text.data[0] == '{')
        return true;
    while (text.len && strchr("#/`<[", text.data[0])) {
        if (!scan_prefix(&text, STR("[")))
            scan_until(&text, '\n');
        text = scan_trim(text);
    }
    return str_starts_with(text, STR("{")) && str_contains(text, STR("\"ranksPerNode\""));
}

bool perf_read_file(struct sample_set *set, const char *path, const struct perf_hints *hints, struct job_env *env,
                    struct error *err)
{
    struct perf_file file = {set, path, hints, env, 0};
    struct buffer text = {0};
    bool ok = file_read_text(path, PERF_FILE_MAX, &text, err);
    struct str content = scan_trim(buffer_str(&text));

    if (ok && !content.len)
        env_warn(env, "%s is empty", path);
    else if (ok)
        ok = (is_json(content) ? perf_read_json : perf_read_log)(&file, &text, err) || error_prefix(err, "%s", path);
    buffer_free(&text);
    return ok;
}

void sample_set_warn(const struct sample_set *set, struct job_env *env)
{
    for (size_t i = 0; i < set->problems.count; i++) {
        const struct perf_problem *problem = &set->problems.items[i];

        env_warn(env, "%s: run %zu %s", problem->file, problem->run,
                 problem->kind == PROBLEM_WRONG ? "found wrong values" : "is incomplete: it crashed or hung");
    }
}

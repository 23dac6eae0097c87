#include "base/json_writer.h"
#include "base/scan.h"
#include "base/utf8.h"
#include "engine/formats/benchmark/benchmark_file.h"
#include "engine/formats/benchmark/command.h"
#include "engine/formats/json/json_read.h"

static bool read_line(struct sample_set *set, const struct pyval *line, const struct perf_source *source,
                      struct error *err)
{
    static const char *const required[] = {"name", "kernel", "ranks", "ranksPerNode", "size", "time"};
    const struct pyval *target = pyval_get(line, STR("target")), *wrong = pyval_get(line, STR("wrong"));
    struct perf_sample sample = {
        .source = source, .is_stored = true, .wrong = wrong && wrong->kind == PY_BOOL && wrong->integer};
    struct perf_key *key = &sample.key;

    if (line->kind != PY_DICT)
        return error_set(err, "expected a JSON object%s",
                         line->kind == PY_LIST ? " on each line, not a list: `jq -c '.[]'` gives those" : "");
    for (size_t i = 0; i < ARRAY_LEN(required); i++) {
        if (!json_require(line, required[i], err))
            return false;
    }
    if (target && target->kind != PY_NONE)
        sample.target = perf_target_parse(pyval_str(target));
    if (!json_get_text(line, "name", &key->name, err) || !json_get_count(line, "kernel", &key->kernel, err) ||
        !json_get_count(line, "ranks", &key->ranks, err) ||
        !json_get_count(line, "ranksPerNode", &key->ranks_per_node, err) ||
        !json_get_count(line, "size", &key->size, err) || !json_get_text(line, "type", &key->type, err) ||
        !json_get_text(line, "redop", &key->redop, err) || !json_get_text(line, "place", &key->place, err) ||
        (key->size && !json_get_number(line, "time", &sample.time, err)))
        return false;
    return sample_set_add(set, sample, err);
}

struct config_reader {
    struct benchmark_run *run;
    int64_t threads, gpus; /* Of each process. */
};

static bool read_process(void *context, const struct pyval *process, struct error *err)
{
    const struct config_reader *config = context;
    int64_t group = 0, devices = MIN(config->threads, INT32_MAX) * MIN(config->gpus, INT32_MAX);
    struct str host = {0};

    return json_get_count(process, "group", &group, err) && json_get_text(process, "hostname", &host, err) &&
           benchmark_run_add_process(config->run, group, host, devices, err);
}

static bool read_timing(struct benchmark_run *run, const struct pyval *result, const char *member,
                        struct perf_sample sample, struct error *err)
{
    const struct pyval *timing = pyval_get(result, str_from(member));
    double wrong_values;

    if (!timing || timing->kind == PY_NONE || !sample.key.size)
        return true;
    sample.wrong = pyval_loose_number(pyval_get(timing, STR("nwrong")), &wrong_values) && wrong_values > 0;
    return (json_get_number(timing, pyval_get(timing, STR("time")) ? "time" : "cpu_time", &sample.time, err) &&
            benchmark_run_add_sample(run, sample, err)) ||
           error_prefix(err, "%s", member);
}

static bool read_result(void *run, const struct pyval *result, struct error *err)
{
    struct perf_sample out = {.key.place = STR("out")};

    if (!json_require(result, "size", err) || !json_get_count(result, "size", &out.key.size, err) ||
        !json_get_text(result, "type", &out.key.type, err) || !json_get_text(result, "redop", &out.key.redop, err))
        return false;
    struct perf_sample in = out;
    in.key.place = STR("in");
    return read_timing(run, result, "out_of_place", out, err) && read_timing(run, result, "in_place", in, err);
}

static bool read_results(struct benchmark_run *run, const struct pyval *document, struct error *err)
{
    const struct pyval *config = pyval_get(document, STR("config")),
                       *ending = pyval_get(document, STR("out_of_bounds"));
    struct config_reader reader = {run, 1, 1};
    double wrong_values = -1;

    if (!json_get_count(config, "nthreads", &reader.threads, err) ||
        !json_get_count(config, "ngpus", &reader.gpus, err) ||
        !json_each(config, "devices", read_process, &reader, err))
        return error_prefix(err, "config");
    if (!json_each(document, "results", read_result, run, err))
        return false;
    if (!json_get_number(ending, "count", &wrong_values, err))
        return error_prefix(err, "out_of_bounds");
    run->ended = wrong_values >= 0;
    run->wrong = wrong_values > 0;
    return true;
}

static bool read_nccl_run(struct perf_file *file, const struct pyval *document, struct arena *scratch,
                          struct error *err)
{
    const struct pyval *args = pyval_get(document, STR("args"));
    struct str program = args && args->kind == PY_LIST && args->count ? pyval_str(args->items) : STR("");
    struct benchmark_run run;
    bool ok =
        benchmark_run_begin(&run, file, name_of_program(scratch, program), err) && read_results(&run, document, err);

    benchmark_run_end(&run);
    return ok;
}

static size_t line_of(const struct buffer *text, const char *at)
{
    return scan_line_number(buffer_str(text), (size_t)(at - text->data));
}

/* A line that is cut short is noticed only on the next one. */
static bool fail_to_parse(const struct syntax *syntax, const struct buffer *text, const char *start, struct error *err)
{
    size_t line = line_of(text, start);

    json_text_failure(syntax, text, err);
    return line != line_of(text, MIN(syntax->problem_at, syntax->end - 1)) &&
           error_prefix(err, "in the object that starts on line %zu", line);
}

bool perf_read_json(struct perf_file *file, struct buffer *text, struct error *err)
{
    struct perf_source *source = ARENA_NEW(&file->set->arena, struct perf_source);
    struct syntax syntax = {0};
    const char *start = json_text_begin(&syntax, text), *end = syntax.end;
    bool ok = true;

    source->file = file->path;
    while (ok && start < end) {
        struct pyval value;
        const char *after = syntax_value(&syntax, start, 0, &value);

        if (!after) {
            ok = fail_to_parse(&syntax, text, start, err);
            break;
        }
        if (pyval_get(&value, STR("args")) && !pyval_get(&value, STR("time")))
            ok = read_nccl_run(file, &value, &syntax.arena, err);
        else
            ok = read_line(file->set, &value, source, err);
        ok = ok || error_prefix(err, "line %zu", line_of(text, start));
        syntax_reset(&syntax, end);
        /* Files that were joined with `cat` keep their byte-order marks. */
        start = syntax_skip_space(after);
        start = syntax_skip_space(utf8_skip_bom((struct str){start, (size_t)(end - start)}).data);
    }
    syntax_free(&syntax);
    return ok;
}

void sample_set_write(struct buffer *out, const struct sample_set *set)
{
    for (size_t i = 0; i < set->samples.count; i++) {
        const struct perf_sample *sample = &set->samples.items[i];
        double bandwidth = (double)sample->key.size / sample->time / 1000;
        struct json_writer json = {.out = out, .ends_line = true};

        json_open(&json, NULL, '{');
        json_put_text(&json, "name", sample->key.name);
        json_put_int(&json, "kernel", sample->key.kernel);
        json_put_int(&json, "ranks", sample->key.ranks);
        json_put_int(&json, "ranksPerNode", sample->key.ranks_per_node);
        json_put_int(&json, "size", sample->key.size);
        json_put_number(&json, "time", sample->time);
        json_put_number(&json, "algBw", bandwidth);
        json_put_number(&json, "busBw", bandwidth * perf_bus_factor(&sample->key));
        json_put_text(&json, "target", str_from(perf_target_name(sample->target)));
        json_put_text(&json, "type", sample->key.type);
        json_put_text(&json, "redop", sample->key.redop);
        json_put_text(&json, "place", sample->key.place);
        if (sample->wrong)
            json_put_bool(&json, "wrong", true);
        json_close(&json, '}');
    }
}

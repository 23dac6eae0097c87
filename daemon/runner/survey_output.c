#include "runner/survey_output.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_text.h"
#include "engine/view/survey_writer.h"
#include "engine/view/view.h"
#include "proto/job_words.h"
#include "proto/json.h"
#include "runner/placement.h"
#include "web/assets.h"

enum { UNASKED_SURVEY_BYTES = 128 << 20, REPORT_HEAD_SIZE = 1024 };

const char *survey_output_folder(const struct job_call *call)
{
    struct str html = bytes_str(call->request->diagnose->html_path);
    size_t slash = str_find_last(html, STR("/"));

    if (!html.len)
        return NULL;
    return slash == STR_NOT_FOUND ? "." : arena_str(call->arena, str_slice(html, 0, MAX(slash, 1))).data;
}

static bool is_asked_for(const struct job_call *call)
{
    return call->request->diagnose->html_path.len || call->request->diagnose->survey;
}

/* Every release's report begins alike. An empty file, as mktemp makes, has nothing to lose. */
static bool may_replace(const char *path, struct error *err)
{
    char start[REPORT_HEAD_SIZE];
    struct stat status;
    uint64_t size;

    if (lstat(path, &status) != 0)
        return true;
    int fd = file_open(path, &size, err);
    if (fd < 0)
        return error_prefix(err, "--html");
    ssize_t count = file_read_at(fd, start, sizeof start, 0);
    bool ok = count >= 0 || error_errno(err, "--html: %s", path);
    struct str head = {start, (size_t)MAX(count, 0)};

    close(fd);
    if (!ok || !size)
        return ok;
    return (str_starts_with(head, STR("<!doctype html>")) && str_contains(head, STR(REPORT_TITLE))) ||
           error_set(err, "--html %s: the file exists and is not a report of drift; name another, or remove it", path);
}

static bool check_report(const char *path, struct error *err)
{
    struct stat status;

    if (str_ends_with(str_from(path), STR("/")) || (stat(path, &status) == 0 && !S_ISREG(status.st_mode)))
        return error_set(err, "--html %s: that is not a file's name", path);
    if (!may_replace(path, err))
        return false;
    return web_report_template().len ||
           error_set(err, "--html: this driftd was built without its dashboard; install npm and build it again");
}

bool survey_output_begin(struct survey_output *output, const struct job_call *call, struct diagnose_sink *sink,
                         struct error *err)
{
    const char *report = job_path(call, call->request->diagnose->html_path);

    *output = (struct survey_output){call->kept ? job_path(call, call->kept->survey_path) : NULL, NULL};
    if (report && !(check_report(report, err) && env_open_output(call->env, survey_output_folder(call), 0666, err)))
        return false;
    if (!output->path)
        return !is_asked_for(call) ||
               error_set(err, "there is no writable folder for the survey: set XDG_STATE_HOME to one");
    output->writer = survey_writer_create(output->path, call->request->diagnose->follow,
                                          is_asked_for(call) ? SURVEY_UNLIMITED : UNASKED_SURVEY_BYTES);
    *sink = survey_writer_sink(output->writer);
    return !is_asked_for(call) || survey_writer_check(output->writer, err);
}

/* Inside a script element only '<' can end the data, and in JSON it occurs only within strings. */
static void add_page(struct buffer *page, const json_t *data)
{
    struct str template = web_report_template();
    size_t mark = str_find(template, STR(REPORT_MARK));
    char *text = json_dumps(data, JSON_COMPACT | JSON_REAL_PRECISION(7));

    buffer_add(page, str_slice(template, 0, mark));
    for (const char *at = text; *at; at++)
        buffer_add(page, *at == '<' ? STR("\\u003c") : (struct str){at, 1});
    buffer_add(page, str_skip(template, mark + strlen(REPORT_MARK)));
    free(text);
}

/* The report goes to strangers, who have no use for the cluster file's path. */
static json_t *placement_to_json(const struct job_call *call, bool has_failed)
{
    placement_add(call, has_failed);
    json_t *json = call->result->placement ? message_to_json(&call->result->placement->base) : json_null();
    json_object_del(json, "cluster_path");
    return json;
}

static json_t *texts_to_json(const char *const *texts, size_t count)
{
    json_t *json = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(json, json_text(str_from(texts[i])));
    return json;
}

/* As much of the job as the verdict view shows. */
static json_t *job_for_report(const struct job_call *call, const char *problem)
{
    const struct summary *summary = &call->env->summary;
    json_t *placement = placement_to_json(call, *problem), *messages = json_array();
    Drift__Job job = *call->result;

    job.request = (Drift__JobRequest *)call->request;
    for (size_t i = 0; i < MIN(summary->warning_count, SUMMARY_WARNINGS_MAX); i++)
        json_array_append_new(
            messages, json_pack("{ss so}", "level", "warning", "text", json_text(str_from(summary->warnings[i]))));
    return json_pack("{so so so so so sI s{so}}", "diagnosis", message_to_json(&job.diagnosis->base), "words",
                     job_words_to_json(&job), "error", json_text(str_from(problem)), "placement", placement, "messages",
                     messages, "messages_dropped", (json_int_t)(summary->warning_count - json_array_size(messages)),
                     "summary", "remarks", texts_to_json(summary->remarks.items, summary->remarks.count));
}

static bool write_report(const struct job_call *call, const char *survey, const struct diagnosis *diagnosis,
                         const char *problem, struct error *err)
{
    const Drift__Diagnose *request = call->request->diagnose;
    const char *path = job_path(call, request->html_path), *slash = strrchr(path, '/');
    json_t *data = survey_snapshot(survey, diagnosis, err);
    struct buffer page = {0};

    if (!data)
        return false;
    json_object_update_new(
        data, json_pack("{ss so so so}", "version", DRIFT_VERSION, "target", json_text(bytes_str(request->target_path)),
                        "golden", json_text(bytes_str(request->golden_path)), "job", job_for_report(call, problem)));
    add_page(&page, data);
    struct staged_file *file =
        staged_file_create(call->env->staging, slash ? slash + 1 : path, STAMP_REPLACING, "", err);
    /* The name may have been taken while the job ran. */
    bool ok = file && staged_file_write(file, buffer_str(&page), err) && staged_file_finish(file, err) &&
              may_replace(path, err);
    buffer_free(&page);
    json_decref(data);
    return ok;
}

bool survey_output_end(struct survey_output *output, const struct job_call *call, const struct diagnosis *diagnosis,
                       const char *problem, struct error *err)
{
    bool is_wanted = output->writer && call->result->diagnosis, is_live = call->request->diagnose->follow;
    struct error failure;

    if (is_wanted && !is_live)
        survey_writer_settle(output->writer, diagnosis);
    bool is_written = is_wanted && survey_writer_check(output->writer, &failure);
    survey_writer_destroy(output->writer);
    if (output->path && !is_written && !is_live)
        unlink(output->path);
    if (is_wanted && !is_written && is_asked_for(call))
        return error_set(err, "%s", failure.text);
    if (is_wanted && !is_written)
        env_message(call->env, MESSAGE_RUNNING, "the dashboard's curves are not kept: %s", failure.text);
    if (is_written && call->request->diagnose->survey) {
        call->result->n_outputs = 1;
        call->result->outputs = arena_copy(call->arena, &call->kept->survey_path, sizeof call->kept->survey_path);
    }
    return !is_written || !call->request->diagnose->html_path.len ||
           (write_report(call, output->path, diagnosis, problem, err) && staging_publish(call->env->staging, err));
}

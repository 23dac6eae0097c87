#include "runner/survey_output.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_text.h"
#include "engine/view/survey_writer.h"
#include "engine/view/view.h"
#include "proto/json.h"
#include "proto/places.h"
#include "runner/placement.h"
#include "web/assets.h"

#define SURVEY_SUFFIX ".survey.db"

enum { SURVEYS_KEPT = 32, SURVEYS_MB_MAX = 2048, REPORT_HEAD_SIZE = 1024 };

const char *survey_output_folder(const struct job_call *call)
{
    struct str html = bytes_str(call->request->diagnose->html_path);
    size_t slash = str_find_last(html, STR("/"));
    struct error ignored;
    bool has_no_home;

    if (html.len)
        return slash == STR_NOT_FOUND ? "." : arena_str(call->arena, str_slice(html, 0, MAX(slash, 1))).data;
    /* The user's own, also under the shared service, whose folder a runner cannot write to. */
    char *state = call->request->diagnose->survey ? place_state_folder(&has_no_home, &ignored) : NULL;
    const char *folder = state ? arena_printf(call->arena, "%s/surveys", state).data : NULL;

    free(state);
    return folder;
}

static int is_survey(const struct dirent *entry)
{
    return str_ends_with(str_from(entry->d_name), STR(SURVEY_SUFFIX));
}

/* Their names are their times. The page makes one again when it finds it gone. */
static void forget_old_surveys(const char *folder)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_survey, versionsort);
    uint64_t bytes = 0;

    for (int i = count - 1; i >= 0; i--) {
        char *path = xasprintf("%s/%s", folder, entries[i]->d_name);
        struct stat status;

        bytes += stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
        if (count - i >= SURVEYS_KEPT || bytes >> 20 >= SURVEYS_MB_MAX)
            unlink(path);
        free(path);
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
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
    const char *folder = survey_output_folder(call);

    *output = (struct survey_output){0};
    if (!report && !call->request->diagnose->survey)
        return true;
    if (report && !check_report(report, err))
        return false;
    if (!folder)
        return error_set(err, "there is no writable folder for the survey: set XDG_STATE_HOME to one");
    if (!report)
        forget_old_surveys(folder);
    if (!env_open_output(call->env, folder, report ? 0666 : 0600, err) ||
        !(output->file = staged_file_create(call->env->staging, "", STAMP_NANOSECONDS, SURVEY_SUFFIX, err)) ||
        !(output->writer = survey_writer_create(staged_file_path(output->file), err)))
        return false;
    *sink = survey_writer_sink(output->writer);
    return true;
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

static bool write_report(const struct job_call *call, const char *survey, const struct diagnosis *diagnosis,
                         const char *problem, struct error *err)
{
    const Drift__Diagnose *request = call->request->diagnose;
    const char *path = job_path(call, request->html_path), *slash = strrchr(path, '/');
    json_t *data = survey_snapshot(survey, diagnosis, err);
    struct buffer page = {0};

    if (!data)
        return false;
    json_object_update_new(data,
                           json_pack("{ss so so s{so so so}}", "version", DRIFT_VERSION, "target",
                                     json_text(bytes_str(request->target_path)), "golden",
                                     json_text(bytes_str(request->golden_path)), "job", "diagnosis",
                                     message_to_json(&call->result->diagnosis->base), "error",
                                     json_text(str_from(problem)), "placement", placement_to_json(call, *problem)));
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
    bool wanted = output->writer && call->result->diagnosis;
    bool ok = !wanted || survey_writer_finish(output->writer, diagnosis, err);

    survey_writer_destroy(output->writer);
    if (!wanted || !ok)
        return ok;
    ok = call->request->diagnose->html_path.len
             ? write_report(call, staged_file_path(output->file), diagnosis, problem, err)
             : staged_file_finish(output->file, err);
    return ok && staging_publish(call->env->staging, err);
}

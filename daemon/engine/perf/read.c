#include "engine/perf/read.h"

#include "base/file.h"
#include "base/scan.h"

bool perf_read_file(struct sample_set *set, const char *path, const struct perf_hints *hints, struct run *run,
                    struct error *err)
{
    struct perf_file file = {set, path, hints, run, 0};
    struct buffer text = {0};
    bool ok = file_read_text(path, PERF_FILE_MAX, &text, err);
    struct str content = scan_trim(buffer_str(&text));

    if (ok && !content.len)
        run_warn(run, "%s is empty", path);
    else if (ok)
        ok = (content.data[0] == '{' ? perf_read_json : perf_read_log)(&file, &text, err) ||
             error_prefix(err, "%s", path);
    buffer_free(&text);
    return ok;
}

/* What Slurm's programs print, and every record of a split job, from the same bytes. The records go in without their
 * checksums, which would turn nearly all away. */
#include <stdlib.h>

#include "engine/comm/log.h"
#include "engine/diagnose/record.h"
#include "runner/slurm/answers.h"
#include "runner/slurm/checked_file.h"
#include "runner/slurm/node_reports.h"
#include "runner/slurm/reasons.h"
#include "runner/slurm/records.h"

static void read_answers(struct str bytes)
{
    struct node_report report = {0};
    task_list tasks = {0};
    struct error err;
    uint64_t id;

    sbatch_answer_parse(bytes, &id, &err);
    squeue_answer_parse(bytes, &tasks, &err);
    reason_dead_end(bytes);
    node_reports_parse(bytes, &report, 1, &err);
    node_report_fini(&report);
    free(tasks.items);
    for (struct str section; checked_file_take(&bytes, &section);)
        continue;
}

static void read_job_records(struct str bytes)
{
    struct part part = part_to_load(bytes);
    struct manifest manifest = {0};
    struct news news = {0};
    struct summary summary;

    manifest_pass(&manifest, &part);
    news_pass(&news, &(struct part){.loading = true, .rest = bytes});
    if (!part.damaged) {
        manifest_index(&manifest);
        news_is_round(&news, &manifest, manifest.batch_count - 1, 0);
    }
    manifest_fini(&manifest);
    news_clear(&news);
    summary_init(&summary);
    summary_pass(&summary, &(struct part){.loading = true, .rest = bytes});
    summary_fini(&summary);
}

static void read_unit_records(struct str bytes)
{
    struct part part = part_to_load(bytes);
    struct unit_record record = {0};
    struct comm_log log = {0};
    struct arena arena = {0};

    record_pass(&record, &(struct part){.loading = true, .rest = bytes});
    record_fini(&record);
    comm_log_pass(&log, &part);
    if (!part.damaged)
        comm_meetings_find(&arena, &log, 1);
    arena_free(&arena);
    comm_log_fini(&log);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct str bytes = {(const char *)data, size};

    read_answers(bytes);
    read_job_records(bytes);
    read_unit_records(bytes);
    return 0;
}

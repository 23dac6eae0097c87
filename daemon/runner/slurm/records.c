#include "runner/slurm/records.h"

#include <stdlib.h>

#include "runner/slurm/checked_file.h"

void manifest_pass(struct manifest *manifest, struct part *part)
{
    part_str(part, &manifest->assignment, &manifest->arena);
    PART_PLAIN(part, manifest->fingerprint);
    manifest->batch_count = part_number(part, manifest->batch_count);
    PART_VECTOR(part, manifest->batch_of);
    PART_VECTOR(part, manifest->weights);
    part_require(part, manifest->batch_count && manifest->batch_count <= manifest->batch_of.count &&
                           manifest->weights.count == manifest->batch_of.count);
    for (size_t unit = 0; unit < manifest->batch_of.count; unit++)
        part_require(part, manifest->batch_of.items[unit] < manifest->batch_count);
}

void manifest_index(struct manifest *manifest)
{
    const uint32_t *batch_of = manifest->batch_of.items;
    size_t count = manifest->batch_of.count;

    manifest->units = ARENA_ARRAY(&manifest->arena, size_t, count);
    manifest->starts = ARENA_ARRAY(&manifest->arena, size_t, manifest->batch_count + 1);
    for (size_t unit = 0; unit < count; unit++)
        manifest->starts[batch_of[unit]]++;
    for (size_t batch = 1; batch <= manifest->batch_count; batch++)
        manifest->starts[batch] += manifest->starts[batch - 1];
    for (size_t unit = count; unit-- > 0;)
        manifest->units[--manifest->starts[batch_of[unit]]] = unit;
}

bool manifest_write(struct manifest *manifest, struct job_folder *place, struct error *err)
{
    struct part part = {0};

    manifest_pass(manifest, &part);
    const struct str sections[] = {STR(DRIFT_VERSION), buffer_str(&part.saved)};
    bool ok = checked_file_write(job_folder_entry(place, "job"), WRITE_REPLACING, sections, ARRAY_LEN(sections), err);
    buffer_free(&part.saved);
    return ok;
}

bool manifest_read(struct manifest *manifest, struct job_folder *place, struct error *err)
{
    const char *path = job_folder_entry(place, "job");
    struct buffer room = {0};
    struct str sections[2];
    bool ok = checked_file_read(path, &room, sections, ARRAY_LEN(sections), err) &&
              (str_equal(sections[0], STR(DRIFT_VERSION)) ||
               error_set(err,
                         "drift %.*s began this job, and this is " DRIFT_VERSION
                         "; give every node the same version, and submit it again",
                         STR_ARG(sections[0])));

    if (ok) {
        struct part part = part_to_load(sections[1]);

        manifest_pass(manifest, &part);
        ok = !part.damaged || error_set(err, "%s is damaged", path);
    }
    if (ok)
        manifest_index(manifest);
    buffer_free(&room);
    return ok;
}

void manifest_fini(struct manifest *manifest)
{
    free(manifest->batch_of.items);
    free(manifest->weights.items);
    arena_free(&manifest->arena);
    *manifest = (struct manifest){0};
}

static void pass_name(struct part *part, const char **name, struct arena *arena)
{
    struct str text = part->loading ? STR("") : str_from(*name);

    part_str(part, &text, arena);
    *name = text.data;
}

static void pass_progress(struct news *news, struct part *part)
{
    PART_LENGTH(part, news->units);
    for (size_t i = 0; i < news->units.count; i++) {
        struct saved_progress *progress = &news->units.items[i];

        progress->unit = part_number(part, progress->unit);
        part_str(part, &progress->stage, &news->arena);
        PART_PLAIN(part, progress->fraction);
        part_require(part, progress->fraction >= 0 && progress->fraction <= 1);
    }
}

static void pass_messages(struct news *news, struct part *part)
{
    PART_LENGTH(part, news->messages);
    for (size_t i = 0; i < news->messages.count; i++) {
        struct kept_message *message = &news->messages.items[i];
        uint64_t level = part_number(part, message->level);

        if (part_require(part, level <= MESSAGE_ERROR))
            message->level = (enum message_level)level;
        part_str(part, &message->text, &news->arena);
    }
}

static void pass_files(struct news *news, struct part *part)
{
    PART_LENGTH(part, news->files);
    for (size_t i = 0; i < news->files.count; i++) {
        struct held_file *file = &news->files.items[i];

        pass_name(part, &file->path, &news->arena);
        pass_name(part, &file->prefix, &news->arena);
        pass_name(part, &file->suffix, &news->arena);
        uint64_t stamp = part_number(part, file->stamp);
        if (part_require(part, stamp <= STAMP_NONE))
            file->stamp = (enum stamp)stamp;
        file->size = part_number(part, file->size);
    }
}

void news_pass(struct news *news, struct part *part)
{
    pass_progress(news, part);
    pass_messages(news, part);
    pass_files(news, part);
}

bool news_read(struct news *news, const char *path, struct buffer *room, struct str *second, struct error *err)
{
    struct str sections[2];

    news_clear(news);
    if (!checked_file_read(path, room, sections, second ? 2 : 1, err))
        return false;
    struct part part = part_to_load(sections[0]);
    news_pass(news, &part);
    if (second)
        *second = sections[1];
    return !part.damaged || error_set(err, "%s is damaged", path);
}

bool news_is_round(const struct news *news, const struct manifest *manifest, size_t batch, size_t start)
{
    const size_t *units = manifest->units + manifest->starts[batch] + start;
    bool fits = news->units.count && news->units.count <= batch_size(manifest, batch) - start;

    for (size_t i = 0; fits && i < news->units.count; i++)
        fits = news->units.items[i].unit == units[i];
    return fits;
}

void news_clear(struct news *news)
{
    free(news->units.items);
    free(news->messages.items);
    free(news->files.items);
    arena_free(&news->arena);
    *news = (struct news){0};
}

static void pass_finding(struct summary *summary, struct finding finding, struct part *part)
{
    PART_PLAIN(part, finding.unit);
    PART_PLAIN(part, finding.position);
    uint64_t verdict = part_number(part, finding.verdict);
    struct str name = part_view(part, str_from(finding.name)), reason = part_view(part, str_from(finding.reason));

    if (part->loading && part_require(part, verdict < VERDICT_COUNT))
        summary_add_finding(summary, finding.unit, finding.position, (enum verdict)verdict, name, reason);
}

void summary_pass(struct summary *summary, struct part *part)
{
    struct tally tally = summary->tally;
    size_t findings = part_count(part, summary->finding_count);

    for (size_t i = 0; i < findings; i++)
        pass_finding(summary, part->loading ? (struct finding){.name = "", .reason = ""} : summary->findings[i], part);
    PART_PLAIN(part, tally);
    if (part->loading)
        summary_add_tally(summary, &tally);
    /* More ranks may tie for the first finding than there is room for findings. */
    const rank_list *tied = &summary->blame.first_ranks;
    size_t ties = part_count(part, findings ? tied->count : 0);
    struct finding first = ties && !part->loading ? summary->findings[0] : (struct finding){0};
    uint64_t verdict = part_number(part, first.verdict);

    PART_PLAIN(part, first.unit.step);
    PART_PLAIN(part, first.position);
    for (size_t i = 0; i < ties && part_require(part, verdict < VERDICT_COUNT); i++) {
        first.unit.rank = (int64_t)part_number(part, part->loading ? 0 : (uint64_t)tied->items[i]);
        if (part->loading)
            summary_add_tie(summary, first.unit, first.position, (enum verdict)verdict);
    }
}

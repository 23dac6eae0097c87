/* survey_writer.h - writes a survey (survey.h) from what diagnose sees.
 *
 * After a failure it writes nothing more, and lets the diagnosis go on. Nothing is synced, since the file is a cache.
 */
#pragma once

#include "engine/diagnose/diagnose.h"

#define SURVEY_UNLIMITED (UINT64_MAX / 4)

struct survey_writer;

/* The file must be absent. One that `is_live` can be read at any time, and shows the steps that are settled. Past
 * `budget` bytes the calls of ranks without a finding are left out, past twice that their layers, and past three times
 * all but each rank's figures. */
struct survey_writer *survey_writer_create(const char *path, bool is_live, uint64_t budget);
/* Takes NULL. */
void survey_writer_destroy(struct survey_writer *writer);

struct diagnose_sink survey_writer_sink(struct survey_writer *writer);

/* Commits the ranks that came since the last call, or with NULL drops them. It marks the causes: the suspects, and the
 * later calls that they stand for. What a rank blamed on its own, and the pass over all ranks did not, only inherits.
 */
void survey_writer_settle(struct survey_writer *writer, const struct diagnosis *diagnosis);
/* Fails if anything has. */
bool survey_writer_check(const struct survey_writer *writer, struct error *err);

/* survey_writer.h - writes a survey (survey.h) from what diagnose sees. */
#pragma once

#include "engine/diagnose/diagnose.h"

struct survey_writer;

/* The file must be absent or empty. Nothing is synced: whoever names it afterwards does that. */
struct survey_writer *survey_writer_create(const char *path, struct error *err);
/* Takes NULL. */
void survey_writer_destroy(struct survey_writer *writer);

struct diagnose_sink survey_writer_sink(struct survey_writer *writer);

/* Marks the causes: the suspects, and the later calls that they stand for. What a rank blamed on its own, and the pass
 * over all ranks did not, only inherits. */
bool survey_writer_finish(struct survey_writer *writer, const struct diagnosis *diagnosis, struct error *err);

/* survey_rank.h - one judged rank, as a survey stores it (survey_format.h). Any number of workers may pack at once. */
#pragma once

#include "engine/diagnose/sink.h"
#include "engine/model/recording.h"
#include "engine/view/survey_format.h"

enum survey_blob { BLOB_OUTLINE, BLOB_MEASURES, BLOB_TRANSFERS, BLOB_LAYERS, BLOB_COUNT };

struct packed_rank {
    struct buffer blobs[BLOB_COUNT];
    struct step_figures figures;
    bool has_finding;
};

/* Whether it is a recording's entry for one parameter, and no operation. */
static inline bool call_lists_parameter(const struct dump *dump, size_t position)
{
    return dump->recording && dump->recording->calls[position].is_parameter;
}

struct packed_rank rank_pack(const struct judged_rank *rank);
void packed_rank_fini(struct packed_rank *packed);

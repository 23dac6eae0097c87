/* survey_rank.h - one judged rank, as a survey stores it (survey_format.h). Any number of workers may pack at once. */
#pragma once

#include "engine/diagnose/sink.h"
#include "engine/view/survey_format.h"

enum survey_blob { BLOB_OUTLINE, BLOB_MEASURES, BLOB_TRANSFERS, BLOB_LAYERS, BLOB_COUNT };

/* What the step comes to. Each is NaN if the dump does not show it. */
struct step_figures {
    double loss, golden_loss, loss_error, loss_noise, gradient_error, gradient_noise, weight_error, weight_noise;
};

struct packed_rank {
    struct buffer blobs[BLOB_COUNT];
    struct step_figures figures;
};

struct packed_rank rank_pack(const struct judged_rank *rank);
void packed_rank_fini(struct packed_rank *packed);

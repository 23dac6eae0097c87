/* parameter_text.h - a node's parameters as the JSON of input_data and output_data.
 *
 * These are most of the file. What the values of one form share is put into words once, as a template
 * with holes for the rest.
 */
#pragma once

#include "engine/measure/line.h"
#include "engine/model/tree.h"

enum { TEMPLATE_SLOTS = 2048 };

/* Belongs to one thread. All zeros is ready for parameter_printer_reset(). */
struct parameter_printer {
    enum dump_mode mode;
    const struct form_text *templates[TEMPLATE_SLOTS][2]; /* By the form's index, and whether it has a score. */
    struct recent_parameter *recent;
    struct arena arena;
    struct buffer room, name;
};

/* Needed before the nodes of other dumps. `mode` is the comparison's, or MODE_STRUCTURE in a build. */
void parameter_printer_reset(struct parameter_printer *printer, enum dump_mode mode);
void parameter_printer_fini(struct parameter_printer *printer);

/* A score is the fields that a comparison adds to a parameter. Those before these are the mode's metrics. */
enum { SCORE_GRADS_AGREE = STATISTICS_METRIC_COUNT, SCORE_RESULT, SCORE_MESSAGES, SCORE_FIELD_COUNT };

/* Gives the mode's fields in their order, and returns their number. */
size_t score_fields(enum dump_mode mode, unsigned fields[SCORE_FIELD_COUNT]);
/* Its data is a C string too. */
struct str score_key(enum dump_mode mode, unsigned field);
void score_add_text(struct buffer *out, const struct line *line, unsigned field);

/* Replaces `input` and `output`. `lines` has one for each parameter, or is NULL if none was compared. */
void parameters_print(struct parameter_printer *printer, const struct node *node, const struct line *lines,
                      struct buffer *input, struct buffer *output);

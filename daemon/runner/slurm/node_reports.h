/* node_reports.h - how the nodes of an allocation send their captures through srun's standard output.
 *
 * srun mixes the nodes' output line by line, and a site's prolog may add lines of its own. So a report travels as short
 * lines of "drift-node <place> <hex digits>".
 */
#pragma once

#include "engine/job/part.h"
#include "engine/topo/capture.h"

/* All zeros is an empty one. */
struct node_report {
    char *name; /* Slurm's. */
    struct captures captures;
    VECTOR(char *) warnings;
};

void node_report_fini(struct node_report *report);

/* `place` is the node's in the allocation, from 0. */
void node_report_print(struct buffer *out, struct node_report *report, uint64_t place);
/* Fills `count` empty reports. Fails if one is missing or damaged. */
bool node_reports_parse(struct str text, struct node_report *reports, size_t count, struct error *err);

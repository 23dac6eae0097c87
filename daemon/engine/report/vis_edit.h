/* vis_edit.h - changes a match in a vis.db as msprobe's viewer does, so that the viewer shows it too. */
#pragma once

#include "engine/formats/visdb/vis_record.h"
#include "engine/measure/line.h"

/* Saves the record's values, its node's match and verdict, and that it was edited. The values lose their old score, and
 * get that of `lines`, if that is not NULL. */
bool vis_record_save(const struct vis_file *file, const struct vis_record *record, const struct line *lines,
                     struct error *err);
/* Gives each collection around a node of the target the worst verdict of its children again. */
bool vis_collections_rejudge(const struct vis_file *file, const struct node *node, struct error *err);

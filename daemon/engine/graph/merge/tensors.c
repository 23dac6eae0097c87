#include "engine/graph/merge/tensors.h"

#include "engine/graph/merge/members.h"
#include "engine/graph/verdicts.h"

bool replica_check_mode(const struct replica *replica, enum dump_mode mode, struct error *err)
{
    size_t slices = replica->layout->sizes[DIMENSION_TP];

    if (slices == 1 || (mode != MODE_MD5 && mode != MODE_TENSOR))
        return true;
    return error_set(err,
                     "%s: with --tp %zu each rank has only a part of a tensor, and the parts of %s dumps cannot be "
                     "joined; dump statistics instead",
                     replica->layout->side, slices, mode == MODE_MD5 ? "md5" : "tensor");
}

void merged_lines_measure(struct tensor_work *work, struct arena *arena, struct node *const *nodes, size_t count,
                          struct line *lines)
{
    struct tensor_work same_ranks = {.run = work->run, .log = work->log, .unit = work->unit};
    struct line *first = lines, *line = lines;

    for (struct node *const *node = nodes; node < nodes + count; node++) {
        for (size_t i = 0; i < node_line_count(*node); i++, line++) {
            enum section section = line->target->place->section;
            const struct dump *target = node_origin(*node, section)->source->dump;
            const struct dump *golden = node_origin((*node)->match, section)->source->dump;

            if (line > first && (target != same_ranks.target || golden != same_ranks.golden)) {
                lines_measure_tensors(&same_ranks, arena, first, (size_t)(line - first));
                first = line;
            }
            same_ranks.target = target;
            same_ranks.golden = golden;
        }
    }
    lines_measure_tensors(&same_ranks, arena, first, (size_t)(line - first));
}

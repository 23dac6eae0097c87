#include "engine/formats/recording/unwritten.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "engine/formats/msprobe/dry_run.h"

static bool is_moved(const struct dump *dump, const struct recorded_tensor *tensor)
{
    return tensor->call == NO_INDEX || call_has(&dump->calls[tensor->call], OP_MOVES);
}

/* FSDP gives a tensor new memory without any op, and views it before it fills it. So a tensor from nowhere counts too,
 * unless something is computed from it. */
void recording_mark_unwritten(const struct dump *dump, struct recorded_tensor *tensors, uint32_t count)
{
    bool *is_used = xcalloc(count, sizeof *is_used);

    for (uint32_t i = count; i-- > 0;)
        for (size_t k = 0; (is_used[i] || !is_moved(dump, &tensors[i])) && k < tensors[i].source_count; k++)
            is_used[tensors[i].sources[k]] = true;
    for (uint32_t i = 0; i < count; i++) {
        struct recorded_tensor *tensor = &tensors[i];

        tensor->may_be_unwritten =
            tensor->is_unseen || (tensor->call == NO_INDEX && !tensor->source_count && !is_used[i]);
        for (size_t k = 0; is_moved(dump, tensor) && k < tensor->source_count; k++)
            tensor->may_be_unwritten |= tensors[tensor->sources[k]].may_be_unwritten;
    }
    free(is_used);
}

void recording_mark_dry_run(struct dump *dump, struct call *calls, const struct recording *recording)
{
    const struct pyval *nodes = recording->stacks->nodes, *frames = recording->stacks->frames->items;
    bool *is_dry = xcalloc(nodes->count, sizeof *is_dry);

    for (size_t i = 0; i < nodes->count; i++) {
        int64_t caller = nodes->items[i].items[0].integer;
        const struct pyval *frame = frames[nodes->items[i].items[1].integer].items;

        is_dry[i] = (caller >= 0 && is_dry[caller]) || frame_learns_shapes(pyval_str(&frame[0]), pyval_str(&frame[2]));
    }
    for (size_t i = 0; i < dump->call_count; i++) {
        calls[i].is_dry_run = recording->calls[i].stack != NO_INDEX && is_dry[recording->calls[i].stack];
        dump->has_dry_run |= calls[i].is_dry_run;
    }
    free(is_dry);
}

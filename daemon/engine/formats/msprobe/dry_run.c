#include "engine/formats/msprobe/dry_run.h"

#include "engine/formats/msprobe/files.h"

/* The stages send each other the shapes as pickled objects. A dump of modules alone shows only that one ran twice. */
static bool may_have_dry_run(const struct dump *dump, const struct call *calls)
{
    bool has_apis = false, has_repeats = false;

    for (const struct call *call = calls; call < calls + dump->call_count && call->phase != PHASE_BACKWARD; call++) {
        for (size_t i = 0; call->comm && !op_is_collective(call->callee->op) && i < call->value_count; i++)
            if (call->values[i].form->dtype == DTYPE_UINT8)
                return true;
        has_apis |= !call_is_module(call);
        has_repeats |= call->number == 1;
    }
    return !has_apis && has_repeats;
}

bool frame_learns_shapes(struct str file, struct str function)
{
    return str_ends_with(function, STR("_inference")) && str_contains(file, STR("distributed/pipelining/"));
}

static bool learns_shapes(const struct stack *stack)
{
    for (size_t i = 0; stack && i < stack->count; i++)
        if (frame_learns_shapes(stack->frames[i].file, stack->frames[i].function))
            return true;
    return false;
}

void dry_run_mark(struct dump *dump, struct call *calls)
{
    struct arena scratch = {0};
    struct error ignored; /* Whoever needs the stacks reports it. */

    if (dump->is_lone_process || !may_have_dry_run(dump, calls))
        return;
    const struct stacks *stacks = stack_file_read(&scratch, dump->folder, NULL, &ignored);
    for (size_t i = 0; stacks && i < dump->call_count; i++) {
        calls[i].is_dry_run = calls[i].phase == PHASE_GRADIENTS
                                  ? i && calls[i - 1].is_dry_run
                                  : learns_shapes(stacks_find_caller(stacks, calls[i].label));
        dump->has_dry_run |= calls[i].is_dry_run;
    }
    arena_free(&scratch);
}

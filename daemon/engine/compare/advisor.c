#include "engine/compare/advisor.h"

static bool may_be_nondeterministic(const struct call *call)
{
    static const struct str apis[] = {STR_INIT("conv2d"),   STR_INIT("conv3d"),     STR_INIT("matmul"),
                                      STR_INIT("nll_loss"), STR_INIT("layer_norm"), STR_INIT("lstm")};
    struct str stem = call->callee->label;

    return str_is_one_of(str_pop_last(&stem), apis, ARRAY_LEN(apis));
}

static const char *advice_for(struct failing_row suspect)
{
    enum section section = suspect.shown.value->place->section;
    bool backward = suspect.shown.call->phase == PHASE_BACKWARD || suspect.shown.call->phase == PHASE_GRADIENTS;

    if (suspect.is_uncompared)
        return "This value could not be compared, and its Note says why. Dump both runs alike, or map its name.";
    if (section == SECTION_DEBUG)
        return "This value was saved by hand. Save the values that it is computed from, to find where they part.";
    if (section == SECTION_INPUT || section == SECTION_PARAMETERS)
        return backward ? "This gradient differs before the op runs. See whether the forward pass already differs."
                        : "This input differs before the op runs. Find what produced it, and suspect an in-place "
                          "op or overwritten memory.";
    if (may_be_nondeterministic(suspect.shown.call))
        return "This op may not be deterministic. Run both jobs again in deterministic mode.";
    return backward ? "The difference starts in this op. Examine its backward implementation."
                    : "The difference starts in this op. Examine its forward implementation.";
}

bool advisor_write(const struct compared_pair *pair, struct failing_row suspect, char **text, struct error *err)
{
    const char *prefix = unit_file_prefix(pair->arena, pair->unit, "advisor");
    struct staged_file *file = staged_file_create(pair->job->env->staging, prefix, STAMP_SECONDS, ".txt", err);
    struct buffer content = {0};

    if (suspect.shown.value) {
        struct str name = suspect.name;

        buffer_printf(&content, "Line: %zu\nSuspect Nodes: ", suspect.index);
        /* A line break in a name would pass for another field. */
        for (size_t i = 0; i < name.len; i++)
            buffer_add_char(&content, (char)((unsigned char)name.data[i] < ' ' ? ' ' : name.data[i]));
        buffer_printf(&content, "\nExpert Advice: %s\n", advice_for(suspect));
    } else {
        buffer_add(&content, STR("Line: NA\nSuspect Nodes: NA\nExpert Advice: No line is an error or a warning.\n"));
    }
    bool ok = file && staged_file_write(file, buffer_str(&content), err) && staged_file_finish(file, err);
    *text = ok ? xstrdup(buffer_cstr(&content)) : NULL;
    buffer_free(&content);
    return ok;
}

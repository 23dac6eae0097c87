#include "engine/diagnose/checkpoint/finding.h"

#include <inttypes.h>
#include <stdlib.h>

#include "engine/diagnose/accept.h"

enum { SOURCES_NAMED = 4 };

/* A fault that an entry of --accept covered when it was found. */
struct excused_fault {
    struct tensor_finding finding, *own;
    struct str label;
    struct excused_fault *next;
};

static bool is_accepted(const struct accept_list *list, struct str label, const struct tensor_finding *finding)
{
    struct str module = label;

    str_pop_last(&module);
    return (finding->is_doubt ? accept_list_settles : accept_list_excuses)(list, label, module, finding->cause,
                                                                           finding->error);
}

void finding_add(struct judged_checkpoints *judged, const struct paired_tensor *paired, enum side side,
                 struct tensor_finding finding, const char *format, ...)
{
    struct tensor_finding *own = finding_of(judged, paired, side);
    bool accepted = is_accepted(judged->accept, paired->tensor->label, &finding);
    va_list args;

    if (own->reason && (finding.is_doubt || !own->is_doubt))
        return;
    va_start(args, format);
    char *reason = xvasprintf(format, args);
    va_end(args);
    finding.rule = format;
    finding.reason = arena_str(judged->arena, str_from(reason)).data;
    free(reason);
    if (!accepted) {
        *own = finding;
        return;
    }
    own->is_accepted = true;
    if (!finding.is_doubt)
        judged->excused =
            arena_copy(judged->arena, &(struct excused_fault){finding, own, paired->tensor->label, judged->excused},
                       sizeof *judged->excused);
}

void findings_restore_unexcused(struct judged_checkpoints *judged)
{
    for (const struct excused_fault *fault = judged->excused; fault; fault = fault->next)
        if (!is_accepted(judged->accept, fault->label, &fault->finding))
            *fault->own = fault->finding;
}

static void add_trait(struct buffer *out, bool applies, const char *text)
{
    if (applies)
        buffer_printf(out, "%s%s", out->len ? ", " : "", text);
}

static void add_layout(struct buffer *out, const struct tensor_link *link)
{
    bool is_repeated = link->repeated_lines[SIDE_TARGET] || link->repeated_lines[SIDE_GOLDEN];

    add_trait(out, link->is_transposed, "transposed");
    add_trait(out, link->is_interleaved && link->head_part != HEAD_REST && (link->is_reordered || !is_repeated),
              link->cuts->length == 1 ? "interleaved"
              : link->cuts->step == 1 ? "interleaved by rows"
                                      : "interleaved by columns");
    buffer_add(out, str_from(link->head_length ? " in a part of each head" : ""));
    add_trait(out, link->repeated_lines[SIDE_TARGET], "stored with repeated heads");
    add_trait(out, link->repeated_lines[SIDE_GOLDEN], "without the golden tensor's repeated heads");
    add_trait(out, link->offset, link->offset > 0 ? "raised by 1" : "lowered by 1");
    add_trait(out, link->tolerance.factor != 1, "scaled by ");
    if (link->tolerance.factor != 1)
        buffer_printf(out, "%.*g", link->tolerance.roundoff > 1e-4 ? 3 : 6, link->tolerance.factor);
    add_trait(out, link->through != DTYPE_UNKNOWN, "equal once rounded to ");
    buffer_add(out, str_from(link->through != DTYPE_UNKNOWN ? dtypes[link->through].name : ""));
}

const char *link_layout_text(struct arena *arena, const struct tensor_link *link)
{
    struct buffer text = {0};

    add_layout(&text, link);
    add_trait(&text, !text.len, "equal");
    return buffer_move_to(&text, arena).data;
}

const char *link_text(struct arena *arena, const struct tensor_link *link)
{
    enum dtype ours = link->tensors[SIDE_TARGET]->stored.dtype, theirs = link->tensors[SIDE_GOLDEN]->stored.dtype;
    const char *layout = link_layout_text(arena, link);

    if (link->likeness == LIKENESS_CLOSE)
        return arena_printf(arena, "%s but for rounding", layout).data;
    return ours == theirs
               ? layout
               : arena_printf(arena, "%s after a change from %s to %s", layout, dtypes[theirs].name, dtypes[ours].name)
                     .data;
}

const char *lines_text(struct arena *arena, const struct saved_tensor *tensor, struct line_cut cut, uint64_t first,
                       uint64_t count)
{
    const char *noun = cut.length == 1                  ? "elements"
                       : cut.step == 1                  ? "rows"
                       : tensor->stored.shape.dims == 2 ? "columns"
                                                        : "lines";

    return arena_printf(arena, "%s %" PRIu64 ":%" PRIu64, noun, first, first + count).data;
}

const char *shape_text(struct arena *arena, const struct saved_tensor *tensor)
{
    struct buffer text = {0};

    shape_add_text(&text, tensor->stored.shape);
    return buffer_move_to(&text, arena).data;
}

static void add_sources(struct buffer *out, const struct paired_tensor *target, bool by_family)
{
    struct str names[SOURCES_NAMED];
    size_t count = 0;

    for (const struct tensor_link *link = target->links; link; link = link->next[SIDE_TARGET]) {
        const struct saved_tensor *golden = link->tensors[SIDE_GOLDEN];
        struct str name = by_family ? golden->name.family : golden->label;

        if (str_is_one_of(name, names, count))
            continue;
        if (count == SOURCES_NAMED) {
            buffer_add(out, STR(" + ..."));
            return;
        }
        buffer_printf(out, "%s%.*s", count ? " + " : "", STR_ARG(name));
        names[count++] = name;
    }
}

/* The two parts of a head count as one. */
static bool has_several_parts(const struct paired_tensor *paired, enum side side)
{
    size_t count = 0;

    for (const struct tensor_link *link = paired->links; link && count < 2; link = link->next[side])
        count += link->head_part != HEAD_REST;
    return count > 1;
}

const char *making_text(struct arena *arena, const struct content_pairing *content, const struct paired_tensor *target,
                        bool by_family)
{
    const struct tensor_link *link = target->links;
    const struct paired_tensor *golden = link_end(content, link, SIDE_GOLDEN);
    bool is_split = !link_covers(link, SIDE_GOLDEN) && has_several_parts(golden, SIDE_GOLDEN) && !golden->spare.count;
    bool is_fused = has_several_parts(target, SIDE_TARGET);
    struct buffer text = {0}, layout = {0};

    if (link->qkv_part) {
        buffer_add(&text, STR("regrouped"));
    } else if (is_fused || is_split) {
        buffer_add(&text, is_fused ? STR("fused from ") : STR("split from "));
        add_sources(&text, target, by_family);
    }
    /* Its parts may each have a layout of their own, as when only the queries are scaled. */
    for (size_t seen = 0; link && seen < SOURCES_NAMED; link = link->next[SIDE_TARGET], seen++, layout.len = 0) {
        add_layout(&layout, link);
        add_trait(&text, layout.len && !str_contains(buffer_str(&text), buffer_str(&layout)), buffer_cstr(&layout));
    }
    buffer_free(&layout);
    if (target->spare.count) {
        add_trait(&text, true, "padded in ");
        buffer_add(&text, str_from(lines_text(arena, target->tensor, target->spare.cut, target->spare.first,
                                              target->spare.count)));
    }
    add_trait(&text, golden->spare.count, "without the golden tensor's padding");
    add_trait(&text, !text.len && !shape_equal(target->tensor->stored.shape, golden->tensor->stored.shape), "reshaped");
    return buffer_move_to(&text, arena).data;
}

#include "engine/diagnose/checkpoint/answer.h"

#include <stdlib.h>

#include "engine/measure/outliers.h"

enum { NAMES_SHOWN = 3, RELATIONS_SHOWN = 24, DOUBTS_SHOWN = 10, LOCATED_MAX = 1 << 22 };

struct wrong_elements {
    const struct tensor_link *link;
    struct outliers outliers;
    uint64_t seen;
    double gap_sum;
};

static void find_wrong_elements(void *context, double *target, double *golden, size_t count)
{
    struct wrong_elements *wrong = context;
    struct outliers *outliers = &wrong->outliers;

    if (!wrong->link->difference.nonfinite_differs &&
        !tolerance_count_doubles(&wrong->link->tolerance, target, golden, count).intolerable) {
        wrong->seen += count;
        return;
    }
    for (size_t i = 0; i < count; i++, wrong->seen++) {
        wrong->gap_sum += target[i] - golden[i];
        if (target[i] == golden[i] || tolerance_allows(&wrong->link->tolerance, target[i], golden[i]))
            continue;
        uint64_t address = view_address(wrong->link->views, wrong->seen);
        for (uint32_t dim = outliers->shape.dims; dim-- > 0; address /= outliers->shape.sizes[dim])
            outliers->at[dim] = address % outliers->shape.sizes[dim];
        outliers_add(outliers, target[i], golden[i]);
    }
}

static char *locate_difference(const struct judged_checkpoints *judged, const struct tensor_link *link)
{
    struct wrong_elements wrong = {link, {.shape = link->tensors[SIDE_TARGET]->stored.shape}, 0, 0};
    double count = (double)link->difference.count, error_square = link->difference.sums.error_square;
    struct tensor sides[SIDE_COUNT];
    struct buffer text = {0};
    struct error err;

    /* Seconds would only show that it is wrong everywhere. */
    if (count > LOCATED_MAX && (double)link->difference.elements.intolerable > 0.9 * count)
        return NULL;
    for (enum side side = 0; side < SIDE_COUNT; side++)
        stored_view(&link->tensors[side]->stored, &link->views[side], &sides[side]);
    if (!tensors_visit(judged->content->meter.meter, &sides[SIDE_TARGET], &sides[SIDE_GOLDEN], find_wrong_elements,
                       &wrong, &(struct difference){0}, &err))
        return xasprintf("The tensors could not be read again, to say how they differ: %s.", err.text);
    if (count > 1 && wrong.gap_sum * wrong.gap_sum / count > 0.99 * error_square)
        return xasprintf("The target is the golden tensor plus %.4g.", wrong.gap_sum / count);
    if (!wrong.outliers.count)
        return NULL;
    outliers_add_text(&text, &wrong.outliers);
    buffer_add_char(&text, '.');
    return buffer_release(&text);
}

/* The tensors of one family with one kind of finding. */
struct finding_group {
    const struct paired_tensor *first;
    const struct tensor_finding *finding;
    enum side side;
    uint32_t position, count;
};

static void group_findings(const struct judged_checkpoints *judged, struct map *groups)
{
    uint32_t position = 0;

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        EACH_TENSOR (paired, judged->content, side) {
            const struct tensor_finding *finding = finding_of(judged, paired, side);
            uint64_t key[] = {str_hash(paired->tensor->name.family), (uintptr_t)finding->rule, side, finding->is_doubt};
            struct map_entry *entry = finding->reason ? map_put_copy(groups, STR_BYTES(key), NULL) : NULL;

            if (entry && !entry->pointer)
                entry->pointer = arena_copy(groups->arena, &(struct finding_group){paired, finding, side, position, 0},
                                            sizeof(struct finding_group));
            if (entry)
                ((struct finding_group *)entry->pointer)->count++;
            position += side == SIDE_TARGET || entry;
        }
    }
}

static void add_suspect(struct checkpoint_answer *answer, const struct judged_checkpoints *judged,
                        const struct finding_group *group)
{
    const struct tensor_finding *finding = group->finding;
    const struct tensor_link *link = finding->link;
    const struct paired_tensor *namesake = group->first->namesake;
    struct tensor_suspect *suspect = &answer->suspects[answer->suspect_count++];

    *suspect = (struct tensor_suspect){
        {xstrdup_str(group->first->tensor->label)}, finding->cause, group->position, group->count, finding->error};
    suspect->texts[SUSPECT_REASON] = xasprintf("it %s", finding->reason);
    if (link || namesake || group->side == SIDE_GOLDEN)
        suspect->texts[SUSPECT_GOLDEN_OP] = xstrdup_str((link       ? link->tensors[SIDE_GOLDEN]
                                                         : namesake ? namesake->tensor
                                                                    : group->first->tensor)
                                                            ->label);
    if (link && link->likeness == LIKENESS_DIFFERENT && !link->is_misplaced && !link->is_misshapen)
        suspect->texts[SUSPECT_DETAIL] = locate_difference(judged, link);
    if (group->count > 1)
        suspect->texts[SUSPECT_SPREAD] =
            xasprintf("%u tensors of %.*s", group->count, STR_ARG(group->first->tensor->name.family));
}

/* A bias is often wrong only because its weight is. What is absent may be what was misplaced. */
static int turn_of(const struct finding_group *group)
{
    return group->side == SIDE_GOLDEN ? 2 : group->first->tensor->name.is_bias;
}

static void add_findings(struct checkpoint_answer *answer, const struct judged_checkpoints *judged,
                         struct arena *scratch)
{
    struct map groups;
    size_t doubts = 0;

    map_init(&groups, scratch, 0);
    group_findings(judged, &groups);
    for (size_t i = 0; i < 3 * groups.count; i++) {
        const struct finding_group *group = groups.entries[i % groups.count].pointer;
        const struct saved_tensor *tensor = group->first->tensor;

        /* An activation after a suspect only inherits its error. */
        if (turn_of(group) != (int)(i / groups.count) ||
            (group->finding->is_doubt && answer->suspect_count && tensor->use == USE_COMPUTED))
            continue;
        if (!group->finding->is_doubt && answer->suspect_count < DIAGNOSIS_SUSPECTS_MAX)
            add_suspect(answer, judged, group);
        else if (group->finding->is_doubt && doubts++ < DOUBTS_SHOWN)
            VECTOR_PUSH(answer->missing,
                        xasprintf("%s%s %s. If that is meant, list it under --accept.", tensor->label.data,
                                  group->count > 1 ? ", like others of its kind," : "", group->finding->reason));
    }
}

/* Tensors of which one thing is said. */
struct named_tensors {
    struct str families[NAMES_SHOWN];
    size_t family_count, count;
    bool has_more;
};

static void mention(struct map *sentences, const char *text, struct str family)
{
    struct map_entry *entry = map_put_copy(sentences, str_from(text), NULL);
    struct named_tensors *named = entry->pointer =
        entry->pointer ? entry->pointer : ARENA_NEW(sentences->arena, struct named_tensors);

    named->count++;
    if (str_is_one_of(family, named->families, named->family_count))
        return;
    named->has_more |= named->family_count == NAMES_SHOWN;
    if (!named->has_more)
        named->families[named->family_count++] = family;
}

/* Returns whether its elements were compared. */
static bool mention_tensor(struct map *sentences, struct arena *texts, const struct judged_checkpoints *judged,
                           const struct paired_tensor *paired, enum side side)
{
    static const char *const tied[SIDE_COUNT] = {"tied to another tensor, and stored once in the target",
                                                 "tied to another tensor, and stored once in the golden checkpoint"};
    const struct tensor_link *link = paired->links;
    const struct tensor_finding *finding = finding_of(judged, paired, side);
    struct str family = paired->tensor->name.family;

    if (paired->twin && !paired->original)
        mention(sentences, tied[!side], family);
    if (paired->is_zero_bias)
        mention(sentences, "all zeros, and only in the target", family);
    if (!link && !paired->twin && tensor_is_optional(paired))
        mention(sentences,
                side == SIDE_TARGET
                    ? "not compared, being state of training or a buffer that only the target has"
                    : "not compared, being state of training or a buffer that only the golden checkpoint has",
                family);
    if (side == SIDE_GOLDEN || !link || (finding->reason && !finding->is_doubt) || finding->is_accepted)
        return link || paired->twin || paired->is_zero_bias;
    const char *making = making_text(texts, judged->content, paired, true);
    enum dtype ours = paired->tensor->stored.dtype, theirs = link->tensors[SIDE_GOLDEN]->stored.dtype;
    const struct paired_tensor *golden = link_end(judged->content, link, SIDE_GOLDEN);

    if (*making)
        mention(sentences, making, family);
    if (link->likeness == LIKENESS_CLOSE)
        mention(sentences, "taken for activations, and equal but for rounding", family);
    if (ours != theirs)
        mention(sentences, arena_printf(texts, "changed from %s to %s", dtypes[theirs].name, dtypes[ours].name).data,
                family);
    /* Of the two, the one that the golden checkpoint names is not the copy. */
    bool is_second = golden->namesake ? golden->namesake != paired : golden->links != link;
    if (is_second && golden->links->next[SIDE_GOLDEN] && link_covers(link, SIDE_GOLDEN) && !paired->original)
        mention(sentences, tied[SIDE_GOLDEN], family);
    else if (!paired->namesake && !link->next[SIDE_TARGET] && link_covers(link, SIDE_GOLDEN))
        mention(sentences, "renamed", family);
    return true;
}

/* Each relation is said once. */
static void add_notes(struct checkpoint_answer *answer, const struct judged_checkpoints *judged, struct arena *scratch)
{
    struct arena texts = {0};
    struct buffer text = {0};
    struct map sentences;

    map_init(&sentences, scratch, 0);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        const struct checkpoint *checkpoint = judged->dumps[side]->checkpoint;

        EACH_TENSOR (paired, judged->content, side) {
            bool is_compared = mention_tensor(&sentences, &texts, judged, paired, side);

            answer->compared += side == SIDE_TARGET && is_compared;
            answer->accepted += finding_of(judged, paired, side)->is_accepted;
            answer->noise =
                paired->links && link_is_computed(paired->links) ? judged->content->meter.noise : answer->noise;
            arena_reset(&texts);
        }
        for (size_t i = 0; i < MIN(checkpoint->unread_count, NAMES_SHOWN); i++)
            buffer_printf(&text, "%s%s",
                          i                     ? ", "
                          : side == SIDE_TARGET ? "Not read of the target: "
                                                : "Not read of the golden checkpoint: ",
                          checkpoint->unread[i]);
        if (checkpoint->unread_count > NAMES_SHOWN)
            buffer_printf(&text, " and %zu more", checkpoint->unread_count - NAMES_SHOWN);
        if (text.len)
            VECTOR_PUSH(answer->notes, xasprintf("%s.", buffer_cstr(&text)));
        text.len = 0;
        if (judged->content->widened_from[side] != DTYPE_UNKNOWN)
            VECTOR_PUSH(answer->notes, xasprintf("The %s activations were computed in %s: they hold no finer numbers.",
                                                 side == SIDE_TARGET ? "target's" : "golden",
                                                 dtypes[judged->content->widened_from[side]].name));
    }
    for (size_t i = 0; i < MIN(sentences.count, RELATIONS_SHOWN); i++, text.len = 0) {
        const struct named_tensors *named = sentences.entries[i].pointer;

        for (size_t k = 0; k < named->family_count; k++)
            buffer_printf(&text, "%s%.*s", k ? ", " : "", STR_ARG(named->families[k]));
        VECTOR_PUSH(answer->notes,
                    xasprintf("%zu %s %.*s: %s%s.", named->count, named->count > 1 ? "tensors are" : "tensor is",
                              STR_ARG(sentences.entries[i].key), buffer_cstr(&text),
                              named->has_more ? " and others" : ""));
    }
    if (sentences.count > RELATIONS_SHOWN)
        VECTOR_PUSH(answer->notes, xasprintf("The table of `drift compare` has %zu more relations.",
                                             sentences.count - RELATIONS_SHOWN));
    buffer_free(&text);
    arena_free(&texts);
}

void answer_fill(struct checkpoint_answer *answer, const struct judged_checkpoints *judged)
{
    struct arena scratch = {0};

    answer->tensors = judged->content->counts[SIDE_TARGET];
    add_findings(answer, judged, &scratch);
    add_notes(answer, judged, &scratch);
    arena_free(&scratch);
}

void answer_pass(struct checkpoint_answer *answer, struct part *part)
{
    size_t count = part_count(part, answer->suspect_count);

    answer->suspect_count = part_require(part, count <= DIAGNOSIS_SUSPECTS_MAX) ? count : 0;
    for (struct tensor_suspect *suspect = answer->suspects; suspect < answer->suspects + answer->suspect_count;
         suspect++) {
        PART_PLAIN(part, *suspect);
        part_require(part, suspect->cause < CAUSE_COUNT);
        for (size_t i = 0; i < SUSPECT_TEXT_COUNT; i++)
            part_text(part, &suspect->texts[i]);
    }
    PART_LENGTH(part, answer->notes);
    for (size_t i = 0; i < answer->notes.count; i++)
        part_text(part, &answer->notes.items[i]);
    PART_LENGTH(part, answer->missing);
    for (size_t i = 0; i < answer->missing.count; i++)
        part_text(part, &answer->missing.items[i]);
    PART_PLAIN(part, answer->tensors);
    PART_PLAIN(part, answer->compared);
    PART_PLAIN(part, answer->accepted);
    PART_PLAIN(part, answer->noise);
}

void answer_fini(struct checkpoint_answer *answer)
{
    for (size_t i = 0; i < answer->suspect_count * SUSPECT_TEXT_COUNT; i++)
        free(answer->suspects[i / SUSPECT_TEXT_COUNT].texts[i % SUSPECT_TEXT_COUNT]);
    for (size_t i = 0; i < answer->notes.count; i++)
        free(answer->notes.items[i]);
    for (size_t i = 0; i < answer->missing.count; i++)
        free(answer->missing.items[i]);
    free(answer->notes.items);
    free(answer->missing.items);
}

/* Looks up whole tensors, by a sample of their elements. */
#include <stdlib.h>

#include "engine/pair/content/search.h"

enum { TWINS_TRIED = 8 };

struct whole_sample {
    struct paired_tensor *paired;
    uint64_t hash;
    bool is_constant;
    size_t dealt; /* Of the first of some equal golden tensors: so many of them are in use. */
    const struct paired_tensor *choice;
    bool is_ambiguous;
};

struct whole_search {
    enum dtype kind;
    VECTOR(struct whole_sample) samples; /* The golden tensors in their order, then those that are sought. */
    size_t golden_count;
    key_index index; /* A set is a golden tensor. */
};

static bool take_sample(struct content_search *search, void *context, size_t index, struct error *err)
{
    const struct whole_search *wholes = context;
    struct whole_sample *sample = &wholes->samples.items[index];
    const struct saved_tensor *saved = sample->paired->tensor;
    double numbers[SAMPLE_MAX];
    size_t count;

    if (!takes_part(sample->paired))
        return true;
    if (!search_read_sample(search, saved, numbers, &count, err))
        return false;
    sample->hash = key_hash(wholes->kind, saved, saved->stored.count, numbers, count, &sample->is_constant);
    return true;
}

static bool index_wholes(struct content_search *search, struct whole_search *wholes)
{
    wholes->golden_count = search->content->counts[SIDE_GOLDEN];
    for (size_t i = 0; i < wholes->golden_count; i++)
        VECTOR_PUSH(wholes->samples, (struct whole_sample){.paired = &search->content->tensors[SIDE_GOLDEN][i]});
    for (size_t i = 0; i < search->wanted.count; i++)
        VECTOR_PUSH(wholes->samples, (struct whole_sample){.paired = search->wanted.items[i]});
    bool ok = search_each(search, wholes->samples.count, take_sample, wholes);
    for (uint32_t i = 0; i < wholes->golden_count; i++)
        VECTOR_PUSH(wholes->index, (struct content_key){wholes->samples.items[i].hash, i, 0});
    keys_sort(&wholes->index);
    return ok;
}

static struct paired_tensor *candidate_at(const struct whole_search *wholes, size_t at, uint64_t hash)
{
    return at < wholes->index.count && wholes->index.items[at].hash == hash
               ? wholes->samples.items[wholes->index.items[at].set].paired
               : NULL;
}

/* Equal tensors, such as new norms, are dealt out in order, so that the two sides must have as many. */
static void choose(struct whole_search *wholes, struct whole_sample *sample)
{
    size_t first = keys_find(&wholes->index, (struct content_key){.hash = sample->hash});
    struct paired_tensor *any = candidate_at(wholes, first, sample->hash), *unused;

    if (!any || (sample->is_constant && sample->paired->namesake))
        return;
    size_t *used = &wholes->samples.items[wholes->index.items[first].set].dealt;
    while ((unused = candidate_at(wholes, first + *used, sample->hash)) && unused->score)
        ++*used;
    if (unused)
        unused->score = 1;
    sample->choice = unused ? unused : sample->is_constant ? NULL : any;
    sample->is_ambiguous = candidate_at(wholes, first + 1, sample->hash) != NULL;
}

static bool offer_choice(struct content_search *search, void *context, size_t index, struct error *err)
{
    const struct whole_search *wholes = context;
    const struct whole_sample *sample = &wholes->samples.items[wholes->golden_count + index];
    const struct tensor_link *present = sample->paired->links;

    if (!sample->choice || sample->choice->tensor->stored.count != sample->paired->tensor->stored.count ||
        (present && present->tensors[SIDE_GOLDEN] == sample->choice->tensor))
        return true;
    struct tensor_link link = link_of_wholes(sample->paired->tensor, sample->choice->tensor);
    link.is_ambiguous = sample->is_ambiguous;
    return search_offer(search, sample->paired, &link, 1, 0, err);
}

bool search_wholes(struct content_search *search, enum dtype kind)
{
    struct whole_search wholes = {.kind = kind};
    bool ok = index_wholes(search, &wholes);

    for (size_t i = wholes.golden_count; ok && i < wholes.samples.count; i++)
        choose(&wholes, &wholes.samples.items[i]);
    ok = ok && search_each(search, search->wanted.count, offer_choice, &wholes);
    free(wholes.samples.items);
    free(wholes.index.items);
    return ok;
}

static bool find_twin(struct content_search *search, void *context, size_t index, struct error *err)
{
    const struct whole_search *wholes = context;
    const struct whole_sample *sample = &wholes->samples.items[wholes->golden_count + index];
    const struct saved_tensor *own = sample->paired->tensor;
    size_t first = keys_find(&wholes->index, (struct content_key){.hash = sample->hash});
    struct paired_tensor *other;

    for (size_t at = first;
         at < first + TWINS_TRIED && !sample->paired->twin && (other = candidate_at(wholes, at, sample->hash)); at++) {
        if (!other->links || !shape_equal(own->stored.shape, other->tensor->stored.shape) || sample->is_constant ||
            !tensors_may_be_tied(own, other->tensor, other->links->tensors[SIDE_TARGET]))
            continue;
        struct tensor_link link = link_of_wholes(own, other->tensor);
        if (!link_measure(&search->content->meter, &link, err))
            return false;
        sample->paired->twin = link_holds(&link) && !link.difference.elements.unequal ? other : NULL;
    }
    return true;
}

bool search_golden_twins(struct content_search *search)
{
    struct whole_search wholes = {.kind = DTYPE_FLOAT64};

    search->wanted.count = 0;
    for (size_t i = 0; i < search->content->counts[SIDE_GOLDEN]; i++) {
        struct paired_tensor *golden = &search->content->tensors[SIDE_GOLDEN][i];

        if (takes_part(golden) && !golden->links && !golden->namesake)
            VECTOR_PUSH(search->wanted, golden);
    }
    bool ok = !search->wanted.count ||
              (index_wholes(search, &wholes) && search_each(search, search->wanted.count, find_twin, &wholes));
    free(wholes.samples.items);
    free(wholes.index.items);
    return ok;
}

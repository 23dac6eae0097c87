#include "engine/pair/content/content.h"

#include <stdlib.h>

#include "engine/pair/content/search.h"

/* A large tensor that is this near its partner has been trained or damaged, and is not sought anywhere else. */
#define NEAR_ERROR 0.05
enum { LARGE_COUNT = 1 << 16, TAIL_PARTS_MAX = 10, LAYER_NORMS_MAX = 8 };

static void list_tensors(struct content_search *search, struct arena *arena, const struct pairing *pairing)
{
    const struct checkpoint *sides[] = {pairing->target->checkpoint, pairing->golden->checkpoint};
    struct content_pairing *content = search->content;
    bool trains[SIDE_COUNT] = {0};

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        content->counts[side] = sides[side]->count;
        content->tensors[side] = ARENA_ARRAY(arena, struct paired_tensor, sides[side]->count);
        for (size_t i = 0; i < sides[side]->count; i++) {
            const struct saved_tensor *tensor = content->tensors[side][i].tensor = &sides[side]->tensors[i];

            trains[side] |= tensor->use == USE_TRAINING;
            search->target_count += side == SIDE_TARGET ? (double)tensor->stored.count : 0;
        }
    }
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        EACH_TENSOR (paired, content, side)
            paired->is_set_aside = paired->tensor->use == USE_TRAINING && !trains[!side];
    }
    content->meter = (struct link_meter){search->options->meter, 0, search->options->wants_ranges};
}

static bool check_copy(struct content_search *search, void *context, size_t index, struct error *err)
{
    struct paired_tensor *copy = search->wanted.items[index];
    struct tensor_link link = link_of_wholes(copy->tensor, copy->original->tensor);

    (void)context;
    if (!link_measure(&search->content->meter, &link, err))
        return false;
    copy->twin = link_holds(&link) && !link.difference.elements.unequal ? copy->original : NULL;
    return true;
}

/* Fills the side's map of plain names. The ranks' copies of a tensor count once if they are equal. */
static bool find_copies(struct content_search *search, enum side side, struct map *names)
{
    search->wanted.count = 0;
    EACH_TENSOR (paired, search->content, side) {
        struct map_entry *entry = map_put(names, paired->tensor->name.plain, NULL);

        paired->original = entry->pointer;
        entry->pointer = entry->pointer ? entry->pointer : paired;
        if (paired->original && takes_part(paired) &&
            shape_equal(paired->tensor->stored.shape, paired->original->tensor->stored.shape))
            VECTOR_PUSH(search->wanted, paired);
    }
    return search_each(search, search->wanted.count, check_copy, NULL);
}

static void name_alike(struct paired_tensor *target, struct paired_tensor *golden)
{
    golden = golden && golden->twin ? golden->twin : golden;
    if (golden && !target->namesake && !target->twin) {
        target->namesake = golden;
        target->is_set_aside = golden->is_set_aside = false;
        golden->namesake = golden->namesake ? golden->namesake : target;
    }
}

static uint64_t tail_hash(struct str family, unsigned parts)
{
    struct str rest = family;

    while (parts-- > 0 && rest.len)
        str_pop_last(&rest);
    return str_hash(str_skip(family, rest.len ? rest.len + 1 : 0));
}

/* Under other prefixes, a tensor still meets the one that alone has its numbers, its last parts and its size. Returns
 * whether more parts might tell others apart, as an encoder's from a decoder's. */
static bool pair_by_tails(struct content_pairing *content, struct arena *scratch, unsigned parts)
{
    struct same_tail {
        struct paired_tensor *tensors[SIDE_COUNT];
        size_t count;
    };
    struct map tails;
    bool has_rivals = false;

    map_init(&tails, scratch, 0);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        EACH_TENSOR (paired, content, side) {
            uint64_t key[] = {paired->tensor->name.layer, tail_hash(paired->tensor->name.family, parts),
                              paired->tensor->stored.count};

            if (paired->namesake || !takes_part(paired))
                continue;
            struct map_entry *entry = map_put_copy(&tails, STR_BYTES(key), NULL);
            struct same_tail *same = entry->pointer =
                entry->pointer ? entry->pointer : ARENA_NEW(scratch, struct same_tail);
            same->tensors[side] = paired;
            same->count++;
        }
    }
    for (size_t i = 0; i < tails.count; i++) {
        const struct same_tail *same = tails.entries[i].pointer;

        if (!same->tensors[SIDE_TARGET] || !same->tensors[SIDE_GOLDEN])
            continue;
        has_rivals |= same->count > 2;
        if (same->count == 2) {
            name_alike(same->tensors[SIDE_TARGET], same->tensors[SIDE_GOLDEN]);
            same->tensors[SIDE_TARGET]->is_named_by_tail = true;
        }
    }
    return has_rivals;
}

/* With other prefixes, the layers may be numbered in another way too. Only the order of the numbers then counts. */
static void release_renumbered(struct content_pairing *content)
{
    EACH_TENSOR (target, content, SIDE_TARGET) {
        const struct saved_tensor *source = target->links ? target->links->tensors[SIDE_GOLDEN] : NULL;

        if (source && target->is_named_by_tail && source != target->namesake->tensor &&
            str_equal(source->name.family, target->namesake->tensor->name.family)) {
            target->namesake->namesake = NULL;
            target->namesake = NULL;
        }
    }
}

static bool try_namesake(struct content_search *search, void *context, size_t index, struct error *err)
{
    struct paired_tensor *target = &search->content->tensors[SIDE_TARGET][index];

    (void)context;
    return !takes_part(target) || !target->namesake ||
           target->namesake->tensor->stored.count != target->tensor->stored.count ||
           search_offer_whole(search, target, link_of_wholes(target->tensor, target->namesake->tensor), err);
}

static bool pair_by_names(struct content_search *search, const struct pairing *pairing)
{
    struct content_pairing *content = search->content;
    struct arena scratch = {0};
    struct map names[SIDE_COUNT];

    for (enum side side = 0; side < SIDE_COUNT; side++)
        map_init(&names[side], &scratch, content->counts[side]);
    bool ok =
        find_copies(search, SIDE_TARGET, &names[SIDE_TARGET]) && find_copies(search, SIDE_GOLDEN, &names[SIDE_GOLDEN]);
    for (size_t i = 0; i < content->counts[SIDE_TARGET]; i++) {
        const struct call *named = pairing_value(pairing, i, 0).golden.call;
        struct paired_tensor *target = &content->tensors[SIDE_TARGET][i];

        name_alike(target, named ? &content->tensors[SIDE_GOLDEN][named - pairing->golden->calls]
                                 : map_get(&names[SIDE_GOLDEN], target->tensor->name.plain));
    }
    for (unsigned parts = 2; parts <= TAIL_PARTS_MAX && pair_by_tails(content, &scratch, parts); parts++)
        arena_reset(&scratch);
    arena_free(&scratch);
    return ok && search_each(search, content->counts[SIDE_TARGET], try_namesake, NULL);
}

static bool is_near(const struct paired_tensor *target)
{
    const struct tensor_link *link = target->links;

    return link && link_covers(link, SIDE_TARGET) && link_error(link) < NEAR_ERROR &&
           (link->difference.count > LARGE_COUNT || link_is_computed(link));
}

/* Lists the target tensors that are not explained yet, and scores the golden ones by what is used of them. */
static size_t list_wanted(struct content_search *search, bool with_biases)
{
    search->wanted.count = 0;
    EACH_TENSOR (golden, search->content, SIDE_GOLDEN)
        golden->score = 0;
    EACH_TENSOR (target, search->content, SIDE_TARGET) {
        if (takes_part(target) && !target->is_settled && !is_near(target) &&
            (with_biases || !target->tensor->name.is_bias))
            VECTOR_PUSH(search->wanted, target);
        for (const struct tensor_link *link = target->links; link; link = link->next[SIDE_TARGET])
            link_end(search->content, link, SIDE_GOLDEN)->score += target->is_settled ? link->difference.count : 0;
    }
    return search->wanted.count;
}

/* Whether the wanted tensors or their partners may have been rounded to that dtype. */
static bool is_worth_trying(const struct content_search *search, enum dtype kind)
{
    bool has[SIDE_COUNT] = {0}, has_finer[SIDE_COUNT] = {0};

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (size_t i = 0; i < (side == SIDE_TARGET ? search->wanted.count : search->content->counts[side]); i++) {
            enum dtype dtype = (side == SIDE_TARGET ? search->wanted.items[i] : &search->content->tensors[side][i])
                                   ->tensor->stored.dtype;

            dtype = dtypes[dtype].family == FAMILY_FLOAT ? dtype : DTYPE_FLOAT64;
            has[side] |= dtype == kind;
            has_finer[side] |= dtypes[dtype].roundoff <= dtypes[kind].roundoff;
        }
    }
    return (has[SIDE_TARGET] && has_finer[SIDE_GOLDEN]) || (has[SIDE_GOLDEN] && has_finer[SIDE_TARGET]);
}

static bool search_by_keys(struct content_search *search, bool (*step)(struct content_search *, enum dtype),
                           bool with_biases)
{
    /* The dtypes of floats come first, from fine to coarse. */
    for (enum dtype kind = DTYPE_FLOAT64; kind < DTYPE_FLOAT8_E8M0FNU; kind++)
        if (list_wanted(search, with_biases) && is_worth_trying(search, kind) && !step(search, kind))
            return false;
    return !list_wanted(search, with_biases) || step(search, DTYPE_UNKNOWN);
}

/* The free golden tensors of one layer and size that may be a norm's weight. */
struct layer_norms {
    const struct saved_tensor *tensors[LAYER_NORMS_MAX];
    size_t count;
};

static bool try_offsets(struct content_search *search, void *layers, size_t index, struct error *err)
{
    struct paired_tensor *target = search->wanted.items[index];
    uint64_t key[] = {target->tensor->name.layer, target->tensor->stored.count};
    const struct layer_norms *norms = target->namesake ? NULL : map_get(layers, STR_BYTES(key));
    struct tensor_link found;
    size_t count = 0;

    for (size_t i = 0; norms && i < norms->count; i++) {
        struct tensor_link link = link_of_wholes(target->tensor, norms->tensors[i]);

        if (!link_measure(&search->content->meter, &link, err))
            return false;
        if (link.offset && !count++)
            found = link;
    }
    return count != 1 || search_offer(search, target, &found, 1, 0, err);
}

/* No key finds a renamed norm that has 1 added to it, so each of its layer is tried. */
static bool search_offsets(struct content_search *search)
{
    struct arena scratch = {0};
    struct map layers;

    if (!list_wanted(search, false))
        return true;
    map_init(&layers, &scratch, 0);
    EACH_TENSOR (golden, search->content, SIDE_GOLDEN) {
        uint64_t key[] = {golden->tensor->name.layer, golden->tensor->stored.count};

        if (!takes_part(golden) || golden->score || golden->namesake || !tensor_may_be_norm(golden->tensor))
            continue;
        struct map_entry *entry = map_put_copy(&layers, STR_BYTES(key), NULL);
        struct layer_norms *norms = entry->pointer =
            entry->pointer ? entry->pointer : ARENA_NEW(&scratch, struct layer_norms);
        if (norms->count < LAYER_NORMS_MAX)
            norms->tensors[norms->count++] = golden->tensor;
    }
    bool ok = search_each(search, search->wanted.count, try_offsets, &layers);
    arena_free(&scratch);
    return ok;
}

static bool try_guess(struct content_search *search, void *partners, size_t index, struct error *err)
{
    struct paired_tensor *target = search->wanted.items[index];
    const struct paired_tensor *golden = ((struct paired_tensor **)partners)[index];

    if (!golden)
        return true;
    struct tensor_link link = link_of_wholes(target->tensor, golden->tensor);
    link.is_guess = true;
    return search_offer_whole(search, target, link, err);
}

/* What is left meets what has its numbers and its size, in order, so that a wrong tensor is not just called absent. */
static bool pair_the_rest(struct content_search *search)
{
    struct content_pairing *content = search->content;
    struct arena scratch = {0};
    struct map waiting;

    list_wanted(search, true);
    EACH_TENSOR (target, content, SIDE_TARGET) {
        for (const struct tensor_link *link = target->links; link; link = link->next[SIDE_TARGET])
            link_end(content, link, SIDE_GOLDEN)->score = 1;
    }
    map_init(&waiting, &scratch, 0);
    for (size_t i = content->counts[SIDE_GOLDEN]; i-- > 0;) {
        struct paired_tensor *golden = &content->tensors[SIDE_GOLDEN][i];
        uint64_t key[] = {golden->tensor->name.layer, golden->tensor->stored.count, golden->tensor->use == USE_DERIVED};

        if (takes_part(golden) && !golden->score && !golden->namesake)
            map_push(&waiting, STR_BYTES(key), golden);
    }
    struct paired_tensor **partners = ARENA_ARRAY(&scratch, struct paired_tensor *, search->wanted.count);
    for (size_t i = 0; i < search->wanted.count; i++) {
        const struct paired_tensor *target = search->wanted.items[i];
        uint64_t key[] = {target->tensor->name.layer, target->tensor->stored.count, target->tensor->use == USE_DERIVED};

        partners[i] = target->links || target->namesake ? NULL : map_pop(&waiting, STR_BYTES(key));
    }
    bool ok = search_each(search, search->wanted.count, try_guess, partners);
    arena_free(&scratch);
    return ok;
}

/* Moves the links from the heap, and gives each golden tensor its own in the target's order. */
static void keep_links(struct content_pairing *content, struct arena *arena)
{
    for (size_t i = content->counts[SIDE_TARGET]; i-- > 0;) {
        struct paired_tensor *target = &content->tensors[SIDE_TARGET][i];
        struct tensor_link *found = target->links;
        size_t count = 0;

        for (const struct tensor_link *link = found; link; link = link->next[SIDE_TARGET])
            count++;
        for (target->links = NULL; count-- > 0;) {
            struct tensor_link *link = arena_copy(arena, &found[count], sizeof *link);

            for (enum side side = 0; side < SIDE_COUNT; side++) {
                link->next[side] = link_end(content, link, side)->links;
                link_end(content, link, side)->links = link;
            }
        }
        free(found);
    }
}

/* torch.save keeps tied weights in one storage, which tells even of zeros that they are tied. */
static void find_aliases(struct content_pairing *content, enum side side)
{
    struct arena scratch = {0};
    struct map places;

    map_init(&places, &scratch, 0);
    for (int pass = 0; pass < 2; pass++) {
        EACH_TENSOR (paired, content, side) {
            const struct stored_tensor *stored = &paired->tensor->stored;

            if (!takes_part(paired) || stored->piece_count > 1 ||
                (pass == 0 ? !paired->links : paired->links || paired->namesake))
                continue;
            size_t size = stored->shape.dims * sizeof *stored->shape.sizes;
            uint64_t key[] = {(uintptr_t)stored->pieces->path,
                              stored->pieces->start,
                              stored->dtype,
                              stored->negated + 2 * stored->conjugated,
                              str_hash((struct str){(const char *)stored->shape.sizes, size}),
                              str_hash((struct str){(const char *)stored->pieces->strides, size})};
            if (pass == 0)
                map_put_copy(&places, STR_BYTES(key), NULL)->pointer = paired;
            else
                paired->twin = map_get(&places, STR_BYTES(key));
        }
    }
    arena_free(&scratch);
}

static bool find_golden_spare(struct content_search *search, void *context, size_t index, struct error *err)
{
    (void)context;
    return search_find_spare(search, &search->content->tensors[SIDE_GOLDEN][index], SIDE_GOLDEN, err);
}

static bool find_zero_bias(struct content_search *search, void *context, size_t index, struct error *err)
{
    struct paired_tensor *target = &search->content->tensors[SIDE_TARGET][index];

    (void)context;
    if (!takes_part(target) || !target->tensor->name.is_bias || target->links || target->namesake || target->twin)
        return true;
    struct tensor_link self = link_of_wholes(target->tensor, target->tensor);
    if (!link_measure(&search->content->meter, &self, err))
        return false;
    target->is_zero_bias = self.difference.sums.golden_square == 0 && !self.difference.shares_nan;
    return true;
}

bool pair_by_content(struct pairing *pairing, struct arena *arena, const struct content_options *options,
                     struct error *err)
{
    struct content_pairing *content = ARENA_NEW(arena, struct content_pairing);
    struct content_search search = {content, options, .failures = FIRST_ERROR(err)};

    list_tensors(&search, arena, pairing);
    bool ok = search_set_noise(&search) && pair_by_names(&search, pairing) &&
              search_by_keys(&search, search_wholes, false) &&
              (!list_wanted(&search, false) || search_activations(&search)) &&
              search_by_keys(&search, search_row_blocks, false) && search_by_keys(&search, search_lines, false) &&
              search_follow_weights(&search);
    /* The others have had their turn. */
    size_t others = ok ? list_wanted(&search, false) : 0;
    if (ok && list_wanted(&search, true) > others)
        ok = search_by_keys(&search, search_wholes, true) && search_by_keys(&search, search_lines, true);
    release_renumbered(content);
    ok = ok && search_offsets(&search) && pair_the_rest(&search);
    keep_links(content, arena);
    for (enum side side = 0; side < SIDE_COUNT; side++)
        find_aliases(content, side);
    ok = ok && search_golden_twins(&search) &&
         search_each(&search, content->counts[SIDE_GOLDEN], find_golden_spare, NULL) &&
         search_each(&search, content->counts[SIDE_TARGET], find_zero_bias, NULL);
    for (size_t i = 0; i < content->counts[SIDE_TARGET]; i++) {
        const struct tensor_link *link = content->tensors[SIDE_TARGET][i].links;
        size_t golden = link ? (size_t)(link_end(content, link, SIDE_GOLDEN) - content->tensors[SIDE_GOLDEN]) : 0;

        pairing->calls[i] = (struct call_match){link ? &pairing->golden->calls[golden] : NULL, .value_count = 1};
        pairing->golden_is_paired[golden] |= link != NULL;
    }
    pairing->content = content;
    free(search.wanted.items);
    return ok;
}

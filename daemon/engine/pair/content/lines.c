/* Looks up each row or column of a tensor by its first elements. That finds what is fused, split, padded or reordered.
 */
#include <stdlib.h>

#include "engine/pair/content/search.h"
#include "engine/tensor/reader.h"

enum {
    SAMPLE_SIZE = 64,
    WINDOW = 8, /* An element of a vector is known by so many from it on. */
    SKIM_STRIDE = 128,
    SKIM_ROWS_LEAST = 8 * SKIM_STRIDE,
    CUTS_MAX = 4,
    QKV_PARTS = 3,
    ROTARY_LEAST = 8, /* Lines of a head. */
    CANDIDATES_MAX = 64,
    FOUND_LEAST = 8, /* One line in so many must be found. */
};

/* A golden tensor, cut in one way. */
struct line_set {
    const struct paired_tensor *golden;
    struct line_cut cut;
    size_t first_key;
};

struct line_search {
    enum dtype kind;
    uint64_t stride; /* One line in so many is looked up. Above 1, only rows are. */
    VECTOR(struct line_set) sets;
    key_index index;
    struct map lengths; /* Of the target's lines. Each has the number 1 once the golden side has it too. */
    struct arena arena;
};

/* The ways to cut a tensor, its rows first. Short lines and many lines are not worth their memory. */
static size_t list_cuts(const struct line_search *search, const struct stored_tensor *stored,
                        struct line_cut cuts[CUTS_MAX])
{
    size_t count = 0, seen = 0;
    uint64_t step = 1;

    for (uint32_t dim = stored->shape.dims; dim-- > 0 && count < CUTS_MAX; step *= stored->shape.sizes[dim]) {
        uint64_t length = stored->shape.sizes[dim], lines = stored->count / length;

        seen += length > 1;
        if (length > 1 && lines <= (length < 16 ? 1U << 14 : seen > 2 ? 1U << 18 : 1U << 26))
            cuts[count++] = (struct line_cut){length, step, lines};
    }
    if (search->stride > 1)
        return count && cuts->step == 1 && cuts->count >= SKIM_STRIDE;
    if (seen == 1 && stored->count >= WINDOW && stored->count <= 1 << 20)
        cuts[count++] = (struct line_cut){1, 1, stored->count};
    return count;
}

/* Sets the hash of a key for each line. A constant line has none, and nor have the last elements of a vector. */
static bool hash_lines(const struct content_search *search, const struct line_search *lines,
                       const struct saved_tensor *saved, struct line_cut cut, struct content_key *keys,
                       struct error *err)
{
    uint64_t size = cut.length == 1 ? WINDOW : MIN(cut.length, SAMPLE_SIZE),
             count = (cut.count - (cut.length == 1 ? WINDOW : 1)) / lines->stride + 1;
    const struct tensor_view view = {
        0, 3, {count / cut.step, cut.step, size}, {cut.length * cut.step * lines->stride, 1, cut.step}};
    double numbers[SAMPLE_SIZE];
    struct arena scratch = {0};
    struct tensor tensor;
    bool ok = true, is_constant;

    stored_view(&saved->stored, &view, &tensor);
    struct tensor_reader *reader =
        tensor_reader_create(&scratch, &tensor, count * size, search->options->meter->kernel);
    for (uint64_t line = 0; line < count && (ok = tensor_read(reader, READ_REAL, line * size, size, numbers, err));
         line++) {
        uint64_t hash = key_hash(lines->kind, saved, cut.length, numbers, size, &is_constant);

        keys[line * lines->stride].hash = is_constant ? 0 : hash;
    }
    arena_free(&scratch);
    return ok;
}

static bool hash_set(struct content_search *search, void *context, size_t index, struct error *err)
{
    const struct line_search *lines = context;
    const struct line_set *set = &lines->sets.items[index];

    return hash_lines(search, lines, set->golden->tensor, set->cut, lines->index.items + set->first_key, err);
}

static bool index_lines(struct content_search *search, struct line_search *lines)
{
    struct line_cut cuts[CUTS_MAX];

    map_init(&lines->lengths, &lines->arena, 0);
    for (size_t i = 0; i < search->wanted.count; i++)
        for (size_t k = list_cuts(lines, &search->wanted.items[i]->tensor->stored, cuts); k-- > 0;)
            map_put_copy(&lines->lengths, STR_BYTES(cuts[k].length), NULL);
    for (size_t i = 0; i < search->content->counts[SIDE_GOLDEN]; i++) {
        const struct paired_tensor *golden = &search->content->tensors[SIDE_GOLDEN][i];
        /* An embedding that is in use may be tied to a head that is laid out in another way. */
        bool is_open =
            takes_part(golden) && (golden->score < golden->tensor->stored.count || !golden->tensor->name.number_count);

        for (size_t k = 0, count = is_open ? list_cuts(lines, &golden->tensor->stored, cuts) : 0; k < count; k++) {
            struct map_entry *length = map_find(&lines->lengths, STR_BYTES(cuts[k].length));

            if (!length)
                continue;
            length->number = 1;
            VECTOR_PUSH(lines->sets, (struct line_set){golden, cuts[k], lines->index.count});
            for (uint32_t line = 0; line < cuts[k].count; line++)
                VECTOR_PUSH(lines->index, (struct content_key){0, (uint32_t)lines->sets.count - 1, line});
        }
    }
    bool ok = search_each(search, lines->sets.count, hash_set, lines);
    keys_sort(&lines->index);
    return ok;
}

/* A set that has given the target tensor some of its lines. */
struct line_donor {
    uint32_t set;
    bool *is_taken; /* By its line. Each is given once, so that copies of the last one are left over as padding. */
    size_t count, found, ambiguous;
    uint32_t *lines[SIDE_COUNT];
};

/* One target tensor, cut in one way. */
struct line_placing {
    const struct line_search *search;
    const struct paired_tensor *target;
    struct line_cut cut;
    struct content_key *keys; /* By line. The set is NO_INDEX until the line has a place. */
    struct map donors;        /* By set, in the order of the target's lines. */
    size_t found;
    struct arena arena;
};

static struct line_donor *donor_of(const struct line_placing *placing, uint32_t set)
{
    return map_get(&placing->donors, STR_BYTES(set));
}

static bool is_free(const struct line_placing *placing, struct content_key place)
{
    const struct line_donor *donor = donor_of(placing, place.set);

    return place.line < placing->search->sets.items[place.set].cut.count && !(donor && donor->is_taken[place.line]);
}

static struct line_donor *take(struct line_placing *placing, size_t line, struct content_key place)
{
    struct map_entry *entry = map_put_copy(&placing->donors, STR_BYTES(place.set), NULL);
    struct line_donor *donor = entry->pointer;

    if (!donor) {
        donor = entry->pointer = ARENA_NEW(&placing->arena, struct line_donor);
        donor->set = place.set;
        donor->is_taken = ARENA_ARRAY(&placing->arena, bool, placing->search->sets.items[place.set].cut.count);
    }
    donor->is_taken[place.line] = true;
    donor->count++;
    placing->keys[line] = place;
    return donor;
}

/* Among equal lines: the one after the last, or else one of the tensor that is the likeliest. */
static bool place_line(struct line_placing *placing, size_t line, const struct content_key *next)
{
    const key_index *index = &placing->search->index;
    uint64_t hash = placing->keys[line].hash;
    size_t first = keys_find(index, (struct content_key){.hash = hash}),
           at = next ? keys_find(index, *next) : index->count;
    const struct content_key *best =
        at < index->count && !memcmp(&index->items[at], next, sizeof *next) && is_free(placing, *next) ? next : NULL;
    int most = best ? INT8_MAX : -1;
    bool is_ambiguous = false, is_repeated = false;

    for (at = first; at < MIN(index->count, first + CANDIDATES_MAX) && index->items[at].hash == hash; at++) {
        const struct paired_tensor *golden = placing->search->sets.items[index->items[at].set].golden;
        int merit = 8 * (donor_of(placing, index->items[at].set) != NULL) + 4 * (golden == placing->target->namesake) +
                    2 * (golden->tensor->name.layer == placing->target->tensor->name.layer) + !golden->score;

        is_ambiguous |= golden != placing->search->sets.items[index->items[first].set].golden;
        is_repeated |= !is_free(placing, index->items[at]);
        if (merit > most && is_free(placing, index->items[at])) {
            best = &index->items[at];
            most = merit;
        }
    }
    /* A copy of the last row is padding, even if a tied weight has that row too. */
    if (!best || (is_repeated && best->line && !donor_of(placing, best->set)))
        return false;
    struct line_donor *donor = take(placing, line, *best);
    donor->found++;
    donor->ambiguous += is_ambiguous;
    placing->found++;
    return true;
}

/* A line that is constant or damaged goes where its neighbour leads: the next one, or with interleaved rows the one
 * after that. */
static void fill_gaps(struct line_placing *placing, int distance)
{
    size_t count = placing->cut.count;

    for (size_t turn = (size_t)abs(distance); turn < count; turn++) {
        size_t line = distance > 0 ? turn : count - 1 - turn;
        struct content_key place = placing->keys[(ptrdiff_t)line - distance];

        place.line += distance > 0 ? 1 : UINT32_MAX;
        if (placing->keys[line].set == NO_INDEX && place.set != NO_INDEX && is_free(placing, place))
            take(placing, line, place);
    }
}

/* No one pattern leads from queries, keys and values in a row to the same by group, if the queries are more. So each
 * of the three gets a link. `plain` is the side that would have them in a row. */
static bool split_qkv(struct arena *arena, const struct line_donor *donor, const struct tensor_link *whole,
                      enum side plain, struct tensor_link parts[QKV_PARTS])
{
    uint32_t *ours = ARENA_ARRAY(arena, uint32_t, donor->count), *theirs = ARENA_ARRAY(arena, uint32_t, donor->count);
    size_t first = 0, sizes[QKV_PARTS];

    for (uint32_t i = 0; i < donor->count; i++) {
        ours[i] = i;
        theirs[donor->lines[plain][i]] = donor->lines[!plain][i];
    }
    for (unsigned part = 0; part < QKV_PARTS; first += sizes[part++]) {
        uint32_t *lines[SIDE_COUNT];

        if (first == donor->count)
            return false;
        for (sizes[part] = 1;
             first + sizes[part] < donor->count && theirs[first + sizes[part]] > theirs[first + sizes[part] - 1];)
            sizes[part]++;
        lines[plain] = ours + first;
        lines[!plain] = theirs + first;
        parts[part] = (struct tensor_link){{whole->tensors[SIDE_TARGET], whole->tensors[SIDE_GOLDEN]},
                                           .cuts = {whole->cuts[SIDE_TARGET], whole->cuts[SIDE_GOLDEN]},
                                           .qkv_part = part + 1,
                                           .is_ambiguous = whole->is_ambiguous};
        link_fit(&parts[part], lines, sizes[part]);
        if (parts[part].is_misplaced || sizes[part] * parts->run_length != sizes[0] * parts[part].run_length ||
            (part && parts[part].run_starts[!plain] != parts[part - 1].run_starts[!plain] + parts[part - 1].run_length))
            return false;
    }
    return first == donor->count && sizes[1] == sizes[2];
}

static bool may_be_regrouped(const struct line_donor *donor, const struct tensor_link *link)
{
    return link->is_misplaced && donor->count == link->cuts[SIDE_TARGET].count &&
           donor->count == link->cuts[SIDE_GOLDEN].count && link_has_role(link, BIT(WEIGHT_QKV));
}

/* Marks the lines that have passed another, and their neighbours: interleaving leaves its first and last in place. */
static const bool *mark_rotary(struct arena *arena, const uint32_t *lines, size_t count)
{
    bool *marks = ARENA_ARRAY(arena, bool, count + 2);
    uint32_t most = 0, least = UINT32_MAX;

    for (size_t i = 0, back = count - 1; i < count; i++, back--) {
        if (lines[i] < most)
            marks[i] = marks[i + 1] = marks[i + 2] = true;
        if (lines[back] > least)
            marks[back] = marks[back + 1] = marks[back + 2] = true;
        most = MAX(most, lines[i]);
        least = MIN(least, lines[back]);
    }
    return marks + 1;
}

/* Rotary embeddings may turn only a part of each head. Makes two links of the one, which has no single pattern. */
static bool split_rotary(struct arena *arena, const struct line_donor *donor, struct tensor_link *link)
{
    const bool *is_rotary = mark_rotary(arena, donor->lines[SIDE_GOLDEN], donor->count);
    uint32_t *lines[] = {ARENA_ARRAY(arena, uint32_t, donor->count), ARENA_ARRAY(arena, uint32_t, donor->count)};
    struct tensor_link parts[2];
    size_t start = 0;

    for (unsigned part = 0; part < 2; part++) {
        size_t count = 0;

        for (size_t i = 0; i < donor->count; i++) {
            for (enum side side = 0; side < SIDE_COUNT; side++)
                lines[side][count] = donor->lines[side][i];
            count += is_rotary[i] == !part;
        }
        parts[part] = *link;
        parts[part].is_misplaced = false;
        parts[part].head_part = part ? HEAD_REST : HEAD_ROTARY;
        if (count)
            link_fit(&parts[part], lines, count);
        if (!count || parts[part].is_misplaced)
            return false;
    }
    const struct tensor_view *view = parts->views;
    size_t length = view->dims > 2 ? view->sizes[view->dims - 2] * view->sizes[view->dims - 3] : 0;
    if (length < ROTARY_LEAST || parts->run_length > 1)
        return false;
    size_t head = donor->count / (link_line_count(parts) / length);
    bool heads_agree = true;
    while (!is_rotary[start])
        start++;
    for (size_t i = 0; i < donor->count; i++)
        heads_agree &= is_rotary[i] == (i % head >= start && i % head < start + length);
    if (!heads_agree && !link_has_role(link, BIT(WEIGHT_QKV)))
        return false;
    parts->head_length = heads_agree ? (uint32_t)head : 0;
    parts->rotary_start = heads_agree ? (uint32_t)start : 0;
    memcpy(link, parts, sizeof parts);
    return true;
}

static bool offer_donors(struct content_search *search, struct line_placing *placing, struct paired_tensor *target,
                         struct error *err)
{
    size_t count = placing->donors.count;
    struct tensor_link *links = ARENA_ARRAY(&placing->arena, struct tensor_link, 2 * count), *link = links;
    uint64_t misplaced = 0;

    for (size_t i = 0; i < count; i++) {
        struct line_donor *donor = placing->donors.entries[i].pointer;

        for (enum side side = 0; side < SIDE_COUNT; side++)
            donor->lines[side] = ARENA_ARRAY(&placing->arena, uint32_t, donor->count);
        donor->count = 0;
    }
    for (uint32_t line = 0; line < placing->cut.count; line++) {
        struct line_donor *donor = donor_of(placing, placing->keys[line].set);

        if (donor) {
            donor->lines[SIDE_TARGET][donor->count] = line;
            donor->lines[SIDE_GOLDEN][donor->count++] = placing->keys[line].line;
        }
    }
    for (size_t i = 0; i < count; i++, link++) {
        const struct line_donor *donor = placing->donors.entries[i].pointer;
        const struct line_set *set = &placing->search->sets.items[donor->set];

        *link = (struct tensor_link){{target->tensor, set->golden->tensor},
                                     .cuts = {placing->cut, set->cut},
                                     .is_ambiguous = 2 * donor->ambiguous > donor->found};
        link_fit(link, donor->lines, donor->count);
        struct tensor_link parts[QKV_PARTS];
        for (enum side plain = 0; plain < SIDE_COUNT && may_be_regrouped(donor, link); plain++)
            if (split_qkv(&placing->arena, donor, link, plain, parts))
                return search_offer(search, target, parts, QKV_PARTS, 0, err);
        if (link->is_misplaced && placing->search->stride == 1 && split_rotary(&placing->arena, donor, link))
            link++;
        misplaced += link->is_misplaced ? donor->count * placing->cut.length - 1 : 0;
    }
    return (misplaced && placing->search->stride > 1) ||
           search_offer(search, target, links, (size_t)(link - links), misplaced, err);
}

static bool try_cut(struct content_search *search, const struct line_search *lines, struct paired_tensor *target,
                    struct line_cut cut, struct error *err)
{
    struct line_placing placing = {.search = lines, .target = target, .cut = cut};
    struct content_key *keys = placing.keys = ARENA_ARRAY(&placing.arena, struct content_key, cut.count);
    bool ok = hash_lines(search, lines, target->tensor, cut, keys, err);
    size_t last = 0, hashed = 0;

    map_init(&placing.donors, &placing.arena, 0);
    for (size_t line = 0; ok && line < cut.count; line++) {
        const struct content_key next = {keys[line].hash, keys[last].set, keys[last].line + (uint32_t)(line - last)};

        keys[line].set = NO_INDEX;
        hashed += next.hash != 0;
        if (next.hash && place_line(&placing, line, placing.found ? &next : NULL))
            last = line;
    }
    if (ok && placing.found && placing.found * (lines->stride > 1 ? 1 : FOUND_LEAST) >= hashed) {
        for (int distance = 1; distance <= 2; distance++) {
            fill_gaps(&placing, distance);
            fill_gaps(&placing, -distance);
        }
        ok = offer_donors(search, &placing, target, err);
    }
    arena_free(&placing.arena);
    return ok;
}

static bool place_tensor(struct content_search *search, void *context, size_t index, struct error *err)
{
    const struct line_search *lines = context;
    struct paired_tensor *target = search->wanted.items[index];
    struct line_cut cuts[CUTS_MAX];

    for (size_t i = 0, count = list_cuts(lines, &target->tensor->stored, cuts); i < count && !target->is_settled; i++)
        if ((lines->stride == 1 || (cuts[i].count >= SKIM_ROWS_LEAST && !target->links)) &&
            map_find(&lines->lengths, STR_BYTES(cuts[i].length))->number &&
            !try_cut(search, lines, target, cuts[i], err))
            return false;
    return true;
}

static bool search_by_stride(struct content_search *search, enum dtype kind, uint64_t stride)
{
    struct line_search lines = {.kind = kind, .stride = stride};
    bool ok = index_lines(search, &lines) &&
              (!lines.index.count || search_each(search, search->wanted.count, place_tensor, &lines));

    free(lines.sets.items);
    free(lines.index.items);
    arena_free(&lines.arena);
    return ok;
}

bool search_lines(struct content_search *search, enum dtype kind)
{
    return search_by_stride(search, kind, 1);
}

bool search_row_blocks(struct content_search *search, enum dtype kind)
{
    return search_by_stride(search, kind, SKIM_STRIDE);
}

#include "engine/pair/content/search.h"
#include "engine/tensor/reader.h"

#include <math.h>
#include <stdlib.h>

enum { SIGNS_LEAST = 48, BLANK_RUNS_MAX = 1024, HEAD_LEAST = 8 };

struct search_loop {
    struct content_search *search;
    search_task *task;
    void *context;
};

static void run_turn(void *context, size_t index, unsigned worker)
{
    struct search_loop *loop = context;
    struct error err;

    (void)worker;
    if (!loop->task(loop->search, loop->context, index, &err))
        first_error_offer(&loop->search->failures, index, &err);
}

bool search_each(struct content_search *search, size_t count, search_task *task, void *context)
{
    parallel_for(search->options->meter->parallel, count, run_turn, &(struct search_loop){search, task, context});
    return search->failures.count == 0;
}

/* Holds some lines against zeros, or against copies of one line. */
static bool measure_lines(const struct content_search *search, const struct paired_tensor *paired, uint64_t first,
                          uint64_t count, bool against_last, struct difference *difference, struct error *err)
{
    struct line_cut cut = paired->spare.cut;
    struct tensor_view view = {
        line_address(cut, first), 2, {count, cut.length}, {cut.step == 1 ? cut.length : 1, cut.step}};
    struct tensor ours, theirs;

    stored_view(&paired->tensor->stored, &view, &ours);
    view.start = against_last ? line_address(cut, first - 1) : 0;
    view.strides[0] = 0;
    stored_view(&paired->tensor->stored, &view, &theirs);
    theirs.kind = against_last ? TENSOR_FILE : TENSOR_ZEROS;
    return tensors_measure(search->options->meter, &ours, &theirs, NULL, difference, err);
}

static bool examine_spare(const struct content_search *search, struct paired_tensor *paired, const bool *is_used,
                          struct error *err)
{
    struct spare_lines *spare = &paired->spare;
    struct line_cut cut = spare->cut;
    struct difference difference;
    size_t runs = 0;

    spare->are_blank = spare->are_finite = true;
    for (uint64_t first = 0, end; first < cut.count; first = end) {
        /* The columns of one matrix of a batch are neighbours, and those of the next are not. */
        for (end = first + 1; end < cut.count && is_used[end] == is_used[first] && (cut.step == 1 || end % cut.step);)
            end++;
        if (is_used[first])
            continue;
        spare->first = spare->count ? spare->first : first;
        spare->count += end - first;
        spare->are_last = spare->first + spare->count == cut.count;
        spare->are_blank &= ++runs <= BLANK_RUNS_MAX;
        if (!spare->are_blank)
            continue;
        if (!measure_lines(search, paired, first, end - first, false, &difference, err))
            return false;
        spare->are_finite = !difference.nonfinite_differs;
        if (difference.sums.max_error != 0 && spare->are_last && first &&
            !measure_lines(search, paired, first, end - first, true, &difference, err))
            return false;
        spare->are_blank = spare->are_finite && difference.sums.max_error == 0 && !difference.imaginary_differs;
    }
    return true;
}

/* Keys and values may have each head once for every query that reads it. The link then holds the first copies. */
static bool find_repeats(const struct content_search *search, struct paired_tensor *paired, enum side side,
                         const bool *is_used, struct error *err)
{
    struct tensor_link *link = paired->links;
    struct line_cut cut = paired->spare.cut;
    uint64_t used = link_line_count(link), times = cut.count / used, head = 0, stride = cut.step == 1 ? cut.length : 1;
    struct difference difference;
    struct tensor copies, firsts;

    if (link->next[side] || !link_covers(link, !side) || !link_has_role(link, BIT(WEIGHT_KEY) | BIT(WEIGHT_VALUE)) ||
        cut.count % used || (cut.step != 1 && cut.step != cut.count))
        return true;
    while (head < used && is_used[head])
        head++;
    if (head < HEAD_LEAST || used % head)
        return true;
    for (uint64_t line = 0; line < cut.count; line++)
        if (is_used[line] != (line % (head * times) < head))
            return true;
    struct tensor_view view = {
        0, 4, {used / head, times, head, cut.length}, {times * head * stride, head * stride, stride, cut.step}};
    stored_view(&paired->tensor->stored, &view, &copies);
    view.strides[1] = 0;
    stored_view(&paired->tensor->stored, &view, &firsts);
    if (!tensors_measure(search->options->meter, &copies, &firsts, NULL, &difference, err))
        return false;
    if (difference.sums.max_error == 0 && !difference.nonfinite_differs && !difference.imaginary_differs)
        link->repeated_lines[side] = head;
    return true;
}

bool search_find_spare(const struct content_search *search, struct paired_tensor *paired, enum side side,
                       struct error *err)
{
    paired->spare = (struct spare_lines){0};
    for (const struct tensor_link *link = paired->links; link; link = link->next[side])
        if (link_covers(link, side) || link->is_misplaced)
            return true;
    if (!paired->links)
        return true;
    struct line_cut cut = paired->spare.cut = paired->links->cuts[side];
    bool *is_used = xcalloc(cut.count, sizeof *is_used);
    for (const struct tensor_link *link = paired->links; link; link = link->next[side]) {
        bool is_cut_alike = link->cuts[side].length == cut.length && link->cuts[side].step == cut.step;

        for (uint64_t n = is_cut_alike ? view_count(&link->views[side]) / cut.length : 0; n-- > 0;)
            is_used[link_line(link, side, n)] = true;
    }
    bool ok = find_repeats(search, paired, side, is_used, err) &&
              (paired->links->repeated_lines[side] || examine_spare(search, paired, is_used, err));
    free(is_used);
    return ok;
}

static uint64_t link_score(const struct tensor_link *link)
{
    uint64_t count = link->difference.count;

    if (link->is_misplaced)
        return 0;
    if (link->likeness >= LIKENESS_DOUBTFUL)
        return count;
    /* Of two that are wrong in every element, the nearer is better. */
    uint64_t right =
        MAX(count - link->difference.elements.intolerable, (uint64_t)((double)count * fmax(0.5 - link_error(link), 0)));
    return MIN(right, count - 1);
}

static bool adopt(struct content_search *search, struct paired_tensor *target, const struct tensor_link *links,
                  size_t count, uint64_t score, struct error *err)
{
    bool all_hold = true;

    if (!target->links && search->options->progress.report)
        search->options->progress.report(search->options->progress.context,
                                         (double)target->tensor->stored.count / search->target_count);
    free(target->links);
    target->links = memcpy(xcalloc(count, sizeof *links), links, count * sizeof *links);
    target->score = score;
    for (size_t i = 0; i < count; i++) {
        target->links[i].next[SIDE_TARGET] = i + 1 < count ? &target->links[i + 1] : NULL;
        all_hold &= link_holds(&links[i]);
    }
    bool ok = search_find_spare(search, target, SIDE_TARGET, err);
    target->is_settled = links->follows_weight || (all_hold && (!target->spare.count || target->spare.are_blank));
    return ok;
}

bool search_offer(struct content_search *search, struct paired_tensor *target, struct tensor_link *links, size_t count,
                  uint64_t misplaced, struct error *err)
{
    uint64_t most = misplaced, score = misplaced;
    bool must_be_better = target->links && !links->follows_weight;

    for (size_t i = 0; i < count; i++)
        most += links[i].is_misplaced ? 0 : view_count(&links[i].views[SIDE_TARGET]);
    if (must_be_better && most <= target->score)
        return true;
    for (size_t i = 0; i < count; i++) {
        if (!link_measure(&search->content->meter, &links[i], err))
            return false;
        score += link_score(&links[i]);
    }
    return (must_be_better && score <= target->score) || adopt(search, target, links, count, score, err);
}

bool search_offer_whole(struct content_search *search, struct paired_tensor *target, struct tensor_link link,
                        struct error *err)
{
    struct tensor_link turned = link;
    bool can_turn = link_transpose(&turned);

    if (can_turn && link.is_misshapen)
        return search_offer(search, target, &turned, 1, 0, err) &&
               (target->is_settled || search_offer(search, target, &link, 1, 0, err));
    if (!search_offer(search, target, &link, 1, 0, err))
        return false;
    /* A transposed pass is slow, and cannot help unless the norms agree. */
    const struct sums *sums = &link.difference.sums;
    return !can_turn || target->is_settled || link_error(&link) < 0.01 ||
           fabs(sums->target_square / sums->golden_square - 1) > 0.1 ||
           search_offer(search, target, &turned, 1, 0, err);
}

bool search_read_sample(const struct content_search *search, const struct saved_tensor *saved, double *numbers,
                        size_t *count, struct error *err)
{
    struct arena scratch = {0};
    struct tensor tensor;

    *count = MIN(saved->stored.count, SAMPLE_MAX);
    stored_view(&saved->stored, &(struct tensor_view){(saved->stored.count - *count) / 2, 1, {*count}, {1}}, &tensor);
    bool ok = tensor_read(tensor_reader_create(&scratch, &tensor, *count, search->options->meter->kernel), READ_REAL, 0,
                          *count, numbers, err);
    arena_free(&scratch);
    return ok;
}

uint64_t key_hash(enum dtype kind, const struct saved_tensor *tensor, uint64_t length, double *numbers, size_t count,
                  bool *is_constant)
{
    size_t negative = 0;

    *is_constant = true;
    for (size_t i = 0; i < count; i++) {
        negative += signbit(numbers[i]) != 0;
        if (kind == DTYPE_UNKNOWN)
            numbers[i] = copysign(1, numbers[i]);
        else
            numbers[i] = isnan(numbers[i])
                             ? NAN
                             : (kind == tensor->stored.dtype ? numbers[i] : dtype_round(kind, numbers[i])) + 0.0;
        *is_constant &= numbers[i] == numbers[0];
    }
    if (kind == DTYPE_UNKNOWN && (count < SIGNS_LEAST || negative < count / 8 || negative > count - count / 8))
        return 0;
    /* An optimizer's copy of a weight is not that weight. */
    uint64_t parts[] = {str_hash((struct str){(const char *)numbers, count * sizeof *numbers}), length,
                        tensor->use == USE_TRAINING};
    return str_hash(STR_BYTES(parts)) | 1;
}

static int order_keys(const void *first, const void *second)
{
    const struct content_key *a = first, *b = second;

    return a->hash != b->hash ? COMPARE(a->hash, b->hash)
           : a->set != b->set ? COMPARE(a->set, b->set)
                              : COMPARE(a->line, b->line);
}

void keys_sort(key_index *index)
{
    size_t kept = 0;

    for (size_t i = 0; i < index->count; i++)
        if (index->items[i].hash)
            index->items[kept++] = index->items[i];
    index->count = kept;
    VECTOR_SORT(*index, order_keys);
}

size_t keys_find(const key_index *index, struct content_key key)
{
    size_t low = 0;

    for (size_t high = index->count; low < high;) {
        size_t middle = (low + high) / 2;

        if (order_keys(&index->items[middle], &key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

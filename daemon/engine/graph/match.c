#include "engine/graph/match.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/scan.h"
#include "engine/formats/msprobe/labels.h"
#include "engine/pair/mapping/api_names.h"

static void pair(struct node *target, struct node *golden)
{
    if (!golden || !golden->in_tree)
        return;
    target->match = golden;
    golden->match = target;
}

void graph_match_exact(struct tree *target, struct tree *golden)
{
    pair(target->root, golden->root);
    for (size_t i = target->count - 1; i-- > 0;) {
        struct node *node = target->order[i];
        const struct node *parent = node->parent->match;

        if (!parent)
            continue;
        /* Siblings nearly always come in the same order, which spares the index. */
        struct node *namesake = !node->next         ? parent->last_child
                                : node->next->match ? node->next->match->previous
                                                    : NULL;
        if (!namesake || !str_equal(namesake->label, node->label))
            namesake = tree_find(golden, node->label);
        if (namesake && namesake->parent == parent)
            pair(node, namesake);
    }
}

static size_t skip_digits(struct str text, size_t at)
{
    while (at < text.len && is_digit(text.data[at]))
        at++;
    return at;
}

/* The name without any ".<digits>" that a dot follows, and without any "_rank<digits>". */
static struct str fuzzy_key(struct buffer *room, struct str name)
{
    const struct str tag = STR("_rank");
    char *key = buffer_reserve(room, name.len);
    size_t len = 0;

    for (size_t at = 0; at < name.len;) {
        char byte = name.data[at];
        size_t digits = byte == '_' && str_starts_with(str_skip(name, at), tag) ? at + tag.len : at + 1;
        size_t end = byte == '.' || digits > at + 1 ? skip_digits(name, digits) : digits;

        if (end > digits && byte == '_') {
            at = end;
            continue;
        }
        key[len++] = byte;
        at = end > digits && end < name.len && name.data[end] == '.' ? end + 1 : at + 1;
    }
    return (struct str){key, len};
}

struct fuzzy_matcher {
    struct arena scratch;
    struct buffer room;
    bool translates;
};

static struct str api_key(struct fuzzy_matcher *matcher, const struct node *node)
{
    struct str key = fuzzy_key(&matcher->room, node->label), api = key;

    if (!matcher->translates || node->source->dump->framework == FRAMEWORK_PYTORCH)
        return key;
    str_pop_last(&api);
    return arena_concat(&matcher->scratch, api_in_pytorch(&matcher->scratch, api), str_skip(key, api.len));
}

/* MindSpore says Cell for Module. */
static struct node *find_module(struct fuzzy_matcher *matcher, const struct tree *golden, struct str name)
{
    struct node *namesake = tree_find(golden, name);
    struct str kind = str_segment(name, 0);

    if (namesake || !matcher->translates || !name_is_module(name))
        return namesake;
    matcher->room.len = 0;
    buffer_add(&matcher->room, str_equal(kind, STR("Cell")) ? STR("Module") : STR("Cell"));
    buffer_add(&matcher->room, str_skip(name, kind.len));
    return tree_find(golden, buffer_str(&matcher->room));
}

static void match_apis(struct fuzzy_matcher *matcher, struct node *parent)
{
    struct arena *scratch = &matcher->scratch;
    struct map queues;

    arena_reset(scratch);
    map_init(&queues, scratch, 0);
    for (struct node *child = parent->match->last_child; child; child = child->previous) {
        if (child->type == NODE_API)
            map_push(&queues, api_key(matcher, child), child);
    }
    for (struct node *child = parent->first_child; child; child = child->next) {
        if (child->type == NODE_API)
            pair(child, map_pop(&queues, api_key(matcher, child)));
    }
}

static void match_fuzzy(struct tree *target, struct tree *golden, bool translates)
{
    struct fuzzy_matcher matcher = {.translates = translates};

    for (size_t i = 0; i < target->count; i++) {
        struct node *node = target->order[i];

        if (node->type == NODE_API)
            continue;
        pair(node, find_module(&matcher, golden, node->label));
        if (node->match && node->first_child)
            match_apis(&matcher, node);
    }
    buffer_free(&matcher.room);
    arena_free(&matcher.scratch);
}

void graph_match_fuzzy(struct tree *target, struct tree *golden)
{
    match_fuzzy(target, golden, false);
}

void graph_match_translated(struct tree *target, struct tree *golden)
{
    match_fuzzy(target, golden, dump_pair_crosses_frameworks(target->dump, golden->dump));
}

/* Breadth first, which decides the link of a golden node that several nodes match: the last one's. */
void graph_match_mapped(struct tree *target, struct tree *golden, const struct call *const *golden_ops)
{
    struct node **queue = xcalloc(target->count, sizeof *queue);
    size_t count = 0;

    queue[count++] = target->root;
    for (size_t i = 0; i < count; i++) {
        struct node *node = queue[i];

        if (golden_ops && node->is_dumped) {
            const struct call *call = golden_ops[node->index];
            pair(node, call ? tree_find(golden, call->label) : NULL);
        } else {
            pair(node, tree_find(golden, node->label));
        }
        for (struct node *child = node->first_child; child; child = child->next)
            queue[count++] = child;
    }
    free(queue);
}

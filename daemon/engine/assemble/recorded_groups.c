#include "engine/assemble/recorded_groups.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "engine/formats/json/pyjson.h"
#include "engine/formats/msprobe/leaf.h"

struct search {
    struct recorded_groups found;
    int64_t rank;
    const struct layout *layout;
    bool wanted[DIMENSION_COUNT];
};

static const struct pyval *keyword_field(const struct pyval *op, struct str keyword, struct str field)
{
    return pyval_get(pyval_get(pyval_get(op, STR("input_kwargs")), keyword), field);
}

static void take_reduction(struct recorded_groups *found, const struct pyval *op)
{
    const struct pyval *ranks = keyword_field(op, STR("group"), STR("group_ranks"));

    if (!ranks || ranks->kind != PY_LIST || ranks->count == 0)
        return;
    found->reduction = xcalloc(ranks->count, sizeof *found->reduction);
    found->reduction_count = ranks->count;
    for (size_t i = 0; i < ranks->count; i++)
        found->reduction[i] = rank_in(&ranks->items[i]);
}

static int64_t destination(struct str api, const struct pyval *op, int64_t own_rank)
{
    if (str_equal(api, STR("send")) || str_equal(api, STR("isend")))
        return rank_in(keyword_field(op, STR("dst"), STR("value")));

    if (!str_equal(api, STR("batch_isend_irecv")))
        return NO_RANK;

    const struct pyval *batch = p2p_batch_in_output(op);
    struct p2p_op p2p;

    for (size_t i = 0; i < batch->count; i++) {
        if (p2p_op_read(&batch->items[i], &p2p) && p2p.sends && p2p.peer != NO_RANK && p2p.peer != own_rank)
            return p2p.peer;
    }
    return NO_RANK;
}

static void examine(struct search *search, struct str name, const struct pyval *op)
{
    if (search->wanted[DIMENSION_TP] &&
        (str_contains(name, STR("all_reduce")) || str_contains(name, STR("reduce_scatter")))) {
        take_reduction(&search->found, op);
        search->wanted[DIMENSION_TP] = false;
    }
    if (search->wanted[DIMENSION_PP] && str_starts_with(name, STR("Distributed."))) {
        search->found.next = destination(str_segment(name, 1), op, search->rank);
        search->wanted[DIMENSION_PP] = search->found.next == NO_RANK;
    }
    /* A dimension of size 1 is contradicted only by the forward pass: gradients are reduced in any layout. */
    for (enum dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
        if (search->wanted[dimension] && search->layout->sizes[dimension] == 1)
            search->wanted[dimension] = !str_contains(name, STR(".backward"));
    }
}

static void search_ops(struct search *search, struct pyjson *reader, struct error *err)
{
    struct pyval op;
    struct str name;

    while ((search->wanted[DIMENSION_TP] || search->wanted[DIMENSION_PP]) &&
           pyjson_next_key(reader, &name, err) == PYJSON_KEY && pyjson_read(reader, &op, err))
        examine(search, name, &op);
}

struct recorded_groups recorded_groups_read(const char *folder, int64_t rank, const struct layout *layout)
{
    struct search search = {.found.next = NO_RANK, .rank = rank, .layout = layout, .wanted = {true, true}};
    char *path = xasprintf("%s/dump.json", folder);
    struct error ignored;
    struct pyjson *reader = pyjson_open(path, &ignored);
    bool reading = reader && pyjson_enter(reader, "a dump", &ignored);
    struct pyval value;
    struct str key;

    while (reading && pyjson_next_key(reader, &key, &ignored) == PYJSON_KEY) {
        if (str_equal(key, STR("data"))) {
            if (pyjson_enter(reader, "data", &ignored))
                search_ops(&search, reader, &ignored);
            break;
        }
        reading = pyjson_read(reader, &value, &ignored) &&
                  !(str_equal(key, STR("level")) && str_equal(pyval_str(&value), STR("L0")));
    }
    pyjson_close(reader);
    free(path);
    return search.found;
}

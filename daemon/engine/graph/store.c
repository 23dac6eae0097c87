#include "engine/graph/store.h"

#include <stdlib.h>

#include "engine/graph/links.h"
#include "engine/graph/verdicts.h"
#include "engine/report/node_row.h"

enum {
    PART_NODES = 4096,
    BATCH_NODES = 64,
    TENSOR_BATCH_NODES = 1024, /* Enough tensors to keep the pool busy. */
};

static const double progress_when_written = 0.99;

struct store_worker {
    struct visdb_writer *writer;
    struct row_printer printer;
    struct arena lines;
};

struct graph_store {
    struct visdb *db;
    const struct plan *plan;
    struct job_env *env;
    bool shows_overflow;
    struct stored_graph *stored;      /* By side, then by unit. */
    struct store_worker **workspaces; /* For each worker, from its first part on. */
};

struct node_range {
    enum side side;
    size_t first, end; /* In the graph's order. */
    struct held_rows held;
};

/* The distinct stacks of a graph, numbered in order of first use. */
struct stack_table {
    uint32_t *numbers; /* By a node's order. */
    const struct stack **stacks;
    size_t count;
};

struct writing {
    struct graph_store *store;
    const struct graph_pair *pair;
    struct stack_table stack_tables[SIDE_COUNT];
    VECTOR(struct node_range) parts;
    atomic_size_t parts_done;
};

struct graph_store *graph_store_create(struct visdb *db, const struct plan *plan, struct job_env *env,
                                       bool shows_overflow)
{
    struct graph_store *store = xmalloc(sizeof *store);

    *store = (struct graph_store){db,
                                  plan,
                                  env,
                                  shows_overflow,
                                  xcalloc(SIDE_COUNT * plan->count, sizeof *store->stored),
                                  xcalloc(parallel_workers(env->parallel), sizeof *store->workspaces)};
    return store;
}

void graph_store_destroy(struct graph_store *store)
{
    if (!store)
        return;
    for (size_t i = 0; i < SIDE_COUNT * store->plan->count; i++)
        links_fini(&store->stored[i]);
    for (unsigned i = 0; i < parallel_workers(store->env->parallel); i++) {
        struct store_worker *workspace = store->workspaces[i];

        if (!workspace)
            continue;
        visdb_writer_destroy(workspace->writer);
        row_printer_fini(&workspace->printer);
        arena_free(&workspace->lines);
        free(workspace);
    }
    free(store->workspaces);
    free(store->stored);
    free(store);
}

static struct stored_graph *stored_of(const struct graph_store *store, const struct unit *unit, enum side side)
{
    return &store->stored[side * store->plan->count + unit->index];
}

static struct store_worker *workspace_of(struct graph_store *store, unsigned worker)
{
    if (!store->workspaces[worker]) {
        store->workspaces[worker] = xcalloc(1, sizeof(struct store_worker));
        store->workspaces[worker]->writer = visdb_writer_create(store->db);
    }
    return store->workspaces[worker];
}

/* By address, not by index: the nodes of a graph may come from several dumps. */
static void number_stacks(struct arena *arena, struct stack_table *table, const struct tree *graph)
{
    struct map known;

    map_init(&known, arena, 0);
    table->numbers = arena_alloc(arena, graph->count * sizeof *table->numbers);
    table->stacks = arena_alloc(arena, graph->count * sizeof *table->stacks);
    for (size_t i = 0; i < graph->count; i++) {
        const struct stack *const *stack = &graph->order[i]->stack;
        bool added;
        struct map_entry *entry = map_put(&known, STR_BYTES(*stack), &added);

        if (added) {
            entry->number = table->count;
            table->stacks[table->count++] = *stack;
        }
        table->numbers[i] = (uint32_t)entry->number;
    }
}

static void write_stacks(struct visdb_writer *writer, const struct stack_table *table)
{
    struct buffer frames = {0};

    for (size_t i = 0; i < table->count; i++) {
        frames.len = 0;
        json_put_stack(&(struct json_writer){.out = &frames}, NULL, table->stacks[i]);
        visdb_add_stack(writer, (uint32_t)i, buffer_str(&frames));
    }
    buffer_free(&frames);
}

/* A collection takes its verdict from its children, so it shares a part with all below it. */
static void cut_into_parts(struct writing *writing, enum side side)
{
    const struct tree *graph = writing->pair->graphs[side];
    size_t first = 0;
    const struct node *top = graph->root->first_child;

    for (size_t end = 1; end <= graph->count; end++) {
        while (top && top->order < end - 1)
            top = top->next;
        bool in_collection = top && top->type == NODE_COLLECTION && top->order >= end;
        if (end == graph->count || (end - first >= PART_NODES && !in_collection)) {
            VECTOR_PUSH(writing->parts, (struct node_range){.side = side, .first = first, .end = end});
            first = end;
        }
    }
}

static const char *state_of(const struct graph_store *store, const struct node *node)
{
    static const char *const verdicts[VERDICT_COUNT] = {"0", "0.5", "1"};

    if (store->shows_overflow ? !node->overflow : !node->is_judged)
        return "Nan";
    return store->shows_overflow ? overflow_names[node->overflow].data : verdicts[node->verdict];
}

static void write_batch(const struct writing *writing, struct store_worker *workspace, struct node_range *part,
                        struct node *const *nodes, size_t count, const struct line *lines)
{
    for (size_t i = 0; i < count; i++) {
        const struct node *node = nodes[i];
        struct visdb_node row = node_row(&workspace->printer, node, node->match ? lines : NULL);

        row.stack = writing->stack_tables[part->side].numbers[node->order];
        if (node->link)
            held_rows_add(&part->held, writing->store->db, node, &row, state_of(writing->store, node));
        else
            visdb_add_node(workspace->writer, &row);
        if (lines)
            lines += node_line_count(node);
    }
}

/* A dump lies in the order of execution and a graph in that of its tree, so values come from all over memory. */
static void prefetch_values(const struct node *node)
{
    enum { CACHE_LINE = 64, SIZE_MOST = 1024 };

    for (size_t at = 0; node && at < MIN(node->value_count * sizeof *node->values, SIZE_MOST); at += CACHE_LINE)
        __builtin_prefetch((const char *)node->values + at);
}

static void write_part(void *context, size_t index, unsigned worker)
{
    struct writing *writing = context;
    struct graph_store *store = writing->store;
    const struct graph_pair *pair = writing->pair;
    struct store_worker *workspace = workspace_of(store, worker);
    struct node_range *part = &writing->parts.items[index];
    enum dump_mode mode = pair->comparison ? pair->comparison->how.mode : MODE_STRUCTURE;
    size_t batch = mode == MODE_TENSOR ? TENSOR_BATCH_NODES : BATCH_NODES;
    struct verdict_counts counts = {0};
    struct error ignored; /* graph_store_add() asks again. */

    row_printer_reset(&workspace->printer, mode);
    visdb_part_begin(workspace->writer, &stored_of(store, pair->unit, part->side)->id, SHELF_EARLY);
    for (size_t at = part->first; at < part->end && visdb_check(store->db, &ignored); at += batch) {
        struct node *const *nodes = pair->graphs[part->side]->order + at;
        size_t count = MIN(batch, part->end - at);
        const struct line *lines = NULL;

        for (size_t i = 0; i < count; i++) {
            __builtin_prefetch(nodes[i]->label.data);
            prefetch_values(nodes[i]);
            prefetch_values(part->side == SIDE_TARGET ? nodes[i]->match : NULL);
        }
        arena_reset(&workspace->lines);
        if (pair->comparison && part->side == SIDE_TARGET)
            lines = nodes_judge(pair->comparison, &workspace->lines, nodes, count, &counts);
        write_batch(writing, workspace, part, nodes, count, lines);
    }
    if (part->first == 0)
        write_stacks(workspace->writer, &writing->stack_tables[part->side]);
    visdb_part_end(workspace->writer);
    held_rows_save(&part->held, store->db);
    summary_add_tally(&store->env->summary, &counts.tally);

    double done = (double)++writing->parts_done / (double)writing->parts.count;
    if (mode != MODE_TENSOR || pair->comparison->how.is_merged) /* Else the tensors tell. */
        env_progress(store->env, pair->unit->index, "write",
                     pair->progress_from + done * (progress_when_written - pair->progress_from));
}

bool graph_store_add(struct graph_store *store, const struct graph_pair *pair, struct error *err)
{
    const struct unit *unit = pair->unit;
    struct writing writing = {.store = store, .pair = pair};
    struct arena scratch = {0};

    for (enum side side = 0; side < SIDE_COUNT && pair->graphs[side]; side++) {
        struct stored_graph *stored = stored_of(store, unit, side);

        stored->id = (struct visdb_graph){unit->index * SIDE_COUNT + side, side, unit->id.step, unit->id.rank};
        if (unit->step->unit_count > 1 && !pair->graphs[side]->root->assembled)
            links_fill(stored, pair->graphs[side]);
        number_stacks(&scratch, &writing.stack_tables[side], pair->graphs[side]);
        cut_into_parts(&writing, side);
    }
    parallel_for(store->env->parallel, writing.parts.count, write_part, &writing);
    free(writing.parts.items);
    arena_free(&scratch);
    return visdb_check(store->db, err);
}

void graph_store_pass(struct graph_store *store, const struct unit *unit, struct part *part)
{
    for (enum side side = 0; side < SIDE_COUNT; side++)
        links_pass(stored_of(store, unit, side), store->db, part);
}

struct linking {
    struct graph_store *store;
    struct linked_graphs step;
};

static void write_links(void *context, size_t index, unsigned worker)
{
    const struct linking *linking = context;

    if (linking->step.graphs[index].calls.count)
        links_write(&linking->step, (uint32_t)index, linking->store->db, workspace_of(linking->store, worker)->writer);
}

/* The first unit of a step stands for all of them. */
static void link_step(void *context, size_t number, unsigned worker)
{
    struct graph_store *store = context;
    const struct unit *unit = &store->plan->units[number / SIDE_COUNT];
    const struct stored_graph *graphs = stored_of(store, unit, number % SIDE_COUNT);
    size_t count = unit->step->unit_count;
    struct arena arena = {0};

    (void)worker;
    if (unit->index != unit->step->first_unit)
        return;
    struct comm_log *logs = ARENA_ARRAY(&arena, struct comm_log, count);
    for (size_t i = 0; i < count; i++)
        logs[i] = graphs[i].log;
    if (store->plan->has_recordings)
        comm_logs_align_ends(logs, count);
    parallel_for(store->env->parallel, count, write_links,
                 &(struct linking){store, {graphs, comm_meetings_find(&arena, logs, count)}});
    arena_free(&arena);
    env_progress(store->env, LAST_PASS, "link", 0.3 * (double)unit->index / (double)store->plan->count);
}

void graph_store_link(struct graph_store *store)
{
    parallel_for(store->env->parallel, store->plan->count * SIDE_COUNT, link_step, store);
}

#include "engine/graph/merge/merger.h"

#include <inttypes.h>
#include <math.h>

#include "base/scan.h"

void merger_enrol(struct merger *merger, struct node *node, size_t stage)
{
    node->merge = arena_alloc(merger->arena, sizeof *node->merge);
    *node->merge = (struct merge_record){
        .own_name = node->label,
        .inputs_from = node,
        .outputs_from = node,
        .position = merger->next_position++,
        .stage = (uint32_t)stage,
    };
}

static size_t second_segment_end(struct str name)
{
    struct str rest = name;
    size_t first = str_pop_first(&rest).len, second = str_pop_first(&rest).len;

    return MIN(first + 1 + second, name.len);
}

void name_add_tagged(struct buffer *out, struct str name, int64_t rank)
{
    size_t end = second_segment_end(name);

    buffer_add(out, str_slice(name, 0, end));
    buffer_add(out, STR("_rank"));
    buffer_add_int(out, rank);
    buffer_add(out, str_skip(name, end));
}

static struct str tagged(struct merger *merger, struct node *node, struct str name)
{
    merger->text.len = 0;
    name_add_tagged(&merger->text, name, node->source->rank);
    node->merge->untagged = name;
    return arena_str(merger->arena, buffer_str(&merger->text));
}

static void enter(struct merger *merger, struct tree *graph, struct node *node, struct str name)
{
    if (tree_find(graph, node->label) == node)
        map_put(&graph->labels, node->label, NULL)->pointer = NULL;
    if (tree_find(graph, name) && !node->merge->untagged.len)
        name = tagged(merger, node, name);
    struct str wanted = name;
    while (tree_find(graph, name)) {
        size_t end = second_segment_end(wanted);

        name = arena_printf(merger->arena, "%.*s_%" PRIu64 "%.*s", STR_ARG(str_slice(wanted, 0, end)),
                            merger->next_position++, STR_ARG(str_skip(wanted, end)));
    }
    tree_relabel(graph, node, name);
    node->merge->position = merger->next_position++;
}

void merger_rename(struct merger *merger, struct tree *graph, struct node *node, struct str name)
{
    enter(merger, graph, node, str_equal(name, node->label) ? node->label : arena_str(merger->arena, name));
}

void merger_tag(struct merger *merger, struct tree *graph, struct node *node)
{
    enter(merger, graph, node, node->merge->untagged.len ? node->label : tagged(merger, node, node->label));
}

void merger_adopt(struct merger *merger, struct tree *graph, struct node *top)
{
    for (struct node *node = top; node; node = subtree_next(top, node, true)) {
        node->merge->is_moved = true;
        if (node->type == NODE_API)
            merger_tag(merger, graph, node);
        else
            merger_rename(merger, graph, node, node->label);
    }
}

/* At the top, calls keep their place among the modules, so that they fall on the right page. Below it
 * they come last, so that the head's APIs still meet the golden run's in turn. */
void merger_adopt_leftovers(struct merger *merger, struct tree *graph, struct tree *member)
{
    struct node *anchor = NULL;

    for (struct node *node = member->root->first_child, *next; node; node = next) {
        struct node *absorber = node->merge->absorber, *parent = node->parent->merge->absorber;

        next = subtree_next(member->root, node, absorber != NULL);
        if (absorber) {
            anchor = absorber->parent == graph->root ? absorber : anchor;
            continue;
        }
        struct node *following = anchor ? anchor->next : graph->root->first_child;
        if (parent == graph->root && following)
            node_move_before(node, following);
        else
            node_move(node, parent);
        anchor = parent == graph->root ? node : anchor;
        merger_adopt(merger, graph, node);
    }
}

enum alarm value_alarm(const struct value *value)
{
    if (!value || value->form->kind != VALUE_TENSOR || value->stat_kinds[STAT_MAX] != SCALAR_FLOAT)
        return ALARM_NONE;
    double max = value->stats[STAT_MAX];
    double min = value->stat_kinds[STAT_MIN] == SCALAR_FLOAT ? value->stats[STAT_MIN] : max;
    return isnan(max) || isnan(min) ? ALARM_NAN : isinf(max) ? ALARM_INFINITY : isinf(min) ? ALARM_MASK : ALARM_NONE;
}

enum alarm node_alarm(const struct node *node, bool outputs)
{
    enum alarm worst = ALARM_NONE;

    for (size_t i = 0; i < node->value_count; i++) {
        const struct value *value = &node->values[i];
        enum alarm alarm = (value->place->section == SECTION_OUTPUT) == outputs ? value_alarm(value) : ALARM_NONE;

        worst = MAX(worst, alarm);
    }
    return worst;
}

static bool overflows(const struct node *node, bool outputs)
{
    return node_alarm(node, outputs) > ALARM_MASK;
}

void merger_take_values(struct merger *merger, struct node *node, const struct node *from, bool outputs)
{
    if (overflows(node, outputs) && !overflows(from, outputs))
        return;
    const struct node *input = outputs ? node : from, *output = outputs ? from : node;
    struct value *values = arena_alloc(merger->arena, (node->value_count + from->value_count) * sizeof *values);
    size_t count = 0;

    for (size_t i = 0; i < input->value_count; i++) {
        if (input->values[i].place->section != SECTION_OUTPUT)
            values[count++] = input->values[i];
    }
    for (size_t i = 0; i < output->value_count; i++) {
        if (output->values[i].place->section == SECTION_OUTPUT)
            values[count++] = output->values[i];
    }
    node->values = node->merge->values = values;
    node->value_count = count;
    node->merge->inputs_from = input->merge->inputs_from;
    node->merge->outputs_from = output->merge->outputs_from;
}

/* A wrapper that shows an overflow at one end keeps its other end: there the later stages merely pass it on. */
void merger_take_alarms(struct merger *merger, struct node *node, const struct node *from)
{
    node->overflow = MAX(node->overflow, from->overflow);
    if (overflows(node, false) || overflows(node, true))
        return;
    if (overflows(from, false))
        merger_take_values(merger, node, from, false);
    if (overflows(from, true))
        merger_take_values(merger, node, from, true);
}

struct value *merger_own_values(struct merger *merger, struct node *node)
{
    if (!node->merge->values)
        node->values = node->merge->values =
            arena_copy(merger->arena, node->values, node->value_count * sizeof *node->values);
    return node->merge->values;
}

struct node *subtree_next(const struct node *top, const struct node *node, bool descend)
{
    if (descend && node->first_child)
        return node->first_child;
    while (node != top && !node->next)
        node = node->parent;
    return node == top ? NULL : node->next;
}

bool node_is_layer(const struct node *node)
{
    return name_layer_digits(node->label).len > 0;
}

struct str name_layer_digits(struct str name)
{
    for (size_t at; (at = str_find(name, STR("layer"))) != STR_NOT_FOUND;) {
        name = str_skip(name, at + strlen("layer"));
        if (!scan_prefix(&name, STR("s.")) && !scan_prefix(&name, STR(".")))
            continue;

        struct str digits = scan_digits(&name);

        if (digits.len && str_starts_with(name, STR(".")))
            return digits;
    }
    return (struct str){0};
}

void name_add_renumbered(struct buffer *out, struct str name, size_t number)
{
    struct str digits = name_layer_digits(name);
    size_t start = digits.len ? (size_t)(digits.data - name.data) : name.len;

    buffer_add(out, str_slice(name, 0, start));
    if (digits.len)
        buffer_add_int(out, (int64_t)number);
    buffer_add(out, str_skip(name, start + digits.len));
}

size_t layer_counter_next(struct merger *merger, struct layer_counter *counter, const struct node *layer)
{
    struct str name = layer->merge->own_name, digits = name_layer_digits(name);
    bool added;

    if (!counter->numbers.arena)
        map_init(&counter->numbers, &merger->scratch, 0);
    merger->text.len = 0;
    buffer_add_bytes(&merger->text, &layer->merge->stage, sizeof layer->merge->stage);
    buffer_add(&merger->text, digits.len ? str_slice(name, 0, (size_t)(digits.data - name.data) + digits.len) : name);
    struct map_entry *entry = map_put_copy(&counter->numbers, buffer_str(&merger->text), &added);
    if (added)
        entry->number = counter->count++;
    return entry->number;
}

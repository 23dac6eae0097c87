/* Gives each call its site, pass and scope, in time near linear in the number of calls. */
#include "engine/diagnose/recorded/step.h"

#include "engine/formats/spelling.h"

enum { RENAMINGS_SOUGHT_MAX = 256 };

static struct str above(struct str path)
{
    str_pop_last(&path);
    return path;
}

static const struct recorded_tensor *whole_matrix(const struct recorded_parameter *parameter)
{
    const struct recorded_tensor *start = parameter->tensors[MOMENT_START];

    return start && start->sketch && start->shard.part_count == 1 && start->value.form->shape.dims > 1 &&
                   start->value.max > start->value.min
               ? start
               : NULL;
}

static bool are_one_weight(const struct recorded_tensor *a, const struct recorded_tensor *b)
{
    return a && b && a->value.form->count == b->value.form->count &&
           sketch_distance(a->sketch, b->sketch) < method.unrelated_distance * a->value.norm;
}

/* The name of the one golden matrix that it is, or nothing. */
static struct str find_by_content(const struct map *golden, const struct recorded_tensor *weight)
{
    const struct recorded_tensor *found = NULL;
    struct str name = {0};

    for (const struct map_entry *entry = golden->entries; entry < golden->entries + golden->count; entry++) {
        const struct recorded_tensor *other = whole_matrix(entry->pointer);

        if (other == found || !are_one_weight(weight, other))
            continue;
        if (found)
            return (struct str){0};
        found = other;
        name = entry->key;
    }
    return name;
}

/* The one golden name that ends in this one, or nothing. A stage may leave out the modules around its own. */
static struct str find_by_ending(const struct map *golden, struct str name)
{
    struct str found = {0};

    for (const struct map_entry *entry = golden->entries; entry < golden->entries + golden->count; entry++) {
        if (entry->key.len <= name.len || !str_ends_with(entry->key, name) ||
            entry->key.data[entry->key.len - name.len - 1] != '.')
            continue;
        if (found.len)
            return (struct str){0};
        found = entry->key;
    }
    return found;
}

/* `renamings` leads from the start of a path to what the golden run has in its place. The longest counts. */
static struct str renamed(struct arena *arena, const struct map *renamings, struct str path)
{
    for (struct str start = path; renamings->count && path.len; start = above(start)) {
        const struct str *other = map_get(renamings, start);
        struct str rest = str_skip(path, start.len + (start.len && start.len < path.len));

        if (other)
            return other->len && rest.len ? arena_printf(arena, "%.*s.%.*s", STR_ARG(*other), STR_ARG(rest))
                                          : arena_concat(arena, *other, rest);
        if (!start.len)
            break;
    }
    return path;
}

/* A stage of a pipeline counts its layers from 0, and a port may call them otherwise. The weights tell which is which.
 * That hides no fault, since layers in the wrong order still get the wrong inputs. */
static void rename_by_weights(struct recorded_step *step, struct recorded_rank *rank, const struct map *golden)
{
    const struct recording *recording = rank->recording;
    struct map renamings;
    size_t misses = 0;

    map_init(&renamings, step->arena, 0);
    for (size_t i = 0; i < recording->parameter_count && misses < RENAMINGS_SOUGHT_MAX; i++) {
        const struct recorded_tensor *weight = whole_matrix(&recording->parameters[i]);
        struct str ours = rank->names[i];
        const struct recorded_parameter *namesake = map_get(golden, renamed(step->arena, &renamings, ours));

        if (!weight || (namesake && (recording->parameter_count >= golden->count ||
                                     are_one_weight(weight, whole_matrix(namesake)))))
            continue;
        struct str theirs = find_by_content(golden, weight);
        misses += !theirs.len;
        if (!theirs.len)
            continue;
        while (ours.len && theirs.len &&
               str_equal(str_skip(ours, above(ours).len + !!above(ours).len),
                         str_skip(theirs, above(theirs).len + !!above(theirs).len))) {
            ours = above(ours);
            theirs = above(theirs);
        }
        map_put(&renamings, ours, NULL)->pointer = arena_copy(step->arena, &theirs, sizeof theirs);
    }
    for (size_t i = 0; i < recording->parameter_count; i++) {
        struct str name = renamed(step->arena, &renamings, rank->names[i]);
        struct str longer =
            map_find(golden, name) || misses++ > RENAMINGS_SOUGHT_MAX ? STR("") : find_by_ending(golden, name);

        if (longer.len && above(name).len)
            map_put(&renamings, above(rank->names[i]), NULL)->pointer =
                arena_copy(step->arena, (struct str[]){above(longer)}, sizeof longer);
        rank->names[i] = longer.len ? longer : name;
    }
    for (size_t i = 0; i < rank->dump->callee_count; i++)
        rank->paths[i] = renamed(step->arena, &renamings, rank->paths[i]);
}

static void list_plain_names(struct arena *arena, struct recorded_rank *rank)
{
    rank->paths = ARENA_ARRAY(arena, struct str, rank->dump->callee_count);
    rank->names = ARENA_ARRAY(arena, struct str, rank->recording->parameter_count);
    for (size_t i = 0; i < rank->dump->callee_count; i++) {
        const struct callee *callee = rank->dump->callees.entries[i].pointer;

        rank->paths[callee->index] = module_plain_path(arena, callee->path);
    }
    for (size_t i = 0; i < rank->recording->parameter_count; i++)
        rank->names[i] = module_plain_path(arena, rank->recording->parameters[i].name);
}

static void list_parameters(struct map *by_name, const struct recorded_rank *rank)
{
    for (size_t i = 0; i < rank->recording->parameter_count; i++)
        map_put(by_name, rank->names[i], NULL)->pointer = (void *)&rank->recording->parameters[i];
}

/* The borders of a module that is cut in two are not those of the whole. */
static void find_cut_modules(struct arena *arena, struct recorded_ranks ranks)
{
    struct map all;

    map_init(&all, arena, 0);
    for (const struct recorded_rank *rank = ranks.items; rank < ranks.items + ranks.count; rank++)
        list_parameters(&all, rank);
    for (struct recorded_rank *rank = ranks.items; rank < ranks.items + ranks.count; rank++) {
        struct map own;

        map_init(&rank->holds_parts, arena, 0);
        map_init(&own, arena, 0);
        list_parameters(&own, rank);
        for (size_t i = 0; own.count < all.count && i < all.count; i++)
            for (struct str path = all.entries[i].key; path.len && !map_find(&own, all.entries[i].key);)
                map_put(&rank->holds_parts, path = above(path), NULL);
    }
}

static struct site *site_at(struct recorded_step *step, struct str path, const char *kind, uint32_t visit)
{
    struct buffer key = {0};

    buffer_printf(&key, "%s %u %.*s", kind, visit, STR_ARG(path));
    struct map_entry *entry = map_put_copy(&step->sites, buffer_str(&key), NULL);
    buffer_free(&key);
    if (!entry->pointer)
        entry->pointer = arena_copy(step->arena, &(struct site){path, .key = entry->key}, sizeof(struct site));
    return entry->pointer;
}

struct scope_key {
    const struct site *site;
    const struct recorded_rank *rank;
    uint32_t pass, stage;
};

struct scope *scope_find(const struct recorded_step *step, const struct site *site, const struct recorded_rank *rank,
                         uint32_t pass, enum stage stage)
{
    const struct scope_key key = {site, rank, pass, stage};

    return map_get(&step->scopes, STR_BYTES(key));
}

static struct scope *scope_at(struct recorded_step *step, struct site *site, struct recorded_rank *rank, uint32_t pass,
                              enum stage stage)
{
    const struct scope_key key = {site, rank, pass, stage};
    struct map_entry *entry = map_put_copy(&step->scopes, STR_BYTES(key), NULL);

    if (!entry->pointer)
        entry->pointer =
            arena_copy(step->arena, &(struct scope){site, rank, pass, .stage = stage}, sizeof(struct scope));
    if (rank->side == SIDE_GOLDEN && !site->first_golden[stage])
        site->first_golden[stage] = entry->pointer;
    site->is_in_target |= rank->side == SIDE_TARGET;
    return entry->pointer;
}

/* How often the pass has been in the modules of one path. */
struct module_visits {
    uint32_t pass, count, latest;
    struct site *first;
};

static struct scope *place_forward_module(struct recorded_step *step, struct recorded_rank *rank, struct map *by_path,
                                          uint32_t index)
{
    const struct callee *callee = rank->dump->calls[index].callee;
    struct str path = rank->paths[callee->index];
    struct map_entry *entry = map_put(by_path, path, NULL);
    struct module_visits *visits = entry->pointer =
        entry->pointer ? entry->pointer : ARENA_NEW(step->arena, struct module_visits);

    if (visits->count && rank->recording->calls[visits->latest].parent == index) /* It is a wrapper. */
        return rank->scopes[visits->latest];
    visits->count = visits->pass == rank->pass_count ? visits->count : 0;
    visits->pass = rank->pass_count;
    visits->first = visits->first ? visits->first : site_at(step, path, "in", 0);
    struct site *site = visits->count++ ? site_at(step, path, "in", visits->count - 1) : visits->first;
    site->modules[rank->side] = callee;
    return scope_at(step, site, rank, rank->pass_count, STAGE_FORWARD);
}

static void place_modules(struct recorded_step *step, struct recorded_rank *rank)
{
    struct map by_path;

    map_init(&by_path, step->arena, 0);
    for (uint32_t i = 0; i < rank->dump->call_count; i++) {
        const struct recorded_call *call = &rank->recording->calls[i];
        const struct callee *callee = rank->dump->calls[i].callee;

        if (callee->is_module && call->stage == STAGE_FORWARD) {
            rank->scopes[i] = place_forward_module(step, rank, &by_path, i);
            ((struct module_visits *)map_get(&by_path, rank->paths[callee->index]))->latest = i;
            rank->pass_count += call->parent == NO_INDEX;
        } else if (callee->is_module) {
            uint32_t first =
                call->stage == STAGE_BACKWARD ? call->forward : node_call_index(rank->tree->nodes[i].recomputes);
            const struct scope *original = first < i ? rank->scopes[first] : NULL;

            rank->scopes[i] = original ? scope_at(step, original->site, rank, original->pass, call->stage) : NULL;
        }
    }
}

/* An op at the top level belongs to the pass before it, as a loss does, and a backward one to that of its forward op.
 */
static void place_ops(struct recorded_step *step, struct recorded_rank *rank)
{
    struct site *after = site_at(step, STR(""), "first", 0), *update = site_at(step, STR(""), "update", 0);
    const struct scope *latest_backward = NULL;
    uint32_t pass = 0;

    for (uint32_t i = 0; i < rank->dump->call_count; i++) {
        const struct recorded_call *call = &rank->recording->calls[i];
        const struct scope *forward = call->forward == NO_INDEX ? latest_backward : rank->scopes[call->forward];
        struct scope *scope = NULL;

        if (call_is_module(&rank->dump->calls[i])) {
            if (call->parent == NO_INDEX && call->stage == STAGE_FORWARD) {
                after = site_at(step, rank->scopes[i]->site->path, "after", 0);
                pass = rank->scopes[i]->pass;
            }
        } else if (call->parent != NO_INDEX) {
            scope = rank->scopes[call->parent];
        } else if (call->stage == STAGE_UPDATE) {
            scope = call->is_parameter ? NULL : scope_at(step, update, rank, 0, STAGE_UPDATE);
        } else if (call->stage == STAGE_BACKWARD && call->forward == NO_INDEX) { /* Gradients are added up and sent. */
            scope = scope_at(step, site_at(step, STR(""), "sum", 0), rank, forward ? forward->pass : pass, call->stage);
        } else {
            scope = call->stage == STAGE_BACKWARD && forward
                        ? scope_at(step, forward->site, rank, forward->pass, call->stage)
                        : scope_at(step, after, rank, pass, STAGE_FORWARD);
        }
        if (!scope)
            continue;
        rank->scopes[i] = scope;
        scope->ops = arena_make_room(step->arena, scope->ops, scope->op_count, &scope->op_capacity, sizeof i);
        scope->ops[scope->op_count++] = i;
        latest_backward = call->stage == STAGE_BACKWARD ? scope : latest_backward;
    }
}

uint32_t find_module_call(const struct recorded_rank *rank, struct str path)
{
    for (uint32_t i = 0; i < rank->dump->call_count; i++)
        if (call_is_module(&rank->dump->calls[i]) && str_equal(rank->paths[rank->dump->calls[i].callee->index], path))
            return i;
    return NO_INDEX;
}

void sites_find(struct recorded_step *step)
{
    struct map golden_parameters;

    map_init(&golden_parameters, step->arena, 0);
    map_init(&step->sites, step->arena, 0);
    map_init(&step->scopes, step->arena, 0);
    for (enum side side = SIDE_COUNT; side-- > 0;) {
        struct recorded_ranks ranks = step->sides[side];

        for (struct recorded_rank *rank = ranks.items; rank < ranks.items + ranks.count; rank++) {
            list_plain_names(step->arena, rank);
            if (side == SIDE_GOLDEN)
                list_parameters(&golden_parameters, rank);
            else
                rename_by_weights(step, rank, &golden_parameters);
            rank->pass_count = 0;
            rank->scopes = ARENA_ARRAY(step->arena, struct scope *, rank->dump->call_count);
            place_modules(step, rank);
            place_ops(step, rank);
        }
        find_cut_modules(step->arena, ranks);
    }
}

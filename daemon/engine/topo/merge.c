#include "engine/topo/merge.h"

#include <math.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "base/macros.h"
#include "base/scan.h"
#include "base/text_file.h"
#include "engine/topo/cluster.h"
#include "engine/topo/json_read.h"

/* What Paddle's probe assumes between machines. */
enum { USUAL_NET_BANDWIDTH = 12 };

struct renumbering {
    int64_t old_id, new_id;
};

struct merger {
    struct json_writer json;
    struct arena arena, scratch; /* The second is for one file. */
    struct map hosts;            /* To the path that has it. */
    struct map extra_keys;
    VECTOR(struct pymember) extras; /* The members of cluster files that belong to no machine. */
    VECTOR(struct renumbering) ids; /* Of the present file, by old id. */
    int64_t next_id;
    double slowest_nic;
};

static int compare_old_ids(const void *first, const void *second)
{
    const struct renumbering *a = first, *b = second;

    return COMPARE(a->old_id, b->old_id);
}

/* The file has been loaded as a cluster, so its lists and ids are sound. */
static struct pyval list_of(const struct pyval *machine, const char *key)
{
    struct pyval list;
    struct error err;

    return json_get_objects(machine, key, &list, &err) ? list : (struct pyval){0};
}

static int64_t id_of(const struct pyval *object, const char *key)
{
    struct error err;
    int64_t id = 0;

    json_get_count(object, key, &id, &err);
    return id;
}

/* Within a machine the order of the ids is kept, since it is that of the ranks. */
static void renumber(struct merger *merger, struct pyval machines)
{
    merger->ids.count = 0;
    for (size_t m = 0; m < machines.count; m++) {
        struct pyval devices = list_of(&machines.items[m], "devices");
        size_t first = merger->ids.count;

        for (size_t i = 0; i < devices.count; i++)
            VECTOR_PUSH(merger->ids, (struct renumbering){id_of(&devices.items[i], "global_id"), 0});
        if (devices.count)
            qsort(merger->ids.items + first, devices.count, sizeof(struct renumbering), compare_old_ids);
        for (size_t i = first; i < merger->ids.count; i++)
            merger->ids.items[i].new_id = merger->next_id++;
    }
    VECTOR_SORT(merger->ids, compare_old_ids);
}

/* Paddle's probe leaves a newline in some types. */
static struct pymember tidy(struct pymember member)
{
    if (member.value.kind == PY_STR && (str_equal(member.key, STR("type")) || str_equal(member.key, STR("model"))))
        member.value = pyval_from_str(scan_trim(pyval_str(&member.value)));
    return member;
}

static void json_put_member(struct json_writer *json, const struct pymember *member)
{
    json_put_key(json, member->key);
    pyval_add_json(json_begin_value(json, NULL), &member->value);
}

static void put_renumbered(struct merger *merger, const struct pyval *object, const char *const *id_keys)
{
    json_open_line(&merger->json, NULL, '{');
    for (size_t i = 0; i < object->count; i++) {
        const char *const *key = id_keys;

        while (*key && !str_equal(object->members[i].key, str_from(*key)))
            key++;
        struct renumbering wanted = {.old_id = *key ? id_of(object, *key) : 0};
        const struct renumbering *found =
            *key && merger->ids.count
                ? bsearch(&wanted, merger->ids.items, merger->ids.count, sizeof wanted, compare_old_ids)
                : NULL;
        struct pymember member = tidy(object->members[i]);

        if (found)
            json_put_number(&merger->json, *key, (double)found->new_id);
        else
            json_put_member(&merger->json, &member);
    }
    json_close(&merger->json, '}');
}

static void put_list(struct merger *merger, const struct pyval *machine, const char *key, const char *const *id_keys)
{
    struct pyval list = list_of(machine, key);

    json_open(&merger->json, key, '[');
    for (size_t i = 0; i < list.count; i++)
        put_renumbered(merger, &list.items[i], id_keys);
    json_close(&merger->json, ']');
}

static void put_machine(struct merger *merger, const struct pyval *machine)
{
    json_open(&merger->json, NULL, '{');
    for (size_t at = 0; at < machine->count; at++) {
        const struct pymember *member = &machine->members[at];

        if (str_equal(member->key, STR("devices")))
            put_list(merger, machine, "devices", (const char *const[]){"global_id", NULL});
        else if (str_equal(member->key, STR("links")))
            put_list(merger, machine, "links", (const char *const[]){"source_global_id", "target_global_id", NULL});
        else
            json_put_member(&merger->json, member);
    }
    json_close(&merger->json, '}');
}

static void note_rate(struct merger *merger, const struct pyval *rate)
{
    double number;

    if (pyval_loose_number(rate, &number) && number > 0)
        merger->slowest_nic = fmin(merger->slowest_nic, number);
}

static void note_nics(struct merger *merger, const struct pyval *machine)
{
    struct pyval devices = list_of(machine, "devices"), nics = list_of(machine, "nics");
    struct map used;

    map_init(&used, &merger->scratch, 0);
    for (size_t i = 0; i < devices.count; i++)
        map_put(&used, pyval_str(pyval_get(&devices.items[i], STR("nic"))), NULL);
    for (size_t i = 0; i < nics.count; i++) {
        struct str name = pyval_str(pyval_get(&nics.items[i], STR("name")));

        if (name.len && map_find(&used, name))
            note_rate(merger, pyval_get(&nics.items[i], STR("bandwidth")));
    }
}

/* Of two files with the same key, the first counts. */
static void keep_extras(struct merger *merger, const struct pyval *document)
{
    for (const struct pymember *member = document->members; member < document->members + document->count; member++) {
        bool added;

        if (str_equal(member->key, STR("net_bandwidth")))
            note_rate(merger, &member->value);
        else if (!str_equal(member->key, STR("machines")) && map_put_copy(&merger->extra_keys, member->key, &added) &&
                 added)
            VECTOR_PUSH(merger->extras, (struct pymember){arena_str(&merger->arena, member->key),
                                                          pyval_copy(&merger->arena, &member->value)});
    }
}

static bool claim_host(struct merger *merger, const struct pyval *machine, const char *path, struct error *err)
{
    struct str hostname = {0};
    bool added;

    if (!json_get_text(machine, "hostname", &hostname, err) || !hostname.len)
        return true;
    struct map_entry *entry = map_put_copy(&merger->hosts, hostname, &added);
    if (!added)
        return error_set(err, "the host %.*s is in %s already", STR_ARG(hostname), (const char *)entry->pointer);
    entry->pointer = (void *)path;
    return true;
}

static bool add_document(struct merger *merger, const struct pyval *document, const char *path, struct error *err)
{
    struct pyval machines;

    arena_reset(&merger->scratch);
    if (!cluster_from_json(&merger->scratch, document, err) || !cluster_json_machines(document, &machines, err))
        return false;
    if (machines.items != document)
        keep_extras(merger, document);
    renumber(merger, machines);
    for (size_t i = 0; i < machines.count; i++) {
        if (!claim_host(merger, &machines.items[i], path, err))
            return false;
        note_nics(merger, &machines.items[i]);
        put_machine(merger, &machines.items[i]);
    }
    return (merger->next_id <= CLUSTER_DEVICES_MAX && merger->json.out->len <= CLUSTER_FILE_MAX) ||
           error_set(err, "with it, the cluster is over the limit of %d devices or %d bytes", CLUSTER_DEVICES_MAX,
                     CLUSTER_FILE_MAX);
}

bool topo_merge_texts(struct buffer *out, const char *const *paths, struct buffer *texts, size_t count,
                      double net_bandwidth, struct error *err)
{
    struct merger merger = {.json = {.out = out, .indent = 2, .ends_line = true}, .slowest_nic = INFINITY};
    struct syntax syntax = {0};
    struct buffer text = {0};
    struct pyval document;
    bool ok = true;

    map_init(&merger.hosts, &merger.arena, count);
    map_init(&merger.extra_keys, &merger.arena, 0);
    json_open(&merger.json, NULL, '{');
    json_open(&merger.json, "machines", '[');
    for (size_t i = 0; ok && i < count; i++) {
        ok = (texts || file_read_text(paths[i], CLUSTER_FILE_MAX, &text, err)) &&
             ((json_text_parse(&syntax, texts ? &texts[i] : &text, &document, err) &&
               add_document(&merger, &document, paths[i], err)) ||
              error_prefix(err, "%s", paths[i]));
    }
    json_close(&merger.json, ']');
    if (net_bandwidth <= 0)
        net_bandwidth = isfinite(merger.slowest_nic) ? merger.slowest_nic : USUAL_NET_BANDWIDTH;
    json_put_number(&merger.json, "net_bandwidth", net_bandwidth);
    for (size_t i = 0; i < merger.extras.count; i++)
        json_put_member(&merger.json, &merger.extras.items[i]);
    json_close(&merger.json, '}');

    syntax_free(&syntax);
    buffer_free(&text);
    free(merger.extras.items);
    free(merger.ids.items);
    arena_free(&merger.scratch);
    arena_free(&merger.arena);
    return ok;
}

bool topo_merge(struct buffer *out, const char *const *paths, size_t count, double net_bandwidth, struct error *err)
{
    return topo_merge_texts(out, paths, NULL, count, net_bandwidth, err);
}

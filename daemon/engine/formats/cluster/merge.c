#include <math.h>

#include "base/scan.h"
#include "base/text_file.h"
#include "engine/formats/cluster/document.h"

/* What Paddle's probe assumes between machines. */
enum { USUAL_NET_BANDWIDTH = 12 };

struct merger {
    struct json_writer json;
    struct arena arena;
    struct map hosts; /* To the path that has it. */
    struct map extra_keys;
    struct json_writer extras; /* The members of cluster files that belong to no machine. */
    double slowest_nic;

    /* The file in hand, which has been checked. */
    const char *path;
    struct cluster_document document;
    struct arena scratch;
    size_t first_id;
    struct map used_nics;  /* Of the machine in hand. */
    struct str id_keys[2]; /* Of the list in hand. */
};

static void put_member(struct json_writer *json, const struct pymember *member)
{
    json_put_key(json, member->key);
    pyval_add_json(json_begin_value(json, NULL), &member->value);
}

static bool put_renumbered(void *context, const struct pyval *object, struct error *err)
{
    struct merger *merger = context;

    json_open_line(&merger->json, NULL, '{');
    for (size_t i = 0; i < object->count; i++) {
        struct pymember member = object->members[i];
        struct str id_key = merger->id_keys[str_equal(member.key, merger->id_keys[1])];

        if (str_equal(member.key, id_key)) {
            size_t id = merger->first_id + document_device(&merger->document, object, id_key.data, err)->number;
            member.value = (struct pyval){.kind = PY_INT, .integer = (int64_t)id};
        }
        /* Paddle's probe leaves a newline in some types. */
        if (member.value.kind == PY_STR && (str_equal(member.key, STR("type")) || str_equal(member.key, STR("model"))))
            member.value = pyval_from_str(scan_trim(pyval_str(&member.value)));
        put_member(&merger->json, &member);
    }
    json_close(&merger->json, '}');
    return true;
}

static void put_machine(struct merger *merger, const struct pyval *machine, struct error *err)
{
    json_open(&merger->json, NULL, '{');
    for (const struct pymember *member = machine->members; member < machine->members + machine->count; member++) {
        bool is_devices = str_equal(member->key, STR("devices"));
        const char *list = is_devices ? "devices" : "links";

        if (!str_equal(member->key, str_from(list))) {
            put_member(&merger->json, member);
            continue;
        }
        merger->id_keys[0] = is_devices ? STR("global_id") : STR("source_global_id");
        merger->id_keys[1] = is_devices ? STR("global_id") : STR("target_global_id");
        json_open(&merger->json, list, '[');
        json_each(machine, list, put_renumbered, merger, err);
        json_close(&merger->json, ']');
    }
    json_close(&merger->json, '}');
}

static void note_rate(struct merger *merger, const struct pyval *rate)
{
    double number;

    if (pyval_loose_number(rate, &number) && number > 0)
        merger->slowest_nic = fmin(merger->slowest_nic, number);
}

static bool note_user(void *used_nics, const struct pyval *device, struct error *err)
{
    (void)err;
    return map_put(used_nics, pyval_str(pyval_get(device, STR("nic"))), NULL);
}

static bool note_nic(void *context, const struct pyval *nic, struct error *err)
{
    struct merger *merger = context;
    struct str name = pyval_str(pyval_get(nic, STR("name")));

    (void)err;
    if (name.len && map_find(&merger->used_nics, name))
        note_rate(merger, pyval_get(nic, STR("bandwidth")));
    return true;
}

static bool add_machine(void *context, const struct pyval *machine, struct error *err)
{
    struct merger *merger = context;
    struct str hostname = scan_trim(pyval_str(pyval_get(machine, STR("hostname"))));
    struct map_entry *host = map_put_copy(&merger->hosts, hostname, NULL);

    if (hostname.len && host->pointer)
        return error_set(err, "the host %.*s is in %s already", STR_ARG(hostname), (const char *)host->pointer);
    host->pointer = (void *)merger->path;
    map_init(&merger->used_nics, &merger->scratch, 0);
    json_each(machine, "devices", note_user, &merger->used_nics, err);
    json_each(machine, "nics", note_nic, merger, err); /* No reader needs this key to be sound. */
    put_machine(merger, machine, err);
    return true;
}

static bool add_file(struct merger *merger, struct buffer *text, struct error *err)
{
    const struct pyval *root = &merger->document.root;

    arena_reset(&merger->scratch);
    if (!document_parse(&merger->document, &merger->scratch, text, err) ||
        !document_each_machine(&merger->document, add_machine, merger, err))
        return false;
    /* Of two files with the same key, the first counts. */
    for (size_t i = 0, count = pyval_get(root, STR("machines")) ? root->count : 0; i < count; i++) {
        const struct pymember *member = &root->members[i];

        if (str_equal(member->key, STR("net_bandwidth")))
            note_rate(merger, &member->value);
        else if (!str_equal(member->key, STR("machines")) &&
                 map_put_copy(&merger->extra_keys, member->key, NULL)->number++ == 0)
            put_member(&merger->extras, member);
    }
    merger->first_id += merger->document.ids.count;
    return (merger->first_id <= CLUSTER_DEVICES_MAX && merger->json.out->len <= CLUSTER_FILE_MAX) ||
           error_set(err, "with it, the cluster is over the limit of %d devices or %d bytes", CLUSTER_DEVICES_MAX,
                     CLUSTER_FILE_MAX);
}

bool cluster_merge(struct buffer *out, const char *const *paths, struct buffer *texts, size_t count,
                   double net_bandwidth, struct error *err)
{
    struct buffer text = {0}, extras = {0};
    struct merger merger = {.json = CLUSTER_WRITER(out), .extras = CLUSTER_WRITER(&extras), .slowest_nic = INFINITY};
    bool ok = true;

    merger.extras.depth = 1;
    map_init(&merger.hosts, &merger.arena, count);
    map_init(&merger.extra_keys, &merger.arena, 0);
    json_open(&merger.json, NULL, '{');
    json_open(&merger.json, "machines", '[');
    for (size_t i = 0; ok && i < count; i++) {
        merger.path = paths[i];
        ok = (texts || file_read_text(paths[i], CLUSTER_FILE_MAX, &text, err)) &&
             (add_file(&merger, texts ? &texts[i] : &text, err) || error_prefix(err, "%s", paths[i]));
    }
    json_close(&merger.json, ']');
    if (net_bandwidth <= 0)
        net_bandwidth = isfinite(merger.slowest_nic) ? merger.slowest_nic : USUAL_NET_BANDWIDTH;
    json_put_number(&merger.json, "net_bandwidth", net_bandwidth);
    if (extras.len)
        json_put_encoded(&merger.json, NULL, buffer_str(&extras));
    json_close(&merger.json, '}');

    syntax_free(&merger.document.syntax);
    buffer_free(&text);
    buffer_free(&extras);
    arena_free(&merger.scratch);
    arena_free(&merger.arena);
    return ok;
}

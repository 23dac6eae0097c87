#include "engine/model/samples.h"

#include <math.h>
#include <stdlib.h>

#include "base/scan.h"
#include "base/utf8.h"
#include "engine/model/collective.h"

enum { THROUGHPUT_SIZE_MIN = 16 << 20 };

static int compare_texts(struct str a, struct str b)
{
    return a.data == b.data ? 0 : str_compare(a, b);
}

int perf_series_compare(const struct perf_key *a, const struct perf_key *b)
{
    int order = compare_texts(a->name, b->name);

    order = order ? order : COMPARE(a->kernel, b->kernel);
    order = order ? order : COMPARE(a->ranks, b->ranks);
    order = order ? order : COMPARE(a->ranks_per_node, b->ranks_per_node);
    order = order ? order : compare_texts(a->type, b->type);
    order = order ? order : compare_texts(a->redop, b->redop);
    return order ? order : compare_texts(a->place, b->place);
}

int perf_key_compare(const struct perf_key *a, const struct perf_key *b)
{
    int order = perf_series_compare(a, b);

    return order ? order : COMPARE(a->size, b->size);
}

double perf_bus_factor(const struct perf_key *key)
{
    return collective_bus_factor(collective_find(key->name), (double)key->ranks);
}

const char *perf_target_name(enum perf_target target)
{
    return target == TARGET_LATENCY ? "latency" : "throughput";
}

enum perf_target perf_target_parse(struct str name)
{
    return str_equal(name, STR("latency")) ? TARGET_LATENCY : TARGET_THROUGHPUT;
}

const char *perf_problem_name(enum perf_problem_kind kind)
{
    static const char *const names[] = {"wrong", "incomplete", "nothing-compared"};

    return names[kind];
}

void sample_set_init(struct sample_set *set)
{
    *set = (struct sample_set){0};
    map_init(&set->texts, &set->arena, 0);
    map_init(&set->known_hosts, &set->arena, 0);
}

void sample_set_fini(struct sample_set *set)
{
    free(set->samples.items);
    free(set->problems.items);
    free(set->hosts.items);
    arena_free(&set->arena);
}

bool sample_set_keep_text(struct sample_set *set, struct str *text, struct error *err)
{
    *text = scan_trim(*text);
    const struct map_entry *known = map_find(&set->texts, *text);
    struct buffer valid = {0};

    if (known) {
        *text = known->key;
        return true;
    }
    if (text->len && memchr(text->data, '\0', text->len))
        return error_set(err, "a name holds a NUL byte");
    if (text->len <= PERF_NAME_MAX)
        utf8_repair(&valid, *text);
    bool ok = MAX(text->len, valid.len) <= PERF_NAME_MAX ||
              error_set(err, "a name is longer than the limit of %d bytes", PERF_NAME_MAX);
    if (ok)
        *text = map_put_copy(&set->texts, buffer_str(&valid), NULL)->key;
    buffer_free(&valid);
    return ok;
}

bool sample_set_keep_host(struct sample_set *set, struct str *host, struct error *err)
{
    bool added;

    if (!sample_set_keep_text(set, host, err))
        return false;
    map_put(&set->known_hosts, *host, &added);
    if (added && host->len)
        VECTOR_PUSH(set->hosts, *host);
    return set->hosts.count <= PERF_HOSTS_MAX || error_set(err, "more than the limit of %d hosts", PERF_HOSTS_MAX);
}

bool sample_set_add(struct sample_set *set, struct perf_sample sample, struct error *err)
{
    struct perf_key *key = &sample.key;

    if (key->size == 0)
        return true;
    if (!isfinite(sample.time) || sample.time <= 0)
        return error_set(err, "a time must be a finite number above 0");
    if (set->samples.count == PERF_SAMPLES_MAX)
        return error_set(err, "more than the limit of %d samples", PERF_SAMPLES_MAX);
    if (!sample_set_keep_text(set, &key->name, err) || !sample_set_keep_text(set, &key->type, err) ||
        !sample_set_keep_text(set, &key->redop, err) || !sample_set_keep_text(set, &key->place, err))
        return false;
    /* Versions differ in what they print for a collective that reduces nothing. */
    const struct collective *collective = collective_find(key->name);
    if (str_equal(key->redop, STR("none")) || (collective && !collective->reduces))
        key->redop = STR("");
    if (sample.target == TARGET_BY_SIZE)
        sample.target = key->size < THROUGHPUT_SIZE_MIN ? TARGET_LATENCY : TARGET_THROUGHPUT;
    VECTOR_PUSH(set->samples, sample);
    return true;
}

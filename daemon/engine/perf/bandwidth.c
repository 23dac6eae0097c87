#include "engine/perf/bandwidth.h"

#include "base/json_writer.h"
#include "engine/topo/cost.h"

double perf_bus_factor(const struct perf_key *key)
{
    const struct collective *collective = collective_find(key->name);

    return collective && key->ranks ? collective_bus_factor(collective, (double)key->ranks) : 0;
}

void sample_set_write(struct buffer *out, const struct sample_set *set)
{
    for (size_t i = 0; i < set->samples.count; i++) {
        const struct sample *sample = &set->samples.items[i];
        double bandwidth = (double)sample->key.size / sample->time / 1000;
        struct json_writer json = {.out = out, .ends_line = true};

        json_open(&json, NULL, '{');
        json_put_text(&json, "name", sample->key.name);
        json_put_int(&json, "kernel", sample->key.kernel);
        json_put_int(&json, "ranks", sample->key.ranks);
        json_put_int(&json, "ranksPerNode", sample->key.ranks_per_node);
        json_put_int(&json, "size", sample->key.size);
        json_put_number(&json, "time", sample->time);
        json_put_number(&json, "algBw", bandwidth);
        json_put_number(&json, "busBw", bandwidth * perf_bus_factor(&sample->key));
        json_put_text(&json, "target", str_from(perf_target_name(sample->target)));
        json_put_text(&json, "type", sample->key.type);
        json_put_text(&json, "redop", sample->key.redop);
        json_put_text(&json, "place", sample->key.place);
        if (sample->wrong)
            json_put_bool(&json, "wrong", true);
        json_close(&json, '}');
    }
}

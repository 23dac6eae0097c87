#include "client/diagnose_hint.h"

#include <inttypes.h>

#include "client/output.h"

/* As a shell would need it. */
static void say_word(struct str word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./+:@";
    bool is_plain = true;

    for (size_t i = 0; i < word.len; i++)
        is_plain &= word.data[i] && strchr(plain, word.data[i]);
    say(TONE_BOLD, "%s%s", is_plain ? " " : " '", word.len && word.data[0] == '-' ? "./" : "");
    for (size_t quote; (quote = str_find(word, STR("'"))) != STR_NOT_FOUND; word = str_skip(word, quote + 1))
        say(TONE_BOLD, "%.*s'\"'\"'", (int)quote, word.data);
    say(TONE_BOLD, "%.*s%s", STR_ARG(word), is_plain ? "" : "'");
}

static void say_mapping(const char *flag, const Drift__Mapping *mapping)
{
    if (mapping)
        say(TONE_BOLD, " %s", flag);
    if (mapping && mapping->file.len)
        say_word(bytes_str(mapping->file));
}

static void say_sizes(const char *flag, const int64_t *sizes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        say(TONE_BOLD, "%s %" PRId64, i ? "" : flag, sizes[i]);
}

static void say_layouts(const Drift__Layouts *layouts)
{
    say_sizes(" --rank_size", layouts->rank_size, layouts->n_rank_size);
    say_sizes(" --tp", layouts->tp, layouts->n_tp);
    say_sizes(" --pp", layouts->pp, layouts->n_pp);
    say_sizes(" --vpp", layouts->vpp, layouts->n_vpp);
    for (size_t i = 0; i < layouts->n_order; i++) {
        say(TONE_BOLD, "%s", i ? "" : " --order");
        say_word(str_from(layouts->order[i]));
    }
}

void diagnose_hint_print(const Drift__Job *job)
{
    Drift__JobRequest__KindCase kind = job->request ? job->request->kind_case : DRIFT__JOB_REQUEST__KIND__NOT_SET;
    const Drift__Compare *table = kind == DRIFT__JOB_REQUEST__KIND_COMPARE ? job->request->compare : NULL;
    const Drift__GraphVisualize *graph =
        kind == DRIFT__JOB_REQUEST__KIND_GRAPH_VISUALIZE ? job->request->graph_visualize : NULL;

    if (job->state != DRIFT__JOB_STATE__JOB_STATE_DONE || (!table && !graph) || (table && table->consistent_check) ||
        !(table ? table->golden_path : graph->golden_path).len ||
        (graph && graph->layouts && graph->layouts->n_rank_size && graph->layer_mapping))
        return;
    say(TONE_PLAIN, "To tell a bug from rounding:");
    say(TONE_BOLD, " drift diagnose -tp");
    say_word(bytes_str(table ? table->target_path : graph->target_path));
    say(TONE_BOLD, " -gp");
    say_word(bytes_str(table ? table->golden_path : graph->golden_path));
    say_mapping("-dm", table ? table->data_mapping : NULL);
    say_mapping("-cm", table ? table->cell_mapping : NULL);
    say_mapping("-am", table ? table->api_mapping : NULL);
    say_mapping("-lm", table ? table->layer_mapping : graph->layer_mapping);
    if (graph && graph->layouts)
        say_layouts(graph->layouts);
    say_end();
}

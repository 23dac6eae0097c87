#include "engine/comm/origin.h"

#include "engine/formats/json/pyval.h"

#include <inttypes.h>
#include <stdlib.h>

void suspect_fini(struct suspect *suspect)
{
    free(suspect->name);
    free(suspect->fault);
    free(suspect->source);
    free(suspect->json);
}

void origin_search_init(struct origin_search *search, struct run_parts ranks, int64_t step)
{
    *search = (struct origin_search){.ranks = ranks, .step = step};
    search->logs = ARENA_ARRAY(&search->arena, struct comm_log, ranks.count);
    search->suspects = arena_array(&search->arena, ranks.count, sizeof *search->suspects);
    search->chosen = ARENA_ARRAY(&search->arena, size_t, ranks.count);
    for (size_t i = 0; i < ranks.count; i++)
        search->logs[i].rank = ranks.items[i].number;
}

void origin_search_fini(struct origin_search *search)
{
    for (size_t i = 0; i < search->ranks.count; i++) {
        comm_log_fini(&search->logs[i]);
        for (size_t stage = 0; stage < ORIGIN_STAGE_COUNT; stage++)
            suspect_fini(&search->suspects[i][stage]);
    }
    arena_free(&search->arena);
}

void origin_search_pass(struct origin_search *search, size_t rank, struct part *part)
{
    comm_log_pass(&search->logs[rank], part);
    for (size_t stage = 0; stage < ORIGIN_STAGE_COUNT; stage++) {
        struct suspect *suspect = &search->suspects[rank][stage];

        part_text(part, &suspect->name);
        part_text(part, &suspect->fault);
        part_text(part, &suspect->source);
        part_text(part, &suspect->json);
        PART_PLAIN(part, suspect->index);
        PART_PLAIN(part, suspect->position);
    }
}

bool origin_ignores(struct str op_name)
{
    return str_contains(op_name, STR("Torch.empty")) || str_contains(op_name, STR("Torch.fill"));
}

enum origin_stage origin_stage_of(const struct comm_log *log, struct op_position position)
{
    if (!position.is_call && position.call == 0)
        return BEFORE_COMMUNICATION;
    return position.call < log->calls.count ? DURING_COMMUNICATION : AFTER_COMMUNICATION;
}

static struct moment moment_of(const struct origin_search *search, size_t rank)
{
    return causal_moment(&search->order, rank, search->suspects[rank][search->stage].position);
}

static void choose_in_stage(struct origin_search *search, bool keep_ties)
{
    struct moment earliest = {0};

    for (size_t i = 0; i < search->ranks.count; i++) {
        const struct suspect *suspect = &search->suspects[i][search->stage];

        if (!suspect->name)
            continue;
        if (search->stage == DURING_COMMUNICATION) {
            struct moment moment = moment_of(search, i);
            int order = search->chosen_count ? moment_compare(moment, earliest) : -1;

            if (order > 0 || (order == 0 && !keep_ties))
                continue;
            if (order < 0)
                search->chosen_count = 0;
            earliest = moment;
        }
        search->chosen[search->chosen_count++] = i;
    }
}

void origin_search_choose(struct origin_search *search, bool keep_ties)
{
    struct comm_meetings meetings = comm_meetings_find(&search->arena, search->logs, search->ranks.count);

    search->order = causal_order_find(&search->arena, search->logs, search->ranks.count, &meetings);
    for (unsigned stage = 0; stage < ORIGIN_STAGE_COUNT && !search->chosen_count; stage++) {
        search->stage = stage;
        choose_in_stage(search, keep_ties);
    }
}

void origin_add_json_list(struct buffer *out, const struct pyval *items, size_t count)
{
    buffer_add_char(out, '[');
    for (size_t i = 0; i < count; i++) {
        buffer_add(out, i ? STR(",\n        ") : STR("\n        "));
        pyval_add_json(out, &items[i]);
    }
    buffer_add(out, count ? STR("\n      ]") : STR("]"));
}

static bool write_report(const struct origin_search *search, struct job_env *env, const char *prefix, struct error *err)
{
    struct staged_file *file = staged_file_create(env->staging, prefix, STAMP_NANOSECONDS, ".json", err);
    struct buffer out = {0};

    for (size_t i = 0; i < search->chosen_count; i++) {
        const struct suspect *suspect = &search->suspects[search->chosen[i]][search->stage];

        buffer_printf(&out, "%s\n  \"rank_%" PRId64 "\": [\n    {\n      \"op_name\": ", i ? "," : "{",
                      search->logs[search->chosen[i]].rank);
        buffer_add_json_string(&out, str_from(suspect->name));
        buffer_printf(&out, ",\n%s\n    }\n  ]", suspect->json);
    }
    buffer_add(&out, STR("\n}\n"));
    bool ok = file && staged_file_write(file, buffer_str(&out), err) && staged_file_finish(file, err);
    buffer_free(&out);
    return ok;
}

/* Of several ranks that went wrong on their own, the one that did so first. */
static size_t earliest_chosen(const struct origin_search *search)
{
    size_t best = search->chosen[0];

    for (size_t i = 1; i < search->chosen_count; i++) {
        size_t rank = search->chosen[i];

        if (moment_compare(moment_of(search, rank), moment_of(search, best)) < 0)
            best = rank;
    }
    return best;
}

/* Outside communication no rank can have infected another, so all that go wrong do so on their own. */
static void set_first_ranks(const struct origin_search *search, struct summary *summary)
{
    rank_list first = {0};

    for (size_t rank = 0; rank < search->ranks.count; rank++)
        if (search->suspects[rank][search->stage].name &&
            (search->stage != DURING_COMMUNICATION ||
             moment_compare(moment_of(search, rank), moment_of(search, search->chosen[0])) == 0))
            VECTOR_PUSH(first, search->logs[rank].rank);
    summary_set_first_ranks(summary, first.items, first.count);
    free(first.items);
}

void origin_search_remark(const struct origin_search *search, struct job_env *env, const char *what)
{
    size_t rank = earliest_chosen(search), others = search->chosen_count - 1;
    const struct suspect *suspect = &search->suspects[rank][search->stage];
    struct buffer text = {0};

    set_first_ranks(search, &env->summary);
    buffer_printf(&text, "%s first appears in %s on rank %" PRId64, what, suspect->name, search->logs[rank].rank);
    if (suspect->source)
        buffer_printf(&text, ", called at %s", suspect->source);
    summary_remark(&env->summary, "%s", buffer_cstr(&text));
    if (others)
        summary_remark(&env->summary, "It begins at the same stage on %zu other rank%s.", others,
                       others == 1 ? "" : "s");
    buffer_free(&text);
}

bool origin_search_report(const struct origin_search *search, struct job_env *env, const char *prefix,
                          struct error *err)
{
    struct buffer reason = {0};

    for (size_t i = 0; i < search->chosen_count; i++) {
        const struct suspect *suspect = &search->suspects[search->chosen[i]][search->stage];

        reason.len = 0;
        buffer_printf(&reason, "%s%s%s", suspect->fault, suspect->source ? "; at " : "",
                      suspect->source ? suspect->source : "");
        summary_add_finding(&env->summary, (struct unit_id){search->step, search->logs[search->chosen[i]].rank},
                            suspect->index, VERDICT_ERROR, str_from(suspect->name), buffer_str(&reason));
    }
    buffer_free(&reason);
    return write_report(search, env, prefix, err);
}

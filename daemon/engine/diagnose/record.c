#include "engine/diagnose/record.h"

#include <stdlib.h>

char *record_text(struct str text)
{
    return text.len ? xstrdup_str(text) : NULL;
}

void text_append(char **text, const char *format, ...)
{
    char *before = *text;
    va_list args;

    va_start(args, format);
    char *more = xvasprintf(format, args);
    va_end(args);
    *text = xasprintf("%s%s", before ? before : "", more);
    free(before);
    free(more);
}

typedef void text_visitor(struct part *part, char **text);

static void visit_shared(struct unit_record *record, text_visitor *visit, struct part *part)
{
    for (size_t i = 0; i < record->shared.count; i++) {
        visit(part, &record->shared.items[i].call);
        visit(part, &record->shared.items[i].place);
        visit(part, &record->shared.items[i].module);
    }
}

static void visit_weights(struct unit_record *record, text_visitor *visit, struct part *part)
{
    for (size_t i = 0; i < record->weights.count; i++) {
        visit(part, &record->weights.items[i].call);
        visit(part, &record->weights.items[i].place);
        visit(part, &record->weights.items[i].module);
    }
}

static void visit_texts(struct unit_record *record, text_visitor *visit, struct part *part)
{
    for (size_t i = 0; i < SHORTFALL_COUNT; i++)
        visit(part, &record->shortfalls[i]);
    for (size_t i = 0; i < UNIT_NOTE_COUNT; i++)
        visit(part, &record->notes[i]);
    for (size_t i = 0; i < OUTCOME_KIND_COUNT; i++)
        visit(part, &record->outcomes[i]);
    visit(part, &record->folder);
    for (size_t i = 0; i < record->settings.count; i++) {
        visit(part, &record->settings.items[i].name);
        visit(part, &record->settings.items[i].target);
        visit(part, &record->settings.items[i].golden);
    }
    for (size_t i = 0; i < record->kernels.count; i++)
        visit(part, &record->kernels.items[i].op);
    visit(part, &record->extra_reduction);
    for (size_t i = 0; i < record->findings.count; i++)
        for (size_t k = 0; k < FINDING_TEXT_COUNT; k++)
            visit(part, &record->findings.items[i].texts[k]);
}

static void free_text(struct part *part, char **text)
{
    (void)part;
    free(*text);
}

void record_drop_shared(struct unit_record *record)
{
    visit_shared(record, free_text, NULL);
    free(record->shared.items);
    free(record->sent.items);
    comm_log_fini(&record->log);
    memset(&record->shared, 0, sizeof record->shared);
    memset(&record->sent, 0, sizeof record->sent);
    record->log = (struct comm_log){.rank = record->log.rank};
}

void record_drop_weights(struct unit_record *record)
{
    visit_weights(record, free_text, NULL);
    free(record->weights.items);
    memset(&record->weights, 0, sizeof record->weights);
}

void record_fini(struct unit_record *record)
{
    visit_texts(record, free_text, NULL);
    free(record->findings.items);
    free(record->settings.items);
    free(record->kernels.items);
    record_drop_shared(record);
    record_drop_weights(record);
}

void record_clear(struct unit_record *record)
{
    record_fini(record);
    *record = (struct unit_record){record->id, record->batch, record->has_failed, .log.rank = MAX(record->id.rank, 0)};
}

/* Each struct passes whole, and then what its pointers point to. */
void record_pass(struct unit_record *record, struct part *part)
{
    PART_PLAIN(part, *record);
    PART_VECTOR(part, record->findings);
    PART_VECTOR(part, record->shared);
    PART_VECTOR(part, record->weights);
    PART_VECTOR(part, record->sent);
    PART_VECTOR(part, record->settings);
    PART_VECTOR(part, record->kernels);
    visit_texts(record, part_text, part);
    visit_shared(record, part_text, part);
    visit_weights(record, part_text, part);
    comm_log_pass(&record->log, part);
}

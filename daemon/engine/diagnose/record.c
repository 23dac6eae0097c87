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

static void visit_texts(struct unit_record *record, void (*visit)(struct part *, char **), struct part *part)
{
    for (size_t i = 0; i < SHORTFALL_COUNT; i++)
        visit(part, &record->shortfalls[i]);
    for (size_t i = 0; i < UNIT_NOTE_COUNT; i++)
        visit(part, &record->notes[i]);
    for (size_t i = 0; i < record->findings.count; i++)
        for (size_t k = 0; k < FINDING_TEXT_COUNT; k++)
            visit(part, &record->findings.items[i].texts[k]);
    for (size_t i = 0; i < record->shared.count; i++) {
        visit(part, &record->shared.items[i].call);
        visit(part, &record->shared.items[i].place);
        visit(part, &record->shared.items[i].module);
    }
}

static void free_text(struct part *part, char **text)
{
    (void)part;
    free(*text);
}

void record_fini(struct unit_record *record)
{
    visit_texts(record, free_text, NULL);
    free(record->findings.items);
    free(record->shared.items);
    free(record->sent.items);
    comm_log_fini(&record->log);
}

/* Each struct passes whole, and then what its pointers point to. */
void record_pass(struct unit_record *record, struct part *part)
{
    PART_PLAIN(part, *record);
    PART_VECTOR(part, record->findings);
    PART_VECTOR(part, record->shared);
    PART_VECTOR(part, record->sent);
    visit_texts(record, part_text, part);
    comm_log_pass(&record->log, part);
}

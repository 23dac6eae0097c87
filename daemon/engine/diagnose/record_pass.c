/* Each struct passes whole, and then what its pointers point to. So only a new pointer needs a line here. */
#include "engine/diagnose/record.h"

static void pass_finding(struct unit_finding *finding, struct part *part)
{
    PART_PLAIN(part, *finding);
    for (size_t i = 0; i < ARRAY_LEN(finding->texts); i++)
        part_text(part, &finding->texts[i]);
}

static void pass_shared_tensor(struct shared_tensor *tensor, struct part *part)
{
    PART_PLAIN(part, *tensor);
    part_text(part, &tensor->call);
    part_text(part, &tensor->place);
    part_text(part, &tensor->module);
}

void record_pass(struct unit_record *record, struct part *part)
{
    PART_PLAIN(part, *record);
    for (size_t i = 0; i < ARRAY_LEN(record->shortfalls); i++)
        part_text(part, &record->shortfalls[i]);
    for (size_t i = 0; i < ARRAY_LEN(record->notes); i++)
        part_text(part, &record->notes[i]);
    PART_LENGTH(part, record->findings);
    for (size_t i = 0; i < record->findings.count; i++)
        pass_finding(&record->findings.items[i], part);
    PART_LENGTH(part, record->shared);
    for (size_t i = 0; i < record->shared.count; i++)
        pass_shared_tensor(&record->shared.items[i], part);
    comm_log_pass(&record->log, part);
    PART_VECTOR(part, record->sent);
}

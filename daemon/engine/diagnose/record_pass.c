/* Each struct passes whole, and then what its pointers point to. So only a new pointer needs a line here. */
#include "engine/diagnose/record.h"

static void pass_finding(struct unit_finding *finding, struct part *part)
{
    PART_PLAIN(part, *finding);
    for (size_t i = 0; i < ARRAY_LEN(finding->texts); i++)
        part_text(part, &finding->texts[i]);
}

static void pass_holding(struct holding *holding, struct part *part)
{
    PART_PLAIN(part, *holding);
    part_text(part, &holding->op);
    part_text(part, &holding->place);
    part_text(part, &holding->module);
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
    PART_LENGTH(part, record->holdings);
    for (size_t i = 0; i < record->holdings.count; i++)
        pass_holding(&record->holdings.items[i], part);
    comm_log_pass(&record->log, part);
    PART_VECTOR(part, record->sent);
}

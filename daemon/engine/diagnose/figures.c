#include "engine/diagnose/figures.h"

#include "base/macros.h"
#include "base/path.h"
#include "engine/diagnose/coverage.h"
#include "engine/formats/msprobe/folders.h"

void figures_count(struct unit_figures *figures, const struct judgement *judgement)
{
    const struct trace *trace = judgement->trace;
    size_t measured = 0, exact = 0;

    for (uint32_t i = 0; i < trace->call_count; i++) {
        const struct call_pair *call = &trace->calls[i];
        size_t before = measured;

        for (uint32_t k = call->first_value; k < call->first_value + call->value_count; k++) {
            measured += value_is_compared(trace, &trace->values[k]);
            exact += trace->values[k].is_exact;
        }
        figures->compared_calls += measured > before;
        figures->statuses[judgement->outcomes[i].status]++;
        figures->has_modules |= call_is_module(call->target);
    }
    figures->has_apis = judgement->flow.has_apis;
    figures->has_rank = !folder_is_named_by_pid(path_name(str_from(trace->target->folder)));
    figures->basis = 2 * exact > measured       ? BASIS_TENSORS
                     : judgement->compares_bits ? BASIS_CHECKSUMS
                                                : BASIS_STATISTICS;
    figures->has_golden = trace->golden != NULL;
    figures->has_xor = trace->target->checksum_kind == CHECKSUM_XOR;
    figures->parameters_differ = judgement->drift.starts_apart;
    figures->parameters = judgement->parameter_count;
    figures->data = judgement->data_count;
    figures->sensitivity = judgement->sensitivity;
    figures->ending = str_hash(trace->target->calls[trace->target->call_count - 1].label) | 1;
    if (trace->golden) {
        const struct call *last = &trace->golden->calls[trace->golden->call_count - 1];

        figures->golden_ending = str_hash(last->label);
        for (uint32_t i = 0; i < trace->call_count; i++)
            figures->reaches_golden_end |= trace->calls[i].golden == last;
    }
    figures->result_error = judgement->ends.result_error;
    figures->gradient_error = judgement->ends.gradient_error;
}

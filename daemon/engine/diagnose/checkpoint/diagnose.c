#include "engine/diagnose/checkpoint/diagnose.h"

#include "base/file.h"
#include "engine/diagnose/accept.h"
#include "engine/diagnose/checkpoint/answer.h"
#include "engine/infer/structure.h"

struct checkpoint_job {
    const struct diagnose_job *job;
    struct checkpoint_answer answer;
};

static struct outcome outcome_of(const struct judged_checkpoints *judged, const struct paired_tensor *paired,
                                 enum side side)
{
    const struct tensor_finding *finding = finding_of(judged, paired, side);
    const struct tensor_link *link = paired->links;
    struct outcome outcome = {.status = finding->is_accepted   ? CALL_ACCEPTED
                                        : link || paired->twin ? CALL_CLEAN
                                                               : CALL_UNMATCHED};

    if (link && !link_is_scaled(link) && !link->offset)
        outcome =
            (struct outcome){(float)link_error(link),
                             (float)(link_is_computed(link) ? judged->content->meter.noise : link->tolerance.roundoff),
                             0, outcome.status};
    if (finding->reason && !finding->is_doubt)
        outcome = (struct outcome){(float)finding->error, outcome.noise, 0, CALL_CAUSE};
    return outcome;
}

/* Shows the target's tensors as a rank's calls, and after them the golden ones that have findings. */
static bool show_tensors(const struct diagnose_sink *sink, const struct judged_checkpoints *judged, struct unit_id id,
                         struct error *err)
{
    struct arena *arena = judged->arena;
    size_t most = judged->content->counts[SIDE_TARGET] + judged->content->counts[SIDE_GOLDEN];
    struct call *calls = ARENA_ARRAY(arena, struct call, most);
    struct dump shown = *judged->dumps[SIDE_TARGET];
    struct trace trace = {&shown, judged->dumps[SIDE_GOLDEN], ARENA_ARRAY(arena, struct call_pair, most),
                          ARENA_ARRAY(arena, struct value_pair, most), .loss_scale = 1};
    struct judgement judgement = {&trace, .ends = {.result_error = -1, .gradient_error = -1},
                                  .outcomes = ARENA_ARRAY(arena, struct outcome, most)};

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        EACH_TENSOR (paired, judged->content, side) {
            uint32_t at = trace.call_count;

            if (side == SIDE_GOLDEN && !finding_of(judged, paired, side)->reason)
                continue;
            calls[at] = judged->dumps[side]->calls[paired - judged->content->tensors[side]];
            trace.calls[at] = (struct call_pair){&calls[at], NULL, at, 1, NO_INDEX, NO_INDEX, .parent = NO_INDEX};
            trace.values[at] = (struct value_pair){
                calls[at].values, .gap = paired->links || paired->twin ? GAP_MEASURED : GAP_UNKNOWN, .is_output = true};
            judgement.outcomes[at] = outcome_of(judged, paired, side);
            trace.value_count = ++trace.call_count;
        }
    }
    shown.calls = calls;
    shown.call_count = shown.value_count = trace.call_count;
    shown.callee_count = MAX(shown.callee_count, trace.golden->callee_count);
    judgement.flow = flow_find(arena, &trace);
    struct tree *tree = tree_create(arena, &shown);
    tree_infer(tree);
    return sink->take_rank(
        sink->context, &(struct judged_rank){id, &shown, tree_list_modules(arena, tree), .judgement = &judgement}, err);
}

static bool judge_unit(void *context, const struct open_unit *open, struct error *err)
{
    struct checkpoint_job *own = context;
    const struct diagnose_job *job = own->job;
    struct judged_checkpoints judged = {.accept = job->accept};
    bool ok = checkpoints_judge(&judged, open, job->mapping, job->meter, false, err);

    if (ok)
        answer_fill(&own->answer, &judged);
    ok = ok && (!job->options->sink.take_rank || show_tensors(&job->options->sink, &judged, open->unit->id, err));
    judged_checkpoints_fini(&judged);
    return ok;
}

static void pass_unit(void *context, const struct unit *unit, struct part *part)
{
    (void)unit;
    answer_pass(&((struct checkpoint_job *)context)->answer, part);
}

static bool pass_shared(void *context, struct part *part, struct error *err)
{
    const struct diagnose_job *job = ((const struct checkpoint_job *)context)->job;

    (void)err;
    mapping_pass(job->mapping, part);
    accept_list_pass(job->accept, part);
    return true;
}

static const char *kept(struct arena *arena, const char *text)
{
    return text ? arena_str(arena, str_from(text)).data : "";
}

static struct diagnosed_suspect describe_suspect(struct arena *arena, const struct tensor_suspect *suspect,
                                                 struct unit_id id)
{
    const char *op = kept(arena, suspect->texts[SUSPECT_OP]), *detail = kept(arena, suspect->texts[SUSPECT_DETAIL]);
    struct str module = str_from(op);

    str_pop_last(&module);
    return (struct diagnosed_suspect){id,
                                      suspect->position,
                                      .op = op,
                                      .golden_op = kept(arena, suspect->texts[SUSPECT_GOLDEN_OP]),
                                      .module = arena_str(arena, module).data,
                                      .kind = cause_name(suspect->cause),
                                      .reason = kept(arena, suspect->texts[SUSPECT_REASON]),
                                      .source = "",
                                      .golden_source = "",
                                      .spread = kept(arena, suspect->texts[SUSPECT_SPREAD]),
                                      .details = arena_copy(arena, &detail, sizeof detail),
                                      .detail_count = *detail != '\0',
                                      .error = suspect->error,
                                      .calls = suspect->count};
}

static void conclude(struct diagnosis *diagnosis, struct arena *arena, const struct checkpoint_answer *answer,
                     const struct diagnose_options *options, struct unit_id id)
{
    size_t most = answer->notes.count + answer->missing.count + 2;

    *diagnosis = (struct diagnosis){.has_golden = true,
                                    .suspects = ARENA_ARRAY(arena, struct diagnosed_suspect, DIAGNOSIS_SUSPECTS_MAX),
                                    .suspect_count = answer->suspect_count,
                                    .missing = ARENA_ARRAY(arena, const char *, most),
                                    .weights = "unknown",
                                    .batch = "unknown",
                                    .basis = "checkpoints",
                                    .layouts = {"", ""},
                                    .notes = ARENA_ARRAY(arena, const char *, most),
                                    .steps = 1,
                                    .ranks = 1,
                                    .calls = answer->tensors,
                                    .compared_calls = answer->compared,
                                    .accepted_calls = answer->accepted,
                                    .sensitivity = answer->noise,
                                    .result_error = -1,
                                    .gradient_error = -1,
                                    .dumper_config = ""};
    for (size_t i = 0; i < answer->suspect_count; i++)
        diagnosis->suspects[i] = describe_suspect(arena, &answer->suspects[i], id);
    for (size_t i = 0; i < answer->notes.count; i++)
        diagnosis->notes[diagnosis->note_count++] = kept(arena, answer->notes.items[i]);
    /* Beside a suspect, a doubt is only a note. */
    const char **doubts = answer->suspect_count ? diagnosis->notes : diagnosis->missing;
    size_t *count = answer->suspect_count ? &diagnosis->note_count : &diagnosis->missing_count;
    for (size_t i = 0; i < answer->missing.count; i++)
        doubts[(*count)++] = kept(arena, answer->missing.items[i]);
    if (!answer->compared)
        doubts[(*count)++] = "No tensor with elements was compared.";
    if (path_is_same(options->target, options->golden))
        doubts[(*count)++] = "Both paths lead to the same files. Give two checkpoints.";
}

bool diagnose_checkpoints(const struct diagnose_job *job, struct arena *arena, struct diagnosis *diagnosis,
                          struct error *err)
{
    const struct diagnose_options *options = job->options;
    struct checkpoint_job own = {.job = job};
    struct plan plan;

    if (!options->golden || options->noise || layout_flags_given(&options->layouts))
        return error_set(err, "%s is a checkpoint, which needs -gp, and takes neither --noise nor the flags of layouts",
                         options->target);
    bool ok = plan_build(&plan, arena, job->env,
                         &(struct plan_request){{options->target, options->golden}, .takes_checkpoints = true}, err);
    if (ok)
        plan_declare(&plan, job->env);
    ok = ok && plan_execute(&plan, job->env, &(struct unit_task){&own, judge_unit, pass_unit, pass_shared, true}, err);
    if (ok)
        conclude(diagnosis, arena, &own.answer, options, plan.units->id);
    answer_fini(&own.answer);
    plan_fini(&plan);
    return ok;
}

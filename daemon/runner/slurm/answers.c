#include "runner/slurm/answers.h"

#include "base/scan.h"

enum { QUOTED_MAX = 200, WAIT_STATUS_SIGNAL = 0x7f, WAIT_STATUS_SHIFT = 8, EXIT_STATUS_MAX = 255 };

static bool refuse(struct str text, const char *program, struct error *err)
{
    return error_set(err, "cannot understand what %s printed: \"%.*s\"", program,
                     STR_ARG(str_slice(text, 0, MIN(text.len, QUOTED_MAX))));
}

/* A site's wrapper or plugin may print lines of its own. */
bool sbatch_answer_parse(struct str text, uint64_t *job_id, struct error *err)
{
    bool found = false;

    for (struct str rest = text; rest.len;) {
        struct str line = scan_trim(scan_until(&rest, '\n'));
        uint64_t number;

        if (str_to_u64(scan_until(&line, ';'), &number) && number) {
            *job_id = number;
            found = true;
        }
    }
    return found || refuse(scan_trim(text), "sbatch", err);
}

/* A state that a later Slurm adds counts as waiting, so that it never causes a second submission. */
static enum task_phase phase_of(struct str state)
{
    static const struct str ended[] = {
        STR_INIT("BOOT_FAIL"),     STR_INIT("CANCELLED"), STR_INIT("COMPLETED"),
        STR_INIT("DEADLINE"),      STR_INIT("FAILED"),    STR_INIT("NODE_FAIL"),
        STR_INIT("OUT_OF_MEMORY"), STR_INIT("PREEMPTED"), STR_INIT("TIMEOUT"),
    };
    static const struct str running[] = {STR_INIT("RUNNING"), STR_INIT("COMPLETING"), STR_INIT("RESIZING"),
                                         STR_INIT("SIGNALING"), STR_INIT("STAGE_OUT")};

    if (str_is_one_of(state, ended, ARRAY_LEN(ended)))
        return TASK_ENDED;
    return str_is_one_of(state, running, ARRAY_LEN(running)) ? TASK_RUNNING : TASK_WAITING;
}

/* 22.05 prints the status of wait(2), and later releases "<exit status>:<signal>", or nothing for a live task. */
static void read_exit_code(struct str text, struct listed_task *task)
{
    bool is_pair = str_contains(text, STR(":"));
    uint64_t first, second = 0;

    if (!str_to_u64(scan_until(&text, ':'), &first) || (is_pair && !str_to_u64(text, &second)))
        return;
    task->exit_status = (unsigned)((is_pair ? first : first >> WAIT_STATUS_SHIFT) & EXIT_STATUS_MAX);
    task->signal = (unsigned)((is_pair ? second : first) & WAIT_STATUS_SIGNAL);
}

static struct str unless_none(struct str text)
{
    static const struct str nothing[] = {STR_INIT("None"), STR_INIT("(null)"), STR_INIT("n/a")};

    return str_is_one_of(text, nothing, ARRAY_LEN(nothing)) ? (struct str){0} : text;
}

static bool read_task(struct str line, struct listed_task *task)
{
    struct str fields[5];

    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        if (!str_contains(line, STR("|")))
            return false;
        fields[i] = scan_trim(scan_until(&line, '|'));
    }
    *task = (struct listed_task){
        .phase = phase_of(fields[2]),
        .state = fields[2],
        .node = unless_none(fields[4]),
        .reason = unless_none(scan_trim(line)),
    };
    read_exit_code(fields[3], task);
    if (!str_to_u64(fields[0], &task->job_id) || !task->state.len)
        return false;
    if (str_to_u64(fields[1], &task->index))
        return true;
    /* The record of an array's cancelled remainder may have lost its indexes. */
    task->index = UINT64_MAX;
    return task->phase == TASK_ENDED;
}

bool squeue_answer_parse(struct str text, task_list *tasks, struct error *err)
{
    while (text.len) {
        struct str line = scan_trim(scan_until(&text, '\n'));
        struct listed_task task;

        if (!line.len || str_starts_with(line, STR("CLUSTER:")))
            continue;
        if (!read_task(line, &task))
            return refuse(line, "squeue", err);
        VECTOR_PUSH(*tasks, task);
    }
    return true;
}

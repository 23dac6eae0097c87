#include "client/diagnose_hint.h"

#include <inttypes.h>

#include "base/shell_word.h"
#include "client/output.h"
#include "proto/job_check.h"
#include "proto/verdict_request.h"

static void say_shell_word(struct str word)
{
    struct buffer text = {0};

    shell_word_add(&text, word);
    say(TONE_BOLD, "%s", buffer_cstr(&text));
    buffer_free(&text);
}

static void say_option(const struct flag *option, struct field_values values)
{
    say(TONE_BOLD, " %s", option->brief ? option->brief : option->name);
    for (size_t i = 0; i < values.count; i++) {
        if (values.field->type == PROTOBUF_C_TYPE_INT64)
            say(TONE_BOLD, " %" PRId64, ((const int64_t *)values.items)[i]);
        else if (option_text(values, i).len)
            say_shell_word(option_text(values, i));
    }
}

void diagnose_hint_print(const Drift__Job *job)
{
    struct arena arena = {0};
    struct error ignored;
    const Drift__JobRequest *request = verdict_request(job->request, &arena, &ignored);

    if (job->state == DRIFT__JOB_STATE__JOB_STATE_DONE && !job->diagnosis && request && job_check(request, &ignored)) {
        say(TONE_PLAIN, "To tell a bug from rounding:");
        say(TONE_BOLD, " drift diagnose");
        for (const struct flag *option = NULL; (option = option_next_set(request, option));)
            say_option(option, option_values(request, option));
        say_end();
    }
    arena_free(&arena);
}

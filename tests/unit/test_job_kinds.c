/* The declarations of proto/kinds/ against drift.proto, which the compiler cannot hold them to. */
#include <ctype.h>

#include "base/scan.h"
#include "engine/graph/visualize.h"
#include "proto/job_check.h"
#include "runner/handlers.h"
#include "tests/support/check.h"

enum { FIRST_KIND_NUMBER = 16 };

static void for_each_option(void (*check)(const struct job_kind *kind, const struct flag *option))
{
    for (const struct job_kind *const *kind = job_kinds; *kind; kind++) {
        for (const struct flag *option = (*kind)->options; option->name; option++)
            check(*kind, option);
    }
}

static void require_rows(const struct job_kind *kind, const ProtobufCMessageDescriptor *type)
{
    for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
        const struct flag *option = kind->options;

        while (option->name && job_kind_field(kind, option) != field)
            option++;
        if (!option->name && field->type != PROTOBUF_C_TYPE_MESSAGE)
            fail_msg("%s has no row for %s.%s", kind->command, type->short_name, field->name);
        if (!option->name)
            require_rows(kind, field->descriptor);
    }
}

TEST(test_every_kind_is_declared_and_handled_and_every_field_has_a_row)
{
    const ProtobufCMessageDescriptor *type = &drift__job_request__descriptor;
    size_t count = 0;

    for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
        Drift__JobRequest request = DRIFT__JOB_REQUEST__INIT;

        if (field->id < FIRST_KIND_NUMBER)
            continue;
        request.kind_case = (Drift__JobRequest__KindCase)field->id;
        const struct job_kind *kind = job_kind_of(&request);
        const struct job_handler *handler = job_handler_find(&request);
        REQUIRE(kind && handler && handler->kind == kind);
        require_rows(kind, field->descriptor);
        count++;
    }
    assert_null(job_kinds[count]);
}

static void require_choices(const struct flag *option, const ProtobufCEnumDescriptor *type)
{
    struct buffer choices = {0};

    for (unsigned i = 1; i < type->n_values; i++) {
        buffer_add(&choices, i > 1 ? STR("|") : STR(""));
        for (const char *at = strrchr(type->values[i].name, '_') + 1; *at; at++)
            buffer_add_char(&choices, (char)tolower((unsigned char)*at));
    }
    assert_str(buffer_str(&choices), option->value);
    buffer_free(&choices);
}

static void require_fitting_field(const struct job_kind *kind, const struct flag *option)
{
    const ProtobufCFieldDescriptor *field = job_kind_field(kind, option);

    if (!option->field)
        return;
    REQUIRE(field);
    bool is_list = field->label == PROTOBUF_C_LABEL_REPEATED, is_switch = field->type == PROTOBUF_C_TYPE_BOOL;
    bool is_path = field->type == PROTOBUF_C_TYPE_BYTES || field->descriptor == &drift__mapping__descriptor;
    bool is_text = is_path || field->type == PROTOBUF_C_TYPE_STRING;
    const bool member_fits[] = {[MEMBER_NONE] = true,
                                [MEMBER_BOOL] = is_switch && !is_list,
                                [MEMBER_TEXT] = is_text && !is_list,
                                [MEMBER_NUMBERS] = field->type == PROTOBUF_C_TYPE_INT64 && is_list,
                                [MEMBER_TEXTS] = field->type == PROTOBUF_C_TYPE_STRING && is_list};

    REQUIRE(member_fits[option->member.type]);
    REQUIRE(is_path == (option->path != PATH_NONE));
    REQUIRE(option->name[0] != '-' || is_switch == !option->value);
    REQUIRE(!option->not_negative || field->type == PROTOBUF_C_TYPE_DOUBLE);
    REQUIRE(is_list || !(option->one_per_run || option->takes_list || option->takes_many));
    if (field->type == PROTOBUF_C_TYPE_ENUM)
        require_choices(option, field->descriptor);
}

TEST(test_every_row_fits_the_type_of_its_field)
{
    for_each_option(require_fitting_field);
}

static void require_options(const struct job_kind *kind, const char *names)
{
    for (struct str rest = str_from(names ? names : ""); rest.len;) {
        const struct flag *option = job_kind_option(kind, scan_word(&rest));

        if (!option || !option->field)
            fail_msg("%s lacks one of the options %s", kind->command, names);
    }
}

TEST(test_rules_name_only_options_of_their_kind)
{
    for (const struct job_kind *const *kind = job_kinds; *kind; kind++) {
        for (const struct flag *option = (*kind)->options; option->name; option++)
            require_options(*kind, option->unless);
        for (const struct option_rule *rule = (*kind)->rules; rule && rule->flags; rule++) {
            require_options(*kind, rule->flags);
            require_options(*kind, rule->others);
            REQUIRE(rule->refusal || (rule->flags[0] && (rule->relation == EXCLUDES || !strchr(rule->others, ' '))));
        }
    }
}

static void require_type_of_verdict(const struct job_kind *kind, const struct flag *option)
{
    const struct flag *own = job_kind_option(&diagnose_kind, str_from(option->name));

    if (!own || !own->describes_runs)
        return;
    const ProtobufCFieldDescriptor *its = job_kind_field(kind, option), *ours = job_kind_field(&diagnose_kind, own);
    REQUIRE(its->type == ours->type && its->label == ours->label && its->descriptor == ours->descriptor);
}

TEST(test_an_option_that_a_verdict_takes_over_has_one_type_in_every_kind)
{
    for_each_option(require_type_of_verdict);
}

TEST(test_the_engine_gets_what_is_given_and_null_for_the_rest)
{
    struct arena arena = {0};
    Drift__JobRequest *request = job_kind_new_request(&graph_visualize_kind, &arena);
    struct visualize_options options = {0};

    request->graph_visualize->target_path = (ProtobufCBinaryData){3, (uint8_t *)"runs"};
    request->graph_visualize->layer_mapping = message_new(&drift__mapping__descriptor, &arena);
    request->graph_visualize->overflow_check = true;
    for (int64_t size = 1; size <= 5; size++)
        message_put(&request->graph_visualize->base, "layouts.pp", &size, &arena);
    job_fill_options(&(struct job_call){.request = request, .arena = &arena}, &options);

    assert_string_equal(options.target, "run");
    assert_null(options.golden);
    assert_string_equal(options.layer_mapping, "");
    assert_true(options.overflow_check && !options.fuzzy_match);
    assert_int_equal(options.layouts.sizes[LAYOUT_TP].count, 0);
    assert_int_equal(options.layouts.sizes[LAYOUT_PP].count, 5);
    assert_memory_equal(options.layouts.sizes[LAYOUT_PP].values, ((int64_t[]){1, 2, 3, 4, 5}), 5 * sizeof(int64_t));
    arena_free(&arena);
}

TEST(test_a_choice_of_a_later_version_is_refused_and_not_taken_for_the_default)
{
    struct arena arena = {0};
    Drift__JobRequest *request = job_kind_new_request(&graph_visualize_kind, &arena);
    struct error err;

    request->graph_visualize->target_path = request->graph_visualize->output_path = bytes_from("a");
    assert_true(job_check(request, &err));
    message_put(&request->graph_visualize->base, "file_type", &(int){3}, &arena);
    assert_false(job_check(request, &err));
    assert_contains(err.text, "does not know this value of --file_type");
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_kind_is_declared_and_handled_and_every_field_has_a_row),
        cmocka_unit_test(test_every_row_fits_the_type_of_its_field),
        cmocka_unit_test(test_rules_name_only_options_of_their_kind),
        cmocka_unit_test(test_an_option_that_a_verdict_takes_over_has_one_type_in_every_kind),
        cmocka_unit_test(test_the_engine_gets_what_is_given_and_null_for_the_rest),
        cmocka_unit_test(test_a_choice_of_a_later_version_is_refused_and_not_taken_for_the_default),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

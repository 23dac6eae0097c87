#include <stdlib.h>

#include "proto/json.h"
#include "proto/json_read.h"
#include "server/http/route.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

static json_t *random_message(const ProtobufCMessageDescriptor *type, uint64_t *seed);

static json_t *random_value(const ProtobufCFieldDescriptor *field, uint64_t *seed)
{
    const ProtobufCEnumDescriptor *choices = field->descriptor;

    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(random_below(seed, 2));
    case PROTOBUF_C_TYPE_DOUBLE:
        return json_real((double)random_below(seed, 1000) / 7);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
        return json_sprintf("\"é\\ %u", (unsigned)random_next(seed));
    case PROTOBUF_C_TYPE_ENUM:
        return json_string(choices->values[1].name + strlen(choices->values[0].name) - strlen("UNSPECIFIED"));
    case PROTOBUF_C_TYPE_MESSAGE:
        return random_message(field->descriptor, seed);
    default:
        return json_integer((json_int_t)random_below(seed, UINT32_MAX));
    }
}

static json_t *random_message(const ProtobufCMessageDescriptor *type, uint64_t *seed)
{
    json_t *object = json_object();
    unsigned chosen_group = 0;

    for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
        bool is_choice = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;

        if (random_below(seed, is_choice ? 4 : 2) || (is_choice && field->quantifier_offset == chosen_group))
            continue;
        chosen_group = is_choice ? field->quantifier_offset : chosen_group;
        json_t *value = random_value(field, seed);
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            value = json_pack("[oo]", value, random_value(field, seed));
        json_object_set_new(object, field->name, value);
    }
    return object;
}

static struct buffer packed_from(const json_t *json, json_t **printed)
{
    struct buffer packed = {0};
    struct arena arena = {0};
    struct error err;
    const ProtobufCMessage *message = message_from_json(&drift__job_request__descriptor, json, &arena, &err);

    if (!message)
        fail_msg("%s", err.text);
    message_pack(&packed, message);
    *printed = message_to_json(message);
    arena_free(&arena);
    return packed;
}

/* That is how the page runs a job again, so it must hold for every option of every kind. */
TEST(test_any_request_reads_back_from_its_json)
{
    for (uint64_t round = 0, seed = 1; round < 500; round++) {
        json_t *given = random_message(&drift__job_request__descriptor, &seed), *printed, *again;
        struct buffer first = packed_from(given, &printed), second = packed_from(printed, &again);

        assert_true(str_equal(buffer_str(&first), buffer_str(&second)));
        assert_true(json_equal(printed, again));
        json_decref(given);
        json_decref(printed);
        json_decref(again);
        buffer_free(&first);
        buffer_free(&second);
    }
}

static unsigned status_of(const char *path, const char *host, bool has_session, enum action *action)
{
    json_t *query = json_object();
    struct http_request request = {"GET", path, host, .query = query, .has_session = has_session};
    struct route route;
    struct error err;
    unsigned status = route_parse(&route, &request, "one.invalid,  two.invalid", &err);

    *action = route.action;
    route_free(&route);
    json_decref(query);
    return status;
}

TEST(test_no_path_leads_a_stranger_to_what_needs_a_session)
{
    static const char *const pieces[] = {"/",       "/api",  "/api/v1/", "jobs",    "/1",
                                         "/events", "graph", "..",       "session", "#"};
    unsigned reached = 0;

    for (uint64_t round = 0, seed = 2; round < 20000; round++) {
        struct buffer path = {0};
        enum action action;

        for (uint64_t count = random_below(&seed, 5); count; count--)
            buffer_add(&path, str_from(pieces[random_below(&seed, ARRAY_LEN(pieces))]));
        if (status_of(buffer_cstr(&path), "localhost", true, &action) == HTTP_OK && action >= ACTION_SESSION) {
            assert_int_equal(status_of(buffer_cstr(&path), "localhost", false, &action), HTTP_UNAUTHORIZED);
            reached++;
        }
        buffer_free(&path);
    }
    assert_true(reached > 50);
}

TEST(test_a_host_is_known_by_its_whole_name)
{
    static const char *const own[] = {"LOCALHOST", "[::1]", "[::1]:80", "one.invalid:1", "two.invalid"};
    static const char *const foreign[] = {NULL,           "",          ":80", "local", "localhost:", "localhost:1:2",
                                          "one.invalid,", "[localhost"};
    enum action action;

    for (size_t i = 0; i < ARRAY_LEN(own); i++)
        assert_int_equal(status_of("/", own[i], false, &action), HTTP_OK);
    for (size_t i = 0; i < ARRAY_LEN(foreign); i++)
        assert_int_equal(status_of("/", foreign[i], true, &action), HTTP_FORBIDDEN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_request_reads_back_from_its_json),
        cmocka_unit_test(test_no_path_leads_a_stranger_to_what_needs_a_session),
        cmocka_unit_test(test_a_host_is_known_by_its_whole_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

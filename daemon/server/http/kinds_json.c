#include "server/http/kinds_json.h"

#include "base/json_text.h"
#include "base/scan.h"
#include "proto/job_kind.h"

static json_t *split(const char *text, char separator)
{
    json_t *words = json_array();

    for (struct str rest = str_from(text); rest.len;)
        json_array_append_new(words, json_text(scan_until(&rest, separator)));
    return words;
}

static const char *type_name(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        return "switch";
    case PROTOBUF_C_TYPE_BYTES:
        return "path";
    case PROTOBUF_C_TYPE_STRING:
        return "text";
    case PROTOBUF_C_TYPE_ENUM:
        return "choice";
    case PROTOBUF_C_TYPE_DOUBLE:
        return "number";
    case PROTOBUF_C_TYPE_MESSAGE:
        return field->descriptor == &drift__mapping__descriptor ? "mapping" : "object";
    default:
        return "integer";
    }
}

static json_t *option_to_json(const struct flag *option, const ProtobufCFieldDescriptor *field)
{
    static const char *const path_uses[] = {
        [PATH_READ] = "read", [PATH_WRITTEN] = "written", [PATH_OUTPUT_FOLDER] = "output"};
    const struct form_field *form = &option->form;
    json_t *in_form = form->label ? json_pack("{ss ss? ss? sb}", "label", form->label, "hint", form->hint, "initial",
                                              form->initial, "required", form->required || option->required)
                                  : NULL;

    return json_pack("{ss ss? ss? ss sb ss sb sb sb ss? so ss? so?}",                                       //
                     "name", option->name, "short_name", option->brief, "help", option->help,               //
                     "field", option->field, "of_request", option->of_request, "type", type_name(field),    //
                     "list", field->label == PROTOBUF_C_LABEL_REPEATED, "one_per_run", option->one_per_run, //
                     "required", option->required, "unless", option->unless,                                //
                     "choices", split(field->type == PROTOBUF_C_TYPE_ENUM ? option->value : "", '|'),       //
                     "path", path_uses[option->path], "form", in_form);
}

static json_t *kind_to_json(const struct job_kind *kind)
{
    const char *name = protobuf_c_message_descriptor_get_field(&drift__job_request__descriptor, kind->id)->name;
    json_t *options = json_array(), *rules = json_array();
    json_t *form = kind->form.position ? json_pack("{si ss ss}", "position", kind->form.position, "title",
                                                   kind->form.title, "purpose", kind->form.purpose)
                                       : NULL;

    for (const struct flag *option = kind->options; option->name; option++) {
        /* A second row with one name is only another spelling. */
        if (option->field && job_kind_option(kind, str_from(option->name)) == option)
            json_array_append_new(options, option_to_json(option, job_kind_field(kind, option)));
    }
    for (const struct option_rule *rule = kind->rules; rule && rule->flags; rule++)
        json_array_append_new(rules,
                              json_pack("{so so}", "options", split(rule->flags, ' '),
                                        rule->relation == NEEDS ? "needs" : "excludes", split(rule->others, ' ')));
    return json_pack("{ss ss ss so so so?}", "name", name, "command", kind->command, "purpose", kind->purpose,
                     "options", options, "rules", rules, "form", form);
}

json_t *kinds_to_json(void)
{
    json_t *kinds = json_array();

    for (const struct job_kind *const *kind = job_kinds; *kind; kind++)
        json_array_append_new(kinds, kind_to_json(*kind));
    return json_pack("{so}", "kinds", kinds);
}

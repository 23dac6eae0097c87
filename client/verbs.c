#include "client/verbs.h"

#include "base/scan.h"

static bool takes_flag(const struct verb *verb, const char *flag)
{
    for (struct str rest = str_from(verb->flags); rest.len;) {
        if (str_equal(scan_word(&rest), str_from(flag)))
            return true;
    }
    return false;
}

static bool reject_verb(const struct verb *verbs, const char *word, struct error *err)
{
    struct buffer names = {0};

    for (const struct verb *verb = verbs; verb->name; verb++)
        buffer_printf(&names, "%s%s", verb == verbs ? "" : verb[1].name ? ", " : " or ", verb->name);
    error_set(err, "expected %s, not '%s'", buffer_cstr(&names), word);
    buffer_free(&names);
    return false;
}

bool verbs_check(const struct verb *verbs, const struct flag *flags, const struct arguments *arguments,
                 struct error *err)
{
    const char *const *words = arguments->operands.items;
    size_t count = arguments->operands.count - 1;
    const struct verb *verb = verbs;

    while (verb->name && strcmp(verb->name, words[0]) != 0)
        verb++;
    if (!verb->name)
        return reject_verb(verbs, words[0], err);
    if (count < verb->least_operands)
        return error_set(err, "%s needs %s", verb->name, verb->operands);
    if (count > verb->most_operands)
        return error_set(err, "unexpected argument '%s'", words[verb->most_operands + 1]);
    for (const struct flag *flag = flags; flag->name; flag++) {
        const char *value = argument(arguments, flag->name);

        if (value && !takes_flag(verb, flag->name))
            return error_set(err, "%s does not take %s", verb->name, flag->name);
        if (value && flag->value && !value[0])
            return error_set(err, "%s needs a value (%s)", flag->name, flag->value);
    }
    return true;
}

ProtobufCBinaryData *verb_operands(const struct arguments *arguments, size_t *count, struct arena *arena)
{
    ProtobufCBinaryData *operands = ARENA_ARRAY(arena, ProtobufCBinaryData, arguments->operands.count);

    for (*count = 0; *count + 1 < arguments->operands.count; ++*count)
        operands[*count] = bytes_from(arguments->operands.items[*count + 1]);
    return operands;
}

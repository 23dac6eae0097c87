#include "client/flags.h"

#include <stdlib.h>

#include "base/buffer.h"

struct parser {
    struct arguments *arguments;
    const struct flag *const *tables;
    char *const *next;
};

struct flag_match {
    const struct flag *flag;
    const char *attached; /* What follows the flag in its word, or NULL. */
    bool joined;          /* With no '=' between. */
};

static const struct flag *find_exact(const struct parser *parser, struct str spelling)
{
    for (const struct flag *const *table = parser->tables; *table; table++) {
        for (const struct flag *flag = *table; flag->name; flag++) {
            if (str_equal(spelling, str_from(flag->name)) ||
                (flag->brief && str_equal(spelling, str_from(flag->brief))))
                return flag;
        }
    }
    return NULL;
}

/* How `flag` is spelled if the word could stand for it, else NULL. */
static const char *match_loosely(const struct flag *flag, const char *word, struct str stem, struct flag_match *match)
{
    const char *spelling = word[1] == '-' ? flag->name : flag->brief;

    if (spelling && strlen(spelling) == 2 && spelling[1] == word[1])
        *match = (struct flag_match){flag, word + 2, true};
    else if (spelling && stem.len > (word[1] == '-' ? 2U : 1U) && str_starts_with(str_from(spelling), stem))
        *match = (struct flag_match){flag, word[stem.len] ? word + stem.len + 1 : NULL, false};
    else
        return NULL;
    return spelling;
}

static bool find_flag(const struct parser *parser, const char *word, struct flag_match *match, struct error *err)
{
    struct str stem = {word, strcspn(word, "=")};
    struct buffer candidates = {0};
    bool ambiguous = false;

    *match = (struct flag_match){find_exact(parser, stem), word[stem.len] ? word + stem.len + 1 : NULL, false};
    if (match->flag)
        return true;
    for (const struct flag *const *table = parser->tables; *table; table++) {
        for (const struct flag *flag = *table; flag->name; flag++) {
            const struct flag *before = match->flag;
            /* A refused flag must not make the short form of a usable one ambiguous. */
            const char *spelling = flag->refusal ? NULL : match_loosely(flag, word, stem, match);

            if (spelling && !(before && strcmp(before->name, flag->name) == 0)) {
                buffer_printf(&candidates, "%s%s", before ? ", " : "", spelling);
                ambiguous = before != NULL;
            }
        }
    }
    if (ambiguous)
        error_set(err, "%.*s is ambiguous: it could be %s", STR_ARG(stem), buffer_cstr(&candidates));
    else if (!match->flag)
        error_set(err, "unknown flag %.*s", STR_ARG(stem));
    buffer_free(&candidates);
    return match->flag && !ambiguous;
}

/* A lone dash, a negative number and a text with a space are values. */
static bool looks_like_flag(const char *word)
{
    return word[0] == '-' && word[1 + strspn(word + 1, "0123456789.")] && strcspn(word, " ") >= strcspn(word, "=");
}

static bool is_a_choice(const char *value, const char *choices)
{
    for (size_t length; *choices; choices += length + (choices[length] == '|')) {
        length = strcspn(choices, "|");
        if (str_equal((struct str){choices, length}, str_from(value)))
            return true;
    }
    return false;
}

static void forget_flag(struct arguments *arguments, const struct flag *flag)
{
    size_t kept = 0;

    for (size_t i = 0; i < arguments->flags.count; i++) {
        if (arguments->flags.items[i].flag != flag)
            arguments->flags.items[kept++] = arguments->flags.items[i];
    }
    arguments->flags.count = kept;
}

static bool take_value(struct parser *parser, struct flag_match match, struct error *err)
{
    const struct flag *flag = match.flag;
    const char *value = match.attached;

    if (!value && *parser->next && !looks_like_flag(*parser->next))
        value = *parser->next++;
    if (!value && !flag->value_is_optional)
        return error_set(err, "%s needs a value (%s)", flag->name, flag->value);
    if (value && strchr(flag->value, '|') && !is_a_choice(value, flag->value))
        return error_set(err, "%s must be one of %s, not '%s'", flag->name, flag->value, value);
    if (flag->takes_list)
        forget_flag(parser->arguments, flag);
    VECTOR_PUSH(parser->arguments->flags, (struct given_flag){flag, value ? value : ""});
    while (flag->takes_many && *parser->next && !looks_like_flag(*parser->next))
        VECTOR_PUSH(parser->arguments->flags, (struct given_flag){flag, *parser->next++});
    while (flag->takes_list && !match.attached && *parser->next && !looks_like_flag(*parser->next))
        VECTOR_PUSH(parser->arguments->flags, (struct given_flag){flag, *parser->next++});
    return true;
}

static bool take_flag(struct parser *parser, const char *word, struct error *err)
{
    struct flag_match match;

    if (!find_flag(parser, word, &match, err))
        return false;
    while (!match.flag->refusal && !match.flag->value) {
        VECTOR_PUSH(parser->arguments->flags, (struct given_flag){match.flag, ""});
        if (!match.attached)
            return true;
        if (!match.joined)
            return error_set(err, "%s takes no value", match.flag->name);
        match.flag = find_exact(parser, (struct str){(char[]){'-', match.attached[0]}, 2});
        match.attached = match.attached[1] ? match.attached + 1 : NULL;
        if (!match.flag)
            return error_set(err, "unknown flag %s", word);
    }
    if (match.flag->refusal)
        return error_set(err, "%s %s", match.flag->name, match.flag->refusal);
    return take_value(parser, match, err);
}

bool flags_parse(struct arguments *arguments, const struct flag *const *tables, char *const *words, char *const **rest,
                 struct error *err)
{
    struct parser parser = {arguments, tables, words};
    bool flags_ended = false;

    while (*parser.next) {
        const char *word = *parser.next;
        bool is_operand = flags_ended || !looks_like_flag(word);

        if (is_operand && rest)
            break;
        parser.next++;
        if (is_operand)
            VECTOR_PUSH(arguments->operands, word);
        else if (strcmp(word, "--") == 0)
            flags_ended = true;
        else if (!take_flag(&parser, word, err))
            return false;
    }
    if (rest)
        *rest = parser.next;
    return true;
}

void arguments_free(struct arguments *arguments)
{
    free(arguments->flags.items);
    free(arguments->operands.items);
}

const char *argument(const struct arguments *arguments, const char *name)
{
    for (size_t i = arguments->flags.count; i-- > 0;) {
        if (strcmp(arguments->flags.items[i].flag->name, name) == 0)
            return arguments->flags.items[i].value;
    }
    return NULL;
}

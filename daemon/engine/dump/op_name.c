#include "engine/dump/op_name.h"

#include "base/scan.h"

struct str name_stem(struct str name)
{
    str_pop_last(&name);
    str_pop_last(&name);
    return name;
}

struct str name_module_stem(struct str name)
{
    if (!str_equal(str_pop_last(&name), STR("parameters_grad")))
        str_pop_last(&name);
    return name;
}

struct str module_stem(const struct op *module)
{
    return name_module_stem(module->name);
}

struct str module_path(const struct op *module)
{
    struct str path = module_stem(module);

    str_pop_first(&path);
    str_pop_last(&path);
    return path;
}

bool name_last_number(struct str name, uint64_t *number)
{
    return str_to_u64(str_pop_last(&name), number);
}

bool name_split_call(struct str name, struct str word, struct str *stem)
{
    size_t end = name.len;

    while (end > 0 && is_digit(name.data[end - 1]))
        end--;
    if (end == name.len || end < word.len + 2)
        return false;
    *stem = str_slice(name, 0, end - word.len - 2);
    return name.data[stem->len] == '.' && name.data[end - 1] == '.' &&
           str_starts_with(str_skip(name, stem->len + 1), word);
}

struct str name_with_direction(struct buffer *room, struct str name, struct str from, struct str to)
{
    struct str stem;

    if (!name_split_call(name, from, &stem))
        return name;
    room->len = 0;
    buffer_add(room, str_slice(name, 0, stem.len + 1));
    buffer_add(room, to);
    buffer_add(room, str_skip(name, stem.len + 1 + from.len));
    return buffer_str(room);
}

bool op_forward_name(struct buffer *out, struct str name)
{
    struct str before = name;

    /* An API's name ends in the direction, and a module's in the number after it. */
    for (int i = 0; i < 2; i++) {
        struct str part = str_pop_last(&before);

        if (before.len && str_equal(part, BACKWARD)) {
            out->len = 0;
            buffer_add(out, before);
            buffer_add(out, STR(".forward"));
            buffer_add(out, str_skip(name, before.len + 1 + part.len));
            return true;
        }
    }
    return false;
}

bool name_is_distributed(struct str name)
{
    return str_starts_with(name, STR("Distributed.")) || str_starts_with(name, STR("MintDistributed."));
}

bool name_communicates(struct str name)
{
    static const struct str words[] = {STR_INIT("send"),      STR_INIT("recv"),   STR_INIT("broadcast"),
                                       STR_INIT("reduce"),    STR_INIT("gather"), STR_INIT("scatter"),
                                       STR_INIT("all_to_all")};

    return name_is_distributed(name) && str_contains_one_of(name, words, ARRAY_LEN(words));
}

bool name_is_reduction(struct str name)
{
    return name_is_distributed(name) &&
           (str_contains(name, STR("all_reduce")) || str_contains(name, STR("reduce_scatter")));
}

bool api_returns_uninitialised_memory(struct str api)
{
    static const struct str apis[] = {
        STR_INIT("empty"),     STR_INIT("empty_like"),        STR_INIT("empty_strided"), STR_INIT("empty_with_format"),
        STR_INIT("new_empty"), STR_INIT("new_empty_strided"),
    };

    return str_is_one_of(api, apis, ARRAY_LEN(apis));
}

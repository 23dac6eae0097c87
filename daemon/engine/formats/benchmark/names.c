#include "engine/formats/benchmark/names.h"

#include <ctype.h>
#include <limits.h>

#include "base/path.h"

enum { PROGRAM_NAME_MAX = 64 };

/* Longest first. */
static const struct known_name {
    struct str name;
    bool reduces;
} known_names[] = {
    {STR_INIT("reducescatterv"), false}, {STR_INIT("reducescatter"), true}, {STR_INIT("allgatherv"), false},
    {STR_INIT("alltoallvc"), false},     {STR_INIT("allreduce"), true},     {STR_INIT("allgather"), false},
    {STR_INIT("alltoallv"), false},      {STR_INIT("broadcast"), false},    {STR_INIT("hypercube"), false},
    {STR_INIT("alltoall"), false},       {STR_INIT("sendrecv"), false},     {STR_INIT("scatter"), false},
    {STR_INIT("reduce"), true},          {STR_INIT("gather"), false},
};

static const struct known_name *find_known(struct str name)
{
    for (size_t i = 0; i < ARRAY_LEN(known_names); i++) {
        if (str_equal(name, known_names[i].name))
            return &known_names[i];
    }
    return NULL;
}

/* In lower case and without '_' and '-', as far as it fits. */
static struct str squeeze(char *room, size_t size, struct str text)
{
    size_t length = 0;

    for (size_t i = 0; i < text.len && length < size; i++) {
        if (text.data[i] != '_' && text.data[i] != '-')
            room[length++] = (char)tolower((unsigned char)text.data[i]);
    }
    return (struct str){room, length};
}

static const struct known_name *find_spelled(struct str spelling)
{
    char room[PROGRAM_NAME_MAX];

    return find_known(squeeze(room, sizeof room, spelling));
}

struct str name_of_program(struct arena *arena, struct str program)
{
    static const struct str endings[] = {STR_INIT("_perf"), STR_INIT("_perf_mpi"), STR_INIT("_test"),
                                         STR_INIT("_test_perf")};
    struct str base = path_name(program), stem = base;

    for (size_t i = 0; i < ARRAY_LEN(endings); i++) {
        if (str_ends_with(base, endings[i]))
            stem.len = base.len - endings[i].len;
    }
    const struct known_name *known = find_spelled(stem);
    if (known)
        return known->name;
    char *name = arena_alloc(arena, stem.len + 1);
    size_t length = 0;
    for (size_t i = 0; i < stem.len; i++) {
        if (stem.data[i] != '_')
            name[length++] = stem.data[i];
    }
    return (struct str){name, length};
}

static bool is_name_part(char byte)
{
    return (byte >= 'a' && byte <= 'z') || byte == '_';
}

struct str name_in_command(struct str line)
{
    for (size_t start = 0, end = 0; start < line.len; start = ++end) {
        while (end < line.len && is_name_part(line.data[end]))
            end++;
        struct str word = str_slice(line, start, end);
        size_t perf = str_find(word, STR("_perf")), test = str_find(word, STR("_test")), stem = MIN(perf, test);
        const struct known_name *known = stem <= PROGRAM_NAME_MAX ? find_spelled(str_slice(word, 0, stem)) : NULL;

        if (known)
            return known->name;
    }
    return STR("");
}

struct str name_in_path(struct str path)
{
    char room[NAME_MAX];
    struct str base = squeeze(room, sizeof room, path_name(path));

    for (size_t i = 0; i < ARRAY_LEN(known_names); i++) {
        if (str_contains(base, known_names[i].name))
            return known_names[i].name;
    }
    return STR("");
}

struct str redop_for(struct str name, struct str redop)
{
    const struct known_name *known = find_known(name);

    return str_equal(redop, STR("none")) || (known && !known->reduces) ? STR("") : redop;
}

#include "engine/formats/benchmark/command.h"

#include <ctype.h>
#include <limits.h>

#include "base/path.h"
#include "base/scan.h"
#include "engine/model/collective.h"

enum { PROGRAM_NAME_MAX = 64, UNFINISHED_MAX = 1 << 16 };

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

static const struct collective *find_spelled(struct str spelling)
{
    char room[PROGRAM_NAME_MAX];

    return collective_find(squeeze(room, sizeof room, spelling));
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
    const struct collective *known = find_spelled(stem);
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

/* The known name whose X_perf or X_test the line mentions first. */
static struct str name_in_command(struct str line)
{
    for (size_t start = 0, end = 0; start < line.len; start = ++end) {
        while (end < line.len && is_name_part(line.data[end]))
            end++;
        struct str word = str_slice(line, start, end);
        size_t perf = str_find(word, STR("_perf")), test = str_find(word, STR("_test")), stem = MIN(perf, test);
        const struct collective *known = stem <= PROGRAM_NAME_MAX ? find_spelled(str_slice(word, 0, stem)) : NULL;

        if (known)
            return known->name;
    }
    return STR("");
}

struct str name_in_path(struct str path)
{
    char room[NAME_MAX];

    return collective_name_in(squeeze(room, sizeof room, path_name(path)));
}

/* Shells, Python's lists and JSON's put these around words. */
static bool is_padding(char byte)
{
    return is_blank(byte) || (byte && strchr("'\"`,[]()\\", byte));
}

static bool ends_command(char byte)
{
    return byte == '|' || byte == ';' || byte == '&';
}

/* What ends a command is a word by itself, but for the '&' of "2>&1". */
static struct str take_word(struct str *rest)
{
    size_t start = 0;

    while (start < rest->len && is_padding(rest->data[start]))
        start++;
    size_t end = start;
    while (end < rest->len && !is_padding(rest->data[end]) &&
           (!ends_command(rest->data[end]) || (end > start && rest->data[end - 1] == '>')))
        end++;
    end += end == start && end < rest->len;
    struct str word = str_slice(*rest, start, end);
    *rest = str_skip(*rest, end);
    return word;
}

/* As getopt_long reads it: "-d X", "-dX", "--datatype X" or "--datatype=X", whose name may be shortened. Empty for
 * another option. */
static struct str option_value(struct str word, struct str next, struct str brief, struct str full)
{
    if (scan_prefix(&word, brief))
        return word.len ? word : next;
    struct str name = scan_until(&word, '=');

    if (name.len <= STR("--").len || !str_starts_with(full, name))
        return STR("");
    return word.len ? word : next;
}

static void read_count(struct str value, int64_t *count)
{
    uint64_t number;

    if (str_to_u64(value, &number))
        *count = number <= INT32_MAX ? (int64_t)number : 0;
}

/* A variable that was echoed unexpanded tells nothing. */
static void read_name(struct str value, struct str *name)
{
    size_t length = 0;

    while (length < value.len && (isalnum((unsigned char)value.data[length]) || value.data[length] == '_'))
        length++;
    if (length)
        *name = str_slice(value, 0, length);
}

/* The launcher's options come before the program, and the benchmark's after it. The program's name may occur earlier
 * too, as that of a folder or in a heading. */
static struct benchmark_command parse(struct str rest, struct str name)
{
    struct benchmark_command command = {0};
    bool has_options = false;
    int64_t ranks = 0;

    for (struct str next, word = take_word(&rest); word.len; word = next) {
        bool is_call = str_ends_with(word, STR("_test"));

        next = take_word(&rest);
        if (ends_command(word.data[0]) && has_options && command.is_call)
            break;
        if ((!command.name.len || (is_call && str_starts_with(next, STR("-")))) && name_in_command(word).len) {
            command = (struct benchmark_command){name_in_command(word), .ranks = ranks, .is_call = is_call};
            has_options = false;
        } else if (str_equal(word, STR("-n")) || str_equal(word, STR("-np"))) {
            read_count(next, &ranks);
        } else if (command.name.len && word.data[0] == '-') {
            has_options = true;
            read_count(option_value(word, next, STR("-p"), STR("--npus")), &command.ranks_per_node);
            read_name(option_value(word, next, STR("-d"), STR("--datatype")), &command.type);
            read_name(option_value(word, next, STR("-o"), STR("--op")), &command.redop);
        }
    }
    command.name = name;
    return command;
}

static void read_command(struct command_reader *reader, struct str line)
{
    struct str name = str_contains(line, STR("_")) ? name_in_command(line) : STR("");

    if (!name.len)
        return;
    struct benchmark_command found = parse(line, name), *known = &reader->command;
    bool tells = found.ranks || found.ranks_per_node || found.type.len || found.redop.len;

    /* `set -x` echoes the "tee all_reduce_test.log" of a pipeline on a line of its own, after the command. */
    if (str_equal(name, known->name) && (!tells || (known->is_call && !found.is_call)))
        return;
    *known = found;
    arena_reset(&reader->texts);
    known->type = arena_str(&reader->texts, found.type);
    known->redop = arena_str(&reader->texts, found.redop);
}

void command_reader_add(struct command_reader *reader, struct str line)
{
    struct buffer *unfinished = &reader->unfinished;
    bool goes_on = str_ends_with(line, STR("\\")) && unfinished->len < UNFINISHED_MAX;

    if (!goes_on && !unfinished->len) {
        read_command(reader, line);
        return;
    }
    scan_prefix(&line, STR("> ")); /* A terminal's prompt for the rest of a command. */
    buffer_add(unfinished, line);
    if (!goes_on) {
        read_command(reader, buffer_str(unfinished));
        unfinished->len = 0;
    }
}

void command_reader_forget(struct command_reader *reader)
{
    reader->command = (struct benchmark_command){0};
    reader->unfinished.len = 0;
}

void command_reader_fini(struct command_reader *reader)
{
    buffer_free(&reader->unfinished);
    arena_free(&reader->texts);
}

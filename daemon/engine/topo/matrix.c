#include "engine/topo/matrix.h"

#include "base/map.h"
#include "base/scan.h"

#define LOST_TAB "; a terminal may have swallowed a tab, so save the tool's output to a file"

static const struct str label_prefixes[] = {[LABEL_NIC] = STR_INIT("NIC"),
                                            [LABEL_GPU] = STR_INIT("GPU"),
                                            [LABEL_NPU] = STR_INIT("NPU"),
                                            [LABEL_PHYSICAL_ID] = STR_INIT("Phy-ID")};

struct matrix_reader {
    struct matrix *matrix;
    struct arena *arena;
    struct map labels;
    size_t affinity_columns; /* What the header names after the links: CPUs, NUMA node, the GPU's own NUMA id. */
    size_t most_affinities;  /* The most of them that a row has. */
};

/* Removes the first `length` bytes of the next word, or all of it for 0. */
static struct str take_part(struct str *rest, size_t length)
{
    *rest = scan_trim(*rest);
    struct str part = length ? str_slice(*rest, 0, length) : scan_word(rest);

    *rest = str_skip(*rest, length);
    return part;
}

static struct str next_word(struct str rest)
{
    return scan_word(&rest);
}

static struct str take_label(struct str *rest)
{
    struct str word = next_word(*rest);

    for (size_t i = 0; i < ARRAY_LEN(label_prefixes); i++) {
        struct str tail = word;

        if (scan_prefix(&tail, label_prefixes[i]) && scan_digits(&tail).len && tail.len && tail.data[0] >= 'A' &&
            tail.data[0] != '_')
            return take_part(rest, word.len - tail.len);
    }
    return take_part(rest, str_ends_with(word, STR("CPU")) ? word.len - strlen("CPU") : 0);
}

/* The length of the link's name that starts the text, or 0. */
static size_t link_length(struct str text)
{
    static const struct str names[] = {STR_INIT("X"),    STR_INIT("PIX"), STR_INIT("PXB"), STR_INIT("PHB"),
                                       STR_INIT("NODE"), STR_INIT("SYS"), STR_INIT("SOC"), STR_INIT("HCCS_SW"),
                                       STR_INIT("HCCS"), STR_INIT("SIO"), STR_INIT("UB"),  STR_INIT("NA")};
    struct str tail = text;

    if (scan_prefix(&tail, STR("NV")) && scan_digits(&tail).len)
        return text.len - tail.len;
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (str_starts_with(text, names[i]))
            return names[i].len;
    }
    return 0;
}

/* The same for "N/A", or a list such as "0-55,112-167". */
static size_t affinity_length(struct str text)
{
    size_t length = 0;

    if (str_starts_with(text, STR("N/A")))
        return strlen("N/A");
    while (length < text.len &&
           (is_digit(text.data[length]) || (length && (text.data[length] == '-' || text.data[length] == ','))))
        length++;
    return length;
}

static struct str take_cell(struct str *rest)
{
    struct str word = next_word(*rest), tail = str_skip(word, link_length(word));

    return take_part(rest, link_length(tail) || affinity_length(tail) ? word.len - tail.len : 0);
}

static struct matrix_entry read_label(struct str heading)
{
    struct matrix_entry entry = {.name = heading};

    for (enum label_kind kind = LABEL_GPU; kind <= LABEL_PHYSICAL_ID; kind++) {
        struct str digits = heading;

        if (scan_prefix(&digits, label_prefixes[kind]) && str_to_u64(digits, &entry.number) &&
            entry.number <= INT32_MAX)
            entry.kind = kind;
    }
    return entry;
}

/* The number of columns of links, or 0 if the line is not the header. */
static size_t count_columns(struct str line)
{
    size_t words = 1, columns = 0;
    struct str word;

    if (read_label(take_label(&line)).kind == LABEL_NIC)
        return 0;
    for (; (word = take_label(&line)).len; words++) {
        if (str_equal(word, STR("X")))
            return 0;
        if (!columns && str_equal(word, STR("CPU")))
            columns = words;
    }
    return words < 2 ? 0 : columns ? columns : words;
}

static bool read_affinities(struct matrix_reader *reader, struct matrix_entry *entry, struct str rest,
                            struct error *err)
{
    struct str word = next_word(rest);

    if (link_length(word) && !str_equal(word, STR("NA")))
        return error_set(
            err, "the row of %.*s has more cells than the header's %zu columns, of which the last is %.*s" LOST_TAB,
            STR_ARG(entry->name), reader->matrix->count,
            STR_ARG(reader->matrix->entries[reader->matrix->count - 1].name));
    for (; (word = take_part(&rest, affinity_length(next_word(rest)))).len; entry->affinity_count++) {
        if (is_digit(word.data[0]) && entry->affinity_count < 2)
            *(entry->affinity_count ? &entry->numa_node : &entry->cpu_affinity) = word;
    }
    reader->most_affinities = MAX(reader->most_affinities, entry->affinity_count);
    return true;
}

static bool read_row(struct matrix_reader *reader, struct matrix_entry *entry, struct str rest, struct error *err)
{
    const struct matrix *matrix = reader->matrix;

    entry->cells = ARENA_ARRAY(reader->arena, struct str, matrix->count);
    for (size_t i = 0; i < matrix->count; i++) {
        entry->cells[i] = take_cell(&rest);
        if (!entry->cells[i].len)
            return error_set(err, "the row of %.*s has %zu cells, and the header %zu columns", STR_ARG(entry->name), i,
                             matrix->count);
        if (str_equal(entry->cells[i], STR("X")) && &matrix->entries[i] != entry)
            return error_set(err, "the row of %.*s has its X in the column %.*s" LOST_TAB, STR_ARG(entry->name),
                             STR_ARG(matrix->entries[i].name));
    }
    return read_affinities(reader, entry, rest, err);
}

static bool read_line(struct matrix_reader *reader, struct str line, size_t number, struct error *err)
{
    struct str heading = take_label(&line);
    bool in_legend = str_ends_with(heading, STR(":"));
    struct matrix_entry *entry = map_get(&reader->labels, str_slice(heading, 0, heading.len - in_legend));

    if (entry && in_legend && entry->kind == LABEL_NIC && scan_trim(line).len)
        entry->name = scan_word(&line);
    if (!entry || in_legend || entry->cells)
        return true;
    entry->line = number;
    return read_row(reader, entry, line, err);
}

/* A row with fewer affinities than the header names may have blank ones. Or it has two words joined where they cannot
 * be parted, as in "NV180-31" and "0-310". */
static bool check_short_row(const struct matrix_reader *reader, size_t row, struct error *err)
{
    const struct matrix *matrix = reader->matrix;
    struct matrix_entry *entry = &matrix->entries[row];
    struct str last = entry->cells[matrix->count - 1], cpus = entry->cpu_affinity;
    struct str mirrored = row == matrix->count - 1 ? STR("X") : matrix->entries[matrix->count - 1].cells[row];

    if (!str_equal(last, mirrored))
        return error_set(err, "the row of %.*s ends its links with %.*s, where %.*s belongs" LOST_TAB,
                         STR_ARG(entry->name), STR_ARG(last), STR_ARG(mirrored));
    if (!str_contains(cpus, STR("-")) && !str_contains(cpus, STR(","))) {
        /* A lone number could belong to any of the columns. */
        entry->cpu_affinity = entry->numa_node = STR("");
        return true;
    }
    /* The column is blank if no row has it. But CPUs come in pairs, so a list that ends in an even number has the NUMA
     * node 0 joined to it. */
    return (entry->affinity_count == reader->most_affinities && (cpus.data[cpus.len - 1] - '0') % 2) ||
           error_set(err, "the row of %.*s lacks a word after its CPUs %.*s" LOST_TAB, STR_ARG(entry->name),
                     STR_ARG(cpus));
}

static bool check_rows(const struct matrix_reader *reader, size_t header_line, struct error *err)
{
    const struct matrix *matrix = reader->matrix;

    for (size_t i = 0; i < matrix->count; i++) {
        if (!matrix->entries[i].cells)
            return error_set(err, "line %zu: the column %.*s has no row, so the text is cut short or has words joined",
                             header_line, STR_ARG(matrix->entries[i].name));
    }
    for (size_t i = 0; i < matrix->count; i++) {
        const struct matrix_entry *entry = &matrix->entries[i];

        if (entry->kind != LABEL_NIC && entry->affinity_count < reader->affinity_columns &&
            !check_short_row(reader, i, err))
            return error_prefix(err, "line %zu", entry->line);
    }
    return true;
}

bool matrix_parse(struct matrix *matrix, struct arena *arena, struct str text, struct error *err)
{
    struct matrix_reader reader = {.matrix = matrix, .arena = arena};
    struct str header = {0};
    size_t header_line = 0;

    *matrix = (struct matrix){0};
    for (; text.len && !matrix->count; header_line++) {
        header = scan_until(&text, '\n');
        matrix->count = count_columns(header);
    }
    if (matrix->count > MATRIX_COLUMNS_MAX)
        return error_set(err, "line %zu: more than the limit of %d columns", header_line, MATRIX_COLUMNS_MAX);
    matrix->entries = ARENA_ARRAY(arena, struct matrix_entry, matrix->count);
    map_init(&reader.labels, arena, matrix->count);
    for (struct matrix_entry *entry = matrix->entries; entry < matrix->entries + matrix->count; entry++) {
        bool added;

        *entry = read_label(take_label(&header));
        map_put(&reader.labels, entry->name, &added)->pointer = entry;
        if (!added)
            return error_set(err, "line %zu: there are two columns %.*s", header_line, STR_ARG(entry->name));
    }
    reader.affinity_columns = (size_t)str_contains(header, STR("CPU")) + str_contains(header, STR("NUMA Affinity")) +
                              str_contains(header, STR("NUMA ID"));
    for (size_t number = header_line + 1; text.len; number++) {
        if (!read_line(&reader, scan_until(&text, '\n'), number, err))
            return error_prefix(err, "line %zu", number);
    }
    return check_rows(&reader, header_line, err);
}

#include "engine/topo/matrix.h"

#include "base/map.h"
#include "base/scan.h"

static struct matrix_entry read_label(struct str label)
{
    static const struct str prefixes[] = {
        [LABEL_GPU] = STR_INIT("GPU"), [LABEL_NPU] = STR_INIT("NPU"), [LABEL_PHYSICAL_ID] = STR_INIT("Phy-ID")};
    struct matrix_entry entry = {.name = label};

    for (enum label_kind kind = LABEL_GPU; kind <= LABEL_PHYSICAL_ID; kind++) {
        struct str digits = label;

        if (scan_prefix(&digits, prefixes[kind]) && str_to_u64(digits, &entry.number) && entry.number <= INT32_MAX)
            entry.kind = kind;
    }
    return entry;
}

/* The number of columns, or 0 if the line is not the header. */
static size_t count_columns(struct str line)
{
    size_t words = 1, columns = 0;
    struct str word;

    if (read_label(scan_word(&line)).kind == LABEL_NIC)
        return 0;
    for (; (word = scan_word(&line)).len; words++) {
        if (str_equal(word, STR("X")))
            return 0;
        if (!columns && str_equal(word, STR("CPU")))
            columns = words;
    }
    return words < 2 ? 0 : columns ? columns : words;
}

static struct str known(struct str word)
{
    return str_equal(word, STR("N/A")) || str_equal(word, STR("NA")) ? STR("") : word;
}

static bool read_row(const struct matrix *matrix, struct matrix_entry *entry, struct arena *arena, struct str rest,
                     struct error *err)
{
    entry->cells = ARENA_ARRAY(arena, struct str, matrix->count);
    for (size_t i = 0; i < matrix->count; i++) {
        entry->cells[i] = scan_word(&rest);
        if (!entry->cells[i].len)
            return error_set(err, "the row of %.*s has %zu cells, and the header %zu columns", STR_ARG(entry->name), i,
                             matrix->count);
    }
    entry->cpu_affinity = known(scan_word(&rest));
    entry->numa_node = known(scan_word(&rest));
    return true;
}

static bool read_line(const struct matrix *matrix, const struct map *labels, struct arena *arena, struct str line,
                      struct error *err)
{
    struct str label = scan_word(&line);
    bool in_legend = str_ends_with(label, STR(":"));
    struct matrix_entry *entry = map_get(labels, str_slice(label, 0, label.len - in_legend));

    if (entry && in_legend && entry->kind == LABEL_NIC && scan_trim(line).len)
        entry->name = scan_word(&line);
    return !entry || in_legend || entry->cells || read_row(matrix, entry, arena, line, err);
}

bool matrix_parse(struct matrix *matrix, struct arena *arena, struct str text, struct error *err)
{
    struct str header = {0};
    size_t header_line = 0;
    struct map labels;

    *matrix = (struct matrix){0};
    for (; text.len && !matrix->count; header_line++) {
        header = scan_until(&text, '\n');
        matrix->count = count_columns(header);
    }
    if (matrix->count > MATRIX_COLUMNS_MAX)
        return error_set(err, "line %zu: more than the limit of %d columns", header_line, MATRIX_COLUMNS_MAX);
    matrix->entries = ARENA_ARRAY(arena, struct matrix_entry, matrix->count);
    map_init(&labels, arena, matrix->count);
    for (struct matrix_entry *entry = matrix->entries; entry < matrix->entries + matrix->count; entry++) {
        bool added;

        *entry = read_label(scan_word(&header));
        map_put(&labels, entry->name, &added)->pointer = entry;
        if (!added)
            return error_set(err, "line %zu: there are two columns %.*s", header_line, STR_ARG(entry->name));
    }
    for (size_t number = header_line + 1; text.len; number++) {
        if (!read_line(matrix, &labels, arena, scan_until(&text, '\n'), err))
            return error_prefix(err, "line %zu", number);
    }
    for (size_t i = 0; i < matrix->count; i++) {
        if (!matrix->entries[i].cells)
            return error_set(err, "line %zu: the column %.*s has no row, so the text is cut short", header_line,
                             STR_ARG(matrix->entries[i].name));
    }
    return true;
}

#include "client/table.h"

#include <stdlib.h>

#include "base/printable.h"

enum { COLUMNS_MAX = 10 };

void table_add(struct text_table *table, char *text)
{
    VECTOR_PUSH(table->cells, (struct text_cell){text, TONE_PLAIN});
}

void table_add_toned(struct text_table *table, enum tone tone, const char *text)
{
    VECTOR_PUSH(table->cells, (struct text_cell){xstrdup(text), tone});
}

struct text_table table_with(const char *alignments, const char *const *titles)
{
    struct text_table table = {.alignments = alignments};

    for (size_t i = 0; alignments[i]; i++)
        table_add_toned(&table, TONE_DIM, titles[i]);
    return table;
}

/* In characters, once it is escaped. */
static int shown_width(const char *text)
{
    struct buffer safe = {0};
    int width = 0;

    printable_add(&safe, str_from(text));
    for (size_t i = 0; i < safe.len; i++)
        width += (safe.data[i] & 0xc0) != 0x80;
    buffer_free(&safe);
    return width;
}

static void print_row(const struct text_table *table, const struct text_cell *cells, const int *widths)
{
    int gap = 0;

    for (size_t i = 0; table->alignments[i]; i++) {
        int spare = widths[i] - shown_width(cells[i].text), before = table->alignments[i] == '>' ? spare : 0;

        if (!widths[i])
            continue;
        gap += 2 + before;
        if (cells[i].text[0]) {
            say(TONE_PLAIN, "%*s", gap, "");
            say(cells[i].tone, "%s", cells[i].text);
            gap = 0;
        }
        gap += spare - before;
    }
    say_end();
}

void table_print(struct text_table *table)
{
    size_t columns = strlen(table->alignments), count = table->cells.count;
    int widths[COLUMNS_MAX] = {0};

    for (size_t i = count; i-- > 0;) {
        int width = shown_width(table->cells.items[i].text), *widest = &widths[i % columns];

        if (i >= columns || *widest)
            *widest = MAX(*widest, width);
    }
    for (size_t i = 0; count > columns && i < count; i += columns)
        print_row(table, &table->cells.items[i], widths);
    for (size_t i = 0; i < count; i++)
        free(table->cells.items[i].text);
    free(table->cells.items);
}

#include "runner/slurm/node_reports.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/scan.h"
#include "runner/slurm/checked_file.h"

#define LINE_START "drift-node "

enum { BYTES_A_LINE = 256 }; /* srun passes on a line in one piece only up to 1,024 bytes. */

static const char digits[16] = {'0', '1', '2', '3', '4', '5', '6', '7', '8', '9', 'a', 'b', 'c', 'd', 'e', 'f'};

void node_report_fini(struct node_report *report)
{
    for (size_t i = 0; i < report->warnings.count; i++)
        free(report->warnings.items[i]);
    free(report->warnings.items);
    free(report->name);
    captures_free(&report->captures);
}

static void pass_report(struct node_report *report, struct part *part)
{
    part_text(part, &report->name);
    /* It becomes the name of a folder. */
    part_require(part, report->name && report->name[0] && report->name[0] != '.' && !strchr(report->name, '/'));
    for (enum capture capture = 0; capture < CAPTURE_COUNT; capture++) {
        struct str text = part_view(part, buffer_str(&report->captures.texts[capture]));

        if (part->loading)
            buffer_add(&report->captures.texts[capture], text);
    }
    PART_LENGTH(part, report->warnings);
    for (size_t i = 0; i < report->warnings.count; i++) {
        part_text(part, &report->warnings.items[i]);
        part_require(part, report->warnings.items[i]);
    }
}

void node_report_print(struct buffer *out, struct node_report *report, uint64_t place)
{
    struct part part = {0};
    struct buffer sealed = {0};

    pass_report(report, &part);
    checked_file_add(&sealed, buffer_str(&part.saved));
    for (size_t at = 0; at < sealed.len;) {
        buffer_printf(out, LINE_START "%" PRIu64 " ", place);
        for (size_t end = MIN(at + BYTES_A_LINE, sealed.len); at < end; at++) {
            buffer_add_char(out, digits[(uint8_t)sealed.data[at] >> 4]);
            buffer_add_char(out, digits[sealed.data[at] & 0xf]);
        }
        buffer_add_char(out, '\n');
    }
    buffer_free(&sealed);
    buffer_free(&part.saved);
}

/* The checksum finds what is not a digit. */
static unsigned digit_value(char digit)
{
    return (unsigned)(is_digit(digit) ? digit - '0' : digit - 'a' + 10) & 0xf;
}

static bool load_report(struct str bytes, struct node_report *report)
{
    struct str section;

    if (!checked_file_take(&bytes, &section))
        return false;
    struct part part = part_to_load(section);
    pass_report(report, &part);
    return part_require(&part, !part.rest.len);
}

bool node_reports_parse(struct str text, struct node_report *reports, size_t count, struct error *err)
{
    struct buffer *bytes = xcalloc(count, sizeof *bytes);
    bool ok = true;

    while (text.len) {
        struct str line = scan_until(&text, '\n');
        uint64_t place;

        line = str_skip(line, MIN(str_find(line, STR(LINE_START)), line.len));
        if (!scan_prefix(&line, STR(LINE_START)) || !str_to_u64(scan_word(&line), &place) || place >= count)
            continue;
        for (struct str hex = scan_word(&line); hex.len >= 2; hex = str_skip(hex, 2))
            buffer_add_char(&bytes[place], (char)(digit_value(hex.data[0]) << 4 | digit_value(hex.data[1])));
    }
    for (size_t i = 0; i < count; i++) {
        if (ok && !load_report(buffer_str(&bytes[i]), &reports[i]))
            ok = error_set(err, "node %zu of the allocation's %zu sent %s", i + 1, count,
                           bytes[i].len ? "a damaged report, or has another version of drift" : "no report");
        buffer_free(&bytes[i]);
    }
    free(bytes);
    return ok;
}

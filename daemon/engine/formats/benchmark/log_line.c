#include "engine/formats/benchmark/log_line.h"

#include <ctype.h>

#include "base/scan.h"
#include "base/utf8.h"

enum { TAG_MAX = 256, PREFIX_MAX = 256 };

/* "2026-03-02T10:15:00.123Z ", as CI services, Docker and Kubernetes keep logs. */
static struct str skip_timestamp(struct str line)
{
    struct str rest = line;

    if (scan_digits(&rest).len != 4 || !scan_prefix(&rest, STR("-")))
        return line;
    struct str word = scan_word(&rest);
    return word.len > 5 && word.data[5] == 'T' ? rest : line;
}

/* srun's "12: " and MPICH's "[12] ". */
static struct str skip_rank_label(struct str line)
{
    struct str rest = scan_trim(line);
    bool bracketed = scan_prefix(&rest, STR("["));

    if (scan_digits(&rest).len && scan_prefix(&rest, bracketed ? STR("]") : STR(":")) &&
        (!rest.len || is_blank(rest.data[0])))
        return rest;
    return line;
}

/* The length of the "[1,0]<stdout>:" that the text starts with, or 0. */
static size_t tag_length(struct str text)
{
    struct str head = str_slice(text, 0, MIN(text.len, TAG_MAX)), rest = head;

    scan_until(&rest, ']');
    if (scan_prefix(&rest, STR("<stdout>:")) || scan_prefix(&rest, STR("<stderr>:")))
        return head.len - rest.len;
    return 0;
}

/* Open MPI tags each piece that it forwards, so a row that was flushed in parts has tags inside it too. */
static struct str without_tags(struct str line, struct buffer *scratch)
{
    if (str_starts_with(line, STR("[")))
        line = str_skip(line, tag_length(line));
    if (!str_contains(line, STR("<std")))
        return line;
    scratch->len = 0;
    while (line.len) {
        size_t length = line.data[0] == '[' ? tag_length(line) : 0;

        if (!length)
            buffer_add_char(scratch, line.data[0]);
        line = str_skip(line, MAX(length, 1));
    }
    return buffer_str(scratch);
}

/* Where the first of MPICH's "[12] " is, whose blank a trimmed line may lack. Empty, at the end, if there is none. */
static struct str find_label(struct str line)
{
    for (struct str rest = line; rest.len;) {
        scan_until(&rest, '[');
        struct str after = rest;

        if (scan_digits(&after).len && scan_prefix(&after, STR("]")) && (!after.len || is_blank(after.data[0])))
            return str_slice(line, line.len - rest.len - 1, line.len - after.len);
    }
    return str_skip(line, line.len);
}

/* MPICH labels each piece too. A piece may end inside a number, so the label's blank goes with it, unless another rank
 * wrote the next piece or the blanks of the whole line have been squeezed. */
static struct str without_labels(struct str text, struct str whole_line, struct buffer *scratch)
{
    struct str label = find_label(text);

    if (!label.len)
        return text;
    struct str own = str_contains(whole_line, STR("  ")) ? find_label(whole_line) : STR("");
    for (scratch->len = 0; text.len; label = find_label(text)) {
        size_t at = (size_t)(label.data - text.data);

        buffer_add(scratch, str_slice(text, 0, at));
        text = str_skip(text, at + label.len);
        if (str_equal(label, own))
            scan_prefix(&text, STR(" "));
    }
    return buffer_str(scratch);
}

/* Where the HOST of "HOST:pid:tid [dev] ... NCCL INFO" ends, or STR_NOT_FOUND. */
static size_t find_message(struct str line)
{
    for (struct str rest = line; rest.len;) {
        scan_until(&rest, ':');
        struct str after = rest;

        if (scan_digits(&after).len && scan_prefix(&after, STR(":")) && scan_digits(&after).len &&
            scan_prefix(&after, STR(" [")))
            return str_contains(after, STR("NCCL ")) ? line.len - rest.len - 1 : STR_NOT_FOUND;
    }
    return STR_NOT_FOUND;
}

/* Newer versions put "[2026-03-02 10:15:00] " before a warning. */
static struct str without_message_time(struct str before)
{
    size_t bracket = str_ends_with(before, STR("] ")) ? str_find_last(before, STR("[")) : STR_NOT_FOUND;

    return str_slice(before, 0, MIN(bracket, before.len));
}

static struct str cut_message(struct str line, const struct benchmark_run *run)
{
    size_t end = find_message(line), word = end;

    if (end == STR_NOT_FOUND)
        return line;
    while (word && !is_blank(line.data[word - 1]))
        word--;
    for (size_t length = MIN(run->longest_host, end - word); word && length; length--) {
        if (map_find(&run->hosts, str_slice(line, end - length, end)))
            return without_message_time(str_slice(line, 0, end - length));
    }
    return without_message_time(str_slice(line, 0, word));
}

/* Where a benchmark's first words are, or STR_NOT_FOUND. In a script that looks for them, no value follows. */
static size_t find_first_words(struct str line)
{
    static const struct str starts[] = {STR_INIT("# Collective test starting: "), STR_INIT("# nThread "),
                                        STR_INIT("# minBytes "), STR_INIT("the minbytes is ")};

    for (size_t i = 0; i < ARRAY_LEN(starts); i++) {
        size_t at = str_find(line, starts[i]);

        if (at != STR_NOT_FOUND && at + starts[i].len < line.len &&
            isalnum((unsigned char)line.data[at + starts[i].len]))
            return at;
    }
    return STR_NOT_FOUND;
}

/* Takes a word or number, for which it returns 'a', or one other byte. Returns 0 at the end. */
static char take_shape(struct str *rest)
{
    size_t start = 0, end;

    while (start < rest->len && is_blank(rest->data[start]))
        start++;
    for (end = start; end < rest->len && isalnum((unsigned char)rest->data[end]);)
        end++;
    const char *shape = end > start ? "a" : end < rest->len ? &rest->data[end++] : "";
    *rest = str_skip(*rest, end);
    return *shape;
}

/* Times, hosts and ranks differ from line to line, and the punctuation between them does not. */
static struct str skip_alike(struct str line, struct str prefix)
{
    bool ends_in_blank = prefix.len && is_blank(prefix.data[prefix.len - 1]);
    struct str rest = line;

    for (char shape; (shape = take_shape(&prefix));) {
        if (take_shape(&rest) != shape)
            return line;
    }
    return ends_in_blank && rest.len && !is_blank(rest.data[0]) ? line : rest;
}

/* Words alone would fit the start of any row, and a run that is commented out should stay so. */
static bool could_be_prefix(struct str text)
{
    if (text.len > PREFIX_MAX || str_starts_with(scan_trim(text), STR("#")))
        return false;
    for (char shape; (shape = take_shape(&text));) {
        if (shape != 'a')
            return true;
    }
    return false;
}

struct str log_line_clean(struct line_cleaner *cleaner, struct str line, const struct benchmark_run *run)
{
    line = utf8_skip_bom(line);
    struct str own = skip_alike(line, cleaner->prefix), clean = scan_trim(skip_timestamp(own));

    clean = cut_message(scan_trim(skip_rank_label(without_tags(clean, &cleaner->untagged))), run);
    /* Only now, since a message has a "[0] " of its own. */
    clean = scan_trim(without_labels(clean, line, &cleaner->unlabelled));
    size_t at = find_first_words(clean);
    if (at == 0 && own.len == line.len)
        cleaner->prefix = STR("");
    if (at == 0 || at == STR_NOT_FOUND)
        return clean;
    struct str prefix = str_slice(line, 0, MIN(find_first_words(line), line.len));
    if (!could_be_prefix(prefix))
        return clean;
    cleaner->prefix = prefix;
    return str_skip(clean, at);
}

void line_cleaner_fini(struct line_cleaner *cleaner)
{
    buffer_free(&cleaner->untagged);
    buffer_free(&cleaner->unlabelled);
}

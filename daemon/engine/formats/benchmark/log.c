/* One pass over the lines. A log may hold many runs, of any family, among any other output. */
#include "base/scan.h"
#include "engine/formats/benchmark/benchmark_file.h"
#include "engine/formats/benchmark/command.h"
#include "engine/formats/benchmark/log_line.h"

enum { GROUP_WIDTH_USUAL = 4, ROW_WORDS_MAX = 64, PIECES_MAX = 4096 };

/* mscclpp-test is of nccl-tests' family, but for its first line and its rows.  */
enum family { FAMILY_NONE, FAMILY_ANNOUNCED, FAMILY_NCCL, FAMILY_HCCL };

/* nccl-tests' columns after the type: a root perhaps, then a group for each place. */
struct nccl_columns {
    bool is_mscclpp; /* Its header has no type. */
    bool has_root;
    size_t groups, group_width;
    size_t wrong; /* Within a group; 0 if there is no such column. */
};

/* hccl_test prints no last line, but its sizes grow by a factor or a step up to the one that it announced. */
struct sweep {
    double promised;
    double sizes[3]; /* The latest first; 0 where there is none. */
};

struct log {
    struct perf_file *file;
    size_t line_number;
    struct str announced; /* The name of the next run. */
    struct command_reader commands;
    bool holds_run;

    enum family family; /* Of the present run. */
    struct benchmark_run run;
    struct perf_key key; /* The parts that its rows do not give. */
    bool has_header, only_in_place;
    struct nccl_columns columns;
    struct buffer pieces; /* Of a row that something has broken into. */
    size_t pieces_line, lost_rows, first_lost_line;
    struct sweep sweep;
};

static void lose_row(struct log *log, size_t line)
{
    if (!log->lost_rows++)
        log->first_lost_line = line;
}

static void drop_pieces(struct log *log)
{
    if (log->pieces.len)
        lose_row(log, log->pieces_line);
    log->pieces.len = 0;
}

/* Two sizes fit a factor or a step, and a factor expects less. One size fits anything, and 2 is the usual factor. */
static bool stops_early(const struct sweep *sweep)
{
    double last = sweep->sizes[0], before = sweep->sizes[1], step = last - before;

    if (step <= 0)
        return false;
    if (sweep->sizes[2] > 0 && before - sweep->sizes[2] == step)
        return last + step <= sweep->promised;
    return last * (before > 0 ? last / before : 2) <= sweep->promised;
}

static void end_run(struct log *log)
{
    const struct perf_file *file = log->file;

    if (log->family == FAMILY_NONE)
        return;
    drop_pieces(log);
    if (stops_early(&log->sweep))
        log->run.ended = false;
    /* Where the run broke off, that is reported already. */
    if (log->lost_rows && log->run.ended)
        env_warn(file->env, "%s: line %zu: this row is cut short or garbled, and is left out (%zu in all in run %zu)",
                 file->path, log->first_lost_line, log->lost_rows, file->run_count);
    benchmark_run_end(&log->run);
    log->family = FAMILY_NONE;
    log->has_header = false;
    log->lost_rows = 0;
    log->sweep = (struct sweep){0};
}

static bool begin_run(struct log *log, enum family family, struct error *err)
{
    struct benchmark_command command = log->commands.command;
    struct str name = log->announced.len ? log->announced : command.name;

    end_run(log);
    command_reader_forget(&log->commands);
    log->announced = STR("");
    log->family = family;
    log->holds_run |= family != FAMILY_ANNOUNCED;
    log->key = (struct perf_key){0};
    if (!benchmark_run_begin(&log->run, log->file, name, err))
        return false;
    if (family != FAMILY_HCCL)
        return true;
    log->run.ranks = command.ranks;
    log->run.ranks_per_node = command.ranks_per_node;
    log->run.ended = true;
    log->key = (struct perf_key){.type = command.type, .redop = command.redop};
    return sample_set_keep_text(log->file->set, &log->key.type, err) &&
           sample_set_keep_text(log->file->set, &log->key.redop, err);
}

/* A header begins a run, unless the present one still lacks it. */
static bool note_header(struct log *log, enum family family, struct error *err)
{
    bool ok = (log->family == family && !log->has_header) || begin_run(log, family, err);

    log->has_header = true;
    return ok;
}

/* A test that was announced and never began has crashed too. */
static bool settle_announcement(struct log *log, struct error *err)
{
    return !log->announced.len || begin_run(log, FAMILY_ANNOUNCED, err);
}

static bool read_announcement(struct log *log, struct str program, struct error *err)
{
    struct str name = name_of_program(&log->file->set->arena, program);

    if (!str_equal(name, log->announced) && !settle_announcement(log, err))
        return false;
    end_run(log);
    log->announced = name;
    return true;
}

/* "Rank 0 [Group 0] Pid 7 on HOST device ...". */
static bool read_rank(struct log *log, struct str rest, struct error *err)
{
    uint64_t group = 0;

    if (log->family != FAMILY_NCCL || !str_is_digits(scan_word(&rest)))
        return true;
    for (struct str word; (word = scan_word(&rest)).len;) {
        if (str_equal(word, STR("Group")))
            str_to_u64(scan_word(&rest), &group);
        else if (str_equal(word, STR("on")))
            return benchmark_run_add_process(&log->run, (int64_t)MIN(group, INT64_MAX), scan_word(&rest), 1, err);
    }
    return true;
}

static bool read_header(struct log *log, struct str rest, struct error *err)
{
    struct nccl_columns columns = {.is_mscclpp = str_starts_with(scan_trim(rest), STR("time")),
                                   .group_width = GROUP_WIDTH_USUAL};
    size_t first_time = 0, at = 0;

    for (struct str word; (word = scan_word(&rest)).len && columns.groups < 2; at++) {
        if (str_equal(word, STR("time")) || str_equal(word, STR("cputime"))) {
            if (columns.groups++)
                columns.group_width = at - first_time;
            else
                first_time = at;
        } else if (str_equal(word, STR("#wrong")) && columns.groups) {
            columns.wrong = at - first_time;
        }
        columns.has_root |= !columns.groups && str_equal(word, STR("root"));
    }
    if (!columns.groups)
        return true;
    log->columns = columns;
    return note_header(log, FAMILY_NCCL, err);
}

static void read_ending(struct log *log, struct str rest)
{
    double wrong_values;

    scan_until(&rest, ':');
    if (log->family != FAMILY_NCCL || !scan_number(scan_word(&rest), &wrong_values))
        return;
    log->run.ended = true;
    log->run.wrong = wrong_values > 0;
    command_reader_forget(&log->commands);
    end_run(log);
}

/* Removes these words, however they are spaced, or nothing. */
static bool take_words(struct str *text, struct str words)
{
    struct str rest = *text;

    for (struct str word; (word = scan_word(&words)).len;) {
        if (!str_equal(scan_word(&rest), word))
            return false;
    }
    *text = rest;
    return true;
}

/* "minBytes 1024 maxBytes ... kernel num: 1", after its first word. */
static bool read_mscclpp_start(struct log *log, struct str rest, struct error *err)
{
    uint64_t kernel = 0;

    if (!begin_run(log, FAMILY_NCCL, err))
        return false;
    while (rest.len && !take_words(&rest, STR("kernel num:")))
        scan_word(&rest);
    if (rest.len && (!str_to_u64(scan_word(&rest), &kernel) || kernel > INT32_MAX))
        return error_set(err, "mscclpp-test's kernel number is not a whole number");
    log->key.kernel = (int64_t)kernel;
    return true;
}

static bool read_comment(struct log *log, struct str rest, struct error *err)
{
    if (take_words(&rest, STR("minBytes")))
        return read_mscclpp_start(log, rest, err);
    if (take_words(&rest, STR("nThread")))
        return begin_run(log, FAMILY_NCCL, err);
    if (take_words(&rest, STR("Rank")))
        return read_rank(log, rest, err);
    if (take_words(&rest, STR("size count")))
        return read_header(log, rest, err);
    if (take_words(&rest, STR("Collective test starting:")))
        return read_announcement(log, scan_word(&rest), err);
    if (take_words(&rest, STR("Out of bounds")))
        read_ending(log, rest);
    else if (str_ends_with(rest, STR("-place")))
        log->only_in_place = !str_contains(rest, STR("out-of-place"));
    else if (!take_words(&rest, STR("Collective test concluded:")))
        command_reader_add(&log->commands, rest);
    return true;
}

static bool starts_nccl_row(struct str line)
{
    struct str size = scan_word(&line), count = scan_word(&line), type = scan_word(&line);
    double number;

    return str_is_digits(size) && str_is_digits(count) && type.len && !scan_number(type, &number) &&
           !str_equal(type, STR("N/A"));
}

static bool read_size(struct str word, int64_t *size, struct error *err)
{
    uint64_t number;

    if (!str_to_u64(word, &number) || number >= UINT64_C(1) << 53)
        return error_set(err, "a size must be below 2^53");
    *size = (int64_t)number;
    return true;
}

struct nccl_row {
    struct str size, type, redop;
    struct str cells[ROW_WORDS_MAX]; /* From the first time on. */
};

/* False if cells are missing, or if other output has taken their place. */
static bool split_row(const struct nccl_columns *columns, struct str line, struct nccl_row *row)
{
    size_t needed = (columns->groups - 1) * columns->group_width + MAX(columns->wrong + 1, GROUP_WIDTH_USUAL);
    double number;

    row->size = scan_word(&line);
    scan_word(&line);
    row->type = scan_word(&line);
    struct str rest = line, word = scan_word(&rest);
    row->redop = scan_number(word, &number) ? STR("") : scan_word(&line);
    if (needed > ROW_WORDS_MAX || (columns->has_root && !scan_number(scan_word(&line), &number)))
        return false;
    for (size_t i = 0; i < needed; i++) {
        row->cells[i] = scan_word(&line);
        bool is_time = i % columns->group_width == 0;
        if (!row->cells[i].len ||
            (is_time && !scan_number(row->cells[i], &number) && !str_equal(row->cells[i], STR("N/A"))))
            return false;
    }
    return true;
}

static bool add_row(struct log *log, const struct nccl_row *row, struct error *err)
{
    const struct nccl_columns *columns = &log->columns;
    struct perf_sample sample = {.key = {.type = row->type, .redop = row->redop}};

    command_reader_forget(&log->commands);
    if (!read_size(row->size, &sample.key.size, err))
        return false;
    for (size_t group = 0; group < columns->groups; group++) {
        const struct str *cells = row->cells + group * columns->group_width;
        double wrong_values;

        sample.key.place = group || (columns->groups == 1 && log->only_in_place) ? STR("in") : STR("out");
        sample.wrong = columns->wrong && scan_leading_number(cells[columns->wrong], &wrong_values) && wrong_values > 0;
        if (scan_number(cells[0], &sample.time) && !benchmark_run_add_sample(&log->run, sample, err))
            return false;
    }
    return true;
}

/* A row, or the rest of one. */
static bool read_numbers(struct log *log, struct str line, struct error *err)
{
    struct str rest = line;
    struct nccl_row row = {0};
    double number;

    if (starts_nccl_row(line)) {
        drop_pieces(log);
        log->pieces_line = log->line_number;
    } else if (!log->pieces.len || !scan_number(scan_word(&rest), &number)) {
        command_reader_add(&log->commands, line);
        return true;
    }
    buffer_add(&log->pieces, line);
    buffer_add_char(&log->pieces, ' ');
    if (split_row(&log->columns, buffer_str(&log->pieces), &row)) {
        log->pieces.len = 0;
        return add_row(log, &row, err);
    }
    if (log->pieces.len > PIECES_MAX)
        drop_pieces(log);
    return true;
}

/* "1048576 262144 25.00 41.94 41.94 0", whose last cell is left out by "-c 0". A kernel runs either in place or out of
 * place, so there is one time, and the key has no place, as in the JSON lines of the same run. */
static bool read_mscclpp_row(struct log *log, struct str line, struct error *err)
{
    struct str rest = line, size = scan_word(&rest);
    struct perf_sample sample = {.key = log->key};
    enum { TIME, ALGBW, BUSBW, WRONG, TOO_MANY };
    double cells[TOO_MANY + 1] = {0};
    size_t count = 0;

    if (!str_is_digits(size) || !str_is_digits(scan_word(&rest))) {
        command_reader_add(&log->commands, line);
        return true;
    }
    while (count <= TOO_MANY && scan_number(scan_word(&rest), &cells[count]))
        count++;
    if (count <= BUSBW || count > TOO_MANY) {
        lose_row(log, log->line_number);
        return true;
    }
    command_reader_forget(&log->commands);
    sample.time = cells[TIME];
    sample.wrong = count > WRONG && cells[WRONG] > 0;
    return read_size(size, &sample.key.size, err) && benchmark_run_add_sample(&log->run, sample, err);
}

/* "8192 | 764.55 | 0.00998 | success". */
static bool read_hccl_row(struct log *log, struct str line, struct error *err)
{
    struct str rest = line, size = scan_trim(scan_until(&rest, '|')), time = scan_trim(scan_until(&rest, '|'));
    struct perf_sample sample = {.key = log->key};

    if (!str_is_digits(size) || size.len == line.len) {
        command_reader_add(&log->commands, line);
        return true;
    }
    scan_until(&rest, '|');
    if (!scan_trim(rest).len || !scan_number(time, &sample.time)) {
        lose_row(log, log->line_number);
        return true;
    }
    command_reader_forget(&log->commands);
    sample.wrong = str_contains(rest, STR("failed"));
    log->run.wrong |= sample.wrong;
    if (!read_size(size, &sample.key.size, err))
        return false;
    log->sweep =
        (struct sweep){log->sweep.promised, {(double)sample.key.size, log->sweep.sizes[0], log->sweep.sizes[1]}};
    return benchmark_run_add_sample(&log->run, sample, err);
}

/* "the minbytes is 8192, maxbytes is 67108864, ...", after its first three words. */
static bool read_hccl_start(struct log *log, struct str rest, struct error *err)
{
    if (!begin_run(log, FAMILY_HCCL, err))
        return false;
    scan_until(&rest, ',');
    if (take_words(&rest, STR("maxbytes is")))
        scan_leading_number(rest, &log->sweep.promised);
    return true;
}

/* Any rank may print these, also after the last row. */
static void note_hccl_failure(struct log *log, struct str line)
{
    if (str_contains(line, STR("check result failed")))
        log->run.wrong = true;
    if (str_contains(line, STR("interface return err")) || str_contains(line, STR("hccl_op_base execute failed")))
        log->run.ended = false;
}

static bool read_line(struct log *log, struct str line, struct error *err)
{
    if (str_starts_with(line, STR("<<<<<<< ")))
        return error_set(err, "a merge conflict starts here; keep one of its two sides");
    if (log->family == FAMILY_HCCL)
        note_hccl_failure(log, line);
    if (scan_prefix(&line, STR("#")))
        return read_comment(log, line, err);
    if (take_words(&line, STR("the minbytes is")))
        return read_hccl_start(log, line, err);
    if (str_starts_with(line, STR("data_size")) && str_contains(line, STR("_time")))
        return note_header(log, FAMILY_HCCL, err);
    if (log->family == FAMILY_HCCL)
        return read_hccl_row(log, line, err);
    if (log->has_header && log->columns.groups == 1 && str_contains(line, STR("algbw")) &&
        str_contains(line, STR("time")))
        env_warn(
            log->file->env,
            "%s: line %zu: the header is wrapped, as by a narrow terminal, and the columns on this line are left out",
            log->file->path, log->line_number);
    if (log->has_header)
        return (log->columns.is_mscclpp ? read_mscclpp_row : read_numbers)(log, line, err);
    command_reader_add(&log->commands, line);
    return true;
}

bool perf_read_log(struct perf_file *file, struct buffer *text, struct error *err)
{
    struct str rest = {text->data, scan_clean(text->data, text->len)};
    struct log log = {.file = file};
    struct line_cleaner cleaner = {0};
    bool ok = true;

    while (ok && rest.len) {
        struct str line = log_line_clean(&cleaner, scan_until(&rest, '\n'), &log.run);

        log.line_number++;
        ok = !line.len || read_line(&log, line, err) || error_prefix(err, "line %zu", log.line_number);
    }
    ok = ok &&
         (log.holds_run ||
          error_set(err, "it holds no run of nccl-tests, rccl-tests, mscclpp-test or hccl_test, and is not JSON")) &&
         settle_announcement(&log, err);
    end_run(&log);
    buffer_free(&log.pieces);
    command_reader_fini(&log.commands);
    line_cleaner_fini(&cleaner);
    return ok;
}

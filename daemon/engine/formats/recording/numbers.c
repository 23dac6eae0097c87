/* Reads numbers.bin. Every index in it is checked before it is used, since a checksum only guards against accidents. */
#include "engine/formats/recording/files.h"

#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/path.h"
#include "engine/formats/msprobe/files.h"
#include "engine/formats/msprobe/labels.h"
#include "engine/formats/msprobe/transfers.h"
#include "engine/formats/recording/head.h"
#include "engine/formats/recording/unwritten.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the records are used as they lie in the file");

struct call_record {
    int32_t callee, stage, parent, forward, stack, value_count;
};

struct value_record {
    int32_t place, item; /* A tensor, or -1 minus a form. */
};

struct tensor_record {
    int32_t form, call, source_count, flags;
};

enum { HAS_NUMBERS = 1, HAS_ROWS = 2, IS_LIKE = 4, IS_UNSEEN = 8, IS_CHECKED = 16, IS_SAVED = 32, ALL_FLAGS = 63 };

struct numbers_reader {
    struct arena *arena;
    struct recording_head head;
    const char *path;
    struct error *err;
    struct str rest; /* Of the file. */
    struct dump *dump;
    struct recorded_tensor *tensors;
    struct recorded_call *calls;
};

static bool reject(const struct numbers_reader *reader, const char *table, size_t index, const char *problem)
{
    return error_set(reader->err, "%s: %s %zu %s; the recording is damaged", reader->path, table, index, problem);
}

static bool is_below(int32_t index, size_t count)
{
    return index >= 0 && (size_t)index < count;
}

static bool load_file(struct numbers_reader *reader)
{
    uint64_t size;
    int fd = file_open(reader->path, &size, reader->err);

    if (fd < 0)
        return false;
    char *data = size == reader->head.size ? arena_alloc(reader->arena, size) : NULL;
    ssize_t count = data ? file_read_at(fd, data, size, 0) : (ssize_t)size;
    bool ok = count >= 0 || error_errno(reader->err, "%s", reader->path);

    close(fd);
    if (ok && (!data || (uint64_t)count != size))
        return error_set(reader->err, "%s: has %zd bytes, where the recorder wrote %" PRIu64 "; copy it again",
                         reader->path, count, reader->head.size);
    reader->rest = (struct str){data, size};
    return ok && (crc32_z(0, (const Bytef *)data, size) == reader->head.crc ||
                  error_set(reader->err, "%s: its checksum is wrong, so it is damaged; copy it again", reader->path));
}

/* NULL if the file has no room for that many. Every section starts at a multiple of four bytes. */
static const void *take(struct numbers_reader *reader, uint64_t count, size_t size, const char *what)
{
    const char *start = reader->rest.data;

    if (count > reader->rest.len / size) {
        error_set(reader->err, "%s: ends inside its %s; the recording is damaged", reader->path, what);
        return NULL;
    }
    reader->rest = str_skip(reader->rest, count * size);
    return start;
}

static uint64_t row_count(const struct form *form)
{
    return form->shape.dims > 1 && form->count ? form->count / form->shape.sizes[form->shape.dims - 1] : 0;
}

struct section_sizes {
    uint64_t sources, numbers, checks, rows;
};

static bool read_tensor_records(struct numbers_reader *reader, const struct tensor_record *records,
                                struct section_sizes *sizes)
{
    const struct recording_head *head = &reader->head;

    reader->tensors = ARENA_ARRAY(reader->arena, struct recorded_tensor, head->recording.tensor_count);
    for (uint32_t i = 0; i < head->recording.tensor_count; i++) {
        const struct tensor_record *record = &records[i];
        struct recorded_tensor *tensor = &reader->tensors[i];

        if (!is_below(record->form, head->form_count) || head->forms[record->form].value.form->kind != VALUE_TENSOR)
            return reject(reader, "tensor", i, "has no form of a tensor");
        if ((record->call != -1 && !is_below(record->call, head->call_count)) ||
            record->source_count < !!(record->flags & IS_LIKE))
            return reject(reader, "tensor", i, "names a call or sources that do not exist");
        if (record->flags & ~ALL_FLAGS)
            return reject(reader, "tensor", i, "has unknown flags");
        const struct described_form *form = &head->forms[record->form];
        uint64_t rows = record->flags & HAS_ROWS ? row_count(form->value.form) : 0;
        if (rows > INT32_MAX || (!rows && record->flags & HAS_ROWS))
            return reject(reader, "tensor", i, "cannot have row sketches");
        *tensor = (struct recorded_tensor){form->value,
                                           .rows.count = (uint32_t)rows,
                                           .shard = form->shard,
                                           .source_count = (uint32_t)record->source_count,
                                           .call = (uint32_t)record->call,
                                           .is_like = record->flags & IS_LIKE,
                                           .is_unseen = record->flags & IS_UNSEEN,
                                           .is_checked = record->flags & IS_CHECKED};
        struct value_details details = {.tensor = tensor};
        if (record->flags & IS_SAVED)
            details.file = arena_printf(reader->arena, "%u.npy", i);
        tensor->value.details = arena_copy(reader->arena, &details, sizeof details);
        sizes->sources += tensor->source_count;
        sizes->numbers += !!(record->flags & HAS_NUMBERS);
        sizes->checks += tensor->is_checked;
        sizes->rows += rows;
    }
    return true;
}

static void set_numbers(struct recorded_tensor *tensor, const char *statistics, const float *sketch)
{
    memcpy(tensor->value.stats, statistics, sizeof tensor->value.stats);
    memset(tensor->value.stat_kinds, SCALAR_FLOAT, sizeof tensor->value.stat_kinds);
    tensor->measured = tensor;
    if (tensor_has_floats(tensor))
        tensor->sketch = sketch;
    for (size_t i = 0; !tensor->sketch && i < 4; i++)
        tensor->hash |= (uint64_t)(sketch[i] >= 0 && sketch[i] <= UINT16_MAX ? sketch[i] : 0) << (16 * i);
}

/* An expanded view repeats the elements. */
static void copy_numbers(struct recorded_tensor *tensor, const struct recorded_tensor *source)
{
    memcpy(tensor->value.stats, source->value.stats, sizeof tensor->value.stats);
    memcpy(tensor->value.stat_kinds, source->value.stat_kinds, sizeof tensor->value.stat_kinds);
    tensor->measured = source->measured;
    tensor->value.norm *= sqrt((double)tensor->value.form->count / (double)MAX(source->value.form->count, 1));
}

static bool read_tensors(struct numbers_reader *reader, const struct tensor_record *records)
{
    struct section_sizes sizes = {0};
    const uint32_t *sources;
    const char *statistics;
    const float *sketches, *checks, *scales;
    const int16_t *rows;

    if (!read_tensor_records(reader, records, &sizes) ||
        !(sources = take(reader, sizes.sources, sizeof *sources, "sources")) ||
        !(statistics = take(reader, sizes.numbers, STAT_COUNT * sizeof(double), "statistics")) ||
        !(sketches = take(reader, sizes.numbers, SKETCH_SIZE * sizeof *sketches, "sketches")) ||
        !(checks = take(reader, sizes.checks, 2 * sizeof *checks, "checks")) ||
        !(scales = take(reader, sizes.rows, sizeof *scales, "row sketches")) ||
        !(rows = take(reader, sizes.rows, SKETCH_SIDE * sizeof *rows, "row sketches")))
        return false;
    for (uint32_t i = 0; i < reader->head.recording.tensor_count; i++) {
        struct recorded_tensor *tensor = &reader->tensors[i];

        tensor->sources = sources;
        for (const uint32_t *end = sources + tensor->source_count; sources < end; sources++)
            if (*sources >= i)
                return reject(reader, "tensor", i, "comes before one of its sources");
        if (records[i].flags & HAS_NUMBERS) {
            set_numbers(tensor, statistics, sketches);
            statistics += STAT_COUNT * sizeof(double);
            sketches += SKETCH_SIZE;
        } else if (tensor->is_like) {
            copy_numbers(tensor, &reader->tensors[*tensor->sources]);
        }
        if (tensor->is_checked) {
            tensor->kernel_error = *checks++;
            tensor->kernel_bias = *checks++;
        }
        tensor->rows = (struct row_sketches){scales, rows, tensor->rows.count};
        scales += tensor->rows.count;
        rows += (size_t)tensor->rows.count * SKETCH_SIDE;
    }
    return !reader->rest.len ||
           reject(reader, "byte", reader->head.size - reader->rest.len, "is past the last section");
}

static bool read_values(struct numbers_reader *reader, const struct value_record *records, struct call *call)
{
    const struct recording_head *head = &reader->head;
    struct value *values = ARENA_ARRAY(reader->arena, struct value, call->value_count);

    call->values = values;
    for (size_t i = 0; i < call->value_count; i++) {
        int32_t item = records[i].item;

        if (!is_below(records[i].place, head->place_count) ||
            !(is_below(item, head->recording.tensor_count) || (item < 0 && is_below(-1 - item, head->form_count))))
            return false;
        values[i] = item < 0                                     ? head->forms[-1 - item].value
                    : tensor_is_measured(&reader->tensors[item]) ? reader->tensors[item].value
                                                                 : head->none;
        values[i].place = &head->places[records[i].place];
        if (i && values[i].place->key < values[i - 1].place->key)
            return false;
    }
    return true;
}

/* An op's number counts its calls in both directions, since many ops make one backward pass of another. */
static void name_call(struct numbers_reader *reader, struct call *call, const struct call_record *record,
                      uint32_t *counts)
{
    struct str callee = pyval_str(&reader->head.callees->items[record->callee]);
    const char *direction = record->stage == STAGE_BACKWARD ? "backward" : "forward";

    if (!str_starts_with(callee, STR("Module.")))
        call->label = arena_printf(reader->arena, "%.*s.%u.%s", STR_ARG(callee), counts[record->callee]++, direction);
    else
        call->label =
            arena_printf(reader->arena, "%.*s.%s.%u", STR_ARG(callee), direction,
                         record->forward < 0 ? counts[record->callee]++ : reader->dump->calls[record->forward].number);
    call_read_label(call, &reader->dump->callees);
}

/* Its group is known, so every call can be linked to its partners. */
static const struct communication *read_communication(struct arena *arena, const struct call *call)
{
    struct communication *comm = communication_read(arena, call, NULL);

    comm->transfers->link_key = 1;
    return comm;
}

static uint32_t hash_line(const struct stack_tree *stacks, int32_t stack)
{
    if (stack < 0)
        return 0;
    const struct pyval *frame = &stacks->frames->items[stacks->nodes->items[stack].items[1].integer];
    return (uint32_t)str_hash(pyval_str(&frame->items[3]));
}

static bool is_kept(const struct call *call)
{
    return str_equal(call->callee->library, STR("Buffer")) || str_equal(call->callee->library, STR("Average"));
}

static bool read_calls(struct numbers_reader *reader, const struct call_record *records,
                       const struct value_record *values)
{
    const struct recording_head *head = &reader->head;
    struct dump *dump = reader->dump;
    struct call *calls = ARENA_ARRAY(reader->arena, struct call, head->call_count);
    uint32_t *counts = ARENA_ARRAY(reader->arena, uint32_t, head->callees->count);

    dump->calls = calls;
    reader->calls = ARENA_ARRAY(reader->arena, struct recorded_call, head->call_count);
    map_init(&dump->call_index, reader->arena, head->call_count);
    for (uint32_t i = 0; i < head->call_count; i++) {
        const struct call_record *record = &records[i];
        struct call *call = &calls[i];
        bool added;

        if (!is_below(record->callee, head->callees->count) || !is_below(record->stage, STAGE_COUNT) ||
            (record->parent != -1 && (!is_below(record->parent, head->call_count) || record->parent <= (int32_t)i)) ||
            (record->forward != -1 && (!is_below(record->forward, i) || record->stage != STAGE_BACKWARD)) ||
            (record->stack != -1 && !is_below(record->stack, head->recording.stacks->nodes->count)))
            return reject(reader, "call", i, "names a callee, a call or a stack that does not exist");
        name_call(reader, call, record, counts);
        call->value_count = (uint32_t)record->value_count;
        if (!is_below(record->value_count, head->value_count - dump->value_count + 1) ||
            !read_values(reader, values + dump->value_count, call))
            return reject(reader, "call", i, "has values that do not exist, or are out of order");
        map_put(&dump->call_index, call->label, &added)->number = i;
        if (!added || call->phase > PHASE_BACKWARD)
            return reject(reader, "call", i, "has no name of its own");
        if (call->callee->op->exchange != EXCHANGE_NONE && call->callee->op->exchange != EXCHANGE_BATCH)
            call->comm = read_communication(reader->arena, call);
        reader->calls[i] = (struct recorded_call){(uint32_t)record->parent,
                                                  (uint32_t)record->forward,
                                                  (uint32_t)record->stack,
                                                  hash_line(head->recording.stacks, record->stack),
                                                  record->stage,
                                                  str_equal(call->callee->library, STR("Parameter")) || is_kept(call),
                                                  str_equal(call->callee->library, STR("Compiled"))};
        dump->value_count += call->value_count;
    }
    dump->call_count = head->call_count;
    for (uint32_t i = 0; i < head->call_count; i++)
        if (records[i].parent != -1 && !call_is_module(&calls[records[i].parent]))
            return reject(reader, "call", i, "lies inside a call that is no module");
    for (size_t i = 0; i < dump->callees.count; i++) {
        struct callee *callee = dump->callees.entries[i].pointer;

        callee->is_api = !callee->is_module;
    }
    return dump->value_count == head->value_count || reject(reader, "value", dump->value_count, "belongs to no call");
}

/* A copy of one rank's folder would pass for a rank that is missing. */
static bool check_rank(const struct numbers_reader *reader)
{
    int64_t named = unit_from_path(reader->dump->path).rank, rank = reader->head.recording.rank;

    return named == UNIT_UNKNOWN || named == rank ||
           error_set(reader->err, "%s: was recorded on rank %" PRId64 ", but lies in the folder of rank %" PRId64,
                     reader->dump->path, rank, named);
}

static const struct recorded_parameter *list_parameters(const struct numbers_reader *reader, bool kept, uint32_t *count)
{
    static const struct str moments[MOMENT_END] = {STR_INIT("weight"), STR_INIT("gradient"), STR_INIT("clipped")};
    struct recorded_parameter *parameters = NULL;
    size_t capacity = 0;

    for (uint32_t i = 0; i < reader->dump->call_count; i++) {
        const struct call *call = &reader->dump->calls[i];
        struct recorded_parameter parameter = {str_skip(call->callee->label, call->callee->library.len + 1), .call = i,
                                               .is_average = str_equal(call->callee->library, STR("Average"))};

        if (!reader->calls[i].is_parameter || is_kept(call) != kept)
            continue;
        for (const struct value *value = call->values; value < call->values + call->value_count; value++)
            for (enum parameter_moment moment = 0; moment < MOMENT_COUNT; moment++)
                if (moment == MOMENT_END ? value->place->key == KEY_OUTPUT
                                         : str_equal(value->place->name, moments[moment]))
                    parameter.tensors[moment] = value_tensor(value);
        parameters = arena_make_room(reader->arena, parameters, *count, &capacity, sizeof parameter);
        parameters[(*count)++] = parameter;
    }
    return parameters;
}

static void show_start(const struct dump *dump, const struct read_progress *progress)
{
    for (size_t i = 0; progress && progress->has_seen_enough && i < dump->call_count; i++)
        if (progress->has_seen_enough(progress->context, dump, &dump->calls[i]))
            break;
}

struct dump *recording_read(struct arena *arena, const char *path, const struct read_progress *progress,
                            struct error *err)
{
    struct dump *dump = ARENA_NEW(arena, struct dump);
    struct numbers_reader reader = {arena, .err = err, .dump = dump};
    const struct recording_head *head = &reader.head;
    struct str folder = path_folder(str_from(path));
    const struct call_record *calls;
    const struct value_record *values;
    const struct tensor_record *tensors;

    *dump =
        (struct dump){.path = arena_str(arena, str_from(path)).data,
                      .folder = folder.len ? arena_str(arena, str_slice(folder, 0, MAX(folder.len - 1, 1))).data : ".",
                      .task = STR("statistics"),
                      .level = STR("mix"),
                      .data_dir = DATA_DIR_NULL};
    map_init(&dump->callees, arena, 0);
    reader.path = path_join(arena, dump->folder, RECORDING_NUMBERS);
    if (!recording_head_read(&reader.head, arena, path, err) || !check_rank(&reader) || !load_file(&reader) ||
        !(calls = take(&reader, head->call_count, sizeof *calls, "calls")) ||
        !(values = take(&reader, head->value_count, sizeof *values, "values")) ||
        !(tensors = take(&reader, head->recording.tensor_count, sizeof *tensors, "tensors")) ||
        !read_tensors(&reader, tensors) || !read_calls(&reader, calls, values))
        return NULL;

    struct recording *recording = arena_copy(arena, &head->recording, sizeof *recording);
    recording->tensors = reader.tensors;
    recording->calls = reader.calls;
    recording_mark_unwritten(dump, reader.tensors, recording->tensor_count);
    recording_mark_dry_run(dump, (struct call *)dump->calls, recording);
    recording->parameters = list_parameters(&reader, false, &recording->parameter_count);
    recording->kept = list_parameters(&reader, true, &recording->kept_count);
    dump->recording = recording;
    dump->callee_count = dump->callees.count;
    dump->form_count = head->distinct_form_count;
    dump->is_lone_process = recording->world_size == 1;
    show_start(dump, progress);
    return dump;
}

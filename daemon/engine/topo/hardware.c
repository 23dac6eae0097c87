#include "engine/topo/hardware.h"

#include <inttypes.h>
#include <math.h>

#include "base/scan.h"
#include "engine/topo/gpu_model.h"

/* GB/s in one direction. npu-smi reports no speeds, so Ascend's are nominal: docs/topo.md says where they come from. */
enum {
    NPU_PCIE_BANDWIDTH = 32,
    HCCS_BANDWIDTH = 28,
    HCCS_SWITCH_BANDWIDTH = 196,
    SIO_BANDWIDTH = 270,
    UB_BANDWIDTH = 56,
};

enum { USUAL_PCIE_GENERATION = 4, USUAL_PCIE_WIDTH = 16, LAST_PCIE_GENERATION = 6 };

/* The cells after the name, in the order of the query. */
enum { QUERY_BUS_ID, QUERY_MEMORY, QUERY_GENERATION, QUERY_WIDTH_MAX, QUERY_WIDTH, QUERY_CELLS };

static double amount(struct str cell)
{
    double number;

    return scan_leading_number(cell, &number) && number > 0 ? number : 0;
}

/* The first "key: value" line with exactly that key. */
static struct str field(struct str text, const char *key)
{
    while (text.len) {
        struct str line = scan_until(&text, '\n');

        if (str_equal(scan_trim(scan_until(&line, ':')), str_from(key)))
            return scan_trim(line);
    }
    return STR("");
}

static double first_number(struct str text, const char *key, const char *other_key)
{
    double number = amount(field(text, key));

    return number > 0 ? number : amount(field(text, other_key));
}

static double gigahertz(struct str lscpu)
{
    struct str model = field(lscpu, "Model name");

    scan_until(&model, '@');
    if (str_contains(model, STR("GHz")) && amount(model) > 0)
        return amount(model);
    double speed = first_number(lscpu, "CPU max MHz", "CPU MHz") / 1000;
    /* Elsewhere BogoMIPS follows a timer, not the clock. */
    if (speed == 0 && str_equal(field(lscpu, "Architecture"), STR("x86_64")))
        return amount(field(lscpu, "BogoMIPS")) / 2000;
    return speed;
}

static unsigned vector_lanes(struct str flags)
{
    static const struct {
        struct str flag;
        unsigned lanes;
    } table[] = {{STR_INIT("avx512f"), 16}, {STR_INIT("avx2"), 8}, {STR_INIT("sse"), 4}, {STR_INIT("asimd"), 4}};
    unsigned lanes = 0;

    for (struct str word; (word = scan_word(&flags)).len;) {
        for (size_t i = 0; i < ARRAY_LEN(table); i++) {
            if (str_equal(word, table[i].flag))
                lanes = MAX(lanes, table[i].lanes);
        }
    }
    return lanes;
}

double cpu_gflops(struct str lscpu)
{
    double cores = first_number(lscpu, "Socket(s)", "Cluster(s)") *
                   first_number(lscpu, "Core(s) per socket", "Core(s) per cluster");

    return cores * gigahertz(lscpu) * 2 * vector_lanes(field(lscpu, "Flags"));
}

static struct str known_text(struct str cell)
{
    cell = scan_trim(cell);
    return str_starts_with(cell, STR("[")) || str_equal(cell, STR("N/A"))
               ? STR("")
               : str_slice(cell, 0, MIN(cell.len, CLUSTER_NAME_MAX));
}

static double pcie_bandwidth(double generation, double width)
{
    if (generation < 1 || generation > LAST_PCIE_GENERATION)
        generation = USUAL_PCIE_GENERATION;
    return (width > 0 ? width : USUAL_PCIE_WIDTH) * ldexp(0.125, (int)generation);
}

static struct accelerator *find_gpu(const struct hardware *hardware, uint64_t index)
{
    for (size_t i = 0; i < hardware->count; i++) {
        if (hardware->accelerators[i].local_id == index)
            return &hardware->accelerators[i];
    }
    return NULL;
}

/* From the right, since a name may hold a comma. */
static bool add_gpu(struct hardware *hardware, uint64_t index, struct str rest, struct error *err)
{
    struct str cells[QUERY_CELLS];

    while (str_ends_with(rest, STR(","))) /* A spreadsheet's empty columns. */
        rest.len--;
    for (size_t i = QUERY_CELLS; i-- > 0;) {
        size_t comma = str_find_last(rest, STR(","));

        if (comma == STR_NOT_FOUND)
            return error_set(err, "expected %d cells", QUERY_CELLS + 2);
        cells[i] = str_skip(rest, comma + 1);
        rest.len = comma;
    }
    if (hardware->count == MATRIX_COLUMNS_MAX || index > INT32_MAX)
        return error_set(err, "more than the limit of %d GPUs", MATRIX_COLUMNS_MAX);
    if (find_gpu(hardware, index))
        return error_set(err, "GPU %" PRIu64 " is listed twice", index);
    hardware->accelerators[hardware->count++] = (struct accelerator){
        .type = DEVICE_GPU,
        .local_id = index,
        .model = known_text(rest),
        .pci_bus_id = known_text(cells[QUERY_BUS_ID]),
        .memory = rint(amount(cells[QUERY_MEMORY]) / 1024),
        .pcie_bandwidth = pcie_bandwidth(amount(cells[QUERY_GENERATION]), amount(cells[QUERY_WIDTH_MAX])),
        .pcie_width = amount(cells[QUERY_WIDTH]),
        .pcie_width_max = amount(cells[QUERY_WIDTH_MAX]),
        .fabric_bandwidth = -1,
    };
    return true;
}

static void read_nvlinks(const struct hardware *hardware, struct str text)
{
    struct accelerator *gpu = NULL;

    while (text.len) {
        struct str line = scan_until(&text, '\n'), word = scan_word(&line);
        uint64_t number;

        if (!str_to_u64(scan_trim(scan_until(&line, ':')), &number))
            continue;
        double speed = amount(line);
        if (str_equal(word, STR("GPU"))) {
            gpu = find_gpu(hardware, number);
            if (gpu)
                gpu->fabric_bandwidth = 0;
        } else if (gpu && str_equal(word, STR("Link")) && speed > 0) {
            gpu->fabric_bandwidth += speed;
            gpu->slowest_nvlink = gpu->slowest_nvlink > 0 ? fmin(gpu->slowest_nvlink, speed) : speed;
        }
    }
}

static bool read_gpus(struct hardware *hardware, struct str query, struct job_env *env, struct error *err)
{
    const char *name = capture_name(CAPTURE_GPU_QUERY);
    bool warned = false;

    for (size_t number = 1; query.len; number++) {
        struct str line = scan_trim(scan_until(&query, '\n')), rest = line, first = scan_trim(scan_until(&rest, ','));
        uint64_t index;

        if (str_to_u64(first, &index)) {
            if (!add_gpu(hardware, index, rest, err))
                return error_prefix(err, "%s: line %zu", name, number);
        } else if (line.len && !warned && !str_equal(first, STR("index"))) {
            /* Such as "Unable to determine the device handle for GPU ...", among the rows of the sound ones. */
            env_warn(env, "%s: line %zu is not a GPU: %.*s", name, number, STR_ARG(known_text(line)));
            warned = true;
        }
    }
    return true;
}

static void attach_gpu_matrix(struct hardware *hardware, struct job_env *env)
{
    const struct matrix *matrix = &hardware->matrices[NVIDIA];

    for (size_t column = 0; column < matrix->count; column++) {
        const struct matrix_entry *entry = &matrix->entries[column];
        struct accelerator *gpu = entry->kind == LABEL_GPU ? find_gpu(hardware, entry->number) : NULL;

        if (gpu) {
            gpu->matrix = matrix;
            gpu->column = column;
        } else if (entry->kind != LABEL_NIC) {
            env_warn(env, "%.*s is in %s but not in %s, so it is left out", STR_ARG(entry->name),
                     capture_name(CAPTURE_GPU_MATRIX), capture_name(CAPTURE_GPU_QUERY));
        }
    }
}

struct chip {
    uint64_t npu_id, physical_id; /* UINT64_MAX when there is none. */
    struct str model, bus_id;
    double memory;
};

static uint64_t take_id(struct str *cell)
{
    uint64_t id;

    return str_to_u64(scan_word(cell), &id) ? id : UINT64_MAX;
}

static bool is_bus_id(struct str cell)
{
    size_t colon = str_find(cell, STR(":"));

    return colon != STR_NOT_FOUND && colon > 0 && is_digit(cell.data[0]) && str_contains(cell, STR("."));
}

static double last_number(struct str line)
{
    size_t end = line.len, start;

    while (end && !is_digit(line.data[end - 1]))
        end--;
    for (start = end; start && is_digit(line.data[start - 1]);)
        start--;
    return amount(str_slice(line, start, end));
}

/* Passes over empty ones. */
static struct str take_cell(struct str *line)
{
    struct str cell = {0};

    while (line->len && !cell.len)
        cell = scan_trim(scan_until(line, '|'));
    return cell;
}

/* "| NPU-id model | ..." and then "| chip-id [Phy-ID] | bus-id | ... MiB |". Ascend 950 has "| NPU-id | model | ..."
 * and then "| | | bus-id | ... MiB |", in which the bus id may be NA. */
static bool read_chip(struct str first, struct str second, struct chip *chip)
{
    if (!str_starts_with(first, STR("|")) || !str_starts_with(second, STR("|")))
        return false;
    struct str names = take_cell(&first), ids = {0};

    chip->npu_id = take_id(&names);
    if (scan_trim(names).len)
        ids = take_cell(&second);
    else
        names = take_cell(&first);
    chip->model = known_text(names);
    take_id(&ids);
    chip->physical_id = take_id(&ids);
    struct str bus_id = take_cell(&second);
    chip->bus_id = is_bus_id(bus_id) ? known_text(bus_id) : STR("");
    chip->memory = rint(last_number(second) / 1024);
    return chip->npu_id != UINT64_MAX && (chip->bus_id.len || str_equal(bus_id, STR("NA")));
}

/* Returns the number of chips, which is at most MATRIX_COLUMNS_MAX. */
static size_t read_chips(struct chip *chips, struct str info)
{
    struct str previous = {0};
    size_t count = 0;

    while (info.len && count < MATRIX_COLUMNS_MAX) {
        struct str line = scan_trim(scan_until(&info, '\n'));

        if (read_chip(previous, line, &chips[count])) {
            count++;
            previous = STR("");
        } else if (line.len) {
            previous = line;
        }
    }
    return count;
}

/* The first that fits the column and has a model, or else the last that fits. */
static struct chip find_chip(const struct chip *chips, size_t count, const struct matrix_entry *entry)
{
    struct chip found = {0};

    for (size_t i = 0; i < count && !found.model.len; i++) {
        if (entry->number == (entry->kind == LABEL_PHYSICAL_ID ? chips[i].physical_id : chips[i].npu_id))
            found = chips[i];
    }
    return found;
}

static double npu_fabric(const struct matrix *matrix, const struct matrix_entry *entry)
{
    double total = 0;

    for (size_t i = 0; i < matrix->count; i++) {
        if (str_equal(entry->cells[i], STR("HCCS_SW")))
            return HCCS_SWITCH_BANDWIDTH;
        total += str_equal(entry->cells[i], STR("HCCS")) ? HCCS_BANDWIDTH : 0;
        total += str_equal(entry->cells[i], STR("UB")) ? UB_BANDWIDTH : 0;
    }
    return total;
}

static void read_npus(struct hardware *hardware, struct arena *arena, struct str info, struct job_env *env)
{
    const struct matrix *matrix = &hardware->matrices[ASCEND];
    struct chip *chips = ARENA_ARRAY(arena, struct chip, MATRIX_COLUMNS_MAX);
    size_t chip_count = read_chips(chips, info);

    if (chip_count && !matrix->count)
        env_warn(env, "%s lists NPUs, but without %s they are left out", capture_name(CAPTURE_NPU_INFO),
                 capture_name(CAPTURE_NPU_MATRIX));
    for (size_t column = 0; column < matrix->count; column++) {
        const struct matrix_entry *entry = &matrix->entries[column];

        if (entry->kind == LABEL_NIC)
            continue;
        struct chip chip = find_chip(chips, chip_count, entry);
        if (!chip.model.len)
            env_warn(env, "%.*s is not in %s, so its model is unknown", STR_ARG(entry->name),
                     capture_name(CAPTURE_NPU_INFO));
        hardware->accelerators[hardware->count++] = (struct accelerator){
            .type = DEVICE_NPU,
            .local_id = entry->number,
            .model = chip.model,
            .pci_bus_id = chip.bus_id,
            .memory = chip.memory,
            .pcie_bandwidth = NPU_PCIE_BANDWIDTH,
            .fabric_bandwidth = npu_fabric(matrix, entry),
            .matrix = matrix,
            .column = column,
        };
    }
}

bool hardware_read(struct hardware *hardware, struct arena *arena, const struct captures *captures, struct job_env *env,
                   struct error *err)
{
    static const enum capture matrix_captures[] = {[NVIDIA] = CAPTURE_GPU_MATRIX, [ASCEND] = CAPTURE_NPU_MATRIX};
    const struct buffer *texts = captures->texts;

    *hardware = (struct hardware){
        .accelerators = ARENA_ARRAY(arena, struct accelerator, VENDOR_COUNT * MATRIX_COLUMNS_MAX),
        .cpu_gflops = cpu_gflops(buffer_str(&texts[CAPTURE_LSCPU])),
        .memory = rint(amount(field(buffer_str(&texts[CAPTURE_MEMINFO]), "MemTotal")) / (1 << 20)),
    };
    for (enum vendor vendor = 0; vendor < VENDOR_COUNT; vendor++) {
        const char *name = capture_name(matrix_captures[vendor]);
        struct str text = buffer_str(&texts[matrix_captures[vendor]]);

        if (!matrix_parse(&hardware->matrices[vendor], arena, text, err))
            return error_prefix(err, "%s", name);
        if (!hardware->matrices[vendor].count && scan_trim(text).len)
            env_warn(env, "%s holds no matrix, so the links are unknown", name);
    }
    if (!read_gpus(hardware, buffer_str(&texts[CAPTURE_GPU_QUERY]), env, err))
        return false;
    read_nvlinks(hardware, buffer_str(&texts[CAPTURE_NVLINK]));
    attach_gpu_matrix(hardware, env);
    read_npus(hardware, arena, buffer_str(&texts[CAPTURE_NPU_INFO]), env);
    return true;
}

enum link_type pcie_path(struct str cell)
{
    enum link_type type;

    if (str_equal(cell, STR("SOC")))
        return LINK_SYS;
    return link_type_parse(cell, &type) && type >= LINK_PIX && type <= LINK_SYS ? type : LINK_UNKNOWN;
}

static double nvlink_speed(const struct accelerator *source, const struct accelerator *target)
{
    double a = source->slowest_nvlink, b = target->slowest_nvlink, speed = a > 0 && b > 0 ? fmin(a, b) : fmax(a, b);

    return speed > 0 ? speed : gpu_model(source->model).nvlink_bandwidth;
}

enum link_type accelerator_link(const struct accelerator *source, const struct accelerator *target, double *bandwidth)
{
    static const double nominal[LINK_TYPE_COUNT] = {[LINK_HCCS] = HCCS_BANDWIDTH,
                                                    [LINK_HCCS_SW] = HCCS_SWITCH_BANDWIDTH,
                                                    [LINK_SIO] = SIO_BANDWIDTH,
                                                    [LINK_UB] = UB_BANDWIDTH};
    struct str cell = source->matrix->entries[source->column].cells[target->column], digits = cell;
    enum link_type type;
    uint64_t count;

    if (scan_prefix(&digits, STR("NV")) && str_to_u64(digits, &count)) {
        *bandwidth = (double)count * nvlink_speed(source, target);
        return LINK_NVL;
    }
    if (link_type_parse(cell, &type) && nominal[type] > 0) {
        *bandwidth = nominal[type];
        return type;
    }
    *bandwidth = fmin(source->pcie_bandwidth, target->pcie_bandwidth);
    return pcie_path(cell);
}

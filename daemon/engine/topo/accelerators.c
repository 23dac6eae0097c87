#include "engine/topo/accelerators.h"

#include <inttypes.h>
#include <math.h>

#include "base/scan.h"
#include "engine/topo/capture.h"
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

static struct accelerator *find_gpu(const accelerator_list *list, uint64_t index)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].type == DEVICE_GPU && list->items[i].local_id == index)
            return &list->items[i];
    }
    return NULL;
}

/* From the right, since a name may hold a comma. */
static bool add_gpu(accelerator_list *list, uint64_t index, struct str rest, struct error *err)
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
    if (list->count == MATRIX_COLUMNS_MAX || index > INT32_MAX)
        return error_set(err, "more than the limit of %d GPUs", MATRIX_COLUMNS_MAX);
    if (find_gpu(list, index))
        return error_set(err, "GPU %" PRIu64 " is listed twice", index);
    VECTOR_PUSH(*list,
                (struct accelerator){
                    .type = DEVICE_GPU,
                    .local_id = index,
                    .model = known_text(rest),
                    .pci_bus_id = known_text(cells[QUERY_BUS_ID]),
                    .memory = rint(amount(cells[QUERY_MEMORY]) / 1024),
                    .pcie_bandwidth = pcie_bandwidth(amount(cells[QUERY_GENERATION]), amount(cells[QUERY_WIDTH_MAX])),
                    .pcie_width = amount(cells[QUERY_WIDTH]),
                    .pcie_width_max = amount(cells[QUERY_WIDTH_MAX]),
                    .fabric_bandwidth = -1,
                });
    return true;
}

static void read_nvlinks(const accelerator_list *list, struct str text)
{
    struct accelerator *gpu = NULL;

    while (text.len) {
        struct str line = scan_until(&text, '\n'), word = scan_word(&line);
        uint64_t number;

        if (!str_to_u64(scan_trim(scan_until(&line, ':')), &number))
            continue;
        double speed = amount(line);
        if (str_equal(word, STR("GPU"))) {
            gpu = find_gpu(list, number);
            if (gpu)
                gpu->fabric_bandwidth = 0;
        } else if (gpu && str_equal(word, STR("Link")) && speed > 0) {
            gpu->fabric_bandwidth += speed;
            gpu->slowest_nvlink = gpu->slowest_nvlink > 0 ? fmin(gpu->slowest_nvlink, speed) : speed;
        }
    }
}

bool gpus_read(accelerator_list *list, struct str query, struct str nvlink, const struct matrix *matrix,
               struct job_env *env, struct error *err)
{
    const char *name = capture_name(CAPTURE_GPU_QUERY);
    bool warned = false;

    for (size_t number = 1; query.len; number++) {
        struct str line = scan_trim(scan_until(&query, '\n')), rest = line, first = scan_trim(scan_until(&rest, ','));
        uint64_t index;

        if (str_to_u64(first, &index)) {
            if (!add_gpu(list, index, rest, err))
                return error_prefix(err, "%s: line %zu", name, number);
        } else if (line.len && !warned && !str_equal(first, STR("index"))) {
            /* Such as "Unable to determine the device handle for GPU ...", among the rows of the sound ones. */
            env_warn(env, "%s: line %zu is not a GPU: %.*s", name, number, STR_ARG(known_text(line)));
            warned = true;
        }
    }
    read_nvlinks(list, nvlink);
    for (size_t column = 0; column < matrix->count; column++) {
        const struct matrix_entry *entry = &matrix->entries[column];
        struct accelerator *gpu = entry->kind == LABEL_GPU ? find_gpu(list, entry->number) : NULL;

        if (gpu) {
            gpu->matrix = matrix;
            gpu->column = column;
        } else if (entry->kind != LABEL_NIC) {
            env_warn(env, "%.*s is in %s but not in %s, so it is left out", STR_ARG(entry->name),
                     capture_name(CAPTURE_GPU_MATRIX), name);
        }
    }
    return true;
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

/* Gives each chip to the NPUs, from `first` on, that it is the first to fit. Returns the number of chips. */
static size_t read_chips(const accelerator_list *list, size_t first, struct str info)
{
    struct str previous = {0};
    size_t count = 0;

    while (info.len && count < MATRIX_COLUMNS_MAX) {
        struct str line = scan_trim(scan_until(&info, '\n'));
        struct chip chip;
        bool found = read_chip(previous, line, &chip);

        for (size_t i = first; found && i < list->count; i++) {
            struct accelerator *npu = &list->items[i];
            bool by_physical_id = npu->matrix->entries[npu->column].kind == LABEL_PHYSICAL_ID;

            if (!npu->model.len && npu->local_id == (by_physical_id ? chip.physical_id : chip.npu_id)) {
                npu->model = chip.model;
                npu->pci_bus_id = chip.bus_id;
                npu->memory = chip.memory;
            }
        }
        count += found;
        previous = found ? STR("") : line.len ? line : previous;
    }
    return count;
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

void npus_read(accelerator_list *list, struct str info, const struct matrix *matrix, struct job_env *env)
{
    size_t first = list->count;

    for (size_t column = 0; column < matrix->count; column++) {
        const struct matrix_entry *entry = &matrix->entries[column];

        if (entry->kind != LABEL_NIC)
            VECTOR_PUSH(*list, (struct accelerator){.type = DEVICE_NPU,
                                                    .local_id = entry->number,
                                                    .pcie_bandwidth = NPU_PCIE_BANDWIDTH,
                                                    .fabric_bandwidth = npu_fabric(matrix, entry),
                                                    .matrix = matrix,
                                                    .column = column});
    }
    if (read_chips(list, first, info) && list->count == first)
        env_warn(env, "%s lists NPUs, but without %s they are left out", capture_name(CAPTURE_NPU_INFO),
                 capture_name(CAPTURE_NPU_MATRIX));
    for (size_t i = first; i < list->count; i++) {
        if (!list->items[i].model.len)
            env_warn(env, "%.*s is not in %s, so its model is unknown",
                     STR_ARG(matrix->entries[list->items[i].column].name), capture_name(CAPTURE_NPU_INFO));
    }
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

#include <math.h>

#include "base/scan.h"
#include "engine/topo/cost.h"
#include "engine/topo/hardware.h"
#include "engine/topo/matrix.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

enum { RANKS_MAX = 12 };

static const struct cluster *parse(struct arena *arena, struct buffer *text)
{
    struct error err;
    const struct cluster *cluster = cluster_load(arena, scratch_write("cluster.json", buffer_str(text)), &err);

    REQUIRE(cluster);
    return cluster;
}

/* Global ids are ranks. `listed` gets each pair's last bandwidth. */
static void write_random_cluster(struct buffer *text, uint64_t *seed, double listed[RANKS_MAX][RANKS_MAX])
{
    static const double bandwidths[] = {0, 12, 24, 50, 200};
    size_t ranks = 2 + random_below(seed, RANKS_MAX - 1), links = random_below(seed, 3 * ranks * ranks);

    buffer_printf(text, "{\"net_bandwidth\": %d, \"machines\": [{\"devices\": [", random_below(seed, 2) ? 12 : 100);
    for (size_t rank = 0; rank < ranks; rank++) {
        buffer_printf(text, "%s{\"global_id\": %zu, \"type\": \"GPU\", \"fabric_bandwidth\": 300}",
                      !rank                   ? ""
                      : random_below(seed, 3) ? ","
                                              : "]}, {\"devices\": [",
                      rank);
    }
    buffer_add(text, STR("], \"links\": ["));
    for (size_t i = 0; i < links; i++) {
        size_t source = random_below(seed, ranks), target = random_below(seed, ranks);

        listed[source][target] = bandwidths[random_below(seed, ARRAY_LEN(bandwidths))];
        buffer_printf(text,
                      "%s{\"source_global_id\": %zu, \"target_global_id\": %zu, \"bandwidth\": %g, \"type\": \"%s\"%s}",
                      i ? "," : "", source, target, listed[source][target], random_below(seed, 2) ? "NVL" : "NET",
                      random_below(seed, 9) ? "" : ", \"hop\": 3");
    }
    buffer_add(text, STR("]}]}"));
}

static void check_part(const struct cluster *cluster, const struct group_part *part, const size_t *ranks, size_t count)
{
    double inner = INFINITY, outer = INFINITY;

    for (size_t a = 0; a < count; a++) {
        double fastest = 0, fabric = 0;

        if (cluster->ranks[ranks[a]].machine != part->machine)
            continue;
        for (size_t b = 0; b < count; b++) {
            struct cluster_link link = cluster_link(cluster, ranks[a], ranks[b]);
            bool is_inner = cluster->ranks[ranks[b]].machine == part->machine;

            fastest = fmax(fastest, is_inner ? link.bandwidth : 0);
            fabric += is_inner && link_is_fabric(link.type) ? link.bandwidth : 0;
            outer = fmin(outer, is_inner ? INFINITY : link.bandwidth);
        }
        inner = fmin(inner, fmax(fastest, fmin(300, fabric)));
    }
    assert_true(part->inner_bandwidth == inner && part->outer_bandwidth == outer);
}

TEST(a_survey_finds_what_a_walk_over_all_pairs_finds)
{
    for (uint64_t round = 0, seed = 1; round < 500; round++) {
        double listed[RANKS_MAX][RANKS_MAX] = {{0}}, slowest = INFINITY, hop = 0;
        size_t ranks[RANKS_MAX] = {0}, count = 0;
        struct buffer text = {0};
        struct arena arena = {0};
        unsigned types = 0;

        write_random_cluster(&text, &seed, listed);
        const struct cluster *cluster = parse(&arena, &text);
        for (size_t rank = 0; rank < cluster->rank_count; rank++) {
            if (rank < 2 || random_below(&seed, 3))
                ranks[count++] = rank;
        }
        for (size_t pair = 0; pair < count * count; pair++) {
            size_t a = ranks[pair / count], b = ranks[pair % count];
            struct cluster_link link = cluster_link(cluster, a, b);
            double unlisted = cluster->ranks[a].machine == cluster->ranks[b].machine ? 24 : cluster->net_bandwidth;

            if (a == b)
                continue;
            assert_true(link.bandwidth == (listed[a][b] > 0 ? listed[a][b] : unlisted));
            slowest = fmin(slowest, link.bandwidth);
            hop = fmax(hop, link.hop);
            types |= BIT(link.type);
        }
        struct device_group group = group_survey(&arena, cluster, (struct rank_set){ranks, count});
        assert_true(group.slowest.bandwidth == slowest && group.hop == hop && group.link_types == types);
        assert_true(cluster_link(cluster, group.slowest_source, group.slowest.target).bandwidth == slowest);
        for (size_t i = 0; i < group.part_count; i++)
            check_part(cluster, &group.parts[i], ranks, count);
        buffer_free(&text);
        arena_free(&arena);
    }
}

static void add_gap(struct buffer *text, uint64_t *seed)
{
    static const char *const gaps[] = {" ", "\t", "    ", " \t ", "\x1b[0m\t\x1b[4m"};

    buffer_printf(text, "%s", gaps[random_below(seed, ARRAY_LEN(gaps))]);
}

TEST(a_matrix_reads_the_same_with_any_spacing_and_fails_when_cut)
{
    for (uint64_t round = 0, seed = 2; round < 200; round++) {
        size_t count = 2 + random_below(&seed, 6), last_cell = 0;
        const char *end = random_below(&seed, 2) ? "\r\n" : "\n";
        struct buffer text = {0};
        struct arena arena = {0};
        struct matrix matrix;
        struct error err;

        for (size_t column = 0; column < count; column++) {
            add_gap(&text, &seed);
            buffer_printf(&text, "NPU%zu", column);
        }
        buffer_printf(&text, "%s", end);
        for (size_t row = 0; row < count; row++) {
            buffer_printf(&text, "NPU%zu", row);
            for (size_t column = 0; column < count; column++) {
                add_gap(&text, &seed);
                buffer_printf(&text, "c%zu", row * count + column);
            }
            buffer_printf(&text, "%s", end);
        }
        text.len = scan_clean(text.data, text.len);
        REQUIRE(matrix_parse(&matrix, &arena, buffer_str(&text), &err) && matrix.count == count);
        for (size_t cell = 0; cell < count * count; cell++)
            assert_str(matrix.entries[cell / count].cells[cell % count], arena_printf(&arena, "c%zu", cell).data);
        last_cell = (size_t)(matrix.entries[count - 1].cells[count - 1].data - text.data);
        size_t header = str_find(buffer_str(&text), STR("\n"));
        text.len = header + random_below(&seed, last_cell - header + 1);
        assert_false(matrix_parse(&matrix, &arena, buffer_str(&text), &err));
        buffer_free(&text);
        arena_free(&arena);
    }
}

enum { COLUMNS_MAX = 12 };

struct table {
    size_t gpus, count, affinities;
    const char *labels[COLUMNS_MAX], *cells[COLUMNS_MAX][COLUMNS_MAX], *cpus[COLUMNS_MAX], *nodes[COLUMNS_MAX];
};

static struct table random_table(struct arena *arena, uint64_t *seed)
{
    static const char *const links[] = {"NV1", "NV2", "NV18", "PIX", "PXB",     "PHB", "NODE",
                                        "SYS", "SIO", "HCCS", "UB",  "HCCS_SW", "NA",  "C2C"};
    static const char *const cpus[][2] = {{"0-31", "32-63"}, {"0-55,112-167", "56-111,168-223"}, {"N/A", "N/A"}};
    struct table table = {.gpus = 2 + random_below(seed, 7), .affinities = random_below(seed, 4)};
    bool named_nics = random_below(seed, 2);
    size_t kind = random_below(seed, ARRAY_LEN(cpus));

    table.count = table.gpus + random_below(seed, 5);
    for (size_t row = 0; row < table.count; row++) {
        const char *prefix = row < table.gpus ? "GPU" : named_nics ? "mlx5_" : "NIC";
        size_t node = 2 * row >= table.gpus;

        table.labels[row] = arena_printf(arena, "%s%zu", prefix, row < table.gpus ? row : row - table.gpus).data;
        table.cpus[row] = cpus[kind][node];
        table.nodes[row] = kind == 2 ? "N/A" : node ? "1" : "0";
        table.cells[row][row] = "X";
        for (size_t column = 0; column < row; column++)
            table.cells[row][column] = table.cells[column][row] = links[random_below(seed, ARRAY_LEN(links))];
    }
    return table;
}

/* Bit n of a line's mask swallows its n-th tab. */
static void add_line(struct buffer *text, const char *const *words, size_t count, uint64_t swallowed)
{
    for (size_t i = 0; i < count; i++)
        buffer_printf(text, "%s%s", swallowed >> i & 1 || !i ? "" : "\t", words[i]);
    buffer_add_char(text, '\n');
}

static void print_table(struct buffer *text, const struct table *table, const uint64_t *swallowed)
{
    const char *words[COLUMNS_MAX + 4] = {""};

    memcpy(words + 1, table->labels, sizeof table->labels);
    memcpy(words + 1 + table->count, (const char *[]){"CPU Affinity", "NUMA Affinity", "GPU NUMA ID"},
           3 * sizeof *words);
    add_line(text, words, 1 + table->count + table->affinities, swallowed[0]);
    for (size_t row = 0; row < table->count; row++) {
        words[0] = table->labels[row];
        memcpy(words + 1, table->cells[row], sizeof table->cells[row]);
        memcpy(words + 1 + table->count, (const char *[]){table->cpus[row], table->nodes[row], "N/A"},
               3 * sizeof *words);
        add_line(text, words, 1 + table->count + (row < table->gpus ? table->affinities : 0), swallowed[1 + row]);
    }
}

static void check_table(const struct matrix *matrix, const struct table *table)
{
    REQUIRE(matrix->count == table->count);
    for (size_t row = 0; row < table->count; row++) {
        const struct matrix_entry *entry = &matrix->entries[row];
        size_t known = row < table->gpus && is_digit(table->cpus[row][0]) ? table->affinities : 0;

        assert_str(entry->name, table->labels[row]);
        for (size_t column = 0; column < table->count; column++)
            assert_str(entry->cells[column], table->cells[row][column]);
        assert_str(entry->cpu_affinity, known > 0 ? table->cpus[row] : "");
        assert_str(entry->numa_node, known > 1 ? table->nodes[row] : "");
    }
}

TEST(a_matrix_with_swallowed_tabs_is_read_right_or_refused)
{
    enum { ROUNDS = 20000 };
    size_t read = 0;

    for (uint64_t round = 0, seed = 3; round < ROUNDS; round++) {
        struct arena arena = {0};
        struct table table = random_table(&arena, &seed);
        uint64_t swallowed[1 + COLUMNS_MAX] = {0}, edge = UINT64_C(1) << random_below(&seed, table.count + 4);
        struct buffer text = {0};
        struct matrix matrix;
        struct error err;

        /* No tab, the same one in every line, or a few anywhere. */
        for (size_t line = 0; round % 3 == 1 && line <= table.count; line++)
            swallowed[line] = edge;
        for (size_t left = round % 3 == 2 ? 1 + random_below(&seed, 3) : 0; left; left--)
            swallowed[random_below(&seed, table.count + 1)] |= UINT64_C(1) << random_below(&seed, table.count + 4);
        print_table(&text, &table, swallowed);
        if (matrix_parse(&matrix, &arena, buffer_str(&text), &err)) {
            check_table(&matrix, &table);
            read++;
        } else {
            assert_true(round % 3 != 0);
            assert_contains(err.text, "line ");
        }
        buffer_free(&text);
        arena_free(&arena);
    }
    assert_true(read > ROUNDS * 2 / 3);
}

TEST(the_clock_comes_from_the_first_line_that_has_it)
{
    static const struct {
        const char *lines;
        double gigahertz;
    } cases[] = {
        {"BIOS Model name: X @ 9.0GHz\n  Model name: X @ 2.20GHz\nCPU max MHz: 3000", 2.2},
        {"Model name: EPYC\nCPU MHz: 1500\nCPU max MHz: 3000.0", 3},
        {"Architecture: x86_64\nBogoMIPS: 5000", 2.5},
        {"Architecture: aarch64\nBogoMIPS: 200", 0},
    };
    struct arena arena = {0};

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct str text =
            arena_printf(&arena, "%s\nSocket(s): -\nCluster(s): 2\nCore(s) per cluster: 4\nFlags: sse avx2 avx512fp16",
                         cases[i].lines);

        assert_true(fabs(cpu_gflops(text) - 2 * 4 * cases[i].gigahertz * 2 * 8) < 1e-9);
    }
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_survey_finds_what_a_walk_over_all_pairs_finds),
        cmocka_unit_test(a_matrix_reads_the_same_with_any_spacing_and_fails_when_cut),
        cmocka_unit_test(a_matrix_with_swallowed_tabs_is_read_right_or_refused),
        cmocka_unit_test(the_clock_comes_from_the_first_line_that_has_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <ctype.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/scan.h"
#include "client/direct.h"
#include "client/job_request.h"
#include "client/output.h"
#include "client/verbs.h"
#include "proto/json.h"

enum { TIMEOUT_MAX = 86400 };

static const struct flag flags[] = {
    {"-o", "--output", "FILE", "probe, merge, default: write there, not to standard output", .field = "output"},
    {NULL, "--from", "DIR", "probe: read saved captures, and run nothing", .field = "from"},
    {NULL, "--slurm", .help = "probe: every node of this Slurm allocation, into one cluster file", "slurm"},
    {NULL, "--save", "DIR", "probe: keep the captures", .field = "save"},
    {NULL, "--timeout", "SECONDS", "probe: for each vendor tool", "timeout", .usual = "30"},
    {NULL, "--net-bandwidth", "GB/S", "merge, --slurm: between machines (default: the slowest NIC in use, else 12)",
     .field = "net_bandwidth"},
    {NULL, "--model", "NAME", "for `default`: the accelerator", "model", .usual = "V100"},
    {NULL, "--memory", "GIB", "for `default`: its memory", "memory", .usual = "32"},
    {NULL, "--nodes", "N", "for `default`: machines", "nodes", .usual = "1"},
    {NULL, "--devices", "N", "for `default`: accelerators in each", "devices", .usual = "1"},
    {NULL, "--intra-bandwidth", "GB/S", "for `default`: between accelerators", "intra_bandwidth", .usual = "235"},
    {NULL, "--inter-bandwidth", "GB/S", "for `default`: of every other link", "inter_bandwidth", .usual = "24"},
    {NULL, "--op", "allreduce|allgather|reducescatter|alltoall|gather|scatter|broadcast|reduce|sendrecv",
     "cost: the collective", .field = "op"},
    {NULL, "--bytes", "N", .help = "cost: the whole buffer; K, M or G after it counts in powers of 1024"},
    {NULL, "--ranks", "LIST", "cost: the group, such as 0-3,8 (default: all)", .field = "ranks"},
    {NULL, "--algo", "ring|tree", "cost: for an allreduce (default: a tree across machines)", .field = "algo"},
    {0},
};

static const struct verb verbs[] = {
    {"probe", 0, 0, "", "--output --from --save --timeout --slurm --net-bandwidth"},
    {"merge", 1, SIZE_MAX, "node files", "--output --net-bandwidth"},
    {"default", 0, 0, "", "--output --model --memory --nodes --devices --intra-bandwidth --inter-bandwidth"},
    {"show", 1, 1, "a cluster file", ""},
    {"path", 3, 3, "a cluster file and two ranks", ""},
    {"cost", 1, 1, "a cluster file", "--op --bytes --ranks --algo"},
    {0},
};

static bool read_size(const char *text, uint64_t *size, struct error *err)
{
    static const char units[] = "KMG";
    struct str rest = str_from(text), digits = scan_digits(&rest);
    const char *unit = rest.len == 1 ? strchr(units, toupper((unsigned char)rest.data[0])) : NULL;
    unsigned shift = unit ? 10 * (unsigned)(unit - units + 1) : 0;

    if (!str_to_u64(digits, size) || (rest.len && !unit) || *size > (uint64_t)INT64_MAX >> shift)
        return error_set(err, "--bytes needs a size such as 4096 or 64M, not '%s'", text);
    *size <<= shift;
    return true;
}

static bool is_rank_list(struct str rest)
{
    do {
        uint64_t first, last;

        if (!str_to_u64(scan_digits(&rest), &first) ||
            (scan_prefix(&rest, STR("-")) && (!str_to_u64(scan_digits(&rest), &last) || last < first)))
            return false;
    } while (scan_prefix(&rest, STR(", ")) || scan_prefix(&rest, STR(",")));
    return !rest.len;
}

static bool check_positive(const struct arguments *arguments, struct error *err)
{
    static const char *const names[] = {"--timeout", "--net-bandwidth",   "--memory",         "--nodes",
                                        "--devices", "--intra-bandwidth", "--inter-bandwidth"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const char *value = argument(arguments, names[i]);

        if (value && !(strtod(value, NULL) > 0))
            return error_set(err, "%s needs a number above 0, not '%s'", names[i], value);
    }
    return true;
}

static bool check(const struct arguments *arguments, struct error *err)
{
    const char *const *words = arguments->operands.items, *ranks = argument(arguments, "--ranks");
    uint64_t rank;

    if (!verbs_check(verbs, flags, arguments, err) || !check_positive(arguments, err))
        return false;
    if (argument(arguments, "--slurm") && argument(arguments, "--from"))
        return error_set(err, "--from cannot be given with --slurm");
    if (strcmp(words[0], "probe") == 0 && argument(arguments, "--net-bandwidth") && !argument(arguments, "--slurm"))
        return error_set(err, "probe takes --net-bandwidth only with --slurm");
    if (strcmp(words[0], "cost") == 0 && !(argument(arguments, "--op") && argument(arguments, "--bytes")))
        return error_set(err, "cost needs --op and --bytes");
    for (size_t i = 2; strcmp(words[0], "path") == 0 && i < arguments->operands.count; i++) {
        if (!str_to_u64(str_from(words[i]), &rank))
            return error_set(err, "'%s' is not a rank", words[i]);
    }
    return !ranks || is_rank_list(str_from(ranks)) ||
           error_set(err, "--ranks needs a list such as 0-3,8, not '%s'", ranks);
}

static int run(const struct command *command, const struct arguments *arguments, struct session *session)
{
    Drift__DirectRequest request = DRIFT__DIRECT_REQUEST__INIT;
    Drift__Topo topo = DRIFT__TOPO__INIT;
    const char *size = argument(arguments, "--bytes");
    Drift__DirectAnswer *answer = NULL;
    struct arena arena = {0};
    struct error err;
    int status = EXIT_OK;

    (void)session;
    request.command_case = DRIFT__DIRECT_REQUEST__COMMAND_TOPO;
    request.topo = &topo;
    topo.verb = (char *)arguments->operands.items[0];
    topo.operands = verb_operands(arguments, &topo.n_operands, &arena);
    topo.json = output_is_json();
    if (!message_fill(&topo.base, command->flags, arguments, &arena, &err) ||
        (size && !read_size(size, &topo.size, &err)))
        status = output_failure(EXIT_USAGE, &err);
    topo.timeout = MIN(topo.timeout, TIMEOUT_MAX);
    if (status == EXIT_OK && !(answer = direct_call(&request, &err)))
        status = output_failure(EXIT_FAILED, &err);
    else if (answer && topo.json && topo.output.len)
        output_json(json_pack("{s[o]}", "outputs", json_text(bytes_str(topo.output))));
    message_free(answer);
    arena_free(&arena);
    return status;
}

const struct command topo_command = {
    .name = "topo",
    .synopsis = "probe | merge NODE... | default | show FILE | path FILE RANK RANK | cost FILE --op OP --bytes N",
    .purpose = "Describe a cluster's devices and links, and what a collective should cost",
    .examples = "  salloc -N 16 --exclusive drift topo probe --slurm -o cluster.json\n"
                "  drift topo merge node{1..16}.json -o cluster.json\n"
                "  drift topo show cluster.json\n"
                "  drift topo cost cluster.json --op allreduce --bytes 1G --ranks 0-15\n",
    .flags = flags,
    .operand = "probe, merge, default, show, path or cost",
    .takes_more_operands = true,
    .check = check,
    .run = run,
};

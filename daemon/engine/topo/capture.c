#include "engine/topo/capture.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/replace.h"
#include "base/scan.h"
#include "base/text_file.h"
#include "base/tool.h"

#define NIC_FOLDER "/sys/class/infiniband/"

static const struct {
    const char *name;
    const char *command[5];
} sources[CAPTURE_COUNT] = {
    [CAPTURE_HOST] = {"host.txt", {0}},
    [CAPTURE_LSCPU] = {"lscpu.txt", {"lscpu"}},
    [CAPTURE_MEMINFO] = {"meminfo.txt", {0}},
    [CAPTURE_GPU_QUERY] = {"nvidia-smi-query.csv",
                           {"nvidia-smi",
                            ("--query-gpu=index,name,pci.bus_id,memory.total,pcie.link.gen.max,pcie.link.width.max,"
                             "pcie.link.width.current"),
                            "--format=csv,noheader,nounits"}},
    [CAPTURE_GPU_MATRIX] = {"nvidia-smi-topo.txt", {"nvidia-smi", "topo", "-m"}},
    [CAPTURE_NVLINK] = {"nvidia-smi-nvlink.txt", {"nvidia-smi", "nvlink", "-s"}},
    [CAPTURE_NPU_INFO] = {"npu-smi-info.txt", {"npu-smi", "info"}},
    [CAPTURE_NPU_MATRIX] = {"npu-smi-topo.txt", {"npu-smi", "info", "-t", "topo"}},
    [CAPTURE_NIC_RATES] = {"nic-rates.txt", {0}},
};

const char *capture_name(enum capture capture)
{
    return sources[capture].name;
}

/* The address comes from the interfaces, since a name server may hang too. */
static void take_host(struct buffer *out)
{
    char name[HOST_NAME_MAX + 1] = "", address[INET_ADDRSTRLEN] = "127.0.0.1";
    struct ifaddrs *interfaces = NULL;

    gethostname(name, sizeof name - 1);
    name[strcspn(name, ". ")] = '\0';
    if (getifaddrs(&interfaces) == 0) {
        for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
            if (each->ifa_addr && each->ifa_addr->sa_family == AF_INET &&
                (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING) {
                inet_ntop(AF_INET, &((struct sockaddr_in *)each->ifa_addr)->sin_addr, address, sizeof address);
                break;
            }
        }
        freeifaddrs(interfaces);
    }
    buffer_printf(out, "%s %s\n", name[0] ? name : "localhost", address);
}

/* The kernel's files do not know their size. */
static void add_kernel_file(struct buffer *out, const char *path)
{
    enum { KERNEL_FILE_MAX = 16384 };
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return;
    ssize_t count = file_read_at(fd, buffer_reserve(out, KERNEL_FILE_MAX), KERNEL_FILE_MAX, 0);
    out->len += (size_t)MAX(count, 0);
    close(fd);
}

static void take_nic_rates(struct buffer *out)
{
    glob_t found = {0};

    glob(NIC_FOLDER "*/ports/1/rate", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct str rest = str_from(found.gl_pathv[i] + strlen(NIC_FOLDER));

        buffer_add(out, scan_until(&rest, '/'));
        buffer_add_char(out, ' ');
        add_kernel_file(out, found.gl_pathv[i]);
        if (!str_ends_with(buffer_str(out), STR("\n")))
            buffer_add_char(out, '\n');
    }
    globfree(&found);
}

void captures_take(struct captures *captures, int limit_ms, struct job_env *env)
{
    const char *given_up = "";

    take_host(&captures->texts[CAPTURE_HOST]);
    add_kernel_file(&captures->texts[CAPTURE_MEMINFO], "/proc/meminfo");
    take_nic_rates(&captures->texts[CAPTURE_NIC_RATES]);
    for (enum capture capture = 0; capture < CAPTURE_COUNT; capture++) {
        const char *const *command = sources[capture].command;
        struct error err;

        if (!command[0] || strcmp(command[0], given_up) == 0)
            continue;
        enum tool_outcome outcome = tool_run(command, limit_ms, CAPTURE_SIZE_MAX, &captures->texts[capture], &err);
        if (outcome == TOOL_FAILED || outcome == TOOL_HUNG)
            env_warn(env, "%s", err.text);
        /* A driver that hangs once would hang each time, and links are of no use without the GPUs. */
        if (outcome == TOOL_HUNG || (outcome != TOOL_DONE && capture == CAPTURE_GPU_QUERY))
            given_up = command[0];
    }
}

bool captures_load(struct captures *captures, const char *folder, struct job_env *env, struct error *err)
{
    size_t found = 0;

    if (!path_is_folder(folder))
        return error_set(err, "%s: no such folder", folder);
    for (enum capture capture = 0; capture < CAPTURE_COUNT; capture++) {
        char *path = xasprintf("%s/%s", folder, capture_name(capture));
        bool read = file_read_text(path, CAPTURE_SIZE_MAX, &captures->texts[capture], err);

        free(path);
        if (!read && err->errno_value != ENOENT)
            return false;
        found += read;
    }
    if (!found)
        env_warn(env, "%s holds none of the files that `topo probe --save` writes", folder);
    return true;
}

/* The other captures are named after their tools, but host.txt is also a usual name for mpirun's list of hosts. */
static bool may_replace_host(const char *folder, struct str fresh, struct error *err)
{
    char *path = xasprintf("%s/%s", folder, capture_name(CAPTURE_HOST));
    struct buffer old = {0};
    bool ok = file_read_text(path, CAPTURE_SIZE_MAX, &old, err) || err->errno_value == ENOENT;
    struct str rest = buffer_str(&old), name = scan_word(&rest);
    char *address = xstrdup_str(scan_word(&rest));
    struct in_addr parsed;

    if (ok && name.len && !str_equal(buffer_str(&old), fresh) &&
        (inet_pton(AF_INET, address, &parsed) != 1 || scan_word(&rest).len))
        ok = error_set(err, "--save: %s exists and is not a capture; name another folder, or remove it", path);
    free(address);
    buffer_free(&old);
    free(path);
    return ok;
}

bool captures_save(const struct captures *captures, const char *folder, struct error *err)
{
    bool ok =
        folder_create(folder, 0777, err) && may_replace_host(folder, buffer_str(&captures->texts[CAPTURE_HOST]), err);

    for (enum capture capture = 0; ok && capture < CAPTURE_COUNT; capture++) {
        char *path = xasprintf("%s/%s", folder, capture_name(capture));

        if (captures->texts[capture].len)
            ok = file_replace(path, buffer_str(&captures->texts[capture]), err);
        else
            ok = unlink(path) == 0 || errno == ENOENT || error_errno(err, "cannot remove the earlier capture %s", path);
        free(path);
    }
    return ok;
}

void captures_free(struct captures *captures)
{
    for (enum capture capture = 0; capture < CAPTURE_COUNT; capture++)
        buffer_free(&captures->texts[capture]);
}

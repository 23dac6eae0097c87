#include "engine/topo/cpu.h"

#include <math.h>

#include "base/macros.h"
#include "base/scan.h"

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

static double number_field(struct str text, const char *key)
{
    double number;

    return scan_leading_number(field(text, key), &number) && number > 0 ? number : 0;
}

static double first_number(struct str text, const char *key, const char *other_key)
{
    double number = number_field(text, key);

    return number > 0 ? number : number_field(text, other_key);
}

static double gigahertz(struct str lscpu)
{
    struct str model = field(lscpu, "Model name");
    double speed;

    scan_until(&model, '@');
    if (str_contains(model, STR("GHz")) && scan_leading_number(model, &speed) && speed > 0)
        return speed;
    speed = first_number(lscpu, "CPU max MHz", "CPU MHz") / 1000;
    /* Elsewhere BogoMIPS follows a timer, not the clock. */
    if (speed == 0 && str_equal(field(lscpu, "Architecture"), STR("x86_64")))
        return number_field(lscpu, "BogoMIPS") / 2000;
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

double cpu_memory(struct str meminfo)
{
    return rint(number_field(meminfo, "MemTotal") / (1 << 20));
}

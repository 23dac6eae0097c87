#include "engine/model/dump.h"

#include <assert.h>

void dump_assert_sound(const struct dump *dump)
{
    size_t values = 0;

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        assert(call->callee && call->callee->index < dump->callee_count);
        assert(!call->value_count || call->values[0].place->key <= call->values[call->value_count - 1].place->key);
        values += call->value_count;
    }
    assert(values == dump->value_count && dump->call_index.count == dump->call_count);
}

const struct call *dump_find(const struct dump *dump, struct str name)
{
    const struct map_entry *entry = map_find(&dump->call_index, name);

    return entry ? &dump->calls[entry->number] : NULL;
}

static bool mode_of(const struct dump *dump, enum dump_mode *mode, struct error *err)
{
    if (str_equal(dump->task, STR("statistics")))
        *mode = dump->has_md5 ? MODE_MD5 : MODE_STATISTICS;
    else if (str_equal(dump->task, STR("tensor")))
        *mode = MODE_TENSOR;
    else if (str_equal(dump->task, STR("structure")))
        *mode = MODE_STRUCTURE;
    else
        return error_set(err, "%s: the task is \"%.*s\", and only statistics, tensor and structure can be compared",
                         dump->path, STR_ARG(dump->task));
    return true;
}

bool dump_pair_check_checksums(const struct dump *target, const struct dump *golden, struct error *err)
{
    bool target_has_xor = target->checksum_kind == CHECKSUM_XOR;

    if (!target->checksum_kind || !golden->checksum_kind || target->checksum_kind == golden->checksum_kind)
        return true;
    return error_set(err, "%s has xor checksums but %s has md5 checksums; dump both runs with the same summary_mode",
                     (target_has_xor ? target : golden)->path, (target_has_xor ? golden : target)->path);
}

bool dump_pair_mode(const struct dump *target, const struct dump *golden, enum dump_mode *mode, struct error *err)
{
    enum dump_mode golden_mode = MODE_STRUCTURE;

    if (!mode_of(target, mode, err) || !mode_of(golden, &golden_mode, err))
        return false;
    if (!str_equal(target->task, golden->task))
        return error_set(err, "%s has the task \"%.*s\" but %s has \"%.*s\"; dump both runs with the same task",
                         target->path, STR_ARG(target->task), golden->path, STR_ARG(golden->task));
    /* A side without values cannot show whether it would have had checksums. */
    if (*mode != golden_mode && target->value_count && golden->value_count) {
        const struct dump *with = target->has_md5 ? target : golden, *without = target->has_md5 ? golden : target;

        return error_set(err, "%s has %s checksums but %s has none; dump both runs with the same summary_mode",
                         with->path, with->checksum_kind == CHECKSUM_XOR ? "xor" : "md5", without->path);
    }
    if (golden_mode == MODE_MD5)
        *mode = MODE_MD5;
    return *mode != MODE_MD5 || dump_pair_check_checksums(target, golden, err);
}

bool dump_pair_crosses_frameworks(const struct dump *target, const struct dump *golden)
{
    return (target->framework == FRAMEWORK_PYTORCH) != (golden->framework == FRAMEWORK_PYTORCH);
}

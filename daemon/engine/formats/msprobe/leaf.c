#include "engine/formats/msprobe/leaf.h"

#include <math.h>

#include "base/macros.h"

static const struct pyval *list_or_empty(const struct pyval *list)
{
    static const struct pyval empty = {.kind = PY_LIST};

    return list && list->kind == PY_LIST ? list : &empty;
}

const struct pyval *value_shape(const struct value *value)
{
    return list_or_empty(value_field(value, STR("shape")));
}

struct pyval leaf_statistic(const struct value *value, enum statistic statistic)
{
    enum scalar_kind kind = value->stat_kinds[statistic];

    if (kind == SCALAR_FLOAT)
        return pyval_from_double(value->stats[statistic]);
    if (value->details && value->details->spelled && kind != SCALAR_ABSENT)
        return value->details->spelled->of[statistic];
    if (value->form->kind != VALUE_TENSOR || kind == SCALAR_ABSENT)
        return value->form->leaf->stand_in;
    return (struct pyval){kind == SCALAR_BOOL ? PY_BOOL : PY_INT, .integer = (int64_t)value->stats[statistic]};
}

bool leaf_set_statistic(struct value *value, enum statistic statistic, const struct pyval *spelled)
{
    static const uint8_t kinds[] = {
        [PY_NONE] = SCALAR_ABSENT,     [PY_BOOL] = SCALAR_BOOL, [PY_INT] = SCALAR_INTEGER, [PY_FLOAT] = SCALAR_FLOAT,
        [PY_BIG_INT] = SCALAR_INTEGER, [PY_STR] = SCALAR_TEXT,  [PY_LIST] = SCALAR_OTHER,  [PY_DICT] = SCALAR_OTHER,
    };
    double *number = &value->stats[statistic];

    value->stat_kinds[statistic] = kinds[spelled->kind];
    if (spelled->kind == PY_FLOAT || spelled->kind == PY_BOOL) {
        *number = spelled->kind == PY_FLOAT ? spelled->number : (double)spelled->integer;
        return true;
    }
    if (!pyval_loose_number(spelled, number)) {
        *number = NAN;
        value->stat_kinds[statistic] = spelled->kind == PY_NONE ? SCALAR_ABSENT : SCALAR_OTHER;
    }
    return spelled->kind == PY_NONE || (spelled->kind == PY_INT && fabs(*number) < 0x1p53);
}

void leaf_spell_statistics(struct arena *arena, struct value *value, const struct pyval spelled[STAT_COUNT])
{
    struct spelled_statistics *kept = ARENA_NEW(arena, struct spelled_statistics);

    for (enum statistic i = 0; i < STAT_COUNT; i++) {
        kept->of[i] = pyval_copy(arena, &spelled[i]);
        leaf_set_statistic(value, i, &spelled[i]);
    }
    value_own_details(arena, value)->spelled = kept;
}

struct str value_name(struct arena *arena, struct str call_label, const struct value *value)
{
    struct str file = value_file(value);

    return file.len ? str_slice(file, 0, MIN(file.len, str_find_last(file, STR("."))))
                    : arena_concat(arena, call_label, value->place->suffix);
}

enum dtype dtype_if_shared(struct str label)
{
    struct str in_torch = str_starts_with(label, STR("torch.")) ? str_skip(label, strlen("torch.")) : STR("");

    for (enum dtype dtype = 0; dtype < STORED_DTYPE_COUNT; dtype++) {
        const struct dtype_info *info = &dtypes[dtype];

        if (info->mindspore &&
            (str_equal(label, str_from(info->mindspore)) || str_equal(in_torch, str_from(info->name))))
            return dtype;
    }
    return DTYPE_UNKNOWN;
}

bool dtype_same(struct str a, struct str b)
{
    return str_equal(a, b) || (dtype_if_shared(a) != DTYPE_UNKNOWN && dtype_if_shared(a) == dtype_if_shared(b));
}

#include "engine/formats/msprobe/leaf.h"

#include <math.h>

struct pyval leaf_statistic(const struct value *value, enum statistic statistic)
{
    struct scalar scalar = value_statistic(value, statistic);

    if (scalar.kind == SCALAR_FLOAT)
        return pyval_from_double(scalar.number);
    if (value->form->kind != VALUE_TENSOR || scalar.kind == SCALAR_ABSENT)
        return value->form->leaf->stand_in;
    if (scalar.fits_int64)
        return (struct pyval){scalar.kind == SCALAR_BOOL ? PY_BOOL : PY_INT, .integer = scalar.integer};
    return (struct pyval){scalar.kind == SCALAR_INTEGER ? PY_BIG_INT : PY_STR, (uint32_t)scalar.text.len,
                          .text = scalar.text.data};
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

/* leaf.h - a value as msprobe's files spell it, which its reports must print to the byte. It travels beside the model.
 */
#pragma once

#include "engine/formats/json/pyval.h"
#include "engine/formats/spelling.h"
#include "engine/model/value.h"

struct leaf {
    /* Its fields in file order; None for VALUE_NULL. In a VALUE_TENSOR, the members Max, Min, Mean, Norm and md5 only
     * keep their places: they are None here, and the value has their content. So it is with data_name in every kind. */
    struct pyval fields;
    /* For the tensor of a PyTorch P2POp, a dict of class_type, op, peer, tag and group_id. Else None. */
    struct pyval p2p;
    struct pyval stand_in; /* The statistics of a leaf that is no tensor. */
    bool has_md5_key;
};

/* A statistic as it was dumped, or what stands in for it. */
struct pyval leaf_statistic(const struct value *value, enum statistic statistic);
#define LEAF_STATISTIC(value, statistic) ((const struct pyval[]){leaf_statistic(value, statistic)})

/* False if the double does not print as `spelled` does. */
bool leaf_set_statistic(struct value *value, enum statistic statistic, const struct pyval *spelled);

/* As results show it. */
static inline struct str requires_grad_text(enum requires_grad grad)
{
    return grad == GRAD_ABSENT ? STR("N/A") : grad == GRAD_TRUE ? STR("True") : STR("False");
}

/* Whether a part of a call's JSON gives one value. `fields` becomes that value's object: the part itself,
 * a P2POp's tensor, or NULL for null. */
static inline bool json_is_leaf(const struct pyval *json, const struct pyval **fields)
{
    *fields = NULL;
    if (json->kind != PY_DICT)
        return json->kind == PY_NONE;
    const struct pyval *type = pyval_get(json, STR("type"));
    if (type && type->kind == PY_STR) {
        *fields = json;
        return true;
    }
    const struct pyval *tensor = pyval_get(json, STR("tensor"));
    *fields = tensor && tensor->kind == PY_DICT ? tensor : NULL;
    return str_equal(pyval_str(pyval_get(json, STR("class_type"))), STR("torch.distributed.P2POp"));
}

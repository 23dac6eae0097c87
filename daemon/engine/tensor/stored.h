/* stored.h - a part of a checkpoint's tensor as a strided view, in however many files the tensor lies. */
#pragma once

#include "engine/model/checkpoint.h"
#include "engine/tensor/tensor.h"

enum { VIEW_DIMS_MAX = 6 };

/* In elements of the tensor's row-major order. */
struct tensor_view {
    uint64_t start;
    unsigned dims;
    uint64_t sizes[VIEW_DIMS_MAX], strides[VIEW_DIMS_MAX];
};

static inline uint64_t view_count(const struct tensor_view *view)
{
    return shape_count((struct shape){view->sizes, view->dims, true});
}

/* Where the view's n-th element lies. */
uint64_t view_address(const struct tensor_view *view, uint64_t n);

/* The view has elements, all inside the tensor. The result needs no closing, and lasts as long as `stored`. */
void stored_view(const struct stored_tensor *stored, const struct tensor_view *view, struct tensor *tensor);

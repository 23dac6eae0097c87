/* layout_flags.h - the message of parallel layouts, for every kind of job that has one. */
#pragma once

#include "engine/assemble/layout.h"
#include "proto/message.h"

/* Borrows from the message, which may be NULL. */
static inline struct layout_flags job_layout_flags(const Drift__Layouts *message)
{
    if (!message)
        return (struct layout_flags){0};
    return (struct layout_flags){
        .sizes[LAYOUT_RANK_SIZE] = {message->rank_size, message->n_rank_size},
        .sizes[LAYOUT_TP] = {message->tp, message->n_tp},
        .sizes[LAYOUT_PP] = {message->pp, message->n_pp},
        .sizes[LAYOUT_VPP] = {message->vpp, message->n_vpp},
        .orders = message->order,
        .order_count = message->n_order,
    };
}

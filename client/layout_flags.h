/* layout_flags.h - the rows of a table of flags that fill a job's `Layouts layouts`. */
#pragma once

/* clang-format off */
#define LAYOUT_FLAGS \
    {NULL, "--rank_size", "N", "merge parallel layouts: the number of ranks of the target, then of the golden run", \
     "layouts.rank_size", .takes_list = true}, \
    {NULL, "--tp", "N", "the tensor-parallel size of each", "layouts.tp", .takes_list = true}, \
    {NULL, "--pp", "N", "the pipeline-parallel size of each", "layouts.pp", .takes_list = true}, \
    {NULL, "--vpp", "N", "the model chunks on a stage of each; 1 if absent", "layouts.vpp", .takes_list = true}, \
    {NULL, "--order", "ORDER", "the dimensions of each, fastest first; tp-cp-ep-dp-pp if absent", "layouts.order", \
     .takes_list = true}
/* clang-format on */

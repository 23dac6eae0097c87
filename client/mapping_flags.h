/* mapping_flags.h - the rows of a table of flags that fill a job's mappings. */
#pragma once

/* clang-format off */
#define LAYER_MAPPING_FLAG \
    {"-lm", "--layer_mapping", "FILE", "match models whose layers are named differently", "layer_mapping", \
     .value_is_optional = true}

#define MAPPING_FLAGS \
    {"-dm", "--data_mapping", "FILE", "pair values by name, as this YAML file says", .field = "data_mapping"}, \
    {"-cm", "--cell_mapping", "FILE", "match renamed modules, or MindSpore's with PyTorch's", "cell_mapping", \
     .value_is_optional = true}, \
    {"-am", "--api_mapping", "FILE", "match replaced APIs, or MindSpore's with PyTorch's", "api_mapping", \
     .value_is_optional = true}, \
    LAYER_MAPPING_FLAG
/* clang-format on */

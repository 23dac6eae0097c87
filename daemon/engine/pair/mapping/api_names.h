/* api_names.h - what PyTorch calls MindSpore's APIs. */
#pragma once

#include "base/arena.h"

/* `api` is a name's first two parts, such as "Mint.add". One that needs no renaming comes back as it is. */
struct str api_in_pytorch(struct arena *arena, struct str api);

/* path.h - paths as text. Nothing here looks at a file. */
#pragma once

#include "base/arena.h"

/* With one slash between the two. */
const char *path_join(struct arena *arena, const char *folder, const char *name);

/* The two parts of a path: up to and with its last slash, and the rest. Either may be empty. */
struct str path_folder(struct str path);
struct str path_name(struct str path);

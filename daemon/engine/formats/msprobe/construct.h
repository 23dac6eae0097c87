/* construct.h - construct.json: the module call that encloses each call. */
#pragma once

#include "engine/model/tree.h"

/* Records the file beside the tree's dump in the tree, which must be new. A call that the dump lacks gets a node too.
 * Nothing is checked: a parent may be unlisted, and parents may form a cycle. A missing file fails with ENOENT. */
bool construct_read(struct tree *tree, struct error *err);

/* Fails, saying what is missing, unless the folder has the three files of a graph. */
bool folder_check_structure(const char *folder, struct error *err);

/* xml_part.h - streams one XML member of a zip archive through expat.
 *
 * Writers differ in their namespace prefixes, so names come without them. A document type is refused,
 * and with it every entity that could expand.
 */
#pragma once

#include "base/zip.h"

/* `end` and `progress` may be NULL. A handler that returns false has filled the error. */
struct xml_handler {
    bool (*start)(void *context, const char *name, const char **attributes, struct error *err);
    /* `text` is what stands in the element after its last child. */
    bool (*end)(void *context, const char *name, struct str text, struct error *err);
    void (*progress)(void *context, size_t bytes);
};

bool xml_part_read(const struct zip *zip, const struct zip_member *member, const struct xml_handler *handler,
                   void *context, struct error *err);

/* Empty if absent. */
struct str xml_attribute(const char **attributes, const char *name);

/* document.h - a cluster file with its JSON, for document.c and merge.c alone. */
#pragma once

#include "base/map.h"
#include "engine/formats/cluster/cluster_file.h"
#include "engine/formats/json/json_read.h"

/* Any device, also one that has no rank. */
struct device_id {
    uint32_t machine, rank;
    uint32_t number; /* By machine and then by global_id, as the ranks are. */
};

/* All zeros to start with. It lasts until the next parse, and as long as the text. */
struct cluster_document {
    struct syntax syntax;
    struct pyval root;
    struct map ids; /* From a global_id to its struct device_id. */
};

struct cluster *document_parse(struct cluster_document *document, struct arena *arena, struct buffer *text,
                               struct error *err);
bool document_each_machine(const struct cluster_document *document, json_visitor *visit, void *context,
                           struct error *err);
/* The device whose global_id is the object's `key`, or NULL. */
const struct device_id *document_device(const struct cluster_document *document, const struct pyval *object,
                                        const char *key, struct error *err);

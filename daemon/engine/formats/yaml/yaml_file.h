/* yaml_file.h - a YAML file that a person wrote, as a tree of texts, lists and maps that know their lines.
 *
 * Every scalar is text: 010, no and 1e3 stay as they are written. An alias shares its anchor's nodes, and
 * what aliases may add to the tree is capped, so walking all of it takes time linear in the file's size.
 * Errors name the file and the line. The tree lives as long as the arena and never changes.
 */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "engine/job/env.h"

enum yaml_kind { YAML_TEXT, YAML_LIST, YAML_MAP };

struct yaml_value {
    enum yaml_kind kind;
    bool is_null; /* A text written as nothing, ~ or null. It passes for an empty list or map. */
    size_t line;  /* From 1. */
    size_t count; /* Of the items or pairs; 0 for a text. */
    union {
        struct str text;
        const struct yaml_value *items;
        const struct yaml_pair *pairs; /* In file order, with "<<" merged in. Keys are unique. */
    };
};

struct yaml_pair {
    struct str key;
    size_t line;
    struct yaml_value value;
};

struct yaml_file {
    const char *path;
    struct yaml_value root; /* Null for an empty file. */
    /* As in Python, a repeated key's last value takes the first one's place. These are the values lost. */
    const struct yaml_pair *replaced;
    size_t replaced_count;
};

/* A NULL or empty path gives an empty file. */
const struct yaml_file *yaml_file_load(struct arena *arena, const char *path, struct error *err);

/* A warning for each value that a repeated key replaced. */
void yaml_file_warn_replaced(const struct yaml_file *file, struct job_env *env);

/* Fails with "<file>: line N: <message>". */
bool yaml_reject(const struct yaml_file *file, size_t line, struct error *err, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* Fails unless the value is of that kind. `what` completes "expected ...". An empty text is refused. */
bool yaml_expect(const struct yaml_file *file, const struct yaml_value *value, enum yaml_kind kind, const char *what,
                 struct error *err);

/* The value as a list of texts. A lone text stands for a list of one, and null for none. */
struct yaml_texts {
    const struct yaml_value *items;
    size_t count;
};
bool yaml_texts(const struct yaml_file *file, const struct yaml_value *value, const char *what,
                struct yaml_texts *texts, struct error *err);

/* Appends "key: value" and a line end, quoted so that any YAML reader gives both texts back. */
void yaml_add_pair(struct buffer *out, struct str key, struct str value);

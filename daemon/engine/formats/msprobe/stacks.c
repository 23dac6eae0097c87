#include "engine/formats/msprobe/files.h"

#include "base/path.h"
#include "base/scan.h"
#include "engine/formats/json/pyjson.h"
#include "engine/formats/spelling.h"

struct stack_loader {
    struct stacks *stacks;
    struct arena *arena, scratch;
    struct map by_frames;
    struct buffer signature;
};

static bool is_list_of_strings(const struct pyval *value)
{
    for (size_t i = 0; value->kind == PY_LIST && i < value->count; i++)
        if (value->items[i].kind != PY_STR)
            return false;
    return value->kind == PY_LIST;
}

static struct stack *intern(struct stack_loader *loader, const struct pyval *frames)
{
    loader->signature.len = 0;
    for (size_t i = 0; i < frames->count; i++) {
        buffer_add(&loader->signature, pyval_str(&frames->items[i]));
        buffer_add_char(&loader->signature, '\xff'); /* Never part of UTF-8. */
    }
    struct map_entry *entry = map_put_copy(&loader->by_frames, buffer_str(&loader->signature), NULL);
    if (!entry->pointer) {
        struct frame *parsed = ARENA_ARRAY(loader->arena, struct frame, frames->count);
        struct stack stack = {parsed, (uint32_t)frames->count, (uint32_t)loader->stacks->stack_count++};

        for (size_t i = 0; i < frames->count; i++)
            parsed[i] = frame_parse(arena_str(loader->arena, pyval_str(&frames->items[i])));
        entry->pointer = arena_copy(loader->arena, &stack, sizeof stack);
    }
    return entry->pointer;
}

/* The two forms differ in their entries' shapes, so one pass reads either. Other shapes are no stacks. */
static bool read_entry(void *context, struct pyjson *reader, struct str key, struct error *err)
{
    struct stack_loader *loader = context;
    struct pyval entry;

    if (!pyjson_read(reader, &entry, err))
        return false;
    if (entry.kind == PY_LIST && entry.count == 2 && is_list_of_strings(&entry.items[0]) &&
        is_list_of_strings(&entry.items[1])) {
        struct stack *stack = intern(loader, &entry.items[1]);

        map_reserve(&loader->stacks->by_label, loader->stacks->by_label.count + entry.items[0].count);
        for (size_t i = 0; i < entry.items[0].count; i++)
            map_put_copy(&loader->stacks->by_label, pyval_str(&entry.items[0].items[i]), NULL)->pointer = stack;
    } else if (is_list_of_strings(&entry) && !str_is_digits(key)) {
        struct stack *stack = intern(loader, &entry);
        map_put_copy(&loader->stacks->by_label, key, NULL)->pointer = stack;
    }
    if (str_equal(key, STR("0")))
        loader->stacks->has_inner_calls = false;
    return true;
}

const struct stacks *stack_file_read(struct arena *arena, const char *folder, const char *file, struct error *err)
{
    struct stack_loader loader = {.stacks = ARENA_NEW(arena, struct stacks), .arena = arena};

    *loader.stacks = (struct stacks){.has_inner_calls = true, .forward_label = label_add_forward};
    map_init(&loader.stacks->by_label, arena, 0);
    map_init(&loader.by_frames, &loader.scratch, 0);
    bool ok =
        pyjson_read_file(file ? file : path_join(arena, folder, "stack.json"), "stack.json", read_entry, &loader, err);
    buffer_free(&loader.signature);
    arena_free(&loader.scratch);
    return ok ? loader.stacks : NULL;
}

static enum frame_owner owner_of(struct str file)
{
    static const struct str frameworks[] = {STR_INIT("-packages/torch/"), STR_INIT("-packages/torch_npu/"),
                                            STR_INIT("-packages/mindspore/"), STR_INIT("/msprobe/")};
    static const struct str libraries[] = {STR_INIT("/site-packages/"), STR_INIT("/dist-packages/")};

    if (str_contains_one_of(file, frameworks, ARRAY_LEN(frameworks)))
        return OWNER_FRAMEWORK;
    return str_contains_one_of(file, libraries, ARRAY_LEN(libraries)) ? OWNER_LIBRARY : OWNER_USER;
}

/* Splits `text` around the mark at `at`: it keeps what comes before, and the rest is returned. */
static struct str split_at(struct str *text, size_t at, struct str mark)
{
    struct str rest = str_skip(*text, at + mark.len);

    text->len = at;
    return rest;
}

struct frame frame_parse(struct str text)
{
    const struct str line = STR(", line "), function = STR(", in "), source = STR(", \n");
    struct frame frame = {.text = text}, free_text = {.text = text, .source = text};

    if (!scan_prefix(&text, STR("File ")))
        return free_text;
    /* The source line and the path are the user's text, so cut off the one and then work from the right. */
    size_t at = str_find(text, source);
    if (at != STR_NOT_FOUND) {
        frame.source = split_at(&text, at, source);
        while (str_starts_with(frame.source, STR(" ")))
            frame.source = str_skip(frame.source, 1);
    }
    if ((at = str_find_last(text, function)) == STR_NOT_FOUND)
        return free_text;
    frame.function = split_at(&text, at, function);
    if ((at = str_find_last(text, line)) == STR_NOT_FOUND)
        return free_text;
    frame.line = split_at(&text, at, line);
    frame.file = text;
    frame.owner = owner_of(text);
    return frame;
}

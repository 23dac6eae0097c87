#include "engine/formats/recording/head.h"

#include <inttypes.h>

#include "engine/formats/json/pyjson.h"
#include "engine/formats/spelling.h"

enum { RECORDING_VERSION = 1, LABEL_SIZE_MAX = 4096, DIMS_MAX = 64, HEAD_KEYS_MAX = 64 };
enum { SETTINGS_MAX = 256, RECORDS_MAX = 1 << 28 };

struct head_reader {
    struct recording_head *head;
    struct arena *arena;
    const char *path;
    struct error *err;
    struct pymember *members;
    struct pyval json;
    struct forms forms;
};

static bool read_member(void *context, struct pyjson *json, struct str key, struct error *err)
{
    struct head_reader *reader = context;
    struct pyval value;

    if (reader->json.count == HEAD_KEYS_MAX)
        return pyjson_reject(json, err, "a recording has at most %d keys", HEAD_KEYS_MAX);
    key = arena_str(reader->arena, key);
    if (!pyjson_read(json, &value, err))
        return false;
    reader->members[reader->json.count++] = (struct pymember){key, pyval_copy(reader->arena, &value)};
    return true;
}

static bool reject(const struct head_reader *reader, const char *key, size_t index, const char *expected)
{
    return error_set(reader->err, "%s: item %zu of \"%s\" should be %s; the recording is damaged", reader->path, index,
                     key, expected);
}

static bool is_between(const struct pyval *value, int64_t least, int64_t most)
{
    return value && value->kind == PY_INT && value->integer >= least && value->integer <= most;
}

static bool is_list_of(const struct pyval *value, size_t count)
{
    return value && value->kind == PY_LIST && value->count == count;
}

static bool is_label(const struct pyval *value)
{
    return value->kind == PY_STR && value->count <= LABEL_SIZE_MAX;
}

static bool read_number(const struct head_reader *reader, const struct pyval *object, const char *key, int64_t least,
                        int64_t most, uint64_t *number)
{
    const struct pyval *value = pyval_get(object, str_from(key));

    if (!is_between(value, least, most))
        return error_set(reader->err,
                         "%s: \"%s\" should be a number from %" PRId64 " to %" PRId64 "; the recording is damaged",
                         reader->path, key, least, most);
    *number = (uint64_t)value->integer;
    return true;
}

static const struct pyval *list_at(const struct head_reader *reader, const char *key)
{
    const struct pyval *list = pyval_get(&reader->json, str_from(key));

    if (list && list->kind == PY_LIST)
        return list;
    error_set(reader->err, "%s: \"%s\" should be a list; the recording is damaged", reader->path, key);
    return NULL;
}

static bool read_switch(const struct head_reader *reader, const char *key, bool *truth)
{
    const struct pyval *value = pyval_get(&reader->json, str_from(key));

    *truth = value && value->kind == PY_BOOL && value->integer;
    return (value && value->kind == PY_BOOL) ||
           error_set(reader->err, "%s: \"%s\" should be true or false; the recording is damaged", reader->path, key);
}

static bool read_facts(struct head_reader *reader)
{
    const struct pyval *json = &reader->json, *counts = pyval_get(json, STR("counts"));
    struct recording_head *head = reader->head;
    struct recording *recording = &head->recording;
    uint64_t version = 0, rank = 0, world = 0, bits = 0, calls = 0, values = 0, tensors = 0;

    if (!str_equal(pyval_str(pyval_get(json, STR("format"))), STR("drift recording")))
        return error_set(reader->err, "%s: is not a recording of drift's", reader->path);
    if (!read_number(reader, json, "version", 0, INT32_MAX, &version))
        return false;
    if (version != RECORDING_VERSION)
        return error_set(reader->err, "%s: is a recording of version %" PRIu64 ", and this drift reads version %d%s",
                         reader->path, version, RECORDING_VERSION,
                         version > RECORDING_VERSION ? "; upgrade drift" : "");
    if (!read_number(reader, json, "world_size", 1, INT32_MAX, &world) ||
        !read_number(reader, json, "rank", 0, (int64_t)world - 1, &rank) ||
        !read_number(reader, json, "product_bits", 8, 53, &bits) ||
        !read_number(reader, json, "size", 0, INT64_MAX, &head->size) ||
        !read_number(reader, json, "crc32", 0, UINT32_MAX, &head->crc) ||
        !read_number(reader, counts, "calls", 0, RECORDS_MAX, &calls) ||
        !read_number(reader, counts, "values", 0, RECORDS_MAX, &values) ||
        !read_number(reader, counts, "tensors", 0, RECORDS_MAX, &tensors))
        return false;
    head->call_count = (uint32_t)calls;
    head->value_count = (uint32_t)values;
    *recording = (struct recording){
        (int64_t)rank,
        (int64_t)world,
        .tensor_count = (uint32_t)tensors,
        .product_roundoff = ldexpf(1, -(int)bits),
        .shaken_roundoff = dtypes[dtype_named(pyval_str(pyval_get(json, STR("shaken"))))].roundoff,
    };
    return read_switch(reader, "checked", &recording->is_checked) &&
           read_switch(reader, "updated", &recording->has_update) &&
           read_switch(reader, "compiled", &recording->has_compiled) &&
           (!pyval_get(json, STR("overflows")) ||
            (read_switch(reader, "overflows", &recording->overflows) &&
             read_switch(reader, "follows_overflow", &recording->follows_overflow)));
}

static bool read_texts(const struct head_reader *reader, const char *key, const struct str **texts, uint32_t *count)
{
    const struct pyval *list = list_at(reader, key);
    struct str *items = ARENA_ARRAY(reader->arena, struct str, list ? list->count : 0);

    for (size_t i = 0; list && i < list->count; i++) {
        if (!is_label(&list->items[i]))
            return reject(reader, key, i, "a short text");
        items[i] = pyval_str(&list->items[i]);
    }
    *texts = items;
    *count = list ? list->count : 0;
    return list != NULL;
}

static bool read_settings_and_losses(const struct head_reader *reader)
{
    const struct pyval *object = pyval_get(&reader->json, STR("settings")), *list = list_at(reader, "losses");
    struct recording *recording = &reader->head->recording;

    if (!list)
        return false;
    if (!object || object->kind != PY_DICT || object->count > SETTINGS_MAX)
        return error_set(reader->err,
                         "%s: \"settings\" should be an object of at most %d texts; the recording is damaged",
                         reader->path, SETTINGS_MAX);
    recording->setting_count = object->count;
    recording->loss_count = list->count;
    struct setting *settings = ARENA_ARRAY(reader->arena, struct setting, recording->setting_count);
    uint32_t *losses = ARENA_ARRAY(reader->arena, uint32_t, list->count);
    for (size_t i = 0; i < recording->setting_count; i++)
        settings[i] = (struct setting){object->members[i].key, pyval_str(&object->members[i].value)};
    for (size_t i = 0; i < list->count; i++) {
        if (!is_between(&list->items[i], 0, (int64_t)recording->tensor_count - 1))
            return reject(reader, "losses", i, "the number of a tensor");
        losses[i] = (uint32_t)list->items[i].integer;
    }
    recording->settings = settings;
    recording->losses = losses;
    return true;
}

/* [key, position, name, item]. Tables name it as they would a value of a dump. */
static bool read_place(struct arena *arena, const struct pyval *json, struct place *place)
{
    static const struct {
        struct str name;
        enum op_key key;
        enum section section;
    } keys[] = {{STR_INIT("args"), KEY_INPUT_ARGS, SECTION_INPUT},
                {STR_INIT("kwargs"), KEY_INPUT_KWARGS, SECTION_INPUT},
                {STR_INIT("parameters"), KEY_PARAMETERS, SECTION_PARAMETERS},
                {STR_INIT("output"), KEY_OUTPUT, SECTION_OUTPUT}};
    size_t at = 0;

    if (!is_list_of(json, 4) || !is_between(&json->items[1], 0, INT32_MAX) || !is_label(&json->items[2]) ||
        !is_between(&json->items[3], -1, INT32_MAX))
        return false;
    while (at < ARRAY_LEN(keys) && !str_equal(keys[at].name, pyval_str(json->items)))
        at++;
    if (at == ARRAY_LEN(keys))
        return false;
    int64_t position = json->items[1].integer, item = json->items[3].integer;
    bool is_named = keys[at].key == KEY_INPUT_KWARGS || keys[at].key == KEY_PARAMETERS;
    struct str name = pyval_str(&json->items[2]), slot = is_named ? name : arena_printf(arena, "%" PRId64, position);

    if (item >= 0)
        slot = arena_printf(arena, "%.*s.%" PRId64, STR_ARG(slot), item);
    *place = (struct place){place_suffix(arena, keys[at].section, slot),
                            name,
                            keys[at].key,
                            keys[at].section,
                            (uint32_t)position,
                            .depth = 1 + (item >= 0)};
    return true;
}

static bool count_elements(const struct pyval *shape, uint64_t *count)
{
    *count = 1;
    for (size_t i = 0; shape && shape->kind == PY_LIST && i < shape->count; i++)
        if (!is_between(&shape->items[i], 0, INT64_MAX) ||
            __builtin_mul_overflow(*count, shape->items[i].integer, count) || *count > INT64_MAX)
            return false;
    return shape && shape->kind == PY_LIST && shape->count <= DIMS_MAX;
}

static struct pyval object_of(struct arena *arena, struct str key, struct pyval value)
{
    return (struct pyval){PY_DICT, 1,
                          .members = arena_copy(arena, &(struct pymember){key, value}, sizeof(struct pymember))};
}

/* As a dump spells a DTensor's, so that reports show them alike. */
static struct pyval spell_placements(struct arena *arena, const struct pyval *list)
{
    size_t count = list && list->kind == PY_LIST ? list->count : 0;
    struct pyval *items = ARENA_ARRAY(arena, struct pyval, count);

    for (size_t i = 0; i < count; i++) {
        struct str text = pyval_str(&list->items[i]);
        uint64_t dim;

        if (str_to_u64(text, &dim))
            items[i] = object_of(arena, STR("Shard"),
                                 object_of(arena, STR("dim"), (struct pyval){PY_INT, .integer = (int64_t)dim}));
        else
            items[i] = object_of(arena, str_equal(text, STR("partial")) ? STR("Partial") : STR("Replicate"),
                                 (struct pyval){.kind = PY_DICT});
    }
    return (struct pyval){PY_LIST, (uint32_t)count, .items = items};
}

static bool read_tensor_form(struct head_reader *reader, const struct pyval *json, struct described_form *form)
{
    const struct pyval *shape = pyval_get(json, STR("shape")), *part = pyval_get(json, STR("part"));
    struct str dtype = pyval_str(pyval_get(json, STR("dtype")));

    form->shard.part_count = 1;
    if (!dtype.len || !count_elements(shape, &form->shard.whole_count))
        return false;
    if (part) {
        if (!is_list_of(part, 2) || !is_between(&part->items[1], 1, INT32_MAX) ||
            !is_between(part->items, 0, part->items[1].integer - 1) ||
            !count_elements(pyval_get(json, STR("whole")), &form->shard.whole_count))
            return false;
        form->shard.part = (uint32_t)part->items[0].integer;
        form->shard.part_count = (uint32_t)part->items[1].integer;
    }
    const struct pymember members[] = {
        {STR("type"), pyval_from_str(STR("torch.Tensor"))},
        {STR("dtype"), pyval_from_str(arena_concat(reader->arena, STR("torch."), dtype))},
        {STR("shape"), *shape},
        {STR("Max"), {0}},
        {STR("Min"), {0}},
        {STR("Mean"), {0}},
        {STR("Norm"), {0}},
        {STR("placements"), spell_placements(reader->arena, pyval_get(json, STR("placements")))},
    };
    const struct pyval leaf = {PY_DICT, ARRAY_LEN(members) - !part, .members = members};

    forms_read_leaf(&reader->forms, (struct leaf_source){.json = &leaf}, &form->value);
    return true;
}

static bool read_form(struct head_reader *reader, const struct pyval *json, struct described_form *form)
{
    const struct pyval *group = pyval_get(json, STR("group")), *value = pyval_get(json, STR("value"));
    const struct pyval *type = pyval_get(json, STR("type"));

    if (json->kind == PY_NONE) {
        form->value = reader->head->none;
        return true;
    }
    if (!group && !value)
        return read_tensor_form(reader, json, form);
    if (!group && !pyval_str(type).len)
        return false;
    bool is_peer = !group && str_equal(pyval_str(type), STR("rank"));
    const struct pymember members[] = {{STR("type"), group ? pyval_from_str(STR("torch.ProcessGroup")) : *type},
                                       {group ? STR("group_ranks") : STR("value"), group ? *group : *value}};

    forms_read_leaf(&reader->forms,
                    (struct leaf_source){&(struct pyval){PY_DICT, 2, .members = members}, .names_a_peer = is_peer},
                    &form->value);
    return true;
}

static bool read_tables(struct head_reader *reader)
{
    struct recording_head *head = reader->head;
    const struct pyval *places = list_at(reader, "places"), *forms = places ? list_at(reader, "forms") : NULL;

    if (!forms || !(head->callees = list_at(reader, "callees")))
        return false;
    for (size_t i = 0; i < head->callees->count; i++)
        if (!is_label(&head->callees->items[i]) || !str_contains(pyval_str(&head->callees->items[i]), STR(".")))
            return reject(reader, "callees", i, "a library and a name");
    head->places = ARENA_ARRAY(reader->arena, struct place, head->place_count = places->count);
    for (size_t i = 0; i < places->count; i++)
        if (!read_place(reader->arena, &places->items[i], &head->places[i]))
            return reject(reader, "places", i, "[key, position, name, item]");
    forms_read_leaf(&reader->forms, (struct leaf_source){0}, &head->none);
    head->forms = ARENA_ARRAY(reader->arena, struct described_form, head->form_count = forms->count);
    for (size_t i = 0; i < forms->count; i++)
        if (!read_form(reader, &forms->items[i], &head->forms[i]))
            return reject(reader, "forms", i, "a tensor's dtype and shape, a group, or a type and a value");
    head->distinct_form_count = (uint32_t)reader->forms.by_signature.count;
    return true;
}

static bool read_stack_tree(const struct head_reader *reader)
{
    const struct pyval *frames = list_at(reader, "frames"), *nodes = frames ? list_at(reader, "stacks") : NULL;

    if (!nodes)
        return false;
    for (size_t i = 0; i < frames->count; i++) {
        const struct pyval *parts = is_list_of(&frames->items[i], 4) ? frames->items[i].items : NULL;

        if (!parts || !is_label(parts) || !is_between(&parts[1], 0, INT32_MAX) || !is_label(&parts[2]) ||
            !is_label(&parts[3]))
            return reject(reader, "frames", i, "[file, line, function, source]");
    }
    for (size_t i = 0; i < nodes->count; i++)
        if (!is_list_of(&nodes->items[i], 2) || !is_between(nodes->items[i].items, -1, (int64_t)i - 1) ||
            !is_between(&nodes->items[i].items[1], 0, (int64_t)frames->count - 1))
            return reject(reader, "stacks", i, "an earlier stack and a frame");
    reader->head->recording.stacks =
        arena_copy(reader->arena, &(struct stack_tree){frames, nodes}, sizeof(struct stack_tree));
    return true;
}

bool recording_head_read(struct recording_head *head, struct arena *arena, const char *path, struct error *err)
{
    struct head_reader reader = {head, arena, path, err, .json.kind = PY_DICT};
    struct recording *recording = &head->recording;
    struct arena scratch = {0};

    reader.json.members = reader.members = ARENA_ARRAY(arena, struct pymember, HEAD_KEYS_MAX);
    forms_init(&reader.forms, arena, &scratch);
    bool ok = pyjson_read_file(path, "a recording", read_member, &reader, err) && read_facts(&reader) &&
              read_texts(&reader, "lacks", &recording->lacks, &recording->lack_count) &&
              read_texts(&reader, "unchecked", &recording->unchecked, &recording->unchecked_count) &&
              read_settings_and_losses(&reader) && read_tables(&reader) && read_stack_tree(&reader);
    forms_fini(&reader.forms);
    arena_free(&scratch);
    return ok;
}

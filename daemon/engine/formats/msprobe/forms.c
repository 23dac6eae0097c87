#include "engine/formats/msprobe/forms.h"

#include <zlib.h>

#include "engine/formats/msprobe/transfers.h"

/* The fields that vary among tensors of one form. The first four are an enum statistic. */
enum field { FIELD_MD5 = STAT_COUNT, FIELD_DATA_NAME, FIELD_DTYPE, FIELD_OTHER };

struct known_form {
    struct form form;
    struct leaf leaf;
};

static const struct str p2p_keys[] = {STR_INIT("class_type"), STR_INIT("op"), STR_INIT("peer"), STR_INIT("tag"),
                                      STR_INIT("group_id")};

void forms_init(struct forms *forms, struct arena *arena, struct arena *scratch)
{
    *forms = (struct forms){.arena = arena};
    map_init(&forms->by_signature, scratch, 0);
}

void forms_fini(struct forms *forms)
{
    buffer_free(&forms->text);
}

static inline unsigned field_of(struct str key)
{
    static const struct str keys[FIELD_OTHER] = {STR_INIT("Max"),  STR_INIT("Min"), STR_INIT("Mean"),
                                                 STR_INIT("Norm"), STR_INIT("md5"), STR_INIT("data_name"),
                                                 STR_INIT("dtype")};

#pragma GCC unroll 7
    for (unsigned field = 0; field < FIELD_OTHER; field++)
        if (key.len == keys[field].len && memcmp(key.data, keys[field].data, keys[field].len) == 0)
            return field;
    return FIELD_OTHER;
}

static bool is_tensor(const struct pyval *json)
{
    return pyval_str(pyval_get(json, STR("dtype"))).len > 0;
}

static inline bool varies(unsigned field, bool tensor)
{
    return field == FIELD_DATA_NAME || (tensor && field <= FIELD_MD5);
}

/* A signature is bytes that are equal exactly when two forms are. */
static inline void sign_text(struct buffer *signature, struct str text)
{
    buffer_add(signature, text);
    buffer_add_char(signature, '\xff'); /* Never part of UTF-8. */
}

static void sign_value(struct buffer *signature, const struct pyval *value)
{
    buffer_add_char(signature, (char)value->kind);
    if (value->kind == PY_STR || value->kind == PY_BIG_INT) {
        sign_text(signature, (struct str){value->text, value->count});
    } else if (value->kind == PY_LIST || value->kind == PY_DICT) {
        buffer_add_bytes(signature, &value->count, sizeof value->count);
        for (size_t i = 0; i < value->count; i++) {
            if (value->kind == PY_DICT)
                sign_text(signature, value->members[i].key);
            sign_value(signature, value->kind == PY_DICT ? &value->members[i].value : &value->items[i]);
        }
    } else if (value->kind != PY_NONE) {
        buffer_add_bytes(signature, &value->integer, sizeof value->integer);
    }
}

static struct str text_of(struct forms *forms, const struct pyval *value)
{
    forms->text.len = 0;
    pyval_add_text(&forms->text, value);
    return arena_str(forms->arena, buffer_str(&forms->text));
}

static struct str checksum_of(struct forms *forms, const struct pyval *value)
{
    forms->text.len = 0;
    if (value)
        pyval_add_text(&forms->text, value);
    return arena_printf(forms->arena, "%08lx", crc32_z(0, (const Bytef *)forms->text.data, forms->text.len));
}

static struct str class_of(const struct pyval *value)
{
    static const struct str classes[] = {
        [PY_NONE] = STR_INIT("<class 'NoneType'>"), [PY_BOOL] = STR_INIT("<class 'bool'>"),
        [PY_INT] = STR_INIT("<class 'int'>"),       [PY_BIG_INT] = STR_INIT("<class 'int'>"),
        [PY_FLOAT] = STR_INIT("<class 'float'>"),   [PY_STR] = STR_INIT("<class 'str'>"),
        [PY_LIST] = STR_INIT("<class 'list'>"),     [PY_DICT] = STR_INIT("<class 'dict'>"),
    };

    return classes[value ? value->kind : PY_NONE];
}

static struct scalar read_scalar(struct forms *forms, const struct pyval *json)
{
    struct value parsed;

    leaf_set_statistic(&parsed, STAT_MAX, json);
    if (json->kind == PY_STR)
        return (struct scalar){SCALAR_TEXT, NAN, .text = arena_str(forms->arena, pyval_str(json))};
    bool fits = json->kind == PY_INT || json->kind == PY_BOOL;
    return (struct scalar){parsed.stat_kinds[STAT_MAX], parsed.stats[STAT_MAX],
                           json->kind == PY_NONE ? STR("") : text_of(forms, json), fits ? json->integer : 0, fits};
}

static struct shape read_shape(struct arena *arena, const struct pyval *json)
{
    if (!json || json->kind != PY_LIST)
        return (struct shape){0};
    uint64_t *sizes = ARENA_ARRAY(arena, uint64_t, json->count);

    for (size_t i = 0; i < json->count; i++) {
        if (json->items[i].kind != PY_INT || json->items[i].integer < 0)
            return (struct shape){0};
        sizes[i] = (uint64_t)json->items[i].integer;
    }
    return (struct shape){sizes, json->count, true};
}

static void describe_non_tensor(struct forms *forms, struct known_form *known, bool names_a_peer)
{
    struct form *form = &known->form;
    const struct pyval *fields = &known->leaf.fields, *value = pyval_get(fields, STR("value"));
    struct str own_checksum = pyval_str(pyval_get(fields, STR("md5")));

    if (value)
        form->scalar = read_scalar(forms, value);
    else /* A memory format shows in tables, but changes no result. */
        form->scalar.text = pyval_str(pyval_get(fields, STR("format")));
    form->group = rank_group_read(forms->arena, pyval_get(fields, STR("group_ranks")));
    struct str text = form->scalar.text;
    form->is_device = str_equal(form->type_label, STR("torch.device")) || str_starts_with(text, STR("cpu")) ||
                      str_starts_with(text, STR("cuda")) || str_starts_with(text, STR("npu"));
    form->dtype_label = form->type_label;
    form->shape_label = STR("[]");
    form->checksum = own_checksum.len ? own_checksum : checksum_of(forms, value);
    if (str_equal(form->type_label, STR("torch.Size"))) {
        form->kind = VALUE_SIZE;
        form->shape_label = text_of(forms, value);
    } else if (str_equal(form->type_label, STR("slice"))) {
        form->kind = VALUE_SLICE;
        form->shape_label =
            value && value->kind == PY_LIST ? arena_printf(forms->arena, "(%u,)", value->count) : STR("()");
    } else if (str_equal(form->type_label, STR("ellipsis"))) {
        form->kind = VALUE_ELLIPSIS;
        known->leaf.stand_in = pyval_copy(forms->arena, value);
    } else if (names_a_peer || str_equal(form->type_label, STR("torch.ProcessGroup"))) {
        form->kind = names_a_peer ? VALUE_PEER : VALUE_GROUP;
        form->checksum = text_of(forms, names_a_peer ? value : pyval_get(fields, STR("group_ranks")));
        known->leaf.stand_in = pyval_from_str(form->checksum);
        if (!names_a_peer)
            form->scalar = (struct scalar){SCALAR_OTHER, NAN, .text = form->checksum};
    } else {
        form->kind = VALUE_SCALAR;
        form->dtype_label = class_of(value);
        known->leaf.stand_in = pyval_copy(forms->arena, value);
    }
}

/* A DTensor's, such as [{"Shard": {"dim": 1}}, {"Partial": {"reduce_op": "sum"}}]. */
static struct placements read_placements(struct arena *arena, const struct pyval *list)
{
    size_t count = list && list->kind == PY_LIST ? list->count : 0;
    struct placement *on_axes = count ? ARENA_ARRAY(arena, struct placement, count) : NULL;

    for (size_t i = 0; i < count; i++) {
        const struct pyval *dim = pyval_get(pyval_get(&list->items[i], STR("Shard")), STR("dim"));

        if (dim && dim->kind == PY_INT && dim->integer >= 0 && dim->integer <= UINT8_MAX)
            on_axes[i] = (struct placement){PLACEMENT_SLICED, (uint8_t)dim->integer};
        else if (pyval_get(&list->items[i], STR("Partial")))
            on_axes[i].kind = PLACEMENT_PARTIAL;
        else if (!pyval_get(&list->items[i], STR("Replicate")))
            on_axes[i].kind = PLACEMENT_UNKNOWN;
    }
    return (struct placements){on_axes, count};
}

static void describe_leaf(struct forms *forms, struct known_form *known, struct leaf_source leaf)
{
    struct form *form = &known->form;
    struct pymember *members = ARENA_ARRAY(forms->arena, struct pymember, leaf.json->count);
    const struct pyval *fields = &known->leaf.fields;
    bool tensor = is_tensor(leaf.json);

    for (size_t i = 0; i < leaf.json->count; i++) {
        const struct pymember *member = &leaf.json->members[i];
        members[i].key = arena_str(forms->arena, member->key);
        if (!varies(field_of(member->key), tensor))
            members[i].value = pyval_copy(forms->arena, &member->value);
    }
    known->leaf.fields = (struct pyval){.kind = PY_DICT, .count = leaf.json->count, .members = members};
    form->type_label = pyval_str(pyval_get(fields, STR("type")));
    known->leaf.has_md5_key = pyval_get(fields, STR("md5")) != NULL;
    const struct pyval *requires_grad = pyval_get(fields, STR("requires_grad"));
    if (requires_grad && requires_grad->kind == PY_BOOL)
        form->requires_grad = requires_grad->integer ? GRAD_TRUE : GRAD_FALSE;
    if (tensor) {
        form->kind = VALUE_TENSOR;
        form->is_torch_tensor = str_equal(form->type_label, STR("torch.Tensor"));
        form->is_pending = str_ends_with(form->type_label, STR(".AsyncCollectiveTensor"));
        form->dtype_label = pyval_str(pyval_get(fields, STR("dtype")));
        form->shape_label = text_of(forms, pyval_get(fields, STR("shape")));
        form->dtype = dtype_named(form->dtype_label);
        form->shape = read_shape(forms->arena, pyval_get(fields, STR("shape")));
        form->count = shape_count(form->shape);
        form->placements = read_placements(forms->arena, pyval_get(fields, STR("placements")));
        form->checksum = STR("00000000");
    } else {
        describe_non_tensor(forms, known, leaf.names_a_peer);
    }
}

static struct known_form *create_form(struct forms *forms, struct leaf_source leaf)
{
    struct known_form *known = ARENA_NEW(forms->arena, struct known_form);

    known->form = (struct form){
        .kind = VALUE_NULL,
        .index = (uint32_t)forms->by_signature.count - 1,
        .dtype_label = STR("None"),
        .shape_label = STR("None"),
        .dtype = DTYPE_UNKNOWN,
        .scalar.number = NAN,
        .batch_role = p2p_role(leaf.p2p),
        .leaf = &known->leaf,
        .checksum = STR("N/A"),
    };
    if (leaf.json)
        describe_leaf(forms, known, leaf);
    if (leaf.p2p) {
        struct pymember *members = ARENA_ARRAY(forms->arena, struct pymember, ARRAY_LEN(p2p_keys));
        for (size_t i = 0; i < ARRAY_LEN(p2p_keys); i++)
            members[i] = (struct pymember){p2p_keys[i], pyval_copy(forms->arena, pyval_get(leaf.p2p, p2p_keys[i]))};
        known->leaf.p2p = (struct pyval){.kind = PY_DICT, .count = ARRAY_LEN(p2p_keys), .members = members};
    }
    return known;
}

/* What varies among the leaves of one form. */
struct own_fields {
    struct pyval stats[STAT_COUNT];
    struct value_details details;
};

static void read_checksum(struct forms *forms, const struct pyval *checksum, struct own_fields *own)
{
    double number;
    bool is_number = pyval_number(checksum, &number);

    if (!is_number && !pyval_str(checksum).len)
        return;
    size_t signed_size = forms->text.len;
    pyval_add_text(&forms->text, checksum);
    own->details.checksum = arena_str(forms->arena, str_skip(buffer_str(&forms->text), signed_size));
    forms->text.len = signed_size;
    for (size_t i = 0; is_number && i < STAT_COUNT; i++)
        if (own->stats[i].kind == PY_NONE)
            own->stats[i] = pyval_from_double(number);
    own->details.checksum_kind =
        is_number || str_starts_with(own->details.checksum, STR("0x")) ? CHECKSUM_XOR : CHECKSUM_CRC;
}

/* Signs what is shared, and takes out what varies. */
static void split_leaf(struct forms *forms, const struct pyval *json, struct own_fields *own)
{
    bool tensor = is_tensor(json);

    for (size_t i = 0; i < json->count; i++) {
        const struct pymember *member = &json->members[i];
        unsigned field = field_of(member->key);

        if (field == FIELD_OTHER)
            sign_text(&forms->text, member->key);
        else
            buffer_add_char(&forms->text, (char)(0xf8 + field)); /* Bytes that start no key. */
        if (!varies(field, tensor))
            sign_value(&forms->text, &member->value);
        else if (field < STAT_COUNT)
            own->stats[field] = member->value;
        else if (field == FIELD_MD5)
            read_checksum(forms, &member->value, own);
        else if (pyval_str(&member->value).len)
            own->details.file = arena_str(forms->arena, pyval_str(&member->value));
    }
}

void forms_read_leaf(struct forms *forms, struct leaf_source leaf, struct value *value)
{
    struct own_fields own = {0};
    bool is_exact = true;

    forms->text.len = 0;
    buffer_add_char(&forms->text, (char)(leaf.names_a_peer | (leaf.p2p != NULL) << 1 | (leaf.json != NULL) << 2));
    for (size_t i = 0; leaf.p2p && i < ARRAY_LEN(p2p_keys); i++) {
        const struct pyval *field = pyval_get(leaf.p2p, p2p_keys[i]);
        sign_value(&forms->text, field ? field : &(struct pyval){.kind = PY_NONE});
    }
    if (leaf.json)
        split_leaf(forms, leaf.json, &own);

    struct map_entry *entry = map_put_copy(&forms->by_signature, buffer_str(&forms->text), NULL);
    if (!entry->pointer)
        entry->pointer = create_form(forms, leaf);
    const struct known_form *known = entry->pointer;
    bool tensor = known->form.kind == VALUE_TENSOR;

    *value = (struct value){.form = &known->form};
    if (own.details.checksum.len || own.details.file.len)
        value->details = arena_copy(forms->arena, &own.details, sizeof own.details);
    for (enum statistic i = 0; i < STAT_COUNT; i++)
        is_exact &= leaf_set_statistic(value, i, tensor ? &own.stats[i] : &known->leaf.stand_in);
    if (!tensor || is_exact)
        return;
    struct scalar *exact = ARENA_ARRAY(forms->arena, struct scalar, STAT_COUNT);
    for (enum statistic i = 0; i < STAT_COUNT; i++)
        exact[i] = read_scalar(forms, &own.stats[i]);
    value_own_details(forms->arena, value)->statistics = exact;
}

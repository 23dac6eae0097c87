/* torch_npu records a tensor's storage format, such as FRACTAL_NZ, as the last argument of _rebuild_npu_tensor or among
 * the flags of _rebuild_tensor_v2. That is only what to convert to after loading: every version saves a copy on the
 * CPU, which is a plain strided tensor.
 */
#include "engine/formats/tensor/pickled.h"

#include "base/scan.h"

enum { KEYS_SEARCHED = 4096 }; /* Megatron has some 800 arguments. */

enum { ID_WORD, ID_CLASS, ID_KEY, ID_DEVICE, ID_ELEMENTS, ID_COUNT };
enum {
    ARG_STORAGE,
    ARG_OFFSET,
    ARG_SIZES,
    ARG_STRIDES,
    ARG_REQUIRES_GRAD,
    ARG_HOOKS,
    ARG_DTYPE,
    ARG_FORMAT = ARG_DTYPE
};

/* A name that ends in a dot stands for all in that package. */
static const struct {
    enum function function;
    const char *names;
} functions[] = {
    {REBUILD_V2, "torch._utils._rebuild_tensor_v2"},
    {REBUILD_V3, "torch._utils._rebuild_tensor_v3"},
    {REBUILD_PARAMETER, "torch._utils._rebuild_parameter torch._utils._rebuild_parameter_with_state"},
    {REBUILD_FROM_TYPE, "torch._tensor._rebuild_from_type_v2 torch._tensor._rebuild_from_type"},
    {REBUILD_NPU, "torch_npu.utils.storage._rebuild_npu_tensor"},
    {NPU_FORMAT, "torch_npu.npu._format.Format"},
    {GETATTR, "builtins.getattr"},
    {ORDERED_DICT, "collections.OrderedDict"},
    {TORCH_SIZE, "torch.Size"},
    {NUMPY_ARRAY, "numpy.core.multiarray._reconstruct numpy._core.multiarray._reconstruct "
                  "numpy.core.numeric._frombuffer numpy._core.numeric._frombuffer"},
    /* What trainers keep beside their tensors. */
    {DATA_CLASS, "builtins.set builtins.frozenset builtins.bytes builtins.bytearray builtins.complex builtins.slice "
                 "builtins.range builtins.xrange builtins.dict builtins.list builtins.int builtins.long builtins.float "
                 "builtins.object collections.defaultdict collections.Counter collections.deque _codecs.encode "
                 "_io.BytesIO argparse.Namespace types.SimpleNamespace typing.Any signal.Signals uuid.UUID datetime. "
                 "pathlib.PosixPath pathlib.WindowsPath pathlib._local.PosixPath numpy.ndarray numpy.dtype "
                 "numpy.core.multiarray.scalar numpy._core.multiarray.scalar torch.device "
                 "torch.serialization._get_layout torch.torch_version.TorchVersion torch.nn.functional. torch.nn.init. "
                 "torch._C._nn. torch.distributed.checkpoint. megatron. mindspeed. transformer_engine.common. "
                 "deepspeed.runtime. omegaconf. sglang.srt."},
};

static const struct pickled *find_item(const struct pickled *holder, struct str key)
{
    bool has_keys = holder && (holder->kind == ITEM_DICT || holder->kind == ITEM_OBJECT);

    for (size_t i = 0; has_keys && i < MIN(holder->contents->count, 2 * KEYS_SEARCHED); i += 2)
        if (holder->contents->items[i].kind == ITEM_STRING && str_equal(holder->contents->items[i].text, key))
            return &holder->contents->items[i + 1];
    return NULL;
}

const struct pickled *pickled_get(const struct pickled *holder, const char *key, enum item_kind kind)
{
    const struct pickled *item = find_item(holder, str_from(key));

    if (!item && holder && holder->kind == ITEM_OBJECT)
        item = find_item(&holder->contents->state, str_from(key));
    return item && (kind == ITEM_UNSET || item->kind == kind) ? item : NULL;
}

static bool name_is(struct str known, struct str module, struct str name)
{
    if (str_ends_with(known, STR(".")))
        return str_starts_with(module, known) || str_equal(module, str_slice(known, 0, known.len - 1));
    return scan_prefix(&known, module) && scan_prefix(&known, STR(".")) && str_equal(known, name);
}

static bool find_function(struct str module, struct str name, enum function last, struct pickled *item)
{
    for (size_t i = 0; i < ARRAY_LEN(functions) && functions[i].function <= last; i++) {
        *item = (struct pickled){ITEM_FUNCTION, .function = functions[i].function};
        for (struct str names = str_from(functions[i].names); names.len;)
            if (name_is(scan_word(&names), module, name))
                return true;
    }
    return false;
}

bool pickle_find_global(struct str module, struct str name, enum pickle_kind kind, struct pickled *item)
{
    *item = (struct pickled){ITEM_STORAGE_CLASS, .dtype = DTYPE_UINT8};
    if (name_is(STR("torch.storage.UntypedStorage"), module, name))
        return true;
    for (enum dtype dtype = 0; dtype < STORED_DTYPE_COUNT && str_equal(module, STR("torch")); dtype++) {
        bool is_storage = dtypes[dtype].storage && str_equal(name, str_from(dtypes[dtype].storage));

        *item = (struct pickled){is_storage ? ITEM_STORAGE_CLASS : ITEM_DTYPE, .dtype = dtype};
        if (is_storage || str_equal(name, str_from(dtypes[dtype].name)))
            return true;
    }
    return find_function(str_equal(module, STR("__builtin__")) ? STR("builtins") : module, name,
                         kind == PICKLE_OF_TENSOR ? GETATTR : DATA_CLASS, item);
}

bool pickle_make_storage(struct pickled *id, struct error *err)
{
    if (id->kind != ITEM_TUPLE || id->count != ID_COUNT || id->members[ID_WORD].kind != ITEM_STRING ||
        !str_equal(id->members[ID_WORD].text, STR("storage")) || id->members[ID_CLASS].kind != ITEM_STORAGE_CLASS ||
        id->members[ID_KEY].kind != ITEM_STRING || !pickled_is_natural(&id->members[ID_ELEMENTS]))
        return error_set(err, "describes its storage wrongly");
    id->kind = ITEM_STORAGE;
    return true;
}

static size_t flags_position(enum function function)
{
    return function == REBUILD_V2 ? ARG_HOOKS + 1 : ARG_DTYPE + 1;
}

static bool make_tensor(enum function function, struct pickled arguments, struct pickled *result, struct error *err)
{
    const struct pickled *given = arguments.members;
    size_t required = flags_position(function);

    if (arguments.count < required || arguments.count > required + 1 || given[ARG_STORAGE].kind != ITEM_STORAGE ||
        (function == REBUILD_V3 && given[ARG_DTYPE].kind != ITEM_DTYPE) ||
        (function == REBUILD_NPU && (arguments.count > required || given[ARG_FORMAT].kind != ITEM_INTEGER)))
        return error_set(err, "gives its tensor the wrong arguments");
    if (!pickled_is_natural(&given[ARG_OFFSET]) || !pickled_is_extents(&given[ARG_SIZES]) ||
        !pickled_is_extents(&given[ARG_STRIDES]) || given[ARG_SIZES].count != given[ARG_STRIDES].count)
        return error_set(err, "gives its tensor an impossible offset, shape or strides");
    if (given[ARG_SIZES].count > TENSOR_DIMS_MAX)
        return error_set(err, "gives its tensor more than the limit of %d dimensions", TENSOR_DIMS_MAX);
    *result = (struct pickled){ITEM_TENSOR, function, .members = given, .count = arguments.count};
    return true;
}

/* Python pickles a member of an enum as Format(29), but early releases of 3.11 as getattr(Format, "FRACTAL_NZ"). */
static bool is_npu_format(enum function function, struct pickled arguments)
{
    const struct pickled *given = arguments.members;

    if (function == NPU_FORMAT)
        return arguments.count == 1 && given[0].kind == ITEM_INTEGER;
    return function == GETATTR && arguments.count == 2 && given[0].kind == ITEM_FUNCTION &&
           given[0].function == NPU_FORMAT && given[1].kind == ITEM_STRING;
}

bool pickle_call(struct pickled callee, struct pickled arguments, struct pickled *result, struct error *err)
{
    if (callee.kind == ITEM_FUNCTION && callee.function == REBUILD_FROM_TYPE && arguments.kind == ITEM_TUPLE &&
        arguments.count == 4) {
        callee = arguments.members[0];
        arguments = arguments.members[2];
    }
    *result = (struct pickled){.kind = ITEM_UNSET};
    if (callee.kind == ITEM_FUNCTION && arguments.kind == ITEM_TUPLE) {
        enum function function = callee.function;
        const struct pickled *first = arguments.count ? arguments.members : result;

        if (function == REBUILD_V2 || function == REBUILD_V3 || function == REBUILD_NPU)
            return make_tensor(function, arguments, result, err);
        if ((function == REBUILD_PARAMETER && first->kind == ITEM_TENSOR) ||
            (function == TORCH_SIZE && first->kind == ITEM_TUPLE))
            *result = *first;
        else if (is_npu_format(function, arguments))
            result->kind = ITEM_INTEGER;
        else if (function == ORDERED_DICT && arguments.count == 0)
            result->kind = ITEM_DICT;
        else if (function > TORCH_SIZE)
            *result = (struct pickled){ITEM_OBJECT, .function = function};
        else if (function == GETATTR && first->kind == ITEM_FUNCTION && first->function == DATA_CLASS)
            result->kind = ITEM_OTHER;
    }
    return result->kind != ITEM_UNSET || error_set(err, "asks for a call that does not rebuild a tensor");
}

static bool has_flag(const struct pickled *tensor, const char *name)
{
    size_t at = flags_position(tensor->function);
    const struct pickled *flag = at < tensor->count ? pickled_get(&tensor->members[at], name, ITEM_INTEGER) : NULL;

    return flag && flag->integer;
}

void pickled_describe(const struct pickled *result, struct tensor *tensor, struct storage *storage, struct str *key)
{
    const struct pickled *given = result->members, *id = given[ARG_STORAGE].members;

    tensor->dtype = result->function == REBUILD_V3 ? given[ARG_DTYPE].dtype : id[ID_CLASS].dtype;
    tensor->dims = (unsigned)given[ARG_SIZES].count;
    for (unsigned i = 0; i < tensor->dims; i++) {
        tensor->sizes[i] = (uint64_t)given[ARG_SIZES].members[i].integer;
        tensor->strides[i] = (uint64_t)given[ARG_STRIDES].members[i].integer;
    }
    tensor->conjugated = has_flag(result, "conj");
    tensor->negated = has_flag(result, "neg");
    *storage = (struct storage){.offset = (uint64_t)given[ARG_OFFSET].integer};
    if (__builtin_mul_overflow(id[ID_ELEMENTS].integer, dtypes[id[ID_CLASS].dtype].size, &storage->size))
        storage->size = UINT64_MAX;
    *key = id[ID_KEY].text;
}

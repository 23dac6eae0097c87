/* A data-only interpreter for the pickle in a .pt file.
 *
 * A global is only a tag that is looked up in the tables here: nothing is imported, called or executed.
 * Values are immutable and never walked in depth, and each opcode costs a bounded amount of memory.
 *
 * torch_npu records a tensor's storage format, such as FRACTAL_NZ, as the last argument of _rebuild_npu_tensor or among
 * the flags of _rebuild_tensor_v2. That is only what to convert to after loading: every version saves a copy on the
 * CPU, which is a plain strided tensor.
 */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/arena.h"
#include "base/bytes.h"
#include "engine/formats/tensor/readers.h"

enum { STACK_MAX = 4096, MEMO_MAX = 16384 };

enum item_kind {
    ITEM_UNSET, /* A hole in the memo. */
    ITEM_OTHER, /* None, a float, a tensor's class: what no tensor depends on. */
    ITEM_MARK,
    ITEM_INTEGER, /* Booleans too. */
    ITEM_STRING,
    ITEM_TUPLE,
    ITEM_LIST,
    ITEM_DICT,
    ITEM_FUNCTION,
    ITEM_DTYPE,
    ITEM_STORAGE_CLASS,
    ITEM_STORAGE, /* Its members are the checked persistent id. */
    ITEM_TENSOR,  /* Its members are the checked arguments of its function. */
};

enum function {
    REBUILD_V2,
    REBUILD_V3,
    REBUILD_NPU,
    REBUILD_PARAMETER,
    REBUILD_FROM_TYPE,
    ORDERED_DICT,
    NPU_FORMAT,
    GETATTR
};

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

struct pickled {
    enum item_kind kind;
    enum function function; /* ITEM_FUNCTION, ITEM_TENSOR. */
    enum dtype dtype;       /* ITEM_DTYPE, ITEM_STORAGE_CLASS. */
    bool conj, neg;         /* ITEM_DICT: the only keys that matter. */
    union {
        int64_t integer;
        struct str text;
        struct {
            const struct pickled *members;
            size_t count;
        };
    };
};

struct unpickler {
    struct str rest;
    VECTOR(struct pickled) stack, memo;
    struct arena arena;
    struct error *err;
};

static const struct {
    struct str name;
    struct pickled item;
} globals[] = {
    {STR_INIT("torch._utils\n_rebuild_tensor_v2"), {ITEM_FUNCTION, .function = REBUILD_V2}},
    {STR_INIT("torch._utils\n_rebuild_tensor_v3"), {ITEM_FUNCTION, .function = REBUILD_V3}},
    {STR_INIT("torch._utils\n_rebuild_parameter"), {ITEM_FUNCTION, .function = REBUILD_PARAMETER}},
    {STR_INIT("torch._utils\n_rebuild_parameter_with_state"), {ITEM_FUNCTION, .function = REBUILD_PARAMETER}},
    {STR_INIT("torch._tensor\n_rebuild_from_type_v2"), {ITEM_FUNCTION, .function = REBUILD_FROM_TYPE}},
    {STR_INIT("torch._tensor\n_rebuild_from_type"), {ITEM_FUNCTION, .function = REBUILD_FROM_TYPE}},
    {STR_INIT("torch_npu.utils.storage\n_rebuild_npu_tensor"), {ITEM_FUNCTION, .function = REBUILD_NPU}},
    {STR_INIT("torch_npu.npu._format\nFormat"), {ITEM_FUNCTION, .function = NPU_FORMAT}},
    {STR_INIT("__builtin__\ngetattr"), {ITEM_FUNCTION, .function = GETATTR}},
    {STR_INIT("collections\nOrderedDict"), {ITEM_FUNCTION, .function = ORDERED_DICT}},
    {STR_INIT("torch.storage\nUntypedStorage"), {ITEM_STORAGE_CLASS, .dtype = DTYPE_UINT8}},
};

static bool malformed(struct unpickler *machine, const char *what)
{
    error_set(machine->err, "%s", what);
    return false;
}

static bool take_bytes(struct unpickler *machine, size_t size, struct str *bytes)
{
    if (size > machine->rest.len)
        return malformed(machine, "is cut off");
    *bytes = str_slice(machine->rest, 0, size);
    machine->rest = str_skip(machine->rest, size);
    return true;
}

static bool take_line(struct unpickler *machine, struct str *line)
{
    struct str newline;

    return take_bytes(machine, str_find(machine->rest, STR("\n")), line) && take_bytes(machine, 1, &newline);
}

static bool push(struct unpickler *machine, struct pickled item)
{
    if (machine->stack.count == STACK_MAX)
        return error_set(machine->err, "holds too many values for one tensor: the limit is %d", STACK_MAX);
    VECTOR_PUSH(machine->stack, item);
    return true;
}

/* The top `count` items, which stay valid until the next push; NULL if there are fewer. */
static struct pickled *peek(struct unpickler *machine, size_t count)
{
    if (count <= machine->stack.count)
        return machine->stack.items + machine->stack.count - count;
    malformed(machine, "takes more values than it gave");
    return NULL;
}

/* Removes the last mark, and gives the number of items that were above it. */
static bool take_mark(struct unpickler *machine, size_t *count)
{
    for (*count = 0; *count < machine->stack.count; ++*count) {
        struct pickled *item = &machine->stack.items[machine->stack.count - 1 - *count];
        if (item->kind == ITEM_MARK) {
            memmove(item, item + 1, *count * sizeof *item);
            machine->stack.count--;
            return true;
        }
    }
    return malformed(machine, "lacks a mark");
}

static bool push_integer(struct unpickler *machine, struct str bytes, bool is_signed)
{
    if (bytes.len > sizeof(uint64_t))
        return push(machine, (struct pickled){.kind = ITEM_OTHER});
    uint64_t number = little_endian(bytes.data, bytes.len);

    if (is_signed && bytes.len > 0 && bytes.len < sizeof number && number >> (8 * bytes.len - 1))
        number |= UINT64_MAX << 8 * bytes.len;
    return push(machine, (struct pickled){ITEM_INTEGER, .integer = (int64_t)number});
}

/* A subclass of Tensor is named as the second argument of _rebuild_from_type_v2, and only there. */
static bool expects_tensor_class(const struct unpickler *machine)
{
    if (machine->stack.count < 3)
        return false;
    const struct pickled *top = machine->stack.items + machine->stack.count - 3;
    return top[0].kind == ITEM_FUNCTION && top[0].function == REBUILD_FROM_TYPE && top[1].kind == ITEM_MARK;
}

static bool push_global(struct unpickler *machine)
{
    struct str module, name;

    if (!take_line(machine, &module) || !take_line(machine, &name))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(globals); i++)
        if (str_equal(globals[i].name, (struct str){module.data, module.len + 1 + name.len}))
            return push(machine, globals[i].item);
    for (enum dtype dtype = 0; dtype < STORED_DTYPE_COUNT && str_equal(module, STR("torch")); dtype++) {
        if (str_equal(name, str_from(dtypes[dtype].name)))
            return push(machine, (struct pickled){ITEM_DTYPE, .dtype = dtype});
        if (dtypes[dtype].storage && str_equal(name, str_from(dtypes[dtype].storage)))
            return push(machine, (struct pickled){ITEM_STORAGE_CLASS, .dtype = dtype});
    }
    if (expects_tensor_class(machine))
        return push(machine, (struct pickled){.kind = ITEM_OTHER});
    return error_set(machine->err, "names %.*s.%.*s, which is no part of a dense tensor of a supported dtype",
                     STR_ARG(module), STR_ARG(name));
}

static bool make_tuple(struct unpickler *machine, size_t count)
{
    struct pickled tuple = {ITEM_TUPLE, .count = count};

    if (count) {
        const struct pickled *top = peek(machine, count);
        if (!top)
            return false;
        tuple.members = arena_copy(&machine->arena, top, count * sizeof *top);
        machine->stack.count -= count;
    }
    return push(machine, tuple);
}

/* Moves the top `count` items into the list or dict below them. */
static bool fill(struct unpickler *machine, enum item_kind kind, size_t count)
{
    struct pickled *container = peek(machine, count + 1);

    if (!container)
        return false;
    if (container->kind != kind || (kind == ITEM_DICT && count % 2))
        return malformed(machine, "adds values to something that cannot hold them");
    for (size_t i = 1; kind == ITEM_DICT && i < count; i += 2) {
        const struct pickled *key = container + i, *value = key + 1;
        bool is_set = key->kind == ITEM_STRING && value->kind == ITEM_INTEGER && value->integer;
        container->conj |= is_set && str_equal(key->text, STR("conj"));
        container->neg |= is_set && str_equal(key->text, STR("neg"));
    }
    machine->stack.count -= count;
    return true;
}

static bool remember(struct unpickler *machine, uint64_t index)
{
    const struct pickled *top = peek(machine, 1);

    if (!top)
        return false;
    if (index >= MEMO_MAX)
        return error_set(machine->err, "remembers too many values for one tensor: the limit is %d", MEMO_MAX);
    while (machine->memo.count <= index)
        VECTOR_PUSH(machine->memo, (struct pickled){.kind = ITEM_UNSET});
    machine->memo.items[index] = *top;
    return true;
}

static bool recall(struct unpickler *machine, uint64_t index)
{
    if (index >= machine->memo.count || machine->memo.items[index].kind == ITEM_UNSET)
        return malformed(machine, "refers to a value that it never gave");
    return push(machine, machine->memo.items[index]);
}

static bool is_natural(const struct pickled *item)
{
    return item->kind == ITEM_INTEGER && item->integer >= 0;
}

static bool make_storage(struct unpickler *machine)
{
    struct pickled *id = peek(machine, 1);

    if (!id)
        return false;
    if (id->kind != ITEM_TUPLE || id->count != ID_COUNT || id->members[ID_WORD].kind != ITEM_STRING ||
        !str_equal(id->members[ID_WORD].text, STR("storage")) || id->members[ID_CLASS].kind != ITEM_STORAGE_CLASS ||
        id->members[ID_KEY].kind != ITEM_STRING || !is_natural(&id->members[ID_ELEMENTS]))
        return malformed(machine, "describes its storage wrongly");
    id->kind = ITEM_STORAGE;
    return true;
}

static bool is_extents(const struct pickled *item)
{
    bool ok = item->kind == ITEM_TUPLE;

    for (size_t i = 0; ok && i < item->count; i++)
        ok = is_natural(&item->members[i]);
    return ok;
}

static size_t flags_position(enum function function)
{
    return function == REBUILD_V2 ? ARG_HOOKS + 1 : ARG_DTYPE + 1;
}

static bool make_tensor(struct unpickler *machine, enum function function, struct pickled arguments)
{
    const struct pickled *given = arguments.members;
    size_t required = flags_position(function);

    if (arguments.count < required || arguments.count > required + 1 || given[ARG_STORAGE].kind != ITEM_STORAGE ||
        (function == REBUILD_V3 && given[ARG_DTYPE].kind != ITEM_DTYPE) ||
        (function == REBUILD_NPU && (arguments.count > required || given[ARG_FORMAT].kind != ITEM_INTEGER)))
        return malformed(machine, "gives its tensor the wrong arguments");
    if (!is_natural(&given[ARG_OFFSET]) || !is_extents(&given[ARG_SIZES]) || !is_extents(&given[ARG_STRIDES]) ||
        given[ARG_SIZES].count != given[ARG_STRIDES].count)
        return malformed(machine, "gives its tensor an impossible offset, shape or strides");
    if (given[ARG_SIZES].count > TENSOR_DIMS_MAX)
        return error_set(machine->err, "gives its tensor more than the limit of %d dimensions", TENSOR_DIMS_MAX);
    arguments.kind = ITEM_TENSOR;
    arguments.function = function;
    return push(machine, arguments);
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

static bool reduce(struct unpickler *machine)
{
    const struct pickled *top = peek(machine, 2);

    if (!top)
        return false;
    struct pickled callee = top[0], arguments = top[1];
    machine->stack.count -= 2;
    if (callee.kind == ITEM_FUNCTION && callee.function == REBUILD_FROM_TYPE && arguments.kind == ITEM_TUPLE &&
        arguments.count == 4) {
        callee = arguments.members[0];
        arguments = arguments.members[2];
    }
    if (callee.kind == ITEM_FUNCTION && arguments.kind == ITEM_TUPLE) {
        if (callee.function == REBUILD_V2 || callee.function == REBUILD_V3 || callee.function == REBUILD_NPU)
            return make_tensor(machine, callee.function, arguments);
        if (callee.function == REBUILD_PARAMETER && arguments.count && arguments.members[0].kind == ITEM_TENSOR)
            return push(machine, arguments.members[0]);
        if (is_npu_format(callee.function, arguments))
            return push(machine, (struct pickled){.kind = ITEM_INTEGER});
        if (callee.function == ORDERED_DICT && arguments.count == 0)
            return push(machine, (struct pickled){.kind = ITEM_DICT});
    }
    return malformed(machine, "asks for a call that does not rebuild a tensor");
}

static bool run_opcode(struct unpickler *machine, uint8_t opcode)
{
    static const uint8_t operand_sizes[UINT8_MAX + 1] = {
        [0x80] = 1, ['X'] = 4, ['K'] = 1, ['M'] = 2, ['J'] = 4, [0x8a] = 1,
        ['G'] = 8,  ['q'] = 1, ['r'] = 4, ['h'] = 1, ['j'] = 4,
    };
    struct str bytes;
    size_t count;

    if (!take_bytes(machine, operand_sizes[opcode], &bytes))
        return false;
    uint64_t number = little_endian(bytes.data, bytes.len);
    switch (opcode) {
    case 0x80: /* PROTO */
        return true;
    case 'c': /* GLOBAL */
        return push_global(machine);
    case '(': /* MARK */
        return push(machine, (struct pickled){.kind = ITEM_MARK});
    case 'X': /* BINUNICODE */
        return take_bytes(machine, number, &bytes) && push(machine, (struct pickled){ITEM_STRING, .text = bytes});
    case 'K': /* BININT1 */
    case 'M': /* BININT2 */
    case 'J': /* BININT */
        return push_integer(machine, bytes, opcode == 'J');
    case 0x8a: /* LONG1 */
        return take_bytes(machine, number, &bytes) && push_integer(machine, bytes, true);
    case 'G': /* BINFLOAT */
    case 'N': /* NONE */
        return push(machine, (struct pickled){.kind = ITEM_OTHER});
    case 0x88: /* NEWTRUE */
    case 0x89: /* NEWFALSE */
        return push(machine, (struct pickled){ITEM_INTEGER, .integer = opcode == 0x88});
    case ')': /* EMPTY_TUPLE */
        return make_tuple(machine, 0);
    case 0x85: /* TUPLE1 */
    case 0x86: /* TUPLE2 */
    case 0x87: /* TUPLE3 */
        return make_tuple(machine, opcode - 0x84);
    case 't': /* TUPLE */
        return take_mark(machine, &count) && make_tuple(machine, count);
    case '}': /* EMPTY_DICT */
        return push(machine, (struct pickled){.kind = ITEM_DICT});
    case 's': /* SETITEM */
        return fill(machine, ITEM_DICT, 2);
    case 'u': /* SETITEMS */
        return take_mark(machine, &count) && fill(machine, ITEM_DICT, count);
    case ']': /* EMPTY_LIST */
        return push(machine, (struct pickled){.kind = ITEM_LIST});
    case 'a': /* APPEND */
        return fill(machine, ITEM_LIST, 1);
    case 'e': /* APPENDS */
        return take_mark(machine, &count) && fill(machine, ITEM_LIST, count);
    case 'q': /* BINPUT */
    case 'r': /* LONG_BINPUT */
        return remember(machine, number);
    case 'h': /* BINGET */
    case 'j': /* LONG_BINGET */
        return recall(machine, number);
    case 'Q': /* BINPERSID */
        return make_storage(machine);
    case 'R': /* REDUCE */
        return reduce(machine);
    default:
        return error_set(machine->err, "has the opcode 0x%02x, which no saved tensor needs", (unsigned)opcode);
    }
}

/* The result of the STOP opcode, or NULL. */
static const struct pickled *run(struct unpickler *machine)
{
    for (struct str opcode; take_bytes(machine, 1, &opcode);) {
        if (opcode.data[0] == '.')
            return peek(machine, 1);
        if (!run_opcode(machine, (uint8_t)opcode.data[0]))
            break;
    }
    return NULL;
}

static void describe(const struct pickled *result, struct tensor *tensor, struct storage *storage, struct str *key)
{
    const struct pickled *given = result->members, *id = given[ARG_STORAGE].members;
    size_t flags = flags_position(result->function);

    tensor->dtype = result->function == REBUILD_V3 ? given[ARG_DTYPE].dtype : id[ID_CLASS].dtype;
    tensor->dims = (unsigned)given[ARG_SIZES].count;
    for (unsigned i = 0; i < tensor->dims; i++) {
        tensor->sizes[i] = (uint64_t)given[ARG_SIZES].members[i].integer;
        tensor->strides[i] = (uint64_t)given[ARG_STRIDES].members[i].integer;
    }
    tensor->conjugated = flags < result->count && given[flags].conj;
    tensor->negated = flags < result->count && given[flags].neg;
    *storage = (struct storage){.offset = (uint64_t)given[ARG_OFFSET].integer};
    if (__builtin_mul_overflow(id[ID_ELEMENTS].integer, dtypes[id[ID_CLASS].dtype].size, &storage->size))
        storage->size = UINT64_MAX;
    *key = id[ID_KEY].text;
}

bool pickle_read(struct str pickle, struct tensor *tensor, struct storage *storage, struct str *key, struct error *err)
{
    struct unpickler machine = {.rest = pickle, .err = err};
    const struct pickled *result = run(&machine);
    bool ok = result && (result->kind == ITEM_TENSOR || malformed(&machine, "holds something other than one tensor"));

    if (ok)
        describe(result, tensor, storage, key);
    free(machine.stack.items);
    free(machine.memo.items);
    arena_free(&machine.arena);
    return ok || error_prefix(err, "its pickle, at byte %zu", pickle.len - machine.rest.len);
}

#include "engine/formats/tensor/pickle.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/bytes.h"

static const struct {
    const char *subject;
    size_t stack, memo, kept;
} limits[] = {
    [PICKLE_OF_TENSOR] = {"one tensor", 4096, 16384, 1 << 20},
    [PICKLE_OF_CHECKPOINT] = {"a checkpoint", 1 << 20, 1 << 24, 1 << 25},
};

struct unpickler {
    enum pickle_kind kind;
    struct str rest;
    size_t size, kept; /* Of the pickle; and the values in the arena. */
    VECTOR(struct pickled) stack, memo;
    struct arena *arena;
    struct error *err;
};

static bool malformed(struct unpickler *machine, const char *what)
{
    error_set(machine->err, "%s", what);
    return false;
}

static bool too_many(struct unpickler *machine, const char *verb, size_t limit)
{
    error_set(machine->err, "%s too many values for %s: the limit is %zu", verb, limits[machine->kind].subject, limit);
    return false;
}

static bool keep(struct unpickler *machine, size_t count)
{
    machine->kept += count;
    return machine->kept <= limits[machine->kind].kept || too_many(machine, "builds", limits[machine->kind].kept);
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
    if (machine->stack.count == limits[machine->kind].stack)
        return too_many(machine, "holds", machine->stack.count);
    VECTOR_PUSH(machine->stack, item);
    return true;
}

static bool push_empty(struct unpickler *machine, struct pickled item, struct pickled arguments)
{
    item.contents = ARENA_NEW(machine->arena, struct pickled_contents);
    item.contents->arguments = arguments;
    return keep(machine, sizeof *item.contents / sizeof item) && push(machine, item);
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

static bool push_global(struct unpickler *machine, struct str module, struct str name)
{
    struct pickled item;

    if (pickle_find_global(module, name, machine->kind, &item))
        return push(machine, item);
    if (expects_tensor_class(machine))
        return push(machine, (struct pickled){.kind = ITEM_OTHER});
    return error_set(machine->err, "names %.*s.%.*s, which is no part of a dense tensor of a supported dtype%s",
                     STR_ARG(module), STR_ARG(name),
                     machine->kind == PICKLE_OF_TENSOR ? "" : ". drift runs no code, so save only the state dict");
}

static bool push_stacked_global(struct unpickler *machine)
{
    const struct pickled *top = peek(machine, 2);

    if (!top)
        return false;
    if (top[0].kind != ITEM_STRING || top[1].kind != ITEM_STRING)
        return malformed(machine, "names something with what is no text");
    machine->stack.count -= 2;
    return push_global(machine, top[0].text, top[1].text);
}

static bool make_tuple(struct unpickler *machine, size_t count)
{
    struct pickled tuple = {ITEM_TUPLE, .count = count};

    if (count) {
        const struct pickled *top = peek(machine, count);
        if (!top || !keep(machine, count))
            return false;
        tuple.members = arena_copy(machine->arena, top, count * sizeof *top);
        machine->stack.count -= count;
    }
    return push(machine, tuple);
}

static void add_item(struct unpickler *machine, struct pickled_contents *to, struct pickled item)
{
    to->items = arena_make_room(machine->arena, to->items, to->count, &to->capacity, sizeof item);
    to->items[to->count++] = item;
}

/* Moves the top `count` items into the list, dict or object below them. */
static bool fill(struct unpickler *machine, enum item_kind kind, size_t count)
{
    struct pickled *container = peek(machine, count + 1);

    if (!container || !keep(machine, 2 * count))
        return false;
    if ((container->kind != kind && container->kind != ITEM_OBJECT) || (kind == ITEM_DICT && count % 2))
        return malformed(machine, "adds values to something that cannot hold them");
    for (size_t i = 1; i <= count; i++) {
        if (kind == ITEM_LIST && container->kind == ITEM_OBJECT)
            add_item(machine, container->contents, (struct pickled){.kind = ITEM_OTHER});
        add_item(machine, container->contents, container[i]);
    }
    machine->stack.count -= count;
    return true;
}

static bool set_state(struct unpickler *machine)
{
    struct pickled *top = peek(machine, 2);

    if (!top)
        return false;
    if (top->kind != ITEM_DICT && top->kind != ITEM_OBJECT)
        return malformed(machine, "sets the state of something that has none");
    top->contents->state = top[1];
    machine->stack.count--;
    return true;
}

static bool remember(struct unpickler *machine, uint64_t index)
{
    const struct pickled *top = peek(machine, 1);

    if (!top)
        return false;
    /* Python numbers them in order. */
    if (index >= MIN(limits[machine->kind].memo, machine->size + UINT8_MAX))
        return too_many(machine, "remembers", limits[machine->kind].memo);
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

static bool reduce(struct unpickler *machine)
{
    const struct pickled *top = peek(machine, 2);
    struct pickled result;

    if (!top || !pickle_call(top[0], top[1], &result, machine->err))
        return false;
    machine->stack.count -= 2;
    return result.kind == ITEM_DICT || result.kind == ITEM_OBJECT ? push_empty(machine, result, top[1])
                                                                  : push(machine, result);
}

static bool run_opcode(struct unpickler *machine, uint8_t opcode)
{
    static const uint8_t operand_sizes[UINT8_MAX + 1] = {
        [0x80] = 1, [0x95] = 8, ['X'] = 4,  [0x8c] = 1, ['B'] = 4, ['C'] = 1, [0x8e] = 8, [0x96] = 8, ['K'] = 1,
        ['M'] = 2,  ['J'] = 4,  [0x8a] = 1, ['G'] = 8,  ['q'] = 1, ['r'] = 4, ['h'] = 1,  ['j'] = 4,
    };
    const struct pickled none = {.kind = ITEM_UNSET};
    struct str bytes, name;
    size_t count;

    if (!take_bytes(machine, operand_sizes[opcode], &bytes))
        return false;
    uint64_t number = little_endian(bytes.data, bytes.len);
    switch (opcode) {
    case 0x80: /* PROTO */
    case 0x95: /* FRAME */
        return true;
    case 'c': /* GLOBAL */
        return take_line(machine, &bytes) && take_line(machine, &name) && push_global(machine, bytes, name);
    case 0x93: /* STACK_GLOBAL */
        return push_stacked_global(machine);
    case '(': /* MARK */
        return push(machine, (struct pickled){.kind = ITEM_MARK});
    case 'B':  /* BINBYTES */
    case 'C':  /* SHORT_BINBYTES */
    case 0x8e: /* BINBYTES8 */
    case 0x96: /* BYTEARRAY8 */
        return take_bytes(machine, number, &bytes) && push(machine, (struct pickled){.kind = ITEM_OTHER});
    case 'X':  /* BINUNICODE */
    case 0x8c: /* SHORT_BINUNICODE */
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
    case 't':  /* TUPLE */
    case 0x91: /* FROZENSET */
        return take_mark(machine, &count) && make_tuple(machine, count);
    case '}': /* EMPTY_DICT */
        return push_empty(machine, (struct pickled){.kind = ITEM_DICT}, none);
    case 's': /* SETITEM */
        return fill(machine, ITEM_DICT, 2);
    case 'u': /* SETITEMS */
        return take_mark(machine, &count) && fill(machine, ITEM_DICT, count);
    case ']':  /* EMPTY_LIST */
    case 0x8f: /* EMPTY_SET */
        return push_empty(machine, (struct pickled){.kind = ITEM_LIST}, none);
    case 'a': /* APPEND */
        return fill(machine, ITEM_LIST, 1);
    case 'e':  /* APPENDS */
    case 0x90: /* ADDITEMS */
        return take_mark(machine, &count) && fill(machine, ITEM_LIST, count);
    case 'q': /* BINPUT */
    case 'r': /* LONG_BINPUT */
        return remember(machine, number);
    case 0x94: /* MEMOIZE */
        return remember(machine, machine->memo.count);
    case 'h': /* BINGET */
    case 'j': /* LONG_BINGET */
        return recall(machine, number);
    case 'Q': /* BINPERSID */
        return peek(machine, 1) && pickle_make_storage(peek(machine, 1), machine->err);
    case 'R':  /* REDUCE */
    case 0x81: /* NEWOBJ */
        return reduce(machine);
    case 'b': /* BUILD */
        return set_state(machine);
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

/* The key of the value that was being built lies on the stack, below that value's own parts. */
static void name_last_key(const struct unpickler *machine)
{
    for (size_t i = machine->stack.count; machine->kind == PICKLE_OF_CHECKPOINT && i-- > 0;) {
        const struct pickled *item = &machine->stack.items[i];

        if (item->kind == ITEM_STRING && !str_equal(item->text, STR("storage"))) {
            error_prefix(machine->err, "in \"%.*s\"", STR_ARG(str_slice(item->text, 0, MIN(item->text.len, 256))));
            return;
        }
    }
}

const struct pickled *pickle_load(struct arena *arena, struct str pickle, enum pickle_kind kind, struct error *err)
{
    struct unpickler machine = {kind, pickle, pickle.len, .arena = arena, .err = err};
    const struct pickled *top = run(&machine), *result = NULL;

    if (top && (kind != PICKLE_OF_TENSOR || top->kind == ITEM_TENSOR ||
                malformed(&machine, "holds something other than one tensor"))) {
        result = arena_copy(arena, top, sizeof *top);
    } else {
        name_last_key(&machine);
        error_prefix(err, "its pickle, at byte %zu", pickle.len - machine.rest.len);
    }
    free(machine.stack.items);
    free(machine.memo.items);
    return result;
}

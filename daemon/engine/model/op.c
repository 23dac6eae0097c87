#include "engine/model/op_table.h"

#include <assert.h>
#include <ctype.h>
#include <pthread.h>

#include "base/macros.h"
#include "base/map.h"
#include "engine/model/call.h"

enum { KEY_MAX = 96, PATTERNS_MAX = 64 };

const struct op op_unknown = {.names = ""}, op_module = {.names = ""};

struct row_index {
    struct map by_key;
    struct {
        struct str key;
        const struct op *op;
    } patterns[PATTERNS_MAX];
    size_t pattern_count;
};

/* Built at the first lookup, and constant from then on. */
static struct row_index local_index, distributed_index;

static struct str pop_name(const char **names)
{
    struct str name = {*names, strcspn(*names, " ")};

    *names += name.len + ((*names)[name.len] == ' ');
    return name;
}

/* In lower case and without underscores, so that LayerNorm, layer_norm and layer_norm_ are one name. */
static struct str key_of(struct str name, char room[KEY_MAX])
{
    size_t len = 0;

    for (size_t i = str_starts_with(name, STR("npu_")) ? 4 : 0; i < name.len && len < KEY_MAX; i++)
        if (name.data[i] != '_')
            room[len++] = (char)tolower((unsigned char)name.data[i]);
    return (struct str){room, len};
}

/* A star at either end of the pattern stands for any text. */
static bool fits(struct str pattern, struct str text)
{
    bool any_start = pattern.data[0] == '*', any_end = pattern.data[pattern.len - 1] == '*';
    struct str core = str_slice(pattern, any_start, pattern.len - any_end);

    if (any_start)
        return any_end ? str_contains(text, core) : str_ends_with(text, core);
    return any_end ? str_starts_with(text, core) : str_equal(text, core);
}

static void index_rows(struct arena *arena, struct row_index *index, const struct op *rows)
{
    char room[KEY_MAX];

    map_init(&index->by_key, arena, 0);
    for (const struct op *op = rows; op->names; op++) {
        for (const char *names = op->names; *names;) {
            struct str key = arena_str(arena, key_of(pop_name(&names), room));

            if (str_contains(key, STR("*"))) {
                assert(index->pattern_count < PATTERNS_MAX);
                index->patterns[index->pattern_count].key = key;
                index->patterns[index->pattern_count++].op = op;
            } else {
                map_put(&index->by_key, key, NULL)->pointer = (void *)op;
            }
        }
    }
}

static void index_table(void)
{
    static struct arena arena;

    index_rows(&arena, &local_index, op_rows);
    index_rows(&arena, &distributed_index, op_distributed_rows);
}

static const struct op *find_row(const struct row_index *index, struct str word, const struct op *otherwise)
{
    char room[KEY_MAX];
    struct str key = key_of(word, room);
    const struct op *op = map_get(&index->by_key, key);

    for (size_t i = 0; !op && i < index->pattern_count; i++)
        if (fits(index->patterns[i].key, key))
            op = index->patterns[i].op;
    return op ? op : otherwise;
}

/* Python spells an operator in three ways: __sub__, __isub__ in place, and __rsub__ with its operands swapped. */
static void read_spelling(struct callee *callee)
{
    static const struct str operators[] = {
        STR_INIT("add"),     STR_INIT("sub"),    STR_INIT("mul"),    STR_INIT("div"),      STR_INIT("pow"),
        STR_INIT("truediv"), STR_INIT("matmul"), STR_INIT("mod"),    STR_INIT("floordiv"), STR_INIT("and"),
        STR_INIT("or"),      STR_INIT("xor"),    STR_INIT("lshift"), STR_INIT("rshift")};
    struct str word = callee->name;

    callee->is_in_place = str_ends_with(word, STR("_")) && !str_ends_with(word, STR("__"));
    while (str_starts_with(word, STR("_")))
        word = str_skip(word, 1);
    while (str_ends_with(word, STR("_")))
        word.len--;
    if (word.len && (word.data[0] == 'i' || word.data[0] == 'r') &&
        str_is_one_of(str_skip(word, 1), operators, ARRAY_LEN(operators))) {
        *(word.data[0] == 'i' ? &callee->is_in_place : &callee->is_reversed) = true;
        word = str_skip(word, 1);
    }
    callee->word = str_equal(word, STR("truediv")) ? STR("div") : word;
}

void callee_find_op(struct callee *callee)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, index_table);
    read_spelling(callee);
    if (callee->is_module) {
        callee->op = &op_module;
        /* A module is called Quantised for what is somewhere in it. */
        callee->class_op =
            str_contains(callee->name, STR("uant")) ? &op_module : find_row(&local_index, callee->word, &op_module);
        return;
    }
    callee->op = callee->class_op =
        find_row(callee->is_distributed ? &distributed_index : &local_index, callee->word, &op_unknown);
    for (const struct op_list *list = op_lists; list->names; list++)
        for (const char *names = list->names; *names;)
            if (fits(pop_name(&names), callee->label))
                callee->listings |= list->listing;
}

bool value_is_argument(const struct value *value, struct op_argument argument)
{
    const struct place *place = value->place;

    if (!argument.keyword || place->section != SECTION_INPUT)
        return false;
    return place->key == KEY_INPUT_KWARGS ? str_equal(place->name, str_from(argument.keyword))
                                          : (int64_t)place->index == argument.position;
}

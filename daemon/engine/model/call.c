#include "engine/model/call.h"

#include <assert.h>
#include <ctype.h>
#include <pthread.h>

#include "base/macros.h"
#include "base/map.h"

enum { KEY_MAX = 96, PATTERNS_MAX = 64 };

struct row_index {
    struct map by_key;
    struct name_pattern {
        struct str key;
        const struct op *op;
    } patterns[PATTERNS_MAX];
    size_t pattern_count;
};

static const struct role_word {
    struct str word;
    enum callee_role role;
} role_words[] = {
    {STR_INIT("mbed"), CALLEE_EMBEDDING},
    {STR_INIT("output_layer"), CALLEE_OUTPUT_LAYER},
    {STR_INIT("lm_head"), CALLEE_OUTPUT_LAYER},
    {STR_INIT("LMHead"), CALLEE_OUTPUT_LAYER},
    {STR_INIT("Vocab"), CALLEE_OUTPUT_LAYER},
    {STR_INIT("ColumnParallelLinear"), CALLEE_COLUMN_PARALLEL},
    {STR_INIT("RowParallelLinear"), CALLEE_ROW_PARALLEL},
    {STR_INIT("experts"), CALLEE_EXPERT},
    {STR_INIT("8bit"), CALLEE_8_BITS},
    {STR_INIT("FP8Linear"), CALLEE_8_BITS},
    {STR_INIT("QuantLinear"), CALLEE_4_BITS},
    {STR_INIT("4bit"), CALLEE_4_BITS},
    {STR_INIT("Int4"), CALLEE_4_BITS},
};

/* Built at the first lookup, and constant from then on. */
static struct row_index local_index, distributed_index;
static unsigned role_words_by_initial[256]; /* A bit for each word. */
_Static_assert(ARRAY_LEN(role_words) <= 32, "each word has a bit");

static struct str pop_name(const char **names)
{
    struct str name = {*names, strcspn(*names, " ")};

    *names += name.len + ((*names)[name.len] == ' ');
    return name;
}

/* In lower case and without underscores, so that ConvTranspose2d and conv_transposeNd are one name. */
static struct str key_of(struct str name, char room[KEY_MAX])
{
    size_t len = 0;

    for (size_t i = 0; i < name.len && len < KEY_MAX; i++) {
        if (name.data[i] == 'd' && len && isdigit((unsigned char)name.data[i - 1]))
            room[len - 1] = 'n';
        if (name.data[i] != '_')
            room[len++] = (char)tolower((unsigned char)name.data[i]);
    }
    return (struct str){room, len};
}

/* These only tell whose kernel it is, or which variant. */
static struct str without_affixes(struct str word)
{
    static const struct str prefixes[] = {STR_INIT("npu_"), STR_INIT("native_"), STR_INIT("linalg_"),
                                          STR_INIT("special_")};
    static const struct str suffixes[] = {STR_INIT("_ex"), STR_INIT("_ext"), STR_INIT("_forward")};

    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++)
        if (str_starts_with(word, prefixes[i]))
            word = str_skip(word, prefixes[i].len);
    for (size_t i = 0; i < ARRAY_LEN(suffixes); i++)
        if (str_ends_with(word, suffixes[i]))
            word.len -= suffixes[i].len;
    return word;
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

static void index_row(struct row_index *index, const struct op *op)
{
    char room[KEY_MAX];

    for (const char *names = op->names; *names;) {
        struct str key = arena_str(index->by_key.arena, key_of(pop_name(&names), room));

        if (str_contains(key, STR("*"))) {
            assert(index->pattern_count < PATTERNS_MAX);
            index->patterns[index->pattern_count++] = (struct name_pattern){key, op};
        } else {
            assert(!map_find(&index->by_key, key));
            map_put(&index->by_key, key, NULL)->pointer = (void *)op;
        }
    }
}

static void index_table(void)
{
    static struct arena arena;

    map_init(&local_index.by_key, &arena, 0);
    map_init(&distributed_index.by_key, &arena, 0);
    index_row(&local_index, &op_unknown);
    for (const struct op *op = op_rows; op->names; op++)
        index_row(&local_index, op);
    for (const struct op *op = op_distributed_rows; op->names; op++)
        index_row(&distributed_index, op);
    for (size_t i = 0; i < ARRAY_LEN(role_words); i++)
        role_words_by_initial[(unsigned char)role_words[i].word.data[0]] |= BIT(i);
}

static const struct op *find_row(const struct row_index *index, struct str word)
{
    char room[KEY_MAX];
    const struct op *op = map_get(&index->by_key, key_of(word, room));
    struct str key = key_of(without_affixes(word), room);

    op = op ? op : map_get(&index->by_key, key);
    for (size_t i = 0; !op && i < index->pattern_count; i++)
        if (fits(index->patterns[i].key, key))
            op = index->patterns[i].op;
    return op ? op : &op_unknown;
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
    bool is_operator = str_starts_with(callee->name, STR("__")) || str_equal(word, STR("rsub")); /* But not rand. */
    if (is_operator && word.len && (word.data[0] == 'i' || word.data[0] == 'r') &&
        str_is_one_of(str_skip(word, 1), operators, ARRAY_LEN(operators))) {
        *(word.data[0] == 'i' ? &callee->is_in_place : &callee->is_reversed) = true;
        word = str_skip(word, 1);
    }
    callee->word = str_equal(word, STR("truediv")) ? STR("div") : word;
}

static unsigned find_roles(struct str name)
{
    unsigned roles = 0;

    for (; name.len; name = str_skip(name, 1)) {
        for (unsigned words = role_words_by_initial[(unsigned char)name.data[0]]; words; words &= words - 1) {
            const struct role_word *found = &role_words[__builtin_ctz(words)];

            if (name.len > 1 && name.data[1] == found->word.data[1] && str_starts_with(name, found->word))
                roles |= found->role;
        }
    }
    return roles;
}

void callee_find_op(struct callee *callee, const struct callee *namesake)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, index_table);
    read_spelling(callee);
    callee->roles = find_roles(callee->is_module ? str_skip(callee->label, callee->library.len) : callee->name);
    if (namesake) {
        callee->op = namesake->op;
        callee->class_op = namesake->class_op;
        return;
    }
    callee->op = callee->class_op = find_row(callee->is_distributed ? &distributed_index : &local_index, callee->word);
    if (callee->is_module) {
        /* A class that is called Norm, Select or QuantBlock may hold anything. */
        if (!(callee->op->gain || callee->op->traits) || str_contains(callee->name, STR("uant")))
            callee->class_op = &op_module;
        callee->op = &op_module;
        return;
    }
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

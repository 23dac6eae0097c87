/* The op table: its lookups, its gains and the roles of its operands; and the dataflow that builds on it. */
#include "engine/formats/format.h"
#include "engine/infer/dataflow.h"
#include "engine/infer/garbage.h"
#include "engine/model/op_gain.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

static struct arena arena;

/* From a label such as "Tensor.add_". */
static struct callee callee_of(const char *label)
{
    struct str rest = str_from(label);
    struct callee callee = {.label = rest};

    callee.name = str_pop_last(&rest);
    callee.library = str_pop_first(&rest);
    callee.is_module = str_equal(callee.library, STR("Module"));
    callee.is_distributed = str_equal(callee.library, STR("Distributed"));
    callee_find_op(&callee, NULL);
    return callee;
}

static const struct op *row_of(const char *label)
{
    return callee_of(label).op;
}

static void check_names_find_their_row(const char *library, const struct op *op)
{
    for (const char *name = op->names; *name; name += strspn(name, " ")) {
        int len = (int)strcspn(name, " ");
        char *label = (char *)arena_printf(&arena, "%s.%.*s", library, len, name).data;

        for (char *star = label; (star = strchr(star, '*'));)
            *star = 'z';
        if (row_of(label) != op)
            fail_msg("%s finds the row of %s", label, row_of(label)->names);
        name += len;
    }
}

TEST(no_name_is_in_two_rows_or_hidden_by_a_star)
{
    check_names_find_their_row("Torch", &op_unknown);
    for (const struct op *op = op_rows; op->names; op++)
        check_names_find_their_row("Torch", op);
    for (const struct op *op = op_distributed_rows; op->names; op++)
        check_names_find_their_row("Distributed", op);
}

TEST(every_family_of_spellings_finds_one_row)
{
    static const char *const aliases[][2] = {
        {"Torch.add", "Tensor.add_"},
        {"Torch.add", "Tensor.__iadd__"},
        {"Torch.sub", "Tensor.__rsub__"},
        {"Torch.div", "Tensor.__truediv__"},
        {"Torch.softmax", "Aten._softmax"},
        {"Torch.layer_norm", "Aten.native_layer_norm"},
        {"Functional.nll_loss", "Aten.nll_loss2d_forward"},
        {"Functional.scaled_dot_product_attention", "Aten._scaled_dot_product_flash_attention"},
        {"Torch.inverse", "Aten.linalg_inv_ex"},
        {"Torch.sigmoid", "Aten.special_expit"},
        {"Torch.acos", "Tensor.arccos_"},
        {"Torch.asin", "Torch.arcsin"},
        {"Torch.acos", "Primitive.ACos"},
        {"Torch.conv1d", "Functional.conv_transpose3d"},
        {"Torch.matmul", "Primitive.MatMul"},
        {"Torch.mean", "Primitive.ReduceMean"},
        {"Functional.one_hot", "MintFunctional.one_hot_ext"},
        {"Functional.silu", "NPU.npu_silu"},
        {"Functional.dropout", "NPU._npu_dropout"},
        {"Functional.scaled_dot_product_attention", "Custom.flash_attn_varlen_func"},
        {"Distributed.all_gather_into_tensor", "Distributed._all_gather_base"},
    };

    for (size_t i = 0; i < ARRAY_LEN(aliases); i++)
        if (row_of(aliases[i][0]) == &op_unknown || row_of(aliases[i][0]) != row_of(aliases[i][1]))
            fail_msg("%s is not %s", aliases[i][1], aliases[i][0]);
}

TEST(a_name_that_only_resembles_another_gets_none_of_its_gain)
{
    assert_ptr_equal(row_of("Torch.erfinv"), &op_unknown);
    assert_ptr_equal(row_of("Aten.cudnn_batch_norm_backward"), &op_unknown);
    assert_ptr_equal(row_of("NPU.npu_attention_to_ffn"), &op_unknown);
    assert_ptr_equal(row_of("Torch."), &op_unknown);
    assert_true(!row_of("Torch._weight_norm")->gain && !row_of("Torch.resolve_neg")->gain);
    assert_true(!row_of("NPU.npu_quant_matmul")->gain);
    assert_true(!row_of("Torch.gather")->exchange && row_of("Distributed.gather")->exchange == EXCHANGE_GATHER);
}

TEST(a_spelling_tells_in_place_and_reversed)
{
    static const struct {
        const char *label, *word;
        bool is_in_place, is_reversed;
    } cases[] = {
        {"Tensor.sub_", "sub", true, false},
        {"Tensor.__isub__", "sub", true, false},
        {"Tensor.__rsub__", "sub", false, true},
        {"Tensor.__sub__", "sub", false, false},
        {"Torch.rsub", "sub", false, true},
        {"Tensor.__rtruediv__", "div", false, true},
        {"Torch.rand", "rand", false, false},
        {"Tensor.__invert__", "invert", false, false},
        {"Tensor.__rshift__", "rshift", false, false},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct callee callee = callee_of(cases[i].label);

        assert_str(callee.word, cases[i].word);
        assert_true(callee.is_in_place == cases[i].is_in_place && callee.is_reversed == cases[i].is_reversed);
    }
}

TEST(a_class_of_modules_borrows_a_row_only_if_its_name_says_what_it_computes)
{
    assert_ptr_equal(row_of("Module.act.ReLU"), &op_module);
    assert_ptr_equal(callee_of("Module.act.ReLU").class_op, row_of("Functional.relu"));
    assert_ptr_equal(callee_of("Module.norm.LlamaRMSNorm").class_op, row_of("Functional.rms_norm"));
    assert_ptr_equal(callee_of("Module.norm.Norm").class_op, &op_module);
    assert_ptr_equal(callee_of("Module.ffn.FFN").class_op, &op_module);
    assert_ptr_equal(callee_of("Module.fc.QuantLinear").class_op, &op_module);
}

TEST(msprobes_lists_hold_exact_spellings)
{
    assert_int_equal(callee_of("Tensor.to").listings, LISTED_UNJUDGED);
    assert_int_equal(callee_of("Aten._to_copy").listings, 0);
    assert_int_equal(callee_of("Distributed._all_gather_base").listings, LISTED_INPUTS_UNJUDGED);
    assert_int_equal(callee_of("Distributed.all_gather_into_tensor").listings, LISTED_BUFFER);
    assert_int_equal(callee_of("Functional.lstm").listings, LISTED_NONDETERMINISTIC);
    assert_int_equal(callee_of("Torch.fill_").listings, LISTED_NO_ORIGIN);
    assert_int_equal(callee_of("Module.a.to").listings, 0);
}

/* 100 rows of 16, centred on zero, whose extremes are four times the root mean square. */
#define SIZED(size) \
    { \
        1600, 100, 16, .rms = (size), .max = 4 * (size), .min = -4 * (size) \
    }
/* Another shape, with positive elements. */
#define SHAPED(first, last, size) \
    { \
        (first) * (last), first, last, .rms = (size), .max = 2 * (size), .min = (size) / 2.0 \
    }
/* Nearly constant: the deviation is a tenth of the size. */
#define OFFSET \
    { \
        1600, 100, 16, .rms = 10, .mean = 9.9498743710662, .max = 14, .min = 6 \
    }
/* An argument of asin or acos. */
#define WITHIN(low, high, size) \
    { \
        1600, 100, 16, .rms = (size), .max = (high), .min = (low) \
    }

struct gain_case {
    const char *label;
    struct gain_facts facts; /* A scalar of 0 stands for none. */
    struct gain expected;    /* A factor, degree or terms of 0 stands for 1. */
};

static void check_near(const char *label, const char *field, double actual, double expected)
{
    if (!(fabs(actual - expected) <= 1e-9 * expected))
        fail_msg("%s: %s is %g, not %g", label, field, actual, expected);
}

static void check_gains(const struct gain_case *cases, size_t count, bool is_backward)
{
    for (const struct gain_case *c = cases; c < cases + count; c++) {
        struct callee callee = callee_of(c->label);
        struct gain_facts facts = c->facts;

        facts.op = callee.op;
        facts.is_reversed = callee.is_reversed;
        facts.is_backward = is_backward;
        facts.scalar = facts.scalar ? facts.scalar : NAN;
        struct gain gain = op_gain(&facts);
        check_near(c->label, "factor", gain.factor, c->expected.factor ? c->expected.factor : 1);
        check_near(c->label, "degree", gain.degree, c->expected.degree ? c->expected.degree : 1);
        check_near(c->label, "terms", gain.terms, c->expected.terms ? c->expected.terms : 1);
        check_near(c->label, "columns", gain.columns, c->expected.columns);
        check_near(c->label, "drift", gain.drift, c->expected.drift);
        check_near(c->label, "sums_coarsely", gain.sums_coarsely, c->expected.sums_coarsely);
        check_near(c->label, "jumps", gain.jumps, c->expected.jumps);
    }
}

TEST(forward_gains)
{
    static const struct gain_case cases[] = {
        {"Tensor.view", {.x = SIZED(9), .result = SIZED(1)}, {.factor = 1}},
        {"Torch.no_such_op", {.x = SIZED(9), .result = SIZED(1)}, {.factor = 1}},
        {"Torch.sub", {.x = SIZED(3), .y = SIZED(4), .result = SIZED(0.5)}, {.factor = 10}},
        {"Torch.add", {.scalar = -0.5, .x = SIZED(3), .y = SIZED(8), .result = SIZED(1)}, {.factor = 5}},
        {"Torch.mul", {.x = SIZED(3), .y = SHAPED(1, 16, 2), .result = SIZED(2)}, {.factor = 3, .columns = 16}},
        {"Torch.mul", {.x = SIZED(3), .y = SHAPED(1, 1, 2), .result = SIZED(6)}, {.factor = 1}},
        {"Torch.mm", {.x = SIZED(3), .y = SHAPED(16, 5, 2), .result = SIZED(6)}, {4, .terms = 16, .columns = 5}},
        {"Torch.conv1d", {.x = SIZED(3), .y = SHAPED(7, 9, 2), .result = SIZED(6)}, {3, .terms = 9, .columns = 7}},
        {"Torch.div", {.x = SIZED(1), .y = SHAPED(100, 16, 1), .result = SIZED(1)}, {.factor = 1}},
        {"Torch.div", {.x = SHAPED(1, 1, 1), .y = SIZED(1), .result = SIZED(1)}, {.factor = 1600}},
        {"Tensor.__rdiv__", {.x = SIZED(1), .result = SIZED(1)}, {.factor = 1600}},
        {"Torch.reciprocal", {.x = SIZED(1), .result = SIZED(1)}, {.factor = 1600}},
        {"Torch.pow", {.scalar = -3, .x = SIZED(1), .result = SIZED(1)}, {.factor = 3, .degree = 3}},
        {"Torch.square", {.x = SIZED(1), .result = SIZED(1)}, {.factor = 2, .degree = 2}},
        {"Tensor.__rpow__", {.scalar = M_E, .x = SIZED(2), .result = SIZED(1)}, {.factor = 8, .degree = 8}},
        {"Torch.sqrt", {.x = SIZED(9), .result = SIZED(3)}, {.factor = 1}},
        {"Torch.log", {.x = SIZED(1), .result = SIZED(0.125)}, {.factor = 8}},
        {"Torch.sum", {.x = SIZED(3), .result = SHAPED(1, 16, 5)}, {.factor = 6, .terms = 100}},
        {"Torch.cumsum", {.x = SIZED(3), .result = SIZED(2)}, {.factor = 6, .terms = 16}},
        {"Torch.mean", {.x = SIZED(3), .result = SHAPED(1, 16, 0.05)}, {.factor = 6, .terms = 100}},
        {"Distributed.all_reduce", {.x = SIZED(3), .result = SIZED(1)}, {.factor = 3}},
        {"Torch.embedding", {.x = SIZED(3), .result = SIZED(1)}, {.factor = 1}},
        {"Torch.var", {.x = OFFSET, .result = SIZED(1)}, {.factor = 20, .degree = 2}},
        {"Torch.mse_loss", {.x = SIZED(3), .y = SIZED(3), .result = SHAPED(1, 1, 0.25)}, {.factor = 12, .degree = 2}},
        {"Torch.layer_norm", {.x = OFFSET, .y = SHAPED(1, 16, 1), .result = SIZED(1)}, {.factor = 10, .columns = 16}},
        {"Torch.softmax", {.x = SIZED(3), .result = SIZED(0.1)}, {.factor = 6, .degree = 6}},
        {"Torch.softmax",
         {.x = {9, .rms = 1e9, .max = 4, .has_mask_values = true}, .result = SIZED(1)},
         {2, .degree = 2}},
        {"Torch.softmax", {.x = {9, .rms = 1e9, .max = -1e9}, .result = SIZED(1)}, {.factor = 1}},
        {"Torch.exp", {.x = SIZED(3), .result = SIZED(9)}, {.factor = 12, .degree = 12}},
        {"Torch.cross_entropy", {.x = SIZED(3), .result = SHAPED(1, 1, 0.2)}, {.factor = 3}},
        {"Torch.log_softmax", {.x = SIZED(3), .result = SIZED(2)}, {.factor = 3}},
        {"NPU.npu_fusion_attention", {.x = SIZED(3), .y = SIZED(2), .result = SIZED(1)}, {.factor = 12}},
        {"NPU.npu_ffn", {.x = SIZED(3), .result = SIZED(1)}, {.factor = 2}},
        {"Torch.inverse", {.x = SIZED(3), .result = SIZED(1)}, {.factor = 30}},
        {"Torch.sin", {.x = SIZED(50), .result = SIZED(0.5)}, {.factor = 100}},
        {"Torch.acos", {.x = SIZED(0.1), .result = SIZED(1.5)}, {.factor = 1}},
        {"Torch.asin", {.x = WITHIN(-0.96, 0.8, 0.6), .result = SIZED(0.75)}, {.factor = 32.0 / 7}},
        {"Torch.acos", {.x = WITHIN(0.6, 0.96, 0.8), .result = SIZED(2.0 / 3)}, {36.0 / 7, .degree = 2}},
        /* One element at 1 gets the slope at 255/256 and a jump. If all are near 1, their slope counts. */
        {"Torch.acos", {.x = WITHIN(-0.5, 1, 0.6), .result = SIZED(1)}, {11.280535857697126, .jumps = true}},
        {"Torch.acos",
         {.x = WITHIN(0.999, 1, 9999.0 / 10001), .result = SIZED(0.02)},
         {2499.75, .degree = 2499.75, .jumps = true}},
        {"Torch.acos", {.x = WITHIN(1, 1, 1), .result = SIZED(0)}, {.jumps = true}},
        {"Torch.asin", {.x = SIZED(NAN), .result = SIZED(NAN)}, {.factor = 1}},
        {"Torch.tanh", {.x = SIZED(9), .result = SIZED(1)}, {.factor = 3}},
        {"Torch.gelu", {.x = SIZED(6), .result = SIZED(1)}, {.factor = 3}},
        {"Torch.gelu", {.x = SIZED(6), .result = SIZED(0.01)}, {.factor = 6}},
        {"Torch.relu", {.x = SIZED(6), .result = SIZED(1)}, {.factor = 3}},
        {"Torch.round", {.x = SIZED(6), .result = SIZED(6)}, {.jumps = true}},
        {"Torch.topk", {.x = SIZED(6), .result = SIZED(1)}, {.factor = 1}},
    };

    check_gains(cases, ARRAY_LEN(cases), false);
}

/* The gradient shrinks to a sixth on its way through. */
#define SHRINKS .incoming = SIZED(6), .gradient = SIZED(1)
/* The same, but it is summed over 100 rows too. */
#define SHRINKS_TO_ROW .incoming = SIZED(6), .gradient = SHAPED(1, 16, 10)

TEST(backward_gains)
{
    static const struct gain_case cases[] = {
        {"Tensor.expand", {SHRINKS_TO_ROW}, {.terms = 100}},
        {"Torch.add", {SHRINKS}, {.factor = 1}},
        {"Torch.add", {SHRINKS_TO_ROW}, {.factor = 6, .terms = 100}},
        {"Torch.mul", {.x = SIZED(3), .y = SIZED(2), SHRINKS, .operand = OF_X}, {.factor = 12, .columns = 1600}},
        {"Torch.mm", {.x = SIZED(3), .y = SIZED(2), SHRINKS, .operand = OF_X}, {.factor = 48, .terms = 16}},
        {"Torch.mm", {.x = SIZED(3), .y = SIZED(2), SHRINKS, .operand = OF_Y}, {.factor = 72, .terms = 16}},
        {"Torch.mm", {.x = SIZED(3), .y = SIZED(2), SHRINKS, .operand = OF_UNKNOWN}, {.terms = 16}},
        {"Torch.linear", {.x = SIZED(3), .y = SIZED(2), SHRINKS, .operand = OF_OTHER}, {.factor = 6, .terms = 16}},
        {"Aten.convolution_backward",
         {.x = SIZED(3), .y = SHAPED(7, 9, 2), SHRINKS, .operand = OF_X},
         {36, .terms = 9}},
        {"Torch.div", {.y = SHAPED(1, 1, 2), .result = SIZED(5), SHRINKS, .operand = OF_X}, {3, .degree = 2}},
        {"Torch.div", {.y = SHAPED(1, 1, 2), .result = SIZED(5), SHRINKS, .operand = OF_Y}, {15, .degree = 2}},
        {"Torch.reciprocal", {.x = SIZED(2), SHRINKS, .operand = OF_X}, {.factor = 1600, .degree = 2}},
        {"Torch.pow", {.scalar = 3, .result = SIZED(1), SHRINKS}, {.factor = 3}},
        {"Torch.rsqrt", {SHRINKS}, {.factor = 3, .degree = 3}},
        {"Torch.log", {SHRINKS}, {.factor = 3, .degree = 3}},
        {"Torch.sum", {.x = SIZED(3), .result = SIZED(1), SHRINKS}, {.factor = 1}},
        {"Torch.cumsum", {.x = SIZED(3), .result = SIZED(1), SHRINKS}, {.factor = 1}},
        {"Torch.mean", {.x = SIZED(3), .result = SIZED(1), SHRINKS}, {.factor = 1}},
        {"Distributed.all_reduce", {.x = SIZED(3), .result = SIZED(1), SHRINKS}, {.factor = 1}},
        {"Torch.embedding",
         {.incoming = SIZED(1), .gradient = SIZED(8)},
         {.terms = 25, .drift = 12, .sums_coarsely = true}},
        {"Torch.var", {.x = OFFSET, .result = SIZED(1), SHRINKS}, {.factor = 20}},
        {"Torch.layer_norm", {.x = SIZED(2), .result = SIZED(3), SHRINKS, .operand = OF_X}, {.factor = 9}},
        {"Torch.layer_norm",
         {.x = SIZED(2), SHRINKS_TO_ROW, .operand = OF_Y},
         {6, .terms = 100, .sums_coarsely = true}},
        {"Aten.native_layer_norm_backward",
         {.x = SIZED(2), .result = SIZED(2), SHRINKS, .operand = OF_X},
         {.factor = 3}},
        {"Torch.softmax", {.x = SIZED(1), .result = SIZED(0.5), SHRINKS}, {.factor = 3}},
        {"Aten._softmax_backward_data", {.x = SIZED(0.5), .result = SIZED(0.5), SHRINKS}, {.factor = 3}},
        {"Torch.exp", {.x = SIZED(3), .result = SIZED(9), SHRINKS}, {.factor = 12}},
        {"Torch.cross_entropy", {.x = SIZED(2), SHRINKS}, {.factor = 4}},
        {"Aten._scaled_dot_product_flash_attention_backward", {.x = SIZED(3), .y = SIZED(2), SHRINKS}, {.factor = 48}},
        {"Torch.lstm", {SHRINKS}, {.factor = 4}},
        {"Torch.inverse", {.result = SIZED(1), SHRINKS}, {.factor = 30}},
        {"Torch.sin", {.x = SIZED(50), .result = SIZED(0.5), SHRINKS}, {.factor = 100}},
        {"Torch.asin", {.x = SIZED(0.1), SHRINKS}, {.factor = 1}},
        {"Torch.acos", {.x = WITHIN(-0.96, 0.9, 0.8), SHRINKS}, {576.0 / 49, .degree = 16.0 / 9}},
        {"Torch.asin", {.x = WITHIN(-0.5, 1, 0.6), SHRINKS}, {.factor = 0x1p23 - 0.75}},
        {"Torch.asin", {.x = SIZED(NAN), SHRINKS}, {.factor = 1}},
        {"Torch.acos", {SHRINKS}, {.factor = 1}},
        {"Torch.tanh", {.x = SIZED(2), .result = SIZED(1), SHRINKS}, {.factor = 3}},
        {"Aten.gelu_backward", {.x = SIZED(4), SHRINKS}, {.factor = 3}},
        {"Torch.relu", {SHRINKS}, {.jumps = true}},
        {"Torch.round", {SHRINKS}, {.jumps = true}},
        {"Torch.topk", {SHRINKS}, {.jumps = true}},
    };

    check_gains(cases, ARRAY_LEN(cases), true);
}

TEST(a_gain_is_bounded_and_a_result_of_zeros_did_not_cancel)
{
    static const struct gain_case cases[] = {
        {"Torch.sub", {.x = SIZED(1), .y = SIZED(1), .result = SIZED(0)}, {.factor = 1}},
        {"Torch.sub", {.x = SIZED(1), .y = SIZED(1), .result = SHAPED(1, 8, 0)}, {.factor = 1e9}},
        {"Torch.sub", {.x = SIZED(NAN), .y = SIZED(1), .result = SIZED(1)}, {.factor = 1}},
    };

    check_gains(cases, ARRAY_LEN(cases), false);
}

/* `data` is written with ' for ", and with a capital after a # for a tensor: equal letters are equal tensors. */
static const struct dump *load(const char *data)
{
    struct buffer json = {0};
    struct error err;

    buffer_add(&json, STR("{\"data\": {"));
    for (; *data; data++) {
        if (*data == '#') {
            double size = *++data + 0.5;

            buffer_printf(&json,
                          "{\"type\": \"torch.Tensor\", \"dtype\": \"torch.float32\", \"shape\": [8], \"Max\": %g, "
                          "\"Min\": 0, \"Mean\": 1, \"Norm\": %g}",
                          size, 2 * size);
        } else {
            buffer_add_char(&json, (char)(*data == '\'' ? '"' : *data));
        }
    }
    buffer_add(&json, STR("}}"));
    const struct dump *dump = dump_load(&arena, scratch_write("dump.json", buffer_str(&json)), NULL, &err);
    buffer_free(&json);
    REQUIRE(dump);
    return dump;
}

#define BETA(number) "'input_kwargs': {'beta': {'type': 'int', 'value': " #number "}}"
#define P2P(op, tensor) \
    "{'class_type': 'torch.distributed.P2POp', 'op': '" op "', 'peer': 1, 'tag': 0, 'tensor': " tensor "}"

TEST(unread_operands_and_unwritten_results_are_garbage)
{
    static const struct {
        const char *label, *values;
        const char *expected; /* For each value: ignored, passed on, or neither. */
    } cases[] = {
        {"Torch.add", "'input_args': [#A, #B], 'input_kwargs': {'out': #C}, 'output': [#D]", "--i-"},
        {"Torch.empty", "'output': [#A]", "i"},
        {"Torch.empty_like", "'input_args': [#A], 'output': [#B]", "ii"},
        {"Torch.zeros_like", "'input_kwargs': {'input': #A}, 'output': [#B]", "i-"},
        {"Tensor.resize_", "'input_args': [#A], 'output': [#B]", "ip"},
        {"Tensor.narrow", "'input_args': [#A], 'output': [#B]", "pp"},
        {"Tensor.__setitem__", "'input_args': [#A, #B, #C]", "i--"},
        {"Tensor.type_as", "'input_args': [#A, #B], 'output': [#A]", "-i-"},
        {"Tensor.bernoulli_", "'input_args': [#A], 'output': [#B]", "i-"},
        {"Tensor.bernoulli", "'input_args': [#A], 'output': [#B]", "--"},
        {"Aten._foreach_copy_", "'input_args': [[#A, #B], [#C, #D]]", "ii--"},
        {"Torch.baddbmm", "'input_args': [#A, #B, #C], " BETA(0), "i---"},
        {"Torch.baddbmm", "'input_args': [#A, #B, #C], " BETA(1), "----"},
        {"Torch.baddbmm", "'input_args': [#A, #B, #C]", "---"},
        {"Distributed.irecv", "'input_args': [#A], 'output': [#B]", "i-"},
        {"Distributed.gather", "'input_args': [#A, [#B, #C]]", "-ii"},
        {"Distributed.all_gather", "'input_args': [[#A, #B], #C]", "ii-"},
        {"Distributed.reduce_scatter_tensor", "'input_kwargs': {'input': #A, 'output': #B}", "-i"},
        {"Distributed.reduce_scatter_tensor", "'input_args': [#A], 'output': [#B]", "--"},
        {"Distributed.broadcast", "'input_args': [#A], 'output': [#B]", "i-"},
        {"Distributed.broadcast", "'input_args': [#A], 'output': [#A]", "--"},
        {"Distributed.batch_isend_irecv", "'input_args': [[" P2P("isend", "#A") ", " P2P("irecv", "#B") "]]", "-i"},
        {"Distributed.batch_isend_irecv",
         "'input_args': [[" P2P("irecv", "#A") "]], 'output': [[" P2P("irecv", "#A") "]]", "ii"},
        {"Distributed.batch_isend_irecv",
         "'input_args': [[" P2P("irecv", "#A") "]], 'output': [[" P2P("irecv", "#B") "]]", "i-"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        const struct call *call =
            load(arena_printf(&arena, "'%s.0.forward': {%s}", cases[i].label, cases[i].values).data)->calls;
        char actual[8] = "";

        REQUIRE(call->value_count < sizeof actual);
        for (size_t k = 0; k < call->value_count; k++)
            actual[k] = "-pi"[value_garbage(call, &call->values[k])];
        if (strcmp(actual, cases[i].expected) != 0)
            fail_msg("%s of %s: %s, not %s", cases[i].label, cases[i].values, actual, cases[i].expected);
    }
}

TEST(a_role_is_found_by_position_or_by_keyword)
{
    const struct dump *dump = load(
        "'NPU.npu_grouped_matmul.0.forward': {'input_args': [[#A], [#B]], 'input_kwargs': {'group_list': #C}},"
        "'Tensor.type_as.0.forward': {'input_args': [#A, #B], 'input_kwargs': {'a': #C, 'b': #D}, 'output': [#E, #F]}");
    const struct call *grouped = &dump->calls[0], *cast = &dump->calls[1];

    for (size_t i = 0; i < grouped->value_count; i++) {
        assert_int_equal(value_is_argument(&grouped->values[i], grouped->callee->op->group_sizes), i == 2);
        assert_false(value_is_argument(&grouped->values[i], grouped->callee->op->unread));
    }
    for (size_t i = 0; i < cast->value_count; i++)
        assert_int_equal(value_is_argument(&cast->values[i], cast->callee->op->unread), i == 1);
}

static const struct value *nth_value(const struct dump *dump, uint32_t index)
{
    const struct call *call = dump->calls;

    for (; index >= call->value_count; call++)
        index -= call->value_count;
    return &call->values[index];
}

static struct value_sides sides_of(const void *context, uint32_t index)
{
    const struct dump *const *dumps = context;

    return (struct value_sides){nth_value(dumps[0], index), dumps[1] ? nth_value(dumps[1], index) : NULL};
}

static const struct link *links_of(const char *own, const char *golden)
{
    const struct dump *dumps[] = {load(own), golden ? load(golden) : NULL};

    return dataflow_infer(&arena, &(struct dataflow_input){dumps[0], sides_of, dumps, golden != NULL, true});
}

#define CALL(label, inputs, output) "'" label ".forward': {'input_args': [" inputs "], 'output': [" output "]}"

TEST(an_input_comes_from_the_call_that_last_made_it)
{
    const struct link *links = links_of(
        CALL("Torch.exp.0", "#A", "#B") "," CALL("Tensor.view.0", "#B", "#B") "," CALL("Torch.add.0", "#B, #A", "#C"),
        NULL);

    assert_int_equal(links[0].source, NO_INDEX);
    assert_int_equal(links[2].source, 1);
    assert_true(links[4].source == 3 && links[4].call == 2);
    assert_true(links[5].source == 0 && links[0].last_use == 5 && links[5].previous_use == 0);
}

TEST(a_fault_does_not_hide_where_a_tensor_came_from)
{
    const char *faulty = CALL("Torch.exp.0", "#A", "#B") "," CALL("Torch.sin.0", "#X", "#Y");

    assert_int_equal(links_of(faulty, NULL)[2].source, NO_INDEX);
    assert_int_equal(links_of(faulty, CALL("Torch.exp.0", "#A", "#B") "," CALL("Torch.sin.0", "#B", "#C"))[2].source,
                     1);
}

TEST(a_parameter_is_known_before_its_module_is_listed)
{
    const struct link *links = links_of(
        CALL("Torch.mm.0", "#A, #W", "#B") ", 'Module.fc.Linear.forward.0': {'parameters': {'weight': #W}}", NULL);

    assert_true(!links[0].is_parameter && links[1].is_parameter && links[3].is_parameter);
}

TEST(a_receive_that_had_not_ended_is_the_source_of_one_new_tensor)
{
    const struct link *links =
        links_of(CALL("Distributed.irecv.0", "#A", "#A") "," CALL("Torch.add.0", "#B, #C", "#D"), NULL);

    assert_true(links[2].is_arrival && links[2].source == 1);
    assert_true(!links[3].is_arrival && links[3].source == NO_INDEX);
}

TEST(a_namesake_gives_a_module_its_rows_but_not_its_roles)
{
    struct callee first = callee_of("Module.embed.ReLU"), alone = callee_of("Module.lm_head.ReLU");
    struct callee second = {.label = alone.label, .library = alone.library, .name = alone.name, .is_module = true};

    callee_find_op(&second, &first);
    assert_ptr_equal(second.op, &op_module);
    assert_ptr_equal(second.class_op, callee_of("Functional.relu").op);
    assert_int_equal(first.roles, CALLEE_EMBEDDING);
    assert_int_equal(second.roles, CALLEE_OUTPUT_LAYER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_namesake_gives_a_module_its_rows_but_not_its_roles),
        cmocka_unit_test(no_name_is_in_two_rows_or_hidden_by_a_star),
        cmocka_unit_test(every_family_of_spellings_finds_one_row),
        cmocka_unit_test(a_name_that_only_resembles_another_gets_none_of_its_gain),
        cmocka_unit_test(a_spelling_tells_in_place_and_reversed),
        cmocka_unit_test(a_class_of_modules_borrows_a_row_only_if_its_name_says_what_it_computes),
        cmocka_unit_test(msprobes_lists_hold_exact_spellings),
        cmocka_unit_test(forward_gains),
        cmocka_unit_test(backward_gains),
        cmocka_unit_test(a_gain_is_bounded_and_a_result_of_zeros_did_not_cancel),
        cmocka_unit_test(unread_operands_and_unwritten_results_are_garbage),
        cmocka_unit_test(a_role_is_found_by_position_or_by_keyword),
        cmocka_unit_test(an_input_comes_from_the_call_that_last_made_it),
        cmocka_unit_test(a_fault_does_not_hide_where_a_tensor_came_from),
        cmocka_unit_test(a_parameter_is_known_before_its_module_is_listed),
        cmocka_unit_test(a_receive_that_had_not_ended_is_the_source_of_one_new_tensor),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    arena_free(&arena);
    return failed;
}

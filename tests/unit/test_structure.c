#include "engine/formats/format.h"
#include "engine/infer/structure.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

#define NET "Module.Net."
#define BLOCK "Module.blocks.3.Block."

static struct arena arena;

/* A call of a dump, with the Max of its one input. */
struct listed {
    const char *label, *parent; /* A NULL parent leaves it out of construct.json, and "" puts it at the top. */
    int input;                  /* 0 leaves it out of dump.json. */
};

static struct tree *load(const struct listed *calls, size_t count)
{
    struct buffer dump = {0}, construct = {0};
    struct error err;

    for (const struct listed *call = calls; call < calls + count; call++) {
        if (call->input)
            buffer_printf(
                &dump,
                "%s\"%s\": {\"input\": [{\"type\": \"torch.Tensor\", \"dtype\": \"torch.float32\", \"Max\": %d}]}",
                dump.len ? ", " : "", call->label, call->input);
        if (call->parent)
            buffer_printf(&construct, "%s\"%s\": \"%s\"", construct.len ? ", " : "", call->label, call->parent);
    }
    scratch_write("construct.json", arena_printf(&arena, "{%s}", buffer_cstr(&construct)));
    const char *path = scratch_write("dump.json", arena_printf(&arena, "{\"data\": {%s}}", buffer_cstr(&dump)));
    buffer_free(&dump);
    buffer_free(&construct);
    return tree_load(&arena, dump_load(&arena, path, NULL, &err), NULL, &err);
}

static const struct node *find(const struct tree *tree, const char *label)
{
    return tree_find(tree, str_from(label));
}

TEST(a_parent_is_known_as_recorded_inferred_or_absent)
{
    static const struct listed calls[] = {
        {NET "forward.0", "", 1},
        {"Torch.add.0.forward", NET "forward.0", 1},
        {"Tensor.view.0.forward", NET "forward.0", 0},
        {"Torch.add.0.backward", "", 1},
        {NET "backward.0", "", 1},
        {NET "parameters_grad.0", NULL, 1},
        {"Torch.mul.0.forward", NULL, 1},
    };
    const struct tree *tree = load(calls, ARRAY_LEN(calls));
    const struct node *backward = find(tree, "Torch.add.0.backward"), *view = find(tree, "Tensor.view.0.forward");

    assert_int_equal(find(tree, "Torch.add.0.forward")->parent_evidence, EVIDENCE_RECORDED);
    assert_ptr_equal(backward->forward, &tree->nodes[1]);
    assert_ptr_equal(backward->parent, find(tree, NET "backward.0"));
    assert_null(backward->recorded_parent);
    assert_int_equal(backward->parent_evidence, EVIDENCE_INFERRED);
    assert_ptr_equal(find(tree, NET "parameters_grad.0")->parent, backward->parent);
    assert_ptr_equal(find(tree, NET "parameters_grad.0")->forward, &tree->nodes[0]);
    assert_ptr_equal(find(tree, "Torch.mul.0.forward")->parent, tree->root);
    assert_int_equal(find(tree, "Torch.mul.0.forward")->parent_evidence, EVIDENCE_ABSENT);
    assert_int_equal(node_call_index(view), NO_INDEX);
    assert_str(view->call->callee->name, "view");
}

TEST(the_root_reaches_every_node_despite_cycles_and_unlisted_parents)
{
    static const struct listed calls[] = {{"a", "b", 0}, {"b", "a", 0}, {"c", "c", 0}, {"d", "unlisted", 0}};
    const struct tree *tree = load(calls, ARRAY_LEN(calls));

    assert_int_equal(tree->count, 6);
    assert_ptr_equal(find(tree, "a")->recorded_parent, find(tree, "b"));
    for (const struct node *top = tree->root->first_child; top; top = top->next)
        assert_int_equal(top->parent_evidence, EVIDENCE_ABSENT);
}

TEST(a_recomputation_has_its_originals_input_and_micro_batch)
{
    static const struct listed calls[] = {
        {"Torch.randn.0.forward", "", 9}, {BLOCK "forward.0", NET "forward.0", 1},
        {NET "forward.0", "", 1},         {BLOCK "forward.1", NET "forward.1", 2},
        {NET "forward.1", "", 2},         {NET "backward.0", "", 5},
        {BLOCK "forward.2", "", 1},       {BLOCK "backward.2", "", 5},
        {NET "backward.1", "", 6},        {"Torch.add.0.forward", "", 9},
    };
    static const enum pass passes[] = {PASS_BEFORE,   PASS_FORWARD,  PASS_FORWARD,  PASS_FORWARD,  PASS_FORWARD,
                                       PASS_BACKWARD, PASS_BACKWARD, PASS_BACKWARD, PASS_BACKWARD, PASS_AFTER};
    static const uint32_t micro_batches[] = {0, 0, 0, 1, 1, 0, 0, 0, 1, 1};
    struct tree *tree = load(calls, ARRAY_LEN(calls));

    tree_find_passes(tree, 1);
    for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
        assert_ptr_equal(tree->nodes[i].recomputes, i == 6 ? &tree->nodes[1] : NULL);
        assert_int_equal(tree->nodes[i].pass, passes[i]);
        assert_int_equal(tree->nodes[i].micro_batch, micro_batches[i]);
    }
}

TEST(a_path_tells_its_chunk_from_its_layer)
{
    static const struct listed calls[] = {{"Module.1.stages.2.layers.7.mlp.MLP.forward.0", "", 1},
                                          {NET "forward.0", "", 1}};
    const struct tree *tree = load(calls, ARRAY_LEN(calls));
    const struct callee *mlp = tree->nodes[0].call->callee, *net = tree->nodes[1].call->callee;

    assert_true(mlp->chunk == 1 && mlp->layer == 2 && mlp->named_layer == 7);
    assert_str(mlp->layer_path, "1.stages.2");
    assert_true(net->chunk == NO_INDEX && net->layer == NO_INDEX && net->named_layer == NO_INDEX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_parent_is_known_as_recorded_inferred_or_absent),
        cmocka_unit_test(the_root_reaches_every_node_despite_cycles_and_unlisted_parents),
        cmocka_unit_test(a_recomputation_has_its_originals_input_and_micro_batch),
        cmocka_unit_test(a_path_tells_its_chunk_from_its_layer),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    arena_free(&arena);
    return failed;
}

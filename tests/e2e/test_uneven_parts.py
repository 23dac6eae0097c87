"""Layouts whose parts do not all make the same calls on the same rows: padding, caches and experts."""

import json

import pytest
from dumps import backward, forward, group, leaves, tensor, write_rank
from runs import scaled
from sharded import Rank, drawn, part, product, total, turned
from training import BOTH, LENGTH, Training, first_suspect, rewrite, write_both

LAYER = "Module.model.layers.1.Linear"
TARGET, GOLDEN = "target/step0/rank0", "golden/step0/rank0"


def insert(folder, before, calls):
    """Lists `calls` inside the module call `before`, after its others."""

    def change(ops):
        old, at = [*ops.items()], [*ops].index(before)
        ops.clear()
        ops.update([*old[:at], *calls.items(), *old[at:]])

    rewrite(folder, change)
    parents = json.loads((folder / "construct.json").read_text())
    (folder / "construct.json").write_text(json.dumps(parents | dict.fromkeys(calls, before)))


def pad(ops):
    """Adds a token of zeros to each sample."""
    for leaf in leaves(ops):
        if leaf["shape"][:2] == [8, LENGTH]:
            leaf["shape"][1] += 1
            leaf["Mean"] = leaf["Mean"] and leaf["Mean"] * LENGTH / (LENGTH + 1)


@pytest.fixture
def padded(cli):
    write_both(cli, Training(), Training())
    rewrite(cli.cwd / TARGET, pad)
    answer = cli.diagnose(*BOTH)
    assert answer["verdict"] == "match" and "One run has more rows" in str(answer["notes"])
    return cli


def test_a_spike_in_the_padded_run_is_no_match(padded):
    rewrite(padded.cwd / TARGET, lambda ops: ops[f"{LAYER}.forward.0"]["output"][0].update(Max=50.0))
    assert f"{LAYER}.forward.0 reaches 50 against" in padded.diagnose(*BOTH)["missing"][0]


def test_one_matrix_whose_gradient_is_off_is_no_match_under_padding(padded):
    op = f"{LAYER}.parameters_grad.0"
    rewrite(padded.cwd / TARGET, lambda ops: ops[op].update(weight=[scaled(ops[op]["weight"][0], 1.1)]))
    (padded.cwd / "known.yaml").write_text(f"- op: {op}\n")  # Stands for noise that hides it at the call.
    assert "The gradient of one matrix is off" in padded.diagnose(*BOTH, "--accept", "known.yaml")["missing"][0]


def test_a_call_on_one_sample_gives_only_a_term_of_a_gradient(padded):
    def shorten(ops):
        call = ops["Functional.linear.1.backward"]
        call["input"][0]["shape"] = call["output"][0]["shape"] = [1, LENGTH, 8]
        call["output"][1] = scaled(call["output"][1], 0.4)

    rewrite(padded.cwd / TARGET, shorten)
    assert padded.diagnose(*BOTH)["verdict"] == "match"


@pytest.mark.parametrize("is_uneven", [True, False])
def test_a_module_that_its_passes_cross_in_different_ways_is_judged_by_its_result(cli, is_uneven):
    def call(rows, norm):
        return forward([tensor(rows**0.5, shape=(rows, 8), Max=rows / 7)], [tensor(norm, shape=(rows, 8))])

    write_both(cli, Training(passes=2), Training())
    calls = [{"Torch.sin.0.forward": call(4, 2.0)}, {"Torch.sin.1.forward": call(4, 3.0)}]
    calls[1] |= {"Tensor.roll.0.forward": call(4, 5.0)} if is_uneven else {}
    for turn, own in enumerate(calls):
        insert(cli.cwd / TARGET, f"{LAYER}.forward.{turn}", own)
    whole = forward([tensor(8**0.5, shape=(8, 8), Max=4 / 7)], [tensor(3.0, shape=(8, 8))])
    insert(cli.cwd / GOLDEN, f"{LAYER}.forward.0", {"Torch.sin.0.forward": whole})
    assert cli.diagnose(*BOTH)["verdict"] == ("match" if is_uneven else "diverged")


@pytest.mark.parametrize(("error", "verdict"), [(1e-5, "match"), (0.01, "diverged")])
def test_a_gradient_that_is_one_long_sum_may_have_cancelled(cli, error, verdict):
    gain = tensor(2.0, shape=[12], Max=0.9, requires_grad=True)
    term = tensor(0.1, shape=[12], Max=0.05, Min=-0.04, Mean=0.01)
    write_both(cli, Training(passes=2), Training())
    for folder, shares in ((cli.cwd / TARGET, [3, -2 + error]), (cli.cwd / GOLDEN, [1])):
        for turn, share in enumerate(shares):
            own, so_far = scaled(term, abs(share)), sum(shares[: turn + 1])

            def add_gain(ops, turn=turn, so_far=so_far):
                ops[f"{LAYER}.forward.{turn}"]["parameters"]["gain"] = gain
                ops[f"{LAYER}.parameters_grad.{turn}"]["gain"] = [scaled(term, so_far)]

            rewrite(folder, add_gain)
            call = f"Torch.neg.{turn}"
            insert(folder, f"{LAYER}.forward.{turn}", {f"{call}.forward": forward([gain], [tensor(2.0, shape=[12])])})
            insert(folder, f"Functional.linear.{1 + 4 * turn}.backward", {f"{call}.backward": backward([own], [own])})
    assert cli.diagnose(*BOTH)["verdict"] == verdict


def write_experts(root, tp, reduces=True):
    """Four experts on all tokens, whose sum over the experts is reduced after the last."""
    x, top = drawn("x", 4, 4), "Module.mlp.MoE.forward.0"
    ranks, sums = [Rank(root / f"step0/rank{rank}", "statistics", "mix") for rank in range(tp)], []
    for i, rank in enumerate(ranks):
        for name in ("gate", "up"):
            dense = part(drawn(name, 12, 4), i, tp)
            rank.add(f"Module.mlp.{name}.ColumnParallelLinear.forward.0", top, [x], product(x, turned(dense)), dense)
        rank.add("Module.mlp.router.Router.forward.0", top, [x], x, drawn("router", 4, 4))
        results = []
        for expert in range(4):
            up, down = (part(drawn(f"{name}{expert}", 12, 4), i, tp) for name in ("up", "down"))
            inner, name = product(x, turned(up)), f"Module.mlp.experts.{expert}"
            results.append(product(inner, down))
            rank.add(f"{name}.fc1.ColumnParallelLinear.forward.0", top, [x], inner, up)
            rank.add(f"{name}.fc2.RowParallelLinear.forward.0", top, [inner], results[-1], turned(down))
        sums.append(total(results))
    for rank, own in zip(ranks, sums, strict=True):
        if tp > 1 and reduces:
            rank.add("Distributed.all_reduce", top, [own], total(sums))
            rank.ops["Distributed.all_reduce.0.forward"]["input_kwargs"]["group"] = group(range(tp))
        rank.add(top, None, [x], total(sums) if reduces else own)
        write_rank(rank.folder, rank.ops, construct=rank.parents)


def test_tensor_parallel_experts_are_reduced_after_the_last(cli):
    write_experts(cli.cwd / "golden", 1)
    write_experts(cli.cwd / "target", 2)
    assert cli.diagnose(*BOTH)["verdict"] == "match"
    write_experts(cli.cwd / "target", 2, reduces=False)
    assert first_suspect(cli.diagnose(*BOTH))[0].startswith("Module.mlp.")

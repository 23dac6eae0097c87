"""drift diagnose on one rank: what it charges, what it lets pass, and what it says."""

import json
import math
import re
from random import Random

import pytest
from dumps import backward, forward, frame, scalar, tensor, write_pair, write_rank
from graphs import saved
from harness import EXAMPLES
from runs import Run, integers, poisoned, scaled
from tensor_files import pt

GELU = "Functional.gelu.2.forward"
DOWN = "Functional.linear.7.forward"
APART = ["abs", "neg", "relu", "clone", "flip", "roll"]


@pytest.fixture
def diagnose(cli, tmp_path):
    """Writes two runs, and returns the answer. The golden run is the plain one in float32 unless it is given.

    A later step comes after a step 0 in which the runs are the same.
    """

    def run(target, *flags, golden=None, step=0):
        for side in ("target", "golden") if step else ():
            Run().train().write(tmp_path / side, 0)
        paths = target.write(tmp_path / "target", step), (golden or Run().train()).write(tmp_path / "golden", step)
        return cli.diagnose("-tp", paths[0], "-gp", paths[1], *flags)

    return run


def charged(answer):
    return [(suspect["op"], suspect["kind"]) for suspect in answer["suspects"]]


def ending_in(api, dtype="float32", fault=1.0):
    """A run whose last call takes two tensors and returns a far smaller one."""
    run = Run(dtype, {f"{api}.0.forward": fault}).train()
    run.call(api, run.value("gradient"), run.value("result"), size=1e-3)
    return run


def test_an_operation_without_a_rule_is_named(diagnose):
    golden = ending_in("Torch.digamma")
    note = "drift has no rule for Torch.digamma, and assumed that rounding errors pass through unchanged."

    healthy = diagnose(ending_in("Torch.digamma"), golden=golden)
    faulty = diagnose(ending_in("Torch.digamma", fault=1.1), golden=golden)

    assert (healthy["verdict"], healthy["notes"]) == ("match", [note])
    assert "no rule for this operation" in str(faulty["suspects"][0]["details"])


@pytest.mark.parametrize(("api", "is_suspect"), [("Aten.tanh_backward", False), ("Aten.slice_backward", True)])
def test_a_backward_kernel_has_the_backward_gain_of_its_operation(diagnose, api, is_suspect):
    answer = diagnose(ending_in(api, "bfloat16", lambda leaf: leaf | {"Max": 1.5 * leaf["Max"]}), golden=ending_in(api))

    assert charged(answer) == [(f"{api}.0.forward", "output")] * is_suspect
    assert "no rule" not in str(answer)


def test_the_example_is_traced_to_its_line(cli):
    text = cli("diagnose", "-tp", EXAMPLES / "target", "-gp", EXAMPLES / "golden", status=3).stdout
    assert text.startswith("diverged: the runs differ by more than rounding.\nLoss: ")
    assert "\nWeights: same. Batch: same.\n" in text
    assert "First suspect: Tensor.__mul__.0.forward (rank 0, step 0)\n  module  block.attn\n" in text
    assert "train.py:26: weights = F.softmax(" in text and "the argument is 1.0 against 0.25" in text
    assert len(text.splitlines()) <= 24


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_rounding_is_a_match_that_says_what_it_could_have_seen(diagnose, dtype):
    answer = diagnose(Run(dtype, seed=1).train(12), golden=Run().train(12))
    assert (answer["verdict"], answer["suspects"], answer["weights"], answer["batch"]) == ("match", [], "same", "same")
    assert answer["notes"] == ([] if dtype == "float32" else [f"The target has {dtype} against float32 throughout."])
    fault = {GELU: 1 + 1.5 * answer["sensitivity"]}
    assert charged(diagnose(Run(dtype, fault, seed=1).train(12), golden=Run().train(12))) == [(GELU, "output")]


@pytest.mark.parametrize(
    ("faults", "op", "kind"),
    [
        ({GELU: 1.05}, GELU, "output"),
        ({"Functional.gelu.1.backward": 0.9}, "Functional.gelu.1.backward", "output"),
        ({GELU: poisoned}, GELU, "nonfinite"),
        ({DOWN: lambda leaf: leaf | {"shape": [64, 32]}}, DOWN, "shape"),
        ({"layers.1.down.weight": 1.01}, "Functional.linear.3.forward", "parameter"),
    ],
)
def test_one_fault_gives_one_suspect(diagnose, faults, op, kind):
    answer = diagnose(Run("bfloat16", faults).train())
    assert charged(answer) == [(op, kind)]
    assert answer["weights"] == ("different" if kind == "parameter" else "same")


def test_a_suspect_has_its_place_its_numbers_and_a_dumper_configuration(diagnose):
    answer = diagnose(Run("bfloat16", {GELU: 1.25}).train())
    (suspect,) = answer["suspects"]
    assert (suspect["module"], suspect["rank"], suspect["step"]) == ("layers.2", 0, 0)
    assert suspect["source"] == f"/home/user/model.py:{suspect['position'] + 1}: y = Functional.gelu(x)"
    assert suspect["error"] == pytest.approx(0.25, abs=0.01) and suspect["noise"] < 0.004
    assert suspect["details"] == ["Max, Min and Norm are all 1.25 times the golden run's."]
    assert (suspect["spread"], answer["inheriting_calls"]) == ("1 of 4 calls of Functional.gelu", 11)
    config = json.loads(answer["dumper_config"])
    assert (config["task"], config["rank"], config["step"]) == ("tensor", [0], [0])
    assert config["tensor"]["list"] == ["Module.layers.2.Block.forward.0", GELU]


@pytest.mark.parametrize(("folder", "ranks"), [("processed/rank3", [3]), ("proc4711", []), ("pid4711", [])])
def test_the_dumper_configuration_names_a_rank_only_if_the_ranks_own_folder_does(cli, folder, ranks):
    write_rank(cli.cwd / folder, Run(faults={GELU: 2}).train().ops)
    write_rank(cli.cwd / "golden/rank3", Run().train().ops)

    done = cli("diagnose", "-tp", f"./{folder}" if ranks else folder, "-gp", "golden/rank3", "--json", status=3)

    assert json.loads(json.loads(done.stdout)["dumper_config"])["rank"] == ranks


def test_the_source_is_the_models_line_with_the_users_own_beside_it(diagnose):
    target = Run(faults={GELU: 2}).train()
    files = ["/env/site-packages/torch/nn/functional.py", "/env/site-packages/models/llama.py", "/home/user/train.py"]
    target.stacks[GELU] = [frame(line, file=file) for line, file in enumerate(files)]
    (suspect,) = diagnose(target)["suspects"]
    assert suspect["source"] == f"{files[1]}:1: y = f(x)"
    assert suspect["details"][-1] == f"Your own code reaches it from {files[2]}:2: y = f(x)"


def test_a_damaged_stack_file_is_named_where_the_source_line_would_be(cli, tmp_path):
    target, golden = (
        Run(faults={GELU: 2}).train().write(tmp_path / "target", 0),
        Run().train().write(tmp_path / "golden", 0),
    )
    next(target.rglob("stack.json")).write_text('{"0": [')
    (suspect,) = cli.json("diagnose", "-tp", target, "-gp", golden, status=3)["suspects"]
    assert (suspect["op"], suspect["source"]) == (GELU, "")
    assert re.search(r"source line is missing: .*stack\.json: line 1, column 8", suspect["details"][-1])


def test_a_mask_that_shares_its_extremes_with_a_selection_does_not_hide_it(diagnose):
    def routed(least):
        def activation(run, x, index):
            run.add(f"Torch.ones.{index}.forward", forward([], [integers(1)]))
            run.add(f"Torch.argmax.{index}.forward", forward([x], [integers(3)]))
            run.add(f"Functional.one_hot.{index}.forward", forward([integers(3)], [integers(1)]))
            run.add(f"Torch.sum.{index}.forward", forward([integers(1)], [integers(40, (4,)) | {"Min": least}]))
            return run.call("Functional.gelu", x, name=index + 1)

        return activation

    golden = Run().train(activation=routed(22))
    assert diagnose(Run("bfloat16").train(activation=routed(23)), golden=golden)["verdict"] == "match"


def test_an_optimizer_may_step_a_weight_that_is_all_noise(diagnose):
    runs = Run("bfloat16", {"bias": 3}).train(), Run().train()
    for run in runs:
        bias = run.result("bias", "bias", [], size=1e-5, shape=(64,))
        run.module("key.Linear", run.value("x"), lambda x: x, bias=bias)
        run.call("Tensor.mul_", bias, 0.99, size=1e-5, shape=(64,))
    assert diagnose(runs[0], golden=runs[1], step=1)["suspects"] == []


def test_other_data_comes_first(diagnose):
    answer = diagnose(Run("bfloat16", {GELU: 2}).train(tokens=98))
    assert charged(answer)[0] == ("Functional.embedding.0.forward", "data") and answer["batch"] == "different"


def test_findings_of_one_api_are_grouped(diagnose):
    faults = {f"Functional.layer_norm.{index}.forward": lambda leaf: scaled(leaf, 1.2) for index in range(4)}
    (suspect,) = diagnose(Run("bfloat16", faults).train())["suspects"]
    assert (suspect["op"], suspect["spread"]) == (next(iter(faults)), "every Functional.layer_norm (4 calls)")


def test_a_lean_too_small_for_any_call_is_a_bias(diagnose):
    faults = {f"Functional.linear.{index}.forward": lambda leaf: scaled(leaf, 0.995) for index in range(40)}
    answer = diagnose(Run("bfloat16", faults).train(20), golden=Run().train(20))
    assert charged(answer) == [("Functional.linear.0.forward", "bias")]


def test_a_cast_in_a_few_calls_does_not_hide_behind_its_own_noise(diagnose):
    assert charged(diagnose(Run(faults={GELU: lambda leaf: leaf | {"dtype": "torch.bfloat16"}}).train())) == [
        (GELU, "precision")
    ]


def test_calls_that_one_side_lacks_are_said_once_and_charged_only_if_they_change_something(diagnose):
    def clipped(run, x, index):
        x = run.call("Torch.clip", x, name=f"layers.{index}.up")
        run.tape.pop()
        return run.call("Functional.gelu", x, name=index + 1)

    answer = diagnose(Run().train(activation=clipped))
    assert answer["verdict"] == "match"
    assert answer["notes"] == ["Only the target makes 4 calls of Torch.clip; the first is Torch.clip.0.forward."]
    answer = diagnose(Run(faults={"Torch.clip.1.forward": 0.9}).train(activation=clipped))
    assert charged(answer) == [("Torch.clip.1.forward", "extra_call")]


@pytest.mark.parametrize(
    ("side", "change", "found"),
    [
        ("golden", 0.96, [("Functional.gelu.0.forward", "input")]),
        ("target", 0.96, [("Torch.tanh.0.forward", "extra_call")]),
        ("golden", 0.99, []),
        ("target", 0.99, []),
    ],
)
def test_a_soft_cap_in_one_run_shows_below_the_noise_between_the_runs(diagnose, side, change, found):
    def capped(run, x, index):
        y = x | {"Max": x["Max"] * change, "Min": x["Min"] * change}
        run.add(f"Torch.tanh.{index}.forward", forward([x], [y]))
        return run.call("Functional.gelu", y, name=index + 1)

    target = Run("bfloat16").train(1, activation=capped if side == "target" else None)
    assert charged(diagnose(target, golden=Run().train(1, activation=capped if side == "golden" else None))) == found


def test_a_call_whose_result_arrives_through_indexing_is_still_named(diagnose):
    def routed(is_normalised):
        def activation(run, x, index):
            if is_normalised:
                run.add("Tensor.sum.0.forward", forward([x], [run.value("sums", shape=(64, 1))]))
            for _ in range(4):
                x = run.call("Functional.silu", x)
            return run.call("Tensor.mul", x, run.value("picked", error=1.4 if is_normalised else 1))

        return Run().train(1, activation=activation)

    assert charged(diagnose(routed(True), golden=routed(False))) == [("Tensor.sum.0.forward", "extra_call")]
    (suspect,) = diagnose(routed(False), golden=routed(True))["suspects"]
    assert suspect["op"] == "Tensor.mul.0.forward"
    assert "Earlier in the module, only the golden run calls Tensor.sum." in suspect["details"]


def test_an_argument_of_another_step_is_no_finding(cli, tmp_path):
    def masking(api, shape, number):
        run = Run().train()
        run.add(f"{api}.0.forward", forward([integers(1)], [integers(1)]))
        ones = run.value("mask", shape=shape)
        run.add("Tensor.__eq__.0.forward", forward([ones, scalar(number)], [integers(1, shape)]))
        return run.write(tmp_path / api, construct={})

    target, golden = masking("Torch.all", (2, 24), 1), masking("Torch.any", (2, 24, 24), 0)
    assert "argument" not in str(charged(cli.json("diagnose", "-tp", target, "-gp", golden, status=None)))


def test_a_wrong_loss_says_that_labels_were_barely_compared(diagnose):
    runs = Run(faults={"Functional.nll_loss.0.forward": 2}).train(), Run().train()
    for run in runs:
        run.call("Functional.nll_loss", run.value("scores"), integers(), shape=())
    assert "only Max and Min were compared" in diagnose(runs[0], golden=runs[1])["suspects"][0]["details"][0]


def test_an_accumulated_gradient_inherits_from_the_earlier_micro_batches(diagnose):
    fault = "Functional.gelu.0.backward"
    runs = Run("bfloat16", {fault: 2}), Run()
    for run in runs:
        for batch in range(12):
            run.tape = []
            run.train(1)
            total = run.value(f"total {batch}", error=run.faults.get(fault, 1), size=8)
            run.add(f"Module.layers.0.up.Linear.parameters_grad.{batch}", {"weight": [total]})
    assert charged(diagnose(runs[0], golden=runs[1])) == [(fault, "output")]


def test_unlike_steps_with_a_like_result_are_no_fault(diagnose):
    def by_way_of(shape):
        return lambda run, x, index: run.call("Torch.matmul", run.call("Torch.matmul", x, shape=shape), name=index + 1)

    golden = Run().train(activation=by_way_of((8, 8)))
    assert diagnose(Run().train(activation=by_way_of((64, 64))), golden=golden)["suspects"] == []
    faulty = Run(faults={"Torch.matmul.1.forward": 2}).train(activation=by_way_of((64, 64)))
    assert diagnose(faulty, golden=golden)["suspects"][0]["module"] == "layers.0"


def test_a_long_run_without_modules_pairs_across_extra_calls(cli, tmp_path):
    def chain(extra):
        run = Run(faults={"Torch.tanh.1500.forward": 1.1} if extra else {})
        x = run.value("x")
        for index in range(1600):
            if extra and index % 400 == 7:
                run.call("Torch.tanh", run.value("other"), name=f"extra {index}")
            x = run.call("Torch.tanh", x, name=f"step {index}")
        return run

    paths = [chain(extra).write(tmp_path / str(extra), construct={}, stacks=None) for extra in (True, False)]
    (suspect,) = cli.json("diagnose", "-tp", paths[0], "-gp", paths[1], status=3)["suspects"]
    assert (suspect["op"], suspect["golden_op"]) == ("Torch.tanh.1500.forward", "Torch.tanh.1496.forward")


@pytest.mark.parametrize(("dtype", "verdict"), [("float16", "match"), ("bfloat16", "diverged")])
def test_a_loss_scale_is_taken_out_only_where_there_is_float16(diagnose, dtype, verdict):
    answer = diagnose(Run(dtype).train(scale=1024.0))
    assert answer["verdict"] == verdict
    assert any("loss scale is 1024 times" in note for note in answer["notes"]) == (verdict == "match")


def test_a_fault_shows_under_a_loss_scale(diagnose):
    op = "Functional.gelu.1.backward"
    assert charged(diagnose(Run("float16", {op: 1.02}).train(scale=1024.0))) == [(op, "output")]


def test_weights_may_not_drift_after_steps_that_agreed(diagnose):
    suspect = diagnose(Run(faults={"layers.1.up.weight": 1.1}).train(), step=3)["suspects"][0]
    assert (suspect["module"], suspect["kind"]) == ("layers.1.up", "parameter")
    assert diagnose(Run(faults={"layers.1.up.weight": 1.5}).train(), step=3)["weights"] == "different"


@pytest.mark.parametrize(
    ("step", "error", "verdict"), [(0, 2e-5, "diverged"), (1, 2e-5, "match"), (1, 2e-4, "diverged")]
)
def test_an_update_magnifies_the_rounding_of_float32(diagnose, step, error, verdict):
    assert diagnose(Run(faults={GELU: 1 + error}).train(), step=step)["verdict"] == verdict


def one_call(api, inputs, change, *, dtype="bfloat16", is_backward=False):
    """The target and golden ops of a call whose result is `change`d in the target."""
    sides = []
    for run in (Run(dtype), Run()):
        values = [run.value(f"input {index}", size=size) for index, size in enumerate(inputs)]
        result, gradient = run.value("result"), run.value("gradient")
        changed = change if run.dtype == dtype else lambda leaf: leaf
        ops = {f"{api}.0.forward": forward(values, [result if is_backward else changed(result)])}
        if is_backward:
            ops[f"{api}.0.backward"] = backward([gradient], [changed(run.value("passed on"))])
        sides.append(ops)
    return sides


def max_off(leaf):
    return leaf | {"Max": leaf["Max"] * 1.2}


@pytest.mark.parametrize(
    ("api", "inputs", "is_backward", "verdict"),
    [
        ("Torch.sub", [1, 1], False, "diverged"),
        ("Torch.sub", [100, 100], False, "inconclusive"),
        ("Torch.matmul", [1, 1 / 8], False, "diverged"),
        ("Torch.matmul", [10, 1], False, "inconclusive"),
        ("Torch.cos", [1], False, "diverged"),
        ("Torch.cos", [100], False, "diverged"),  # Such angles need more than 16 bits.
        ("Torch.round", [1], False, "inconclusive"),
        ("Functional.gelu", [1], True, "diverged"),
        ("Functional.relu", [1], True, "inconclusive"),
        ("Torch.empty_like", [1], False, "match"),
    ],
)
def test_one_error_is_a_fault_or_noise_by_the_kind_of_call(cli, tmp_path, api, inputs, is_backward, verdict):
    target, golden = write_pair(tmp_path, *one_call(api, inputs, max_off, is_backward=is_backward))
    # Noise is no fault, but the call is also the run's end, and that is too far off for a match.
    assert cli.json("diagnose", "-tp", target, "-gp", golden, status=None)["verdict"] == verdict


@pytest.mark.parametrize(
    ("size", "change", "verdict"),
    [
        (100, lambda leaf: scaled(leaf, 0.8), "match"),
        (100, lambda leaf: scaled(leaf, 1.25), "diverged"),
        (100, lambda leaf: scaled(leaf, 0.1), "diverged"),
        (20, lambda leaf: scaled(leaf, 0.8), "diverged"),
        (20, lambda leaf: leaf | {"Mean": leaf["Mean"] + 1.2}, "match"),
    ],
)
def test_a_running_sum_in_bfloat16_stalls_only_where_its_terms_lean(cli, tmp_path, size, change, verdict):
    sides = []
    for run in (Run("bfloat16"), Run()):
        x, y, gradient, passed = (run.value(name, shape=(512, 64)) for name in ("x", "y", "gradient", "passed"))
        summed = run.value("summed", size=size, shape=(64,))
        sides.append(
            {
                "Functional.layer_norm.0.forward": forward([x, run.value("bias", shape=(64,))], [y]),
                "Functional.layer_norm.0.backward": backward([gradient], [passed, summed if sides else change(summed)]),
            }
        )
    target, golden = write_pair(tmp_path, *sides)
    assert cli.json("diagnose", "-tp", target, "-gp", golden, status=None)["verdict"] == verdict


@pytest.mark.parametrize(("size", "verdict"), [(1e-5, "match"), (0.1, "diverged")])
def test_between_modules_a_gradient_that_all_but_vanished_is_noise(cli, tmp_path, size, verdict):
    sides = []
    for run, error in ((Run("bfloat16"), 1.3), (Run(), 1)):
        key, value = run.value("to key", size=size, error=error), run.value("to value")
        ops = {f"Module.{name}.Linear.forward.0": forward([run.value("x")], [run.value(name)]) for name in "kv"}
        ops["Module.v.Linear.backward.0"] = backward([value], [run.value("from value")])
        sides.append(ops | {"Module.k.Linear.backward.0": backward([key], [])})
    target, golden = write_pair(tmp_path, *sides)
    assert cli.json("diagnose", "-tp", target, "-gp", golden, status=None)["verdict"] == verdict


@pytest.mark.parametrize(
    ("name", "target", "golden", "verdict"),
    [
        ("eps", 1e-5, 1e-6, "diverged"),
        ("mode", "sum", "mean", "diverged"),
        ("dim", 0, 1, "diverged"),
        ("dim", -1, 1, "match"),
        ("inplace", True, False, "match"),
        ("value", -65504.0, -3.4e38, "match"),
        ("min", 2.0**-7, 2.0**-23, "match"),
        ("where", "npu:0", "cuda:0", "match"),
    ],
)
def test_arguments_count_unless_they_cannot_change_the_result(cli, tmp_path, name, target, golden, verdict):
    sides = [{"Torch.f.0.forward": forward([tensor()], [tensor()], kwargs={name: scalar(x)})} for x in (target, golden)]
    paths = write_pair(tmp_path, *sides)
    assert cli.json("diagnose", "-tp", paths[0], "-gp", paths[1], status=None)["verdict"] == verdict


def test_rounding_may_send_a_token_to_another_expert(diagnose):
    def routed(rows):
        def activation(run, x, index):
            run.add(f"Torch.argmax.{index}.forward", forward([x], [integers(3)]))
            tokens = run.value("tokens", shape=(rows, 64))
            run.call("Functional.silu", tokens, shape=(rows, 64))
            return run.call("Functional.gelu", x, name=index + 1)

        return activation

    golden = Run().train(activation=routed(30))
    answer = diagnose(Run("bfloat16").train(activation=routed(31)), golden=golden)
    assert answer["verdict"] == "match" and "Rounding changed a selection" in answer["notes"][-1]
    op = "Functional.silu.1.forward"
    assert charged(diagnose(Run("bfloat16", {op: 2}).train(activation=routed(31)), golden=golden)) == [(op, "output")]


def test_checksums_show_what_statistics_do_not(diagnose):
    golden = Run(md5=True).train()
    assert diagnose(Run(md5=True).train(), golden=golden)["basis"] == "checksums"
    answer = diagnose(Run(faults={GELU: lambda leaf: leaf | {"md5": "0badf00d"}}, md5=True).train(), golden=golden)
    assert charged(answer) == [(GELU, "checksum")]
    assert diagnose(Run("bfloat16", md5=True).train(), golden=golden)["verdict"] == "match"


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        (lambda x, i: x[i] * 1.5, "The target is the golden tensor times 1.5."),
        (lambda x, i: x[i] + 0.25, "The target is the golden tensor plus 0.25."),
        (lambda x, i: x[i % 16 * 16 + i // 16], "The target is the golden tensor transposed (dimensions 0 and 1)."),
        (lambda x, i: x[i] * (i % 16 < 12), "64 of 256 elements are wrong, all within [:, 12:16], and all are zero;"),
        (lambda x, i: -x[i] if i == 35 else x[i], "1 of 256 elements is wrong: [2, 3], "),
    ],
)
def test_tensors_say_how_they_went_wrong(cli, tmp_path, change, detail):
    random = Random(1)
    true = [random.gauss(0, 1) for _ in range(256)]
    for side, numbers in (("target", [change(true, i) for i in range(256)]), ("golden", true)):
        statistics = {"Max": max(numbers), "Min": min(numbers), "Mean": sum(numbers) / 256, "data_name": "y.pt"}
        ops = {GELU: forward([], [tensor(math.hypot(*numbers), shape=(16, 16), **statistics)])}
        files = write_rank(tmp_path / side, ops, task="tensor") / "dump_tensor_data"
        files.mkdir()
        (files / "y.pt").write_bytes(pt(numbers, (16, 16)))
    answer = cli.json("diagnose", "-tp", "target", "-gp", "golden", status=3)
    assert answer["suspects"][0]["details"][0].startswith(detail)
    assert (answer["basis"], answer["dumper_config"]) == ("tensors", "")
    (files / "y.pt").write_bytes(b"not a tensor")
    answer = cli.json("diagnose", "-tp", "target", "-gp", "golden", status=None)
    assert "1 tensor is judged by statistics alone" in answer["messages"][0]["text"]


def test_a_second_healthy_run_gives_the_noise(diagnose, tmp_path):
    Run(faults={GELU: 1.0005}, seed=2).train().write(tmp_path / "healthy")
    target = Run(faults={GELU: 0.999}).train()
    assert diagnose(target)["verdict"] == "diverged"
    assert diagnose(target, "--noise", "healthy")["verdict"] == "match"
    assert charged(diagnose(Run(faults={GELU: 1.02}).train(), "--noise", "healthy")) == [(GELU, "output")]


@pytest.mark.parametrize("error", [1.001, 1.5])
def test_a_noise_run_that_is_far_from_the_golden_one_gets_a_warning(diagnose, tmp_path, error):
    Run(faults={"Functional.embedding.0.forward": error}).train().write(tmp_path / "healthy")
    messages = diagnose(Run().train(), "--noise", "healthy")["messages"]
    assert ("it hides faults" in str(messages)) == (error == 1.5)


@pytest.mark.parametrize(
    ("entry", "is_accepted"),
    [
        ("- op: Functional.gelu.*\n  reason: another approximation", True),
        ("\ufeff- module: layers.*\r\n  kind: output\r\n  up_to: 0.2 %\r\n", True),
        ("- {op: '*.gelu.*', up_to: 0.0005}", False),
        ("- {op: '*', kind: argument}", False),
        ("- module: layers.2.up", False),
    ],
)
def test_the_accept_file_excuses_what_it_lists_and_no_more(diagnose, tmp_path, entry, is_accepted):
    (tmp_path / "known.yaml").write_text(entry, newline="")
    later = "Functional.layer_norm.0.backward"
    answer = diagnose(Run(faults={GELU: 1.001, later: 1.5}).train(), "--accept", "known.yaml")
    assert (answer["suspects"][0]["op"], answer["accepted_calls"]) == ((later, 1) if is_accepted else (GELU, 0))
    unused = [message["text"] for message in answer["messages"]]
    assert unused == ([] if is_accepted else ["known.yaml: line 1: this entry accepted nothing"])


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("op: x", "line 1: expected a list of entries"),
        ("- reason: none", "line 1: an entry needs an op or a module"),
        ("- op: x\n  opp: y", 'line 2: there is no key "opp"'),
        ("- op: x\n  kind: outputs", 'line 2: there is no kind "outputs"'),
        ("- op: x\n  up_to: 5", 'line 2: up_to is "5"'),
        ("- op: x\n  op: y", '"op" is given twice'),
    ],
)
def test_a_bad_accept_file_is_an_error_with_its_line(diagnose, tmp_path, text, error):
    (tmp_path / "known.yaml").write_text(text)
    answer = diagnose(Run().train(), "--accept", "known.yaml")
    assert answer["error"].startswith("known.yaml: ") and error in answer["error"]


def test_little_in_common_is_inconclusive_until_a_mapping_pairs_it(diagnose, tmp_path):
    target = Run(faults={GELU: 2}).train()
    for table in ("ops", "construct"):
        setattr(target, table, json.loads(json.dumps(getattr(target, table)).replace("Module.layers", "Module.h")))
    assert "calls in" in diagnose(target)["missing"][0]
    (tmp_path / "cells.yaml").write_text("".join(f"h.{index}: layers.{index}\n" for index in range(4)))
    assert charged(diagnose(target, "-cm", "cells.yaml")) == [(GELU, "output")]


def test_a_run_that_was_cut_short_can_diverge_but_never_match(diagnose):
    for faults, verdict in (({}, "inconclusive"), ({"Functional.gelu.0.forward": 2}, "diverged")):
        target = Run(faults=faults).train()
        target.ops = dict(list(target.ops.items())[:9])
        answer = diagnose(target)
        assert answer["verdict"] == verdict and bool(answer["missing"]) == (not faults)
    target.ops = {}
    assert "holds no values" in diagnose(target)["error"]


@pytest.mark.parametrize(
    "flags", [["-gp", ""], ["--noise", "x"], ["-lm"], ["-gp", "x", "--accept", ""], ["--html", ""]]
)
def test_flags_that_need_a_value_or_a_golden_run_are_usage_errors(cli, flags):
    assert re.search("is empty|needs -gp", cli("diagnose", "-tp", "x", *flags, status=2).stderr)


def test_the_pointer_after_a_comparison_can_be_pasted(cli, tmp_path):
    Run().train().write(tmp_path / "it's $here")
    last = cli("compare", "-tp", "it's $here", "-gp", Run().train().write(tmp_path / "golden")).stdout.splitlines()[-1]
    command = last.partition("rounding: drift")[2]
    assert cli.run(["sh", "-c", f'"$0" --private {command}', cli.program]).stdout.startswith("match")


def test_the_text_lists_a_few_other_suspects_and_counts_the_rest(cli, tmp_path):
    growing = {f"Torch.{api}.0.forward": 1 + 1e-5 * 9**index for index, api in enumerate(APART)}
    for side, faults in (("target", growing), ("golden", {})):
        run = Run(faults=faults)
        for api in APART:
            run.call(f"Torch.{api}", run.value(api))
        run.write(tmp_path / side)
    others = cli("diagnose", "-tp", "target", "-gp", "golden", status=3).stdout.split("Other suspects")[1]
    assert re.findall(r"^  Torch\.(\w+)", others, re.MULTILINE) == APART[1:4] and "and 2 more in --json" in others


@pytest.mark.parametrize(
    ("faults", "flags", "status", "words"),
    [
        ({}, [], 0, "match: no NaN or infinity, and no replicas that differ."),
        ({GELU: poisoned}, [], 3, "diverged: the run is unsound."),
        ({}, ["-gp", "golden"], 0, "Checksums would have shown a single wrong bit."),
        ({GELU: 1 + 1e-9}, ["-gp", "golden"], 3, "diverged: the runs are not the same bit for bit."),
    ],
)
def test_the_text_says_what_one_run_or_checksums_can_tell(cli, tmp_path, faults, flags, status, words):
    Run(faults=faults, md5=True).train().write(tmp_path / "target")
    Run(md5=True).train().write(tmp_path / "golden")
    assert words in cli("diagnose", "-tp", "target", *flags, status=status).stdout


@pytest.mark.parametrize("api", ["pow", "var", "log", "sqrt", "tanh", "exp", "sin", "conv2d", "lstm", "linalg_solve"])
def test_calls_that_amplify_rounding_pass_it_on_and_still_answer_for_a_fault(diagnose, api):
    def train(dtype, faults=None):
        def activation(run, x, index):
            return run.call(f"Torch.{api}", x, run.value("kernel") if api == "conv2d" else 2)

        return Run(dtype, faults).train(2, activation=activation)

    assert diagnose(train("float16"), golden=train("float32"))["verdict"] == "match"
    for op in (f"Torch.{api}.1.forward", f"Torch.{api}.1.backward"):
        assert charged(diagnose(train("float16", {op: 2.0}), golden=train("float32"))) == [(op, "output")]


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [([1, -3e38, 2, 3], "match"), ([1, 2, -1e9, 3], "diverged"), ([2, -1e9, 1, 3], "diverged")],
)
def test_a_mask_may_have_another_value_but_not_other_places_or_scores(cli, tmp_path, scores, verdict):
    for side, numbers in (("target", scores), ("golden", [1, -1e9, 2, 3])):
        leaf = saved(tmp_path / side, "y", numbers) | {"Max": 3, "Min": min(numbers), "Mean": sum(numbers) / 4}
        ops = {"Tensor.masked_fill.0.forward": forward([], [leaf | {"Norm": math.hypot(*numbers)}])}
        write_rank(tmp_path / side, ops, task="tensor")
    assert cli.diagnose("-tp", "target", "-gp", "golden")["verdict"] == verdict

"""A match needs evidence: what drift diagnose says when no call stands out and the dumps show too little."""

import json
import math
import shutil
import struct

import pytest
from dumps import STATISTICS, forward, leaves, tensor, write_rank
from graphs import saved
from runs import Run, html_report, integers, poisoned

GELU = "Functional.gelu.2.forward"
LOSS = "Functional.cross_entropy.0.forward"
WEIGHTS = [f"layers.{index}.{name}.weight" for index in range(4) for name in ("up", "down")]
ONE_DEVICE = ["--rank_size", "1", "1", "--tp", "1", "1", "--pp", "1", "1"]


@pytest.fixture
def diagnose(cli, tmp_path):
    def run(target, golden=None, *flags, step=0):
        target.write(tmp_path / "target", step)
        (golden or Run().train()).write(tmp_path / "golden", step)
        return cli.diagnose("-tp", "target", "-gp", "golden", *flags)

    return run


def missing(answer):
    """The one thing that an inconclusive answer lacks."""
    assert (answer["verdict"], answer["state"], answer["suspects"]) == ("inconclusive", "done", [])
    (text,) = answer["missing"]
    return text


def edited(run, change, names=None):
    run.ops = json.loads(json.dumps(run.ops))
    for name in run.ops if names is None else names:
        for leaf in leaves(run.ops[name]):
            change(leaf)
    return run


def unflushed(leaf):
    for key in STATISTICS:
        leaf.pop(key, None)


def xor(leaf):
    """As summary_mode xor writes it. The checksum stands for the magnitudes alone, as a sign cancels in a real one."""
    leaf["md5"] = leaf["Max"] if leaf["shape"] == [] else "0x" + struct.pack(">d", leaf["Norm"] or 0).hex()
    unflushed(leaf)


def test_the_text_the_document_and_the_report_agree(cli, tmp_path):
    for step in range(2):
        Run().train().write(tmp_path / "golden", step)
    Run().train().write(tmp_path / "target")

    report, done = html_report(cli, "-tp", "target", "-gp", "golden")

    text = missing(cli.diagnose("-tp", "target", "-gp", "golden"))
    assert done.returncode == 1 and done.stdout.startswith("inconclusive: ") and text in done.stdout
    assert "would have been seen" not in done.stdout
    assert report["job"]["diagnosis"]["missing"] == [text]
    assert cli("wait", cli.json("jobs")["jobs"][0]["id"], status=1).stdout.startswith("inconclusive: ")


@pytest.mark.parametrize("side", ["target", "golden"])
@pytest.mark.parametrize("gone", ["step1", "step0", "step1/rank1"])
def test_a_step_or_rank_of_one_run_only_is_missing_unless_one_is_named(cli, tmp_path, side, gone):
    for name in ("target", "golden"):
        for step, rank in ((0, 0), (0, 1), (1, 0), (1, 1)):
            Run().train().write(tmp_path / name, step, rank)
    shutil.rmtree(tmp_path / side / gone)

    text = missing(cli.diagnose("-tp", "target", "-gp", "golden"))

    assert f"only the {'golden' if side == 'target' else 'target'} run has it: {gone[-5:]}" in text
    kept = "step1" if gone == "step0" else "step0"
    for named in (kept, f"{kept}/rank1"):
        assert cli.diagnose("-tp", f"target/{named}", "-gp", f"golden/{named}")["verdict"] == "match"


def test_a_missing_step_counts_across_layouts_and_not_in_the_noise_run(cli, diagnose, tmp_path):
    Run().train().write(tmp_path / "golden", 1)
    assert "step1" in missing(diagnose(Run().train(), None, *ONE_DEVICE))
    Run().train().write(tmp_path / "target", 1)
    Run().train().write(tmp_path / "healthy", 0)
    assert cli.diagnose("-tp", "target", "-gp", "golden", "--noise", "healthy")["verdict"] == "match"


@pytest.mark.parametrize("flags", [[], ONE_DEVICE])
def test_one_folder_is_no_pair(cli, tmp_path, flags):
    (tmp_path / "latest").symlink_to(Run().train().write(tmp_path / "run"))
    Run().train().write(tmp_path / "golden")
    assert "one and the same" in missing(cli.diagnose("-tp", "latest", "-gp", "run", *flags))
    assert "the target itself" in missing(cli.diagnose("-tp", "run", "-gp", "golden", "--noise", "latest", *flags))


@pytest.mark.parametrize("excuse", ["--noise", "--accept"])
def test_runs_that_end_far_apart_are_no_match_whatever_excuses_the_calls(diagnose, tmp_path, excuse):
    (tmp_path / "known").write_text("- op: '*'\n")
    for error, verdict in ((1.002, "match"), (1.2, "inconclusive")):
        Run(faults={GELU: error}).train().write(tmp_path / "healthy")
        answer = diagnose(
            Run(faults={GELU: error}).train(), None, excuse, "healthy" if excuse == "--noise" else "known"
        )
        assert answer["verdict"] == verdict
    assert missing(answer).startswith("The forward pass is off by 17%")


@pytest.mark.parametrize(("dtype", "verdict"), [("bfloat16", "match"), ("float32", "inconclusive")])
def test_how_far_is_far_depends_on_the_dtypes(diagnose, tmp_path, dtype, verdict):
    (tmp_path / "known").write_text("- op: '*'\n")
    faults = {"Functional.cross_entropy.0.backward": 1.03}
    assert diagnose(Run(dtype, faults).train(), None, "--accept", "known")["verdict"] == verdict


def test_noise_that_leaves_only_errors_of_100_percent_to_see_is_no_match(diagnose, tmp_path):
    faults = {f"Functional.{api}.{index}.forward": 2 for api in ("gelu", "linear") for index in range(8)}
    Run(faults=faults).train().write(tmp_path / "healthy")
    assert "only an error of 100%" in missing(diagnose(Run().train(), None, "--noise", "healthy"))


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("kept", [0.5, 0.9])
def test_values_that_were_never_flushed_are_missing(diagnose, side, kept):
    runs = [Run().train(), Run().train()]
    names = list(runs[side].ops)
    edited(runs[side], unflushed, names[int(kept * len(names)) :])
    assert "no values that could be compared" in missing(diagnose(*runs))


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("kept", [0.7, 0.9])
def test_a_dump_that_ends_early_is_missing_its_end(diagnose, side, kept):
    runs = [Run().train(), Run().train()]
    runs[side].ops = dict(list(runs[side].ops.items())[: int(kept * len(runs[side].ops))])
    assert f"calls of the {'target' if side else 'golden run'}, from " in missing(diagnose(*runs))


def test_an_optimizer_that_only_one_dump_shows_is_not_missing(diagnose):
    golden = Run().train()
    for _ in range(20):
        golden.call("Tensor.add_", golden.gradient)
    assert diagnose(Run().train(), golden)["verdict"] == "match"


@pytest.mark.parametrize(("dropped", "verdict"), [("Module.layers.2.", "inconclusive"), (".down.", "match")])
def test_modules_without_a_partner_are_missing_unless_their_parent_has_one(diagnose, dropped, verdict):
    target = Run().train()
    target.ops = {name: op for name, op in target.ops.items() if dropped not in name}
    answer = diagnose(target)
    assert answer["verdict"] == verdict
    assert verdict == "match" or missing(answer).startswith("3 of the golden run's 12 module results")


@pytest.mark.parametrize("loss", ["file", "name"])
def test_a_lost_tensor_file_is_missing(cli, tmp_path, loss):
    for side in ("golden", "target"):
        leaf = saved(tmp_path / side, "y", [1, 2, 3, 4]) | {"Max": 4, "Min": 1, "Mean": 2.5, "Norm": 5.5}
        write_rank(tmp_path / side, {GELU: forward([], [leaf])}, task="tensor")
    assert cli.diagnose("-tp", "target", "-gp", "golden")["verdict"] == "match"
    if loss == "file":
        shutil.rmtree(tmp_path / "target/dump_tensor_data")
    else:
        write_rank(tmp_path / "target", {GELU: forward([], [leaf | {"data_name": ""}])}, task="tensor")
    assert missing(cli.diagnose("-tp", "target", "-gp", "golden")).startswith("1 tensor file could not be compared")


def test_integers_alone_show_nothing(cli, tmp_path):
    for side in ("golden", "target"):
        write_rank(tmp_path / side, {"Torch.arange.0.forward": forward([], [integers()])})
    assert "no tensor of floats" in missing(cli.diagnose("-tp", "target", "-gp", "golden"))


@pytest.mark.parametrize(
    ("op", "change"),
    [
        (LOSS, poisoned),
        (LOSS, lambda leaf: leaf | dict.fromkeys(STATISTICS, -math.inf)),
        ("Functional.embedding.0.backward", lambda leaf: leaf | {"Max": math.inf}),
        ("layers.1.up.weight", poisoned),
    ],
)
def test_nan_at_an_end_of_both_runs_hides_any_difference(diagnose, op, change):
    assert "Both runs have NaN" in missing(diagnose(*(Run(faults={op: change}).train() for _ in range(2))))


def test_a_mask_in_both_runs_does_not_count(diagnose):
    def masked():
        run = Run(faults={GELU: lambda leaf: leaf | {"Min": -math.inf, "Mean": -math.inf, "Norm": math.inf}})
        run.train().add("Tensor.masked_fill.0.forward", forward([], [tensor(math.inf, Min=-math.inf)]))
        return run

    assert diagnose(masked(), masked())["verdict"] == "match"


@pytest.mark.parametrize(("is_last", "suspects"), [(True, ["Tensor.addcdiv_.0.forward"]), (False, [])])
def test_nan_from_a_call_without_a_partner_is_found_if_it_reaches_an_end(diagnose, is_last, suspects):
    target = Run(faults={"Tensor.addcdiv_.0.forward": poisoned}).train()
    target.call("Tensor.addcdiv_", target.gradient)
    if not is_last:
        target.call("Tensor.add_", target.gradient)
    assert [suspect["op"] for suspect in diagnose(target)["suspects"]] == suspects


@pytest.mark.parametrize("step", [0, 1, 5000])
@pytest.mark.parametrize(
    ("dtype", "faults", "kind"),
    [
        ("float32", {GELU: 1 + 2e-5}, "output"),
        ("float32", {"layers.1.up.weight": 1.001}, "parameter"),
        ("bfloat16", {"layers.1.up.weight": 1.03}, "parameter"),
    ],
)
def test_the_number_of_a_step_loosens_nothing(diagnose, step, dtype, faults, kind):
    assert [suspect["kind"] for suspect in diagnose(Run(dtype, faults).train(), step=step)["suspects"]] == [kind]


@pytest.mark.parametrize("step", [0, 5000])
@pytest.mark.parametrize(("error", "verdict"), [(1 + 5e-6, "match"), (1.001, "inconclusive"), (1.5, "diverged")])
def test_weights_that_all_differ_at_the_start_may_have_drifted(diagnose, step, error, verdict):
    answer = diagnose(Run(faults=dict.fromkeys(WEIGHTS, error)).train(), step=step)
    assert (answer["verdict"], answer["weights"]) == (verdict, "same" if verdict == "match" else "different")
    assert "may have drifted apart by themselves" in answer["notes"][0]


def test_a_fault_is_named_in_runs_that_have_drifted(diagnose):
    answer = diagnose(Run(faults=dict.fromkeys(WEIGHTS, 1.001) | {GELU: 1.5}).train(), step=7)
    assert [suspect["op"] for suspect in answer["suspects"]] == [GELU]


def test_weights_that_went_through_bfloat16_have_not_drifted(diagnose):
    def rounded(leaf):
        return leaf | {key: round(leaf[key] * 512) / 512 for key in ("Max", "Min")}

    assert diagnose(Run(faults=dict.fromkeys(WEIGHTS, rounded)).train())["suspects"][0]["kind"] == "parameter"


def test_equal_xor_checksums_say_what_they_cannot_see(cli, diagnose):
    answer = diagnose(edited(Run().train(), xor), edited(Run().train(), xor))
    assert (answer["verdict"], answer["xor_checksums"]) == ("match", True)
    text = cli("diagnose", "-tp", "target", "-gp", "golden").stdout
    assert "flipped sign" in text and "single wrong bit" not in text
    assert "summary_mode xor" in missing(cli.diagnose("-tp", "target"))


def test_an_xor_dumps_loss_is_compared_as_a_number(diagnose):
    answer = diagnose(edited(Run(faults={LOSS: 3}).train(), xor), edited(Run().train(), xor))
    assert (answer["suspects"][0]["op"], answer["suspects"][0]["error"]) == (LOSS, pytest.approx(2))


def test_xor_checksums_tell_nothing_across_dtypes_or_against_other_summaries(diagnose):
    golden = edited(Run().train(), xor)
    assert "summary_mode xor" in missing(diagnose(edited(Run("bfloat16").train(), xor), golden))
    assert "summary_mode xor" in missing(diagnose(Run().train(), golden))
    assert "the same summary_mode" in diagnose(Run(md5=True).train(), golden)["error"]


def with_metric(faults):
    """An accuracy follows the loss, and there is no backward pass."""
    run = Run(faults=faults)
    run.call("Functional.cross_entropy", run.block(0, run.value("x")), shape=())
    run.call("Tensor.mean", run.value("hits"), shape=())
    return run


def test_the_loss_is_the_end_although_a_metric_follows_it(diagnose, tmp_path):
    assert LOSS in missing(diagnose(with_metric({LOSS: poisoned}), with_metric({LOSS: poisoned})))
    (tmp_path / "known").write_text("- op: '*'\n")
    assert "off by 50%" in missing(diagnose(with_metric({LOSS: 2}), with_metric({}), "--accept", "known"))


def test_an_infinite_end_that_no_call_made_is_no_match(cli, diagnose):
    target = Run(faults={"Tensor.add_.0.forward": lambda leaf: leaf | {"Max": math.inf}}).train()
    target.call("Tensor.add_", target.gradient, math.inf)
    assert "no recorded call made it" in missing(diagnose(target))
    assert "no recorded call made it" in missing(cli.diagnose("-tp", "target"))


def test_a_buffer_after_the_backward_pass_is_no_end(diagnose):
    runs = [Run(faults={"Tensor.narrow.0.forward": poisoned}).train() for _ in range(2)]
    for run in runs:
        run.call("Tensor.narrow", run.gradient)
    assert diagnose(*runs)["verdict"] == "match"


def test_gradients_without_values_are_missing_however_few_they_are(diagnose):
    runs = [Run().train(), Run().train()]
    name = "Module.layers.0.up.Linear.parameters_grad.0"
    for run in runs:
        run.add(name, {"weight": [run.value("gradient")]})
        run.call("Tensor.add_", run.gradient)
    assert name in missing(diagnose(edited(runs[0], unflushed, [name]), runs[1]))


def test_calls_that_pair_without_their_values_are_missing(diagnose):
    runs = [Run().train(), Run().train()]
    for run, dropped in zip(runs, (("output",), ("input_args", "input")), strict=True):
        run.ops = {name: op | {key: [] for key in dropped if key in op} for name, op in run.ops.items()}
    assert missing(diagnose(*runs))


def chain(start=0):
    run = Run()
    for index in range(start, 60):
        run.call(f"Torch.f{index}", run.value(f"x{index}"))
    return run


@pytest.mark.parametrize(("start", "verdict"), [(10, "match"), (25, "inconclusive")])
def test_without_modules_a_long_stretch_without_partners_is_missing(diagnose, start, verdict):
    answer = diagnose(chain(start), chain())
    assert answer["verdict"] == verdict
    assert verdict == "match" or missing(answer).startswith("25 calls in a row of the golden run")


def test_without_modules_activations_are_not_taken_for_weights(diagnose):
    runs = Run("bfloat16", {f"x{index}": 1.01 for index in range(8)}), Run()
    for run in runs:
        for index in range(8):
            run.call("Torch.exp", run.result(f"x{index}", f"x{index}", []) | {"requires_grad": True})
    assert diagnose(*runs)["weights"] == "unknown"


def test_an_optimizers_calls_do_not_count_as_noise(diagnose):
    runs = [Run("bfloat16").train(), Run().train()]
    for run in runs:
        for _ in range(20):
            run.call("Tensor.addcdiv_", run.gradient, size=1e-3)
    assert diagnose(*runs)["sensitivity"] < 0.1

"""diagnose on runs that cut one batch in different ways: data-parallel ranks and micro-batches, folded."""

import json
import math
import shutil
from dataclasses import replace

import pytest
from dumps import STATISTICS, forward, leaves, tensor
from runs import scaled
from training import BOTH, Training, cut_after, diagnose, first_suspect, rewrite, times, with_first, write_both

TANH = "Torch.tanh.1.forward"
SPIKE = with_first(5.0)
LINEAR, GRADIENT = "Module.model.layers.1.Linear.forward.0", "Module.model.layers.1.Linear.parameters_grad.0"


@pytest.mark.parametrize("level", ["mix", "L0"])
@pytest.mark.parametrize(
    ("dp", "passes", "layout"),
    [
        (2, 1, "2 data-parallel ranks"),
        (1, 4, "one device, 4 micro-batches"),
        (2, 2, "2 data-parallel ranks, 2 micro-batches"),
    ],
)
def test_a_batch_in_parts_matches_the_whole(cli, dp, passes, layout, level):
    whole = Training(steps=2, level=level)
    answer = diagnose(cli, replace(whole, dp=dp, passes=passes), whole)
    assert (answer["verdict"], answer["target_layout"], answer["golden_layout"]) == ("match", layout, "one device")
    assert cli.diagnose("-tp", "golden", "-gp", "target")["verdict"] == "match"


def test_both_runs_may_be_cut(cli):
    assert diagnose(cli, Training(dp=2, passes=2), Training(dp=4))["verdict"] == "match"


@pytest.mark.parametrize(
    "place",
    [(TANH, 1, 0), ("Torch.tanh.5.forward", 0, 0), ("Torch.tanh.6.forward", 1, 1), ("Torch.tanh.1.backward", 1, 1)],
)
def test_a_fault_is_charged_to_its_micro_batch_rank_and_step(cli, place):
    answer = diagnose(cli, Training(dp=2, passes=2, steps=2, faults={place: SPIKE}), Training(steps=2))
    assert first_suspect(answer) == place


@pytest.mark.parametrize("place", [(TANH, 0, 0), ("Torch.tanh.5.forward", 1, 1), ("Torch.tanh.1.backward", 1, 0)])
def test_a_fault_that_moves_both_extremes_is_charged_to_its_part(cli, place):
    answer = diagnose(cli, Training(dp=2, passes=2, steps=2, faults={place: times(5)}), Training(steps=2))
    assert (first_suspect(answer), answer["suspects"][0]["ranks"]) == (place, [place[1]])


def test_a_wrong_loss_is_charged_to_its_rank(cli):
    op = "Functional.mse_loss.0.forward"
    write_both(cli, Training(dp=4), Training())
    rewrite(cli.cwd / "target/step0/rank2", lambda ops: ops[op].update(output=[scaled(ops[op]["output"][0], 2)]))
    assert first_suspect(cli.diagnose(*BOTH)) == (op, 2, 0)


@pytest.mark.parametrize("faults", [{2: 0.9}, dict.fromkeys(range(4), 3)], ids=["faint", "everywhere"])
def test_no_rank_is_singled_out_where_statistics_cannot_tell(cli, faults):
    target = Training(dp=4, faults={(TANH, rank, 0): times(factor) for rank, factor in faults.items()})
    first = diagnose(cli, target, Training())["suspects"][0]
    assert (first["op"], first["ranks"]) == (TANH, [0, 1, 2, 3]) and "or only some" in str(first["details"])


@pytest.mark.parametrize(("passes", "rank"), [(1, 0), (1, 2), (2, 3)])
def test_a_gradient_that_no_sum_explains_is_found_in_one_step(cli, passes, rank):
    answer = diagnose(cli, Training(dp=4, passes=passes, faults={(GRADIENT, rank, 0): times(100)}), Training())
    assert first_suspect(answer) == (f"{GRADIENT[:-1]}{passes - 1}", rank, 0)


def test_a_gradient_of_zero_on_all_ranks_is_found_in_one_step(cli):
    answer = diagnose(cli, Training(dp=2, faults={(GRADIENT, rank, 0): times(0) for rank in range(2)}), Training())
    assert first_suspect(answer)[0] == GRADIENT and "no nearer than 0 against" in answer["suspects"][0]["reason"]


@pytest.mark.parametrize("rank", [0, 2])
def test_a_weight_that_one_rank_freezes_is_found(cli, rank):
    write_both(cli, Training(dp=4), Training())
    rewrite(
        cli.cwd / f"target/step0/rank{rank}",
        lambda ops: ops[LINEAR]["parameters"]["weight"].update(requires_grad=False),
    )
    assert first_suspect(cli.diagnose(*BOTH)) == (LINEAR, rank, 0)


NAN_CALL = {"Tensor.mul.9.forward": forward([tensor()], [tensor(math.nan, Max=math.nan, Min=math.nan)])}
EMPTY = {"shape": [0, 4, 8], **dict.fromkeys(STATISTICS)}
ODDITIES = {
    f"{GRADIENT} has a gradient": lambda ops: ops.pop(GRADIENT),
    f"{TANH} has another dtype": lambda ops: ops[TANH]["output"][0].update(dtype="torch.bfloat16"),
    "Tensor.mul.9.forward is called and gives NaN": lambda ops: ops.update(NAN_CALL),
    f"{LINEAR} has an empty result": lambda ops: ops[LINEAR]["output"][0].update(EMPTY),
    "different levels": lambda ops: [ops.pop(op) for op in list(ops) if not op.startswith("Module.")],
}


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("reason", ODDITIES)
def test_a_rank_that_is_unlike_the_others_is_no_match(cli, reason, rank):
    write_both(cli, Training(dp=4), Training())
    rewrite(cli.cwd / f"target/step0/rank{rank}", ODDITIES[reason])
    answer = cli.diagnose(*BOTH)
    assert answer["verdict"] != "match" and (rank == 0 or reason in str(answer["missing"])), answer


def test_a_call_that_only_one_rank_makes_is_no_fault(cli):
    write_both(cli, Training(dp=4), Training())
    rewrite(
        cli.cwd / "target/step0/rank2",
        lambda ops: ops.update({"Tensor.mul.9.forward": forward([tensor()], [tensor()])}),
    )
    assert cli.diagnose(*BOTH)["verdict"] == "match"


def test_equal_outcomes_are_called_equal(cli):
    loss, gradients, _ = diagnose(cli, Training(), Training())["outcomes"]
    assert (loss, gradients) == ("Loss: 0.687 in both runs.", "Gradients: no difference.")


def test_sixty_four_ranks_are_folded(cli):
    healthy = Training(dp=64, batch=64)
    answer = diagnose(cli, healthy, Training(batch=64))
    assert (answer["verdict"], answer["ranks"]) == ("match", 64)
    replace(healthy, faults={(TANH, 37, 0): SPIKE}).write(cli.cwd / "target")
    assert first_suspect(cli.diagnose(*BOTH)) == (TANH, 37, 0)


def test_the_flags_only_state_what_would_be_found(cli):
    flags = ["--rank_size", "4", "1", "--tp", "1", "1", "--pp", "1", "1"]
    faulty = Training(dp=4, faults={(TANH, 3, 0): SPIKE})
    assert diagnose(cli, Training(dp=4), Training(), *flags)["verdict"] == "match"
    assert first_suspect(diagnose(cli, faulty, Training(), *flags)) == (TANH, 3, 0)


def test_a_loss_that_is_not_divided_by_the_number_of_micro_batches(cli):
    answer = diagnose(cli, Training(passes=4, divides_loss=False), Training())
    assert first_suspect(answer)[0].startswith("Functional.mse_loss.0.")
    assert "Gradients: all are 4 times the golden run's, which is the number of micro-batches." in answer["outcomes"]


def test_a_larger_batch_is_other_data(cli):
    answer = diagnose(cli, Training(dp=2, batch=12), Training())
    assert (first_suspect(answer)[0], answer["suspects"][0]["kind"]) == ("Functional.embedding.0.forward", "data")


@pytest.mark.parametrize("rank", [0, 2])
def test_nan_on_one_rank_is_found(cli, rank):
    answer = diagnose(cli, Training(dp=4, faults={(TANH, rank, 0): with_first(math.nan)}), Training())
    assert (first_suspect(answer), answer["suspects"][0]["kind"]) == ((TANH, rank, 0), "nonfinite")


@pytest.mark.parametrize("rank", [0, 2])
def test_nan_in_one_ranks_gradient_is_no_match(cli, rank):
    op = "Module.model.layers.1.Linear.parameters_grad.0"
    answer = diagnose(cli, Training(dp=4, faults={(op, rank, 0): with_first(math.nan)}), Training())
    assert answer["verdict"] != "match" and op in str([answer["suspects"], answer["missing"]])


@pytest.mark.parametrize("rank", range(4))
def test_a_missing_rank_is_no_other_data(cli, rank):
    write_both(cli, Training(dp=4), Training())
    shutil.rmtree(cli.cwd / f"target/step0/rank{rank}")
    answer = cli.diagnose(*BOTH)
    assert answer["verdict"] == "inconclusive" and "Dump all ranks" in answer["missing"][0]
    assert cli.diagnose("-tp", "golden", "-gp", "target")["verdict"] == "inconclusive"
    done = cli("diagnose", *BOTH, status=1)
    assert (done.stdout + done.stderr).count("Dump ") == 1 and "not compared" not in done.stdout + done.stderr
    assert "0 of 0" not in done.stdout and "same" not in done.stdout


@pytest.mark.parametrize("calls", [39, 50])
def test_a_missing_micro_batch_is_no_other_data(cli, calls):
    write_both(cli, Training(dp=2, passes=2), Training())
    rewrite(cli.cwd / "target/step0/rank1", cut_after(calls))
    (reason,) = cli.diagnose(*BOTH)["missing"]
    assert "hold 3 parts of the batch, and it would take 4" in reason


@pytest.mark.parametrize("cut", [Training(passes=2), Training(dp=2)], ids=["passes", "ranks"])
@pytest.mark.parametrize("side", ["target", "golden"])
def test_parts_are_no_other_data_where_one_run_lacks_modules(cli, cut, side):
    write_both(cli, cut, Training())
    for file in (cli.cwd / side).rglob("dump.json"):
        rewrite(file.parent, drop_modules)
    for runs in (BOTH, ("-tp", "golden", "-gp", "target")):
        assert "split in different ways" in cli.diagnose(*runs)["missing"][0]


@pytest.mark.parametrize(("first", "later"), [({}, {"dp": 4}), ({}, {"passes": 4}), ({"dp": 2}, {"dp": 4})])
def test_a_step_with_another_layout_is_left_out(cli, first, later):
    write_both(cli, Training(**first), Training(steps=2))
    Training(first_step=1, numbered_from=1, **later).write(cli.cwd / "target")
    assert "target/step1 are not those of the first step" in cli.diagnose(*BOTH)["missing"][0]
    assert cli.diagnose("-tp", "target/step1", "-gp", "golden/step1")["verdict"] == "match"


def test_another_batch_size_in_a_later_step_is_other_data(cli):
    write_both(cli, Training(), Training(steps=2))
    Training(first_step=1, numbered_from=1, batch=4).write(cli.cwd / "target")
    assert first_suspect(cli.diagnose(*BOTH))[2] == 1


def test_a_step_with_fewer_ranks_is_not_judged(cli):
    write_both(cli, Training(dp=4, steps=2), Training(steps=2))
    shutil.rmtree(cli.cwd / "target/step1/rank3")
    assert "(target: 3 data-parallel ranks; golden" in cli.diagnose(*BOTH)["missing"][0]


def test_a_lone_process_lacks_no_ranks(cli):
    write_both(cli, Training(passes=2), Training())
    (cli.cwd / "target/step0/rank0").rename(cli.cwd / "target/step0/proc4711")
    assert cli.diagnose(*BOTH)["verdict"] == "match"


def test_a_folder_without_a_number_is_no_part_of_the_batch(cli):
    write_both(cli, Training(dp=2), Training())
    shutil.copytree(cli.cwd / "target/step0/rank1", cli.cwd / "target/step0/rank")
    answer = cli.diagnose(*BOTH)
    assert (answer["verdict"], answer["target_layout"]) == ("inconclusive", "2 data-parallel ranks")


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("calls", [8, 17, 25])
def test_a_rank_that_stops_early_is_neither_a_match_nor_a_suspect(cli, rank, calls):
    write_both(cli, Training(dp=4), Training())
    rewrite(cli.cwd / f"target/step0/rank{rank}", cut_after(calls))
    assert cli.diagnose(*BOTH)["verdict"] == "inconclusive"
    assert cli.diagnose("-tp", "golden", "-gp", "target")["verdict"] == "inconclusive"


def test_a_fault_before_a_rank_stops_is_still_found(cli):
    write_both(cli, Training(dp=4, faults={(TANH, 2, 0): SPIKE}), Training())
    rewrite(cli.cwd / "target/step0/rank2", cut_after(17))
    assert first_suspect(cli.diagnose(*BOTH)) == (TANH, 2, 0)


@pytest.mark.parametrize("text", ['{"data": {', '{"data": {}}'])
@pytest.mark.parametrize("rank", [0, 2])
def test_a_damaged_rank_is_named(cli, rank, text):
    write_both(cli, Training(dp=4), Training())
    (cli.cwd / f"target/step0/rank{rank}/dump.json").write_text(text)
    assert f"target/step0/rank{rank}/dump.json" in cli("diagnose", *BOTH, status=1).stderr


@pytest.mark.parametrize(("rank", "verdict"), [(0, "inconclusive"), (2, "diverged")])
def test_a_weight_that_differs_on_one_rank_is_no_match(cli, rank, verdict):
    op = "Module.model.layers.2.Linear.forward.0"
    write_both(cli, Training(dp=4), Training())
    rewrite(
        cli.cwd / f"target/step0/rank{rank}",
        lambda ops: ops[op]["parameters"].update(weight=scaled(ops[op]["parameters"]["weight"], 1.01)),
    )
    answer = cli.diagnose(*BOTH)
    assert answer["verdict"] == verdict and op in str([answer["suspects"], answer["missing"]])


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("calls", ["", ".backward"])
def test_a_rank_without_statistics_has_no_nan(cli, rank, calls):
    def blank(ops):
        for leaf in leaves([content for op, content in ops.items() if calls in op]):
            leaf.update(dict.fromkeys(STATISTICS))

    write_both(cli, Training(dp=4), Training())
    rewrite(cli.cwd / f"target/step0/rank{rank}", blank)
    assert cli.diagnose(*BOTH)["verdict"] == "inconclusive"


def add_checksums(ops):
    for leaf in leaves(ops):
        leaf["md5"] = f"{hash(json.dumps(leaf)) % 2**32:08x}"


def keep_only_checksums(ops):
    for leaf in leaves(ops):
        leaf["md5"] = f"0x{hash(tuple(leaf.pop(key) for key in STATISTICS)) % 2**64:016x}"


def add_empty_tensor(ops):
    ops[TANH]["input_args"].append(tensor(None, shape=(0, 4), Max=None, Min=None, Mean=None))


def drop_modules(ops):
    for op in [op for op in ops if op.startswith("Module.")]:
        del ops[op]


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (add_checksums, "match"),
        (add_empty_tensor, "match"),
        (keep_only_checksums, "inconclusive"),
        (drop_modules, "inconclusive"),
    ],
)
def test_other_kinds_of_dump_raise_no_alarm(cli, change, verdict):
    write_both(cli, Training(dp=2), Training())
    for file in cli.cwd.rglob("dump.json"):
        rewrite(file.parent, change)
    assert cli.diagnose(*BOTH)["verdict"] == verdict

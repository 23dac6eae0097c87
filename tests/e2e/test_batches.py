"""diagnose on runs that cut one batch in different ways: data-parallel ranks and micro-batches, folded."""

import json
import math
import shutil
from dataclasses import replace

import pytest
from dumps import STATISTICS, leaves, tensor
from runs import scaled
from training import BOTH, Training, cut_after, diagnose, first_suspect, rewrite, with_first, write_both

TANH = "Torch.tanh.1.forward"
SPIKE = with_first(5.0)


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


@pytest.mark.parametrize("rank", [1, 2])
def test_a_missing_rank_is_no_other_data(cli, rank):
    write_both(cli, Training(dp=4), Training())
    shutil.rmtree(cli.cwd / f"target/step0/rank{rank}")
    answer = cli.diagnose(*BOTH)
    assert answer["verdict"] == "inconclusive" and "Dump all ranks" in answer["missing"][0]


def test_a_step_with_fewer_ranks_is_not_judged(cli):
    write_both(cli, Training(dp=4, steps=2), Training(steps=2))
    shutil.rmtree(cli.cwd / "target/step1/rank3")
    assert "step1 has 3 ranks" in cli("diagnose", *BOTH, status=1).stderr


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

"""Layouts that are found with no flags, and the names of wrappers."""

import shutil
from dataclasses import replace

import pytest
from graphs import visualize
from sharded import TOKENS, Job, part, turned
from training import BOTH, Training, diagnose, first_suspect, times, with_first, write_both

ONE = Job(task="statistics", takes_tokens=True)
LAYOUTS = {
    "2 tensor-parallel ranks": replace(ONE, tp=2),
    "4 tensor-parallel ranks": replace(ONE, tp=4, sequence_parallel=True),
    "2 pipeline-parallel ranks": replace(ONE, pp=2),
    "2 pipeline-parallel ranks, 2 chunks on each": replace(ONE, pp=2, vpp=2),
    "2 tensor-parallel × 2 pipeline-parallel ranks": replace(ONE, tp=2, pp=2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_found_and_named(cli, layout):
    answer = diagnose(cli, LAYOUTS[layout], ONE)
    assert (answer["verdict"], answer["target_layout"], answer["golden_layout"]) == ("match", layout, "one device")


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_a_fault_is_charged_to_its_slice_and_stage(cli, task):
    golden = Job(task=task)
    answer = diagnose(cli, replace(golden, tp=2, pp=2, faults={("activation", 3, 3): times(3)}), golden)
    assert first_suspect(answer) == ("Functional.silu.1.forward", 3, 0)


def test_replicas_of_equal_number_meet_one_by_one(cli):
    answer = diagnose(cli, replace(ONE, tp=2, dp=2, faults={("activation", 1, 2): times(3)}), replace(ONE, dp=2))
    assert first_suspect(answer) == ("Functional.silu.1.forward", 2, 0)
    assert answer["target_layout"] == "2 data-parallel × 2 tensor-parallel ranks"


class Accumulating(Job):
    """Replicas share one batch, and a hook adds up a gradient that tensor-parallel ranks have copies of."""

    def tokens(self):
        return part(TOKENS, self.replica, self.dp)

    def layer_backward(self, parent, local, layer, gradients):
        sums = [[[sum(numbers) for numbers in turned(x)]] for x in gradients]
        self.add("Tensor.add_", parent, [sums], sums)
        return super().layer_backward(parent, local, layer, gradients)


def test_the_terms_of_replicas_are_no_slices_of_copies(cli):
    target, golden = (Accumulating(task="statistics", takes_tokens=True, **sizes) for sizes in ({"dp": 2}, {"tp": 2}))
    assert diagnose(cli, target, golden)["verdict"] == "match"


def test_equal_layouts_are_named_once(cli):
    write_both(cli, replace(ONE, tp=2), replace(ONE, tp=2))
    assert "\nBoth runs: 2 tensor-parallel ranks.\n" in cli("diagnose", *BOTH).stdout


@pytest.mark.parametrize(
    ("tp", "pp", "rank"),
    [(2, 1, 0), (2, 1, 1), (4, 1, 2), (4, 1, 3), (1, 2, 0), (1, 2, 1), (1, 4, 3), *((2, 2, n) for n in range(4))],
)
def test_a_missing_rank_raises_no_alarm(cli, tp, pp, rank):
    write_both(cli, replace(ONE, tp=tp, pp=pp), ONE)
    shutil.rmtree(cli.cwd / f"target/step0/rank{rank}")
    answer = cli.diagnose(*BOTH)
    assert answer["verdict"] == "inconclusive" and "Dump all ranks" in answer["missing"][0], answer


def test_a_fault_in_the_only_stage_that_was_dumped_is_still_found(cli):
    write_both(cli, replace(ONE, pp=2, faults={("activation", 0, 0): times(3)}), ONE)
    shutil.rmtree(cli.cwd / "target/step0/rank1")
    assert first_suspect(cli.diagnose(*BOTH)) == ("Functional.silu.0.forward", 0, 0)


def test_ranks_that_start_on_slices_of_the_sequence_are_no_pipeline(cli):
    golden = Job(task="statistics")
    answer = diagnose(cli, replace(golden, tp=2, sequence_parallel=True), golden)
    assert (answer["verdict"], answer["target_layout"]) == ("match", "2 tensor-parallel ranks")


def test_one_whole_copy_of_the_model_is_enough(cli):
    write_both(cli, replace(ONE, tp=2, pp=2, dp=2), ONE)
    for rank in (2, 3, 6, 7):
        shutil.rmtree(cli.cwd / f"target/step0/rank{rank}")
    assert cli.diagnose(*BOTH)["verdict"] == "match"


def test_graph_visualize_merges_by_itself(cli):
    write_both(cli, replace(ONE, tp=2, pp=2), ONE)
    result = visualize(cli, "target", "golden")
    assert "The layouts differ, so each run's ranks are merged." in str(result.job["summary"]["remarks"])
    assert {row["graph_id"] for row in result.rows} == {"NPU_0_0", "Bench_0_0"}
    assert "Module.0.decoder.layers.3.Layer.forward.0" in result.graph()


@pytest.mark.parametrize(("tp", "warns"), [(2, True), (1, False)])
def test_compare_says_when_the_layouts_differ(cli, tp, warns):
    write_both(cli, replace(ONE, tp=tp), ONE)
    assert ("split in different ways" in cli("compare", *BOTH, "-o", "out").stderr) == warns


@pytest.mark.parametrize("dp", [1, 2])
@pytest.mark.parametrize("wrapper", ["module", "_orig_mod.module", "base_model.model", "_fsdp_wrapped_module"])
def test_a_wrappers_name_needs_no_mapping(cli, wrapper, dp):
    wrapped, place = Training(dp=dp, prefix=f"{wrapper}.model"), ("Functional.linear.2.forward", dp - 1, 0)
    assert diagnose(cli, wrapped, Training())["verdict"] == "match"
    assert first_suspect(diagnose(cli, replace(wrapped, faults={place: with_first(9.0)}), Training())) == place


def test_names_that_still_differ_are_shown_from_each_side(cli):
    answer = diagnose(cli, Training(prefix="net", level="L0"), Training(level="L0"))
    assert answer["verdict"] == "inconclusive"
    assert "target has net.embedding," in answer["missing"][0] and "run has model.embedding," in answer["missing"][0]

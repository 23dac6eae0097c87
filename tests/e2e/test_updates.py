"""diagnose over several steps: the outcomes, the weights' updates, and steps that have other numbers."""

from dataclasses import replace

import pytest
from training import BOTH, LINEARS, Training, diagnose, first_suspect, times

FIRST = "Module.model.embedding.Embedding.forward.0"
TWO_STEPS = Training(steps=2)
GOLDEN = pytest.mark.parametrize("golden", [TWO_STEPS, Training(dp=2, steps=2)], ids=["folded", "rank by rank"])


def test_the_outcomes_come_first(cli):
    answer = diagnose(cli, Training(dp=2, steps=2), TWO_STEPS)
    lines = cli("diagnose", *BOTH).stdout.splitlines()
    assert [line.split(":")[0] for line in answer["outcomes"]] == ["Loss", "Gradients", "Update after step 0"]
    assert lines[1:5] == ["Target: 2 data-parallel ranks; golden: one device.", *answer["outcomes"]]


def test_one_step_says_that_it_shows_no_update(cli):
    answer = diagnose(cli, Training(rate=0), Training())
    assert answer["verdict"] == "match" and answer["outcomes"][-1].startswith("Updated weights: not seen.")


def test_an_optimizer_that_never_runs(cli):
    answer = diagnose(cli, replace(TWO_STEPS, rate=0), TWO_STEPS)
    assert first_suspect(answer) == (FIRST, 0, 1)
    assert "only the golden run has updated it" in answer["suspects"][0]["reason"]
    assert "the optimizer is at fault" in str(answer["suspects"][0]["details"])


@GOLDEN
def test_a_weight_that_the_optimizer_leaves_out(cli, golden):
    answer = diagnose(cli, Training(dp=2, steps=2, stuck=(LINEARS[2],)), golden)
    assert first_suspect(answer) == ("Module.model.layers.2.Linear.forward.0", 0, 1)


@GOLDEN
def test_a_sum_in_place_of_a_mean_is_the_number_of_ranks(cli, golden):
    answer = diagnose(cli, Training(dp=2, steps=2, reduction="sum"), golden)
    assert first_suspect(answer) == (FIRST, 0, 1)
    assert answer["suspects"][0]["reason"].endswith("times the golden run's, which is the number of ranks")


def test_a_reduction_that_only_the_target_makes_answers_for_such_a_factor(cli):
    healthy, golden = Training(dp=2, steps=2, shows_reduction=True), Training(dp=2, steps=2)
    assert diagnose(cli, healthy, golden)["verdict"] == "match"
    answer = diagnose(cli, replace(healthy, reduction="sum"), golden)
    assert first_suspect(answer) == ("Distributed.all_reduce.0.forward", 0, 0)


@GOLDEN
def test_gradients_that_are_never_reduced(cli, golden):
    op, _, step = first_suspect(diagnose(cli, Training(dp=2, steps=2, reduction="none"), golden))
    assert (op, step) == (FIRST, 1)


def test_a_fault_before_the_update_comes_first(cli):
    place = ("Torch.tanh.2.backward", 0, 0)
    assert first_suspect(diagnose(cli, replace(TWO_STEPS, faults={place: times(2)}), TWO_STEPS)) == place


@pytest.mark.parametrize("first", [0, 10])
@pytest.mark.parametrize("dp", [1, 2])
def test_a_resumed_run_may_number_its_steps_anew(cli, first, dp):
    resumed = Training(dp=dp, steps=2, first_step=2, numbered_from=first)
    answer = diagnose(cli, resumed, Training(steps=4))
    assert (answer["verdict"], answer["steps"]) == ("match", 2)
    assert f"The target's step {first} starts as the golden run's step 2 does" in answer["notes"][-1]

    replace(resumed, faults={("Torch.tanh.1.forward", 0, 3): times(2)}).write(cli.cwd / "target")
    assert first_suspect(cli.diagnose(*BOTH)) == ("Torch.tanh.1.forward", 0, first + 1)

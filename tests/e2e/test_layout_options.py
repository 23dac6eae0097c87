"""diagnose's options and executors on runs whose layouts are found, and whose batches are folded."""

import json
import shutil
from dataclasses import replace

import pytest
from api import Api
from harness import TIMEOUT, Drift
from runs import html_report
from sharded import Job
from split import essence, stand_in_for_slurm
from training import BOTH, Training, cut_after, diagnose, first_suspect, rewrite, times, with_first, write_both

PLACE = ("Torch.tanh.5.forward", 1, 1)
GOLDEN = Training(steps=2)
HEALTHY = Training(dp=2, passes=2, steps=2)
FAULTY = replace(HEALTHY, faults={PLACE: with_first(5.0)})
SHARDED = Job(tp=2, dp=2, task="statistics", faults={("activation", 1, 3): times(3)}), Job(dp=2, task="statistics")
PAIRS = {
    "folded": (FAULTY, GOLDEN),
    "update": (replace(HEALTHY, reduction="sum", steps=3), Training(steps=3)),
    "reduction": (Training(dp=2, steps=3, reduction="sum", shows_reduction=True), Training(dp=2, steps=3)),
    "merged": SHARDED,
}


def test_a_mapping_pairs_folded_modules(cli):
    (cli.cwd / "cells.yaml").write_text("net: model\n")
    assert diagnose(cli, replace(HEALTHY, prefix="net"), GOLDEN)["verdict"] == "inconclusive"
    assert cli.diagnose(*BOTH, "-cm", "cells.yaml")["verdict"] == "match"
    assert first_suspect(diagnose(cli, replace(FAULTY, prefix="net"), GOLDEN, "-cm", "cells.yaml")) == PLACE


@pytest.mark.parametrize(
    "noise", [GOLDEN, Training(dp=4, steps=2), Training(first_step=1, numbered_from=1)], ids=["same", "cut", "later"]
)
def test_a_healthy_run_may_have_any_cut_and_steps(cli, noise):
    noise.write(cli.cwd / "noise")
    assert diagnose(cli, HEALTHY, GOLDEN, "--noise", "noise")["verdict"] == "match"
    assert first_suspect(diagnose(cli, FAULTY, GOLDEN, "--noise", "noise")) == PLACE


def test_a_folded_call_can_be_accepted(cli):
    (cli.cwd / "known.yaml").write_text("- op: Torch.tanh.*\n  up_to: 1%\n")
    slight = Training(dp=2, faults={("Torch.tanh.1.forward", rank, 0): times(1.001) for rank in range(2)})
    assert diagnose(cli, slight, Training())["verdict"] == "diverged"
    assert cli.diagnose(*BOTH, "--accept", "known.yaml")["verdict"] == "match"
    assert first_suspect(diagnose(cli, FAULTY, GOLDEN, "--accept", "known.yaml")) == PLACE


@pytest.mark.parametrize("name", PAIRS)
def test_the_html_report_has_every_rank(cli, name):
    answer = diagnose(cli, *PAIRS[name])
    data, _ = html_report(cli, *BOTH)
    assert len(data["units"]) == answer["ranks"] * answer["steps"]
    assert first_suspect(answer)[0] in json.dumps(data)


def test_the_survey_has_the_cause_on_the_rank_at_fault(cli):
    place = ("Torch.tanh.1.forward", 1, 0)
    write_both(cli, Training(dp=2, faults={place: with_first(5.0)}), Training())
    api = Api.of(cli)
    job = api.wait(api.post(f"jobs/{cli.json('compare', *BOTH, '-o', 'out')['id']}/diagnosis"))
    assert job["diagnosis"]["suspects"][0]["op"] == place[0]
    points = api.get("survey/curve", file=job["outputs"][0], step=0, rank=1)["points"]
    assert [point["name"] for point in points if point["role"] == "cause"] == [place[0]]


@pytest.mark.parametrize("name", PAIRS)
def test_a_split_job_equals_a_local_one(drift, name):
    stand_in_for_slurm(drift, drift.cwd / "fake")
    local = diagnose(drift, *PAIRS[name])
    split = drift.diagnose(*BOTH, "--executor", "slurm", "--slurm-tasks", "2")
    assert local["verdict"] == "diverged" and split["slurm"]["tasks_done"] == 2
    assert essence(split, drift.cwd / "none") == essence(local, drift.cwd / "none")


@pytest.mark.parametrize("name", PAIRS)
def test_the_number_of_threads_changes_nothing(tmp_path, name):
    answers = []
    for threads in (1, 5):
        drift = Drift(tmp_path)
        try:
            drift.configure(threads=threads)
            answers.append(drift.diagnose(*BOTH) if answers else diagnose(drift, *PAIRS[name]))
        finally:
            drift.close()
    assert essence(answers[0], tmp_path / "none") == essence(answers[1], tmp_path / "none")


@pytest.mark.parametrize("name", ["folded", "merged", "update"])
def test_follow_names_the_same_suspect(cli, name):
    whole = diagnose(cli, *PAIRS[name])
    assert first_suspect(cli.diagnose(*BOTH, "--follow")) == first_suspect(whole)


@pytest.mark.parametrize("numbered_from", [0, 10])
def test_follow_pairs_renumbered_steps(cli, numbered_from):
    op = "Torch.tanh.1.forward"
    resumed = Training(steps=2, first_step=2, numbered_from=numbered_from, faults={(op, 0, 3): times(2)})
    answer = diagnose(cli, resumed, Training(steps=4), "--follow")
    assert first_suspect(answer) == (op, 0, numbered_from + 1) and "golden run's step 3" in str(answer["notes"])


def test_follow_reports_a_wrong_reduction_in_the_step_that_shows_it(cli):
    target, golden = PAIRS["reduction"]
    write_both(cli, replace(target, faults={("Torch.tanh.0.forward", 0, 2): times(2)}), golden)
    assert first_suspect(cli.diagnose(*BOTH, "--follow")) == ("Module.model.embedding.Embedding.forward.0", 0, 1)


@pytest.mark.parametrize(
    "hold_back", [shutil.rmtree, lambda folder: rewrite(folder, cut_after(25))], ids=["absent", "half written"]
)
def test_follow_waits_for_the_last_rank_of_a_fold(drift, hold_back):
    place = ("Torch.tanh.0.backward", 3, 1)
    target = Training(dp=4, steps=2, faults={place: with_first(5.0)})
    write_both(drift, target, GOLDEN)
    late = drift.cwd / "target/step1/rank3"
    shutil.copytree(late, drift.cwd / "whole")
    hold_back(late)

    process = drift.start("diagnose", *BOTH, "--follow")
    assert process.stdout.readline().startswith("step 0: match")
    assert process.stdout.readline() == "waiting for step 1 in target\n"
    shutil.rmtree(late, ignore_errors=True)
    (drift.cwd / "whole").rename(late)

    assert process.wait(TIMEOUT) == 3
    assert f"step 1: diverged at {place[0]} on rank 3" in process.stdout.read()

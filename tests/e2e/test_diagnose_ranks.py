"""drift diagnose across ranks, without a golden run, and while a run is being written."""

import fcntl
import itertools
import json
import shutil
import signal
import sys

import pytest
from dumps import forward, group, scalar
from harness import TIMEOUT, wait_until
from runs import Follower, Run, poisoned, scaled

GELU = "Functional.gelu.1.forward"
REDUCE = "Distributed.all_reduce.0.forward"


def data_parallel(root, faults, *, ranks=4, step=0):
    """`faults` has those of each rank. Their mean error reaches every rank in the all-reduce."""
    runs = [Run(faults=faults.get(rank)).train() for rank in range(ranks)]
    error = sum(run.errors.get(id(run.gradient), (None, 1))[1] for run in runs) / ranks
    for rank, run in enumerate(runs):
        total = run.faults.get(REDUCE, lambda leaf: leaf)(run.value("sum", error=error, size=2))
        run.add(REDUCE, forward([run.gradient], [total], kwargs={"group": group(range(ranks))}))
        run.call("Tensor.div_", total, ranks)
        run.write(root, step, rank)
    return root


def places(answer):
    return [(suspect["op"], suspect["rank"], suspect["step"]) for suspect in answer["suspects"]]


def test_the_rank_that_makes_an_error_is_named_and_not_those_that_receive_it(cli, tmp_path):
    op = "Functional.gelu.1.backward"
    for step, faults in enumerate([{}, {2: {op: 1.5}}]):
        data_parallel(tmp_path / "target", faults, step=step)
        data_parallel(tmp_path / "golden", {}, step=step)
    answer = cli.json("diagnose", "-tp", "target", "-gp", "golden", status=3)
    assert places(answer) == [(op, 2, 1)] and answer["suspects"][0]["spread"].endswith("on rank 2 only")


@pytest.mark.parametrize(
    ("factors", "rank"), [((1.02, 1.03, 1.03), 0), ((1.02, 1.032, 1.052), 1), ((1.02, 1.02, 1.052), 2)]
)
def test_of_ranks_that_go_wrong_together_the_lowest_near_the_worst_is_named(cli, tmp_path, factors, rank):
    data_parallel(tmp_path / "target", {index: {GELU: factor} for index, factor in enumerate(factors)}, ranks=3)
    data_parallel(tmp_path / "golden", {}, ranks=3)
    assert places(cli.json("diagnose", "-tp", "target", "-gp", "golden", status=3)) == [(GELU, rank, 0)]


def test_a_collective_answers_for_what_no_rank_sent(cli, tmp_path):
    data_parallel(tmp_path / "target", {rank: {REDUCE: lambda leaf: scaled(leaf, 0.75)} for rank in range(4)})
    data_parallel(tmp_path / "golden", {})
    answer = cli.json("diagnose", "-tp", "target", "-gp", "golden", status=3)
    assert places(answer) == [(REDUCE, 0, 0)]
    assert (answer["suspects"][0]["ranks"], answer["suspects"][0]["spread"]) == ([0, 1, 2, 3], "on all 4 ranks")


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_later_stage_of_a_pipeline_only_inherits(cli, tmp_path, is_recorded):
    for side, faults in (("target", {GELU: 1.5}), ("golden", {})):
        first, second = Run(faults=faults), Run()
        x = first.block(1, first.block(0, first.value("x")))
        second.errors = first.errors
        if is_recorded:
            first.add("Distributed.send.0.forward", forward([x], kwargs={"dst": scalar(1)}))
            second.add("Distributed.recv.0.forward", forward([None], [x], kwargs={"src": scalar(0)}))
        second.block(2, x)
        first.write(tmp_path / side, rank=0)
        second.write(tmp_path / side, rank=1)
    found = places(cli.json("diagnose", "-tp", "target", "-gp", "golden", status=3))
    assert found[0] == (GELU, 0, 0) and len(found) == (1 if is_recorded else 2)


def test_a_damaged_rank_fails_the_job_and_hides_no_suspect(cli, tmp_path):
    data_parallel(tmp_path / "golden", {})
    for faults, suspects in (({}, None), ({1: {GELU: 2}}, [(GELU, 1, 0)])):
        (data_parallel(tmp_path / "target", faults) / "step0/rank3/dump.json").write_text('{"data": {')
        answer = cli.json("diagnose", "-tp", "target", "-gp", "golden", status=1)
        assert "1 of 4 ranks could not be judged" in answer["error"] and "rank3/dump.json" in answer["error"]
        assert (places(answer)[:1] if "verdict" in answer else None) == suspects


def test_a_sound_run_alone_is_a_match(cli, tmp_path):
    answer = cli.json("diagnose", "-tp", data_parallel(tmp_path / "run", {}))
    assert (answer["verdict"], answer["replicated_tensors"]) == ("match", 4 * 9)


@pytest.mark.parametrize(
    ("fault", "op", "kind"),
    [
        ({GELU: poisoned}, GELU, "nonfinite"),
        ({"layers.2.up.weight": 1.001}, "Module.layers.2.up.Linear.forward.0", "replica"),
        ({REDUCE: lambda leaf: scaled(leaf, 1.001)}, REDUCE, "replica"),
    ],
)
def test_a_run_alone_shows_nan_and_the_odd_replica(cli, tmp_path, fault, op, kind):
    answer = cli.json("diagnose", "-tp", data_parallel(tmp_path / "run", {2: fault}), status=3)
    assert places(answer) == [(op, 2, 0)] and answer["suspects"][0]["kind"] == kind


def test_shards_are_no_replicas_but_replicas_that_part_are_found(cli, tmp_path):
    shard = {f"layers.{index}.{name}.weight": 1.1 for index in range(4) for name in ("up", "down")}
    for rank, faults in enumerate([{}, shard, {}, shard]):
        Run(faults=faults).train().write(tmp_path / "run", 0, rank)
    assert cli.json("diagnose", "-tp", "run")["verdict"] == "match"
    for rank, faults in enumerate([{}, shard, {}, {}]):
        Run(faults=faults).train().write(tmp_path / "run", 1, rank)
    (suspect,) = cli.json("diagnose", "-tp", "run", status=3)["suspects"]
    assert suspect["step"] == 1 and suspect["rank"] in (1, 3) and suspect["calls"] == 8


def test_replicas_are_found_among_hundreds_of_unlike_shards(cli, tmp_path):
    shards = 300
    for step, rank in itertools.product(range(2), range(2 * shards)):
        has_parted = step == 1 and rank == 2 * shards - 1
        run = Run(faults={"up.weight": 1 + rank % shards / 100 + has_parted / 1000})
        run.linear("up", run.value("x"))
        run.write(tmp_path / "run", step, rank)
    (suspect,) = cli.json("diagnose", "-tp", "run", status=3)["suspects"]
    assert (suspect["kind"], suspect["step"], suspect["rank"] % shards) == ("replica", 1, shards - 1)


# Rewrites a step's file in place as the dumper does, a piece for each line that it is given.
WRITER = """
import sys
text = open(sys.argv[1]).read()
with open(sys.argv[2], "w") as file:
    for start in range(0, len(text), 1000):
        file.write(text[start : start + 1000])
        file.flush()
        print(flush=True)
        sys.stdin.readline()
"""


def test_follow_waits_out_a_writer_that_is_slow_rewrites_and_is_killed(drift, tmp_path):
    drift.configure(threads=1)
    for step in range(3):
        Run().train().write(tmp_path / "golden", step)
    follower = Follower(drift, "-gp", "golden")
    assert follower.is_waiting()

    # A part that parses, with a fault that the rewritten file no longer has.
    part = Run(faults={"Functional.gelu.0.forward": 2}).train()
    part.ops = dict(list(part.ops.items())[:40])
    part.write(tmp_path / "run", 0)
    assert follower.next_line() == "waiting for step 0 in run"
    Run("bfloat16").train().write(tmp_path / "run", 0)
    assert follower.next_verdict().startswith("step 0: match")

    faulty = Run("bfloat16", {GELU: 1.5}).train()
    source = faulty.write(tmp_path / "source") / "step0/rank0/dump.json"
    file = faulty.write(tmp_path / "staged", 1) / "step1/rank0/dump.json"
    file.write_text("")
    writer = drift.spawn([sys.executable, "-c", WRITER, source, file], stdin=-1)
    writer.stdout.readline()
    file.parents[1].rename(tmp_path / "run/step1")
    for _ in range(3):
        print(file=writer.stdin, flush=True)
        writer.stdout.readline()
    writer.kill()
    assert follower.next_line() == "waiting for step 1 in run"
    assert drift.json("diagnose", "-tp", "golden")["verdict"] == "match"  # The one thread is free meanwhile.

    with (tmp_path / "run/step1/rank0/dump.json").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(source.read_text())
    assert follower.next_verdict() == f"step 1: diverged at {GELU} on rank 0"
    assert follower.process.wait(TIMEOUT) == 3
    answer = drift.json("status", follower.job)
    assert places(answer) == [(GELU, 0, 1)] and answer["steps"] == 2


def test_follow_without_a_golden_run_learns_where_a_step_ends_and_stops_on_cancel(drift, tmp_path):
    for step in range(2):
        data_parallel(tmp_path / "run", {}, ranks=2, step=step)
    follower = Follower(drift)
    assert [follower.next_verdict() for _ in range(2)] == ["step 0: match", "step 1: match"]
    follower.process.send_signal(signal.SIGINT)
    assert follower.process.wait(TIMEOUT) == 130
    wait_until(lambda: drift.json("status", follower.job)["state"] == "cancelled")


def test_follow_refuses_one_step_and_runs_that_do_not_fit(cli, tmp_path):
    for step in range(2):
        Run().train().write(tmp_path / "golden", step)
        other = Run().train()
        other.ops = json.loads(json.dumps(other.ops).replace("Functional.", "Other.x").replace("layers", "h"))
        other.write(tmp_path / "run", step)
    assert "needs the dump_path" in cli("diagnose", "-tp", "run/step0", "--follow", status=1).stderr
    assert "could be compared" in cli.diagnose("-tp", "run", "-gp", "golden", "--follow")["missing"][0]


def test_follow_judges_the_steps_that_a_restarted_trainer_writes_again(drift, tmp_path):
    for step in range(3):
        Run().train().write(tmp_path / "golden", step)
        Run("bfloat16").train().write(tmp_path / "run", step)
    follower = Follower(drift, "-gp", "golden")
    assert [follower.next_verdict()[:13] for _ in range(3)] == [f"step {step}: match" for step in range(3)]

    # The old step 2 is no sign that the new step 1 is whole.
    faulty = Run("bfloat16", {GELU: 1.5}).train()
    part = Run("bfloat16").train()
    part.ops = dict(list(part.ops.items())[:20])
    part.write(tmp_path / "run", 1)
    assert follower.next_verdict() == "step 1 has been written again"
    while follower.next_line() != "waiting for step 1 in run":
        assert follower.process.poll() is None
    faulty.write(tmp_path / "run", 1)

    assert follower.next_verdict() == f"step 1: diverged at {GELU} on rank 0"
    assert follower.process.wait(TIMEOUT) == 3
    assert drift.json("status", follower.job)["steps"] == 3


def test_follow_takes_the_latest_of_a_steps_processes(drift, tmp_path):
    def start(root, pid, faults=None):
        staged = Run(faults=faults).train().write(tmp_path / f"staged{pid}") / "step0/rank0"
        (tmp_path / root / "step0").mkdir(parents=True, exist_ok=True)
        staged.rename(tmp_path / root / f"step0/proc{pid}")

    start("golden", 5)
    start("run", 900)
    follower = Follower(drift, "-gp", "golden")
    assert follower.next_verdict().startswith("step 0: match")

    start("run", 17, {GELU: 1.5})

    lines = [follower.next_verdict() for _ in range(3)]
    assert lines[1].endswith("run/step0/proc17") and lines[2] == f"step 0: diverged at {GELU} on rank 0"


def test_follow_goes_on_after_a_step_that_overflowed_in_both_runs(drift, tmp_path):
    overflow = {"Functional.embedding.0.backward": poisoned}
    for step, (both, own) in enumerate([(overflow, {}), ({}, {GELU: 1.5})]):
        Run(faults=both).train().write(tmp_path / "golden", step)
        Run(faults=both | own).train().write(tmp_path / "run", step)

    done = drift("diagnose", "-tp", "run", "-gp", "golden", "--follow", status=3)

    assert done.stdout.startswith("step 0: inconclusive. Both runs have NaN")
    assert "step 0 is the first that is inconclusive" in done.stderr


@pytest.mark.parametrize("flags", [[], ["--rank_size", "2", "2", "--tp", "1", "1", "--pp", "1", "1"]])
def test_replicas_that_part_are_found_beside_a_golden_run(cli, tmp_path, flags):
    parted = {f"layers.{index}.{name}.weight": 1.001 for index in range(4) for name in ("up", "down")}
    for step, rank in itertools.product(range(2), range(2)):
        Run().train().write(tmp_path / "golden", step, rank)
        Run(faults=parted if step and rank else None).train().write(tmp_path / "target", step, rank)

    done = cli("diagnose", "-tp", "target", "-gp", "golden", *flags, status=3)

    assert done.stdout.startswith("diverged: the target's replicas differ.")
    assert "First suspect: Module.layers.0.up.Linear.forward.0 (rank 1, step 1)" in done.stdout


def test_a_weight_that_differs_between_ranks_in_both_runs_is_no_replica(cli, tmp_path):
    for side, rank in itertools.product(("target", "golden"), range(4)):
        Run(faults={"layers.1.up.weight": 1.1} if rank == 2 else None).train().write(tmp_path / side, 0, rank)
    assert cli.diagnose("-tp", "target", "-gp", "golden")["verdict"] == "match"


@pytest.mark.parametrize(
    ("fault", "op", "kind"),
    [({GELU: poisoned}, GELU, "nonfinite"), ({REDUCE: lambda leaf: scaled(leaf, 1.001)}, REDUCE, "replica")],
)
def test_a_rank_that_the_golden_run_lacks_is_checked_by_itself(cli, tmp_path, fault, op, kind):
    data_parallel(tmp_path / "target", {2: fault})
    shutil.rmtree(data_parallel(tmp_path / "golden", {}) / "step0/rank2")
    answer = cli.diagnose("-tp", "target", "-gp", "golden")
    assert places(answer) == [(op, 2, 0)] and answer["suspects"][0]["kind"] == kind

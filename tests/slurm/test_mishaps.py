"""Things die in mid-job. gate.c holds a task at a chosen rank, and records who reads which."""

import os
import signal

import pytest
from harness import is_alive
from split import essence
from two_nodes import USER, wait_until

ARGS = ["graph_visualize", "-tp", "target", "-gp", "golden"]


class Job:
    """Two tasks with one core each: the first has ranks 0 and 2, and the second 1 and 3."""

    def __init__(self, cluster, drift):
        self.cluster, self.drift = cluster, drift
        self.submissions_before = cluster.submissions()
        self.join_gate = drift.cwd / "join"
        self.join_gate.mkdir()
        (self.join_gate / "reads").touch()
        os.chown(self.join_gate / "reads", USER.pw_uid, USER.pw_gid)

    def gate(self, rank):
        return self.join_gate if rank == "join" else self.drift.cwd / f"target/step0/rank{rank}"

    def readers(self, rank):
        return list(dict.fromkeys(map(int, (self.gate(rank) / "reads").read_text().split())))

    def start(self, held, *options):
        """Returns the pid of the task that has come to the held rank."""
        self.held = held
        (self.gate(held) / "hold").touch()
        gate = f"LD_PRELOAD={self.cluster.programs}/gate.so,DRIFT_TEST_JOIN_GATE={self.join_gate}"
        options = ["--executor", "slurm", "--slurm-tasks", 2, f"--sbatch-option=--export=ALL,{gate}", *options]
        self.id = self.drift(*ARGS, "-o", "out", *options, "--detach").stdout.strip()
        pid = self.await_reader(1)
        wait_until(lambda: len(self.cluster.queue()) == 1)
        return pid

    def await_reader(self, count):
        return wait_until(lambda: self.readers(self.held)[count - 1 :], 60)[0]

    def submissions(self):
        return self.cluster.submissions() - self.submissions_before

    def finish(self):
        """Checks that the result is whole, and that no rank but the held one was read twice. Returns the warnings."""
        (self.gate(self.held) / "hold").unlink()
        job = self.drift.json("wait", self.id)
        warnings = [message["text"] for message in job["messages"]]
        local = self.drift.json(*ARGS, "-o", "local")
        assert essence(job | {"messages": []}, self.drift.cwd / "out") == essence(local, self.drift.cwd / "local")
        assert all(len(self.readers(rank)) == 1 for rank in range(4) if rank != self.held)
        return warnings

    def fail(self):
        """Checks that nothing is left, and returns the error."""
        job = self.drift.json("wait", self.id, status=1)
        assert not list((self.drift.cwd / "out").iterdir())
        wait_until(lambda: not self.cluster.queue())
        return job["error"]


@pytest.fixture
def job(cluster, drift):
    drift.configure(slurm_retries=1, slurm_poll_seconds=1)
    return Job(cluster, drift)


@pytest.mark.parametrize("held", [2, "join"])
def test_a_killed_task_is_tried_again(job, held):
    os.kill(job.start(held), signal.SIGKILL)
    (warning,) = job.finish()
    assert "ended as FAILED on n" in warning
    assert "(signal 9)" in warning
    assert job.submissions() == 2


def test_retries_are_bounded_across_a_restart(job, drift):
    os.kill(job.start(2), signal.SIGKILL)
    second = job.await_reader(2)
    drift("daemon", "stop")
    os.kill(second, signal.SIGKILL)
    assert "(signal 9); gave up after 2 attempts" in job.fail()
    assert job.submissions() == 2


def test_a_pre_empted_task_is_tried_again(job, cluster):
    job.start(2)
    cluster("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
    (warning,) = job.finish()
    assert "ended as PREEMPTED" in warning


def test_the_task_of_a_lost_node_is_replaced_and_may_run_on_beside_its_successor(job, cluster):
    first = job.start(2)
    (node,) = cluster.queue("--format=%N")
    cluster.kill_node(node)
    try:
        # As the controller would by itself, after half a minute.
        cluster("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=Not responding")
        job.await_reader(2)
        assert is_alive(first)
        (warning,) = job.finish()
        assert f"ended as NODE_FAIL on {node}" in warning
        wait_until(lambda: not is_alive(first))
    finally:
        cluster.start_node(node)
        cluster.await_idle()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_restarted_daemon_finds_its_array(job, drift, how):
    task = job.start(2)
    daemon = drift.json("daemon", "status")["pid"]
    os.kill(daemon, how)
    wait_until(lambda: not is_alive(daemon))
    wait_until(lambda: (drift.json("status", job.id)["slurm"] or {}).get("tasks_running"))
    wait_until(lambda: [unit["progress"] // 100 for unit in drift.json("status", job.id)["units"]] == [1, 1, 0, 1])
    assert job.finish() == []
    assert (job.submissions(), job.readers(2)) == (1, [task])


def test_a_daemon_that_dies_before_it_hears_from_sbatch_does_not_submit_twice(job, drift):
    slow = drift.cwd / "sbatch"
    slow.write_text('#!/bin/sh\nPATH=${PATH#*:} sbatch "$@" >/dev/null && exec sleep 60\n')
    slow.chmod(0o755)
    drift.env["PATH"] = f"{drift.cwd}:{drift.env['PATH']}"
    job.start(2)
    assert not drift.json("status", job.id)["slurm"]
    os.kill(drift.json("daemon", "status")["pid"], signal.SIGKILL)
    wait_until(lambda: (drift.json("status", job.id)["slurm"] or {}).get("job_ids"))
    assert job.finish() == []
    assert job.submissions() == 1


def test_cancel_stops_a_running_task(job, drift):
    task = job.start(2)
    drift("cancel", job.id)
    assert not job.fail()
    assert not is_alive(task)
    assert job.submissions() == 1


def test_a_damaged_part_fails_the_job(job, drift):
    job.start("join")
    (part,) = drift.cwd.glob("out/.drift-*-slurm/1.1.round")
    part.write_bytes(part.read_bytes()[:-1] + b"\xff")
    (job.gate("join") / "hold").unlink()
    assert "1.1.round is damaged" in job.fail()

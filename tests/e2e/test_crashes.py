"""No acknowledged job is lost and no partial result is left: through SIGKILL at any moment, and on a full disk."""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

import pytest
import wire
from daemons import ALICE, Daemon, Service, SmallDisk, files_under, needs_root
from harness import BUILD, EXAMPLES, ROOT, wait_until
from wire import pb

# For each of the two daemons. Under a sanitizer, every start costs ten times as much.
KILLS = 100 if BUILD == ROOT / "build" else 20


def contents(paths):
    return sorted(Path(os.fsdecode(path)).read_bytes() for path in paths)


def kill_at_random(daemon, connect, folder, examples, seed):
    """Submits a job and kills the daemon or a runner, over and over."""
    chance, acknowledged, kills, span = random.Random(seed), {}, 0, 0.1
    with connect() as connection:
        for _ in range(3):  # By the quickest, since a kill that comes after the job's end shows little.
            start = time.monotonic()
            whole = contents(connection.wait(connection.submit(wire.compare(*examples, folder / "whole"))).outputs)
            span = min(1.3 * (time.monotonic() - start), span)
    while kills < KILLS:
        output = folder / f"out{len(acknowledged)}"
        with connect() as connection:
            acknowledged[connection.submit(wire.compare(*examples, output))] = output
        time.sleep(chance.uniform(0, span))
        if chance.random() < 0.5:
            daemon.stop(signal.SIGKILL)
            # Wherever it was cut off, a file that has its name is whole.
            assert all(path.read_bytes() in whole for path in output.glob("step*/*.csv"))
            daemon.start()
            kills += 1
        elif runners := daemon.runners():
            with contextlib.suppress(ProcessLookupError):
                os.kill(chance.choice(runners), signal.SIGKILL)
                kills += 1

    with connect() as connection:
        jobs = {output: connection.wait(job) for job, output in acknowledged.items()}
    for output, job in jobs.items():
        left = files_under(output)
        assert job.state == pb.JOB_STATE_DONE or "was killed" in job.error
        assert not any(".drift-" in str(path) for path in left), job
        # An attempt that was killed after it had published leaves a whole result too.
        assert contents(left) == sorted(whole * (len(left) // len(whole)))
        assert job.state != pb.JOB_STATE_DONE or contents(job.outputs) == whole
    assert any(job.attempts > 1 for job in jobs.values())


def test_sigkill_of_a_private_daemon_or_runner_loses_nothing(drift, tmp_path):
    daemon = Daemon(drift).start()
    kill_at_random(daemon, daemon.connect, tmp_path, [EXAMPLES / "target", EXAMPLES / "golden"], seed=1)


@needs_root
def test_sigkill_of_the_service_or_a_runner_loses_nothing(drift):
    service = Service(drift).start()
    kill_at_random(service, lambda: service.connect(ALICE), service.folder("alice", ALICE), service.example, seed=2)


@pytest.mark.parametrize("command", [["compare"], ["compare", "--xlsx"], ["graph_visualize"]], ids=" ".join)
def test_a_full_disk_under_the_output_fails_the_job_and_leaves_nothing(drift, tmp_path, command):
    disk = SmallDisk(drift, tmp_path / "disk", "8k")
    daemon = Daemon(drift, prefix=disk.prefix).start()
    args = [*command, "-tp", EXAMPLES / "target", "-gp", EXAMPLES / "golden", "-o"]
    failure = daemon(*args, disk.path, status=1).stderr
    assert "No space left on device" in failure or "disk is full" in failure
    assert files_under(disk.view) == [] and daemon.json("status", 1)["state"] == "failed"
    daemon(*args, tmp_path / "roomy")


def test_a_full_disk_under_the_database_refuses_new_jobs_and_loses_none(drift, tmp_path):
    disk = SmallDisk(drift, drift.home / "jobs", "1m")
    daemon = Daemon(drift, prefix=disk.prefix).start()
    request, acknowledged = wire.compare(EXAMPLES / "target", EXAMPLES / "golden", tmp_path / "out"), []
    with daemon.connect() as connection:
        acknowledged += [connection.submit(request) for _ in range(4)]
        disk.fill()
        while (answer := connection.call(submit={"request": request})).HasField("job"):
            acknowledged.append(answer.job.id)
        assert answer.error.code == pb.ERROR_CODE_STORAGE and "its disk is full" in answer.error.text
        assert {connection.wait(job).state for job in acknowledged} == {pb.JOB_STATE_DONE}
    daemon.stop(signal.SIGKILL)
    with daemon.start().connect() as connection:
        assert {connection.wait(job).state for job in acknowledged} == {pb.JOB_STATE_DONE}
        disk.empty()
        assert connection.wait(connection.submit(request)).state == pb.JOB_STATE_DONE
        wait_until(lambda: connection.call(stop={"only_if_idle": True}).HasField("done"))
    daemon.process.wait(30)
    with daemon.start().connect() as connection:
        assert {connection.job(job).state for job in acknowledged} == {pb.JOB_STATE_DONE}

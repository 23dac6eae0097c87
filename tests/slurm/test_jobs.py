"""Jobs that go well, and those that are refused."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from daemons import Service
from harness import BUILD, EXAMPLES, Drift
from split import essence, write_run
from two_nodes import ARRAY_SIZE_MAX, AS_USER, USER, wait_until

SHARED = Path(os.environ.get("DRIFT_SHARED", "../shared"))
COMPARE = ["compare", "-tp", "target", "-gp", "golden", "-o", "out", "--executor", "slurm"]


@pytest.mark.skipif(not (SHARED / "corpus").is_dir(), reason="there is no corpus")
def test_the_corpus_passes_as_an_unprivileged_user(cluster, drift):
    cases = {path.parent.name: json.loads(path.read_text()) for path in SHARED.glob("corpus/cases/dist-*/case.json")}
    names = [name for name, case in cases.items() if case["args"][0] in ("compare", "graph_visualize")]
    corpus = cluster.root / "corpus"  # The folders above it may be closed to the user.
    corpus.mkdir()
    subprocess.run(["mount", "--bind", SHARED, corpus], check=True)
    wrapper = drift.cwd / "on-slurm"
    wrapper.write_text(f'#!/bin/sh\nexec {drift.program} --private "$@" --executor slurm --slurm-tasks 2\n')
    wrapper.chmod(0o755)
    before = cluster.submissions()
    try:
        command = [*AS_USER, sys.executable, corpus / "tools/run-corpus", "--command", wrapper, "--jobs", "3", *names]
        report = drift.run(command, env={"TMPDIR": str(drift.cwd)}).stdout
    finally:
        subprocess.run(["umount", corpus], check=True)
    assert f"{len(names)} passed, 0 failed" in report
    assert cluster.submissions() - before == len(names) > 20


@pytest.mark.skipif(not (SHARED / "corpus").is_dir(), reason="there is no corpus")
def test_diagnose_finds_in_real_dumps_what_it_finds_locally(drift):
    for number, dumps in enumerate(sorted(SHARED.glob("corpus/dumps/dist-*"))):
        if (dumps / "target").is_dir() and (dumps / "golden").is_dir():
            shutil.copytree(dumps, drift.cwd / f"pair{number}")
    pairs = [["diagnose", "-tp", pair / "target", "-gp", pair / "golden", "--json"] for pair in drift.cwd.glob("pair*")]
    split = [drift.start(*args, "--executor", "slurm", "--slurm-tasks", 2) for args in pairs]
    for args, process in zip(pairs, split, strict=True):
        local, job = drift(*args, status=None), json.loads(process.communicate()[0])
        assert essence(job, drift.cwd / "none") == essence(json.loads(local.stdout), drift.cwd / "none")
        assert process.returncode == local.returncode
    assert len(pairs) > 3


@pytest.mark.parametrize("command", ["diagnose", "compare", "graph_visualize"])
def test_recordings_give_what_they_give_locally(drift, command):
    shutil.copytree(EXAMPLES / "recordings", drift.cwd / "recordings")
    args = [command, "-tp", "recordings/bad", "-gp", "recordings/good", *["-o", "out"] * (command != "diagnose")]
    status = 3 if command == "diagnose" else 0
    local = essence(drift.json(*args, status=status), drift.cwd / "out")
    shutil.rmtree(drift.cwd / "out", ignore_errors=True)
    split = drift.json(*args, "--executor", "slurm", "--slurm-tasks", 2, status=status)
    assert split["slurm"]["tasks"] == 2 and essence(split, drift.cwd / "out") == local


def test_paths_reach_the_tasks_as_they_are(cluster, drift):
    name = "a b'c\"d %j %% $HOME `id` $(touch x);\\\n#SBATCH -p urgent é"
    folder = drift.cwd / name
    cluster.folder().rename(folder)
    write_run(folder / name, faulty=[1])
    drift.program = Path(shutil.copytree(cluster.programs, folder / "bin"), "drift")
    args = ["graph_visualize", "-tp", name, "-gp", drift.cwd / "golden"]
    local = drift.json(*args, "-o", "local", cwd=folder)
    split = drift.json(*args, "-o", f"{name}-out", "--executor", "slurm", "--slurm-tasks", 2, cwd=folder)
    assert essence(split, folder / f"{name}-out") == essence(local, folder / "local")


def test_the_shared_service_submits_as_the_user_and_by_its_own_rule(cluster, drift):
    administrator = Drift(drift.cwd)
    try:
        service = Service(administrator, slurm_above_mb=1, slurm_partition="hidden")
        service.command[service.command.index(BUILD / "driftd")] = cluster.programs / "driftd"
        service.start(env={"SLURM_CONF": None})
        write_run(drift.cwd / "target", padding=300_000)
        job = drift.json("--socket", service.socket, *COMPARE[:-2])
    finally:
        administrator.close()
    (array,) = job["slurm"]["job_ids"]
    assert cluster.queue("--states=all", f"--jobs={array}", "--format=%u %P") == [f"{USER.pw_name} hidden"]
    assert [Path(path).owner() for path in job["outputs"]] == [USER.pw_name] * 4


def test_a_task_uses_the_cores_that_it_is_given(cluster, drift):
    for rank in (0, 1):
        (drift.cwd / f"target/step0/rank{rank}/hold").touch()
    gate = f"--sbatch-option=--export=ALL,LD_PRELOAD={cluster.programs}/gate.so"
    drift(*COMPARE, gate, "--sbatch-option=--cpus-per-task=2", "--detach")
    wait_until(lambda: all((drift.cwd / f"target/step0/rank{rank}/reads").read_text() for rank in (0, 1)))


def test_an_array_shrinks_to_what_the_cluster_takes(drift):
    for folder in drift.cwd.glob("*/step0/rank*"):
        for step in range(1, ARRAY_SIZE_MAX // 2):
            shutil.copytree(folder, folder.parents[1] / f"step{step}" / folder.name)
    (drift.cwd / "target/step0/rank0/dump_tensor_data").mkdir()
    with (drift.cwd / "target/step0/rank0/dump_tensor_data/unread.pt").open("w") as file:
        file.truncate(64 << 30)
    assert drift.json(*COMPARE)["slurm"]["tasks"] == ARRAY_SIZE_MAX
    error = drift(*COMPARE, "--slurm-tasks", ARRAY_SIZE_MAX + 1, status=1).stderr
    assert "Invalid job array specification (ask for fewer with --slurm-tasks)" in error


def test_a_waiting_job_shows_slurms_id_and_reason_and_can_be_cancelled(cluster, drift):
    job = drift(
        *COMPARE, "--slurm-tasks", 2, "--partition", "hidden", "--sbatch-option=--hold", "--detach"
    ).stdout.strip()
    wait_until(lambda: "waiting: JobHeldUser" in drift("status", job).stdout)
    status = drift.json("status", job)
    (array,) = status["slurm"]["job_ids"]
    assert (status["state"], status["waiting"], status["slurm"]["state"]) == ("running", True, "PENDING")
    assert f"job {array}: 0 of 2 tasks done" in drift("status", job).stdout
    assert cluster.queue() == [f"{array}_0", f"{array}_1"]
    drift("cancel", job)
    assert not cluster.queue()
    assert not list((drift.cwd / "out").iterdir())


def test_a_waiting_array_that_is_cancelled_in_slurm_is_not_submitted_again(cluster, drift):
    process = drift.start(*COMPARE, "--slurm-tasks", 2, "--sbatch-option=--hold")
    cluster("scancel", wait_until(cluster.queue)[0].partition("_")[0])
    assert "ended as CANCELLED" in process.communicate()[1]
    assert not cluster.queue()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--partition", "nope"], ["invalid partition specified: nope", "sinfo -s"]),
        (["--partition", "physics", "--account", "art"], ["use this partition (physics allows physics)", "--account"]),
        (["--partition", "brief", "--sbatch-option=--time=10"], ["PartitionTimeLimit", "scontrol show partition"]),
        (["--sbatch-option=--nodes=3"], ["PartitionNodeLimit"]),
        (["--sbatch-option=--cpus-per-task=9"], ["PartitionConfig"]),
        (["--sbatch-option=--bogus"], ["unrecognized option '--bogus'", "--sbatch-option"]),
    ],
    ids=["partition", "account", "time", "nodes", "cores", "option"],
)
def test_what_slurm_will_not_run_fails_in_its_words(cluster, drift, options, words):
    error = drift(*COMPARE, *options, status=1).stderr
    assert all(part in error for part in words), error
    assert not cluster.queue()
    assert not list((drift.cwd / "out").iterdir())


def test_a_job_waits_while_the_nodes_are_drained(cluster, drift):
    cluster("scontrol", "update", "NodeName=n1,n2", "State=DRAIN", "Reason=repair")
    try:
        job = drift(*COMPARE, "--detach").stdout.strip()
        wait_until(lambda: (drift.json("status", job)["slurm"] or {}).get("reason"))
    finally:
        cluster("scontrol", "update", "NodeName=n1,n2", "State=RESUME")
    assert len(drift.outputs("wait", job)) == 4


def test_a_token_is_enough_to_run_a_job(cluster, drift):
    without_munge = drift.cwd / "slurm.conf"
    without_munge.write_text((cluster.root / "slurm.conf").read_text().replace("munge/socket", "munge/absent"))
    drift.env["SLURM_CONF"] = str(without_munge)
    assert "sbatch: error" in drift(*COMPARE, status=1).stderr
    token = cluster("scontrol", "token", f"username={USER.pw_name}").removeprefix("SLURM_JWT=")
    job = drift(*COMPARE, "--sbatch-option=--hold", "--detach", env={"SLURM_JWT": token}).stdout.strip()
    wait_until(lambda: "waiting: JobHeldUser" in drift("status", job).stdout)
    (array,) = drift.json("status", job)["slurm"]["job_ids"]
    kept = b"".join(path.read_bytes() for path in cluster.root.glob(f"state/*/job.{array}/environment"))
    assert b"PATH=" in kept
    assert token.encode() not in kept or cluster("sbatch", "--version").split()[1] < "24"
    cluster("scontrol", "release", str(array))
    assert len(drift.outputs("wait", job)) == 4


def test_an_input_that_the_nodes_cannot_see(cluster, drift):
    target = write_run(cluster.folder(cluster.head_only) / "target")
    job = drift.json(*COMPARE, "-tp", target, status=1)
    assert f"does not see what the head node sees: {target}: No such file or directory" in job["error"]
    assert job["slurm"]["retries"] == 0
    assert not list((drift.cwd / "out").iterdir())


def test_an_output_that_the_nodes_cannot_see(cluster, drift):
    output = cluster.folder(cluster.head_only)
    job = drift.json(*COMPARE, "-o", output, status=1)
    assert f"cannot see {output}/" in job["error"]
    assert "--slurm-dir" in job["error"]
    assert not list(output.iterdir())
    local = drift.json(*COMPARE, "--executor", "local")
    assert essence(drift.json(*COMPARE, "-o", output, "--slurm-dir", "."), output) == essence(local, drift.cwd / "out")


def test_a_folder_that_the_nodes_cannot_write_to(cluster, drift):
    job = drift(*COMPARE, "--sbatch-option=--hold", "--detach").stdout.strip()
    (array,) = wait_until(lambda: (drift.json("status", job)["slurm"] or {}).get("job_ids"))
    next((drift.cwd / "out").glob(".drift-*-slurm")).chmod(0o500)
    cluster("scontrol", "release", str(array))
    ended = drift.json("wait", job, status=1)
    assert "or cannot write there" in ended["error"]
    assert ended["slurm"]["retries"] == 0


def test_a_program_that_the_nodes_cannot_see(cluster, drift):
    drift.program = Path(shutil.copytree(cluster.programs, cluster.head_only / "bin"), "drift")
    assert f"so that the nodes can run {drift.program}d" in drift(*COMPARE, status=1).stderr

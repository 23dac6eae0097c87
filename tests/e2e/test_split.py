"""--executor slurm against stand-ins for sbatch, squeue and scancel. tests/slurm/ has the real ones."""

import json
import os
import signal

import pytest
from harness import wait_until
from split import essence, write_run

# It runs the tasks at once, last first, each with two cores. $FAKE/skip names those that never start.
SBATCH = """
printf '%s\\n' "$@" >>"$FAKE/sbatch.log"
[ ! -e "$FAKE/refusal" ] || { cat "$FAKE/refusal" >&2; exit 1; }
while [ "${1#--}" != "$1" ]; do
    case $1 in --array=*) array=${1#*=} ;; esac
    shift
done
case $array in *-*) indexes=$(seq "${array#*-}" -1 0) ;; *) indexes=$(echo "$array" | tr , ' ') ;; esac
for index in $indexes; do
    grep -qsx "$index" "$FAKE/skip" || SLURM_ARRAY_TASK_ID=$index SLURM_CPUS_ON_NODE=2 SLURMD_NODENAME=n1 sh "$@"
done
echo "$((100 + $(grep -c ^--array= "$FAKE/sbatch.log")));cluster"
"""


@pytest.fixture
def fake(drift, tmp_path):
    """The stand-ins' folder. squeue prints its file `queue`."""
    folder = tmp_path / "fake"
    folder.mkdir()
    (folder / "queue").touch()
    scripts = {"sbatch": SBATCH, "squeue": 'cat "$FAKE/queue"', "scancel": 'echo "$@" >>"$FAKE/scancel.log"'}
    for name, script in scripts.items():
        (folder / name).write_text(f'#!/bin/sh\nFAKE=$(dirname "$0")\n{script}\n')
        (folder / name).chmod(0o755)
    drift.env["PATH"] = f"{folder}:{os.environ['PATH']}"
    write_run(tmp_path / "target", ranks=5, steps=2, faulty=[3], padding=100_000)
    write_run(tmp_path / "golden", ranks=5, steps=2)
    return folder


def submitted(fake, prefix):
    log = fake / "sbatch.log"
    return [word for word in log.read_text().splitlines() if word.startswith(prefix)] if log.exists() else []


def same_both_ways(drift, *args):
    """Runs the command locally and split, and returns the split job."""
    runs = []
    for name, options in (("local", []), ("split", ["--executor", "slurm", "--slurm-tasks", "3"])):
        output = [] if args[0] == "diagnose" else ["-o", name]
        process = drift(*args, *output, *options, "--fail-on", "error", "--json", status=None)
        job = json.loads(process.stdout)
        runs.append((process.returncode, essence(job, drift.cwd / name)))
    assert runs[1] == runs[0]
    assert job["slurm"]["tasks_done"] == job["slurm"]["tasks"] > 1
    assert not list(drift.cwd.glob(".drift-*"))
    return job


BOTH = ["-tp", "target", "-gp", "golden"]
COMPARE = ["compare", *BOTH, "-o", "out"]
ON_SLURM = [*COMPARE, "--executor", "slurm"]


@pytest.mark.parametrize(
    "args",
    [
        ["compare", *BOTH],
        ["compare", *BOTH, "-da"],
        ["compare", *BOTH, "-dm", "rows.yaml"],
        ["graph_visualize", *BOTH, "-lm", "layers.yaml"],
        ["graph_visualize", *BOTH, "-fm", "-oc"],
        ["graph_visualize", "-tp", "target"],
        ["graph_visualize", *BOTH, "--rank_size", "5", "5", "--tp", "1", "1", "--pp", "5", "5"],
        ["graph_visualize", "-tp", "target", "--rank_size", "5", "--tp", "1", "--pp", "5", "--file_type", "json"],
        ["diagnose", *BOTH],
        ["diagnose", *BOTH, "--accept", "known.yaml", "--noise", "golden"],
        ["diagnose", *BOTH, "--rank_size", "5", "5", "--tp", "1", "1", "--pp", "5", "5"],
        ["diagnose", "-tp", "target"],
    ],
    ids=" ".join,
)
def test_a_split_job_equals_a_local_one(drift, fake, tmp_path, args):
    row = "Functional.linear.0.forward.output.0"
    (tmp_path / "rows.yaml").write_text(f"{row}: {row}\nabsent: {row}\n")
    (tmp_path / "layers.yaml").write_text("TopLayer:\n  layer: layer\n  absent: layer\n")
    (tmp_path / "known.yaml").write_text("- op: Functional.linear.*\n- op: absent\n")
    assert same_both_ways(drift, *args)["state"] == "done"


@pytest.mark.parametrize("command", ["compare", "graph_visualize", "diagnose"])
def test_damaged_ranks_fail_a_split_job_as_they_do_a_local_one(drift, fake, tmp_path, command):
    for rank in (1, 3):
        (tmp_path / f"target/step1/rank{rank}/dump.json").write_text('{"data": {')
    assert "step1/rank1" in same_both_ways(drift, command, *BOTH)["error"]


def test_all_ranks_that_tie_are_placed_on_the_cluster(drift, fake, tmp_path):
    write_run(tmp_path / "many", ranks=16, faulty=range(2, 16))
    write_run(tmp_path / "sound", ranks=16)
    drift("topo", "default", "--nodes", 2, "--devices", 8, "-o", "cluster.json")
    job = same_both_ways(drift, "compare", "-tp", "many", "-gp", "sound", "--cluster", "cluster.json")
    assert job["placement"]["first_ranks"] == list(range(2, 16))


def test_only_jobs_above_the_size_go_by_themselves(drift, fake, tmp_path):
    drift.configure(slurm_above_mb=2, slurm_partition="usual", slurm_options="--time=5  --mem=1G")
    assert not drift.json(*COMPARE)["slurm"]
    write_run(tmp_path / "target", ranks=5, steps=2, padding=220_000)
    assert not drift.json(*COMPARE, "--executor", "local")["slurm"]
    assert drift.json(*COMPARE, "--partition", "other", "--sbatch-option=--comment=a b")["slurm"]["job_ids"] == [101]
    options = [word for word in submitted(fake, "--") if word[2:6] in ("part", "time", "mem=", "comm")]
    assert options == ["--partition=usual", "--time=5", "--mem=1G", "--partition=other", "--comment=a b"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--partition", "p"], "need --executor slurm"),
        (["--executor", "slurm", "--sbatch-option=-t"], "in its long form"),
        (["--executor", "slurm", "--sbatch-option=--arr=1"], "its own setting of --array"),
        (["--executor", "slurm", "--slurm-tasks", "10001"], "at most 10000"),
        (["--executor", "slurm", "--slurm-dir", "/dev/null/work"], "/dev/null"),
    ],
)
def test_options_that_cannot_work_are_refused(drift, fake, options, words):
    assert words in drift(*COMPARE, *options, status=1).stderr
    assert not submitted(fake, "--array")


def test_following_a_live_run_is_refused_by_name(drift, fake):
    error = drift("diagnose", *BOTH, "--follow", "--executor", "slurm", status=1).stderr
    assert "--follow cannot be used with --executor slurm" in error


def test_without_slurm_nothing_runs_locally(drift, fake, tmp_path):
    assert "there is no sbatch in PATH" in drift(*ON_SLURM, env={"PATH": str(tmp_path)}, status=1).stderr
    assert not list((tmp_path / "out").iterdir())


def test_a_refused_account_is_told_in_slurms_words(drift, fake):
    refusal = "sbatch: error: Batch job submission failed: Invalid account or account/partition combination specified"
    (fake / "refusal").write_text(refusal)
    error = drift(*ON_SLURM, "--account", "x", status=1).stderr
    assert refusal in error
    assert "--account" in error


def test_a_task_that_keeps_timing_out_is_given_up(drift, fake, tmp_path):
    drift.configure(slurm_retries=1)
    (fake / "skip").write_text("1\n")
    (fake / "queue").write_text("101|0|COMPLETED|0:0|n1|None\n101|1|TIMEOUT|0:15|n2|TimeLimit\n")
    job = drift.json(*ON_SLURM, "--slurm-tasks", 2, status=1)
    assert "101_1 ended as TIMEOUT on n2; gave up after 2 attempts; allow more time" in job["error"]
    assert submitted(fake, "--array") == ["--array=0-1", "--array=1"]
    assert not list((tmp_path / "out").iterdir())


def test_a_daemon_that_dies_while_the_job_tidies_up_does_not_run_it_again(drift, fake, tmp_path):
    (fake / "skip").write_text("1\n")  # Only a job that had a retry calls scancel at its end.
    (fake / "squeue").write_text(f"#!/bin/sh\nrm -f {fake}/skip\n")
    (fake / "scancel").write_text(f"#!/bin/sh\ntouch {fake}/tidying\nexec sleep 60\n")
    daemon = drift.daemon()["pid"]
    job = drift(*ON_SLURM, "--slurm-tasks", 2, "--detach").stdout.strip()
    wait_until((fake / "tidying").exists)
    os.kill(daemon, signal.SIGKILL)
    outputs = drift.outputs("wait", job)
    assert sorted((tmp_path / "out").rglob("*.*")) == sorted(outputs) and len(outputs) == 10
    assert submitted(fake, "--array") == ["--array=0-1", "--array=1"]


def test_a_job_outlasts_a_controller_that_does_not_answer(drift, fake, tmp_path):
    (fake / "skip").write_text("1\n")
    (fake / "queue").unlink()
    job = drift(*ON_SLURM, "--slurm-tasks", 2, "--detach").stdout.strip()
    wait_until(lambda: "No such file" in (drift.json("status", job)["slurm"] or {}).get("reason", ""))
    assert submitted(fake, "--array") == ["--array=0-1"]
    (fake / "skip").unlink()
    (fake / "queue").touch()
    assert len(drift.outputs("wait", job)) == 10

"""--executor slurm against stand-ins for sbatch, squeue and scancel. tests/slurm/ has the real ones."""

import json
import os
import shutil
import signal

import pytest
from dumps import forward, write_rank, xor_tensor
from harness import wait_until
from sharded import Job, layout_flags
from split import essence, stand_in_for_slurm, write_run


@pytest.fixture
def fake(drift, tmp_path):
    """The stand-ins' folder. squeue prints its file `queue`."""
    folder = stand_in_for_slurm(drift, tmp_path / "fake")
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


def test_a_split_job_says_what_xor_checksums_cannot_show(drift, fake, tmp_path):
    for side in ("t", "g"):
        for rank in range(3):
            write_rank(tmp_path / side / f"rank{rank}", {"Torch.neg.0.forward": forward([], [xor_tensor(5)])})
    job = same_both_ways(drift, "compare", "-tp", "t", "-gp", "g")
    assert any("XOR checksums" in remark for remark in job["summary"]["remarks"])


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


def test_a_task_that_was_tried_again_is_no_finding(drift, fake, tmp_path):
    shutil.copytree(tmp_path / "golden", tmp_path / "equal")
    (fake / "skip").write_text("1\n")
    (fake / "squeue").write_text(f"#!/bin/sh\nrm -f {fake}/skip\n")
    split = ["--executor", "slurm", "--slurm-tasks", 2, "--fail-on", "note"]
    done = drift("compare", "-tp", "equal", "-gp", "golden", "-o", "out", *split)
    assert "is tried again" in done.stderr and "rows pass." in done.stdout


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


@pytest.mark.parametrize("command", [["diagnose", "--noise", "golden"], ["graph_visualize"]], ids=" ".join)
def test_tensors_across_layouts_are_split_too(drift, fake, tmp_path, command):
    jobs = {"target": Job(tp=2, layers=1, dropped=(0, "forward")), "golden": Job(layers=1)}
    for name, job in jobs.items():
        shutil.rmtree(tmp_path / name)
        job.write(tmp_path / name)
        shutil.copytree(tmp_path / name / "step0", tmp_path / name / "step1")
    assert same_both_ways(drift, *command, *BOTH, *layout_flags(*jobs.values()).split())["state"] == "done"


# For $FAKE/after, in which $3 is the private folder.
TASK = """
task() { SLURM_ARRAY_TASK_ID=$1 SLURM_CPUS_ON_NODE=$2 sh "$script" "$program" "$folder"; }
script=$1 program=$2 folder=$3
"""


def run_by_hand(fake, script):
    (fake / "skip").write_text("0\n1\n2\n")
    (fake / "after").write_text(TASK + script)


@pytest.mark.parametrize("command", ["graph_visualize", "diagnose"])
def test_a_task_is_overtaken_by_one_with_fewer_cores(drift, fake, command):
    """Like a name that is taken but cannot be seen yet, a link to nowhere lets the second task begin that round too."""
    run_by_hand(
        fake,
        """
        task 0 1
        rm "$3"/0.done "$3"/0.[1-9].round
        mv "$3/0.0.round" "$3/unseen" && ln -s seen "$3/0.0.round"
        task 0 3 &
        for _ in $(seq 1000); do grep -q 'another task' "$3/0.log" && break; sleep 0.01; done
        mv "$3/unseen" "$3/seen"
        wait
        task 1 2; task 2 2
        """,
    )
    assert same_both_ways(drift, command, *BOTH)["state"] == "done"


@pytest.mark.parametrize("late", ["1.done", "ready"])
def test_files_that_show_late_cost_no_retry(drift, fake, late):
    drift.configure(slurm_retries=0)
    (fake / "queue").write_text("101|0|COMPLETED|0:0|n1|None\n101|1|COMPLETED|0:0|n2|None\n")
    (fake / "after").write_text(f'mv "$3/{late}" "$FAKE/late"; ln -s "$FAKE/shown" "$3/{late}"')
    (fake / "squeue").write_text(
        f"#!/bin/sh\ncd {fake}\ncat queue\nif [ -e asked ]; then mv late shown; else touch asked; fi\n"
    )
    assert len(drift.outputs(*ON_SLURM, "--slurm-tasks", 2)) == 10


@pytest.mark.parametrize(
    ("command", "damage"),
    [
        ("compare", 'truncate -s 100 "$3"/files/*/0.tmp'),
        ("graph_visualize", 'printf damage | dd of="$(echo "$3"/files/*/0.tmp)" bs=1 seek=70000 conv=notrunc'),
        ("graph_visualize", 'printf damage | dd of="$(echo "$3"/files/*/1.tmp)" bs=1 seek=20 conv=notrunc'),
    ],
    ids=["table", "pages", "scratch"],
)
def test_a_damaged_part_fails_the_job(drift, fake, tmp_path, command, damage):
    run_by_hand(fake, f"task 0 2; {damage}; task 1 2")
    job = drift.json(command, *BOTH, "-o", "out", "--executor", "slurm", "--slurm-tasks", 2, status=1)
    assert ".tmp is damaged" in job["error"]
    assert not list((tmp_path / "out").iterdir())


def waiting_job(drift, fake, *args):
    (fake / "skip").write_text("0\n")
    (fake / "queue").write_text("101|0|PENDING|0:0||Resources\n")
    job = drift(*args, "--detach").stdout.strip()
    wait_until(lambda: (drift.json("status", job)["slurm"] or {}).get("job_ids"))
    return job


def pending(fake, reason, enforce):
    """The one task waits for this reason in two listings. Then it is lost, and its retry runs."""
    (fake / "skip").write_text("0\n")
    (fake / "squeue").write_text(
        f"#!/bin/sh\ncd {fake}\necho >>asked\n"
        f"if [ $(wc -l <asked) -le 2 ]; then echo '101|0|PENDING|0:0||{reason}'; else rm -f skip; fi\n"
    )
    if enforce:
        (fake / "config").write_text(f"AccountingStorageBackupHost = (null)\nAccountingStorageEnforce = {enforce}\n")


@pytest.mark.parametrize(
    ("reason", "enforce", "options"),
    [
        ("InvalidAccount", "none", []),
        ("InvalidAccount", None, []),
        ("PartitionNodeLimit", None, ["--sbatch-option=--nodes=1-2"]),
        ("QOSMaxCpuPerUserLimit", None, []),
        ("QOSMaxCpuPerJobLimit", None, ["--partition=a,b"]),
    ],
)
def test_a_reason_that_may_pass_is_waited_out(drift, fake, reason, enforce, options):
    pending(fake, reason, enforce)
    assert len(drift.outputs(*ON_SLURM, *options)) == 10


@pytest.mark.parametrize(
    ("reason", "enforce", "options"),
    [
        ("InvalidAccount", "associations,limits", []),
        ("PartitionNodeLimit", None, ["--sbatch-option=--nodes=3"]),
        ("QOSMaxWallDurationPerJobLimit", None, ["--partition=a,b", "--sbatch-option=--part=a"]),
        ("DependencyNeverSatisfied", None, ["--partition=a,b"]),
    ],
)
def test_a_reason_that_cannot_pass_cancels_the_job(drift, fake, reason, enforce, options):
    pending(fake, reason, enforce)
    assert f"Slurm will not start job 101: {reason}" in drift(*ON_SLURM, *options, status=1).stderr
    assert (fake / "scancel.log").exists()


def record_credentials(fake):
    """Returns a function that takes the (command, token, socket) of the calls so far."""
    log = fake / "credentials"
    for name in ("sbatch", "squeue", "scancel"):
        line = f'echo "{name} ${{SLURM_JWT-unset}} ${{SLURM_SACK_SOCKET-unset}}" >>{log}'
        (fake / name).write_text((fake / name).read_text().replace("\n", f"\n{line}\n", 1))

    def take():
        calls = {tuple(line.split()) for line in log.read_text().splitlines()}
        log.unlink()
        return calls

    return take


def test_slurms_commands_get_the_credentials_of_the_submitting_shell(drift, fake):
    take = record_credentials(fake)
    drift.daemon(env={"SLURM_JWT": "stale", "SLURM_SACK_SOCKET": "stale.socket"})
    drift(*ON_SLURM)
    assert take() == {("sbatch", "unset", "unset")}
    drift.env |= {"SLURM_JWT": "fresh", "SLURM_SACK_SOCKET": "sack.socket"}
    job = waiting_job(drift, fake, *ON_SLURM)
    drift("cancel", job, env={"SLURM_JWT": "other"})
    assert take() == {(name, "fresh", "sack.socket") for name in ("sbatch", "squeue", "scancel")}


def test_a_token_is_stored_nowhere_and_a_resumed_job_gets_that_of_the_new_daemon(drift, fake, tmp_path):
    token = "eyJ.first.token"
    drift.env["SLURM_JWT"] = token
    (fake / "squeue").write_text(f'#!/bin/sh\n[ "$1" != --version ] || exec echo slurm 24.05.1\ncat {fake}/queue\n')
    # What sbatch is told to export, and what the script passes on when its program is env(1).
    (fake / "show").write_text("#!/bin/sh\nenv\n")
    (fake / "show").chmod(0o755)
    (fake / "after").write_text(
        'cat "$(sed -n "s/^--export-file=//p" "$FAKE/sbatch.log")" >"$FAKE/exported"\n'
        'sh "$1" "$FAKE/show" "$3" >"$FAKE/passed"'
    )
    job = waiting_job(drift, fake, *ON_SLURM)
    assert token not in drift("status", job, "--json").stdout
    drift("daemon", "stop")
    wait_until(lambda: not drift.daemons())
    files = {path for root in (tmp_path, drift.home) for path in root.rglob("*") if path.is_file()}
    assert {"jobs.db", "job", "exported", "passed"} <= {path.name for path in files}
    assert not [path for path in files if token.encode() in path.read_bytes()]
    assert all(b"PATH=" in (fake / name).read_bytes() for name in ("exported", "passed"))
    take = record_credentials(fake)
    drift.env["SLURM_JWT"] = "second"
    drift("cancel", job)
    assert ("scancel", "second", "unset") in take()


def test_an_array_whose_folder_has_gone_is_cancelled_before_another_is_submitted(drift, fake, tmp_path):
    job = waiting_job(drift, fake, *ON_SLURM)
    drift("daemon", "stop")
    wait_until(lambda: not drift.daemons())
    shutil.rmtree(tmp_path / "out")
    (fake / "skip").unlink()
    (fake / "after").write_text('cp "$FAKE/scancel.log" "$FAKE/cancelled"')
    assert len(drift.outputs("wait", job)) == 10
    assert "--name drift-" in (fake / "cancelled").read_text()


def test_a_job_whose_working_folder_has_gone_is_still_cancelled_in_slurm(drift, fake, tmp_path):
    drift.cwd = tmp_path / "work"
    drift.cwd.mkdir()
    job = waiting_job(drift, fake, "compare", "-tp", "../target", "-gp", "../golden", "-o", "out", "--executor=slurm")
    drift.cwd = tmp_path
    shutil.rmtree(tmp_path / "work")
    drift("cancel", job, status=None)
    wait_until((fake / "scancel.log").exists)


def test_a_job_that_fails_because_its_folder_has_gone_cancels_its_array(drift, fake, tmp_path):
    job = waiting_job(drift, fake, *ON_SLURM)
    (tmp_path / "out").rename(tmp_path / "moved")
    wait_until(lambda: drift.json("status", job, status=None)["state"] == "failed")
    assert (fake / "scancel.log").exists()


def test_the_healthy_run_counts_towards_the_size_across_layouts(drift, fake, tmp_path):
    drift.configure(slurm_above_mb=2)
    write_run(tmp_path / "healthy", ranks=5, steps=2, padding=220_000)
    layouts = ["--rank_size", 5, 5, "--tp", 1, 1, "--pp", 5, 5]
    assert drift.json("diagnose", *BOTH, *layouts, "--noise", "healthy", status=None)["slurm"]

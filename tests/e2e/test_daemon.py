"""driftd: the queue, its limits, the job database, the configuration and the log."""

import contextlib
import ctypes
import fcntl
import os
import re
import shutil
import signal
import socket
import sqlite3
import threading
from pathlib import Path

import pytest
from daemons import Daemon, LongJob, files_under, process_status
from dumps import forward, tensor, write_rank
from harness import BUILD, EXAMPLES, ROOT, is_alive, wait_until
from wire import pb


@pytest.fixture
def long(tmp_path):
    return LongJob(tmp_path)


MEMORY_FOR_A_FEW_RANKS = 60


@pytest.fixture(scope="module")
def wide_step(tmp_path_factory):
    """32 ranks, each of which needs some 20 MB, and a golden run beside them."""
    root = tmp_path_factory.mktemp("wide")
    ops = {f"Torch.add.{index}.forward": forward([tensor()] * 20, [tensor()]) for index in range(2500)}
    for name in ("step", "step-golden"):
        rank = write_rank(root / f"{name}-rank", ops, construct=dict.fromkeys(ops), stacks={})
        (root / name).mkdir()
        for number in range(32):
            (root / name / f"rank{number}").symlink_to(rank)
    return root / "step"


def test_a_running_job_gives_threads_to_the_next_and_gets_them_back(drift, long):
    daemon = Daemon(drift, threads=4).start()
    with daemon.connect() as connection:
        first = connection.submit(long.request)
        runner = long.suspend(daemon.pid)
        assert connection.job(first).threads == 4 and int(process_status(runner)["Threads"][0]) > 4
        second = connection.submit(long.request)
        assert (connection.job(first).threads, connection.job(second).threads) == (2, 2)
        connection.call(cancel={"id": second})
        connection.wait(second)
        assert connection.job(first).threads == 4


def test_a_waiting_job_holds_no_share_and_no_pool_threads_until_it_works_again(drift, long, tmp_path):
    daemon = Daemon(drift, threads=8, max_running_jobs=1, max_waiting_jobs_per_user=1).start()
    (tmp_path / "live").mkdir()
    follow = ["diagnose", "-tp", "live", "-gp", EXAMPLES / "golden", "--follow"]
    job = int(daemon(*follow, "--detach").stdout)
    with daemon.connect() as connection:
        wait_until(lambda: connection.job(job).waiting)
        (runner,), status = daemon.runners(), connection.call(daemon_status={}).daemon
        assert (status.threads_in_use, status.waiting_jobs) == (0, 1) and int(process_status(runner)["Threads"][0]) < 4
        assert "max_waiting_jobs_per_user is 1" in daemon(*follow, status=1).stderr
        blocker = connection.submit(long.request)
        long.suspend(daemon.pid, others=[runner])
        assert connection.job(blocker).threads == 8
        shutil.copytree(EXAMPLES / "target", tmp_path / "live", dirs_exist_ok=True)
        wait_until(lambda: not connection.job(job).waiting)
        assert connection.job(job).state == pb.JOB_STATE_RUNNING
        connection.call(cancel={"id": blocker})
        assert connection.wait(job).state == pb.JOB_STATE_DONE


def test_jobs_past_the_budget_queue_in_order_and_can_be_cancelled_there(drift, long, small):
    daemon = Daemon(drift, threads=1, max_queued_jobs_per_user=3).start()
    with daemon.connect() as connection:
        blocker = connection.submit(long.request)
        long.suspend(daemon.pid)
        first, dropped, last = (connection.submit(small) for _ in range(3))
        refusal = connection.call(submit={"request": small}).error
        assert refusal.code == pb.ERROR_CODE_BUSY and "max_queued_jobs_per_user is 3" in refusal.text
        status = daemon.json("daemon", "status")
        assert (status["running_jobs"], status["queued_jobs"], status["threads_in_use"]) == (1, 3, 1)
        connection.call(cancel={"id": dropped})
        assert (connection.wait(dropped).state, connection.job(dropped).attempts) == (pb.JOB_STATE_CANCELLED, 0)
        connection.call(cancel={"id": blocker})
        assert connection.wait(first).ended_ms <= connection.wait(last).ended_ms
        assert connection.job(last).state == pb.JOB_STATE_DONE
        assert connection.wait(blocker).state == pb.JOB_STATE_CANCELLED and files_under(long.output) == []


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGKILL, "was killed"), (signal.SIGUSR1, "crashed (signal 10")])
def test_a_runner_that_dies_fails_only_its_own_job_and_leaves_nothing(drift, long, small, number, cause):
    daemon = Daemon(drift).start()
    with daemon.connect() as connection:
        doomed = connection.submit(long.request)
        runner = long.suspend(daemon.pid)
        other = connection.submit(small)
        os.kill(runner, number)
        with contextlib.suppress(ProcessLookupError):
            os.kill(runner, signal.SIGCONT)
        job = connection.wait(doomed)
        assert job.state == pb.JOB_STATE_FAILED and cause in job.error
        assert files_under(long.output) == [] and connection.wait(other).state == pb.JOB_STATE_DONE


def test_a_cleaner_that_is_killed_is_followed_by_another(drift, long):
    daemon = Daemon(drift).start()
    with daemon.connect() as connection:
        job = connection.submit(long.request)
        runner = long.suspend(daemon.pid)
        (staging,) = long.output.iterdir()
        for number in range(3000):  # Enough work that the cleaner can be caught at it.
            (staging / f"extra{number}").touch()
        os.kill(runner, signal.SIGKILL)
        children = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children")
        while not (cleaners := set(map(int, children.read_text().split())) - {runner}) and staging.exists():
            pass
        for cleaner in cleaners:
            with contextlib.suppress(ProcessLookupError):
                os.kill(cleaner, signal.SIGKILL)
        assert connection.wait(job).state == pb.JOB_STATE_FAILED and files_under(long.output) == []


def test_a_runner_that_cannot_be_reaped_is_cancelled_and_frees_its_share(drift, long, small):
    daemon = Daemon(drift, threads=1).start()
    with daemon.connect() as connection:
        stuck = connection.submit(long.request)
        runner = long.suspend(daemon.pid)
        # Its parent hears nothing of a traced process's end, just as of one that sleeps on a dead mount.
        ptrace_seize = 0x4206
        if ctypes.CDLL(None).ptrace(ptrace_seize, runner, None, None) != 0:
            pytest.skip("tracing is off here")
        queued = connection.submit(small)
        connection.call(cancel={"id": stuck})
        assert connection.wait(stuck).state == pb.JOB_STATE_CANCELLED
        assert connection.wait(queued).state == pb.JOB_STATE_DONE
    assert daemon.stop() == 0
    os.waitpid(runner, 0)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_unfinished_jobs_run_at_the_next_start_and_a_waiting_client_carries_on(drift, long, small, number):
    daemon = Daemon(drift, threads=1).start()
    client = drift.start("--socket", daemon.socket, *long.args)
    runner = long.suspend(daemon.pid)
    with daemon.connect() as connection:
        queued = connection.submit(small)
    assert daemon.stop(number) == (0 if number == signal.SIGTERM else -number)
    wait_until(lambda: not is_alive(runner))
    assert (files_under(long.output) == []) == (number == signal.SIGTERM)
    long.shorten()
    daemon.start()
    stdout, stderr = client.communicate(timeout=60)
    assert client.returncode == 0 and "Job 1 (compare) done" in stdout and "waiting for it to come back" in stderr
    job = daemon.json("status", 1)
    assert job["attempts"] == 2 and job["outputs"] == list(map(str, files_under(long.output)))
    assert daemon.json("wait", queued)["state"] == "done"


@pytest.mark.parametrize("limit", ["max_job_seconds", "max_job_memory_mb"])
def test_a_job_past_a_limit_fails_and_names_it(drift, long, limit):
    daemon = Daemon(drift, **{limit: 1}).start()
    with daemon.connect() as connection:
        job = connection.submit(long.request)
        for runner in wait_until(daemon.runners) if limit == "max_job_seconds" else []:
            os.kill(runner, signal.SIGSTOP)
        assert f"{limit} is 1" in connection.wait(job).error and files_under(long.output) == []


@pytest.mark.skipif(not (BUILD / "tests/faults.so").exists(), reason="a sanitizer holds memory of its own")
@pytest.mark.parametrize("command", ["diagnose", "compare", "graph_visualize"])
def test_a_job_whose_ranks_each_fit_the_memory_opens_fewer_at_once(drift, wide_step, tmp_path, command):
    def run(name, **settings):
        daemon = Daemon(drift, **settings).start()
        inputs = ["-tp", wide_step, "-gp", f"{wide_step}-golden"]
        job = daemon.json(command, *inputs, *([] if command == "diagnose" else ["-o", name]), status=None)
        daemon.stop()
        return job, job["summary"], job.get("verdict"), len(files_under(tmp_path / name))

    ample, *right = run("ample", threads=16)
    tight, *found = run("tight", threads=16, max_job_memory_mb=MEMORY_FOR_A_FEW_RANKS)

    assert (ample["state"], ample["attempts"], ample["threads"]) == ("done", 1, 16)
    assert tight["state"] == "done" and tight["attempts"] > 1 and tight["threads"] < 16
    assert "to stay within max_job_memory_mb" in tight["messages"][0]["text"]
    assert found == right


@pytest.mark.skipif(not (BUILD / "tests/faults.so").exists(), reason="a sanitizer holds memory of its own")
def test_beginning_anew_with_fewer_threads_is_no_finding(drift, wide_step):
    daemon = Daemon(drift, threads=16, max_job_memory_mb=MEMORY_FOR_A_FEW_RANKS).start()
    done = daemon("compare", "-tp", wide_step, "-gp", f"{wide_step}-golden", "-o", "out", "--fail-on", "note")
    assert "begun anew" in done.stderr and "rows pass." in done.stdout
    daemon("wait", 1, "--fail-on", "note")


@pytest.mark.parametrize("command", [["diagnose"], ["graph_visualize", "-o", "out"]])
def test_a_merge_that_outgrows_the_memory_says_that_it_holds_a_replica(drift, wide_step, command):
    daemon = Daemon(drift, max_job_memory_mb=MEMORY_FOR_A_FEW_RANKS).start()
    layouts = ["--rank_size", 32, 32, "--tp", 1, 1, "--pp", 32, 32]
    done = daemon(*command, "-tp", wide_step, "-gp", f"{wide_step}-golden", *layouts, status=1)
    assert "is 60, and a merge needs room for all the ranks of one replica at once" in done.stderr


def test_connections_past_the_limit_are_told_so(drift):
    daemon = Daemon(drift, max_connections_per_user=3).start()
    with contextlib.ExitStack() as held:
        while held.enter_context(daemon.connect()).call(daemon_status={}).daemon.connections < 3:
            pass
        assert "max_connections_per_user is 3" in daemon("jobs", status=1).stderr
    wait_until(lambda: daemon("jobs", status=None).returncode == 0)


def test_summaries_outlast_the_daemon_as_long_as_history_is_kept(drift, small):
    daemon = Daemon(drift, history=2).start()
    with daemon.connect() as connection:
        ended = [connection.wait(connection.submit(small)) for _ in range(3)]
    daemon.stop()
    with contextlib.closing(sqlite3.connect(daemon.state / "jobs.db")) as db, db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        db.execute("UPDATE jobs SET ended_ms = ended_ms - 91 * 86400000 WHERE id = 2")
    with daemon.start().connect() as connection:
        assert connection.job(3) == ended[2] and not connection.job(1).id
        wait_until(lambda: not connection.job(2).id)
        assert connection.submit(small) == 4


def run_sql(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(sql)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b"not a database" * 99), "is damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:4096] + b"\xff" * (path.stat().st_size - 4096)),
            "is damaged",
        ),
        (lambda path: run_sql(path, "UPDATE jobs SET record = x'ff', ended_ms = NULL"), "job 1 cannot be read"),
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "from a newer drift"),
        (lambda path: run_sql(path, "PRAGMA application_id = 1"), "is not a job database"),
    ],
)
def test_a_damaged_or_foreign_database_is_named_and_left_as_it_is(drift, small, spoil, cause):
    daemon = Daemon(drift).start()
    with daemon.connect() as connection:
        connection.wait(connection.submit(small))
    daemon.stop()
    path = daemon.state / "jobs.db"
    spoil(path)
    before = path.read_bytes()
    error = drift.run(daemon.command, status=1).stderr
    assert cause in error and str(path) in error and path.read_bytes() == before


def test_a_state_folder_and_a_socket_have_one_daemon(drift):
    daemon = Daemon(drift).start()
    assert "another driftd is using" in drift.run(daemon.command, status=1).stderr
    assert "another daemon does" in drift.run([*daemon.command, "--state-dir", "other"], status=1).stderr
    assert daemon.answers()


@pytest.mark.parametrize("held", ["lock", "socket"])
def test_a_start_waits_for_what_the_child_of_a_killed_daemon_holds_until_its_exec(drift, held):
    daemon = Daemon(drift).start()
    daemon.stop()
    if held == "lock":
        holder = (daemon.state / "driftd.lock").open()
        fcntl.flock(holder, fcntl.LOCK_EX)
    else:
        holder = socket.socket(socket.AF_UNIX)
        holder.bind(str(daemon.socket))
        holder.listen()
    threading.Timer(0.3, holder.close).start()
    assert daemon.start().answers()


def test_a_flag_overrides_the_file_and_a_reload_keeps_only_a_good_file(drift, long):
    daemon = Daemon(drift, "--nice", "19", threads=3, nice=1).start()
    with daemon.connect() as connection:
        job = connection.submit(long.request)
        assert os.getpriority(os.PRIO_PROCESS, long.suspend(daemon.pid)) == 19
        daemon.reload(threads=2, min_uid=5)
        assert connection.job(job).threads == 2 and "min_uid takes effect only at the next start" in daemon.log()
        daemon.reload(threads=1, history="lots")
        assert f"kept the old configuration: {daemon.config}: line 2: history must be" in daemon.log()
        assert connection.call(daemon_status={}).daemon.threads == 2


def test_check_config_names_the_line_at_fault(drift, tmp_path):
    driftd, path = BUILD / "driftd", tmp_path / "my.conf"
    assert "is valid" in drift.run([driftd, "--check-config", ROOT / "conf/driftd.conf"]).stdout
    path.write_text("\ufeff# mine\r\n[daemon]\r\n  threads=2 ; two\r\nthread = 3\r\n")
    for flags in (["--check-config", path], ["--config", path, "--check-config", "--shared"]):
        assert f"{path}: line 4: there is no setting 'thread'" in drift.run([driftd, *flags], status=1).stderr
    for line, cause in [("http_address = localhost", "numeric address"), ("slurm_options = -t 5", "its long form")]:
        path.write_text(f"http_address = ::1\n{line}\n")
        assert re.search(f"line 2: .*{cause}", drift.run([driftd, "--check-config", path], status=1).stderr)
    assert "threads must be a whole number" in drift.run([driftd, "--threads", "many"], status=2).stderr


def test_each_change_of_state_is_one_line_of_the_log(drift, tmp_path):
    daemon = Daemon(drift).start()
    daemon("compare", "-tp", "two\nlines\033[31m", "-gp", "b", status=1)
    daemon.stop()
    lines = [line for line in daemon.log().splitlines() if " job " in line]
    assert [line.split()[4].rstrip(":") for line in lines] == ["queued", "running", "failed"]
    assert all(re.fullmatch(rf"[-\dT:]+Z job 1 \(compare\) [ -~]+ user=\S+ uid={os.geteuid()}", line) for line in lines)

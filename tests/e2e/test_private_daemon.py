"""The daemon that drift starts by itself must never surprise its user."""

import json
import os
import shutil
import signal
import stat
from pathlib import Path

import pytest
from daemons import LongJob, files_under
from harness import BUILD, TIMEOUT, is_alive, wait_until


def test_it_starts_when_needed_in_private_folders_and_stops_when_asked(drift):
    assert drift.json("daemon", "status") == drift.json("daemon", "stop") == {"running": False}
    status = drift.daemon()
    socket, state = Path(status["socket"]), Path(status["state_dir"])
    assert socket.is_relative_to(drift.env["XDG_RUNTIME_DIR"]) and state.is_relative_to(drift.env["XDG_STATE_HOME"])
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in (socket.parent, state)} == {0o700}
    assert f"pid {status['pid']}" in drift("daemon", "status").stdout
    drift("daemon", "stop")
    assert not socket.exists()
    wait_until(lambda: not is_alive(status["pid"]))


def test_clients_that_start_at_once_end_up_with_one_daemon(drift):
    clients = [drift.start("compare", "-tp", "a", "-gp", "b", "--detach") for _ in range(8)]
    assert sorted(int(client.communicate(timeout=TIMEOUT)[0]) for client in clients) == list(range(1, 9))
    pid = drift.daemon()["pid"]
    wait_until(lambda: drift.daemons() == [pid])


def test_it_has_its_own_session_the_root_folder_and_none_of_the_clients_descriptors(drift):
    reading, writing = os.pipe()
    drift("jobs", pass_fds=[writing])
    os.close(writing)
    os.set_blocking(reading, False)
    assert os.read(reading, 1) == b""
    os.close(reading)
    pid = drift.daemon()["pid"]
    assert os.getsid(pid) != os.getsid(0) and os.readlink(f"/proc/{pid}/cwd") == "/"


def test_its_threads_are_the_cores_that_it_may_use(drift):
    core = min(os.sched_getaffinity(0))
    assert drift.daemon(preexec_fn=lambda: os.sched_setaffinity(0, {core}))["threads"] == 1


@pytest.mark.parametrize(
    "other", [["unshare", "-rm"], ["unshare", "-ru", "sh", "-c", 'hostname login2 && exec "$@"', "-"]]
)
def test_another_host_or_container_with_the_same_home_has_another_daemon(drift, other):
    if drift.run([*other, "true"], status=None).returncode:
        pytest.skip("user namespaces are off here")
    script = '"$0" --private jobs >/dev/null && "$0" --private daemon status --json'
    here, there = drift.daemon(), json.loads(drift.run([*other, "sh", "-c", script, drift.program]).stdout)
    assert all(here[key] != there[key] for key in ("pid", "socket", "state_dir"))


def test_it_leaves_after_an_idle_spell(drift):
    drift.configure(idle_timeout=1)
    drift("jobs")
    wait_until(lambda: not drift.daemons())


def test_it_leaves_when_its_state_folder_is_gone(drift):
    status = drift.daemon()
    shutil.rmtree(status["state_dir"])
    wait_until(lambda: not is_alive(status["pid"]))


def test_cron_finds_it_and_a_logout_does_not_lose_it(drift):
    status, cron = drift.daemon(), {"XDG_RUNTIME_DIR": None}
    assert drift.daemon(env=cron)["pid"] == status["pid"]
    shutil.rmtree(drift.env["XDG_RUNTIME_DIR"])
    after = drift.daemon(env=cron)
    assert after["pid"] == status["pid"] and after["socket"].startswith(drift.env["TMPDIR"])


def test_with_no_writable_home_it_keeps_its_state_beside_the_socket_and_says_so(drift):
    homeless = {"HOME": "/proc/nowhere", "XDG_STATE_HOME": None}
    assert "the home folder cannot be written" in drift("jobs", env=homeless).stderr
    status = drift.daemon(env=homeless)
    assert Path(status["state_dir"]).parent == Path(status["socket"]).parent


def test_after_it_is_killed_the_waiting_client_starts_another_and_the_job_goes_on(drift, tmp_path):
    drift.configure(threads=2)
    long, pid = LongJob(tmp_path), drift.daemon()["pid"]
    client = drift.start(*long.args, "--json")
    long.suspend(pid)
    long.shorten()
    os.kill(pid, signal.SIGKILL)
    job = json.loads(client.communicate(timeout=TIMEOUT)[0])
    assert (job["state"], job["attempts"]) == ("done", 2) and job["outputs"] == list(map(str, files_under(long.output)))


def test_a_newer_client_replaces_it_once_it_is_idle(drift, tmp_path):
    for name in ("drift", "driftd"):
        os.utime(shutil.copy(BUILD / name, tmp_path), (1, 1))
    drift.configure(threads=2)
    long, newer, drift.program = LongJob(tmp_path), drift.program, tmp_path / "drift"
    old = drift.daemon()["pid"]
    drift(*long.args, "--detach")
    long.suspend(old)
    drift.program = newer
    assert drift.daemon()["pid"] == old
    drift("cancel", 1)
    assert drift.daemon()["pid"] != old and drift.json("status", 1)["state"] == "cancelled"


def test_why_it_cannot_start_reaches_the_client(drift):
    drift.configure(threads="lots")
    assert "driftd.conf: line 1: threads must be" in drift("jobs", status=1).stderr

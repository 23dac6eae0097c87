"""driftd --shared, with real and separate uids: nobody sees or hurts another."""

import contextlib
import os
import shutil
import signal
import stat
from pathlib import Path

import pytest
import wire
from daemons import (
    ADMINS,
    ALICE,
    BOB,
    CAROL,
    SERVICE_UID,
    TEAM,
    Daemon,
    Service,
    User,
    as_user,
    descendants,
    files_under,
    needs_root,
    process_status,
)
from harness import BUILD, is_alive, wait_until
from wire import pb

pytestmark = needs_root

NONE, SPAWNERS = ["0" * 16], [f"{1 << 5 | 1 << 6 | 1 << 7:016x}"]
# As systemd starts it.
AMBIENT = [
    *("setpriv", f"--reuid={SERVICE_UID}", f"--regid={SERVICE_UID}", "--clear-groups"),
    *("--inh-caps=+setuid,+setgid,+kill", "--ambient-caps=+setuid,+setgid,+kill"),
]


@pytest.fixture
def service(drift):
    return Service(drift, admin_group=ADMINS, threads=2).start()


def copy_examples(service, folder, user, group=None):
    shutil.copytree(service.root / "examples", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for path in (folder, *folder.rglob("*")):
        os.chown(path, user.uid, group or user.uid)
        path.chmod((0o750 if path.is_dir() else 0o640) & (0o777 if group else 0o700))
    return folder / "target", folder / "golden"


def test_a_job_has_its_submitters_groups_and_umask_and_its_results_are_theirs(service):
    target, golden = copy_examples(service, service.folder("team", CAROL), CAROL, group=TEAM)
    args = ["compare", "-tp", target, "-gp", golden, "-o"]
    job = service.json(*args, service.folder("alice", ALICE) / "out", umask=0o027, **as_user(ALICE))
    assert job["uid"] == ALICE.uid and len(job["outputs"]) == 2
    for path in map(Path, job["outputs"]):
        assert (path.stat().st_uid, path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)) == (61001, 61001, 0o640)
    assert "Permission denied" in service(*args, service.folder("bob", BOB), status=1, **as_user(BOB)).stderr


@pytest.mark.parametrize("started_as", ["root", "its account"])
def test_only_the_spawner_has_capabilities_and_a_runner_inherits_only_its_socket(drift, started_as):
    service = Service(drift, prefix=AMBIENT if started_as != "root" else ())
    service.command[service.command.index(BUILD / "driftd")] = shutil.copy(BUILD / "driftd", service.root)
    service.start(env={"ADMINS_SECRET": "hunter2"})
    long = service.long_job("alice", ALICE)
    with service.connect(ALICE) as alice:
        alice.submit(long.request)
    runner, (spawner,) = long.suspend(service.pid), descendants(service.pid, "drift-spawner")

    for pid, uid, capabilities in [
        (service.pid, SERVICE_UID, NONE),
        (spawner, SERVICE_UID, SPAWNERS),
        (runner, 61001, NONE),
    ]:
        for thread in Path(f"/proc/{pid}/task").iterdir():
            status = process_status(thread.name)
            assert status["Uid"] == status["Gid"] == [str(uid)] * 4 and status["NoNewPrivs"] == ["1"]
            assert [status[f"Cap{name}"] for name in ("Prm", "Eff", "Inh", "Amb")] == [capabilities] * 2 + [NONE] * 2
            assert status["Groups"] == ([str(TEAM)] if pid == runner else [])
    opened = {int(path.name): os.readlink(path) for path in Path(f"/proc/{runner}/fd").iterdir()}
    assert [opened.pop(fd) for fd in range(3)] == ["/dev/null"] * 3 and opened.pop(3).startswith("socket:")
    assert all(
        name.startswith((str(long.step.parent), "anon_inode:[eventfd]", f"/proc/{runner}/")) for name in opened.values()
    )
    assert b"hunter2" not in Path(f"/proc/{runner}/environ").read_bytes()
    assert os.getsid(runner) == runner and os.getpriority(os.PRIO_PROCESS, runner) >= 5
    assert (service.state.stat().st_uid, stat.S_IMODE(service.state.stat().st_mode)) == (SERVICE_UID, 0o700)


@pytest.mark.skipif(not os.path.exists("/proc/self/autogroup"), reason="this kernel does not schedule by session")
def test_a_runners_session_is_as_nice_as_the_runner(service):
    service(*service.long_job("alice", ALICE).args, "--detach", **as_user(ALICE))
    (runner,) = wait_until(service.runners)
    wait_until(lambda: int(Path(f"/proc/{runner}/autogroup").read_text().split()[-1]) >= 5)


def test_every_request_about_another_users_job_is_answered_as_if_it_did_not_exist(service):
    long = service.long_job("alice", ALICE)
    with service.connect(ALICE) as alice, service.connect(BOB) as bob, service.connect(BOB) as follower:
        assert follower.call(subscribe={}).HasField("done")
        ended = alice.wait(alice.submit(wire.compare(*service.example, long.output / "small"), key="key")).id
        running = alice.submit(long.request)
        runner = long.suspend(service.pid)
        service.reload(threads=1)
        queued = alice.submit(long.request)

        for call, field in [("status", "id"), ("cancel", "id"), ("subscribe", "job_id")]:
            for job in (ended, running, queued, 99):
                error = bob.call(**{call: {field: job}}).error
                assert (error.code, error.text) == (pb.ERROR_CODE_NOT_FOUND, f"there is no job {job}")
        assert not bob.call(list={}).jobs.jobs and not bob.call(list={"before_id": queued}).jobs.jobs
        assert [user.uid for user in bob.call(daemon_status={}).daemon.users] == [BOB.uid]
        for only_if_idle in (False, True):
            assert bob.call(stop={"only_if_idle": only_if_idle}).error.code == pb.ERROR_CODE_DENIED
        own = bob.submit(wire.compare("/none", "/none", "/none"), key="key")
        assert own > queued and {event.job_id for event in follower.events()} == {own}
        assert [alice.job(job).state for job in (running, queued)] == [pb.JOB_STATE_RUNNING, pb.JOB_STATE_QUEUED]
        assert is_alive(runner)


def test_another_users_files_are_refused_by_any_road_and_the_error_gives_nothing_away(service):
    home, own = service.folder("alice", ALICE), service.folder("bob", BOB)
    (home / "map.yaml").write_text("SECRET: [")
    copy_examples(service, home, ALICE)
    holder = service.drift.spawn(["sleep", "600"], cwd=home, **as_user(ALICE))
    long = service.long_job("busy", ALICE)
    with service.connect(ALICE) as alice:
        alice.submit(long.request)
    runner, before = long.suspend(service.pid), files_under(home)
    (own / "link").symlink_to(home)
    target, golden = service.example

    def error_of(request):
        job = bob.wait(bob.submit(request))
        assert job.state == pb.JOB_STATE_FAILED and not job.outputs
        assert "SECRET" not in str(job) and "Permission denied" in job.error, job.error
        return job.error

    def requests(path):
        for dumps in ((path, golden), (target, path)):
            yield wire.compare(*dumps, own / "out")
        yield wire.compare(target, golden, path)
        yield wire.compare(target / "step0", golden / "step0", own / "out", layer_mapping={"file": bytes(path)})

    with service.connect(BOB) as bob:
        roads = [home, own / "link", Path(f"/proc/{holder.pid}/cwd"), Path(f"/proc/{runner}/root{home}")]
        cases = [(road, name) for road in roads for name in ("target", "map.yaml")]
        cases += [(Path(f"/proc/{pid}/fd"), "4") for pid in (runner, service.pid)] + [(service.state, "jobs.db")]
        for road, name in cases:
            for real, unreal in zip(requests(road / name), requests(road / "absent"), strict=True):
                assert error_of(real) == error_of(unreal).replace("absent", name)
        inside = wire.compare("target", "golden", "out") | {"environment": {"working_dir": bytes(home)}}
        error_of(inside)
    assert files_under(home) == before and files_under(own / "out") == []


def test_an_administrator_sees_and_cancels_all_but_gains_no_files(service):
    long = service.long_job("alice", ALICE)
    job = service(*long.args, "--detach", **as_user(ALICE)).stdout.strip()
    long.suspend(service.pid)
    carol = as_user(CAROL)
    assert f"{ALICE.uid}" in service("jobs", **carol).stdout and service.json("jobs", "--mine", **carol)["jobs"] == []
    users = {user["uid"]: user for user in service.json("daemon", "status", **carol)["users"]}
    assert (users[ALICE.uid]["threads"], users[ALICE.uid]["running_jobs"]) == (2, 1)
    assert f"{ALICE.uid} 2 1 0 0" in " ".join(service("daemon", "status", **carol).stdout.split())
    assert "Permission denied" in service(*long.args, status=1, **carol).stderr
    assert service.json("cancel", job, **carol)["state"] == "cancelled" and files_under(long.output) == []
    assert "only an administrator" in service("daemon", "stop", status=1, **as_user(ALICE)).stderr
    service("daemon", "stop", **carol)
    assert service.process.wait(30) == 0
    assert f"asks to cancel job {job} user=? uid={CAROL.uid}" in service.log()
    assert f"job {job} (compare) cancelled user=? uid={ALICE.uid}" in service.log()


def test_large_jobs_on_every_thread_do_not_keep_another_users_small_one_waiting(service):
    long, runners = service.long_job("alice", ALICE), []
    with service.connect(ALICE) as alice, service.connect(BOB) as bob:
        for _ in range(2):
            alice.submit(long.request)
            runners.append(long.suspend(service.pid, others=runners))
        queued = alice.submit(long.request)
        job = bob.wait(bob.submit(wire.compare(*service.example, service.folder("bob", BOB))))
        assert job.state == pb.JOB_STATE_DONE and alice.job(queued).state == pb.JOB_STATE_QUEUED


def test_one_users_limits_and_history_are_not_anothers(drift):
    service = Service(drift, threads=4, threads_per_user=1, max_queued_jobs_per_user=1, history=1).start()
    long, failing = service.long_job("alice", ALICE), wire.compare("/none", "/none", "/none")
    with service.connect(ALICE) as alice, service.connect(BOB) as bob:
        remembered = alice.wait(alice.submit(failing)).id
        assert alice.job(alice.submit(long.request)).threads == 1
        long.suspend(service.pid)
        alice.submit(failing)
        assert "max_queued_jobs_per_user" in alice.call(submit={"request": failing}).error.text
        forgotten, _ = (bob.wait(bob.submit(failing)).id for _ in range(2))
        assert alice.job(remembered).id and not bob.job(forgotten).id


def test_one_user_cannot_take_every_descriptor(drift):
    service = Service(drift, prefix=["prlimit", "--nofile=100"]).start()
    with contextlib.ExitStack() as held:
        last = [held.enter_context(service.connect(ALICE)) for _ in range(120)][-1]
        assert "max_connections_per_user is 50" in last.receive().error.text
        service("jobs", **as_user(BOB))


def test_a_refused_caller_is_told_why_and_of_private(service):
    args = ["compare", "-tp", service.example[0], "-gp", service.example[1], "-o", "out"]
    for user, cause in [
        (User(0, []), "allow_root"),
        (User(7, []), "min_uid is 1000"),
        (User(SERVICE_UID, []), "own account"),
    ]:
        error = service(*args, status=1, **as_user(user)).stderr
        assert cause in error and "--private" in error
    with service.connect(BOB) as bob:
        assert bob.call(hello={}).HasField("hello")
        service.reload(allowed_group=TEAM)
        assert bob.call(list={}).error.code == pb.ERROR_CODE_DENIED
    error = service("jobs", status=1, **as_user(BOB)).stderr
    assert f"members of the group {TEAM}" in error and "--private" in error
    service(*args, **as_user(ALICE))


def test_roots_job_runs_when_allowed_and_has_no_capability(drift):
    service = Service(drift, allow_root="yes").start()
    assert "Permission denied" in service(*service.long_job("alice", ALICE).args, status=1).stderr
    long = service.long_job("root", User(0, []))
    service(*long.args, "--detach")
    assert process_status(long.suspend(service.pid))["CapPrm"] == NONE


def test_a_private_daemon_serves_nobody_else(drift):
    service = Service(drift)
    daemon = Daemon(drift).start()
    daemon.socket.chmod(0o666)
    assert "only the user who started it" in service("jobs", status=1, **as_user(BOB)).stderr


def test_when_the_spawner_dies_jobs_wait_for_the_next_start_and_only_a_shared_one_takes_them(service):
    long = service.long_job("alice", ALICE)
    job = service(*long.args, "--detach", **as_user(ALICE)).stdout.strip()
    runner = long.suspend(service.pid)
    os.kill(*descendants(service.pid, "drift-spawner"), signal.SIGKILL)
    assert service.process.wait(30) == 1
    wait_until(lambda: not is_alive(runner))
    private = [word for word in service.command if word != "--shared"]
    assert "only `driftd --shared` can run" in service.drift.run(private, status=1).stderr
    long.shorten()
    outputs = service.start().json("wait", job, **as_user(ALICE))["outputs"]
    assert outputs == list(map(str, files_under(long.output))) and os.stat(outputs[0]).st_uid == ALICE.uid


def test_shared_needs_privileges_and_takes_no_folder_that_is_in_use(drift):
    service = Service(drift)
    service.command[0] = shutil.copy(BUILD / "driftd", service.root)
    assert "--shared needs root" in drift.run(service.command, status=1, **as_user(BOB)).stderr
    service.state.mkdir(mode=0o755)
    (service.state / "precious").touch()
    assert "Permission denied" in drift.run(service.command, status=1).stderr and service.state.stat().st_uid == 0

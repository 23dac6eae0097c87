"""The socket protocol, through the Python client that stock protoc generates."""

import itertools
import os
import signal
import struct
import sys

import pytest
import wire
from daemons import Daemon, LongJob, process_status
from harness import EXAMPLES, wait_until
from wire import pb


@pytest.fixture(scope="module")
def daemon(module_drift):
    return Daemon(module_drift).start()


@pytest.fixture
def connection(daemon):
    with daemon.connect() as connection:
        yield connection


def test_the_example_client_drives_a_job_and_its_events(daemon, tmp_path):
    command = [sys.executable, EXAMPLES / "client.py", daemon.socket, EXAMPLES / "target", EXAMPLES / "golden", "out"]
    lines = daemon.drift.run(command, cwd=tmp_path, env={"PYTHONPATH": wire.GENERATED}).stdout.splitlines()
    assert lines[0].endswith("JOB_STATE_QUEUED") and lines[-4].endswith("JOB_STATE_DONE")
    assert lines[-3].startswith("verdicts: {'error': ")
    assert lines[-2:] == [f"wrote {path}" for path in sorted(tmp_path.glob("out/*/*.csv"))]


def test_hello_gives_the_versions(daemon, connection):
    hello = connection.call(hello={"protocol": 1, "version": "0"}).hello
    assert {"protocol": hello.protocol, "version": hello.version} == daemon.json("--version")


def test_many_requests_are_in_flight_and_each_answer_has_its_id(connection, small):
    job = connection.submit(small)
    asked = {connection.send(status={"id": job + index % 2 * 1000}): index % 2 for index in range(200)}
    answers = {answer.id: answer for answer in (connection.receive() for _ in asked)}
    assert {key: answer.WhichOneof("answer") == "error" for key, answer in answers.items()} == asked
    assert answers[max(asked)].error.code == pb.ERROR_CODE_NOT_FOUND


def test_events_give_state_percent_ranks_warnings_and_the_result(connection, tmp_path):
    job = LongJob(tmp_path, ranks=3, ops=10)
    golden = tmp_path / "golden"
    golden.mkdir()
    for name in ("rank0", "rank1"):
        (golden / name).symlink_to(tmp_path / "rank")
    connection.submit(wire.compare(job.step, golden, job.output), subscribe=True)
    events = list(connection.events())
    states = [event.job.state for event in events if event.HasField("job")]
    assert states == sorted(states) and (states[0], states[-1]) == (pb.JOB_STATE_QUEUED, pb.JOB_STATE_DONE)
    last = events[-1].job
    assert [(unit.step, unit.rank, unit.progress) for unit in last.units] == [(0, 0, 100), (0, 1, 100)]
    assert (last.progress, len(last.outputs), last.summary.verdicts["pass"]) == (100, 2, 40)
    streamed = [message for event in events for message in event.messages.messages]
    assert streamed == list(last.messages) and streamed[0].level == pb.LEVEL_WARNING


def test_a_late_subscriber_gets_the_current_state_first_then_rising_progress(daemon, connection, tmp_path):
    job = connection.submit(LongJob(tmp_path).request)
    wait_until(lambda: connection.job(job).progress)
    with daemon.connect() as late:
        assert late.call(subscribe={"job_id": job}).HasField("done")
        first, second = late.receive().event.job, late.receive().event.progress
        assert (first.state, len(first.units)) == (pb.JOB_STATE_RUNNING, 1024) and first.progress > 0
        assert second.progress >= first.progress and 0 < len(second.units) < 1024 and second.units[0].stage
        connection.call(cancel={"id": job})
        assert list(late.events())[-1].job.state == pb.JOB_STATE_CANCELLED
    assert connection.wait(job).state == pb.JOB_STATE_CANCELLED


def test_a_subscription_to_all_jobs_hears_of_those_to_come(daemon, connection, small):
    with daemon.connect() as follower:
        assert follower.call(subscribe={}).HasField("done")
        assert follower.call(subscribe={}).error.code == pb.ERROR_CODE_INVALID
        unheard = {connection.submit(small) for _ in range(3)}
        while unheard:
            response = follower.receive()
            assert response.id == 1
            if response.event.job.state == pb.JOB_STATE_DONE:
                unheard.discard(response.event.job_id)


def test_a_subscriber_that_does_not_read_gets_fewer_events_and_delays_nobody(daemon, connection, tmp_path):
    long = LongJob(tmp_path)
    job = connection.submit(long.request)
    wait_until(lambda: connection.job(job).units)
    with daemon.connect() as slow:
        # Each first event holds 1,024 ranks, so these fill the socket.
        for _ in range(100):
            slow.send(subscribe={"job_id": job})
        with daemon.connect() as quick:
            quick.call(subscribe={"job_id": job})
            assert len(list(itertools.islice(quick.events(), 8))) == 8
        connection.call(cancel={"id": job})
        connection.wait(job)
        ends = progress = 0
        while ends < 100:
            event = slow.receive().event
            ends += event.job.state == pb.JOB_STATE_CANCELLED
            progress += event.HasField("progress")
        assert progress < 100, "one that kept up would have had seven for each subscription"


def test_a_client_that_never_reads_is_no_longer_read(daemon, connection):
    with daemon.connect() as deaf:
        deaf.socket.settimeout(0.2)
        burst = wire.client.frame(pb.Request(id=1, daemon_status={})) * 8192
        before = int(process_status(daemon.pid)["VmRSS"][0])
        with pytest.raises(TimeoutError):
            for _ in range(200):
                deaf.socket.sendall(burst)
        assert connection.call(hello={}).hello.protocol == 1
        assert int(process_status(daemon.pid)["VmRSS"][0]) - before < 100_000


def test_a_subscriber_that_would_keep_too_many_ended_jobs_in_memory_is_disconnected(drift, tmp_path):
    daemon, long = Daemon(drift, threads=1).start(), LongJob(tmp_path)
    with daemon.connect() as deaf, daemon.connect() as connection:
        connection.submit(long.request)
        long.suspend(daemon.pid)
        deaf.call(subscribe={})
        connection.submit(wire.compare("a" * 900_000, "b", "c"))  # Its first event fills the socket.
        for _ in range(6):
            for _ in range(50):
                connection.send(submit={"request": long.request})
            for job in [connection.receive().job.id for _ in range(50)]:
                connection.send(cancel={"id": job})
            assert all(connection.receive().HasField("job") for _ in range(50))
        assert connection.call(daemon_status={}).daemon.connections == 1
    wait_until(lambda: "the ended jobs that a subscriber has not read" in daemon.log())


def test_many_questions_about_a_large_ended_job_are_not_all_read_into_memory_at_once(drift):
    daemon = Daemon(drift).start()
    with daemon.connect() as connection:
        job = connection.wait(connection.submit(wire.compare("a" * 900_000, "b", "c"))).id
        before = int(process_status(daemon.pid)["VmHWM"][0])
        daemon.process.send_signal(signal.SIGSTOP)  # So that it finds them all together.
        for _ in range(30):
            with daemon.connect() as leaving:
                leaving.socket.sendall(wire.client.frame(pb.Request(id=1, status={"id": job})) * 30)
        daemon.process.send_signal(signal.SIGCONT)
        wait_until(lambda: connection.call(daemon_status={}).daemon.connections == 1)
        assert connection.job(job).id == job
    assert int(process_status(daemon.pid)["VmHWM"][0]) - before < 400_000


def test_a_key_makes_a_submission_safe_to_repeat(connection, small):
    first = connection.submit(small, key="once")
    assert connection.submit(small, key="once") == first
    connection.wait(first)
    assert connection.submit(small, key="once") == first != connection.submit(small, key="other")


def test_a_list_comes_in_pages_newest_first(connection, small):
    jobs = [connection.submit(small) for _ in range(3)]
    page = connection.call(list={"limit": 2}).jobs
    assert ([job.id for job in page.jobs], page.more) == (jobs[:0:-1], True)
    assert connection.call(list={"limit": 1, "before_id": jobs[1]}).jobs.jobs[0].id == jobs[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"compare": None}, "no kind of job"),
        ({"environment": None}, "working_dir"),
        ({"environment": {"working_dir": b"relative"}}, "working_dir"),
        ({"environment": {"working_dir": b"/", "umask": 0o1000}}, "umask"),
        ({"environment": {"working_dir": b"/", "variables": [b"LD_PRELOAD=x"]}}, "variables[0]"),
        ({"compare": {"target_path": b"a\0b"}}, "NUL"),
    ],
)
def test_a_bad_request_is_refused_with_its_field(connection, small, change, cause):
    error = connection.call(submit={"request": small | change}).error
    assert error.code == pb.ERROR_CODE_INVALID and cause in error.text


def test_an_unknown_call_or_option_is_refused_and_never_ignored(connection, small):
    assert connection.call().error.code == pb.ERROR_CODE_UNSUPPORTED
    request = pb.JobRequest(**small)
    request.compare.MergeFromString(b"\xf8\x07\x01")  # Field 127.
    assert connection.call(submit={"request": request}).error.code == pb.ERROR_CODE_UNSUPPORTED


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (struct.pack(">I", 2**20 + 1), "over the limit of 1048576"),
        (b"GET / HTTP/1.1\r\n\r\n", "over the limit"),
        (struct.pack(">I", 3) + b"\xff\xff\xff", "not a protobuf Request"),
    ],
)
def test_a_bad_frame_gets_an_error_and_the_daemon_goes_on(daemon, connection, data, cause):
    with daemon.connect() as bad:
        bad.socket.sendall(data)
        answer = bad.receive()
        assert (answer.id, answer.error.code) == (0, pb.ERROR_CODE_BAD_FRAME) and cause in answer.error.text
        with pytest.raises(ConnectionResetError):
            bad.receive()
    assert connection.call(hello={}).hello.protocol == 1


def test_a_frame_may_come_byte_by_byte_while_others_are_served(daemon, connection):
    with daemon.connect() as stalling:
        for byte in wire.client.frame(pb.Request(id=7, hello={"version": "slow"})):
            assert connection.call(hello={}).hello.protocol == 1
            stalling.socket.sendall(bytes([byte]))
        assert stalling.receive().id == 7


def test_a_job_outlives_its_connection_and_a_path_need_not_be_utf8(daemon, connection, tmp_path):
    output = os.fsencode(tmp_path) + b"/caf\xe9"
    with daemon.connect() as leaving:
        job = leaving.submit(wire.compare(EXAMPLES / "target", EXAMPLES / "golden", output), subscribe=True)
    assert all(path.startswith(output) and os.path.exists(path) for path in connection.wait(job).outputs[:1] or [b""])


def test_stop_ends_the_daemon_unless_it_is_asked_to_spare_work(drift, tmp_path):
    daemon, long = Daemon(drift).start(), LongJob(tmp_path)
    with daemon.connect() as connection:
        connection.submit(long.request)
        long.suspend(daemon.pid)
        assert connection.call(stop={"only_if_idle": True}).error.code == pb.ERROR_CODE_BUSY
        assert connection.call(stop={}).HasField("done")
    assert daemon.process.wait(30) == 0 and not daemon.socket.exists()


def test_a_gate_without_files_fails_and_is_still_listed(daemon, connection):
    job = connection.wait(connection.submit({"environment": {"working_dir": b"/"}, "perf_check": {}}))
    assert job.error == "--perf-file is required"
    assert daemon("jobs").stdout.splitlines()[1].split()[:3] == [str(job.id), "perf_check", "failed"]


def test_a_lost_working_folder_matters_only_to_a_relative_path(connection, small):
    lost = small | {"environment": {"working_dir": b"/absent"}}
    assert connection.wait(connection.submit(lost)).state == pb.JOB_STATE_DONE
    for relative in ({"cluster_path": b"cluster.json"}, {"compare": small["compare"] | {"output_path": b"out"}}):
        assert "cannot enter the working folder /absent" in connection.wait(connection.submit(lost | relative)).error

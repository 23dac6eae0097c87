"""The HTTP front end: who may ask, jobs, events and restarts."""

import contextlib
import hashlib
import hmac
import os
import re
import shutil
import socket
import stat
import struct
from pathlib import Path

import pytest
from api import Api
from daemons import ALICE, BOB, Daemon, LongJob, Service, as_user, needs_root
from harness import is_alive, wait_until


def code_of(drift):
    access = drift.json("dashboard")
    return Api(access["url"]), access["link"].rpartition("code=")[2]


def compare(examples, output="out", **options):
    paths = {"target_path": examples / "target", "golden_path": examples / "golden", "output_path": output}
    return {"compare": paths | options}


def test_nothing_listens_until_it_is_asked_for_and_then_only_on_loopback(drift):
    pid = drift.daemon()["pid"]

    def listeners():
        own = {str(path.readlink()) for path in Path(f"/proc/{pid}/fd").iterdir()}
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]

    assert listeners() == []
    text = drift("dashboard").stdout
    port = int(re.search(r"http://127\.0\.0\.1:(\d+)/#/jobs\?code=[0-9a-f]{64}\n", text)[1])
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in text
    assert listeners() == [f"0100007F:{port:04X}"]


def test_the_link_names_a_job_or_a_file_that_exists(module_drift, examples):
    (module_drift.cwd / "a b&c.vis.db").touch()
    assert f"#/file?path={module_drift.cwd}/a%20b%26c.vis.db&code=" in module_drift("dashboard", "a b&c.vis.db").stdout
    assert "absent.vis.db" in module_drift("dashboard", "absent.vis.db", status=1).stderr
    assert "there is no job 999" in module_drift("dashboard", 999, status=1).stderr


@pytest.mark.parametrize("path", ["jobs", "jobs/1", "events", "session", "graph?file=/x", "histories", "no/such/route"])
def test_without_a_good_token_the_answer_is_401(api, module_drift, path):
    for header in ({}, {"Authorization": "Bearer " + "0" * 64}, {"Authorization": f"Basic {api.token}"}):
        assert "drift token" in Api(api.url).ask("GET", path, status=401, **header)
    assert Api(api.url).ask("GET", path, status=401, Cookie=f"token={api.token}")


def test_a_link_works_once_and_is_no_token(module_drift, api):
    stranger, code = code_of(module_drift)
    Api(api.url, code).get("jobs", status=401)
    stranger.post("session", code=api.token, status=401)
    page = Api(api.url, stranger.post("session", code=code)["token"])
    assert "has been used" in stranger.post("session", code=code, status=401)
    assert page.get("session")["working_dir"] == str(module_drift.cwd)
    page.ask("DELETE", "session")
    page.get("jobs", status=401)


def test_links_and_tokens_expire_and_take_their_streams_along(drift):
    drift.configure(http_link_seconds=1, http_token_seconds=2)
    stranger, code = code_of(drift)
    api = Api.of(drift)
    assert list(api.events("events")) == []
    api.get("jobs", status=401)
    stranger.post("session", code=code, status=401)


@pytest.mark.parametrize("path", ["/", "/healthz", "jobs"])
def test_a_foreign_host_or_origin_gets_403(api, path):
    for host in ("drift.invalid", "localhost.drift.invalid", f"drift.invalid:{api.port}", "127.0.0.1.invalid:1", ""):
        assert "Host" in api.ask("GET", path, status=403, Host=host)
    for origin in ("http://drift.invalid", "null", f"http://127.0.0.1:{api.port + 1}", f"{api.url}.invalid"):
        assert "origin" in api.ask("GET", path, status=403, Origin=origin)
    api.ask("GET", path, Host="localhost:8000", Origin="http://localhost:8000")  # Through a tunnel.


def test_the_page_has_a_strict_policy_and_no_other_file_is_served(api):
    with Api(api.url).open("GET", "/") as response:
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy and "frame-ancestors 'none'" in policy
        assert response.headers["X-Content-Type-Options"] == "nosniff" and b"<title>drift" in response.read()
    for path in ("/index.html", "/../Makefile", "/%2e%2e/app.js"):
        api.ask("GET", path, status=404)


def test_a_configured_port_serves_health_and_metrics_without_anyones_data(drift, examples):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    drift.configure(http_port=port, http_hosts="proxy.invalid")
    drift("compare", "-tp", examples / "target", "-gp", examples / "golden", "-o", "secret-folder")
    stranger = Api(f"http://127.0.0.1:{port}")
    assert stranger.ask("GET", "/healthz", Host="proxy.invalid", Origin="https://proxy.invalid") == "ok\n"
    metrics = stranger.get("/metrics")
    assert 'drift_jobs{state="running"} 0\n' in metrics and 'drift_http_responses_total{code="2xx"} 1\n' in metrics
    assert "secret" not in metrics and "uid" not in metrics
    assert all(re.fullmatch(r'# .*|drift_\w+(\{\w+="[^"]*"\})? \d+', line) for line in metrics.splitlines())


def test_http_can_be_switched_off(drift):
    drift.configure(http_address="off")
    assert "switched off" in drift("dashboard", status=1).stderr


def test_a_job_is_submitted_followed_and_listed(drift, examples):
    api = Api.of(drift, umask=0o027)
    job = api.post("jobs", request=compare(examples, xlsx=True), key="once")
    assert api.post("jobs", request=compare(examples), key="once")["id"] == job["id"]
    ended = api.wait(job)
    assert ended == api.get(f"jobs/{job['id']}") == drift.json("status", job["id"]) | {"words": ended["words"]}
    assert ended["state"] == "done" and ended["words"]["tally"] in drift("status", job["id"]).stdout
    output = Path(ended["outputs"][0])
    assert output.is_relative_to(drift.cwd / "out") and output.suffix == ".xlsx"
    assert stat.S_IMODE(output.stat().st_mode) == 0o640
    again = api.wait(api.post("jobs", request=ended["request"]))
    assert again["request"] == ended["request"]
    page = api.get("jobs", limit=1)
    assert ([each["id"] for each in page["jobs"]], page["more"]) == ([again["id"]], True)


def test_events_show_progress_until_a_cancel(drift):
    api, long = Api.of(drift), LongJob(drift.cwd)
    job = drift.json(*long.args, "--detach")
    events = api.events(f"jobs/{job['id']}/events")
    assert any(event.get("progress", {}).get("units") for event in events)
    api.post(f"jobs/{job['id']}/cancel")
    assert list(events)[-1]["job"]["state"] == "cancelled"


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("{", "not JSON: line 1"),
        ("[]", "must be a JSON object"),
        ("{}", "no request"),
        ('{"request": {}}', "no kind"),
        ('{"request": {"compare": {"xlsx": "yes"}}}', "request: compare: xlsx: expected true or false"),
        ('{"request": {"compare": {"colour": 1}}}', "colour: Compare has no such field"),
        ('{"request": {"compare": {"backend": "other"}}}', "backend: expected the name of a Backend"),
        ('{"request": {"compare": {}, "diagnose": {}}}', "beside another"),
        ('{"request": {"compare": {"target_path": "a\\u0000"}}}', "not JSON"),
        ('{"request": {"environment": {"umask": -1}, "compare": {}}}', "umask: expected a whole number"),
        ('{"request": {"environment": {"variables": ["LD_PRELOAD=x"]}, "compare": {}}}', "not one that a job takes"),
    ],
)
def test_a_bad_submission_is_told_what_is_wrong(api, body, problem):
    assert problem in api.ask("POST", "jobs", body, status=400)


def test_other_bad_requests_have_their_own_statuses(api):
    assert "no job 999" in api.get("jobs/999", status=404)
    assert "no job 999" in api.get("jobs/999/events", status=404)
    api.get("jobs/0", status=404)
    api.get("jobs", limit="many", status=400)
    assert api.get("jobs", only_mine="yes", status=400) == "only_mine must be true or false"
    api.get("graph/match", status=405)
    api.ask("POST", "jobs", " " * (2 << 20), status=413)
    Api(api.url).ask("POST", "session", " " * 2000, status=413)


def test_silent_strangers_keep_nobody_out_and_end_nobodys_stream(drift, examples):
    daemon = Daemon(drift, prefix=["prlimit", "--nofile=100"]).start()
    api = Api.of(daemon)
    with contextlib.ExitStack() as held:
        stream = held.enter_context(api.open("GET", "events"))
        strangers = [held.enter_context(socket.create_connection(("127.0.0.1", api.port), 20)) for _ in range(120)]
        assert strangers[0].recv(1) == b""
        job = api.post("jobs", request=compare(examples))
        assert f'"job_id":{job["id"]}'.encode() in next(line for line in stream if line.startswith(b"data"))
        assert api.wait(job)["state"] == daemon.json("status", job["id"])["state"] == "done"


def test_requests_whose_bodies_never_end_count_against_their_user(drift):
    api = Api.of(drift)
    with contextlib.ExitStack() as held:
        for _ in range(128):
            connection = api.send("POST", "jobs", **{"Content-Length": "1000000", "Expect": "100-continue"})
            assert b" 100 " in held.enter_context(contextlib.closing(connection)).sock.recv(100)
        assert "too many HTTP requests" in api.get("jobs", status=429)


def test_a_token_and_its_port_outlive_a_restart_and_only_its_hash_is_stored(drift):
    api = Api.of(drift)
    state = Path(drift.daemon()["state_dir"])
    with api.open("GET", "events") as stream:
        drift("daemon", "stop")
        assert stream.fp.read().strip(b"0123456789:\r\n") == b""
    assert not any(api.token.encode() in path.read_bytes() for path in state.iterdir() if path.is_file())
    drift("jobs")
    assert api.get("jobs")["jobs"] == []
    key = hashlib.sha256(api.token.encode()).digest()
    proof = Api(api.url).get("proof", id=hashlib.sha256(key).hexdigest(), challenge="abc")["proof"]
    assert proof == hmac.new(key, b"abc", "sha256").hexdigest()
    assert Api(api.url).get("proof", id=key.hex(), challenge="abc") == {"proof": None}


def test_the_port_outlives_the_last_token(drift):
    old = Api.of(drift)
    old.ask("DELETE", "session")
    drift("daemon", "stop")
    assert Api.of(drift).port == old.port


def test_tokens_are_void_if_their_port_was_taken_meanwhile(drift):
    old = Api.of(drift)
    drift("daemon", "stop")
    with socket.create_server(("127.0.0.1", old.port)):
        new = Api.of(drift)
    assert new.port != old.port
    Api(new.url, old.token).get("jobs", status=401)


def test_an_open_page_keeps_a_private_daemon(drift):
    drift.configure(idle_timeout=1)
    api = Api.of(drift)
    with api.open("GET", "events") as stream:
        pid = drift.daemon()["pid"]
        assert stream.readline() == b":\n" and is_alive(pid)  # The first heartbeat comes after the timeout.
        # A reset, which the very next heartbeat meets.
        stream.fp.raw._sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wait_until(lambda: not is_alive(pid))


@needs_root
def test_one_users_token_reaches_nothing_of_anothers(drift):
    service = Service(drift).start()
    home = service.folder("alice", ALICE)
    alice, bob = (Api.of(service, **as_user(user)) for user in (ALICE, BOB))
    target, golden = service.example
    options = {"target_path": target, "golden_path": golden, "output_path": home}
    job = alice.wait(alice.post("jobs", request={"graph_visualize": options}))
    (file,) = job["outputs"]
    assert Path(file).stat().st_uid == ALICE.uid and alice.get("graph", file=file)["comparison"]
    assert min(os.getpriority(os.PRIO_PROCESS, reader) for reader in service.runners()) >= 5

    assert bob.get("jobs")["jobs"] == [] and bob.get("session")["uid"] == BOB.uid
    for method, path in [("GET", ""), ("GET", "/events"), ("POST", "/cancel"), ("POST", "/diagnosis")]:
        assert bob.ask(method, f"jobs/{job['id']}{path}", status=404) == f"there is no job {job['id']}"
    for route in ("graph", "graph/children", "table", "survey", "cluster"):
        for path in (file, service.state / "jobs.db"):
            assert "Permission denied" in bob.get(route, file=path, status=422)
    public = shutil.copy(file, service.root)
    Path(public).chmod(0o644)
    assert "cannot be changed" in bob.post("graph/unmatch", file=public, target="DefaultModel", status=422)

    own = bob.post("jobs", request=compare(Path("absent")))
    assert own["uid"] == BOB.uid and bob.wait(own)["state"] == "failed"

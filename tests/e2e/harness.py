"""Runs the real drift and driftd, each test with a private daemon in folders of its own."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
BUILD = Path(os.environ.get("DRIFT_BUILD", ROOT / "build")).resolve()
TIMEOUT = 120


def wait_until(condition, timeout=30):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return value


def _state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def is_alive(pid):
    return _state(pid) != "Z"


def _end_all(pids):
    _signal_all(pids, signal.SIGTERM)
    # LeakSanitizer stops a process that is ending, and waits for ever if a SIGCONT has cancelled that.
    _signal_all([pid for pid in pids if _state(pid) == "T"], signal.SIGCONT)


class Drift:
    """drift("compare", "-tp", ...) runs the CLI and returns the CompletedProcess, whose output is text.

    It fails the test unless the exit status is `status`; None accepts any. Other keywords go to subprocess.
    """

    def __init__(self, cwd):
        self.cwd = cwd
        self.program = BUILD / "drift"
        self.home = Path(tempfile.mkdtemp(prefix="drift-test-", dir="/tmp"))  # Short, for the socket's sake.
        self.processes = []
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "DRIFT_"))}
        self.env["HOME"] = str(self.home)
        for name in ("XDG_RUNTIME_DIR", "XDG_STATE_HOME", "XDG_CONFIG_HOME", "TMPDIR"):
            folder = self.home / name.removeprefix("XDG_").split("_")[0].lower()
            folder.mkdir(mode=0o700)
            self.env[name] = str(folder)
        for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
            self.env[name] = f"{os.environ.get(name, '')}:log_path={self.home}/sanitizer"

    def command(self, *args):
        """With --private, so that a service on this machine is never used."""
        return [self.program, *([] if "--socket" in args else ["--private"]), *map(os.fspath, map(_word, args))]

    def spawn(self, command, env=None, **options):
        """Starts any program in the test's surroundings. `env` adds variables, and None as a value removes one."""
        env = {name: value for name, value in (self.env | (env or {})).items() if value is not None}
        defaults = {"cwd": self.cwd, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.processes.append(subprocess.Popen(command, env=env, encoding="utf-8", **defaults | options))
        return self.processes[-1]

    def run(self, command, status=0, **options):
        process = self.spawn(command, **options)
        stdout, stderr = process.communicate(timeout=TIMEOUT)
        assert status in (None, process.returncode), f"exit status {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def start(self, *args, **options):
        """Starts the CLI and returns its Popen."""
        return self.spawn(self.command(*args), **options)

    def __call__(self, *args, **options):
        return self.run(self.command(*args), **options)

    def json(self, *args, **options):
        """The document that --json prints. A job's has "state", "outputs", "summary", "messages" and "error"."""
        return json.loads(self(*args, "--json", **options).stdout)

    def diagnose(self, *args):
        """The answer of `drift diagnose`, whose exit status must agree with its verdict."""
        done = self("diagnose", *args, "--json", status=None)
        answer = json.loads(done.stdout)
        assert done.returncode == {"match": 0, "diverged": 3, "inconclusive": 1, None: 1}[answer.get("verdict")]
        return answer

    def outputs(self, *args, **options):
        """The files that a job writes."""
        return [Path(path) for path in self.json(*args, **options)["outputs"]]

    def configure(self, **settings):
        """Writes driftd.conf, for the next daemon that starts."""
        path = Path(self.env["XDG_CONFIG_HOME"], "drift", "driftd.conf")
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))

    def daemon(self, **options):
        """The status of the private daemon, which is started if need be."""
        self("jobs", **options)
        return self.json("daemon", "status", **options)

    def daemons(self):
        """The pids of the daemons and runners that this object's commands have started."""
        mark = f"log_path={self.home}/".encode()
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "comm").read_text().startswith("drift") and mark in (process / "environ").read_bytes():
                    found.append(int(process.name))
        return found

    def close(self):
        """Stops everything, and fails if a sanitizer has reported on drift, driftd or a runner."""
        for process in self.processes:
            if process.returncode is None:
                _end_all([process.pid])
                process.communicate(timeout=TIMEOUT)
        pids = self.daemons()
        try:
            _end_all(pids)
            wait_until(lambda: not any(map(is_alive, pids)))
            reports = [path.read_text(errors="replace") for path in self.home.glob("sanitizer*")]
            # LeakSanitizer says this of a process that is killed while it is being checked.
            reports = [re.sub(r"==\d+==Unable to get registers from thread \d+\.\n", "", text) for text in reports]
            # With both sanitizers in one program, UBSan writes to standard error, which is the daemon's log.
            logs = [path.read_text(errors="replace") for path in self.home.rglob("driftd.log")]
            reports += [log for log in logs if "runtime error:" in log]
        finally:
            _signal_all(filter(is_alive, pids), signal.SIGKILL)
            shutil.rmtree(self.home, ignore_errors=True)
        assert not any(reports), "\n".join(reports)


def _word(argument):
    return str(argument) if isinstance(argument, int) else argument


def _signal_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

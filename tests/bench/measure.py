"""Runs drift and the peer, and measures their time, memory and latency."""

import json
import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def wall_time(argv, output=None, **options):
    """Seconds for one run, into an output folder that is emptied first."""
    if output:
        shutil.rmtree(output, ignore_errors=True)
        argv = [*argv, "-o", output]
    start = time.perf_counter()
    status = subprocess.run(argv, **QUIET, **options).returncode
    seconds = time.perf_counter() - start
    if status not in (0, 3):
        raise SystemExit(f"exit status {status} from: {' '.join(map(str, argv))}")
    return seconds


def process_tree(pid):
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from process_tree(int(child))


def peak_bytes(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:")), 0)


class Drift:
    """drift with a warm private daemon of its own."""

    def __init__(self, build, folder, settings=""):
        self.program = build / "drift"
        self.env = {name: value for name, value in os.environ.items() if name != "DRIFT_SOCKET"}
        for name in ("XDG_RUNTIME_DIR", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
            self.env[name] = str(folder / name)
            (folder / name).mkdir(mode=0o700)
        (folder / "XDG_CONFIG_HOME/drift").mkdir()
        (folder / "XDG_CONFIG_HOME/drift/driftd.conf").write_text(settings)
        self.restart()

    def restart(self) -> None:
        """So that no process of an earlier case counts toward a later one's memory."""
        self.stop()
        self.ask("jobs")
        self.daemon = self.ask("daemon", "status")

    def argv(self, *args):
        return [self.program, *args, "--private"]

    def ask(self, *args):
        return json.loads(subprocess.run(self.argv(*args, "--json"), env=self.env, capture_output=True).stdout)

    def stop(self):
        subprocess.run(self.argv("daemon", "stop"), env=self.env, **QUIET)

    def start(self, args, output):
        if output:
            shutil.rmtree(output, ignore_errors=True)
        return subprocess.Popen(self.argv(*args, *(["-o", output] if output else [])), env=self.env, **QUIET)

    def median_time(self, args, output, runs):
        return statistics.median(wall_time(self.argv(*args), output, env=self.env) for _ in range(runs))

    def peak_memory(self, args, output):
        """The sum of the peak resident sizes of the client, the daemon and the runner, in a run of its own."""
        client, peaks = self.start(args, output), {}
        while client.poll() is None:
            try:
                for pid in (*process_tree(client.pid), *process_tree(self.daemon["pid"])):
                    peaks[pid] = max(peaks.get(pid, 0), peak_bytes(pid))
            except OSError:  # The process has just ended.
                continue
            time.sleep(0.002)
        return sum(peaks.values())

    def status_latencies(self, args, output, count):
        """Seconds that the whole `drift status ID` command takes while that job runs, sorted."""
        latencies = []
        while len(latencies) < count:
            shutil.rmtree(output, ignore_errors=True)
            job, batch = str(self.ask(*args, "-o", output, "--detach")["id"]), []
            while True:
                start = time.perf_counter()
                state = self.ask("status", job)["state"]
                if state not in ("queued", "running"):
                    break
                batch.append(time.perf_counter() - start)
                time.sleep(0.005)
            if state != "done" or not batch:
                raise SystemExit(f"job {job} is {state} after {len(batch)} requests for its status")
            latencies += batch
        return sorted(latencies)

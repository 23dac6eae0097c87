"""Records what this build stores and answers, in a new folder named after its version."""

import base64
import json
import lzma
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from benchmarks import nccl_log
from harness import Drift
from recordings import BAD, CHECKED, GOOD
from releases import RELEASES, converse, current_descriptors, lay_out, read_stored, vocabulary


def path(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


PAIR = "-tp target -gp golden"
SUBMIT = {"compare": {"target_path": path("target"), "golden_path": path("golden"), "output_path": path("rpc")}}
CALLS = [{"hello": {"protocol": 1}}, {"submit": {"request": SUBMIT}}, {"status": {"id": 1}}, {"status": {"id": 999}}]
CALLS += [{"list": {"limit": 1}}, {"cancel": {"id": 1}}, {"subscribe": {"job_id": 1}}]
GRAPH, TABLE = "file=@out/*.vis.db", "file=@out/step0/*.csv"
ASKED = {
    "cli": [
        f"compare {PAIR} -o out --fail-on error",
        f"graph_visualize {PAIR} -o out",
        f"diagnose {PAIR} --cluster cluster.json",
        "overflow_check -i target/step0 -o out",
        "compare -tp nowhere -gp golden -o out",
        "perf-check --perf-file usual.log --history nightly --record",
        "perf-check --perf-file slow.log --history nightly --record",
        "perf-check --perf-file usual.log --history nightly --record --history-file history.db",
        "perf history nightly",
        "diagnose -tp recordings/bad -gp recordings/good",
        "diagnose -tp recordings/checked -gp recordings/good",
        "diagnose -tp recordings/checked",
        "compare -tp recordings/checked -gp recordings/good -o recorded",
        "graph_visualize -tp recordings/bad -o recorded",
        "overflow_check -i recordings/bad/step0 -o recorded",
        "topo show cluster.json",
        "topo path cluster.json 0 3",
        *("jobs", "status 1", "wait 2", "cancel 1", "status 999", "daemon status", "token", "dashboard"),
    ],
    "socket": [json.dumps({"id": 1} | call) for call in CALLS],
    "http": [
        *("GET /healthz", "GET /metrics", "GET session", "GET jobs", "GET jobs/3", "GET jobs/999"),
        *("POST jobs/1/cancel {}", "GET histories?name=nightly"),
        *(f"GET graph?{GRAPH}", f"GET graph/children?{GRAPH}", f"GET table?{TABLE}"),
    ],
}


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def record(drift: Drift) -> Path:
    drift.env["PATH"] = "/usr/bin:/bin"  # Jobs are stored with it.
    release = RELEASES / drift("--version").stdout.split()[-1]
    (release / "inputs").mkdir(parents=True)
    (release / "inputs/usual.log").write_text(nccl_log({1 << 26: 1000.0}))
    (release / "inputs/slow.log").write_text(nccl_log({1 << 26: 2000.0}))
    drift("topo", "default", "--nodes", 2, "--devices", 2, "-o", release / "inputs/cluster.json")
    with tarfile.open(release / "recordings.tar.xz", "w:xz") as archive:
        for run in (GOOD, BAD, CHECKED):
            archive.add(run, f"recordings/{run.name}", filter=without_owner)
    lay_out(drift, release)
    descriptors = current_descriptors(drift)
    answers = converse(drift, descriptors, ASKED) | {"vocabulary": vocabulary(drift)}
    [graph] = drift.cwd.glob("out/*.vis.db")
    stored = read_stored(drift, graph)
    state = Path(drift.daemon()["state_dir"])
    drift("daemon", "stop")

    (release / "protocol.pb").write_bytes(descriptors)
    (release / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
    files = {"jobs.db": state / "jobs.db", "history.db": drift.cwd / "history.db", "graph.vis.db": graph}
    files["histories.db"] = state.parent / "histories.db"
    contents = {name: file.read_bytes() for name, file in files.items()} | {"stored.json": json.dumps(stored).encode()}
    for name, content in contents.items():
        (release / f"{name}.xz").write_bytes(lzma.compress(content))
    return release


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="drift-release-", dir="/tmp") as folder:
        instance = Drift(Path(folder))
        try:
            print(record(instance))
        finally:
            instance.close()

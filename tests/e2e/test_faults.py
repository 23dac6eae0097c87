"""One allocation or file operation fails in each run of a job, which must end in a clear error or the right result."""

import os
import random
import re
import shutil
import struct

import pytest
from benchmarks import nccl_log
from checkpoints import cat, normal, npz, write, write_distributed
from dumps import content, forward, frame, tensor, write_rank
from harness import BUILD
from recordings import RECORDINGS, Rank
from sharded import Job, mapped
from tensor_files import npy, pt

LIBRARY = BUILD / "tests/faults.so"
SAMPLE_SIZE = None if os.environ.get("DRIFT_EVERY_FAULT") else 12
PLAN = struct.Struct("qq")
NEVER = 1 << 40
FAMILIES = {"allocation": "memory", "file operation": "Input/output error|I/O error"}

MODULE, API = "Module.fc.Linear.forward.0", "Torch.exp.0.forward"
PAIR = "-tp target -gp golden"
JOBS = {
    "compare": f"compare {PAIR} -o out",
    "workbook": "compare -i input.json -o out",
    "mapping": f"compare {PAIR} -lm layers.yaml -o out",
    "first difference": f"compare {PAIR} -da -o out",
    "graph": f"graph_visualize {PAIR} -o out",
    "diagnose": f"diagnose {PAIR}",
    "checkpoints": "compare -tp fused.npz -gp distributed -o out",
    "recordings": "diagnose -tp recordings/bad/step0 -gp recordings/good/step0",
    "table of recordings": "compare -tp recordings/checked/step0 -gp recordings/good/step0 -o out",
    "graph of a recording": "graph_visualize -tp recordings/bad/step0 -o out",
    "overflow in a recording": "overflow_check -i recorded -o out",
    "gate": "perf-check --perf-file run.log --baseline-file run.log",
    "overflow": "overflow_check -i target -o out",
    "merge": "merge_result -i results -config merge.yaml -o out",
}

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="a sanitizer has replaced the allocator")


def write_inputs(drift, root):
    for side, largest in (("target", float("inf")), ("golden", 2.0)):
        for rank in range(2):
            op = forward(
                [tensor(data_name=f"{API}.input.0.pt")], [tensor(Max=largest, data_name=f"{API}.output.0.npy")]
            )
            files = {"construct": {MODULE: None, API: MODULE}, "stacks": {API: [frame()]}, "task": "tensor"}
            folder = write_rank(root / side / f"rank{rank}", {API: op, MODULE: forward()}, **files) / "dump_tensor_data"
            folder.mkdir()
            (folder / f"{API}.input.0.pt").write_bytes(pt([1.0] * 6, (2, 3)))
            (folder / f"{API}.output.0.npy").write_bytes(npy([largest] * 6, (2, 3)))
    (root / "input.json").write_text('{"npu_path": "target/rank0", "bench_path": "golden/rank0"}')
    parts = {"q.weight": normal(1, 4, 4), "k.weight": normal(2, 4, 4)}
    write_distributed(root / "distributed", parts)
    write(root / "fused.npz", npz({"qk.weight": cat(parts.values())}))
    (root / "recordings").symlink_to(RECORDINGS)
    rank = Rank()
    rank.op("Aten.exp", [rank.tensor([[100.0]])], rank.tensor([[float("inf")]]))
    rank.write(root / "recorded/rank0")
    (root / "run.log").write_text(nccl_log({1 << 26: 1000.0}))
    (root / "layers.yaml").write_text("TopLayer:\n  fc: fc\n")
    (root / "merge.yaml").write_text("api: [Torch.exp]\ncompare_index: [Cosine]\n")
    for flags, rank in (([], 0), (["--xlsx"], 1)):
        drift.outputs("compare", *PAIR.split(), "-o", "results", *flags)[1 - rank].unlink()


class Faults:
    def __init__(self, drift, command):
        self.drift, self.command, self.plan = drift, command.split(), drift.cwd / "plan"
        self.plan.write_bytes(PLAN.pack(0, NEVER))
        drift.configure(threads=2)
        drift.env |= {"LD_PRELOAD": str(LIBRARY), "DRIFT_FAULT_PLAN": str(self.plan)}

    def run(self, family, call):
        """The job, its files by name, and how many calls of that family it made."""
        out = self.drift.cwd / "out"
        shutil.rmtree(out, ignore_errors=True)
        with self.plan.open("r+b") as plan:
            plan.write(PLAN.pack(list(FAMILIES).index(family), call))
        job = self.drift.json(*self.command, status=None)
        assert not list(out.glob(".*")), f"{family} {call} left temporary files behind"
        files = {re.sub(r"\d{14,}", "TS", path.name): content(path) for path in out.glob("*")}
        return job, files, call - PLAN.unpack(self.plan.read_bytes())[1]


def answer(job):
    passing = ("id", "outputs", "units", "threads", "kept")
    return {key: value for key, value in job.items() if key not in passing and not key.endswith("_ms")}


def problem(family, job, files, right_job, right_files):
    told = "\n".join([job["error"], *(message["text"] for message in job["messages"])])
    told += str(job.get("suspects", ""))
    if job["state"] == "done" and "unreadable" in (job.get("summary") or {}).get("notes", {}):
        return None  # A tensor that cannot be read marks its own row.
    if re.search(FAMILIES[family], told) and all(name.endswith(".json") for name in files):
        return None  # A diagnosis, or a report across ranks, says which file it goes without.
    if any(right_files.get(name) != data for name, data in files.items()):
        return f"a wrong file; {told}"
    if job["state"] == "done":
        return None if files == right_files and answer(job) == answer(right_job) else f"a wrong answer; {told}"
    return None if re.search(FAMILIES[family], told) else f"an unclear error; {told}"


@pytest.mark.parametrize("kind", JOBS)
def test_faults_end_in_a_clear_error_or_the_right_result(drift, tmp_path, kind):
    faults = Faults(drift, JOBS[kind])
    write_inputs(drift, tmp_path)
    problems = []

    for family in FAMILIES:
        right_job, right_files, count = faults.run(family, NEVER)
        assert right_job["state"] == "done" and count > 0
        calls = random.Random(1).sample(range(count), min(count, SAMPLE_SIZE or count))
        print(f"{kind}: {len(calls)} of {count} calls of the family '{family}'")
        for call in sorted(calls):
            if found := problem(family, *faults.run(family, call)[:2], right_job, right_files):
                problems.append(f"{family} {call}: {found}")

    assert not problems, "\n".join(problems)


def test_a_shard_that_fails_while_the_ranks_are_weighed_is_named(drift, tmp_path):
    spoiled = {("activation", 0, 1): lambda x: mapped(lambda number: number * 1.5, x)}
    Job(tp=2, layers=1, faults=spoiled).write(tmp_path / "target")
    Job(layers=1).write(tmp_path / "golden")
    faults = Faults(drift, f"diagnose {PAIR} --rank_size 2 1 --tp 2 1 --pp 1 1")
    right_job, _, count = faults.run("file operation", NEVER)

    def is_named(call):
        job = faults.run("file operation", call)[0]
        assert not problem("file operation", job, {}, right_job, {})
        return "The ranks are judged by statistics alone" in str(job["suspects"])

    # The ranks are weighed last, before the survey is written.
    assert any(map(is_named, reversed(range(count))))


def test_a_report_that_fails_to_replace_the_last_leaves_one_of_them_whole(drift, tmp_path):
    faults, report = Faults(drift, f"diagnose {PAIR} --html report.html"), tmp_path / "report.html"
    write_inputs(drift, tmp_path)
    job = faults.run("file operation", NEVER)[0]
    if "without its dashboard" in job["error"]:
        pytest.skip("this build has no dashboard")
    new, found = report.read_text(), set()
    old = new + "<!-- old -->"
    report.write_text(old)
    count = faults.run("file operation", NEVER)[2]

    for call in range(count - 6, count):
        report.write_text(old)
        faults.run("file operation", call)
        found.add(report.read_text())

    assert found == {old, new}

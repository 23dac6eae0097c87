"""What a job that Slurm ran must share with a local one, and dumps to try that on."""

import re
from pathlib import Path

from dumps import content, forward, frame, group, scalar, tensor, write_rank


def write_run(root, *, ranks=4, steps=1, faulty=(), padding=0):
    """Ranks that compute, pass a tensor round a ring and reduce it. `padding` lengthens a value in each."""
    for step in range(steps):
        for rank in range(ranks):
            norm = 9.0 if rank in faulty else 1.0
            world = {"group": group(range(ranks))}
            layer = "Module.layer.Linear.forward.0"
            ops = {
                "Functional.linear.0.forward": forward([tensor(), scalar("x" * padding)], [tensor(norm, Max=norm)]),
                layer: forward([tensor()], [tensor(norm, Max=norm)]),
                "Distributed.send.0.forward": forward([tensor(norm)], kwargs={"dst": scalar((rank + 1) % ranks)}),
                "Distributed.recv.0.forward": forward([tensor()], kwargs={"src": scalar((rank - 1) % ranks)}),
                "Distributed.all_reduce.0.forward": forward([tensor(norm)], [tensor(4.0 + len(faulty))], kwargs=world),
            }
            construct = dict.fromkeys(ops) | {"Functional.linear.0.forward": layer}
            stacks = {op: [frame(line)] for line, op in enumerate(ops, 1)}
            write_rank(Path(root) / f"step{step}" / f"rank{rank}", ops, construct=construct, stacks=stacks)
    return Path(root)


def essence(job, output):
    """A job's document and files, less what differs between any two runs. Nothing else may be in `output`."""
    files = sorted(path for path in Path(output).rglob("*") if path.is_file())
    assert files == sorted(map(Path, job["outputs"]))
    assert not list(Path(output).glob(".drift-*"))
    passing = {"id", "request", "outputs", "slurm", "threads", "attempts", "submitted_ms", "started_ms", "ended_ms"}
    if job["state"] != "done":  # How far the other ranks had got.
        passing |= {"units", "progress"}
    return {key: value for key, value in job.items() if key not in passing} | {
        "messages": sorted((message["level"], message["text"]) for message in job["messages"]),
        "files": {
            re.sub(r"\d{14,}", "", str(path.relative_to(output))): (path.stat().st_mode, content(path))
            for path in files
        },
    }

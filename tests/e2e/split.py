"""What a job that Slurm ran must share with a local one, dumps to try that on, and stand-ins for Slurm."""

import os
import re
from pathlib import Path

from dumps import content, forward, frame, group, scalar, tensor, write_rank

# It runs the tasks at once, last first, each with two cores. $FAKE/skip names those that never start, and
# $FAKE/after is a script to run then.
SBATCH = """
printf '%s\\n' "$@" >>"$FAKE/sbatch.log"
[ ! -e "$FAKE/refusal" ] || { cat "$FAKE/refusal" >&2; exit 1; }
while [ "${1#--}" != "$1" ]; do
    case $1 in --array=*) array=${1#*=} ;; esac
    shift
done
case $array in *-*) indexes=$(seq "${array#*-}" -1 0) ;; *) indexes=$(echo "$array" | tr , ' ') ;; esac
for index in $indexes; do
    grep -qsx "$index" "$FAKE/skip" || SLURM_ARRAY_TASK_ID=$index SLURM_CPUS_ON_NODE=2 SLURMD_NODENAME=n1 sh "$@"
done
[ ! -e "$FAKE/after" ] || . "$FAKE/after"
echo "$((100 + $(grep -c ^--array= "$FAKE/sbatch.log")));cluster"
"""


def stand_in_for_slurm(drift, folder):
    """Puts scripts for Slurm's commands on the PATH, in that new folder. squeue prints its file `queue`."""
    folder.mkdir()
    (folder / "queue").touch()
    scripts = {"sbatch": SBATCH, "squeue": 'cat "$FAKE/queue"', "scancel": 'echo "$@" >>"$FAKE/scancel.log"'}
    scripts["scontrol"] = 'cat "$FAKE/config"'
    for name, script in scripts.items():
        (folder / name).write_text(f'#!/bin/sh\nFAKE=$(dirname "$0")\n{script}\n')
        (folder / name).chmod(0o755)
    drift.env["PATH"] = f"{folder}:{os.environ['PATH']}"
    return folder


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
    passing = {"id", "kept", "request", "outputs", "slurm", "threads", "attempts"}
    passing |= {"submitted_ms", "started_ms", "ended_ms"}
    if job["state"] != "done":  # How far the other ranks had got.
        passing |= {"units", "progress"}
    return {key: value for key, value in job.items() if key not in passing} | {
        "messages": sorted((message["level"], message["text"]) for message in job["messages"]),
        "files": {
            re.sub(r"\d{14,}", "", str(path.relative_to(output))): (path.stat().st_mode, content(path))
            for path in files
        },
    }

"""topo probe --slurm."""

import json

from two_nodes import AS_USER


def in_allocation(drift, *args, **options):
    allocation = ["salloc", "--quiet", "--nodes=2", "--ntasks=4"]
    return drift.run([*AS_USER, *allocation, drift.program, "topo", "probe", "--slurm", *args], **options)


def tools(drift, script):
    """A stand-in for nvidia-smi, first in PATH."""
    (drift.cwd / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (drift.cwd / "nvidia-smi").chmod(0o755)
    return {"PATH": f"{drift.cwd}:{drift.env['PATH']}"}


def test_an_allocation_becomes_one_cluster_file(drift):
    env = tools(drift, 'echo "no driver on $SLURMD_NODENAME" >&2; exit 9')
    warnings = in_allocation(drift, "-o", "cluster.json", "--save", "kept", "--net-bandwidth", "25", env=env).stderr
    cluster = json.loads((drift.cwd / "cluster.json").read_text())
    assert [machine["hostname"] for machine in cluster["machines"]] == ["n1", "n2"]
    for node in ("n1", "n2"):
        assert any(f"{node}: " in line and f"no driver on {node}" in line for line in warnings.splitlines())
        drift("topo", "probe", "--from", f"kept/{node}", "-o", f"{node}.json")
    assert json.loads(drift("topo", "merge", "n1.json", "n2.json", "--net-bandwidth", "25").stdout) == cluster


def test_a_node_that_does_not_answer_is_named(drift):
    env = tools(drift, '[ "$SLURMD_NODENAME" = n1 ] || kill -9 $PPID')
    assert "srun: error: n2: task 1: Killed" in in_allocation(drift, "-o", "cluster.json", env=env, status=1).stderr
    assert not (drift.cwd / "cluster.json").exists()


def test_without_an_allocation_it_says_how_to_get_one(drift):
    assert "salloc" in drift("topo", "probe", "--slurm", status=1).stderr

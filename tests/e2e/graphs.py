"""Builds dumps that have a tree, and reads a .vis.db back."""

import contextlib
import json
import sqlite3
from dataclasses import dataclass, field
from pathlib import Path

import tensor_files
from dumps import forward, tensor, write_rank

JSON_COLUMNS = ("sub_nodes", "matched_node_link", "parallel_merge_info", "matched_distributed")


@dataclass
class Call:
    name: str
    op: dict | None = None
    children: list = field(default_factory=list)


def call(name, op=None, *children):
    return Call(name, op, list(children))


def passing(norm_in=1.0, norm_out=None):
    """A forward op with one input and one output."""
    return forward([tensor(norm_in)], [tensor(norm_in if norm_out is None else norm_out)])


def write_tree(folder, *calls, construct=None, stacks=None, ops=None, **header):
    """One rank's three files. `construct` and `ops` add entries that the tree does not give."""
    parents, data = {}, {}

    def walk(node, parent):
        if ".parameters_grad" not in node.name:
            parents[node.name] = parent
        for child in node.children:
            walk(child, node.name)
        if node.op is not None:
            data[node.name] = node.op

    for top in calls:
        walk(top, None)
    return write_rank(folder, data | (ops or {}), construct=parents | (construct or {}), stacks=stacks or {}, **header)


def write_ranks(step, ranks, **options):
    """A step folder. Each rank is a list of calls."""
    for rank, calls in enumerate(ranks):
        write_tree(Path(step) / f"rank{rank}", *calls, **options)
    return step


def saved(folder, name, numbers):
    """The leaf of a tensor that is saved in this rank's folder."""
    path = Path(folder) / "dump_tensor_data" / f"{name}.pt"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tensor_files.pt(numbers))
    return tensor(shape=[len(numbers)], data_name=path.name)


class Node(dict):
    """A row of tb_nodes with its JSON parsed."""

    def parameter(self, place):
        return (self["input_data"] | self["output_data"])[f"{self['node_name']}.{place}"]

    def statistics(self, place):
        return tuple(float(self.parameter(place)[key]) for key in ("Max", "Min", "Mean", "Norm"))


class Result:
    """What one job wrote and said."""

    def __init__(self, job):
        self.job = job
        self.warnings = "\n".join(message["text"] for message in job["messages"])
        (self.path,) = map(Path, job["outputs"])
        with contextlib.closing(sqlite3.connect(self.path)) as db:
            db.row_factory = sqlite3.Row
            assert db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
            self.config = dict(db.execute("SELECT * FROM tb_config").fetchone())
            self.rows = [Node(row) for row in db.execute("SELECT * FROM tb_nodes ORDER BY graph_id, node_order")]
        for row in self.rows:
            for column in (*JSON_COLUMNS, "input_data", "output_data"):
                row[column] = json.loads(row[column] or "[]")

    def graph(self, rank=0, step=0, source="NPU"):
        """Its nodes by name, in node_order."""
        return {row["node_name"]: row for row in self.rows if row["graph_id"] == f"{source}_{step}_{rank}"}


def arguments(target, golden=None, flags=""):
    return ["graph_visualize", "-tp", target, *(["-gp", golden] if golden else []), "-o", "out", *flags.split()]


def visualize(drift, target, golden=None, flags=""):
    return Result(drift.json(*arguments(target, golden, flags)))


def refusal(drift, target, golden=None, flags=""):
    """The message of a job that fails and leaves nothing."""
    stderr = drift(*arguments(target, golden, flags), status=1).stderr
    assert not list(Path(drift.cwd, "out").glob("*"))
    return stderr

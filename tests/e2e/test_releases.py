"""What every earlier release stored still opens whole, and what it was asked still gets its answer."""

import contextlib
import json
import lzma
import os
import sqlite3
from pathlib import Path

import pytest
from releases import RELEASES, contract, converse, current_descriptors, lay_out, losses, read_stored, vocabulary

each_release = pytest.mark.parametrize("release", sorted(RELEASES.glob("[0-9]*")), ids=lambda folder: folder.name)


def unpacked(release, name):
    return lzma.decompress((release / f"{name}.xz").read_bytes())


def test_a_loss_is_found_and_an_addition_is_none():
    old = {"a": [{"b": 1}], "c": "x"}

    assert losses(old, {"a": [{"b": 1, "new": 2}, {}], "c": "x", "new": 3}) == []
    assert losses(old, {"a": [{"b": 2}]}) == ["/c is gone", "/a/0/b was 1 and is 2"]


@each_release
def test_no_field_of_the_protocol_has_gone_or_changed(drift, release):
    assert losses(contract((release / "protocol.pb").read_bytes()), contract(current_descriptors(drift))) == []


@each_release
def test_commands_calls_and_routes_answer_as_they_did(drift, release):
    old = json.loads((release / "answers.json").read_text())
    lay_out(drift, release)

    new = converse(drift, (release / "protocol.pb").read_bytes(), old) | {"vocabulary": vocabulary(drift)}

    assert losses(old, new) == []


@each_release
def test_stored_jobs_histories_and_graphs_open_whole(drift, tmp_path, release):
    drift.configure(history_days=0)
    jobs = Path(drift.daemon()["state_dir"], "jobs.db")
    drift("daemon", "stop")
    for file in (jobs, tmp_path / "history.db", tmp_path / "graph.vis.db"):
        file.write_bytes(unpacked(release, file.name))
    if (release / "histories.db.xz").exists():
        (jobs.parents[1] / "histories.db").write_bytes(unpacked(release, "histories.db"))
    # They were recorded under another uid.
    with contextlib.closing(sqlite3.connect(jobs)) as database, database:
        database.execute("UPDATE jobs SET uid = ?", [os.getuid()])
        database.execute("UPDATE perf_histories SET owner = ?", [os.getuid()])

    assert losses(json.loads(unpacked(release, "stored.json")), read_stored(drift, tmp_path / "graph.vis.db")) == []

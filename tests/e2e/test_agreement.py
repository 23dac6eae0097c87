"""`make agreement` must not take a checker's silence for agreement."""

import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("checker", "problems"),
    [
        ("pass", []),
        ("print('row 3 differs'); exit(1)", ["a.csv:\nrow 3 differs"]),
        ("print('precision_index: expected 0, got 1'); exit(1)", []),
        ("exit(1)", ["a.csv:\ntable-diff ended with status 1"]),
        ("import os; os.kill(os.getpid(), 9)", ["a.csv:\ntable-diff ended with status -9"]),
    ],
)
def test_a_checker_that_dies_is_a_difference(tmp_path, monkeypatch, checker, problems):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "bench")
    (tmp_path / "table-diff").write_text(checker)
    results = tmp_path / "results"
    results.mkdir()
    (results / "a.csv").touch()

    assert importlib.import_module("agreement").differences(tmp_path, results, results, merged=False) == problems

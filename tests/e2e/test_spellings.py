"""The lint rule that keeps msprobe's spellings in formats/ and report/, and the names of operations in their table."""

import shutil
import subprocess

import pytest
from harness import ROOT

LEAKS = [
    ("const struct pyval *field;", "Python's values"),
    ('path_join(arena, folder, "construct.json");', "msprobe's files"),
    ("str_pop_last(&call->label);", "take a label apart"),
    ('str_ends_with(name, STR(".backward"));', "take a label apart"),
    ('str_contains(call->callee->name, STR("eciprocal"));', "an op's name"),
    ('strcmp(name, "layer_norm_backward");', "an op's name"),
]


def check(tmp_path, file, line):
    """Runs the rule on the op table and one more file."""
    for folder in ("model", file.split("/")[0]):
        (tmp_path / folder).mkdir(exist_ok=True)
    shutil.copy(ROOT / "daemon/engine/model/op_table.c", tmp_path / "model")
    (tmp_path / file).write_text(f"/* The first line. */\n{line}\n")
    return subprocess.run([ROOT / "mk/spellings.sh", tmp_path], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("line", "complaint"), LEAKS)
def test_an_analysis_may_not_know_a_spelling(tmp_path, line, complaint):
    done = check(tmp_path, "diagnose/leak.c", line)
    assert done.returncode == 1
    assert "diagnose/leak.c:2:" in done.stdout and complaint in done.stderr


@pytest.mark.parametrize("line", [line for line, _ in LEAKS])
def test_a_format_and_a_comment_may(tmp_path, line):
    assert check(tmp_path, "formats/reader.c", line).returncode == 0
    assert check(tmp_path, "diagnose/remark.c", f"/* {line} */").returncode == 0

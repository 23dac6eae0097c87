"""drift.diagnose and drift.assert_match, each call in a Python process with the test's own daemon."""

import json
import shutil
import signal
import sys

import pytest
from daemons import LongJob
from harness import BUILD, EXAMPLES, ROOT, TIMEOUT, wait_until

TARGET, GOLDEN = EXAMPLES / "target", EXAMPLES / "golden"
PRELUDE = f"import json, pathlib, sys, drift\ntarget, golden = {str(TARGET)!r}, pathlib.Path({str(GOLDEN)!r})\n"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The package and this build's command, as `pip install --target` lays them out."""
    folder = tmp_path_factory.mktemp("installed")
    shutil.copytree(ROOT / "client/python/drift", folder / "drift")
    (folder / "bin").mkdir()
    (folder / "bin/drift").symlink_to(BUILD / "drift")
    return {"PYTHONPATH": str(folder)}


@pytest.fixture
def python(cli, installed):
    return lambda code, **options: cli.run([sys.executable, "-c", PRELUDE + code], env=installed, **options)


def test_the_result_has_the_commands_verdict_suspects_and_text(python, cli):
    code = """
found = drift.diagnose(target, golden, private=True)
first = found.suspects[0]
assert "torch" not in sys.modules and not found and isinstance(first, drift.Suspect)
print(json.dumps([found.verdict, found.weights, found.gradient_error, first.op, first.ranks, first.error, str(found)]))
"""
    answer = cli.diagnose("-tp", TARGET, "-gp", GOLDEN)
    first, text = answer["suspects"][0], cli("diagnose", "-tp", TARGET, "-gp", GOLDEN, status=3).stdout
    expected = ["diverged", "same", answer["gradient_error"], first["op"], [0], first["error"], text.rstrip()]
    assert json.loads(python(code).stdout) == expected


def test_pytest_passes_only_a_match_and_shows_the_verdict_of_the_rest(cli, installed, tmp_path):
    shutil.copytree(GOLDEN, tmp_path / "-again")
    shutil.copytree(GOLDEN / "step0", tmp_path / "short/step0")
    (tmp_path / "test_guard.py").write_text(f"""{PRELUDE}
def test_again(): assert drift.assert_match("-again", golden, private=True).suspects == ()
def test_faulty(): drift.assert_match(target, golden, private=True)
def test_short(): drift.assert_match("short", golden, private=True)
def test_itself(): drift.assert_match(golden, golden, private=True)
def test_alone(): drift.assert_match(target, None, private=True)
def test_empty(): drift.assert_match(target, "", private=True)
def test_truth(): assert drift.diagnose(target, golden, private=True)
""")
    shown = cli.run([sys.executable, "-m", "pytest", "-rp", "test_guard.py"], env=installed, status=1).stdout
    assert "6 failed, 1 passed" in shown and "PASSED test_guard.py::test_again" in shown
    assert "AssertionError: diverged: " in shown and "First suspect: Tensor.__mul__.0.forward" in shown
    assert shown.count("AssertionError: inconclusive: ") == 2 and "What is missing:" in shown


def test_the_keywords_are_the_commands_flags(python, tmp_path):
    (tmp_path / "known.yaml").write_text("- op: Nothing.*")
    (tmp_path / "cells.yaml").write_text("a: b")
    shutil.copytree(GOLDEN, tmp_path / "noise")
    code = """
found = drift.diagnose(target, golden, noise="noise", accept="known.yaml", html="page.html",
                       mappings={"cell": "cells.yaml"}, private=True)
print(json.dumps([found.document["request"]["diagnose"], found.warnings]))
"""
    request, warnings = json.loads(python(code).stdout)
    assert request["noise_path"].endswith("noise") and "cells.yaml" in str(request["cell_mapping"])
    assert any("known.yaml" in text for text in warnings) and (tmp_path / "page.html").exists()


def test_a_job_that_fails_even_in_part_raises_its_error(python, tmp_path):
    shutil.copytree(GOLDEN, tmp_path / "damaged")
    (tmp_path / "damaged/step1/rank0/dump.json").write_text("{,")
    for run, named in [("absent", "absent"), ("damaged", "step1/rank0/dump.json")]:
        last = python(f"drift.diagnose({run!r}, golden, private=True)", status=1).stderr.splitlines()[-1]
        assert last.startswith("drift.command.Error: ") and named in last


def test_an_interrupt_cancels_the_job(drift, installed):
    drift.configure(threads=1)
    daemon = drift.daemon()["pid"]
    long = LongJob(drift.cwd)
    drift(*long.args, "--detach")
    long.suspend(daemon)
    code = PRELUDE + "drift.diagnose(target, golden, private=True)"
    caller = drift.spawn([sys.executable, "-c", code], env=installed)
    wait_until(lambda: len(drift.json("jobs")["jobs"]) == 2)
    caller.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in caller.communicate(timeout=TIMEOUT)[1]
    assert drift.json("status", 2)["state"] == "cancelled"


def test_without_the_command_the_error_says_where_it_looked(cli, tmp_path):
    shutil.copytree(ROOT / "client/python/drift", tmp_path / "drift")
    done = cli.run([sys.executable, "-c", "import drift; drift.diagnose('a')"], env={"PATH": "/absent"}, status=1)
    assert f"cannot find the command drift, either in the installation that holds {tmp_path}" in done.stderr

"""`drift record` and `with drift.record()`, as users start them."""

import json
from pathlib import Path

import pytest
from recorded_jobs import ENVIRONMENT, JOBS, TORCH_PYTHON

PACKAGES = Path(__file__).parents[2] / "client/python"
pytestmark = pytest.mark.every_version


def record(cli, *words, env=None, **options):
    return cli.run([cli.program, "record", *words], env=ENVIRONMENT | (env or {}), **options)


def steps_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))


def test_torchrun_is_recorded_and_matches_one_process(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('my own sitecustomize')")
    env = {"PYTHONPATH": str(tmp_path), "HF_TOKEN": "hf_secret", "MKL_CBWR": "AUTO"}
    done = record(cli, "-o", "one", "--", TORCH_PYTHON, JOBS / "small.py", "4", "7", env=env, status=7)
    assert done.stdout == "my own sitecustomize\nstep 0\nstep 1\nstep 2\nstep 3\n"
    assert steps_in(tmp_path / "one") == ["step0/rank0", "step1/rank0", "step2/rank0"]
    assert not any(b"hf_secret" in path.read_bytes() for path in (tmp_path / "one").glob("*/*/*"))

    torchrun = TORCH_PYTHON, "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    ranks = "--local-addr=127.0.0.1", "--nproc-per-node=2"
    done = record(cli, "-o", "two", "--exit", "--", *torchrun, *ranks, JOBS / "small.py", "1000", "7")
    assert "step 3" not in done.stdout
    assert len(steps_in(tmp_path / "two")) == 6
    answer = cli.diagnose("-tp", "two", "-gp", "one")
    assert answer["verdict"] == "match"
    assert answer["settings"] == [{"name": "MKL_CBWR", "target": "", "golden": "AUTO"}]

    done = record(cli, "-o", "one", "--", "touch", "ran", status=1)
    assert "one already holds a recording" in done.stderr
    assert not (tmp_path / "ran").exists()


def test_only_the_steps_that_are_asked_for_are_recorded(cli, tmp_path):
    record(cli, "-o", "run", "--steps", "1,4-5", "--", TORCH_PYTHON, JOBS / "small.py", "8", "0")
    assert steps_in(tmp_path / "run") == ["step1/rank0", "step4/rank0", "step5/rank0"]


def test_a_command_without_pytorch_gets_a_message(cli):
    done = record(cli, "-o", "run", "--", TORCH_PYTHON, "-c", "pass")
    assert "no Python process of the command ran a PyTorch model" in done.stderr


def test_a_killed_command_is_said_to_have_lost_its_step(cli):
    done = record(cli, "-o", "run", "--", "sh", "-c", "kill -TERM $$", status=-15)
    assert "ended by signal 15, so a step that was still being recorded is lost" in done.stderr
    assert "no Python process" not in done.stderr


@pytest.fixture(scope="module")
def blocks(module_drift, tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    done = module_drift.run([TORCH_PYTHON, JOBS / "blocks.py"], cwd=folder, env={"PYTHONPATH": str(PACKAGES)})
    return {name: case | {"folder": folder / name} for name, case in json.loads(done.stdout).items()}


def test_a_block_is_recorded_once(blocks):
    assert (blocks["plain"]["result"], blocks["plain"]["said"]) == (blocks["unrecorded"]["result"], "")
    assert steps_in(blocks["plain"]["folder"]) == ["step0/rank0", "step1/rank0", "step2/rank0"]
    assert "already holds a recording" in blocks["again"]["result"]


def test_a_module_that_was_compiled_before_the_block_runs_compiled(blocks):
    assert (blocks["compiled_before"]["result"], blocks["compiled_before"]["said"]) == (1, "")


def test_a_full_disk_is_told_once_and_the_job_goes_on(blocks):
    case = blocks["full_disk"]
    assert case["result"] == blocks["unrecorded"]["result"]
    assert case["said"].count("\n") == 1 and "could not be written, and the job goes on" in case["said"]
    assert not list(case["folder"].glob("*/*"))


def test_an_unreadable_op_is_told_once_and_forbids_a_match(blocks, module_drift):
    case = blocks["unreadable"]
    assert case["result"] == blocks["unrecorded"]["result"]
    assert case["said"].count("\n") == 1 and "could not be read" in case["said"]
    answer = module_drift.diagnose("-tp", case["folder"], "-gp", blocks["plain"]["folder"])
    assert answer["verdict"] == "inconclusive"
    assert "_to_sparse could not be read" in answer["missing"][0]


def test_the_step_of_a_crash_is_kept_and_says_so(blocks, module_drift):
    answer = module_drift.diagnose("-tp", blocks["crash"]["folder"])
    assert answer["verdict"] == "inconclusive"
    assert "The job ended in this step with RuntimeError" in answer["missing"][0]


def test_sketches_keep_their_precision_where_products_lose_it(blocks):
    assert blocks["coarse_products"]["result"] < 1e-6

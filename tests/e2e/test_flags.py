"""Command lines are read as argparse reads them, and each refusal names its cause."""

import shutil

import pytest
from harness import BUILD


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        ("--target=a --golden b --out c", {"target_path": "a", "golden_path": "b", "output_path": "c"}),
        ("-tp first -tp=a -gp b -oc/d", {"target_path": "a", "output_path": "c/d"}),
        ("-tp -1.5 -gp - -o", {"target_path": "-1.5", "golden_path": "-", "output_path": "./output"}),
        ("-tp a -gp b -scooo", {"stack_mode": True, "compare_only": True, "output_path": "oo"}),
        ("-tp a -gp b -lm --fuzzy", {"layer_mapping": {"file": ""}, "fuzzy_match": True}),
    ],
)
def test_a_flag_may_be_shortened_joined_or_repeated(cli, words, fields):
    request = cli.json("compare", *words.split(), "--detach")["request"]["compare"]
    assert {name: request[name] for name in fields} == fields


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("compare --c", "--c is ambiguous: it could be --cell_mapping, --consistent_check, --compare_only, --cluster"),
        ("compare -tp -gp b", "--target_path needs a value (PATH)"),
        ("compare --xlsx=yes", "--xlsx takes no value"),
        ("compare -sz", "unknown flag -sz"),
        ("compare -tp a -gp b -- --xlsx", "unexpected argument '--xlsx'"),
        ("compare -tp a -gp b --backend fsdp", "--consistent_check and --backend must be given together"),
        ("compare -tp a -gp b -dm=", "--data_mapping needs a file"),
        ("compare -tp a -gp b --slurm-tasks -1", "--slurm-tasks needs a whole number in its range, not '-1'"),
        ("graph_visualize -tp a", "-o/--output_path is required"),
        ("jobs --limit 1001", "--limit must be a number from 1 to 1000"),
        ("topo probe --slurm --from saved", "--from cannot be given with --slurm"),
        ("topo probe --from saved --net-bandwidth 9", "probe takes --net-bandwidth only with --slurm"),
        ("topo default --model=", "--model needs a value"),
        ("perf-check --perf-file a b --baseline-file c --label d", "--label needs --record"),
    ],
)
def test_a_bad_command_line_exits_2_with_its_cause(cli, words, cause):
    assert cause in cli(*words.split(), status=2).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [("stray", "unexpected argument 'stray'"), ("--threads", "threads needs a value"), ("--config", "needs a file")],
)
def test_so_does_one_of_the_daemon(drift, words, cause):
    assert cause in drift.run([BUILD / "driftd", *words.split()], status=2).stderr


@pytest.mark.parametrize(
    ("args", "silence"), [(["jobs"], "driftd ended as it started"), (["topo", "default"], "answer (status 9)")]
)
def test_driftd_is_looked_for_on_path_when_it_is_not_beside_drift(drift, tmp_path, args, silence):
    drift.program, folder = shutil.copy(BUILD / "drift", tmp_path), tmp_path / "bin"
    folder.mkdir()
    assert "cannot find driftd" in drift(*args, env={"PATH": str(folder)}, status=1).stderr
    (folder / "driftd").write_text("#!/bin/sh\nexit 9\n")
    (folder / "driftd").chmod(0o755)
    assert silence in drift(*args, env={"PATH": f":{folder}:{BUILD}"}, status=1).stderr
    drift(*args, env={"PATH": f"/absent:{BUILD}"})

"""What compare takes, how it pairs steps and ranks, and what it says of bad input."""

import codecs
import datetime
import json
import os
import re
import shutil

import pytest
from dumps import forward, frame, mindspore_tensor, read_table, scalar, tensor, write_pair, write_rank

RELU = "Functional.relu.0.forward"


def relu(norm=1.0):
    return {RELU: forward([tensor()], [tensor(norm)])}


def write_ranks(step, ranks):
    """Each rank's output has a Norm of its own, which shows in a table whom it met."""
    for rank in ranks:
        write_rank(step / f"rank{rank}", relu(100.0 + rank))
    return step


def compare(drift, target, golden, *flags, **options):
    return drift.json("compare", "-tp", target, "-gp", golden, "-o", "out", *flags, **options)


def names(job, root):
    return [re.sub(r"\d{14}", "TS", os.path.relpath(path, root / "out")) for path in job["outputs"]]


def norms(job):
    return [(line["NPU l2norm"], line["Bench l2norm"]) for line in (read_table(path)[-1] for path in job["outputs"])]


def told(job):
    return "\n".join([*(message["text"] for message in job["messages"]), job["error"]])


def test_a_taken_name_advances_the_timestamp_of_every_file(drift, tmp_path):
    step = write_ranks(tmp_path / "step0", [0, 1])
    (tmp_path / "out").mkdir()
    now = datetime.datetime.now(datetime.UTC)
    stamps = [(now + datetime.timedelta(seconds=ahead)).strftime("%Y%m%d%H%M%S") for ahead in range(-1, 121)]
    for stamp in stamps[:-1]:
        (tmp_path / f"out/compare_result_rank1_{stamp}.csv").write_text("older")

    job = compare(drift, step, step, env={"TZ": "UTC"})

    assert [os.path.basename(path) for path in job["outputs"]] == [
        f"compare_result_rank{rank}_{stamps[-1]}.csv" for rank in (0, 1)
    ]
    assert {(tmp_path / f"out/compare_result_rank1_{stamp}.csv").read_text() for stamp in stamps[:-1]} == {"older"}


def test_a_rank_folder_stands_for_its_file(drift, tmp_path):
    job = compare(drift, write_rank(tmp_path / "a/rank3", relu(2.0)), write_rank(tmp_path / "b/rank5", relu(4.0)))

    assert names(job, tmp_path) == ["compare_result_TS.csv"]
    assert norms(job) == [("2.0", "4.0")]


def test_roots_compare_the_steps_that_both_have_and_name_the_others(drift, tmp_path):
    for side, steps in (("a", (2, 10, 11)), ("b", (2, 7, 10))):
        for step in steps:
            write_rank(tmp_path / side / f"step{step}/rank0", relu(float(step)))

    job = compare(drift, "a", "b")

    assert names(job, tmp_path) == [f"step{step}/compare_result_rank0_TS.csv" for step in (2, 10)]
    assert norms(job) == [("2.0", "2.0"), ("10.0", "10.0")]
    assert "step11" in told(job) and "step7" in told(job)


def test_ranks_pair_by_number_and_the_lone_ones_are_named(drift, tmp_path):
    job = compare(drift, write_ranks(tmp_path / "a", [0, 2, 10]), write_ranks(tmp_path / "b", [1, 2, 10]))

    assert norms(job) == [("102.0", "102.0"), ("110.0", "110.0")]
    assert re.search(r"rank0\b", told(job)) and re.search(r"rank1\b", told(job))


def test_ranks_with_no_number_in_common_pair_by_position_and_say_so(drift, tmp_path):
    job = compare(drift, write_ranks(tmp_path / "a", [0, 1]), write_ranks(tmp_path / "b", [9, 10]))

    assert norms(job) == [("100.0", "109.0"), ("101.0", "110.0")]
    assert "by position" in told(job)


def test_unequal_counts_of_unlike_ranks_are_refused(drift, tmp_path):
    job = compare(drift, write_ranks(tmp_path / "a", [0, 1]), write_ranks(tmp_path / "b", [2]), status=1)

    assert "no rank in common" in job["error"]


def test_data_loader_folders_beside_ranks_are_ignored(drift, tmp_path):
    step = write_ranks(tmp_path / "step0", [0])
    (step / "proc123").mkdir()
    (step / "notes.txt").write_text("")

    job = compare(drift, step, write_ranks(tmp_path / "golden", [0]))

    assert names(job, tmp_path) == ["compare_result_rank0_TS.csv"]
    assert job["messages"] == []


def cut_off(path):
    path.write_text("\n".join(path.read_text().splitlines()[:12]))


def replace_with_fifo(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "cut off": (cut_off, r"line 12, column \d+.*killed"),
    "empty": (lambda path: path.write_text(""), r"line 1, column 1.*killed"),
    "missing": (lambda path: path.unlink(), "killed"),
    "a FIFO": (replace_with_fifo, "regular file"),
    "too deep": (lambda path: path.write_text('{"data": {"a.b.0.forward": {"output": ' + "[" * 100_000), "400"),
    "not JSON": (lambda path: path.write_text('{\n"data": {,}}'), "line 2, column 10"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_rank_is_named_and_the_others_are_written(drift, tmp_path, kind):
    damage, cause = DAMAGE[kind]
    target, golden = (write_ranks(tmp_path / side, [0, 1, 2]) for side in "ab")
    damage(target / "rank1/dump.json")

    job = compare(drift, target, golden, status=1)

    assert job["state"] == "failed"
    assert names(job, tmp_path) == [f"compare_result_rank{rank}_TS.csv" for rank in (0, 2)]
    assert len(os.listdir(tmp_path / "out")) == 2
    assert re.search(rf"a/rank1/dump\.json.*{cause}", told(job))


@pytest.mark.parametrize("frameworks", [("pytorch", "mindspore"), ("mindspore", "pytorch"), ("mindtorch", "pytorch")])
def test_any_pair_of_frameworks_is_compared(drift, tmp_path, frameworks):
    for side, framework, norm in zip("ab", frameworks, (3.75, 4.0), strict=True):
        leaf = (tensor if framework == "pytorch" else mindspore_tensor)(norm)
        write_rank(tmp_path / side / "rank0", {RELU: forward([], [leaf])}, framework=framework)

    [line] = read_table(compare(drift, "a", "b")["outputs"][0])

    assert (line["NormRelativeErr"], line["Result"], line["Note"]) == ("6.25%", "pass", "spelling-only")


@pytest.mark.parametrize(
    ("target", "golden", "cause"),
    [
        ({"task": "tensor"}, {}, "tensor.*statistics"),
        ({"task": "nan_check"}, {"task": "nan_check"}, "nan_check"),
        ({"ops": {RELU: forward([tensor(md5="1ad5be0d")])}}, {}, "md5|checksum"),
    ],
)
def test_dumps_of_unlike_or_other_tasks_are_refused(drift, tmp_path, target, golden, cause):
    folders = (
        write_rank(tmp_path / side, **{"ops": relu()} | header) for side, header in (("a", target), ("b", golden))
    )

    job = compare(drift, *folders, status=1)

    assert re.search(cause, told(job)) and job["outputs"] == []


def test_structure_dumps_point_to_the_graph(drift, tmp_path):
    job = compare(drift, *write_pair(tmp_path, {}, {}, task="structure"))

    assert "graph_visualize" in told(job) and job["outputs"] == []


def test_a_side_with_no_rows_is_a_warning_and_no_table(drift, tmp_path):
    job = compare(drift, *write_pair(tmp_path, relu(), {}))

    assert [message["level"] for message in job["messages"]] == ["warning"]
    assert job["outputs"] == []


def test_folders_of_the_wrong_kind_are_explained(drift, tmp_path):
    step, _ = write_pair(tmp_path, relu(), relu())
    (tmp_path / "photos").mkdir()

    assert "give two of one kind" in compare(drift, step, step / "rank0/dump.json", status=1)["error"]
    assert re.search("photos.*dump.json", compare(drift, "photos", step, status=1)["error"])
    assert re.search("nowhere.*No such file", compare(drift, step, "nowhere", status=1)["error"])


SAVED_AS = {
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode() + b"\r\n",
    "UTF-16": lambda text: text.encode("utf-16"),
    "compact": lambda text: json.dumps(json.loads(text), separators=(",", ":"), ensure_ascii=False).encode(),
    "tabs, data first": lambda text: json.dumps(
        dict(sorted(json.loads(text).items(), key=lambda item: item[0] != "data")), indent="\t"
    ).encode(),
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_a_dump_saved_by_another_program_reads_as_the_clean_one(drift, tmp_path, style):
    name = "Module.模型.Linear.forward.0"
    clean = write_rank(tmp_path / "clean", {name: forward([scalar("é😀")], [tensor()])}, stacks={name: [frame()]})
    saved = shutil.copytree(clean, tmp_path / "saved")
    for file in saved.iterdir():
        file.write_bytes(SAVED_AS[style](file.read_text()))

    expected, found = (read_table(compare(drift, side, clean)["outputs"][0]) for side in (clean, saved))

    assert found == expected and found[0]["NPU max"] == "é😀"


def test_dumps_are_never_written_to(drift, examples, tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in examples.rglob("*")}

    before = state()
    assert compare(drift, examples / "target", examples / "golden")["outputs"]
    assert state() == before


@pytest.mark.parametrize(
    "ops", [{"a" * 4096 + ".0.forward": forward([None])}, {RELU: forward(kwargs={"k" * 4096: [None]})}]
)
def test_a_name_that_every_row_would_repeat_has_a_limit(module_drift, tmp_path, ops):
    folder = write_rank(tmp_path / "rank0", ops)

    error = compare(module_drift, folder, folder, status=1, cwd=tmp_path)["error"]

    assert "dump.json: line 7" in error and "limit of 4096 bytes" in error


@pytest.mark.parametrize("files", [("dump.json", "debug.json"), ("debug.json", "dump.json")])
def test_a_run_dumped_at_another_level_is_not_said_to_be_killed(module_drift, tmp_path, files):
    target, golden = (write_rank(tmp_path / file / "rank0", relu(), file=file).parent for file in files)

    error = compare(module_drift, target, golden, status=1, cwd=tmp_path)["error"]

    assert f"there is a {files[1]}" in error and "killed" not in error


def test_a_mindspore_run_is_compared_in_each_mode_that_both_have(drift, tmp_path):
    for folder in ("target/graph/step0", "target/pynative/step0", "golden/pynative/step0"):
        write_rank(tmp_path / folder / "rank0", {"Mint.add.0.forward": forward([tensor()])}, framework="mindspore")
    job = compare(drift, "target", "golden")
    assert [name.rpartition("/")[0] for name in names(job, tmp_path)] == ["pynative/step0"]
    assert "only the target run has it: graph (in target/)" in told(job)


def test_runs_with_no_step_in_common_are_told_their_steps(drift, tmp_path):
    for folder in ("target/step1", "golden/step2"):
        write_rank(tmp_path / folder / "rank0", {"Torch.add.0.forward": forward([tensor()])})
    assert re.search(
        "no step in common: target has .*1.*golden has .*2", compare(drift, "target", "golden", status=1)["error"]
    )

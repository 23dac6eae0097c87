"""graph_visualize: folders, the tree, matching, verdicts and the file, where drift differs from msprobe."""

import json
import os
import shutil
import signal
import stat

import pytest
from dumps import backward, forward, frame, mindspore_tensor, scalar, tensor
from graphs import arguments, call, passing, refusal, saved, visualize, write_ranks, write_tree
from harness import wait_until

FC, RELU = "Module.fc.Linear.forward.0", "Functional.relu.0.forward"
MODEL = call(FC, passing(), call(RELU, passing()))


def pair(root, target, golden, **options):
    return write_tree(root / "target", *target, **options), write_tree(root / "golden", *golden, **options)


def test_the_example_shows_the_fault_and_links_both_ways(drift, examples):
    result = visualize(drift, examples / "target", examples / "golden")
    target, golden = result.graph(), result.graph(source="Bench")

    assert (result.config["graph_type"], result.config["step_list"]) == ("compare", "[0, 1]")
    assert 1 in {node["precision_index"] for node in target.values()}
    assert list(target)[-1] == "DefaultModel"
    for name, node in target.items():
        assert golden[node["matched_node_link"][-1]]["matched_node_link"][-1] == name
    assert result.job["summary"]["findings"]


def test_the_rows_do_not_depend_on_the_number_of_threads(drift, examples):
    rows = []
    for threads in (1, 3):
        drift.configure(threads=threads)
        rows.append(visualize(drift, examples / "target", examples / "golden", "-oc").rows)
        drift("daemon", "stop")
    assert rows[0] == rows[1]


def test_stray_entries_are_ignored_and_ranks_pair_by_number(drift, tmp_path):
    write_tree(tmp_path / "target/step0/rank0", MODEL)
    write_tree(tmp_path / "target/step0/proc77", call("Module.loader.Loader.forward.0"))
    write_tree(tmp_path / "golden/step0/proc4242", MODEL)
    (tmp_path / "target/step0/logs").mkdir()
    (tmp_path / "target/notes.txt").write_text("")

    result = visualize(drift, "target", "golden")

    assert result.graph()[RELU]["precision_index"] == 0
    assert not result.warnings


def test_a_bare_rank_meets_rank0_and_a_build_ignores_stray_files(drift, tmp_path):
    write_tree(tmp_path / "target/step0/rank", MODEL)
    write_tree(tmp_path / "golden/step0/rank0", MODEL)
    (tmp_path / "target/notes.txt").write_text("")

    assert visualize(drift, "target", "golden").graph()[RELU]["precision_index"] == 0
    assert RELU in visualize(drift, "target").graph()


def test_steps_and_ranks_of_one_side_are_named(drift, tmp_path):
    write_ranks(tmp_path / "target/step0", [[MODEL]] * 2)
    write_ranks(tmp_path / "golden/step0", [[MODEL]])
    write_ranks(tmp_path / "golden/step5", [[MODEL]])

    result = visualize(drift, "target", "golden")

    assert "rank1" in result.warnings
    assert "step5" in result.warnings
    assert (result.config["rank_list"], result.config["step_list"]) == ("[0]", "[0]")


def test_calls_that_the_root_does_not_reach_are_named(drift, tmp_path):
    cycle = {"Module.a.A.forward.0": "Module.b.B.forward.0", "Module.b.B.forward.0": "Module.a.A.forward.0"}
    write_tree(tmp_path / "run", MODEL, construct=cycle, ops={"Torch.unlisted.0.forward": passing()})

    result = visualize(drift, "run")

    assert list(result.graph()) == [RELU, FC, "DefaultModel"]
    assert "leaves out 3 calls" in result.warnings
    assert "Torch.unlisted.0.forward" in result.warnings


def test_gradients_without_a_backward_call_are_named(drift, tmp_path):
    name = "Module.fc.Linear.parameters_grad.0"

    result = visualize(drift, write_tree(tmp_path / "run", MODEL, ops={name: {"weight": [tensor()]}}))

    assert f"leaves out 1 call that construct.json does not connect to the model: {name}" in result.warnings


def test_a_module_named_output_keeps_its_parameters_apart(drift, tmp_path):
    name = "Module.attention.output.dense.Linear.forward.0"

    def dense(dtype):
        return [call(name, forward([tensor()], [tensor()], parameters={"weight": tensor(dtype=dtype)}))]

    node = visualize(drift, *pair(tmp_path, dense("torch.float16"), dense("torch.float32"))).graph()[name]

    assert list(node["input_data"]) == [f"{name}.input.0", f"{name}.parameters.weight"]
    results = [node.parameter(place)["Result"] for place in ("input.0", "parameters.weight", "output.0")]
    assert results == ["pass", "error", "pass"]


def test_true_and_one_differ_in_dtype_only(drift, tmp_path):
    sides = ([call(FC, forward([scalar(value)]))] for value in (1, True))

    message = visualize(drift, *pair(tmp_path, *sides)).graph()[FC].parameter("input.0")["Err_message"]

    assert message.count("error: ") == 1


def mapped_pair(root, *extra):
    for side, name in (("target", "fc"), ("golden", "dense")):
        stem = f"Module.{name}.Linear"
        gradients = call(f"{stem}.parameters_grad.0", {"weight": [tensor()]})
        calls = [call(f"{stem}.forward.0", passing()), call(f"{stem}.backward.0", backward([tensor()]), gradients)]
        write_tree(root / side, *calls, *extra, stacks={f"{stem}.forward.0": [frame()]})
    (root / "map.yaml").write_text("TopLayer:\n  fc: dense\n")
    return "target", "golden"


def test_a_layer_mapping_matches_parameter_gradients(drift, tmp_path):
    graph = visualize(drift, *mapped_pair(tmp_path), "-lm map.yaml").graph()

    link = graph["Module.fc.Linear.parameters_grad.0"]["matched_node_link"]
    assert link[-1] == "Module.dense.Linear.parameters_grad.0"


def test_a_short_name_does_not_end_the_layer_mapping(drift, tmp_path):
    graph = visualize(drift, *mapped_pair(tmp_path, call("Jit.forward", passing())), "-lm map.yaml").graph()

    assert graph[FC]["matched_node_link"][-1] == "Module.dense.Linear.forward.0"
    assert graph["Jit.forward"]["matched_node_link"][-1] == "Jit.forward"


def test_a_missing_or_malformed_layer_mapping_fails(drift, tmp_path):
    dumps = mapped_pair(tmp_path)
    (tmp_path / "bad.yaml").write_text("TopLayer:\n  fc: [dense\n")

    assert "absent.yaml" in refusal(drift, *dumps, "-lm absent.yaml")
    assert "bad.yaml: line" in refusal(drift, *dumps, "-lm bad.yaml")


def test_fuzzy_matching_overrides_the_mapping_and_says_so(drift, tmp_path):
    result = visualize(drift, *mapped_pair(tmp_path), "-lm map.yaml -fm")

    assert result.graph()[FC]["matched_node_link"] == []
    assert "-fm overrides -lm" in result.warnings


@pytest.mark.parametrize("flag", ["-fm", "-lm"])
def test_nothing_links_to_a_golden_node_that_is_not_written(drift, tmp_path, flag):
    stacks = {FC: [frame()]}
    write_tree(tmp_path / "target", MODEL, stacks=stacks)
    other = call("Module.other.Other.forward.0")
    write_tree(tmp_path / "golden", other, MODEL, construct={FC: "Module.unlisted.U.forward.0"}, stacks=stacks)

    assert visualize(drift, "target", "golden", flag).graph()[FC]["matched_node_link"] == []


@pytest.fixture
def frameworks(tmp_path):
    cell = "Cell.fc.Dense.forward.0"
    op = forward([mindspore_tensor(), {"type": "mindspore.dtype", "value": "Float32"}], [mindspore_tensor()])
    write_tree(tmp_path / "ms", call(cell, op), stacks={cell: [frame()]}, framework="mindspore")
    op = forward([tensor(), {"type": "torch.dtype", "value": "torch.float32"}], [tensor()])
    write_tree(tmp_path / "pt", call(FC, op), stacks={FC: [frame()]})


def test_a_pytorch_target_meets_a_mindspore_golden_run(drift, frameworks):
    assert "add -lm" in refusal(drift, "pt", "ms")
    result = visualize(drift, "pt", "ms", "-lm")

    node = result.graph()[FC]
    assert node["precision_index"] == 0 and not result.warnings
    for place in ("input.1", "output.0"):
        assert node.parameter(place)["Result"] == "pass" and "[spelling-only]" in node.parameter(place)["Err_message"]


def test_a_collection_takes_the_verdict_of_its_tensors(drift, tmp_path):
    for side, last in (("target", [9.0, -7.0]), ("golden", [1.0, 2.0])):
        folder = tmp_path / side
        op = forward([saved(folder, f"{RELU}.input.0", [1.0, 2.0])], [saved(folder, f"{RELU}.output.0", last)])
        write_tree(folder, call(RELU, op), call("Torch.abs.0.forward"), task="tensor")

    graph = visualize(drift, "target", "golden").graph()

    assert graph["Apis_Between_Modules.0"]["precision_index"] == graph[RELU]["precision_index"] == 1


def test_empty_passes_in_md5_mode(drift, tmp_path):
    names = ("Torch.empty.0.forward", RELU)
    sides = ([call(name, forward([], [tensor(md5=md5)])) for name in names] for md5 in ("0000000a", "0000000b"))

    graph = visualize(drift, *pair(tmp_path, *sides)).graph()

    assert [graph[name]["precision_index"] for name in names] == [0, 1]


def test_a_scalar_does_not_pass_for_a_tensor_where_the_dtype_is_free(drift, tmp_path):
    name = "Module.gate_up.Linear.forward.0"
    sides = ([call(name, forward([value]))] for value in (scalar(1.0), tensor(shape=())))

    assert visualize(drift, *pair(tmp_path, *sides)).graph()[name]["precision_index"] == 1


def test_the_selectors_list_every_rank_and_page(drift, tmp_path):
    pages = [call(f"Module.m.M.{way}.{n}") for n in range(3) for way in ("forward", "backward")]
    write_ranks(tmp_path / "run/step0", [[MODEL]])
    write_ranks(tmp_path / "run/step2", [[MODEL], pages, [MODEL]])

    config = visualize(drift, "run").config

    assert (config["micro_steps"], config["rank_list"], config["step_list"]) == (3, "[0, 1, 2]", "[0, 2]")


def test_runs_in_one_second_keep_their_own_files_which_the_viewer_accepts(drift, tmp_path):
    write_tree(tmp_path / "run", MODEL)

    paths = {drift.outputs(*arguments("run"), umask=0)[0] for _ in range(3)}

    assert paths == set((tmp_path / "out").iterdir())
    assert len(paths) == 3
    assert not any(path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH) for path in (*paths, tmp_path / "out"))


def test_one_bad_rank_fails_the_job_and_leaves_no_file(drift, tmp_path):
    dump = write_ranks(tmp_path / "run", [[MODEL]] * 3) / "rank2/dump.json"
    dump.write_bytes(dump.read_bytes()[:200])

    message = refusal(drift, "run")

    assert "run/rank2/dump.json: line" in message
    assert "probably killed" in message


def slow_pair(root):
    """Two small dumps whose many tensors take a while to compare."""
    for side in ("target", "golden"):
        leaf = saved(root / side, "x", [1.0] * 1_000_000)
        calls = [call(f"Torch.abs.{n}.forward", forward([leaf])) for n in range(3000)]
        write_tree(root / side, *calls, task="tensor")
    return arguments("target", "golden")


def test_progress_moves_with_the_tensors_and_ctrl_c_leaves_no_file(drift, tmp_path):
    drift.configure(threads=1)
    process = drift.start(*slow_pair(tmp_path), "-progress_log")
    seen = set()
    for line in process.stdout:
        seen.add(json.loads(line.partition("PROGRESS: ")[2])["current_progress"])
        if len({figure for figure in seen if 5 < figure < 80}) >= 2:
            break
    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate()

    assert process.returncode == 130
    assert '"process_running": false' in stdout.splitlines()[-1]
    assert "%" not in stderr
    wait_until(lambda: not os.listdir(tmp_path / "out"))


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda folder: (folder / "construct.json").write_text("{}"), "level L0 or mix"),
        (lambda folder: (folder / "stack.json").unlink(), "stack.json: the file is missing"),
        (lambda folder: (folder / "dump.json").rename(folder / "debug.json"), "golden is a dump of level debug"),
        (lambda folder: (shutil.rmtree(folder), folder.write_text("{}")), "golden is a file"),
        (lambda folder: (folder / "construct.json").write_text("[1"), "construct.json: line 1"),
        (lambda folder: ((folder / "stack.json").unlink(), os.mkfifo(folder / "stack.json")), "stack.json"),
        (lambda folder: write_tree(folder, MODEL, task="tensor"), "tensor"),
        (lambda folder: (write_tree(folder / "rank0", MODEL), (folder / "dump.json").unlink()), "two of one kind"),
    ],
)
def test_bad_input_is_named(drift, tmp_path, damage, expected):
    target, golden = pair(tmp_path, [MODEL], [MODEL])
    damage(golden)

    assert expected in refusal(drift, target, golden)


@pytest.mark.parametrize(
    ("name", "expected"), [("debug.json", "rank1 is a dump of level debug"), ("other", "missing; the training job")]
)
def test_a_rank_without_a_dump_says_why(drift, tmp_path, name, expected):
    dump = write_ranks(tmp_path / "run/step0", [[MODEL]] * 2) / "rank1/dump.json"
    dump.rename(dump.with_name(name))

    assert expected in refusal(drift, "run")


def progress_of(done):
    """What the viewer reads. Standard output holds nothing else."""
    return [json.loads(line.removeprefix("PROGRESS: ")) for line in done.stdout.splitlines()]


def test_the_viewers_own_command_line_ends_at_100(drift, tmp_path):
    write_tree(tmp_path / "run", MODEL)

    *running, last = progress_of(drift(*arguments("run"), "-gp", "", "-progress_log"))

    figures = [line["current_progress"] for line in running]
    assert figures == sorted(set(figures) - {100})
    assert all(line["process_running"] for line in running)
    assert last == {"current_progress": 100, "process_running": False, "error_msg": []}


@pytest.mark.parametrize(("words", "status"), [([], 1), (["--file_type", "PROGRESS: absent"], 2)])
def test_the_viewer_hears_of_an_error_before_the_end(drift, words, status):
    done = drift(*arguments("PROGRESS: absent"), "-progress_log", *words, status=status)

    *_, running, last = progress_of(done)
    (error,) = last["error_msg"]
    assert "PROGRESS: absent" in error
    assert running == last | {"process_running": True}
    assert not last["process_running"]
    assert last["current_progress"] < 100
    assert (done.stdout + done.stderr).count("PROGRESS") == len(done.stdout.splitlines())


def test_the_tensor_log_names_a_row_before_and_after_it_is_read(drift, tmp_path):
    key = f"{RELU}.input.0"
    for side in ("target", "golden"):
        write_tree(tmp_path / side, call(RELU, forward([saved(tmp_path / side, key, [3.0, 4.0])])), task="tensor")

    done = drift(*arguments("target", "golden", "-tensor_log"))

    before, after = (line for line in (done.stdout + done.stderr).splitlines() if key in line)
    assert before.endswith(f"comparing {key}")
    assert f"{key}: Cosine 1.0, EucDist 0.0" in after


def test_a_deep_tree_is_built_but_not_compared(drift, tmp_path):
    names = [f"Module.m{n}.M.forward.0" for n in range(10_001)]
    write_tree(tmp_path / "run", construct=dict(zip(names, [None, *names], strict=False)))

    assert "limit of 10000 levels" in refusal(drift, "run", "run")
    assert len(visualize(drift, "run").rows) == len(names) + 1


def test_names_stay_text(drift, tmp_path):
    name = "Module.a\"b\\c'); DROP TABLE tb_nodes;--\n層.Linear.forward.0"

    node = visualize(drift, *pair(tmp_path, *[[call(name, passing())]] * 2)).graph()[name]

    assert node["matched_node_link"] == ["DefaultModel", name]
    assert node.parameter("input.0")["Result"] == "pass"

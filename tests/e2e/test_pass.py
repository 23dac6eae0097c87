"""`pass` means compared and sound: in tables, -da, overflow_check, graphs and the dashboard's routes."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import openpyxl
import pytest
from dumps import bare_tensor, forward, mindspore_tensor, read_table, scalar, tensor, write_pair, write_rank, xor_tensor
from graphs import call, passing, saved, visualize, write_ranks, write_tree

INF, NAN = float("inf"), float("nan")
OP, FC, GRADIENTS = "Torch.mul.0.forward", "Module.fc.Linear.forward.0", "Module.fc.Linear.parameters_grad.0"
UNFLUSHED = bare_tensor(tensor_stat_index=3)
COMMANDS = [["compare"], ["compare", "-da"], ["graph_visualize"]]


@pytest.fixture
def judge(module_drift, tmp_path):
    """Runs a command on two folders, and gives its job."""

    def run(command, target, golden, *flags, **options):
        return module_drift.json(*command, "-tp", target, "-gp", golden, "-o", tmp_path / "out", *flags, **options)

    return run


@pytest.fixture
def table(judge, tmp_path):
    def run(target_ops, golden_ops):
        return read_table(judge(["compare"], *write_pair(tmp_path, target_ops, golden_ops))["outputs"][0])

    return run


def verdicts(job):
    return tuple(job["summary"]["verdicts"][name] for name in ("pass", "warning", "error"))


def a_slice(stop):
    return {"type": "slice", "value": [0, stop, None]}


def unsummed(top):
    return tensor(Max=top, Mean=None, Norm=None)


NOTES = [
    ("pass", "", tensor(), tensor()),
    ("warning", "dtype-refused", tensor(dtype="torch.int64"), tensor()),
    ("error", "nonfinite-differs", tensor(Max=1.0), tensor(Max=INF)),
    ("error", "nonfinite-differs", tensor(Max=NAN), tensor(Max=INF)),
    ("warning", "large-error", tensor(INF, Min=-3.4e38, Mean=-INF), tensor(9e4, Min=-65504.0)),
    ("error", "nonfinite-differs", tensor(INF), tensor()),
    ("warning", "value-differs", a_slice(4), a_slice(5)),
    ("warning", "large-error", tensor(1.6), tensor(1.0)),
    ("pass", "", tensor(1.5), tensor(1.0)),
    ("warning", "large-error", tensor(1.0), tensor(0.0)),
    ("warning", "large-error", unsummed(9.0), unsummed(1.0)),
    ("pass", "", unsummed(1.2), unsummed(1.0)),
    ("error", "shape-differs", tensor(shape=(3, 2), md5="1ad5be0d"), tensor(md5="1ad5be0d")),
    ("warning", "no-checksum", tensor(md5=None), tensor(md5=None)),
    ("warning", "no-values", UNFLUSHED, UNFLUSHED),
    ("warning", "no-values", UNFLUSHED, tensor(Min=-INF)),
    ("pass", "", bare_tensor(shape=[2, 0]), bare_tensor(shape=[2, 0])),
    ("pass", "", bare_tensor(shape=[0], md5=None), bare_tensor(shape=[0], md5=None)),
]


@pytest.mark.parametrize(("result", "note", "target", "golden"), NOTES)
def test_a_note_gives_its_line_a_verdict(judge, tmp_path, result, note, target, golden):
    for side, leaf in (("t", target), ("g", golden)):
        write_tree(tmp_path / side, call(OP, forward([leaf])))
    job = judge(["compare"], tmp_path / "t", tmp_path / "g", "--fail-on", "warning", status=3 * (result != "pass"))

    [line] = read_table(job["outputs"][0])
    assert (line["Result"], line["Note"]) == (result, note)
    assert [each.partition("]")[0] for each in json.loads(line["Err_message"])] == [f"{result}: [{note}"] * bool(note)
    assert job["summary"]["notes"] == ({note: 1} if note else {})
    assert not note or job["summary"]["findings"][0]["reason"].startswith(f"[{note}]")
    if note != "dtype-refused":  # A graph has no such condition.
        graph = judge(["graph_visualize"], tmp_path / "t", tmp_path / "g")
        assert (verdicts(graph), graph["summary"]["notes"]) == (verdicts(job), job["summary"]["notes"])


@pytest.mark.parametrize(("target", "golden"), [([6.2], [2.0]), ([-2.0], [2.0]), ([8, 16], [1, 2]), ([0, 0], [1, 2])])
def test_saved_tensors_that_no_cosine_tells_apart_are_a_large_error(judge, tmp_path, target, golden):
    for side, numbers in (("t", target), ("g", golden)):
        leaf = saved(tmp_path / side, f"{GRADIENTS}.weight", [float(each) for each in numbers])
        write_rank(tmp_path / side, {GRADIENTS: {"weight": [leaf]}}, task="tensor")

    [line] = read_table(judge(["compare"], tmp_path / "t", tmp_path / "g")["outputs"][0])

    assert (line["Result"], line["Note"]) == ("warning", "large-error")


def test_garbage_and_devices_raise_no_alarm(table):
    def ops(garbage, device):
        return {
            "Torch.empty_like.0.forward": forward([tensor()], [garbage]),
            "Tensor.__setitem__.0.forward": forward([garbage, scalar(0), tensor()], [None]),
            "Distributed._all_gather_base.0.forward": forward([garbage, tensor()]),
            "Tensor.to.0.forward": forward([tensor(), {"type": "torch.device", "value": device}], [tensor()]),
        }

    lines = table(ops(tensor(NAN, Max=NAN), "npu:0"), ops(tensor(), "cuda:0"))

    assert {(line["Result"], line["Note"]) for line in lines} == {("pass", "")}


GARBAGE = object()
UNREAD = {
    "Torch.baddbmm": ([GARBAGE, tensor(), tensor()], {"beta": scalar(0.0)}, True),
    "Torch.addmm": ([GARBAGE, tensor(), tensor()], {"beta": scalar(1.0)}, False),
    "Tensor.baddbmm": ([GARBAGE, tensor(), tensor()], {}, False),
    "Torch.addbmm": ([tensor(), GARBAGE, tensor()], {"beta": scalar(0)}, False),
    "Torch.matmul": ([tensor(), tensor()], {"out": GARBAGE}, True),
    "Tensor.copy_": ([GARBAGE, tensor()], {}, True),
    "Tensor.bernoulli_": ([GARBAGE], {}, True),
    "Torch.bernoulli": ([GARBAGE], {}, False),
    "Tensor.type_as": ([GARBAGE, tensor()], {}, False),
    "Distributed.all_gather_into_tensor": ([GARBAGE, tensor()], {}, True),
    "Distributed.all_gather": ([[GARBAGE, GARBAGE], tensor()], {}, True),
    "Distributed.reduce_scatter_tensor": ([], {"output": GARBAGE, "input": tensor()}, True),
    "Distributed.all_to_all": ([[tensor()], [GARBAGE]], {}, False),
    "Distributed.gather": ([tensor()], {"gather_list": [GARBAGE]}, True),
    "Distributed.recv": ([GARBAGE], {}, True),
    "Distributed.broadcast": ([GARBAGE], {}, True),
    "Distributed.all_reduce": ([GARBAGE], {}, False),
}


def errors_of_each_command(judge, tmp_path, name, target, golden):
    folders = [write_tree(tmp_path / side, call(name, op)) for side, op in (("t", target), ("g", golden))]
    return [verdicts(judge(command, *sides))[1:] for command in COMMANDS for sides in (folders, folders[::-1])]


@pytest.mark.parametrize("name", UNREAD)
def test_only_an_operand_that_the_call_does_not_read_may_hold_garbage(judge, tmp_path, name):
    *operands, is_unread = UNREAD[name]
    ops = [
        json.loads(json.dumps(forward(operands[0], [tensor()], kwargs=operands[1]), default=lambda _, x=leaf: x))
        for leaf in (tensor(NAN, Max=NAN), tensor())
    ]

    assert errors_of_each_command(judge, tmp_path, f"{name}.0.forward", *ops) == [(0, 0 if is_unread else 1)] * 6


@pytest.mark.parametrize(("prefix", "expected"), [("Distributed", "error"), ("MintDistributed", "pass")])
def test_only_mints_collectives_take_a_buffer_in_mindspore(table, prefix, expected):
    name = f"{prefix}.all_gather_into_tensor.0.forward"
    after_buffer = [mindspore_tensor()] if prefix == "MintDistributed" else []

    line = table(*({name: forward([mindspore_tensor(Max=top), *after_buffer])} for top in (NAN, 1.0)))[0]

    assert line["Result"] == expected


def test_what_the_root_broadcasts_is_no_garbage(table):
    target, golden = ({"Distributed.broadcast.0.forward": forward([x], [x])} for x in (tensor(Max=INF), tensor()))

    assert [line["Result"] for line in table(target, golden)] == ["error", "error"]


@pytest.mark.parametrize(("shape", "expected"), [([6], (1, 0)), ([2, 3], (0, 1))])
def test_a_part_of_a_flat_buffer_may_not_be_filled_yet(judge, tmp_path, shape, expected):
    ops = [forward([], [leaf]) for leaf in (tensor(NAN, Max=NAN, shape=shape), tensor(shape=shape))]

    assert errors_of_each_command(judge, tmp_path, "Tensor.narrow.0.forward", *ops) == [expected] * 6


@pytest.mark.parametrize("module", ["to.Linear", "empty.Linear", "cast.to", "buffer.empty"])
def test_a_module_named_like_an_exempt_op_is_still_judged(judge, tmp_path, module):
    name = f"Module.{module}.forward.0"
    target, golden = (forward([tensor()], [tensor(dtype=dtype)]) for dtype in ("torch.float16", "torch.float32"))
    folders = [write_tree(tmp_path / side, call(name, op)) for side, op in (("t", target), ("g", golden))]

    lines = read_table(judge(["compare"], *folders)["outputs"][0])

    assert [line["Result"] for line in lines] == ["pass", "error"]
    assert "the dtype differs" in lines[1]["Err_message"]
    assert verdicts(judge(["graph_visualize"], *folders))[2] == 1


def test_a_cast_that_overflows_is_an_error(table):
    target, golden = ({"Tensor.to.0.forward": forward([tensor()], [tensor(Max=top)])} for top in (INF, 1.0))

    assert [line["Result"] for line in table(target, golden)] == ["pass", "error"]


@pytest.mark.parametrize(("norm", "expected"), [(1.0, "All 2 rows pass"), (1.2, "Warnings in 1 of 2 rows")])
def test_a_spelling_neither_fails_a_line_nor_excuses_it(module_drift, tmp_path, norm, expected):
    write_rank(tmp_path / "t", {OP: forward([mindspore_tensor()], [mindspore_tensor(norm)])}, framework="mindspore")
    write_rank(tmp_path / "g", {OP: passing()})

    assert expected in module_drift("compare", "-tp", "t", "-gp", "g", cwd=tmp_path).stdout


def test_a_row_that_only_the_inference_run_has_goes_by_its_golden_name(judge, tmp_path):
    shared, extra = (f"Module.model.layers.0.mlp.{name}.Linear.forward.0" for name in ("down_proj", "extra"))
    pair = write_pair(tmp_path, {shared: passing()}, {shared: passing(), extra: forward([tensor()])})

    job = judge(["compare", "--consistent_check", "--backend", "megatron"], *pair)

    assert [finding["name"] for finding in job["summary"]["findings"]] == [f"{extra}.input.0"]


def test_an_uncompared_row_is_highlighted_and_advised_on(module_drift, tmp_path):
    target, golden = write_pair(tmp_path, {OP: passing()}, {OP: forward([tensor()])})
    (tmp_path / "input.json").write_text(json.dumps({"npu_path": str(target), "bench_path": str(golden)}))

    advice, book = sorted(module_drift.outputs("compare", "-i", tmp_path / "input.json", "-hl", "-o", tmp_path / "out"))

    assert [cell.fill.fgColor.rgb for cell in openpyxl.load_workbook(book).active["A"][1:]] == ["00000000", "FFFFFF00"]
    assert "Line: 1\n" in advice.read_text() and "could not be compared" in advice.read_text()


def lose_rank(run):
    shutil.rmtree(run / "step0/rank1")


def lose_step(run):
    shutil.rmtree(run / "step1")


def change_ops(change):
    def apply(run):
        file = run / "step0/rank1/dump.json"
        dump = json.loads(file.read_text())
        change(dump["data"])
        file.write_text(json.dumps(dump))

    return apply


LOSSES = {
    "a rank": lose_rank,
    "a step": lose_step,
    "all ops": change_ops(dict.clear),
    "an op": change_ops(lambda ops: ops.pop(OP)),
    "an output": change_ops(lambda ops: ops[OP].pop("output")),
    "statistics": change_ops(lambda ops: ops[OP].update(output=[UNFLUSHED])),
}


def write_runs(root):
    """Two equal runs. As in every real dump, an API and the optimizer are listed without values."""
    model = [call(FC, passing(), call(OP, passing()), call("Tensor.view.0.forward")), call("optimizer")]
    for folder in ("a/step0", "a/step1", "b/step0", "b/step1"):
        write_ranks(root / folder, [model] * 2)
    return root / "a", root / "b"


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
@pytest.mark.parametrize("loss", LOSSES)
def test_what_either_run_lacks_is_no_clean_pass(judge, tmp_path, command, loss):
    runs = write_runs(tmp_path)
    assert verdicts(judge(command, *runs, "--fail-on", "note")) == (16 if command == ["compare"] else 8, 0, 0)
    LOSSES[loss](runs[0])

    for sides in (runs, runs[::-1]):
        summary = judge(command, *sides, "--fail-on", "warning", status=3)["summary"]
        assert summary["findings"] and "No op differs" not in " ".join(summary["remarks"])


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_one_folder_as_both_sides_is_no_clean_pass(judge, tmp_path, command):
    (tmp_path / "latest").symlink_to(write_runs(tmp_path)[0])

    job = judge(command, tmp_path / "latest", tmp_path / "a", "--fail-on", "warning", status=3)

    assert [finding["reason"] for finding in job["summary"]["findings"]] == ["it was compared with itself"]


@pytest.mark.parametrize(("task", "expected"), [("statistics", (0, 2, 0)), ("structure", (1, 0, 0))])
def test_nodes_without_values_are_warnings_unless_the_dump_is_of_structure(api, module_drift, tmp_path, task, expected):
    target = write_tree(tmp_path / "t", call(FC, None, call(OP)), task=task)
    result = visualize(module_drift, target, write_tree(tmp_path / "g", call(FC), task=task))

    assert verdicts(result.job) == expected
    assert {node["precision_index"] for node in result.graph().values()} == {None}
    assert api.get("graph/search", file=result.path)["counts"]["warning"] == expected[1]


def test_a_gradient_that_the_graph_leaves_out_is_no_clean_pass(judge, tmp_path):
    for side in "tg":
        write_tree(tmp_path / side, call(FC, passing()), ops={GRADIENTS: {"weight": [tensor()]}})

    job = judge(["graph_visualize"], tmp_path / "t", tmp_path / "g", "--fail-on", "warning", status=3)

    assert "were not compared" in job["summary"]["findings"][0]["reason"]


DIFFERING = [
    (tensor(9.0), tensor()),
    (tensor(NAN, Max=NAN), tensor()),
    (tensor(Max=NAN, Min=NAN), tensor(Min=-INF)),
    (tensor(md5="deadbeef"), tensor(md5="1ad5be0d")),
    (xor_tensor(6.25), xor_tensor(2.0)),
]


@pytest.mark.parametrize(("target", "golden"), DIFFERING)
def test_the_first_difference_may_be_a_parameters_gradient(judge, tmp_path, target, golden):
    pair = write_pair(tmp_path, {GRADIENTS: {"weight": [target]}}, {GRADIENTS: {"weight": [golden]}})

    job = judge(["compare", "-da"], *pair, "--fail-on", "error", status=3)

    ops, report = (json.loads(Path(path).read_text()) for path in sorted(job["outputs"]))
    assert ops[GRADIENTS]["is_same"] is False
    assert list(report["rank_0"][0]["data_info"]["output"]) == [f"{GRADIENTS}.weight"]


@pytest.mark.parametrize("name", [OP, "Torch.fill.0.forward"])
@pytest.mark.parametrize(
    ("target", "golden", "note"),
    [(tensor(shape=[6]), tensor(), "shape-differs"), (tensor(), tensor(Max=NAN), "nonfinite-differs")],
)
def test_a_note_that_is_an_error_is_one_in_the_first_difference(judge, tmp_path, name, target, golden, note):
    ops = [{name: forward([a_slice(stop)], [leaf])} for stop, leaf in enumerate((target, golden))]

    job = judge(["compare", "-da"], *write_pair(tmp_path, *ops), "--fail-on", "error", status=3)

    [finding] = job["summary"]["findings"]
    assert verdicts(job) == (0, 0, 1) and finding["reason"].startswith(f"[{note}]")
    assert job["summary"]["remarks"][0].startswith("The runs differ")


def test_checksums_that_were_not_recorded_do_not_pass_in_the_first_difference(judge, tmp_path):
    ops = {OP: forward([], [tensor(md5=None)])}

    job = judge(["compare", "-da"], *write_pair(tmp_path, ops, ops))

    [item] = json.loads(Path(job["outputs"][0]).read_text())[OP]["op_items"]
    assert verdicts(job) == (0, 1, 0) and item["Result"] == "warning" and "[no-checksum]" in item["Err_message"]


def write_xor(folder, loss):
    return write_tree(folder, call(FC, forward([xor_tensor(5)], [xor_tensor(6)])), call(OP, forward([], [loss])))


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_an_xor_dumps_loss_is_compared_and_crcs_are_refused(judge, tmp_path, command):
    target, same, other = (write_xor(tmp_path / f"{n}", xor_tensor(loss)) for n, loss in enumerate((6.25, 6.25, 2.0)))
    crcs = write_tree(tmp_path / "md5", call(FC, forward([tensor(md5="1ad5be0d")])))

    job = judge(command, target, same, "--fail-on", "note")
    assert verdicts(job)[1:] == (0, 0) and "flipped signs" in job["summary"]["remarks"][-1]
    assert verdicts(judge(command, target, other))[1:] == (0, 1)
    assert "dump both runs with the same summary_mode" in judge(command, target, crcs, status=1)["error"]


@pytest.mark.parametrize(("loss", "expected"), [(2.0, (1, 1, 0)), (NAN, (0, 1, 1))])
def test_overflow_check_sees_only_the_scalars_of_an_xor_dump(module_drift, tmp_path, loss, expected):
    job = module_drift.json("overflow_check", "-i", write_xor(tmp_path / "t", xor_tensor(loss)), "-o", tmp_path / "out")

    remarks = " ".join(job["summary"]["remarks"])
    assert verdicts(job) == expected and "would not be seen in 1 op" in remarks and "No NaN" not in remarks


def test_overflow_check_of_an_empty_dump_is_no_clean_pass(module_drift, tmp_path):
    words = ["overflow_check", "-i", write_rank(tmp_path / "t", {}), "-o", tmp_path / "out", "--fail-on", "warning"]

    assert "no tensor has a Max" in module_drift.json(*words, status=3)["summary"]["findings"][0]["reason"]


def test_merge_result_shows_no_difference_of_0_between_absent_statistics(module_drift, judge, tmp_path):
    for side in "tg":
        write_ranks(tmp_path / side, [[call(OP, forward([leaf]))] for leaf in (tensor(), UNFLUSHED)])
    judge(["compare"], tmp_path / "t", tmp_path / "g")
    (tmp_path / "config.yaml").write_text("api: [Torch.mul]\ncompare_index: [Max diff]\n")

    [book] = module_drift.outputs("merge_result", "-i", "out", "-o", "merged", "-config", "config.yaml", cwd=tmp_path)

    assert list(openpyxl.load_workbook(book).active.values)[1][1:] == (0, "NPU:None  Bench:None")


@pytest.mark.parametrize(("heading", "expected"), [("Note", "pwwe"), ("Other", "pwpp")], ids=["0.1.0", "msprobe"])
def test_the_dashboard_corrects_a_table_that_passes_too_much(api, tmp_path, heading, expected):
    rows = ["a,a,pass,", "b,N/A,pass,unmatched", "c,c,pass,large-error", "d,d,pass,nonfinite-differs"]
    (tmp_path / "old.csv").write_text("\n".join([f"NPU Name,Bench Name,Result,{heading}", *rows, ""]))

    page = api.get("table", file=tmp_path / "old.csv")

    assert "".join(row[2][0] for row in page["rows"]) == expected and page["counts"]["pass"] == expected.count("p")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("[4],None,None,[4],1,2,N/A,pass,[],", "warning"),
        ("[4],1,2,[4],None,None,N/A,pass,[],", "warning"),
        ("[0],None,None,[0],None,None,0,pass,[],", "pass"),
        ("[4],1,2,[4],1,2,0.1%,error,error: the dtype differs,spelling-only", "pass"),
        ("[4],1,9,[4],1,2,350.0%,error,error: the dtype differs,spelling-only", "warning"),
        ("[4],1,2,[4],1,2,20.0%,error,error: the dtype differs; warning: it grows,spelling-only", "warning"),
        ("[4],1,2,[4],Nan,Nan,Nan,error,error: the dtype differs,nonfinite-differs spelling-only", "error"),
    ],
)
def test_the_dashboard_reads_an_old_rows_verdict_from_its_cells(api, tmp_path, cells, expected):
    sides = [f"{side} {column}" for side in ("NPU", "Bench") for column in ("Tensor Shape", "max", "l2norm")]
    header = ",".join(
        [
            "NPU Name",
            "Bench Name",
            "NPU Dtype",
            "Bench Dtype",
            *sides,
            "NormRelativeErr",
            "Result",
            "Err_message",
            "Note",
        ]
    )
    (tmp_path / "old.csv").write_text(f"{header}\na,a,Float32,torch.float32,{cells}\n")

    page = api.get("table", file=tmp_path / "old.csv")

    assert page["rows"][0][-3] == expected and page["counts"][expected] == 1


def test_the_dashboard_leaves_a_new_table_as_it_is(api, judge, tmp_path):
    leaves = [{"type": "torch.Size", "value": [2, 2]}, a_slice(3), {"type": "ellipsis"}, None, scalar(1), UNFLUSHED]
    job = judge(["compare"], *write_pair(tmp_path, *[{OP: forward(leaves)}] * 2))

    counts = api.get("table", file=job["outputs"][0])["counts"]

    assert (counts["pass"], counts["warning"], counts["error"]) == verdicts(job) == (5, 1, 0)


def test_the_dashboard_corrects_a_graph_of_release_0_1_0(api, module_drift, tmp_path):
    folders = [
        write_tree(tmp_path / side, call(OP, passing()), call("Torch.abs.0.forward", passing())) for side in "tg"
    ]
    file = visualize(module_drift, *folders).path
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        texts = ['"Err_message":"[]"', r'"Err_message":"[\"note: large-error\"]"', OP]
        db.execute("UPDATE tb_nodes SET output_data = replace(output_data, ?, ?) WHERE node_name = ?", texts)

    node = api.get("graph/node", file=file, node=OP)

    assert (node["verdict"], node["path"][-1]["verdict"]) == ("warning", "warning")
    assert [value["target"]["Result"] for value in node["values"]] == ["pass", "warning"]


@pytest.mark.parametrize(
    ("target", "golden", "expected"),
    [
        ([tensor(), None], [tensor(), None], "pass"),
        ([UNFLUSHED], [UNFLUSHED], "warning"),
        ([xor_tensor(1)], [xor_tensor(2)], "warning"),
        ([tensor(md5=None)], [tensor(md5=None)], "warning"),
        ([scalar(10)], [scalar(11)], "warning"),
        ([tensor()], [tensor(), tensor()], "warning"),
    ],
)
def test_a_match_by_hand_passes_only_what_it_has_compared(api, module_drift, tmp_path, target, golden, expected):
    names = {"target": "Module.a.M.forward.0", "golden": "Module.b.M.forward.0"}
    folders = [
        write_tree(tmp_path / side, call(names[side], forward([scalar(1)], outputs)))
        for side, outputs in (("target", target), ("golden", golden))
    ]
    file = visualize(module_drift, *folders).path

    api.post("graph/match", file=file, **names)

    assert api.get("graph/node", file=file, node=names["target"])["verdict"] == expected


@pytest.mark.parametrize(("beta", "expected"), [(0.0, "pass"), (1.0, "error")])
def test_a_match_by_hand_knows_garbage_too(api, module_drift, tmp_path, beta, expected):
    names = {"target": "Torch.baddbmm.0.forward", "golden": "Torch.baddbmm.1.forward"}
    folders = [
        write_tree(tmp_path / side, call(names[side], forward([leaf], [tensor()], kwargs={"beta": scalar(beta)})))
        for side, leaf in (("target", tensor(Max=NAN)), ("golden", tensor()))
    ]
    file = visualize(module_drift, *folders).path

    api.post("graph/match", file=file, **names)

    assert api.get("graph/node", file=file, node=names["target"])["verdict"] == expected

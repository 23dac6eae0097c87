"""Every command on recordings. Those in examples/ come from PyTorch, and the others are built here."""

import csv
import json
import math
import shutil
import signal

import pytest
from api import Api
from graphs import visualize
from harness import TIMEOUT
from recordings import (
    BACKWARD,
    BAD,
    CHECKED,
    GOOD,
    HAS_NUMBERS,
    HAS_ROWS,
    IS_SAVED,
    IS_UNSEEN,
    RECORDINGS,
    Rank,
    copy,
    row_sketch,
    sketch_of_rows,
)
from runs import Follower
from split import essence, stand_in_for_slurm

ROLL = "Aten.roll.0.forward"
FINITE, NAN, MASK = [[1.0, 2.0]], [[1.0, math.nan]], [[0.0, -math.inf]]
BOTH = {"group": [0, 1]}


def table(drift, target, golden, *flags):
    """The job, and the rows of its first table by name."""
    job = drift.json("compare", "-tp", target, "-gp", golden, "-o", "out", *flags)
    with open(next(path for path in job["outputs"] if path.endswith(".csv")), newline="") as file:
        return job, {row["NPU Name"]: row for row in csv.DictReader(file)}


def overflow(drift, step, *ranks):
    for rank in ranks:
        rank.write(step / f"rank{rank.head['rank']}")
    job = drift.json("overflow_check", "-i", step, "-o", "out")
    return job, [(found["verdict"], found["name"], found["rank"]) for found in job["summary"]["findings"]]


def test_the_documented_signs_give_the_recorders_sketches():
    rank = Rank.read(GOOD / "step0/rank0")
    ones = next(call for call in rank.calls if call.callee == "Parameter.norm.weight").values[0][1]
    borders = [tensor for tensor in rank.having(HAS_ROWS) if tensor.flags & HAS_NUMBERS]

    assert list(ones.sketch) == sketch_of_rows([row_sketch([1.0] * 32)])
    assert len(borders) > 3
    for tensor in borders:
        assert tensor.sketch == pytest.approx(sketch_of_rows(tensor.rows), abs=1e-3 * tensor.statistics[3])


def test_the_examples_tell_nothing_of_where_they_were_made():
    files = {frame[0] for head in RECORDINGS.glob("*/*/*/*.json") for frame in json.loads(head.read_text())["frames"]}
    assert files and all(file.startswith("/home/user/") for file in files)


def test_diagnose_names_the_examples_line_and_clears_the_healthy_run(cli):
    answer = cli.diagnose("-tp", BAD, "-gp", GOOD)
    first = answer["suspects"][0]
    _, line, source = first["source"].split(":", 2)

    assert (answer["verdict"], answer["basis"], first["op"]) == ("diverged", "sketches", ROLL)
    assert (RECORDINGS / "train.py").read_text().splitlines()[int(line) - 1].strip() == source.strip()
    assert cli.diagnose("-tp", CHECKED, "-gp", GOOD)["verdict"] == cli.diagnose("-tp", CHECKED)["verdict"] == "match"


def test_diagnose_takes_accept_noise_a_cluster_and_one_step_or_rank(cli, tmp_path):
    pair = ["-tp", BAD / "step0", "-gp", GOOD / "step0"]
    (tmp_path / "known.yaml").write_text("- op: Aten.roll.*\n")
    cli("topo", "default", "--devices", 2, "-o", "cluster.json")

    accepted = cli.diagnose(*pair, "--accept", "known.yaml")
    assert accepted["accepted_calls"] and accepted["verdict"] != "match"
    assert ROLL not in [suspect["op"] for suspect in accepted["suspects"]]
    assert cli.diagnose(*pair, "--noise", CHECKED / "step0")["suspects"][0]["op"] == ROLL
    assert "host_0" in json.dumps(cli.diagnose(*pair, "--cluster", "cluster.json")["placement"])
    assert cli.diagnose("-tp", CHECKED / "step0/rank0", "-gp", GOOD / "step0/rank0")["verdict"] == "match"
    assert "has 2 ranks" in cli.diagnose("-tp", BAD / "step0/rank0", "-gp", GOOD / "step0/rank0")["missing"][0]


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        *((f"diagnose {flag}", 1, "takes no mapping") for flag in ("-dm map.yaml", "-cm map.yaml", "-am", "-lm")),
        ("diagnose --follow -cm map.yaml", 1, "takes no mapping"),
        ("diagnose --rank_size 2 1 --tp 1 1 --pp 1 1", 1, "takes no --rank_size"),
        ("diagnose --follow --rank_size 2 1 --tp 1 1 --pp 1 1", 1, "takes no --rank_size"),
        ("diagnose --step 0", 2, "--step"),
        ("compare --step 0", 2, "--step"),
        ("compare --rank 0", 2, "--rank"),
        ("compare --consistent_check --backend fsdp", 1, "takes no --consistent_check"),
        ("compare -tensor_log", 1, "takes no -tensor_log"),
        ("graph_visualize -o out -tensor_log", 1, "takes no -tensor_log"),
        ("graph_visualize -o out --rank_size 2 1 --tp 2 1 --pp 1 1", 1, "takes no --rank_size"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(cli, tmp_path, command, status, words):
    (tmp_path / "map.yaml").write_text("a: b\n")
    assert words in cli(*command.split(), "-tp", BAD, "-gp", GOOD, status=status).stderr
    assert not list(tmp_path.glob("out*/*"))


def test_a_stack_file_is_refused(cli, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps({"npu_path": str(BAD), "bench_path": str(GOOD), "stack_path": "s"}))
    assert "takes no stack_path" in cli("compare", "-i", "in.json", "-s", status=1).stderr


def test_follow_waits_for_every_rank_of_a_step(drift, tmp_path):
    def publish(rank):
        (tmp_path / "run/step0").mkdir(parents=True, exist_ok=True)
        copy(BAD / "step0" / rank, tmp_path / "run/.step0.host.7").rename(tmp_path / "run/step0" / rank)

    publish("rank0")
    follower = Follower(drift, "-gp", GOOD)
    assert follower.next_line() == "waiting for step 0 in run"
    publish("rank1")

    assert follower.next_verdict() == f"step 0: diverged at {ROLL} on rank 0"
    assert follower.process.wait(TIMEOUT) == 3


def test_follow_names_a_step_that_is_half_copied_and_judges_it_once_it_is_whole(drift, tmp_path):
    numbers = copy(CHECKED, tmp_path / "run") / "step1/rank0/numbers.bin"
    whole = numbers.read_bytes()
    numbers.write_bytes(whole[:100])
    follower = Follower(drift, "-gp", GOOD)

    assert follower.next_verdict().startswith("step 0: match")
    assert "cannot yet read step1: run/step1/rank0/numbers.bin: has 100 bytes" in follower.next_verdict()
    (tmp_path / "whole").write_bytes(whole)
    (tmp_path / "whole").rename(numbers)
    assert follower.next_verdict().startswith("step 1: match")
    follower.process.send_signal(signal.SIGINT)
    assert follower.process.wait(TIMEOUT) == 130


def test_a_copy_passes_in_tables_and_graphs(cli, tmp_path):
    twin = copy(BAD, tmp_path / "twin")
    for command in ("compare", "graph_visualize"):
        job = cli.json(command, "-tp", twin, "-gp", BAD, "-o", "out", "--fail-on", "note")
        assert job["summary"]["verdicts"]["pass"] > 500
    (tmp_path / "merge.yaml").write_text("api: [Aten.mm]")
    assert cli.outputs("merge_result", "-i", "out/step0", "-o", "merged", "-config", "merge.yaml")


def test_extra_calls_shift_nothing_and_the_table_has_the_sketches_distance(cli):
    _, rows = table(cli, CHECKED, GOOD)
    cast, product = rows["Aten._to_copy.0.forward.output.0"], rows["Aten.mm.1.forward.output.0"]

    assert cast["Note"] == "unmatched" and cast["SketchRelativeErr"] == "N/A"
    assert (
        product["Bench Name"] == product["NPU Name"]
        and "train.py, line 29" in rows["Aten.mm.1.forward.input.0"]["NPU_Stack_Info"]
    )
    assert 0.05 < float(product["SketchRelativeErr"].removesuffix("%")) < 2
    assert not any("elements-differ" in row["Note"] for row in rows.values())


def chain(folder, rows, extra=False, dtype="float32"):
    rank = Rank()
    x = rank.tensor([[1.0, 2.0]])
    if extra:
        rank.op("Aten.clone", [rank.tensor([[7.0] * 3])], rank.tensor([[7.0] * 3]))
    rank.op("Aten.clone", [x], rank.tensor([[1.0, 2.0]]))
    rank.op("Aten.index", [x], rank.tensor(rows, HAS_ROWS if dtype == "float32" else 0, dtype))
    return rank.write(folder / "rank0").parent


ROWS = [[math.sin(7 * row + column * column) for column in range(8)] for row in range(400)]


@pytest.mark.parametrize(
    ("target", "golden", "dtype", "reason"),
    [
        (ROWS[1:] + ROWS[:1], ROWS, "float32", "off by about"),
        ([*ROWS[:9], [0.0] * 8, *ROWS[10:]], ROWS, "float32", "row 9 is off"),
        ([[3, 1, 2]], [[1, 2, 3]], "int64", "other integers"),
    ],
    ids=["permutation", "lost token", "integers"],
)
def test_what_statistics_cannot_see_is_no_pass(cli, tmp_path, target, golden, dtype, reason):
    pair = chain(tmp_path / "target", target, dtype=dtype), chain(tmp_path / "golden", golden, dtype=dtype)

    job, rows = table(cli, *pair)
    graph = visualize(cli, *pair).graph()
    first = cli.json("compare", "-tp", pair[0], "-gp", pair[1], "-da")["summary"]["findings"][0]

    assert {name: row["Note"] for name, row in rows.items() if row["Result"] != "pass"} == {
        "Aten.index.0.forward.output.0": "elements-differ"
    }
    assert reason in job["summary"]["findings"][0]["reason"]
    assert [graph[f"Aten.{op}.0.forward"]["precision_index"] for op in ("clone", "index")] == [0, 0.5]
    assert (first["verdict"], first["name"]) == ("error", "Aten.index.0.forward") and reason in first["reason"]


def test_calls_pair_by_their_order_without_a_flag(cli, tmp_path):
    pair = chain(tmp_path / "target", FINITE, extra=True), chain(tmp_path / "golden", FINITE)

    assert table(cli, *pair)[1]["Aten.clone.1.forward.output.0"]["Bench Name"] == "Aten.clone.0.forward.output.0"
    assert visualize(cli, *pair).graph()["Aten.clone.1.forward"]["matched_node_link"][-1] == "Aten.clone.0.forward"


def test_mappings_pair_renamed_modules_in_a_table(cli, tmp_path):
    rank = Rank.read(GOOD / "step0/rank0")
    for call in rank.calls:
        call.callee = call.callee.replace("Module.head.", "Module.out.")
    pair = rank.write(tmp_path / "rank0"), GOOD / "step0/rank0"
    name = "Module.{}.Linear.forward.0.output.0"
    files = {
        "-cm": "out.: head.",
        "-lm": "TopLayer:\n  out: head",
        "-dm": f"{name.format('out')}: {name.format('head')}",
    }

    assert table(cli, *pair)[1][name.format("out")]["Note"] == "unmatched"
    for flag, text in files.items():
        (tmp_path / "map.yaml").write_text(text)
        row = table(cli, *pair, flag, "map.yaml")[1][name.format("out")]
        assert (row["Bench Name"], row["Result"]) == (name.format("head"), "pass"), flag


def test_saved_tensors_leave_the_names_of_rows_alone(cli, tmp_path):
    rank = Rank.read(GOOD / "step0/rank0")
    for tensor in rank.tensors:
        tensor.flags |= IS_SAVED
    saved, plain = rank.write(tmp_path / "rank0"), GOOD / "step0/rank0"

    assert list(table(cli, saved, plain)[1]) == list(table(cli, plain, saved)[1])
    assert visualize(cli, saved, plain).graph()["Aten.mm.0.forward"].parameter("output.0")["Result"] == "pass"


def test_a_graph_has_the_recorded_parents_and_links_the_ranks(cli):
    result = visualize(cli, BAD)
    recorded = Rank.read(BAD / "step0/rank1")
    graph = result.graph(rank=1)

    def callee(name):
        return (
            ".".join(name.split(".")[:-2])
            if name.startswith(("Module.", "Aten.", "Distributed.", "Parameter."))
            else ""
        )

    shown = [(callee(name), callee(node["up_node"])) for name, node in graph.items() if callee(name)]
    assert sorted(shown) == sorted(
        (call.callee, recorded.calls[call.parent].callee if call.parent >= 0 else "") for call in recorded.calls
    )
    assert graph["Aten.roll.1.backward"]["up_node"] == "Module.module.attn.Attention.backward.0"
    assert (
        graph["Distributed.allreduce_.0.backward"]["matched_distributed"]["nodes_info"]["0"][1]
        == "Distributed.allreduce_.0.backward"
    )


def test_graphs_of_runs_that_are_split_differently_are_not_merged(cli):
    result = visualize(cli, BAD, GOOD)

    assert "drift diagnose compares such runs" in result.warnings and not result.graph(rank=1)
    assert (
        result.graph()["Module.module.attn.qkv.Linear.backward.0"]["matched_node_link"][-1]
        == "Module.attn.qkv.Linear.backward.0"
    )


def test_a_rank_that_began_to_record_later_is_linked_from_the_end(cli, tmp_path):
    sender, receiver = Rank(0, 2), Rank(1, 2)
    for _ in range(2):
        sender.op("Distributed.send", [sender.tensor(FINITE)], sender.tensor(None), dst={"type": "rank", "value": 1})
    receiver.op("Distributed.recv_", [], receiver.tensor(FINITE), src={"type": "rank", "value": 0})
    for number, rank in enumerate((sender, receiver)):
        rank.write(tmp_path / f"step/rank{number}")

    links = visualize(cli, "step").graph(rank=1)["Distributed.recv_.0.forward"]["matched_distributed"]
    assert links["nodes_info"]["0"][1] == "Distributed.send.1.forward"


def double_gradient(rank, parameter, callee):
    """Doubles every tensor on the way from the backward call of `callee` to the parameter's gradient."""
    entry = next(call for call in rank.calls if call.callee == f"Parameter.{parameter}")
    gradient = next(item for place, item in entry.values if place[2] == "gradient")
    before = {rank.tensors.index(gradient)}
    for index in reversed(range(len(rank.tensors))):
        before.update(rank.tensors[index].sources if index in before else ())
    way = {rank.tensors.index(rank.result_of(callee))}
    for index in sorted(before):
        tensor = rank.tensors[index]
        if index in way or way.intersection(tensor.sources):
            way.add(index)
            tensor.statistics, tensor.sketch = ([2 * x for x in each] for each in (tensor.statistics, tensor.sketch))


def test_a_trail_goes_from_a_gradient_through_its_bucket_to_the_rank_that_spoiled_it(drift, tmp_path):
    for number, start in enumerate(("Distributed.allreduce_", "Aten.embedding_dense_backward")):
        rank = Rank.read(BAD / f"step0/rank{number}")
        double_gradient(rank, "module.embed.weight", start)
        rank.write(tmp_path / f"step0/rank{number}")
    answer = drift.diagnose("-tp", "step0", "-gp", BAD / "step0")
    first, symptom = answer["suspects"][0], "Parameter.module.embed.weight.0.forward"

    hops = Api.of(drift).get("survey/op", file=answer["kept"]["survey_path"], rank=0, op=symptom)["trail"]["hops"]

    assert (first["op"], first["rank"]) == ("Aten.embedding_dense_backward.0.backward", 1)
    assert (hops[-1]["name"], hops[-1]["rank"], hops[-1]["role"]) == (first["op"], 1, "cause")
    assert [(hop["name"], hop["rank"]) for hop in hops if hop["link"] not in ("input", "result")] == [
        ("Distributed.allreduce_.0.backward", 1)
    ]
    assert "sent" in [hop["link"] for hop in hops]


def with_distractions(rank):
    """A mask, a buffer that is viewed before it is filled, and the loss of a pipeline's dry run."""
    mask = rank.op("Aten.masked_fill", [rank.tensor(FINITE), -math.inf], rank.tensor(MASK))
    scores = rank.op("Aten.add", [rank.tensor(FINITE), mask], rank.tensor(MASK))
    rank.op("Aten.view", [rank.op("Aten.empty", [], rank.tensor(NAN, IS_UNSEEN), BACKWARD)], rank.tensor(NAN), BACKWARD)
    rank.op("Aten.view", [rank.tensor(NAN)], rank.tensor(NAN))
    loss = rank.op("Aten.mean", [rank.tensor(NAN)], rank.tensor(NAN))
    rank.head |= {"frames": [["torch/distributed/pipelining/stage.py", 1, "_shape_inference", ""]], "stacks": [[-1, 0]]}
    rank.calls[-1].stack = 0
    rank.op("Aten.view", [loss], rank.tensor(NAN), BACKWARD)
    return rank.op("Aten._softmax", [scores], rank.tensor(FINITE))


def test_masks_and_unwritten_memory_are_no_overflow(cli, tmp_path):
    rank = Rank()
    with_distractions(rank)

    job, found = overflow(cli, tmp_path / "step0", rank)

    assert not found and job["summary"]["remarks"] == ["No NaN or infinity, apart from masks."]
    assert overflow(cli, BAD / "step0")[0]["summary"]["remarks"] == ["No NaN or infinity."]


def test_unwritten_memory_is_no_error_in_a_table(cli, tmp_path):
    for side, garbage in (("target", NAN), ("golden", FINITE)):
        rank = Rank()
        buffer = rank.op("Aten.empty", [], rank.tensor(garbage, IS_UNSEEN), BACKWARD)
        rank.op("Aten.view", [buffer], rank.tensor(garbage), BACKWARD)
        rank.op("Aten.view", [rank.tensor(garbage)], rank.tensor(garbage))
        rank.op("Aten.exp", [buffer], rank.tensor(FINITE))
        rank.write(tmp_path / side)

    rows = table(cli, "target", "golden")[1]

    assert [name for name, row in rows.items() if row["Result"] == "error"] == ["Aten.exp.0.forward.input.0"]


def test_overflow_is_traced_to_the_op_whose_nan_reaches_another_rank(cli, tmp_path):
    ranks = Rank(0, 2), Rank(1, 2)
    for rank, sent in zip(ranks, (FINITE, NAN), strict=True):
        x = with_distractions(rank)
        rank.op("Aten.where", [rank.op("Aten.sqrt", [x], rank.tensor(NAN))], rank.tensor(FINITE))
        gradient = rank.op("Aten.mul", [rank.op("Aten.log", [x], rank.tensor(sent))], rank.tensor(sent))
        total = rank.op("Distributed.allreduce_", [gradient], rank.tensor(None), group=BOTH)
        rank.op("Aten.as_strided", [total], rank.tensor(NAN))

    job, found = overflow(cli, tmp_path / "step0", *ranks)
    with open(job["outputs"][0]) as file:
        (report,) = json.load(file)["rank_1"]

    assert found == [("error", "Aten.log.0.forward", 1)]
    assert report["data_info"]["input.0"]["Max"] == 2 and math.isnan(report["data_info"]["output.0"]["Max"])


def summed(rank):
    total = rank.op("Distributed.allreduce_", [rank.tensor(FINITE)], rank.tensor(None), group={"group": [0]})
    rank.op("Aten.as_strided", [total], rank.tensor([[math.inf, 1.0]]))


def foreign(rank):
    rank.op("Aten.exp", [rank.op("Aten.empty", [], rank.tensor(NAN, IS_UNSEEN))], rank.tensor(NAN))


def given(rank):
    rank.op("Aten.exp", [rank.tensor(NAN)], rank.tensor(NAN))


def masked_throughout(rank):
    rank.op("Aten._softmax", [rank.op("Aten.full", [-math.inf], rank.tensor([[-math.inf] * 2]))], rank.tensor(NAN))


def masked_loss(rank):
    rank.op("Aten.sum", [rank.op("Aten.full", [-math.inf], rank.tensor(MASK))], rank.tensor([[-math.inf]]))
    rank.head["losses"] = [1]


def dropped(rank):
    rank.op("Aten.where", [rank.op("Aten.log", [rank.tensor(FINITE)], rank.tensor(MASK))], rank.tensor(FINITE))


@pytest.mark.parametrize(
    ("build", "verdict", "op", "words"),
    [
        (summed, "error", "Distributed.allreduce_", "its result has Max inf"),
        (foreign, "error", "Aten.empty", "a kernel outside the dispatcher"),
        (given, "error", "Aten.exp", "no recorded call made it"),
        (masked_throughout, "error", "Aten._softmax", "finite or masks"),
        (masked_loss, "error", "Aten.full", "Min -inf"),
        (dropped, "warning", "Aten.log", "reaches no result"),
    ],
)
def test_overflow_blames_where_the_edges_lead(cli, tmp_path, build, verdict, op, words):
    rank = Rank()
    build(rank)

    job, found = overflow(cli, tmp_path / "step0", rank)

    assert found == [(verdict, f"{op}.0.forward", 0)] and words in json.dumps(job["summary"])


@pytest.mark.parametrize("command", ["diagnose", "compare -o out", "compare -da -o out", "graph_visualize -o out"])
def test_a_split_job_gives_what_a_local_one_does(drift, tmp_path, command):
    stand_in_for_slurm(drift, tmp_path / "fake")
    shutil.rmtree(copy(BAD, tmp_path / "twin") / "step1/rank1")
    words = [*command.split(), "-tp", "twin", "-gp", GOOD if command == "diagnose" else BAD]

    local = essence(drift.json(*words, status=None), tmp_path / "out")
    shutil.rmtree(tmp_path / "out", ignore_errors=True)
    split = drift.json(*words, "--executor", "slurm", "--slurm-tasks", 2, status=None)

    assert split["state"] == "done" and split["slurm"]["tasks"] == 2 and essence(split, tmp_path / "out") == local


def test_a_run_on_its_own_counts_the_weights_that_its_ranks_share(cli):
    answer = cli.json("diagnose", "-tp", BAD)
    callees = json.loads((BAD / "step0/rank1/recording.json").read_text())["callees"]
    weights = sum(callee.startswith("Parameter.") for callee in callees)
    assert weights and (answer["verdict"], answer["replicated_tensors"]) == ("match", weights * answer["steps"])


def test_the_loss_of_a_data_parallel_golden_run_is_its_ranks_mean(cli):
    assert cli.diagnose("-tp", GOOD, "-gp", BAD)["outcomes"][0].startswith("Loss: 4.30783 against 4.33479,")


def test_a_noise_run_that_lacks_a_rank_excuses_nothing(cli, tmp_path):
    shutil.copytree(BAD, tmp_path / "noise", ignore=shutil.ignore_patterns("rank1"))
    answer = cli.diagnose("-tp", CHECKED, "-gp", GOOD, "--noise", "noise")
    assert answer["verdict"] == "inconclusive"
    assert "The run of --noise is not complete" in answer["missing"][0]

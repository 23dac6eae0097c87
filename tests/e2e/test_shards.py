"""Tensor mode and diagnose across parallel layouts, on the model of sharded.py."""

import json
import math
import re
from dataclasses import replace

import pytest
import tensor_files
from dumps import forward, tensor
from graphs import arguments, call, saved, visualize, write_ranks, write_tree
from runs import html_report
from sharded import Job, layout_flags, mapped

ROW = "Module.0.decoder.layers.{}.fc2.RowParallelLinear.forward.0"
TASKS = ["tensor", "statistics"]
HEALTHY = {
    "tp2-pp2": Job(tp=2, pp=2),
    "vpp": Job(pp=2, vpp=2),
    "sequence": Job(tp=2, sequence_parallel=True, layers=2),
    "gate-up": Job(tp=2, fused="gate_up", layers=1),
    "qkv": Job(tp=2, fused="qkv", layers=1),
    "grouped-qkv": Job(tp=4, fused="grouped_qkv", layers=1),
    "padding": Job(tp=2, pad_to=4, layers=1),
    "padding-to-equal-shapes": Job(tp=2, pad_to=16, layers=1),
}


def single(job):
    return replace(job, tp=1, pp=1, vpp=1, sequence_parallel=False, dropped=(), faults={})


def times(factor):
    return lambda x: mapped(lambda number: number * factor, x)


def write(cli, target, golden=None):
    golden = golden or single(target)
    target.write(cli.cwd / "target")
    golden.write(cli.cwd / "golden")
    return layout_flags(target, golden)


def diagnose(cli, flags):
    return cli.diagnose("-tp", "target", "-gp", "golden", *flags.split())


def first_suspect(cli, target, golden=None):
    return diagnose(cli, write(cli, target, golden))["suspects"][0]


def rows(cli, flags):
    graph = visualize(cli, "target", "golden", flags).graph()
    return {key: row for node in graph.values() for key, row in (node["input_data"] | node["output_data"]).items()}


def assert_all_agree(cli, flags):
    modules = {key: row for key, row in rows(cli, flags).items() if key.startswith("Module.")}
    assert any(".parameters_grad." in key for key in modules)
    assert {key: row for key, row in modules.items() if not float(row["MaxAbsErr"]) < 1e-4} == {}
    assert {row["Result"] for row in modules.values()} == {"pass"}
    answer = diagnose(cli, flags)
    assert (answer["verdict"], answer["basis"]) == ("match", "tensors")


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_layout_has_the_tensors_of_one_device(cli, name):
    assert_all_agree(cli, write(cli, HEALTHY[name]))


def test_both_runs_may_be_sharded(cli):
    target = Job(tp=4, fused="grouped_qkv", layers=2)
    assert_all_agree(cli, write(cli, target, replace(target, tp=2, pp=2, sequence_parallel=True)))


@pytest.mark.parametrize("level", ["mix", "L0"])
@pytest.mark.parametrize("name", ["tp2-pp2", "vpp", "sequence", "padding"])
def test_the_statistics_of_a_healthy_layout_match(cli, name, level):
    answer = diagnose(cli, write(cli, replace(HEALTHY[name], task="statistics", level=level)))
    assert answer["verdict"] == "match"
    assert answer["compared_calls"] > 0.85 * answer["calls"]


@pytest.mark.parametrize(("task", "level"), [("tensor", "mix"), ("statistics", "mix"), ("statistics", "L0")])
def test_a_dropped_all_reduce_is_named_by_its_own_rank_and_name(cli, task, level):
    suspect = first_suspect(cli, Job(tp=2, pp=2, task=task, level=level, dropped=(3, "forward")))

    assert (suspect["op"], suspect["rank"], suspect["ranks"]) == (ROW.format(1), 2, [2, 3])
    assert suspect["golden_op"] == ROW.format(3)
    assert suspect["source"].endswith(f"rank2({ROW.format(1)})")
    assert "an all-reduce is missing" in suspect["details"][0]
    assert "In the whole model, this module is 0.decoder.layers.3.fc2." in suspect["details"]


def test_the_list_that_a_collective_gathers_is_not_taken_for_slices(cli):
    name, whole = "Distributed.all_gather.0.forward", [1.0, -2.0, 3.0, 5.0]
    for side, size in (("target", 4), ("golden", 2)):
        parts = [whole[at : at + 4 // size] for at in range(0, 4, 4 // size)]
        for rank in range(size):
            folder = cli.cwd / side / f"rank{rank}"
            gathered = [saved(folder, f"{name}.output.0.{at}", part) for at, part in enumerate(parts)]
            op = forward([saved(folder, f"{name}.input.0", parts[rank])], [gathered])
            write_tree(folder, call(name, op), task="tensor")

    found = rows(cli, "--rank_size 4 2 --tp 4 2 --pp 1 1")

    assert found[f"{name}.input.0"]["MaxAbsErr"] == "0.0"
    assert all("warning: [relation-unknown]" in found[f"{name}.output.0.{at}"]["Err_message"] for at in range(2))


def test_partial_sums_that_nothing_reduces_are_no_excuse_in_the_graph(cli):
    found = rows(cli, write(cli, Job(tp=2, layers=2, dropped=(1, "forward"))))

    assert float(found[ROW.format(0) + ".output.0"]["Cosine"]) > 0.9999
    assert float(found[ROW.format(1) + ".output.0"]["Cosine"]) < 0.95
    assert float(found["Torch.matmul.3.forward.output.0"]["Cosine"]) > 0.9999


@pytest.mark.parametrize("task", TASKS)
def test_a_dropped_all_reduce_of_the_backward_pass(cli, task):
    suspect = first_suspect(cli, Job(tp=2, pp=2, task=task, dropped=(1, "backward")))
    assert (suspect["op"], suspect["rank"]) == ("Module.0.decoder.layers.1.fc1.ColumnParallelLinear.backward.0", 0)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("site", "op"),
    [
        ("activation", "Functional.silu.0.forward"),
        ("norm", "Torch.tanh.0.forward"),
        ("weight", "Torch.matmul.0.forward"),
        ("reduce", "Distributed.all_reduce.0.forward"),
        ("gradient", "Module.0.decoder.layers.0.fc1.ColumnParallelLinear.parameters_grad.0"),
    ],
)
def test_a_fault_on_one_rank_is_laid_at_its_door(cli, task, site, op):
    job = Job(tp=2, pp=2, layers=2, fused="gate_up", task=task, faults={(site, 1, 3): times(3)})
    suspect = first_suspect(cli, job)

    if (site, task) == ("reduce", "statistics"):  # The product is known only by the result of its reduction.
        assert suspect["module"] == "0.decoder.layers.0.fc2"
    else:
        assert suspect["op"] == op
    assert suspect["ranks"] == [3]


def test_a_reduction_of_mindspores_mint_is_one_too(cli):
    flags = write(cli, Job(tp=2, layers=1, task="statistics", faults={("reduce", 0, 1): times(2)}))
    plain = diagnose(cli, flags)
    for path in (cli.cwd / "target").rglob("*.json"):
        path.write_text(path.read_text().replace("Distributed.", "MintDistributed."))

    assert "result of their reduction" in " ".join(plain["suspects"][0]["details"])
    assert diagnose(cli, flags)["suspects"] == plain["suspects"]


def test_a_reduction_does_not_answer_for_what_it_was_given(cli):
    assert first_suspect(cli, Job(tp=2, layers=1, faults={("sent", 0, 1): times(2)}))["op"] == ROW.format(0)


def test_a_wrong_term_of_a_sum_is_told_from_the_others(cli):
    suspect = first_suspect(cli, Job(tp=4, layers=1, faults={("term", 0, 2): times(2)}))
    assert (suspect["op"], suspect["ranks"]) == ("Torch.matmul.1.forward", [2])


@pytest.mark.parametrize("task", TASKS)
def test_a_nan_on_another_rank_than_the_head(cli, task):
    suspect = first_suspect(cli, Job(tp=2, layers=1, task=task, faults={("activation", 0, 1): times(math.nan)}))
    assert (suspect["op"], suspect["kind"], suspect["ranks"]) == ("Functional.silu.0.forward", "nonfinite", [1])


def test_a_later_chunk_of_a_later_replica(cli):
    job = Job(pp=2, vpp=2, dp=2, task="statistics", faults={("activation", 3, 3): times(2)})
    suspect = first_suspect(cli, job)
    assert (suspect["op"], suspect["module"], suspect["ranks"]) == (
        "Functional.silu.1.forward",
        "1.decoder.layers.0",
        [3],
    )


def test_elements_show_a_copy_whose_statistics_are_right(cli):
    suspect = first_suspect(cli, Job(tp=2, layers=1, faults={("norm", 0, 1): lambda x: x[::-1]}))
    assert (suspect["op"], suspect["ranks"]) == ("Torch.tanh.0.forward", [1])


def write_outputs(cli, side, op, *ranks, **fields):
    """Each rank makes one call, whose output is the given numbers."""
    calls = []
    for rank, numbers in enumerate(ranks):
        path = cli.cwd / side / f"rank{rank}/dump_tensor_data/{op}.output.0.pt"
        path.parent.mkdir(parents=True)
        path.write_bytes(tensor_files.pt(numbers))
        leaf = tensor(math.hypot(*numbers), shape=[len(numbers)], data_name=path.name, **fields)
        calls.append([call("Module.net.Net.forward.0", None, call(op, forward([], [leaf])))])
    write_ranks(cli.cwd / side, calls, task="tensor")


@pytest.mark.parametrize(
    ("op", "ranks", "cosine", "message"),
    [
        ("Torch.max.0.forward", ([1, 9, 1, 9], [8, 1, 7, 1]), "unsupported", "relation-unknown"),
        ("Torch.max.0.forward", ([1, 2, 3], [4, 5, 6]), "unsupported", "relation-unknown"),
        ("Module.net.a.A.forward.0", ([1, 2, 3], [4, 5, 6]), "shape unmatched", "shape"),
        ("Module.net.a.A.forward.0", ([1, 2, 3], [4]), "1.0", "[]"),
    ],
)
def test_a_row_says_when_its_shards_fit_no_relation(cli, op, ranks, cosine, message):
    write_outputs(cli, "target", op, *ranks)
    write_outputs(cli, "golden", op, [1, 2, 3, 4])

    row = rows(cli, "--rank_size 2 1 --tp 2 1 --pp 1 1")[f"{op}.output.0"]
    assert row["Cosine"] == cosine
    assert message in row["Err_message"]


def test_a_dtensor_that_says_it_is_partial_is_added_up(cli):
    op = "Module.net.a.A.forward.0"
    write_outputs(cli, "target", op, [1, 0, 5], [0, 2, -2], placements=[{"Partial": {"reduce_op": "sum"}}])
    write_outputs(cli, "golden", op, [1, 2, 3])
    assert rows(cli, "--rank_size 2 1 --tp 2 1 --pp 1 1")[f"{op}.output.0"]["Cosine"] == "1.0"


def test_equal_statistics_do_not_make_one_golden_rank_stand_for_another(cli):
    op = "Module.net.a.A.forward.0"
    for side in ("target", "golden"):
        write_outputs(cli, side, op, [1, 0, 0], [0, 0, 1])
    assert rows(cli, "--rank_size 2 2 --tp 2 2 --pp 1 1")[f"{op}.output.0"]["Cosine"] == "1.0"


def test_what_each_rank_selects_in_its_own_slice_is_no_fault(cli):
    def rank(width, largest, index):
        logits = tensor(math.sqrt(width), shape=(4, width))
        results = [
            tensor(largest, shape=(4,)),
            tensor(None, shape=(4,), dtype="torch.int64", Max=index, Min=0, Mean=None),
        ]
        loss = forward([logits], [tensor(5.0, shape=(4,))])
        return [call("Module.loss.Loss.forward.0", loss, call("Torch.max.0.forward", forward([logits], results)))]

    write_ranks(cli.cwd / "target", [rank(50, 1.99, 41), rank(50, 1.98, 47)])
    write_ranks(cli.cwd / "golden", [rank(100, 2.0, 97)])

    answer = diagnose(cli, "--rank_size 2 1 --tp 2 1 --pp 1 1")
    assert (answer["verdict"], answer["missing"]) == ("match", [])
    assert [note for note in answer["notes"] if not note.startswith("2 tensors are not compared")] == []


def test_a_bad_shard_file_is_named(cli):
    flags, key = write(cli, Job(tp=2, layers=1)), ROW.format(0) + ".input.0"
    (cli.cwd / f"target/step0/rank1/dump_tensor_data/{key}.pt").write_bytes(tensor_files.pt([1.0]))

    assert "[unreadable]" in rows(cli, flags)[key]["Err_message"]
    answer = diagnose(cli, flags)
    assert answer["verdict"] == "inconclusive" and f"{key}.pt" in answer["missing"][0]
    assert f"rank1/dump_tensor_data/{key}.pt: holds the shape [1], but" in answer["messages"][0]["text"]


@pytest.mark.parametrize("damaged", ["target/step0/rank0", "target/step0/rank1", "golden/step0/rank0"])
def test_a_damaged_stack_file_is_named_once_for_a_suspect_that_needs_it(cli, damaged):
    rank = int(damaged[-1])
    flags = write(cli, Job(tp=2, layers=1, faults={("activation", 0, rank): times(1.5)}))
    (cli.cwd / damaged / "stack.json").write_text('{"0": [')

    suspect = diagnose(cli, flags)["suspects"][0]

    assert (suspect["rank"], bool(suspect["source"])) == (rank, damaged.startswith("golden"))
    assert sum(f"{damaged}/stack.json: line 1, column 8" in detail for detail in suspect["details"]) == 1


def test_layers_without_a_counterpart_are_never_a_match(cli):
    flags = write(cli, Job(tp=2, task="statistics"))
    for path in (cli.cwd / "target").glob("*/*/dump.json"):
        dump = json.loads(path.read_text())
        dump["data"] = {name: op for name, op in dump["data"].items() if ".fc2." not in name}
        path.write_text(json.dumps(dump))

    (missing,) = diagnose(cli, flags)["missing"]
    assert "8 of the golden run's" in missing and ROW.format(0) in missing


@pytest.mark.parametrize(("job", "rank", "words"), [({"tp": 2}, 1, "no values"), ({"pp": 2}, 0, "backward call only")])
def test_one_rank_of_a_merge_that_lacks_values_or_calls_is_no_match(cli, job, rank, words):
    flags = write(cli, Job(**job, layers=8, task="statistics"))
    path = cli.cwd / f"target/step0/rank{rank}/dump.json"
    dump = json.loads(path.read_text())
    if "tp" in job:
        dump = json.loads(re.sub(r'"(Max|Min|Mean|Norm)": [^,}]*', r'"\1": null', json.dumps(dump)))
    else:
        dump["data"] = {name: op for name, op in dump["data"].items() if not re.search(r"layers\.0\..*backward", name)}
    path.write_text(json.dumps(dump))

    answer = diagnose(cli, flags)
    assert words in " ".join(answer["missing"]), answer["suspects"]


def test_a_merged_graph_points_to_diagnose_with_its_layouts(cli):
    flags = write(cli, Job(tp=2, layers=1, task="statistics"))
    pointer = cli(*arguments("target", "golden", flags)).stdout.split("from rounding: drift ")[1]
    assert cli(*pointer.split()).stdout.startswith("match")


def test_a_forgotten_flag_is_pointed_out(cli):
    write(cli, Job(pp=2, vpp=2, task="statistics"))
    assert "Check --tp, --pp and --vpp" in json.dumps(diagnose(cli, "--rank_size 2 1 --tp 1 1 --pp 2 1"))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--rank_size 4 1 --tp 2 1 --pp 2 1", "--rank_size"),
        ("--tp 2 1", "--tp needs --rank_size"),
    ],
)
def test_flags_that_do_not_fit_are_refused(cli, flags, expected):
    write(cli, Job(tp=2, layers=1, task="statistics"))
    assert expected in diagnose(cli, flags)["error"]


def test_a_damaged_rank_is_named(cli):
    flags = write(cli, Job(tp=2, pp=2, layers=2, task="statistics"))
    path = cli.cwd / "target/step0/rank3/dump.json"
    path.write_text(path.read_text()[:-200])
    assert "rank3/dump.json" in diagnose(cli, flags)["error"]


def test_a_healthy_run_in_the_golden_layout_raises_the_floor(cli):
    def unsteady(job):
        return replace(job, faults={("activation", 0, rank): times(1.001) for rank in range(job.tp)})

    job = Job(tp=2, layers=1, task="statistics")
    flags = write(cli, unsteady(job))
    unsteady(single(job)).write(cli.cwd / "healthy")

    assert diagnose(cli, flags)["verdict"] == "diverged"
    assert diagnose(cli, f"{flags} --noise healthy")["verdict"] == "match"


def test_the_html_report_has_every_rank(cli):
    flags = write(cli, Job(tp=2, pp=2, layers=2, task="statistics", faults={("activation", 1, 3): times(3)}))
    data, _ = html_report(cli, "-tp", "target", "-gp", "golden", *flags.split())
    assert len(data["units"]) == 4

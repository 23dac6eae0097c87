"""compare -da and overflow_check: which op on which rank is blamed."""

import json
from pathlib import Path

import pytest
from dumps import forward, frame, group, mindspore_tensor, scalar, tensor, write_rank

INF, NAN = float("inf"), float("nan")
GOOD, FAR, BROKEN = tensor(), tensor(9.0), tensor(NAN, Max=NAN, Min=NAN)
MASK = tensor(INF, Min=-INF)


def compute(output=GOOD, source=GOOD):
    return forward([source], [output])


def padding(count):
    return {f"Torch.relu.{number}.forward": compute() for number in range(count)}


def p2p(op, peer, value, package="torch"):
    return {"class_type": f"{package}.distributed.P2POp", "tensor": value, "op": op, "peer": peer, "tag": 0}


def transfer(way, sender, receiver, value):
    """The sender's op and the receiver's, each as a dump of its own."""
    if way == "send":
        return (
            {"Distributed.send.0.forward": forward([value], [value], kwargs={"dst": scalar(receiver)})},
            {"Distributed.recv.0.forward": forward([None], [value], kwargs={"src": scalar(sender)})},
        )
    if way == "broadcast":
        return tuple(
            {"Distributed.broadcast.0.forward": forward([before, scalar(sender)], [value])} for before in (value, GOOD)
        )
    name, package = "Distributed.batch_isend_irecv.0.forward", "torch" if way == "batch" else "mindspore.mint"
    return tuple(
        {name: forward([[p2p(op, peer, before, package)]], [[p2p(op, peer, value, package)]])}
        for op, peer, before in (("isend", receiver, value), ("irecv", sender, GOOD))
    )


def pipeline(way, sender, value):
    """Two ranks. The sender is a call ahead, makes `value` late in its segment, and passes it on."""
    sent, received = transfer(way, sender, 1 - sender, value)
    alone = {"Distributed.all_reduce.0.forward": forward([GOOD], [GOOD], kwargs={"group": group([sender])})}
    ranks = [alone | padding(7) | {"Torch.mm.0.forward": compute(value)} | sent, received]
    return ranks[::-1] if sender else ranks


def write_step(folder, ranks, name="rank{}", **options):
    for rank, ops in enumerate(ranks):
        write_rank(folder / name.format(rank), ops, **options)
    return folder


class Answer:
    def __init__(self, job):
        self.files = {Path(path).name.rpartition("_")[0]: json.loads(Path(path).read_text()) for path in job["outputs"]}
        self.report = self.files.get("diff_analyze") or self.files.get("anomaly_analyze") or {}
        self.blamed = {rank: entries[0]["op_name"] for rank, entries in self.report.items()}
        self.remarks = " ".join(job["summary"]["remarks"])
        self.error = job["error"]


@pytest.fixture
def first_diff(module_drift, tmp_path):
    def run(target, golden, *flags, **options):
        folders = [write_step(tmp_path / name, ranks, **options) for name, ranks in (("t", target), ("g", golden))]
        words = ["compare", "-tp", folders[0], "-gp", folders[1], "-o", tmp_path / "out", "-da", *flags]
        return Answer(module_drift.json(*words))

    return run


@pytest.fixture
def overflow(module_drift, tmp_path):
    def run(ranks, status=0, **options):
        step = write_step(tmp_path / "step0", ranks, **options)
        return Answer(module_drift.json("overflow_check", "-i", step, "-o", tmp_path / "out", status=status))

    return run


def test_an_output_that_turns_nan_differs(first_diff):
    answer = first_diff(
        [padding(1) | {"Torch.log.0.forward": compute(BROKEN)}], [padding(1) | {"Torch.log.0.forward": compute()}]
    )

    assert answer.blamed == {"rank_0": "Torch.log.0.forward"}
    assert [op["is_same"] for op in answer.files["compare_result_rank0"].values()] == [True, False]


def test_first_diff_honours_fuzzy_matching_and_mappings(first_diff, tmp_path):
    target = [{"Torch.mm.3.forward": compute(FAR)}]
    (tmp_path / "map.yaml").write_text("mm: matmul")

    assert first_diff(target, [{"Torch.mm.0.forward": compute()}]).blamed == {}
    assert first_diff(target, [{"Torch.mm.0.forward": compute()}], "-fm").blamed
    assert first_diff(target, [{"Torch.matmul.3.forward": compute()}], "-cm", tmp_path / "map.yaml").blamed


def test_first_diff_reads_mindspore_dumps_in_proc_folders(first_diff):
    target, golden = ([{"Mint.add.0.forward": forward([], [mindspore_tensor(norm)])}] for norm in (9.0, 1.0))

    answer = first_diff(target, golden, name="proc77{}", framework="mindspore")

    assert answer.blamed == {"rank_0": "Mint.add.0.forward"} and "compare_result_proc770" in answer.files


def test_the_goldens_peer_comes_from_the_matched_row(first_diff):
    name = "Distributed.batch_isend_irecv.0.forward"
    target, golden = ({name: forward([[p2p("isend", peer, GOOD)]])} for peer in (1, 2))

    (item,) = first_diff([target], [padding(1) | golden]).files["compare_result_rank0"][name]["op_items"]

    assert (item["NPU P2POp peer"], item["Bench P2POp peer"], item["Bench P2POp op"]) == (1, 2, "isend")


def test_earlier_results_in_the_output_folder_play_no_part(first_diff):
    assert first_diff([{"Torch.mm.0.forward": compute(FAR)}], [{"Torch.mm.0.forward": compute()}]).blamed

    answer = first_diff([padding(1)], [padding(1)])

    assert list(answer.files) == ["compare_result_rank0"] and "No op differs" in answer.remarks


def test_garbage_and_random_seeds_do_not_count(first_diff):
    def ops(value):
        ignored = {f"{api}.0.forward": compute(value) for api in ("Torch.empty_like", "Tensor.__setitem__")}
        attention = {
            f"NPU.npu_fusion_attention{end}.0.forward": forward([], [GOOD] * 4 + [value] * 2) for end in ("", "_grad")
        }
        return [ignored | attention]

    assert first_diff(ops(FAR), ops(GOOD)).blamed == {"rank_0": "NPU.npu_fusion_attention_grad.0.forward"}


@pytest.mark.parametrize("sender", [0, 1])
@pytest.mark.parametrize("way", ["send", "broadcast", "batch", "mindspore-batch"])
def test_the_sender_is_blamed_before_its_receiver(first_diff, overflow, way, sender):
    culprit = {f"rank_{sender}": "Torch.mm.0.forward"}

    assert first_diff(pipeline(way, sender, FAR), pipeline(way, sender, GOOD)).blamed == culprit
    assert overflow(pipeline(way, sender, BROKEN)).blamed == culprit


def test_a_collective_meets_only_calls_of_its_own_api(first_diff):
    def ranks(value):
        gather = {"Distributed.all_gather.0.forward": forward([GOOD], [value])}
        other = {"Distributed.all_gather_into_tensor.0.forward": compute()}
        return [gather, other | padding(3) | {"Torch.mm.0.forward": compute(value)} | gather]

    assert first_diff(ranks(FAR), ranks(GOOD)).blamed == {"rank_1": "Torch.mm.0.forward"}


def test_of_tying_ranks_first_diff_names_all_and_overflow_check_the_lowest(first_diff, overflow):
    def ranks(value):
        def ops(made):
            calls = [{f"Distributed.all_reduce.{n}.forward": forward([v], [v])} for n, v in enumerate((GOOD, made))]
            return calls[0] | {"Torch.mm.0.forward": compute(made)} | calls[1]

        return [ops(GOOD), ops(value), ops(value)]

    assert list(first_diff(ranks(FAR), ranks(GOOD)).blamed) == ["rank_1", "rank_2"]
    assert list(overflow(ranks(BROKEN)).blamed) == ["rank_1"]


def test_overflow_check_looks_at_ranks_that_the_first_never_talks_to(overflow):
    sent, received = transfer("send", 1, 2, BROKEN)
    alone = {"Distributed.all_reduce.0.forward": forward([GOOD], [GOOD], kwargs={"group": group([1])})}

    answer = overflow([padding(2), alone | {"Torch.mm.0.forward": compute(BROKEN)} | sent, received])

    assert answer.blamed == {"rank_1": "Torch.mm.0.forward"}


def test_a_source_that_was_not_dumped_is_said_so(overflow):
    answer = overflow([padding(1) | {"Torch.mm.0.forward": compute(BROKEN, BROKEN)}])

    assert answer.files == {} and "was not dumped" in answer.remarks and "Torch.mm.0.forward" in answer.remarks


def test_a_nan_inside_a_list_is_seen_among_outputs_and_inputs(overflow):
    cat = {"Torch.cat.0.forward": forward([[GOOD, BROKEN]], [BROKEN])}

    assert overflow([cat]).blamed == {}
    assert overflow([{"Torch.split.0.forward": forward([GOOD], [[GOOD, BROKEN]])} | cat]).blamed == {
        "rank_0": "Torch.split.0.forward"
    }


def test_a_bad_op_is_kept_until_a_later_call_sends_its_result(overflow):
    calls = [{f"Distributed.all_reduce.{n}.forward": forward([v], [v])} for n, v in enumerate((GOOD, GOOD, BROKEN))]

    answer = overflow([calls[0] | {"Torch.div.0.forward": compute(BROKEN)} | calls[1] | calls[2]])

    assert answer.blamed == {"rank_0": "Torch.div.0.forward"}


def test_a_mask_is_reported_as_one_and_what_is_worse_is_named(overflow):
    answer = overflow([{"Torch.where.0.forward": compute(MASK), "Torch.softmax.0.forward": compute(BROKEN, MASK)}])

    assert answer.blamed == {"rank_0": "Torch.where.0.forward"}
    assert "a Min of -inf" in answer.remarks and "Torch.softmax.0.forward" in answer.remarks


def test_a_mindspore_dump_needs_no_stack_or_construct_file(overflow):
    ops = {"Mint.log.0.forward": forward([mindspore_tensor()], [mindspore_tensor(Max=INF)])}

    (entry,) = overflow([ops], framework="mindspore").report["rank_0"]

    assert (entry["construct_info"], entry["stack_info"]) == (["Mint.log.0.forward"], {})
    assert entry["data_info"]["output"][0]["Max"] == INF


def test_a_flat_stack_file_gives_the_source_line(overflow, tmp_path):
    frames = [frame(12, "y = x.log()")]
    folder = write_rank(tmp_path / "step0" / "rank0", {})
    (folder / "stack.json").write_text(json.dumps({"Torch.log.0.forward": frames}))

    answer = overflow([{"Torch.log.0.forward": compute(BROKEN)}])

    assert answer.report["rank_0"][0]["stack_info"] == frames and "train.py:12: y = x.log()" in answer.remarks


def test_a_damaged_stack_file_costs_the_check_a_source_line_and_compare_a_rank(module_drift, tmp_path):
    step = write_step(tmp_path / "step0", [{"Torch.log.0.forward": compute(BROKEN)}] * 2)
    (step / "rank0" / "stack.json").write_text('{"0": [')

    check = module_drift.json("overflow_check", "-i", step, "-o", tmp_path / "out")
    comparison = module_drift.json("compare", "-tp", step, "-gp", step, "-o", tmp_path / "out", status=1)

    assert Answer(check).report["rank_0"][0]["stack_info"] == {}
    assert [Path(path).name.split("_")[2] for path in comparison["outputs"]] == ["rank1"]
    assert all("rank0/stack.json: line 1, column 8" in job["messages"][0]["text"] for job in (check, comparison))


def test_a_damaged_rank_fails_the_check_but_the_others_are_searched(overflow, tmp_path):
    (write_rank(tmp_path / "step0" / "rank1", {}) / "dump.json").write_text('{"data": {"Torch')

    answer = overflow([{"Torch.log.0.forward": compute(BROKEN)}], status=1)

    assert answer.blamed == {"rank_0": "Torch.log.0.forward"} and "1 of 2 ranks could not be read" in answer.error


def test_overflow_check_says_what_to_give_in_place_of_a_file(module_drift, tmp_path):
    file = write_rank(tmp_path / "rank0", {}) / "dump.json"

    assert "give the folder of a step" in module_drift("overflow_check", "-i", file, status=1).stderr

"""graph_visualize: the links between the communication calls of different ranks."""

import pytest
from dumps import forward, group, mindspore_tensor, scalar, tensor
from graphs import call, visualize, write_ranks

BATCH = "Distributed.batch_isend_irecv.{}.forward"


def links(result, rank, name):
    return result.graph(rank)[name]["matched_distributed"]


@pytest.mark.parametrize(
    ("framework", "class_type"),
    [("pytorch", "torch.distributed.P2POp"), ("mindspore", "mindspore.mint.distributed.P2POp")],
)
def test_batches_link_by_peer_and_count(drift, tmp_path, framework, class_type):
    def batch(number, *exchanges):
        common = {"class_type": class_type, "tensor": tensor(), "tag": 0, "group_id": "7"}
        ops = [common | {"op": op, "peer": peer} for op, peer in exchanges]
        return call(BATCH.format(number), forward([ops], [ops]))

    ranks = [
        [batch(0, ("isend", 1)), batch(1, ("isend", 1)), batch(2, ("isend", 1))],
        [batch(0, ("irecv", 0)), batch(1, ("isend", 2), ("irecv", 0))],
        [batch(4, ("irecv", 1))],
    ]
    result = visualize(drift, write_ranks(tmp_path / "run", ranks, framework=framework))

    assert links(result, 0, BATCH.format(1)) == {
        "communications_type": "send",
        "nodes_info": {"1": ["Nan", BATCH.format(1)]},
    }
    assert links(result, 1, BATCH.format(1)) == {
        "communications_type": "send_receive",
        "nodes_info": {"2": ["Nan", BATCH.format(4)], "0": ["Nan", BATCH.format(1)]},
    }
    assert links(result, 2, BATCH.format(4))["communications_type"] == "receive"
    assert links(result, 0, BATCH.format(2)) == {}


def test_mindspore_collectives_are_linked(drift, tmp_path):
    name = "Distributed.all_reduce.0.forward"
    op = forward([mindspore_tensor()], kwargs={"group": group([0, 1]) | {"type": "mindspore.ProcessGroup"}})

    result = visualize(drift, write_ranks(tmp_path / "run", [[call(name, op)]] * 2, framework="mindspore"))

    assert links(result, 0, name) == {"communications_type": "send_receive", "nodes_info": {"1": ["Nan", name]}}


def test_a_root_links_to_all_and_shows_their_verdicts(drift, tmp_path):
    name = "Distributed.broadcast.0.forward"

    def rank(dtype="torch.float32"):
        return [call(name, forward([tensor(dtype=dtype), scalar(1)], kwargs={"group": group([0, 1, 2, 3])}))]

    target = write_ranks(tmp_path / "target", [rank(), rank(), rank("torch.float16")])
    result = visualize(drift, target, write_ranks(tmp_path / "golden", [rank()] * 3))

    assert links(result, 1, name) == {"communications_type": "send", "nodes_info": {"0": ["0", name], "2": ["1", name]}}
    assert links(result, 2, name) == {"communications_type": "receive", "nodes_info": {"1": ["0", name]}}


def test_a_root_that_gathers_receives_and_a_rank_may_send_to_itself(drift, tmp_path):
    gather, send, recv = (f"Distributed.{api}.0.forward" for api in ("gather", "isend", "irecv"))
    gathers = call(gather, forward([tensor()], kwargs={"dst": scalar(0), "group": group([0, 1])}))
    to_itself = [
        call(send, forward([tensor()], kwargs={"dst": scalar(1)})),
        call(recv, forward([tensor()], kwargs={"src": scalar(1)})),
    ]

    result = visualize(drift, write_ranks(tmp_path / "run", [[gathers], [*to_itself, gathers]]))

    assert links(result, 0, gather) == {"communications_type": "receive", "nodes_info": {"1": ["Nan", gather]}}
    assert links(result, 1, gather) == {"communications_type": "send", "nodes_info": {"0": ["Nan", gather]}}
    assert links(result, 1, send) == {"communications_type": "send", "nodes_info": {"1": ["Nan", recv]}}


def test_thousands_of_held_rows_keep_their_own_links(drift, tmp_path):
    names = [f"Distributed.all_reduce.{number}.forward" for number in range(5000)]
    calls = [call(name, forward([tensor()], kwargs={"group": group([0, 1])})) for name in names]

    graph = visualize(drift, write_ranks(tmp_path / "run", [calls] * 2)).graph(1)

    assert [graph[name]["matched_distributed"]["nodes_info"]["0"][1] for name in names] == names


def test_calls_without_a_partner_have_no_link(drift, tmp_path):
    def named(api, *inputs, **kwargs):
        return call(f"Distributed.{api}.0.forward", forward([tensor(), *inputs], kwargs=kwargs))

    both = [named("broadcast", scalar(5), group=group([0, 1, 5])), named("all_gather", group=scalar("world"))]
    first = [named("send", dst=scalar(1)), named("recv", src=scalar(9)), named("all_reduce", group=group([0, 1]))]
    second = [named("irecv", src=scalar(0)), named("all_reduce", group=group([0, 1], "other"))]

    result = visualize(drift, write_ranks(tmp_path / "run", [first + both, second + both]))

    assert [row["matched_distributed"] for row in result.rows if row["is_distributed"]] == [{}] * 9

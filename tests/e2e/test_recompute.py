"""Activation checkpointing, which calls a module again during the backward pass."""

import pytest
from dumps import backward, frame, tensor
from graphs import call, passing, visualize, write_tree

TOP, BLOCK, LINEAR = "Module.net.Net", "Module.net.block.Block", "Module.net.block.fc.Linear"
CHECKPOINT = [frame(file="/lib/torch/utils/checkpoint.py", function="recompute_fn")]
REENTRANT = [frame(function="backward"), frame(file="/lib/torch/autograd/function.py", function="apply")]


def write_step(folder, frames=None):
    """With frames, fc is called again from there, and the dumper knows of no parent for that call."""
    gradients = backward([tensor()], [tensor()])
    fc = call(f"{LINEAR}.forward.0", passing(1.0, 2.0))
    calls = [call(f"{TOP}.forward.0", passing(1.0, 2.0), call(f"{BLOCK}.forward.0", passing(1.0, 2.0), fc))]
    inner = [] if frames else [call(f"{LINEAR}.backward.0", gradients)]
    if frames:
        calls += [call(f"{LINEAR}.forward.1", passing(1.0, 2.0)), call(f"{LINEAR}.backward.1", gradients)]
    calls += [call(f"{TOP}.backward.0", gradients, call(f"{BLOCK}.backward.0", gradients, *inner))]
    return write_tree(folder, *calls, stacks={f"{LINEAR}.forward.1": frames} if frames else None)


@pytest.mark.parametrize(
    ("frames", "parent"),
    [(CHECKPOINT, f"{BLOCK}.backward.0"), (REENTRANT, f"{BLOCK}.backward.0"), ([frame()], "DefaultModel")],
)
def test_a_graph_has_the_second_call_within_the_backward_call_that_asked_for_it(cli, tmp_path, frames, parent):
    graph = visualize(cli, write_step(tmp_path / "run", frames)).graph()
    assert [graph[f"{LINEAR}.{call}"]["up_node"] for call in ("forward.1", "backward.1")] == [parent] * 2
    assert graph[f"{LINEAR}.forward.0"]["up_node"] == f"{BLOCK}.forward.0"


def write_checkpointed(folder, repeated_norm):
    """The loss's backward call comes before fc is called again, if it is."""
    gradients = backward([tensor()], [tensor()])
    calls = [call(f"{LINEAR}.forward.0", passing(1.0, 2.0)), call("Module.loss.Loss.forward.0", passing(2.0, 3.0))]
    calls += [call("Module.loss.Loss.backward.0", gradients)]
    calls += [call(f"{LINEAR}.forward.1", passing(1.0, repeated_norm))] if repeated_norm else []
    return write_tree(folder, *calls, call(f"{LINEAR}.backward.0", gradients), level="L0")


@pytest.mark.parametrize(("norm", "suspects"), [(2.0, []), (2.5, [f"{LINEAR}.forward.1"])])
def test_diagnose_holds_the_second_call_to_the_one_that_it_repeats(cli, tmp_path, norm, suspects):
    pair = write_checkpointed(tmp_path / "target", norm), write_checkpointed(tmp_path / "golden", None)
    answer = cli.diagnose("-tp", pair[0], "-gp", pair[1])
    assert [suspect["op"] for suspect in answer["suspects"]] == suspects
    assert answer["compared_calls"] == answer["calls"] == 5

"""What has no effect is no fault: memory that nothing reads, masked rows and a pipeline's dry run."""

import pytest
from dumps import forward, frame, scalar, tensor
from runs import Run, integers, poisoned, scaled
from training import diagnose, first_suspect

BADDBMM = "Torch.baddbmm.0.forward"


def overflows(cli, run):
    """Whether overflow_check names a call."""
    step = run.write(cli.cwd / "lone") / "step0"
    return "forward" in cli("overflow_check", "-i", step, "-o", "out", status=None).stdout


def with_buffer(beta, spoil):
    run = Run()
    run.call("Torch.baddbmm", spoil(run.value("buffer")), run.value("q"), run.value("k"))
    run.ops[BADDBMM]["input_kwargs"]["beta"] = scalar(beta)
    run.tape.clear()
    return run.train(1)


def test_a_buffer_that_is_multiplied_by_zero_is_not_read(cli):
    assert diagnose(cli, with_buffer(0.0, poisoned), with_buffer(0.0, dict))["verdict"] == "match"
    assert cli.diagnose("-tp", "target")["verdict"] == "match"
    assert not overflows(cli, with_buffer(0.0, poisoned))


def test_a_buffer_that_is_added_is_read(cli):
    assert first_suspect(diagnose(cli, with_buffer(1.0, poisoned), with_buffer(1.0, dict))) == (BADDBMM, 0, 0)
    assert first_suspect(cli.diagnose("-tp", "target")) == (BADDBMM, 0, 0)


ATTENTION = "Functional.scaled_dot_product_attention.0.forward"


def attending(rows, loss=1.0, *, has_mask=True):
    """Attention whose result is that many times as large, and a loss that is."""
    run = Run(faults={ATTENTION: lambda leaf: scaled(leaf, rows), "Functional.cross_entropy.0.forward": loss})
    mask = [tensor(None, dtype="torch.bool", Max=True, Min=False, Mean=None)] if has_mask else []
    x = run.call("Functional.embedding", integers())
    x = run.call("Functional.scaled_dot_product_attention", x, x, x, *mask)
    run.call("Functional.cross_entropy", run.linear("out", x), shape=())
    run.backpropagate()
    return run


def test_masked_rows_may_differ_if_the_outcomes_agree(cli):
    answer = diagnose(cli, attending(1.2), attending(1))
    assert answer["verdict"] == "match" and "rows that nothing uses" in str(answer["notes"])


@pytest.mark.parametrize(("loss", "has_mask"), [(1.1, True), (1, False)])
def test_rows_that_reach_the_loss_or_have_no_mask_may_not(cli, loss, has_mask):
    answer = diagnose(cli, attending(1.2, loss, has_mask=has_mask), attending(1, has_mask=has_mask))
    assert first_suspect(answer) == (ATTENTION, 0, 0)


def with_dry_run(function):
    """A stage that first runs on whatever its buffer holds, called from that function of PyTorch's."""
    run = Run()
    run.add("Distributed.recv.0.forward", forward([tensor(dtype="torch.uint8")], kwargs={"src": scalar(0)}))
    run.add("Torch.relu.0.forward", forward([poisoned(run.value("x"))], [poisoned(run.value("y"))]))
    run.stacks["Torch.relu.0.forward"] = [frame(file="/lib/torch/distributed/pipelining/stage.py", function=function)]
    return run.train(1)


def test_a_pipelines_shape_inference_is_left_out(cli):
    assert not overflows(cli, with_dry_run("_shape_inference"))
    assert cli.diagnose("-tp", "lone")["verdict"] == "match"


def test_a_pipelines_real_pass_is_not(cli):
    assert overflows(cli, with_dry_run("forward_one_chunk"))
    assert first_suspect(cli.diagnose("-tp", "lone")) == ("Torch.relu.0.forward", 0, 0)

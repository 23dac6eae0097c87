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


def test_they_may_pass_through_a_call_without_a_backward_pass(cli):
    def make(rows):
        run = Run(faults={ATTENTION: lambda leaf: scaled(leaf, rows)})
        x = run.call("Functional.embedding", integers())
        mask = tensor(None, dtype="torch.bool", Max=True, Min=False, Mean=None)
        x = run.call("Functional.scaled_dot_product_attention", x, x, x, mask)
        run.add("Functional.dropout.0.forward", forward([x, scalar(0.0)], [x]))
        run.call("Functional.cross_entropy", x, shape=())
        run.backpropagate()
        return run

    assert diagnose(cli, make(1.2), make(1))["verdict"] == "match"


@pytest.mark.parametrize(("logits", "verdict"), [(1, "match"), (1.001, "diverged")])
def test_padded_prompts_may_have_other_positions_if_the_logits_agree(cli, logits, verdict):
    def make(cosines, logits):
        run = Run(faults={"Tensor.cos.0.forward": cosines, "Functional.linear.8.forward": logits})
        x = run.call("Functional.embedding", integers())
        run.call("Tensor.cos", run.value("angles"))
        for index in range(4):
            x = run.block(index, x)
        mask = integers(1, shape=(2, 32))
        run.add("Module.model.Model.forward.0", forward([], [x], kwargs={"attention_mask": mask}))
        run.linear("lm_head", x)
        return run

    assert diagnose(cli, make(1.3, logits), make(1, 1))["verdict"] == verdict


def test_a_mask_that_only_the_target_makes_takes_no_blame_from_its_attention(cli):
    def make(is_eager):
        run = Run(faults={"Torch.matmul.0.forward": 1.1})
        x = run.call("Functional.embedding", integers())
        mask = tensor(1e6, Max=0.0, Min=-1e30, Mean=-1e29)
        if is_eager:
            run.add("Torch.where.0.forward", forward([], [mask]))
        x = run.block(0, x)

        def attend(x):
            if not is_eager:
                return run.linear("attn.out", run.call("Functional.scaled_dot_product_attention", x, name="context"))
            scores = run.call("Tensor.__add__", run.call("Torch.matmul", x, x), mask)
            return run.linear("attn.out", run.call("Torch.bmm", scores, x, name="context"))

        run.block(1, run.module("attn.Attention", x, attend))
        return run

    assert first_suspect(diagnose(cli, make(True), make(False)))[0] == "Module.attn.Attention.forward.0"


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

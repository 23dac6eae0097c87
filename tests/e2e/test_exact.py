"""What diagnose compares exactly, however small the error: constants, formulas, bounds and which weights train."""

import pytest
from dumps import backward, forward, scalar, tensor
from runs import Run
from training import BOTH, Training, diagnose, first_suspect, rewrite, times, write_both

LAYER = "Module.model.layers.1.Linear.forward.0"


def ending_in(body, dtype="bfloat16"):
    """A forward pass, whose last calls `body` makes from the run and a tensor."""
    run = Run(dtype)
    body(run, run.block(1, run.block(0, run.value("x"))))
    return run


def assert_charged(cli, make, healthy, faulty, op, reason):
    """`make` gives a run for a setting, and the golden run has the healthy one."""
    assert diagnose(cli, make(healthy), make(healthy))["verdict"] == "match"
    answer = diagnose(cli, make(faulty), make(healthy))
    assert first_suspect(answer) == (op, 0, 0)
    assert reason in answer["suspects"][0]["reason"]


def test_a_constant_that_only_one_run_rounds(cli):
    def make(factor):
        return ending_in(lambda run, x: run.call("Tensor.__mul__", x, factor))

    rounded = tensor(11.3125, shape=(), dtype="torch.bfloat16", Max=11.3125, Min=11.3125, Mean=11.3125)
    assert diagnose(cli, make(11.3125), make(rounded))["verdict"] == "match"
    assert_charged(cli, make, rounded, 128**0.5, "Tensor.__mul__.0.forward", "11.3137085 against 11.3125")


def test_another_form_of_gelu(cli):
    def make(kwargs):
        run = ending_in(lambda run, x: run.call("Functional.gelu", x))
        run.ops["Functional.gelu.2.forward"]["input_kwargs"] = kwargs
        return run

    assert diagnose(cli, make({"approximate": scalar("none")}), make({}))["verdict"] == "match"
    assert_charged(cli, make, {}, {"approximate": scalar("tanh")}, "Functional.gelu.2.forward", "tanh")


def test_a_class_that_computes_another_form(cli):
    def make(name):
        return ending_in(lambda run, x: run.module(f"act.{name}", x, lambda _: run.value("y")))

    op = "Module.act.QuickGELUActivation.forward.0"
    assert_charged(cli, make, "GELUActivation", "QuickGELUActivation", op, "sigmoid form against the exact GELU")


def test_large_angles_in_sixteen_bits(cli):
    def make(dtype):
        def body(run, _):
            angles = run.value("angles", size=500) | {"dtype": f"torch.{dtype}"}
            run.call("Tensor.cos", angles)

        return ending_in(body, "float32")

    assert_charged(cli, make, "float32", "bfloat16", "Tensor.cos.0.forward", "radians")


def test_a_weight_that_only_one_run_trains(cli):
    write_both(cli, Training(), Training())
    rewrite(cli.cwd / "target/step0/rank0", lambda ops: ops[LAYER]["parameters"]["weight"].update(requires_grad=False))
    answer = cli.diagnose(*BOTH)
    assert first_suspect(answer) == (LAYER, 0, 0)
    assert "only the golden run trains this weight" in answer["suspects"][0]["reason"]


@pytest.mark.parametrize("faults", [{}, {("Torch.tanh.0.backward", 0, 0): times(0.5)}], ids=["alone", "with an effect"])
def test_a_weight_that_gets_no_gradient(cli, faults):
    def detach(ops):
        for op in [op for op in ops if op.startswith("Module.model.layers.1.") and ".forward." not in op]:
            del ops[op]

    write_both(cli, Training(faults=faults), Training())
    rewrite(cli.cwd / "target/step0/rank0", detach)
    answer = cli.diagnose(*BOTH)
    assert first_suspect(answer) == (LAYER, 0, 0)
    assert "its gradient is None in the target only" in answer["suspects"][0]["reason"]
    assert "Weights: same" in cli("diagnose", *BOTH, status=3).stdout


def test_an_output_layer_that_is_not_tied(cli):
    def make(error):
        run = Run("bfloat16").train(1)
        for name, factor in (("lm_head.Linear", error), ("embed_tokens.Embedding", 1)):
            run.ops[f"Module.{name}.parameters_grad.0"] = {"weight": [run.value("gradient", error=factor)]}
        return run

    assert_charged(cli, make, 1, 1.001, "Module.lm_head.Linear.parameters_grad.0", "share its weight")


def test_a_recomputation_that_draws_other_random_numbers(cli):
    def make(name):
        run, again = Run(), "Module.block.Block.backward.0"
        x = run.value("x")
        y = run.module("block.Block", x, lambda x: run.call("Functional.dropout", x, 0.1, name="first"))
        run.call("Tensor.sum", y, shape=())
        run.add("Tensor.sum.0.backward", backward([run.value("one", shape=())], [run.value("dy")]))
        run.parent = again
        run.module("block.Block", x, lambda x: run.call("Functional.dropout", x, 0.1, name=name))
        run.parent = None
        run.add(again, backward([run.value("dy")], [run.value("dx")]))
        return run

    assert cli.diagnose("-tp", make("first").write(cli.cwd / "healthy"))["verdict"] == "match"
    answer = cli.diagnose("-tp", make("second").write(cli.cwd / "faulty"))
    assert first_suspect(answer) == ("Functional.dropout.1.forward", 0, 0)


@pytest.mark.parametrize(("factor", "verdict"), [(0.984, "match"), (0.4, "diverged")])
def test_a_cpus_norm_of_a_huge_tensor_may_be_too_low(cli, factor, verdict):
    def make(factor):
        run = Run()
        x, y = run.value("x"), run.value("y", shape=(32000, 4096))
        run.add("Functional.linear.0.forward", forward([x], [y | {"Norm": y["Norm"] * factor}]))
        return run

    assert diagnose(cli, make(1), make(factor))["verdict"] == verdict


@pytest.mark.parametrize(
    ("name", "error", "verdict"),
    [("Linear8bitLt", 1.005, "match"), ("Linear", 1.005, "diverged"), ("Linear8bitLt", 2, "diverged")],
)
def test_only_a_quantised_module_brings_its_own_noise(cli, name, error, verdict):
    def make(name, error):
        run = Run()
        run.module(f"up.{name}", run.value("x"), lambda _: run.value("y", error=error), weight=run.value("weight"))
        return run

    assert diagnose(cli, make(name, error), make("Linear", 1))["verdict"] == verdict

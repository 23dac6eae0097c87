"""Training and evaluation loops of many kinds. A variant of each job in jobs/loops.py is held against the plain job."""

import json
from pathlib import Path

import pytest
from recorded_jobs import ENVIRONMENT, JOBS, TORCH_PYTHON

PACKAGES = Path(__file__).parents[2] / "client/python"
pytestmark = pytest.mark.every_version

HEALTHY = [
    *("adam:fused", "adam:foreach", "own_optimizer:bf16", "no_optimizer:bf16", "no_module:bf16", "lbfgs:again"),
    *("closure:outside", "closure:bf16", "scaler:fp16", "scaler:fp16-fused", "gan:bf16", "workers:two"),
    *("penalty:bf16", "penalty:halves", "statistics:bf16", "average:bf16", "average:foreach", "average:halves"),
    *("scores:bf16", "pooled:bf16", "pooled:halves", "evaluation:bf16", "creeping:bf16", "fused_layer:bf16"),
    *("custom_op:bf16", "spectral:bf16", "many_tokens:bf16", "scripted:again", "flat_weights:flat"),
]
# Each with the step of its first suspect, and words of that one's op or reason.
FAULTS = {
    "adam:amsgrad": (0, "amsgrad: the argument is True"),
    "own_optimizer:vectors": (0, "Parameter.0.bias"),
    "no_optimizer:rate": (0, "update: off by 100%"),
    "no_module:scaled": (0, "the gradients"),
    "closure:doubled": (0, "Parameter.0.weight"),
    "scaler:fp16-nan": (0, "Aten.log."),
    "gan:stale": (2, "Parameter.1."),
    "penalty:cut": (0, "backward"),
    "statistics:momentum": (0, "Buffer.1.running_var"),
    "average:decay": (1, "the argument is 0.1 against 0.01"),
    "average:foreach-decay": (1, "the weights' moving average"),
    "scores:doubled": (0, "Aten.mul."),
    "pooled:rolled": (0, "the result is off"),
    "evaluation:shifted": (0, "Aten.roll."),
}
UNDECIDED = {
    "no_optimizer:with-one": "updates its weights without an optimizer",
    "scaler:fp16-overflow": "GradScaler skipped an update",
    "scaler:fp16-fused-overflow": "GradScaler skipped an update",
    "average:never": "Only the golden run updates a moving average",
    "scores:halves-doubled": "no gradient vouches for it",
    "evaluation:halves-shifted": "no gradient vouches for it",
    "evaluation:warmer": "The runs compute different things",
    "creeping:bf16-high": "the model's result is off",
    "threaded:relu": "on a second thread",
    "loose_gradients:doubled": "No weight keeps a gradient",
}


def golden_of(name):
    return name.partition(":")[0]


@pytest.fixture(scope="module")
def diagnose(module_drift, tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("loops"), [*HEALTHY, *FAULTS, *UNDECIDED]
    command = [TORCH_PYTHON, JOBS / "loops.py", *sorted({*names, *map(golden_of, names)})]
    done = module_drift.run(command, cwd=folder, env=ENVIRONMENT | {"PYTHONPATH": str(PACKAGES)})
    is_unchanged = json.loads(done.stdout)

    def run(name):
        assert is_unchanged[name] and is_unchanged[golden_of(name)]
        return module_drift.diagnose("-tp", folder / name, "-gp", folder / golden_of(name))

    return run


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_loop_matches(diagnose, name):
    answer = diagnose(name)
    assert (answer["verdict"], answer["suspects"], answer["missing"]) == ("match", [], [])


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_in_its_step(diagnose, name):
    suspect, (step, words) = diagnose(name)["suspects"][0], FAULTS[name]
    assert suspect["step"] == step
    assert words in f"{suspect['op']} {suspect['reason']}"


@pytest.mark.parametrize("name", UNDECIDED)
def test_what_cannot_be_judged_is_no_match(diagnose, name):
    answer = diagnose(name)
    assert answer["verdict"] == "inconclusive"
    assert UNDECIDED[name] in " ".join(answer["missing"])

"""diagnose, compare -fm and graph_visualize -fm share one pairing, in which an extra call shifts nothing."""

import re

import pytest
from dumps import backward, forward, read_table, tensor, write_pair
from graphs import call, passing, visualize, write_tree
from runs import Run

GELU = "Functional.gelu"


def train(extra_at=None, api=GELU, *, has_backward=False):
    """A run of like calls, in modules and at the top, and the name of the one more that it makes at `extra_at`.

    That call works on another tensor of the same shape, so every other call of the run gives what it gave without it.
    """
    run, extra = Run(), []

    def visit(place):
        if place == extra_at:
            extra.append(f"{api}.{run.numbers[api]}.forward")
            run.call(api, run.value("aside"), name="extra")
            if not has_backward:
                run.tape.pop()

    def gelus(x, where):
        for index in range(3):
            visit(f"{where} {index}")
            x = run.call(GELU, x, name=f"{where} {index}")
        visit(f"{where} 3")
        return x

    x = gelus(run.value("x"), "before")
    for layer in range(3):
        visit(f"above {layer}")
        x = run.module(f"layers.{layer}.Block", x, lambda x, n=layer: gelus(run.linear(f"layers.{n}.fc", x), f"in{n}"))
    run.call("Functional.cross_entropy", gelus(x, "after"), shape=())
    run.backpropagate()
    names = list(run.ops)
    if has_backward and (at := names.index(extra[0].replace("forward", "backward"))) + 1 < len(names):
        run.ops[names[at + 1]]["input"] = run.ops[names[at]]["input"]  # The gradient passes it by, too.
    return run, extra[0] if extra else None


def call_of(row):
    return re.sub(r"\.(input|output|parameters)\.[^.]+$", "", row)


def table_pairs(cli, *flags):
    job = cli.json("compare", "-tp", "target", "-gp", "golden", "-o", "out", "-fm", *flags)
    lines = read_table(job["outputs"][0])
    return {(call_of(line["NPU Name"]), call_of(line["Bench Name"])) for line in lines if line["Bench Name"] != "N/A"}


def graph_pairs(cli):
    nodes = visualize(cli, "target", "golden", "-fm").graph().values()
    return {
        (node["node_name"], node["matched_node_link"][-1])
        for node in nodes
        if node["matched_node_link"] and node["output_data"]
    }


PLACES = ["in1 0", "in1 1", "in1 3", "in0 2", "before 0", "before 2", "above 1", "after 1", "after 3"]


@pytest.mark.parametrize("side", ["target", "golden"])
@pytest.mark.parametrize("has_backward", [False, True], ids=["forward", "both"])
@pytest.mark.parametrize(("place", "api"), [*((place, GELU) for place in PLACES), ("in2 1", "Torch.tanh")])
def test_every_command_leaves_an_extra_call_and_only_that_unpaired(cli, tmp_path, side, has_backward, place, api):
    longer, extra = train(place, api, has_backward=has_backward)
    plain, _ = train()
    longer.write(tmp_path / side)
    plain.write(tmp_path / ("golden" if side == "target" else "target"))
    shared = [name for name in longer.ops if name not in (extra, extra.replace("forward", "backward"))]
    ordered = (shared, plain.ops) if side == "target" else (plain.ops, shared)
    expected = set(zip(*ordered, strict=True))

    assert table_pairs(cli) == expected
    assert graph_pairs(cli) == expected
    answer = cli.diagnose("-tp", "target", "-gp", "golden")
    assert answer["verdict"] == "match"
    whose = "target" if side == "target" else "golden run"
    assert [note for note in answer["notes"] if "Only the" in note] == [
        f"Only the {whose} makes 1 call of {api}: {extra}."
    ]


def test_an_extra_call_of_a_module_shifts_none_of_its_later_calls(cli, tmp_path):
    def activations(*names):
        run = Run()
        for name in names:
            run.module("act.GELU", run.value(f"to {name}"), lambda x, name=name: run.call(GELU, x, name=name))
        return run

    activations("a", "extra", "b").write(tmp_path / "target")
    activations("a", "b").write(tmp_path / "golden")
    expected = {
        (name.format(ours), name.format(theirs))
        for name in ("Module.act.GELU.forward.{}", GELU + ".{}.forward")
        for ours, theirs in ((0, 0), (2, 1))
    }

    assert table_pairs(cli) == graph_pairs(cli) == expected
    assert cli.diagnose("-tp", "target", "-gp", "golden")["suspects"] == []


def test_the_table_pairs_the_apis_of_modules_that_were_renamed(cli, tmp_path):
    for side, path, number in (("target", "dense", 3), ("golden", "fc", 0)):
        inner = call(f"Functional.linear.{number}.forward", passing())
        write_tree(tmp_path / side, call(f"Module.{path}.Linear.forward.0", passing(), inner))

    assert table_pairs(cli) == {("Functional.linear.3.forward", "Functional.linear.0.forward")}


def test_the_backward_call_of_a_recomputed_api_meets_that_of_the_original(cli, tmp_path):
    tanh, loss, gradient = passing(2.0), forward([tensor()], [tensor(shape=())]), backward([tensor()], [tensor(3.0)])
    golden = {"Torch.tanh.0.forward": tanh, "Torch.sum.0.forward": loss, "Torch.sum.0.backward": gradient}
    target = golden | {"Torch.tanh.1.forward": tanh, "Torch.tanh.1.backward": gradient}
    write_pair(tmp_path, target, golden | {"Torch.tanh.0.backward": gradient})

    assert table_pairs(cli) == {(name, name) for name in golden} | {("Torch.tanh.1.backward", "Torch.tanh.0.backward")}


def test_in_a_rewritten_module_a_graph_keeps_msprobes_links_for_backward_calls(cli, tmp_path):
    """Each run has a call that the other lacks. The golden run's second addition is one of those."""

    def write(side, *norms_by_api):
        forwards = [call(f"{api}.forward", passing(norm)) for api, norm in norms_by_api]
        backwards = [call(f"{api}.backward", backward([tensor(norm)], [tensor(norm)])) for api, norm in norms_by_api]
        modules = call("Module.m.M.forward.0", None, *forwards), call("Module.m.M.backward.0", None, *backwards[::-1])
        write_tree(tmp_path / side, *modules)

    write("target", ("Torch.add.0", 1.0), ("Functional.fused.0", 5.0))
    write("golden", ("Torch.add.0", 1.0), ("Torch.add.1", 2.0))
    forward_pair = ("Torch.add.0.forward", "Torch.add.0.forward")

    assert table_pairs(cli) == {forward_pair, ("Torch.add.0.backward", "Torch.add.0.backward")}
    assert graph_pairs(cli) == {forward_pair, ("Torch.add.0.backward", "Torch.add.1.backward")}


def test_a_renamed_api_meets_its_partner_across_an_extra_call(cli, tmp_path):
    def chain(api, *names):
        run = Run()
        for name in names:
            run.call(api, run.value(f"to {name}"), name=name)
        return run

    chain("Torch.ours", "a", "extra", "b").write(tmp_path / "target")
    chain("Torch.theirs", "a", "b").write(tmp_path / "golden")
    (tmp_path / "map.yaml").write_text("- {ms_api: Torch.ours, pt_api: Torch.theirs}")

    assert table_pairs(cli, "-am", "map.yaml") == {
        ("Torch.ours.0.forward", "Torch.theirs.0.forward"),
        ("Torch.ours.2.forward", "Torch.theirs.1.forward"),
    }
    notes = cli.diagnose("-tp", "target", "-gp", "golden", "-am", "map.yaml")["notes"]
    assert "Only the target makes 1 call of Torch.ours: Torch.ours.1.forward." in notes


def test_diagnose_pairs_a_renamed_api_in_a_module_that_has_no_partner(cli, tmp_path):
    for side, factor in (("target", 1.5), ("golden", 1.0)):
        run = Run(faults={f"Torch.{side}.0.forward": factor})
        run.module(f"{side}.Block", run.value("x"), lambda x, run=run, api=f"Torch.{side}": run.call(api, x, name="y"))
        run.write(tmp_path / side)
    (tmp_path / "map.yaml").write_text("- {ms_api: Torch.target, pt_api: Torch.golden}")

    [suspect] = cli.diagnose("-tp", "target", "-gp", "golden", "-am", "map.yaml")["suspects"]

    assert (suspect["op"], suspect["golden_op"]) == ("Torch.target.0.forward", "Torch.golden.0.forward")

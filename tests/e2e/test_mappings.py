"""-dm, -cm, -am and -lm: which golden row each target row meets, and what is said about their files."""

import json
from pathlib import Path

import pytest
from dumps import backward, forward, frame, mindspore_tensor, read_table, tensor, write_rank


def call():
    return forward(outputs=[tensor()])


def calls(*names):
    return {name: call() for name in names}


def side(ops, framework="pytorch", parents=None):
    """What write_rank takes, with the module tree and the stacks that -lm needs."""
    construct = dict.fromkeys(ops) | (parents or {})
    return {"ops": ops, "framework": framework, "construct": construct, "stacks": {name: [frame()] for name in ops}}


class Result:
    def __init__(self, job):
        self.outputs = [Path(path) for path in job["outputs"]]
        self.warnings = [message["text"] for message in job["messages"]]
        self.lines = read_table(next(path for path in self.outputs if path.suffix == ".csv"))
        self.pairs = {line["NPU Name"]: line["Bench Name"] for line in self.lines}
        self.goldens = [line["Bench Name"].removesuffix(".output.0") for line in self.lines]


@pytest.fixture
def command(tmp_path):
    def build(target, golden, flag, text=None, ranks=1):
        for name, dump in (("target", target), ("golden", golden)):
            for rank in range(ranks):
                write_rank(tmp_path / name / f"rank{rank}", **dump)
        words = ["compare", "-tp", tmp_path / "target", "-gp", tmp_path / "golden", "-o", tmp_path / "out", flag]
        if text is None:
            return words
        (tmp_path / "map.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return [*words, tmp_path / "map.yaml"]

    return build


@pytest.fixture
def compare(module_drift, command):
    return lambda *args, more=(), **options: Result(module_drift.json(*command(*args, **options), *more))


@pytest.mark.parametrize(("flag", "text"), [("-dm", "a: b"), ("-cm", None), ("-am", None), ("-lm", None)])
def test_a_dump_matches_itself_under_any_mapping_when_an_op_is_called_twice(compare, flag, text):
    ops = calls("Torch.mm.0.forward", "Torch.mm.1.forward")
    ops |= {f"Torch.mm.{number}.backward": backward(outputs=[tensor(number + 1.0)]) for number in (1, 0)}

    result = compare(side(ops), side(ops), flag, text)

    assert list(result.pairs) == list(result.pairs.values()) and len(result.pairs) == 4


@pytest.mark.parametrize(("flag", "text"), [("-am", None), ("-cm", "mul: mm")])
def test_renamed_backward_calls_still_meet_by_their_order(compare, flag, text):
    api = "Mint.mm" if flag == "-am" else "Torch.mul"
    target = {f"{api}.{number}.backward": backward(outputs=[tensor()]) for number in (7, 2)}
    golden = {f"Torch.mm.{number}.backward": backward(outputs=[tensor()]) for number in (4, 1)}

    assert compare(side(target, "mindspore"), side(golden), flag, text).goldens == list(golden)


def test_a_data_mapping_names_rows_as_dumped_and_whatever_their_dtypes(compare):
    target = calls("Torch.a.0.forward", "Torch.b.0.forward", "Torch.c.0.forward", "Torch.d.0.forward")
    golden = calls("Torch.c.0.forward", "Torch.d.0.forward")
    golden["Torch.mm.5.backward"] = backward(outputs=[tensor(dtype="torch.int64")])
    text = "".join(f"Torch.{api}.0.forward.output.0: Torch.mm.5.backward.output.0\n" for api in "ab")

    result = compare(side(target), side(golden), "-dm", text + "Torch.c.0.forward.output.0: N/A\n")

    assert result.goldens == ["Torch.mm.5.backward", "Torch.mm.5.backward", "N/A", "Torch.d.0.forward"]
    assert result.warnings == []


def test_a_whole_cell_entry_wins_and_pieces_apply_in_file_order(compare):
    target = calls("Cell.h.0.Dense.forward.0", "Cell.h.1.Dense.forward.0")
    golden = calls("Module.blocks.0.Linear.forward.0", "Module.head.Linear.forward.0")
    text = "layers: never\nh.: layers.\nlayers.: blocks.\nDense: Linear\nh.1.Dense: head.Linear\n"

    assert compare(side(target, "mindspore"), side(golden), "-cm", text).goldens == list(golden)


def test_cell_is_replaced_only_at_the_start_of_a_name(compare):
    ops = calls("Module.rnn.LSTMCell.forward.0")

    assert compare(side(ops), side(ops), "-cm").goldens == list(ops)


def test_two_mindspore_dumps_keep_their_cells(compare):
    dump = side(calls("Cell.fc.Dense.forward.0"), "mindspore")

    assert compare(dump, dump, "-cm").goldens == ["Cell.fc.Dense.forward.0"]


def test_a_pytorch_module_meets_a_mindspore_cell(compare):
    golden = side(calls("Cell.fc.Dense.forward.0"), "mindspore")

    result = compare(side(calls("Module.fc.Linear.forward.0")), golden, "-cm", "Linear: Dense")

    assert result.goldens == ["Cell.fc.Dense.forward.0"]


def test_a_cell_mapping_leaves_debug_rows_matched(compare):
    dump = {"ops": {"loss.0.debug": tensor()}, "file": "debug.json", "level": "debug"}

    assert compare(dump, dump, "-cm").pairs == {"loss.0.debug": "loss.0.debug"}


def test_built_in_api_names_serve_in_either_direction(compare):
    mindspore = calls("Mint.add.0.forward", "Functional.dense.0.forward", "Functional.abs.0.forward")
    pytorch = calls("Torch.add.0.forward", "Functional.linear.0.forward", "Torch.abs.0.forward")

    assert compare(side(mindspore, "mindspore"), side(pytorch), "-am").goldens == list(pytorch)
    assert compare(side(pytorch), side(mindspore, "mindspore"), "-am").goldens == list(mindspore)


def slots(result):
    return [name.partition(".forward.")[2] or name for name in result.pairs.values()]


def test_an_api_entry_may_have_the_form_of_msprobes_manual(compare):
    target = {"Primitive.f.0.forward": forward([mindspore_tensor()] * 3, [mindspore_tensor()])}
    golden = {"Torch.g.0.forward": forward([tensor()], [tensor()] * 2, kwargs={"mask": tensor()})}
    text = "ms_api: Primitive.f\npt_api: Torch.g\nms_args: [0, 2]\npt_args: [mask, 0]\nms_outputs: [0]\npt_outputs: [1]"

    result = compare(side(target, "mindspore"), side(golden), "-am", text)

    assert slots(result) == ["input.mask", "N/A", "input.0", "output.1"]


def test_omitted_lists_leave_their_slots_and_a_pytorch_target_takes_the_file(compare):
    op = forward([tensor()] * 2, [tensor()])
    text = "- {ms_api: Torch.f, pt_api: Torch.g, ms_args: [0, 1], pt_args: [1, 0]}"

    result = compare(side({"Torch.f.0.forward": op}), side({"Torch.g.0.forward": op}), "-am", text)

    assert slots(result) == ["input.1", "input.0", "output.0"]


def test_an_api_entry_with_lists_of_unlike_lengths_is_skipped_with_a_warning(compare):
    text = "- {ms_api: Torch.f, pt_api: Torch.g, ms_args: [0, 1], pt_args: [1]}"

    result = compare(side(calls("Torch.f.0.forward")), side(calls("Torch.g.0.forward")), "-am", text)

    assert result.goldens == ["N/A"] and "line 1: this entry is skipped" in result.warnings[0]


def test_layers_pair_by_place_whatever_their_classes_and_call_numbers(compare):
    block, layer = "Module.h.Block.forward.0", "Module.layers.Layer.forward.0"
    target = calls("Torch.add.7.forward", "Module.h.core.soft.S.forward.0", "Module.h.core.C.forward.0", block)
    golden = calls("Tensor.__add__.2.forward", "Module.layers.s.T.forward.0", "Module.layers.c.D.forward.0", layer)
    text = "Cell: {h: layers}\nBlock: {add: __add__, core: c, core.soft: s(unused)}"

    result = compare(
        side(target, parents={"Torch.add.7.forward": block}),
        side(golden, parents={"Tensor.__add__.2.forward": layer}),
        "-lm",
        text,
    )

    assert result.goldens == list(golden) and result.warnings == []


def test_the_gradients_of_a_renamed_layer_meet(compare):
    target, golden = ({f"Module.{name}.parameters_grad.0": {"weight": [tensor()]}} for name in ("a.A", "b.B"))

    result = compare(side(target), side(golden), "-lm", "TopLayer: {a: b}")

    assert result.goldens == ["Module.b.B.parameters_grad.0.weight"]


def test_a_pipeline_stage_counts_its_layers_from_zero(compare):
    def stage(*numbers):
        return calls(*(f"Module.t.layers.{n}.L.forward.0" for n in numbers), "Module.t.ParallelTransformer.forward.0")

    assert compare(side(stage(4, 5)), side(stage(0, 1)), "-lm").goldens == list(stage(0, 1))


def test_a_flat_stack_file_puts_a_call_under_the_framework_function_that_made_it(module_drift, command, tmp_path):
    target, golden = calls("Torch.add.0.forward", "Torch.add.1.forward"), calls("Torch.add.5.forward")
    words = command(side(target), side(golden), "-lm")
    wrapper, user = frame(source="return Template(x)", file="/lib/msprobe/wrap.py"), frame()
    inside = frame(file="/venv/site-packages/torch/nn/functional.py", function="normalize")
    stacks = {"Torch.add.0.forward": [wrapper, inside, user], "Torch.add.1.forward": [wrapper, user]}
    (tmp_path / "target" / "rank0" / "stack.json").write_text(json.dumps(stacks))

    assert Result(module_drift.json(*words)).goldens == ["N/A", "Torch.add.5.forward"]


def test_a_rule_may_lead_out_of_the_goldens_tree(compare):
    dump = side(calls("Module.a.A.forward.0"))

    result = compare(dump, dump, "-lm", "TopLayer: {a: x.y.z}")

    assert result.goldens == ["N/A"] and '"x.y.z" matches nothing in the golden' in result.warnings[0]


def test_each_rank_gets_its_own_data_mapping_which_dm_takes_back(compare):
    target = side(calls("Module.a.名: #'x.A.forward.0", "Module.lost.A.forward.0"))
    golden = side(calls("Module.b.名: #'x.B.forward.0"))

    result = compare(target, golden, "-lm", "TopLayer: {a: b}", ranks=2)

    files = [path for path in result.outputs if path.suffix == ".yaml"]
    assert [path.name.rpartition("_")[0] for path in files] == ["data_mapping_rank0", "data_mapping_rank1"]
    assert result.goldens == ["Module.b.名: #'x.B.forward.0", "N/A"]
    assert compare(target, golden, "-dm", files[1].read_text()).pairs == result.pairs


def test_without_a_module_tree_layers_match_by_name_and_say_so(compare):
    dump = {"ops": calls("Module.a.A.forward.0")}

    result = compare(dump, dump, "-lm", "TopLayer: {a: b}")

    assert result.goldens == ["Module.a.A.forward.0"] and "matched by name" in result.warnings[0]


def test_an_empty_file_gets_a_warning(compare):
    dump = side(calls("Torch.f.0.forward"))

    assert compare(dump, dump, "-dm", "").warnings[0].endswith("map.yaml: holds no entries")


def test_only_one_mapping_applies_and_the_other_is_named(compare):
    dump = side(calls("Torch.f.0.forward"))

    result = compare(dump, dump, "-dm", "Torch.f.0.forward.output.0: N/A", more=["-cm"])

    assert result.goldens == ["Torch.f.0.forward"] and "-dm is not used" in result.warnings[0]


@pytest.mark.parametrize(
    ("flag", "text"),
    [("-dm", "\nx: y"), ("-cm", "\nx: y"), ("-am", "\n- {ms_api: x.x, pt_api: y.y}"), ("-lm", "TopLayer:\n  x: y")],
)
def test_an_entry_that_matches_nothing_gets_one_warning_for_all_ranks(compare, flag, text):
    dump = side(calls("Module.a.A.forward.0"))

    (warning,) = compare(dump, dump, flag, text, ranks=2).warnings

    assert "map.yaml: line 2: " in warning and warning.endswith("matches nothing in the target")


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf# note\r\na: b\r\nA: B\r\n",
        "a: b\r\nA: B\r\n".encode("utf-16"),
        b'---\n{"a": \'b\', A : "B"}\n...\n',
        b"? a\n: b\n\nA: B   # caf\xe9\n",
    ],
)
def test_a_file_saved_another_way_reads_as_the_clean_one(compare, content):
    result = compare(side(calls("Module.a.A.forward.0")), side(calls("Module.b.B.forward.0")), "-cm", content)

    assert result.goldens == ["Module.b.B.forward.0"] and result.warnings == []


LAUGHS = "k0: &k0 [x, x]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("-dm", "a: b\nc: d: e\n", "line 2: not valid YAML"),
        ("-cm", "a: b\nc: [d]\n", "line 2: expected the name in the golden, found a list"),
        ("-am", "- ms_api: a.b\n", "line 1: this entry lacks pt_api"),
        ("-lm", "Block: fc\n", "line 1: expected indented lines"),
        ("-lm", "Block:\n  " + "a." * 32 + "a: b\n", "line 2: a rule may span at most 32 levels"),
        ("-lm", "Block:\n\ta: b\n", "line 2: not valid YAML: indent with spaces"),
        ("-cm", "a:\u00a0b\nc: d\n", "line 1: not valid YAML: replace the no-break space"),
        ("-dm", LAUGHS, "the aliases expand to more than"),
    ],
    ids=["syntax", "list", "no-api", "no-children", "deep-rule", "tab", "no-break-space", "aliases"],
)
def test_a_malformed_file_is_named_with_its_line_and_nothing_is_written(
    module_drift, command, tmp_path, flag, text, cause
):
    dump = side(calls("Torch.f.0.forward"))

    error = module_drift(*command(dump, dump, flag, text), status=1).stderr

    assert "map.yaml: line" in error and cause in error and not (tmp_path / "out").exists()

"""compare on tensor dumps: the metrics, damaged files, grouped ops and --consistent_check."""

import math
import random
from pathlib import Path

import pytest
from dumps import backward, forward, read_table, tensor, write_rank
from tensor_files import npy, pt

INF, NAN = float("inf"), float("nan")
OP = "Torch.mm.0.forward"
METRICS = ["Cosine", "EucDist", "MaxAbsErr", "MaxRelativeErr", "One Thousandth Err Ratio", "Five Thousandths Err Ratio"]
EQUAL, UNSUPPORTED = ["1.0", "0.0", "0.0", "0.0", "1.0", "1.0"], ["unsupported"] * 6


def saved(numbers, shape=None, dtype="float32", *, content=None, **fields):
    """A tensor leaf that carries its file's content until write_side() stores it."""
    shape = [len(numbers)] if shape is None else shape
    content = pt(numbers, shape, dtype) if content is None else content
    return tensor(shape=shape, dtype=f"torch.{dtype}", content=content, **fields)


def write_side(folder, ops, task):
    files = folder / "dump_tensor_data"
    files.mkdir(parents=True)

    def store(value, name):
        if isinstance(value, list):
            return [store(item, f"{name}.{index}") for index, item in enumerate(value)]
        if "content" not in value:
            return {
                key: store(item, f"{name}.{key.replace('_args', '').replace('input_', '')}")
                for key, item in value.items()
            }
        leaf = {key: item for key, item in value.items() if key != "content"}
        if task != "tensor":
            return leaf
        (files / f"{name}.pt").write_bytes(value["content"])
        return {"data_name": f"{name}.pt"} | leaf

    return write_rank(folder, {name: store(op, name) for name, op in ops.items()}, task=task)


@pytest.fixture
def command(tmp_path):
    def build(target, golden, task="tensor"):
        folders = [write_side(tmp_path / name, ops, task) for name, ops in (("target", target), ("golden", golden))]
        return ["compare", "-tp", folders[0], "-gp", folders[1], "-o", tmp_path / "out"]

    return build


@pytest.fixture
def compare(module_drift, command):
    return lambda target, golden, *flags, **options: read_table(
        *module_drift.outputs(*command(target, golden, **options), *flags)
    )


def outputs(*values):
    return {OP: forward([], values)}


def metrics(line):
    return [line[name] for name in METRICS]


def test_the_metrics_have_msprobes_digits(compare):
    near, zeros = compare(outputs(saved([1, 2, 3]), saved([1, 0])), outputs(saved([1, 2.001, 3.1]), saved([0, 0])))

    assert metrics(near) == [
        "0.99988070905",
        "0.10000490378761195",
        "0.099999904633",
        "0.032258033752",
        "0.666666666667",
        "0.666666666667",
    ]
    assert (zeros["Cosine"], zeros["MaxRelativeErr"]) == ("Nan", "8388608.0")


def test_single_elements_are_subtracted_as_doubles(compare):
    (line,) = compare(outputs(saved([1], [], "uint8")), outputs(saved([2], [], "uint8")))

    assert metrics(line) == ["unsupported", "unsupported", "1.0", "0.5", "unsupported", "unsupported"]


def test_a_dtype_that_numpy_lacks_meets_a_npy_file(compare):
    numbers = [1, -2.5, 0.375, 96]

    (line,) = compare(outputs(saved(numbers, [1, 4], "bfloat16")), outputs(saved(numbers, content=npy(numbers))))

    assert metrics(line) == EQUAL


def test_shapes_and_nonfinite_elements_must_agree(compare):
    target = outputs(saved([1] * 6, [2, 3]), saved([NAN, 1]), saved([-INF, 1]), saved([INF, 1]))
    golden = outputs(saved([1] * 6, [3, 2]), saved([1, NAN]), saved([-INF, 1]), saved([-INF, 1]))

    lines = compare(target, golden)

    assert list(map(metrics, lines)) == [["shape unmatched"] * 6, ["N/A"] * 6, EQUAL, EQUAL]
    assert [line["Note"] for line in lines] == ["", "nonfinite-differs", "", "nonfinite-differs"]


BAD_FILES = {
    "cut-pt": ({"content": pt([1, 2])[:-30]}, "zip"),
    "cut-npy": ({"content": npy([1, 2])[:-1]}, "reaches past"),
    "npy-header": ({"content": npy([1, 2]).replace(b"shape", b"shap(")}, "header is malformed"),
    "npy-objects": ({"content": npy([1, 2]).replace(b"<f4", b"|O8")}, "not a supported kind of number"),
    "empty": ({"content": b""}, "is empty"),
    "shape-past-storage": ({"content": pt([1, 2], [2**40])}, "reaches past the 2 elements"),
    "other-shape": ({"content": pt([1, 2, 3])}, "both dumps give the shape [2]"),
    "other-global": ({"content": pt([1, 2], function="builtins\nprint")}, "names builtins.print"),
    "outside": ({"data_name": f"../../golden/dump_tensor_data/{OP}.output.0.pt"}, "is not a name in dump_tensor_data"),
    "missing": ({"data_name": f"{OP}.output.0.npy"}, "No such file"),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_marks_its_own_row_and_the_run_is_not_clean(module_drift, command, tmp_path, fault):
    fields, reason = BAD_FILES[fault]
    good = saved([1, 2])

    done = module_drift(
        *command(outputs(saved([1, 2], **fields), good), outputs(good, good)), "--fail-on", "note", status=3
    )

    bad, other = read_table(*(tmp_path / "out").iterdir())
    assert bad["Note"] == ("no-file" if fault == "missing" else "unreadable")
    assert reason in bad["Reason"] and reason in done.stderr and "All 2 rows pass" not in done.stdout
    assert (metrics(other), other["Note"], other["Reason"]) == (EQUAL, "", "")


def test_a_dump_without_its_tensor_folder_still_gets_a_table(module_drift, command, tmp_path):
    words = command(outputs(saved([1, 2])), outputs(saved([1, 2])))
    (tmp_path / "golden" / "dump_tensor_data").rename(tmp_path / "elsewhere")

    (line,) = read_table(*module_drift.outputs(*words))

    assert (metrics(line), line["Note"]) == (UNSUPPORTED, "no-file")


def test_the_log_has_a_line_for_each_tensor(module_drift, command):
    done = module_drift(*command(outputs(saved([3, 4])), outputs(saved([3, 4]))), "-tensor_log")

    assert f"{OP}.output.0: Cosine 1.0, EucDist 0.0" in done.stdout + done.stderr


def test_the_digits_do_not_depend_on_the_number_of_threads(drift, command):
    chance, repeats = random.Random(1), 2500  # Three blocks.
    sides = [[chance.randrange(-4096, 4096) / 1024 for _ in range(1001)] for _ in range(2)]
    words = command(*(outputs(saved(numbers * repeats)) for numbers in sides))
    tables = []
    for threads in (1, 3):
        drift.configure(threads=threads)
        job = drift.json(*words)
        assert job["threads"] == threads
        tables.append(Path(job["outputs"][0]))
        drift("daemon", "stop")

    assert tables[0].read_bytes() == tables[1].read_bytes()
    assert float(read_table(tables[0])[0]["EucDist"]) == pytest.approx(math.dist(*sides) * math.sqrt(repeats))


@pytest.mark.parametrize(
    ("api", "keyword"), [("npu_grouped_matmul", "group_list"), ("npu_dequant_swiglu_quant", "group_index")]
)
def test_the_garbage_rows_of_a_grouped_op_count_as_zeros(compare, api, keyword):
    def ops(last_row):
        rows = saved([1, 2, 3, 4, 5, 6, *last_row], [4, 2])
        return {f"NPU.{api}.0.forward": forward([rows], [rows], kwargs={keyword: saved([1, 2], dtype="int64")})}

    given, _, made = compare(ops([NAN, 7]), ops([3, 0]))

    assert (metrics(given), metrics(made)) == (["N/A"] * 6, EQUAL)


TRAINING, INFERENCE = "Module._fsdp_wrapped_module.model.layers.0._fsdp_wrapped_module", "Module.model.layers.0"
FSDP, MEGATRON = (["--consistent_check", "--backend", backend] for backend in ("fsdp", "megatron"))


def test_split_projections_are_joined_to_meet_the_fused_one(compare):
    def linear(weight, rows, output, batch=(), **fields):
        return forward(
            [saved([1, 2, 3, 4], [*batch, 2, 2])],
            [saved(output, [*batch, 2, rows], **fields)],
            parameters={"weight": saved(weight, [rows, 2])},
        )

    target = {
        f"{TRAINING}.mlp.gate_proj.Linear.forward.0": linear([1, 2, 3, 4], 2, [1, 2, 5, 6], [1], Max=6, Mean=-3.5),
        f"{TRAINING}.mlp.up_proj.Linear.forward.0": linear([5, 6, 7, 8], 2, [3, 4, 7, 8], [1], Max=8, Mean=-5.5),
    }
    golden = {f"{INFERENCE}.mlp.gate_up_proj.Merged.forward.0": linear(range(1, 9), 4, range(1, 9))}

    lines = compare(target, golden, *FSDP)

    assert [(metrics(line), line["Result"]) for line in lines] == [(EQUAL, "pass")] * 3
    assert lines[2]["NPU Name"] == ";  ".join(f"{name}.output.0" for name in target)
    assert [lines[2][f"NPU {name}"] for name in ("Tensor Shape", "max", "mean")] == [
        "[1, 2, 2];[1, 2, 2]",
        "8.0",
        "-3.5;-5.5",
    ]


def test_megatrons_backward_pass_is_skipped_and_its_heads_are_left_to_a_note(compare):
    attention = "Module.0.module.module.decoder.layers.0.self_attention.core_attention.Attention.forward"
    heads, flat = (forward([], [saved(range(8), shape)]) for shape in ([2, 1, 2, 2], [2, 4]))
    target = {
        f"{attention}.0": heads,
        "Module.0.module.module.GPTModel.backward.0": backward([saved([1, 2])]),
        f"{attention}.1": heads,
        "Module.0.module.module.embedding.word_embeddings.VocabParallelEmbedding.forward.0": flat,
        f"{attention}.2": heads,
    }
    names = [f"{INFERENCE}.self_attn.attn.A.forward.0", "Module.model.embed_tokens.E.forward.0"]
    golden = dict.fromkeys([*names, f"{INFERENCE}.self_attn.attn.A.forward.1"], flat)

    lines = compare(target, golden, *MEGATRON)

    assert [line["Bench Name"] for line in lines] == [f"{name}.output.0" for name in golden]
    assert [line["Note"] for line in lines] == ["shape-differs", "", "shape-differs"]


def modules(prefix, *names):
    return {f"{prefix}.{name}.M.forward.0": forward([], [saved([1, 2])]) for name in names}


@pytest.mark.parametrize(("task", "verdict"), [("tensor", "warning"), ("statistics", "error")])
def test_rows_that_only_inference_has_are_listed_after_the_targets_own(compare, task, verdict):
    lines = compare(modules(TRAINING, "a", "own", "b"), modules(INFERENCE, "a", "rope", "b"), *FSDP, task=task)

    assert [(line["NPU Name"] == "N/A", line["Bench Name"] == "N/A") for line in lines[1:3]] == [
        (False, True),
        (True, False),
    ]
    assert [line["Note"] for line in lines] == ["", "unmatched", "unmatched", ""] and lines[2]["Result"] == verdict


def test_runs_whose_orders_conflict_are_an_error(module_drift, command):
    error = module_drift(*command(modules(TRAINING, "a", "b"), modules(INFERENCE, "b", "a")), *FSDP, status=1).stderr

    assert "the other way round" in error


def test_the_rows_that_one_line_joins_have_a_limit(module_drift, command):
    target = modules(TRAINING, *(f"block{number}.a" for number in range(257)))

    error = module_drift(*command(target, modules(INFERENCE, "a"), "statistics"), *FSDP, status=1).stderr

    assert "257 rows would be joined" in error


@pytest.mark.parametrize("flags", [["-m", "atb"], ["-m", "torchair"], ["--rank", "0"], ["--step", "0"]], ids=" ".join)
def test_what_drift_lacks_is_refused_by_name(module_drift, command, flags):
    error = module_drift(*command({}, {}), *flags, status=2).stderr

    assert "not supported" in error and any(word in error for word in flags)


def test_a_search_for_the_first_difference_is_a_bad_command_line_here(module_drift, command):
    assert "cannot be combined with -da" in module_drift(*command({}, {}), *FSDP, "-da", status=2).stderr

"""The readers of checkpoints, and their errors."""

import json
import shutil
import struct
import zipfile

import pytest
from checkpoints import (
    Instance,
    Tensor,
    llama,
    megatron_ranks,
    normal,
    npz,
    safetensors,
    torch_save,
    write,
    write_distributed,
    write_megatron,
    write_shards,
)
from tensor_files import npy, pt

MODEL = llama(2)
WRONG = "model.layers.1.mlp.down_proj.weight"
SMALL = {"a": normal(1, 4, 4), "b": normal(2, 4)}


def loose(folder, state, writer, suffix):
    for name, tensor in state.items():
        write(folder / f"{name}{suffix}", writer(tensor.numbers, tensor.shape, tensor.dtype))
    return folder


def without_index(folder, state):
    (write_shards(folder, state) / "model.safetensors.index.json").unlink()
    return folder


FORMATS = {
    "safetensors": lambda path, state: write(path / "model.safetensors", safetensors(state)).parent,
    "shards": write_shards,
    "index": lambda path, state: write_shards(path, state) / "model.safetensors.index.json",
    "shards without index": without_index,
    "state dict": lambda path, state: write(path / "any.name", torch_save(state)),
    "nested": lambda path, state: write(
        path / "a.pth",
        torch_save({"epoch": 3, "args": Instance("argparse\nNamespace", {}), "state_dict": {"module": state}}),
    ),
    "npz": lambda path, state: write(path / "a.npz", npz(state)),
    "compressed npz": lambda path, state: write(path / "a.npz", npz(state, zipfile.ZIP_DEFLATED)),
    "npy files": lambda path, state: loose(path, state, npy, ".npy"),
    "pt files": lambda path, state: loose(path, state, pt, ".pt"),
    "distributed": write_distributed,
}


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_matches_and_shows_one_wrong_element(cli, tmp_path, kind):
    golden = write(tmp_path / "golden.safetensors", safetensors(MODEL))
    healthy = cli.diagnose("-tp", FORMATS[kind](tmp_path / "healthy", MODEL), "-gp", golden)
    assert (healthy["verdict"], healthy["notes"], healthy["compared_calls"]) == ("match", [], len(MODEL))
    damaged = FORMATS[kind](tmp_path / "damaged", MODEL | {WRONG: MODEL[WRONG].put(40 * 96 + 70, 0.5)})
    [suspect] = cli.diagnose("-tp", damaged, "-gp", golden)["suspects"]
    assert suspect["op"].endswith(WRONG)
    assert suspect["details"][0].startswith("1 of 6144 elements is wrong: [40, 70], 0.5 against")


def test_more_files_than_stay_open(cli, tmp_path):
    state = {f"w.{i}.weight": normal(i, 4, 4) for i in range(300)}
    target = loose(tmp_path / "t", state | {"w.299.weight": state["w.299.weight"].put(5, 1.0)}, pt, ".pt")
    [suspect] = cli.diagnose("-tp", target, "-gp", loose(tmp_path / "g", state, npy, ".npy"))["suspects"]
    assert suspect["op"] == "w.299.weight"


def test_megatron_numbers_experts_and_virtual_stages_across_ranks(cli, tmp_path):
    def name(layer, expert):
        return f"decoder.layers.{layer}.mlp.experts.local_experts.{expert}.linear_fc2.weight"

    whole = {name(layer, expert): normal((layer, expert), 4, 8) for layer in range(4) for expert in range(4)}
    for stage in range(2):
        for rank in range(2):
            chunks = {
                f"model{chunk}": {
                    name(0, local): whole[name(2 * chunk + stage, 2 * rank + local)] for local in range(2)
                }
                for chunk in range(2)
            }
            write(
                tmp_path / f"t/mp_rank_00_{stage:03}_{rank:03}/model_optim_rng.pt",
                torch_save(chunks | {"optimizer": {}}),
            )
    answer = cli.diagnose("-tp", "t", "-gp", write(tmp_path / "g.safetensors", safetensors(whole)))
    assert (answer["verdict"], answer["compared_calls"]) == ("match", 16)
    assert answer["notes"] == ["Not read of the target: the state of Megatron's optimizer and random numbers."]


def test_files_beside_the_weights_are_compared_or_named(cli, tmp_path):
    for side in "tg":
        write(tmp_path / side / "model.safetensors", safetensors(SMALL))
        write(tmp_path / side / "training_args.bin", b"anything")
        write(tmp_path / side / "projector.pt", torch_save({"weight": normal(side, 4, 4)}))
    answer = cli.diagnose("-tp", "t", "-gp", "g")
    assert [suspect["op"] for suspect in answer["suspects"]] == ["projector.weight"]
    assert "Not read of the target: t/training_args.bin." in answer["notes"]


def entry(name, **fields):
    return safetensors(SMALL, lambda header: header[name].update(fields))


BAD_FILES = [
    ("a.safetensors", entry("b", data_offsets=[60, 76]), 'tensor "b": its bytes overlap those of "a"'),
    ("a.safetensors", entry("b", data_offsets=[72, 88]), 'tensor "b": its bytes end at 88, past the 80'),
    ("a.safetensors", entry("a", data_offsets=[0, 60]), 'tensor "a": its data_offsets give it 60 bytes'),
    ("a.safetensors", entry("a", data_offsets=[64, 0]), 'tensor "a": its data_offsets are not'),
    ("a.safetensors", entry("a", shape=[2**62, 4, 1]), 'tensor "a": its data_offsets give it 64 bytes'),
    ("a.safetensors", entry("a", shape=[-4, -4]), 'tensor "a": its shape is not'),
    ("a.safetensors", entry("a", shape=[1] * 65), "at most 64 sizes"),
    ("a.safetensors", entry("a", dtype="Q4"), 'tensor "a": its dtype "Q4"'),
    ("a.safetensors", safetensors(SMALL, lambda header: header.pop("a")), 'tensor "b": the 64 bytes before it'),
    ("a.safetensors", safetensors(SMALL) + b"more", "the last 4 bytes belong to no tensor"),
    ("a.safetensors", safetensors(SMALL)[:-1], 'tensor "b": its bytes end at 80, past the 79'),
    ("a.safetensors", safetensors({"n" * 5000: SMALL["a"]}), "names of up to 4096 bytes"),
    ("a.safetensors", safetensors({}), "holds no tensors"),
    ("a.safetensors", b"", "its header passes the end"),
    ("a.safetensors", struct.pack("<Q", 3) + b"{]}", "its header: line 1"),
    ("a.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ("a.pt", torch_save({"a": SMALL["a"], "b": b"cposix\nsystem\nX\4\0\0\0true\x85R"}), 'in "b": names posix.system'),
    ("a.pt", torch_save({"b": b"\x8c\x08builtins\x8c\x04eval\x93"}), 'in "b": names builtins.eval'),
    ("a.pt", torch_save({"a": SMALL["a"], "hidden": b"cos\nsystem\n0N"}), "names os.system"),
    ("a.pt", torch_save({"a": Tensor([1.0], (2, 2))}), 'tensor "a": the shape [2, 2] reaches past the 1 elements'),
    ("a.pt", torch_save(b"N" + b"\x85" * 100), "nested more than 64 deep"),
    ("a.pt", torch_save(b"N" + b"q\0h\0\x86" * 60), "repeat each other without end"),
    ("a.pt", torch_save(b"]q\0h\0a"), "holds no tensors"),
    ("a.pt", torch_save(SMALL)[:-30], "cut off"),
    ("a.npz", npz({"a": Tensor([1.0], (2, 2))}), 'tensor "a": the shape [2, 2] reaches past'),
    ("a.npz", npz({"a": Tensor([1.0], (2, 2))}, zipfile.ZIP_DEFLATED), 'tensor "a": the shape [2, 2] reaches past'),
    (
        "a.index.json",
        json.dumps({"weight_map": {"a": "../g.safetensors"}}).encode(),
        "not the name of a file in the same folder",
    ),
    (
        "a.index.json",
        json.dumps({"weight_map": {"c": "g.safetensors"}}).encode(),
        'tensor "c": its shard g.safetensors does not hold it',
    ),
    ("a.index.json", b"{}", "weight_map"),
]


def failure(cli, target, golden="g.safetensors"):
    write(cli.cwd / "g.safetensors", safetensors(SMALL))
    answer = cli.diagnose("-tp", target, "-gp", golden)
    assert (answer["state"], answer.get("verdict")) == ("failed", None)
    return answer["error"]


@pytest.mark.parametrize(("name", "content", "expected"), BAD_FILES, ids=[case[2] for case in BAD_FILES])
def test_a_bad_file_is_named_with_its_tensor(cli, tmp_path, name, content, expected):
    write(tmp_path / name, content)
    error = failure(cli, name)
    assert error.startswith(f"{name}: ")
    assert expected in error


def test_a_missing_shard_is_an_error(cli, tmp_path):
    for folder in write_shards(tmp_path / "shards", SMALL, 2), without_index(tmp_path / "bare", MODEL):
        next(folder.glob("model-00002-*")).unlink()
    assert 'tensor "b": its shard shards/model-00002-of-00002.safetensors is missing' in failure(cli, "shards")
    assert "the shard bare/model-00002-of-00003.safetensors is missing" in failure(cli, "bare")
    (write_distributed(tmp_path / "dcp", SMALL) / "__1_0.distcp").unlink()
    assert 'tensor "a": its shard dcp/__1_0.distcp is missing' in failure(cli, "dcp")
    (tmp_path / "dcp/.metadata").unlink()
    assert "dcp/.metadata is missing" in failure(cli, "dcp")
    ranks = megatron_ranks(MODEL, 2, 1)
    shutil.rmtree(write_megatron(tmp_path / "mp", ranks, tensor_model_parallel_size=2) / "iter_0000005/mp_rank_01")
    assert 'mp_rank_01/model_optim_rng.pt is missing: it is a shard of "output_layer.weight"' in failure(cli, "mp")
    del ranks["mp_rank_01"]["output_layer.weight"]
    assert 'tensor "output_layer.weight": its shard in mp_rank_01 is missing' in failure(
        cli, write_megatron(tmp_path / "mp", ranks)
    )


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda chunks: chunks.pop(), "a part of it is missing"),
        (lambda chunks: chunks[1][0].update(offsets=(1, 0)), "its parts overlap"),
        (lambda chunks: chunks[1][0].update(offsets=(3, 0)), "lies outside it"),
        (lambda chunks: chunks[1][0].update(sizes=(4, 2)), "has another shape than is listed"),
        (lambda chunks: chunks[1][1].update(offset=10**6), "its bytes pass the end"),
        (lambda chunks: chunks[1][1].update(chunks[0][1]), "its bytes overlap"),
        (lambda chunks: chunks[1][1].update(transform_descriptors=["zstd"]), "compression"),
    ],
)
def test_distributed_metadata_that_lies_is_refused(cli, tmp_path, edit, expected):
    error = failure(cli, write_distributed(tmp_path / "dcp", SMALL, lambda name, chunks: name == "a" and edit(chunks)))
    assert "dcp/.metadata" in error
    assert 'tensor "a"' in error
    assert expected in error


def test_what_needs_calls_refuses_a_checkpoint(cli, tmp_path, examples):
    assert "g.safetensors is a checkpoint but" in failure(cli, examples / "target")
    assert "g.safetensors is a checkpoint but" in failure(cli, "g.safetensors", examples / "golden")
    assert "absent.pt: No such file" in failure(cli, "absent.pt")
    both = ("-tp", "g.safetensors", "-gp", "g.safetensors")
    assert "needs -gp" in cli.diagnose("-tp", "g.safetensors")["error"]
    assert "only diagnose and compare" in cli("graph_visualize", *both, "-o", "out", status=1).stderr
    assert "does not have" in cli("compare", *both, "-o", "out", "-da", status=1).stderr
    write(tmp_path / "rank0/a.pt", torch_save(SMALL))
    assert "only diagnose and compare" in cli("overflow_check", "-i", "rank0", "-o", "out", status=1).stderr
    assert "drift diagnose -tp" in cli("config_check", "-c", "a", "b", status=2).stderr


def test_a_checkpoint_beside_a_dump_leaves_it_a_dump(cli, tmp_path, examples):
    write(shutil.copytree(examples / "golden", tmp_path / "run") / "model.pt", torch_save(SMALL))
    assert cli.diagnose("-tp", "run", "-gp", examples / "golden")["basis"] == "statistics"

"""Small checkpoints in every format, written without PyTorch. tests/torch has the real producers."""

from __future__ import annotations

import io
import json
import math
import random
import struct
import zipfile
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tensor_files import DTYPES, elements, npy, pickled, pt

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from pathlib import Path

SAFETENSORS = {"float16": "F16", "float32": "F32", "float64": "F64", "int64": "I64", "uint8": "U8", "bfloat16": "BF16"}
HIDDEN, HEADS, GROUPS, INNER, VOCABULARY = 64, 4, 2, 96, 50
HEAD = HIDDEN // HEADS


@dataclass(frozen=True)
class Tensor:
    numbers: list[Any]
    shape: tuple[int, ...]
    dtype: str = "float32"

    def rows(self, indexes: Iterable[int]) -> Tensor:
        size, chosen = len(self.numbers) // self.shape[0], list(indexes)
        numbers = [number for row in chosen for number in self.numbers[row * size : (row + 1) * size]]
        return Tensor(numbers, (len(chosen), *self.shape[1:]), self.dtype)

    def transposed(self) -> Tensor:
        rows, columns = self.shape
        return Tensor([n for c in range(columns) for n in self.numbers[c::columns]], (columns, rows), self.dtype)

    def chunks(self, count: int, dim: int = 0) -> list[Tensor]:
        if dim:
            return [chunk.transposed() for chunk in self.transposed().chunks(count)]
        size = self.shape[0] // count
        return [self.rows(range(i * size, (i + 1) * size)) for i in range(count)]

    def map(self, change: Callable[[Any], Any]) -> Tensor:
        return replace(self, numbers=[change(number) for number in self.numbers])

    def put(self, at: int, number: Any) -> Tensor:
        return replace(self, numbers=[*self.numbers[:at], number, *self.numbers[at + 1 :]])

    def to(self, dtype: str) -> Tensor:
        def rounded(number: float) -> float:
            if dtype != "bfloat16":
                return float(struct.unpack(DTYPES[dtype][0], struct.pack(DTYPES[dtype][0], number))[0])
            mantissa, exponent = math.frexp(number)
            return math.ldexp(round(mantissa * 256), exponent - 8)

        return replace(self.map(rounded), dtype=dtype)


State = dict[str, Tensor]


def cat(parts: Iterable[Tensor], dim: int = 0) -> Tensor:
    tensors = list(parts)
    if dim:
        return cat(tensor.transposed() for tensor in tensors).transposed()
    shape = (sum(tensor.shape[0] for tensor in tensors), *tensors[0].shape[1:])
    return Tensor([number for tensor in tensors for number in tensor.numbers], shape, tensors[0].dtype)


def zeros(*shape: int) -> Tensor:
    return Tensor([0.0] * math.prod(shape), shape)


def normal(seed: object, *shape: int) -> Tensor:
    source = random.Random(str(seed))
    return Tensor([source.gauss(0, 0.02) for _ in range(math.prod(shape))], shape).to("float32")


def llama(layers: int = 4) -> State:
    shapes = {
        "self_attn.q_proj.weight": (HIDDEN, HIDDEN),
        "self_attn.k_proj.weight": (GROUPS * HEAD, HIDDEN),
        "self_attn.v_proj.weight": (GROUPS * HEAD, HIDDEN),
        "self_attn.q_proj.bias": (HIDDEN,),
        "self_attn.k_proj.bias": (GROUPS * HEAD,),
        "self_attn.v_proj.bias": (GROUPS * HEAD,),
        "self_attn.o_proj.weight": (HIDDEN, HIDDEN),
        "mlp.gate_proj.weight": (INNER, HIDDEN),
        "mlp.up_proj.weight": (INNER, HIDDEN),
        "mlp.down_proj.weight": (HIDDEN, INNER),
        "input_layernorm.weight": (HIDDEN,),
        "post_attention_layernorm.weight": (HIDDEN,),
    }
    named = {f"model.layers.{layer}.{name}": shape for layer in range(layers) for name, shape in shapes.items()}
    named |= {
        "model.embed_tokens.weight": (VOCABULARY, HIDDEN),
        "model.norm.weight": (HIDDEN,),
        "lm_head.weight": (VOCABULARY, HIDDEN),
    }
    state = {name: normal(name, *shape) for name, shape in named.items()}
    return {
        name: tensor.map(lambda n: n + 1).to("float32") if "norm" in name else tensor for name, tensor in state.items()
    }


def write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def safetensors(state: State, edit: Callable[[dict[str, Any]], object] = len) -> bytes:
    header, data = {}, bytearray()
    for name, tensor in state.items():
        start = len(data)
        data += elements(tensor.numbers, tensor.dtype)
        header[name] = {"dtype": SAFETENSORS[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, len(data)]}
    edit(header)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def write_shards(folder: Path, state: State, count: int = 3) -> Path:
    places = {name: f"model-{i % count + 1:05}-of-{count:05}.safetensors" for i, name in enumerate(state)}
    for shard in set(places.values()):
        write(folder / shard, safetensors({name: state[name] for name in state if places[name] == shard}))
    write(folder / "model.safetensors.index.json", json.dumps({"weight_map": places}).encode())
    return folder


@dataclass
class Instance:
    """An object of the class "module\\nname", with these attributes."""

    name: str
    state: dict[str, Any]


def program(value: Any, storages: list[bytes]) -> bytes:
    """The opcodes that build a value. Bytes stand for themselves."""
    if isinstance(value, Tensor):
        storages.append(elements(value.numbers, value.dtype))
        strides = tuple(math.prod(value.shape[dim + 1 :]) for dim in range(len(value.shape)))
        storage = pickled("storage") + f"ctorch\n{DTYPES[value.dtype][1]}\n".encode()
        storage += b"".join(map(pickled, (str(len(storages) - 1), "cpu", len(value.numbers))))
        view = b"".join(map(pickled, (0, value.shape, strides, False)))
        return b"ctorch._utils\n_rebuild_tensor_v2\n((%btQ%b}tR" % (storage, view)
    if isinstance(value, Instance):
        return b"c%b\n)\x81%bb" % (value.name.encode(), program(value.state, storages))
    if isinstance(value, dict):
        return b"}(%bu" % b"".join(program(part, storages) for item in value.items() for part in item)
    if isinstance(value, list):
        return b"](%be" % b"".join(program(item, storages) for item in value)
    return value if isinstance(value, bytes) else pickled(value)


def zipped(members: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def torch_save(value: Any) -> bytes:
    storages: list[bytes] = []
    members = {"archive/data.pkl": b"\x80\x02%b." % program(value, storages)}
    return zipped(members | {f"archive/data/{key}": content for key, content in enumerate(storages)})


def npz(state: State, method: int = zipfile.ZIP_STORED) -> bytes:
    return zipped({f"{name}.npy": npy(t.numbers, t.shape, t.dtype) for name, t in state.items()}, method)


def write_distributed(folder: Path, state: State, edit: Callable[[str, list[Any]], object] = lambda *_: None) -> Path:
    """Two ranks, which halve matrices by rows and by columns in turn. `edit` sees each tensor's chunks and places."""
    package = "torch.distributed.checkpoint"
    files, entries, places = [bytearray(), bytearray()], {}, b""
    for index, (name, tensor) in enumerate(state.items()):
        dim, chunks = index % len(tensor.shape), []
        for rank, chunk in enumerate(tensor.chunks(2, dim)):
            content = pt(chunk.numbers, chunk.shape, chunk.dtype)
            offsets = tuple(rank * size if axis == dim else 0 for axis, size in enumerate(chunk.shape))
            place = {"relative_path": f"__{rank}_0.distcp", "offset": len(files[rank]), "length": len(content)}
            chunks.append(({"offsets": offsets, "sizes": chunk.shape}, place))
            files[rank] += content
        edit(name, chunks)
        for box, place in chunks:
            places += program(
                Instance(f"{package}.metadata\nMetadataIndex", {"fqn": name, "offset": box["offsets"]}), []
            )
            places += program(Instance(f"{package}.filesystem\n_StorageInfo", place), [])
        boxes = [Instance(f"{package}.metadata\nChunkStorageMetadata", box) for box, _ in chunks]
        entries[name] = Instance(f"{package}.metadata\nTensorStorageMetadata", {"size": tensor.shape, "chunks": boxes})
    metadata = Instance(
        f"{package}.metadata\nMetadata", {"state_dict_metadata": entries, "storage_data": b"}(%bu" % places}
    )
    for rank, data in enumerate(files):
        write(folder / f"__{rank}_0.distcp", data)
    write(folder / ".metadata", program(metadata, []) + b".")
    return folder


def by_group(parts: Iterable[Tensor], groups: int = GROUPS) -> Tensor:
    return cat(chunk for group in zip(*(part.chunks(groups) for part in parts), strict=True) for chunk in group)


def megatron_ranks(state: State, slices: int, stages: int) -> dict[str, State]:
    """The state dict of each mp_rank folder."""
    ranks: dict[str, State] = {}
    layers = sum(name.endswith("o_proj.weight") for name in state) // stages
    for stage in range(stages):
        shards: dict[str, list[Tensor]] = {}
        for local in range(layers):
            own = {
                name.split(".", 3)[3]: tensor for name, tensor in state.items() if f".{stage * layers + local}." in name
            }
            fc1 = by_group((own["mlp.gate_proj.weight"], own["mlp.up_proj.weight"]), slices)
            layer = {
                f"self_attention.linear_qkv.{leaf}": by_group(
                    own[f"self_attn.{part}_proj.{leaf}"] for part in "qkv"
                ).chunks(slices)
                for leaf in ("weight", "bias")
            } | {
                "self_attention.linear_qkv.layer_norm_weight": [own["input_layernorm.weight"]] * slices,
                "self_attention.linear_proj.weight": own["self_attn.o_proj.weight"].chunks(slices, 1),
                "mlp.linear_fc1.layer_norm_weight": [own["post_attention_layernorm.weight"]] * slices,
                "mlp.linear_fc1.weight": fc1.chunks(slices),
                "mlp.linear_fc2.weight": own["mlp.down_proj.weight"].chunks(slices, 1),
            }
            shards |= {f"decoder.layers.{local}.{name}": parts for name, parts in layer.items()}
        padding = zeros(64 - VOCABULARY, HIDDEN)
        if stage == 0:
            shards["embedding.word_embeddings.weight"] = cat((state["model.embed_tokens.weight"], padding)).chunks(
                slices
            )
        if stage == stages - 1:
            shards["decoder.final_layernorm.weight"] = [state["model.norm.weight"]] * slices
            shards["output_layer.weight"] = cat((state["lm_head.weight"], padding)).chunks(slices)
        for rank in range(slices):
            ranks[f"mp_rank_{rank:02}" + (f"_{stage:03}" if stages > 1 else "")] = {
                name: parts[rank] for name, parts in shards.items()
            }
    return ranks


def write_megatron(folder: Path, ranks: dict[str, State], **arguments: Any) -> Path:
    args = Instance(
        "argparse\nNamespace", {"swiglu": True, "group_query_attention": True, "num_query_groups": GROUPS} | arguments
    )
    for name, model in ranks.items():
        write(
            folder / "iter_0000005" / name / "model_optim_rng.pt",
            torch_save({"args": args, "model": model, "iteration": 5}),
        )
    write(folder / "latest_checkpointed_iteration.txt", b"5\n")
    return folder

"""How the tensors of two checkpoints relate, and which relations are faults."""

import csv
import math
import random
import re
from dataclasses import replace

import pytest
from checkpoints import (
    HEAD,
    HIDDEN,
    VOCABULARY,
    Instance,
    Tensor,
    by_group,
    cat,
    llama,
    megatron_ranks,
    normal,
    safetensors,
    torch_save,
    write,
    write_megatron,
    zeros,
)
from split import essence, stand_in_for_slurm
from tensor_files import npy

MODEL = llama()
FRESH = {
    name: t.map(lambda _, name=name: float("norm" in name)) if len(t.shape) == 1 else t for name, t in MODEL.items()
}
LAYERS = range(4)
EMBEDDING, LM_HEAD = "model.embed_tokens.weight", "lm_head.weight"


def at(layer, part):
    return f"model.layers.{layer}.{'mlp' if part[:2] in ('ga', 'up', 'do') else 'self_attn'}.{part}_proj.weight"


def change(state, pattern, how):
    return {name: how(tensor) if re.search(pattern, name) else tensor for name, tensor in state.items()}


def drop(state, pattern):
    return {name: tensor for name, tensor in state.items() if not re.search(pattern, name)}


def swap(state, first, second):
    return {
        name: state[name.replace(first, second) if first in name else name.replace(second, first)] for name in state
    }


def rename(state):
    """Only the layer's number is left of a name."""
    kinds = {}
    return {
        "".join(re.findall(r"\d+\.", name)) + f"t{kinds.setdefault(re.sub('[0-9]', '', name), len(kinds))}": tensor
        for name, tensor in state.items()
    }


def fuse(state, join=cat, order="qkv"):
    fused = {}
    for layer in LAYERS:
        for leaf in "weight", "bias":
            fused[at(layer, "qkv").replace("weight", leaf)] = join(
                state[at(layer, part).replace("weight", leaf)] for part in order
            )
        fused[at(layer, "gate_up")] = cat(state[at(layer, part)] for part in ("gate", "up"))
    return drop(state, r"\.([qkv]|gate|up)_proj") | fused


def grouped(state):
    return respell(fuse(state, by_group), "qkv_proj", "linear_qkv")


def partly(tensor, start=0):
    """Only one half of each head is rotary."""
    halves = tensor.chunks(2 * tensor.shape[0] // HEAD)
    return cat(rotary(half, HEAD // 2) if i % 2 == start else half for i, half in enumerate(halves))


def repeated(tensor):
    return cat(head for head in tensor.chunks(2) for _ in range(2))


def padded_mlp(blocks):
    """Gate and up are padded in two shards, and down in so many."""

    def padded(tensor, count=2):
        return cat(part for shard in tensor.chunks(count) for part in (shard, zeros(16 // count, HIDDEN)))

    return change(change(MODEL, "gate|up", padded), "down", lambda t: padded(t.transposed(), blocks).transposed())


def in_steps(step):
    """The inverse of rotary(), if the step is 2."""
    return lambda tensor: tensor.rows(
        head + i for head in range(0, tensor.shape[0], HEAD) for first in range(step) for i in range(first, HEAD, step)
    )


def rotary(tensor, size=HEAD):
    return tensor.rows(
        head + half + i for head in range(0, tensor.shape[0], size) for i in range(size // 2) for half in (0, size // 2)
    )


def respell(state, *words):
    for old, new in zip(words[::2], words[1::2], strict=True):
        state = {re.sub(old, new, name): tensor for name, tensor in state.items()}
    return state


def as_meta(state):
    return respell(
        state,
        "([qkvo])_proj",
        r"w\1",
        "gate_proj",
        "w1",
        "up_proj",
        "w3",
        "input_layernorm",
        "attention_norm",
        "post_attention_layernorm",
        "ffn_norm",
    )


def in_two_files(state, by_columns="o_proj"):
    """As Meta's consolidated.00.pth and consolidated.01.pth."""
    return {
        f"consolidated.0{rank}.{name}": tensor.chunks(2, bool(re.search(by_columns, name)))[rank]
        if len(tensor.shape) > 1
        else tensor
        for rank in range(2)
        for name, tensor in drop(state, "bias").items()
    }


def stack(state):
    stacked = {}
    for name, tensor in state.items():
        if ".0." in name:
            stacked[name.replace(".0.", ".")] = replace(
                cat(state[name.replace(".0.", f".{i}.")] for i in LAYERS), shape=(4, *tensor.shape)
            )
    return drop(state, "layers") | stacked


def shard(state):
    sharded = {
        name: tensor.chunks(2, int("o_proj" in name))
        for name, tensor in state.items()
        if re.search("[qo]_proj.w", name)
    }
    return drop(state, "[qo]_proj.w") | {
        f"{name}.{i}": part for name, parts in sharded.items() for i, part in enumerate(parts)
    }


def halves_swapped(dim):
    return lambda tensor: cat(tensor.chunks(2, dim)[::-1], dim)


def to(dtype, state=MODEL):
    return change(state, "", lambda tensor: tensor.to(dtype))


def scaled(factor):
    return lambda tensor: tensor.map(lambda number: number * factor).to(tensor.dtype)


def turned(state):
    return change(state, "(_proj|_qkv).weight", Tensor.transposed)


def nudged(tensor):
    """One element becomes the next bfloat16."""
    return tensor.put(1000, tensor.numbers[1000] + 2.0 ** (math.frexp(tensor.numbers[1000])[1] - 8))


TIED = MODEL | {LM_HEAD: MODEL[EMBEDDING]}
BF16 = to("bfloat16")
ROTARY = change(MODEL, "[qk]_proj", rotary)
PARTLY = change(MODEL, "[qk]_proj", partly)
REPEATED = change(MODEL, "[kv]_proj", repeated)
RAISED = change(MODEL, "norm", lambda tensor: tensor.map(lambda number: number + 1).to("bfloat16"))
NORMED = MODEL | {
    f"model.layers.{layer}.self_attn.{part}_norm.{leaf}": normal((layer, part, leaf), HEAD)
    for layer in LAYERS
    for part in "qk"
    for leaf in ("weight", "bias")
}

HEALTHY = {
    "bfloat16": (lambda: BF16, MODEL, "51 tensors are changed from float32 to bfloat16"),
    "float16 beside bfloat16": (lambda: to("float16"), BF16, "changed from bfloat16 to float16"),
    "through bfloat16": (lambda: to("float32", BF16), MODEL, "rounded to bfloat16"),
    "renamed": (lambda: rename(BF16), MODEL, "51 tensors are renamed"),
    "renamed constants": (lambda: rename(FRESH), FRESH, "51 tensors are renamed"),
    "renumbered": (
        lambda: {re.sub(r"layers.(\d)", lambda m: f"seq.{int(m[1]) + 2}", n): t for n, t in MODEL.items()},
        MODEL,
        "48 tensors are renamed",
    ),
    "transposed": (lambda: turned(MODEL), MODEL, "28 tensors are transposed"),
    "transposed and renamed": (lambda: rename(turned(BF16)), MODEL, "28 tensors are transposed"),
    "fused": (lambda: fuse(MODEL), MODEL, "fused from layers.*.mlp.gate_proj.weight + layers.*.mlp.up_proj.weight"),
    "fused zeros": (lambda: grouped(FRESH), FRESH, "v_proj.bias, interleaved"),
    "fused by group": (lambda: grouped(BF16), MODEL, "v_proj.weight, interleaved by rows"),
    "fused and renamed": (lambda: rename(fuse(MODEL, by_group)), MODEL, "fused from"),
    "fused and transposed": (lambda: turned(fuse(MODEL)), MODEL, "up_proj.weight, transposed"),
    "regrouped": (
        lambda: grouped(MODEL),
        fuse(MODEL),
        "4 tensors are regrouped",
    ),
    "in two files": (lambda: in_two_files(as_meta(ROTARY)), drop(MODEL, "bias"), "split from"),
    "masks and frequencies": (
        lambda: MODEL | {"h.0.attn.bias": zeros(1, 1, 4, 4), "rope.freqs": normal(1, 4)},
        MODEL,
        "2 tensors are not compared",
    ),
    "rotary": (lambda: ROTARY, MODEL, "8 tensors are interleaved by rows"),
    "partly rotary": (lambda: PARTLY, MODEL, "8 tensors are interleaved by rows in a part of each head"),
    "rotary at the end": (lambda: as_meta(change(MODEL, "[qk]_proj", lambda t: partly(t, 1))), MODEL, "a part of each"),
    "rotary with norms": (lambda: as_meta(change(NORMED, r"\.[qk]_", rotary)), NORMED, "k_norm.weight"),
    "fused with norms": (lambda: grouped(change(NORMED, r"\.[qk]_", rotary)), NORMED, "k_norm.weight"),
    "partly rotary with norms": (lambda: change(NORMED, r"\.[qk]_", partly), NORMED, "k_norm.weight"),
    "norms outside the attention": (
        lambda: respell(change(NORMED, r"\.[qk]_", rotary), "self_attn.(._norm)", r"\1"),
        NORMED,
        "k_norm.weight",
    ),
    "padded shards": (lambda: padded_mlp(2), MODEL, "padded in columns"),
    "repeated heads": (lambda: REPEATED, MODEL, "16 tensors are stored with repeated heads"),
    "repeated and rotary": (lambda: turned(change(ROTARY, "[kv]_proj", repeated)), MODEL, "repeated heads"),
    "stacked": (lambda: stack(grouped(MODEL)), MODEL, "fused from"),
    "sharded": (lambda: shard(MODEL), MODEL, "8 tensors are split from layers.*.self_attn.o_proj.weight"),
    "padded": (
        lambda: change(MODEL, "embed|head", lambda t: cat((t, zeros(14, HIDDEN)))),
        MODEL,
        "padded in rows 50:64",
    ),
    "padded with the last row": (
        lambda: change(TIED, "embed|head", lambda t: t.rows([*range(VOCABULARY), 49, 49])),
        TIED,
        "padded in rows 50:52",
    ),
    "reshaped": (lambda: change(MODEL, "q_proj.w", lambda t: replace(t, shape=(4, HEAD, HIDDEN))), MODEL, "reshaped"),
    "tied": (lambda: drop(TIED, "head"), TIED, "tied to another tensor"),
    "optimizer": (
        lambda: MODEL | {"optimizer.state.0.exp_avg": zeros(4), "rotary.inv_freq": normal(1, 4)},
        MODEL,
        "2 tensors are not compared",
    ),
}


@pytest.fixture
def diagnose(cli, tmp_path):
    def run(target, golden=MODEL, *flags):
        paths = [
            write(tmp_path / f"{side}.safetensors", safetensors(state)) if isinstance(state, dict) else state
            for side, state in (("t", target), ("g", golden))
        ]
        return cli.diagnose("-tp", paths[0], "-gp", paths[1], *flags)

    return run


def outcome(answer):
    return [f"{suspect['op']} {suspect['reason']}" for suspect in answer["suspects"]] + answer["missing"]


@pytest.mark.parametrize("case", HEALTHY)
def test_a_conversion_and_its_inverse_match_and_are_said_once(diagnose, case):
    make, golden, note = HEALTHY[case]
    target = make()
    answer = diagnose(target, golden)
    assert outcome(answer) == []
    assert any(note in text for text in answer["notes"]), answer["notes"]
    assert len(set(answer["notes"])) == len(answer["notes"]) < 16
    assert outcome(diagnose(golden, target)) == []


def one_layer(healthy, faulty, name):
    return healthy | {name: faulty[name]}


FAULTS = {
    "transposed square": (
        lambda: change(MODEL, at(2, "o"), Tensor.transposed),
        at(2, "o"),
        "is transposed, but 3 of the 4 tensors like it are equal",
    ),
    "transposed oblong": (lambda: change(MODEL, at(0, "up"), Tensor.transposed), at(0, "up"), "is transposed, but 3"),
    "transposed head": (lambda: change(MODEL, "head", Tensor.transposed), LM_HEAD, "no other layer shows"),
    "not transposed": (
        lambda: one_layer(turned(MODEL), MODEL, at(2, "o")),
        at(2, "o"),
        "is equal, but 3 of the 4 tensors like it are transposed",
    ),
    "reshaped for transposed": (
        lambda: change(MODEL, "up_proj", lambda t: replace(t, shape=t.shape[::-1])),
        at(0, "up"),
        "reshaped and not transposed",
    ),
    "layers swapped": (
        lambda: swap(MODEL, ".1.", ".2."),
        "model.layers.1.input_layernorm.weight",
        "is swapped with model.layers.2.input",
    ),
    "renamed layers swapped": (
        lambda: rename(swap(MODEL, ".1.", ".2.")),
        "1.t0",
        "is swapped: it holds model.layers.2.self_attn.q_proj.weight",
    ),
    "fused layers swapped": (
        lambda: one_layer(
            one_layer(fuse(MODEL), fuse(swap(MODEL, ".1.", ".2.")), at(1, "gate_up")),
            fuse(swap(MODEL, ".1.", ".2.")),
            at(2, "gate_up"),
        ),
        at(1, "gate_up"),
        "is swapped",
    ),
    "stacked layers swapped": (
        lambda: stack(swap(MODEL, ".1.", ".2.")),
        "model.layers.input_layernorm.weight",
        "is swapped",
    ),
    "layer copied": (lambda: MODEL | {at(2, "o"): MODEL[at(1, "o")]}, at(2, "o"), f"holds the golden {at(1, 'o')}"),
    "layer added": (lambda: MODEL | {at(4, "o"): MODEL[at(3, "o")]}, at(4, "o"), "and so does"),
    "renamed parts swapped": (lambda: rename(swap(MODEL, "2.mlp.gate", "2.mlp.up")), "2.t7", "is swapped"),
    "renamed norms swapped": (
        lambda: rename(swap(MODEL, "model.norm", "model.layers.3.input_layernorm")),
        "3.t10",
        "is swapped",
    ),
    "keys and values swapped everywhere": (
        lambda: swap(MODEL, "k_proj.w", "v_proj.w"),
        at(0, "k"),
        f"is swapped with {at(0, 'v')}",
    ),
    "the same under other names": (
        lambda: {name.replace("_proj", ""): t for name, t in swap(MODEL, "k_proj", "v_proj").items()},
        at(0, "k").replace("_proj", ""),
        "another role",
    ),
    "rows of shards swapped": (
        lambda: change(MODEL, at(3, "up"), halves_swapped(0)),
        at(3, "up"),
        "its rows 0:48 are rows 48:96",
    ),
    "columns of shards swapped everywhere": (
        lambda: change(MODEL, "down", halves_swapped(1)),
        at(0, "down"),
        "its columns 0:48 are columns 48:96",
    ),
    "shard files swapped": (
        lambda: swap(shard(MODEL), "o_proj.weight.0", "o_proj.weight.1"),
        at(0, "o") + ".0",
        "is swapped",
    ),
    "shard missing": (lambda: drop(shard(MODEL), r"2.*q_proj.weight.1"), at(2, "q") + ".0", "lacks rows 32:64"),
    "one layer not rotated": (
        lambda: one_layer(ROTARY, MODEL, at(1, "k")),
        at(1, "k"),
        "is equal, but 3 of the 4 tensors like it are interleaved by rows",
    ),
    "one layer not partly rotated": (
        lambda: one_layer(PARTLY, MODEL, at(1, "k")),
        at(1, "k"),
        "is equal, but 3 of the 4 tensors like it are interleaved by rows in a part",
    ),
    "some heads not rotated": (
        lambda: change(MODEL, "q_proj", lambda t: cat((rotary(t.chunks(2)[0]), t.chunks(2)[1]))),
        at(0, "q"),
        "is out of order",
    ),
    "wrong element in a repeated head": (
        lambda: change(REPEATED, at(2, "v"), lambda t: t.put(4000, 0.5)),
        at(2, "v"),
        "are in no golden tensor",
    ),
    "zeros for one layer's repeated heads": (
        lambda: REPEATED | {at(2, "v"): cat(t for h in MODEL[at(2, "v")].chunks(2) for t in (h, zeros(HEAD, HIDDEN)))},
        at(2, "v"),
        "3 of the 4 tensors like it are stored with repeated heads",
    ),
    "rows repeated for heads": (
        lambda: change(MODEL, "[kv]_proj", lambda t: t.rows(i // 2 for i in range(HIDDEN))),
        at(0, "k"),
        "are in no golden tensor",
    ),
    "one norm not raised": (
        lambda: one_layer(RAISED, BF16, "model.layers.2.input_layernorm.weight"),
        "model.layers.2.input_layernorm.weight",
        "3 of the 4 tensors like it are raised by 1",
    ),
    "wrong element in a raised norm": (
        lambda: change(RAISED, "2.input", lambda t: t.put(3, 2.25)),
        "model.layers.2.input_layernorm.weight",
        "differs",
    ),
    "only the last norm raised": (
        lambda: one_layer(MODEL, RAISED, "model.norm.weight"),
        "model.norm.weight",
        "no other",
    ),
    "backward under the same names": (
        lambda: swap(swap(MODEL, ".0.", ".3."), ".1.", ".2."),
        "model.layers.0.input_layernorm.weight",
        "is swapped with",
    ),
    "biases not rotated": (
        lambda: change(MODEL, "[qk]_proj.w", rotary),
        at(0, "k").replace("weight", "bias"),
        "differs",
    ),
    "one layer fused otherwise": (
        lambda: one_layer(fuse(MODEL), fuse(MODEL, order="qvk"), at(2, "qkv")),
        at(2, "qkv"),
        "is laid out in another way",
    ),
    "wrong element in a fused tensor": (
        lambda: fuse(change(BF16, at(2, "k"), lambda t: t.put(3, 0.5)), by_group),
        at(2, "qkv"),
        "in 1 of 2048 elements",
    ),
    "wrong element in a renamed norm": (
        lambda: rename(change(MODEL, "2.input", lambda t: t.put(3, 0.5))),
        "2.t10",
        "in 1 of 64 elements",
    ),
    "last bit after a cast": (lambda: change(BF16, at(1, "up"), nudged), at(1, "up"), "in 1 of 6144 elements"),
    "truncated for rounded": (lambda: change(MODEL, "", lambda t: replace(t, dtype="bfloat16")), LM_HEAD, "differs"),
    "one layer cast": (
        lambda: one_layer(MODEL, BF16, at(1, "up")),
        at(1, "up"),
        "after a change from float32 to bfloat16, but 3",
    ),
    "one layer scaled": (lambda: change(MODEL, at(1, "up"), scaled(2)), at(1, "up"), "is scaled by 2, but 3"),
    "embedding scaled": (lambda: change(MODEL, "embed", scaled(8)), EMBEDDING, "is scaled by 8, and no other layer"),
    "decayed everywhere": (lambda: change(MODEL, "up_proj", scaled(0.999)), at(0, "up"), "times 0.999"),
    "zeros everywhere": (lambda: change(MODEL, "up_proj", scaled(0)), at(0, "up"), "in 6144 of 6144 elements"),
    "NaN": (lambda: change(MODEL, at(1, "up"), lambda t: t.put(7, math.nan)), at(1, "up"), "NaN or infinity"),
    "NaN in the padding": (
        lambda: change(MODEL, "embed", lambda t: cat((t, zeros(1, HIDDEN).put(0, math.nan)))),
        EMBEDDING,
        "has rows 50:51",
    ),
    "padded at the start": (
        lambda: change(MODEL, "embed", lambda t: cat((zeros(1, HIDDEN), t))),
        EMBEDDING,
        "is shifted",
    ),
    "one part transposed everywhere": (
        lambda: fuse(change(MODEL, "q_proj.w", Tensor.transposed)),
        at(0, "qkv"),
        "transposed only in part",
    ),
    "swapped under another prefix": (
        lambda: {f"base.{n}": t for n, t in swap(MODEL, "input_l", "post_attention_l").items()},
        "base.model.layers.0.input_layernorm.weight",
        "is swapped with",
    ),
    "layers swapped under another prefix": (
        lambda: {f"base.{n}": t for n, t in swap(MODEL, ".1.", ".2.").items()},
        "base.model.layers.1.input_layernorm.weight",
        "is swapped",
    ),
    "layers swapped that have unusual names": (
        lambda: respell(swap(MODEL, "1.mlp", "2.mlp"), r"layers\.", "unit"),
        "model.unit1.mlp.down_proj.weight",
        "is swapped",
    ),
    "embedding and head swapped": (
        lambda: respell(MODEL, "lm_head", "wte", "embed_tokens", "output_layer"),
        "model.output_layer.weight",
        "another role",
    ),
    "w1 and w3 swapped": (
        lambda: as_meta(swap(MODEL, "gate_proj", "up_proj")),
        "model.layers.0.mlp.w1.weight",
        "another role",
    ),
    "norms swapped everywhere": (
        lambda: as_meta(swap(MODEL, "input_l", "post_attention_l")),
        "model.layers.0.attention_norm.weight",
        "another role",
    ),
    "queries and output swapped": (
        lambda: as_meta(drop(swap(MODEL, "q_proj.w", "o_proj.w"), "q_proj.b")),
        "model.layers.0.self_attn.wo.weight",
        "another role",
    ),
    "absent": (lambda: drop(MODEL, r"layers\.3"), "model.layers.3.input_layernorm.weight", "is absent from the target"),
    "extra": (lambda: MODEL | {"extra": normal(1, 3)}, "extra", "is absent from the golden checkpoint"),
    "wrongly tied": (lambda: TIED, LM_HEAD, f"holds the golden {EMBEDDING}"),
    "head dropped": (lambda: drop(MODEL, "head"), LM_HEAD, "is absent"),
    "placeholder": (lambda: MODEL | {LM_HEAD: zeros(0)}, LM_HEAD, "has the shape [0] against [50, 64]"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_the_fault_is_named_first(diagnose, case):
    make, op, reason = FAULTS[case]
    answer = diagnose(make())
    assert answer["verdict"] == "diverged"
    assert answer["suspects"][0]["op"] == op, outcome(answer)
    assert reason in answer["suspects"][0]["reason"]


DOUBTS = {
    "is square and is not transposed": lambda: change(MODEL, "([kv]|gate|up|down)_proj.weight", Tensor.transposed),
    "although attention multiplies the two": lambda: change(MODEL, "q_proj", rotary),
    "interleaved in another way than": lambda: change(
        change(MODEL, "q_proj", rotary), "k_proj", lambda t: rotary(t, HEAD // 2)
    ),
    "is interleaved by rows, which only": lambda: fuse(change(ROTARY, "v_proj", rotary)),
    "is interleaved by columns, which only": lambda: change(
        MODEL, "[qk]_proj.w", lambda t: rotary(t.transposed()).transposed()
    ),
    "is not fused in the usual order": lambda: fuse(MODEL, order="qvk"),
    "pack_proj.weight holds": lambda: respell(fuse(MODEL, order="qvk"), "qkv", "pack"),
    "is not fused by query group": lambda: respell(fuse(MODEL), "qkv_proj", "linear_qkv"),
    "in one block, but": lambda: respell(fuse(MODEL), "qkv_proj", "query_key_value"),
    "is fused by head or by group": lambda: turned(fuse(MODEL, by_group)),
    "W_pack.weight holds": lambda: respell(fuse(MODEL, by_group), "qkv_proj", "W_pack"),
    "in its last bits only": lambda: change(MODEL, "down", lambda t: t.map(lambda x: x * (1 + 4e-8)).to("float32")),
    "is scaled by 2, which": lambda: change(MODEL, "_proj", scaled(2)),
    "is scaled by 0.25, which": lambda: change(BF16, "q_proj.w", scaled(0.25)),
    "is scaled by 0.3, which": lambda: fuse(change(MODEL, "q_proj", scaled(0.3))),
    "is raised by 1, which": lambda: RAISED,
    "ln_a.weight is raised by 1": lambda: respell(
        RAISED, "input_layernorm", "ln_b", "post_attention_layernorm", "ln_a"
    ),
    "the queries that read it are not": lambda: change(MODEL, "[kv]_proj", lambda t: cat((t, zeros(*t.shape)))),
    "is padded in other places": lambda: padded_mlp(1),
    "the wrong way round": lambda: as_meta(change(MODEL, "[qk]_proj", in_steps(2))),
    "but not in pairs": lambda: change(MODEL, "[qk]_proj", in_steps(4)),
    "as if it had only one head": lambda: change(MODEL, "q_proj", lambda t: rotary(t, HIDDEN)),
    "in another way than model": lambda: change(change(MODEL, "q_proj", partly), "k_proj", lambda t: partly(t, 1)),
    "is repeated as a whole": lambda: change(MODEL, "[kv]_proj", lambda t: cat((t, t))),
    "is numbered backward": lambda: respell(MODEL, r"layers.(\d)", lambda m: f"up.{3 - int(m[1])}"),
    "as heads or shards would be": lambda: change(
        MODEL, "up_proj", lambda t: cat(t.chunks(4)[i] for i in (0, 2, 1, 3))
    ),
    "lacks rows 48:50": lambda: change(MODEL, "embed", lambda t: t.rows(range(48))),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_conversion_that_contradicts_itself_is_inconclusive_until_accepted(diagnose, tmp_path, doubt):
    target = DOUBTS[doubt]()
    answer = diagnose(target)
    assert answer["verdict"] == "inconclusive", outcome(answer)
    assert doubt in answer["missing"][0]
    accept = write(tmp_path / "accept.yaml", b"- op: 'model.*.weight'\n- op: '*.bias'\n")
    assert diagnose(target, MODEL, "--accept", accept)["verdict"] == "match"


@pytest.mark.parametrize("layer", [0, 2])
def test_accepting_a_layout_does_not_accept_a_wrong_element(diagnose, tmp_path, layer):
    target = change(change(MODEL, "q_proj", rotary), f"{layer}.self_attn.q_proj.w", nudged)
    entry = b"- op: '*.q_proj.*'\n"
    answer = diagnose(target, MODEL, "--accept", write(tmp_path / "layout.yaml", entry))
    assert [suspect["op"] for suspect in answer["suspects"]] == [at(layer, "q")]
    assert diagnose(target, MODEL, "--accept", write(tmp_path / "both.yaml", entry * 2))["verdict"] == "match"


def test_a_bias_of_zeros_may_be_added_but_no_other(diagnose):
    name = at(0, "o").replace("weight", "bias")
    assert outcome(diagnose(MODEL | {name: zeros(HIDDEN)})) == []
    for bias in zeros(HIDDEN).put(3, 1e-30), zeros(HIDDEN).put(3, math.nan):
        assert outcome(diagnose(MODEL | {name: bias})) == [f"{name} it is absent from the golden checkpoint"]


def test_a_norm_without_the_offset_of_the_others_is_asked_about(diagnose, tmp_path):
    target = RAISED | {"model.norm.weight": MODEL["model.norm.weight"]}
    answer = diagnose(target, MODEL, "--accept", write(tmp_path / "accept.yaml", b"- op: '*_layernorm.weight'\n"))
    assert "model.norm.weight is as it was" in answer["missing"][0]


def test_a_trainers_progress_is_no_weight(diagnose):
    assert outcome(diagnose(MODEL | {"best_val_loss": Tensor([2.5], ())})) == []
    assert diagnose(MODEL | {"logit_scale": Tensor([2.5], ())})["verdict"] == "diverged"


def test_a_bare_projection_is_the_transpose_of_a_layers_weight(diagnose):
    matrix = normal("projection", HIDDEN, HIDDEN)
    golden = MODEL | {"text_projection.weight": matrix}
    assert outcome(diagnose(MODEL | {"text_projection": matrix.transposed()}, golden)) == []
    assert diagnose(MODEL | {"text_projection": matrix}, golden)["verdict"] == "inconclusive"


def test_a_lone_convolution_may_have_its_channels_last(diagnose):
    kernel = normal("kernel", 8, 3, 4, 4)
    last = cat(replace(out, shape=(3, 16)).transposed() for out in kernel.chunks(8))
    assert (
        outcome(diagnose(MODEL | {"stem.weight": replace(last, shape=(8, 4, 4, 3))}, MODEL | {"stem.weight": kernel}))
        == []
    )


def test_the_two_norms_of_bert_are_told_apart(diagnose):
    bert = respell(
        MODEL, "input_layernorm", "attention.output.LayerNorm", "post_attention_layernorm", "output.LayerNorm"
    )
    ported = respell(MODEL, "input_layernorm", "norm1", "post_attention_layernorm", "norm2")
    assert outcome(diagnose(ported, bert)) == []
    assert "another role" in diagnose(swap(ported, "norm1", "norm2"), bert)["suspects"][0]["reason"]


def test_a_stage_that_repeats_the_first_is_named_and_not_the_first(diagnose, tmp_path):
    earlier = {name: MODEL[re.sub(r"layers.([23])", lambda m: f"layers.{int(m[1]) - 2}", name)] for name in MODEL}
    answer = diagnose(write_megatron(tmp_path / "megatron", megatron_ranks(earlier, 2, 2)))
    assert answer["suspects"][0]["op"].startswith("decoder.layers.2."), outcome(answer)


def test_square_matrices_follow_the_model_where_their_module_has_no_others(diagnose):
    golden = drop(MODEL, "[kv]_proj")
    assert outcome(diagnose(turned(golden), golden)) == []
    for pattern in "o_proj", "mlp":
        assert (
            "unlike the other matrices of its model"
            in outcome(diagnose(change(golden, pattern, Tensor.transposed), golden))[0]
        )


def test_a_shard_is_cut_as_its_like_are(diagnose):
    answer = diagnose(in_two_files(MODEL, "[013].self_attn.o_proj"), drop(MODEL, "bias"))
    assert f"{at(2, 'o')} it is laid out in another way" in outcome(answer)[0]


def test_a_qkv_is_regrouped_and_in_order(diagnose):
    for target, finding in (fuse(MODEL), "not fused by query group"), (fuse(MODEL, by_group, "qvk"), "out of order"):
        assert finding in outcome(diagnose(respell(target, "qkv_proj", "linear_qkv"), fuse(MODEL)))[0]


def test_what_is_left_of_names_tells_of_a_swap(diagnose):
    golden = {
        f"{part}.layers.0.norm.{leaf}": normal((part, leaf), 16)
        for part in ("enc", "dec")
        for leaf in ("weight", "bias")
    }
    for words in ("^", "net."), ("norm.weight", "ln.gamma", "norm.bias", "ln.beta"):
        assert outcome(diagnose(respell(golden, *words), golden)) == []
    assert "is swapped" in outcome(diagnose(respell(swap(golden, "enc", "dec"), "^", "net."), golden))[0]
    assert "another role" in outcome(diagnose(respell(swap(golden, "weight", "bias"), *words), golden))[0]


def test_a_qkv_is_ordered_as_its_name_says(diagnose):
    parts = change(drop(MODEL, "bias"), "q_proj", lambda tensor: tensor.chunks(2)[0])

    def fused(name, join):
        return {f"h.{i}.{name}.weight": join(parts[at(i, part)] for part in "qkv") for i in LAYERS}

    by_head = fused("query_key_value", by_group)
    assert outcome(diagnose(fused("c_attn", cat), by_head)) == []
    for target in fused("query_key_value", cat), fused("c_attn", by_group):
        assert "in one block, but" in outcome(diagnose(target, by_head))[0]
    assert "in several blocks, but" in outcome(diagnose(fused("c_attn", by_group), fused("qkv", cat)))[0]
    for target in ROTARY, change(ROTARY, "v_proj", rotary):
        assert "only the queries and the keys" in diagnose(fuse(target), fuse(MODEL))["missing"][0]
    target, golden = (respell(fuse(MODEL, join), "qkv_proj", "wqkv") for join in (by_group, cat))
    assert outcome(diagnose(target, golden)) == []
    assert (
        "but 3 of the 4"
        in outcome(diagnose(one_layer(target, golden, "model.layers.1.self_attn.wqkv.weight"), golden))[0]
    )


@pytest.mark.parametrize("how", [rotary, partly])
def test_the_norms_of_queries_and_keys_move_with_their_rows(diagnose, how):
    answer = diagnose(change(NORMED, "[qk]_proj", how), NORMED)
    assert outcome(answer)[0].startswith("model.layers.0.self_attn.k_norm.weight it differs")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SelfAttention.q EncDecAttention.q", "self_attn.wq cross_attn.wq"),
        ("running_mean running_var", "moving_mean moving_variance"),
        ("exp_avg exp_avg_sq", "mu nu"),
        ("lora_A.weight lora_B.weight", "lora_down.weight lora_up.weight"),
        ("post_attention_layernorm.weight pre_feedforward_layernorm.weight", "post_attn_norm.scale pre_mlp_norm.scale"),
    ],
)
def test_opposites_may_not_trade_places(diagnose, old, new):
    def named(names):
        return {f"optimizer.{i}.{name}": normal((i, k), 8, 8) for i in range(2) for k, name in enumerate(names)}

    assert outcome(diagnose(named(new.split()), named(old.split()))) == []
    assert "tells the opposite" in outcome(diagnose(named(new.split()[::-1]), named(old.split())))[0]


def test_a_kernel_keeps_its_height_and_width(diagnose):
    golden = {f"conv.{i}.weight": normal(i, 32, 16, 3, 3) for i in range(2)}

    def channels_last(places):
        def permuted(t):
            numbers = [t.numbers[(o * 16 + i) * 9 + place] for place in places for i in range(16) for o in range(32)]
            return Tensor(numbers, (3, 3, 16, 32))

        return outcome(diagnose(change(golden, "", permuted), golden))

    assert channels_last(range(9)) == []
    assert "the height and the width" in channels_last([0, 3, 6, 1, 4, 7, 2, 5, 8])[0]


def test_what_equal_files_do_not_show(diagnose, tmp_path):
    with_nan = change(MODEL, "head", lambda tensor: tensor.put(0, math.nan))
    assert "holds NaN, and so does" in diagnose(with_nan, with_nan)["missing"][0]
    assert "same files" in diagnose(MODEL, tmp_path / "t.safetensors")["missing"][0]
    assert diagnose({"a": zeros(0)}, {"a": zeros(0)})["missing"] == ["No tensor with elements was compared."]
    array = {"w.weight": normal(1, 4), "table": Instance("numpy.core.multiarray\n_reconstruct", {})}
    assert (
        "NumPy array"
        in diagnose(*(write(tmp_path / name, torch_save(array)) for name in ("t.pt", "g.pt")))["missing"][0]
    )


def test_a_dtype_hides_nothing(diagnose):
    assert (
        "in 1 of 6144"
        in outcome(diagnose(change(to("float32", BF16), at(1, "up"), lambda t: t.put(5, t.numbers[5] * 1.0005)), BF16))[
            0
        ]
    )
    tiny = {"v": scaled(1e-7)(normal(1, 64))}
    assert diagnose(to("float16", tiny), tiny)["suspects"][0]["kind"] == "precision"
    assert diagnose(*({"seed": Tensor([2**62 + i, 1], (2,), "int64")} for i in (0, 1)))["verdict"] == "diverged"
    steps = [{f"state.{i}.step": Tensor([step], ()) for i in LAYERS} for step in (3.0, 6.0)]
    assert diagnose(*steps)["verdict"] == "diverged"


@pytest.mark.parametrize("index", [0, 2**20, 2099 * 1001 - 1])
def test_one_bit_among_millions_is_found_after_a_cast(diagnose, tmp_path, index):
    rows, columns = 2099, 1001
    narrow = bytearray(random.Random(1).randbytes(2 * rows * columns))
    narrow[1::2] = b"\x3c" * (rows * columns)
    wide = bytearray(b"\1\x10\0\0" * (rows * columns))
    wide[2::4], wide[3::4] = narrow[::2], narrow[1::2]

    def saved(name, dtype, data):
        fields = {"dtype": dtype, "shape": [rows, columns], "data_offsets": [0, len(data)]}
        return write(
            tmp_path / f"{name}.safetensors", safetensors({}, lambda header: header.update({name: fields})) + data
        )

    assert diagnose(saved("a", "BF16", narrow), saved("b", "F32", wide))["verdict"] == "match"
    narrow[2 * index] ^= 1
    [suspect] = diagnose(saved("a", "BF16", narrow), tmp_path / "b.safetensors")["suspects"]
    assert f"elements is wrong: [{index // columns}, {index % columns}]" in suspect["details"][0]


@pytest.mark.parametrize("groups", [1, 4, 8])
def test_large_matrices_are_fused_in_blocks_of_any_size(diagnose, groups):
    golden = {at(layer, part): normal((layer, part), 512, 16) for layer in range(2) for part in "qkv"}

    def fused(state):
        return {at(i, "all"): by_group((state[at(i, part)] for part in "qkv"), groups) for i in range(2)}

    for target in fused(golden), fused(change(golden, "[qk]_proj", rotary)):
        assert outcome(diagnose(target, golden)) == []
        [finding] = outcome(diagnose(change(target, at(1, "all"), lambda tensor: tensor.put(77, 0.5)), golden))
        assert "in 1 of 8192 elements" in finding
    assert "out of order" in outcome(diagnose(fused(change(golden, at(1, "k"), halves_swapped(0))), golden))[0]


def test_equal_constants_are_counted_and_not_tied(diagnose):
    assert "is absent from the target" in outcome(diagnose(rename(drop(FRESH, "2.input")), FRESH))[0]
    assert "is absent from the golden" in outcome(diagnose(rename(FRESH), drop(FRESH, "2.input")))[0]


def test_a_symmetric_matrix_breaks_no_transposition(diagnose):
    golden = MODEL | {at(1, "o"): Tensor([float(i // HIDDEN + i % HIDDEN) for i in range(HIDDEN**2)], (HIDDEN, HIDDEN))}
    assert outcome(diagnose(turned(golden), golden)) == []


def test_mappings_come_before_content(diagnose, tmp_path):
    target = rename(swap(MODEL, "gate_proj", "up_proj"))
    assert diagnose(target)["verdict"] == "match"
    cells = write(tmp_path / "cm.yaml", b"2.t7: model.layers.2.mlp.gate_proj.weight\n")
    for flag in "-cm", "-dm":
        assert outcome(diagnose(target, MODEL, flag, cells))[0].startswith(f"2.t7 it holds the golden {at(2, 'up')}")


def test_megatron_in_any_layout(diagnose, tmp_path):
    sharded, other = (
        write_megatron(tmp_path / "a", megatron_ranks(MODEL, 2, 2)),
        write_megatron(tmp_path / "b", megatron_ranks(MODEL, 1, 4)),
    )
    for pair in (sharded, MODEL), (MODEL, sharded), (sharded, other), (other, sharded):
        assert outcome(diagnose(*pair)) == []
    assert outcome(diagnose(write_megatron(tmp_path / "c", megatron_ranks(FRESH, 2, 2)), FRESH)) == []


def test_megatron_faults(diagnose, tmp_path):
    def first(edit):
        ranks = megatron_ranks(MODEL, 2, 2)
        edit(ranks["mp_rank_00_001"], ranks["mp_rank_01_001"])
        return outcome(diagnose(write_megatron(tmp_path / "mp", ranks)))[0]

    def swap_shards(a, b, name="decoder.layers.1.mlp.linear_fc2.weight"):
        a[name], b[name] = b[name], a[name]

    assert first(swap_shards).startswith("decoder.layers.3.mlp.linear_fc2.weight it is out of order: its columns 0:48")
    norm = "decoder.final_layernorm.weight"
    assert first(lambda _, b: b.update({norm: b[norm].put(3, 2.0)})).startswith(f"{norm}@mp_rank_01_001 it differs")

    ranks = megatron_ranks(MODEL, 2, 1)
    for layer in LAYERS:
        for rank, part in zip(ranks.values(), ("gate", "up"), strict=True):
            rank[f"decoder.layers.{layer}.mlp.linear_fc1.weight"] = MODEL[at(layer, part)]
    assert "is not laid out as Megatron reads it" in outcome(diagnose(write_megatron(tmp_path / "plain", ranks)))[0]


def noisy(tensor, size):
    source = random.Random(1)
    return tensor.map(lambda number: number + source.gauss(0, 0.02 * size)).to(tensor.dtype)


def test_activations_may_differ_by_rounding_and_weights_may_not(diagnose, tmp_path):
    def verdict(name, edit):
        for side in "tg":
            for layer in LAYERS:
                tensor = normal(layer, 16, 64)
                tensor = edit(tensor) if side == "t" and layer > 1 else tensor
                write(tmp_path / name / side / f"layers.{layer}.{name}.npy", npy(tensor.numbers, tensor.shape))
        answer = diagnose(tmp_path / name / "t", tmp_path / name / "g")
        assert all(text.startswith(f"layers.2.{name}") for text in outcome(answer))
        return answer["verdict"]

    assert verdict("output", lambda tensor: noisy(tensor, 2e-6)) == "match"
    assert verdict("weight", lambda tensor: noisy(tensor, 2e-6)) == "diverged"
    assert verdict("output", lambda tensor: noisy(tensor, 3e-5)) == "inconclusive"
    assert verdict("output", lambda tensor: noisy(tensor, 1e-3)) == "diverged"
    assert verdict("output", lambda tensor: noisy(tensor, 2e-6).put(9, 0.1)) == "diverged"
    assert verdict("output", scaled(2)) == "diverged"


OUTPUTS = {
    f"layers.{layer}.{part}": normal((layer, part), 1, 16, 64).to("bfloat16") for layer in range(2) for part in "xyz"
}
ROUNDED = change(OUTPUTS, "", lambda tensor: noisy(tensor, 0.005))


def test_activations_may_be_renamed_widened_or_in_safetensors(diagnose):
    for target in ROUNDED, respell(ROUNDED, "x$", "out", "z$", "attn", r"\.y$", ".norm"):
        assert outcome(diagnose(target, OUTPUTS)) == []
        answer = diagnose(to("float32", target), to("float32", OUTPUTS))
        assert outcome(answer) == []
        assert "The target's activations were computed in bfloat16: they hold no finer numbers." in answer["notes"]
    fine = {name: normal(name, 1, 16, 64) for name in OUTPUTS}
    assert diagnose(to("float32", change(fine, "1.[yz]", lambda t: t.to("bfloat16"))), fine)["verdict"] == "diverged"


def test_a_massive_activation_hides_no_other_token(diagnose):
    def with_sink(state):
        return change(state, "", lambda tensor: tensor.put(5, 64.0))

    assert outcome(diagnose(with_sink(ROUNDED), with_sink(OUTPUTS))) == []
    wrong = change(OUTPUTS, "1.y", lambda tensor: noisy(tensor, 0.5))
    assert outcome(diagnose(with_sink(wrong), with_sink(OUTPUTS)))[0].startswith("layers.1.y has a row that is off by")


def test_weights_with_bare_names_are_not_excused_as_activations(diagnose, tmp_path):
    golden = respell(drop(BF16, "bias"), ".weight", "")
    tuned = change(golden, "up_proj", lambda tensor: noisy(tensor, 0.005))
    answer = diagnose(write(tmp_path / "t.pt", torch_save(tuned)), write(tmp_path / "g.pt", torch_save(golden)))
    assert "as an activation may be and a weight may not" in answer["missing"][0]


def test_sglang_dumps_meet_without_their_index_and_keep_their_order(diagnose, tmp_path):
    for side, offset in ("t", 9), ("g", 1):
        for index, name in enumerate(("hidden", "hidden", "attention", "a_logits"), offset):
            tensor = normal(index - offset, 8, 64).to("bfloat16")
            tensor = noisy(tensor, 0.01 if index < 11 else 0.5) if side == "t" else tensor
            file = f"step=0___rank=0___dump_index={index}___name={name}___recompute_status=disabled___layer_id=3.pt"
            write(tmp_path / side / file, torch_save({"value": tensor, "meta": {"dump_index": index, "name": name}}))
    suspects = diagnose(tmp_path / "t", tmp_path / "g")["suspects"]
    assert [(s["op"], s["kind"]) for s in suspects] == [
        (f"step=0___rank=0___layer_id=3___name={name}", "output") for name in ("attention", "a_logits")
    ]


@pytest.mark.parametrize("seed", range(8))
def test_any_conversion_shows_any_wrong_element(diagnose, seed):
    source = random.Random(seed)
    steps = [
        lambda state: to("bfloat16", state),
        lambda state: change(state, "[qk]_proj", rotary),
        grouped,
        turned,
        lambda state: {
            n.replace("model.layers", "h").replace("_proj", "").replace("norm", ""): t for n, t in state.items()
        },
    ]
    target = MODEL
    for step in steps:
        target = step(target) if source.random() < 0.6 else target
    assert outcome(diagnose(target)) == []
    name = source.choice(list(target))
    answer = diagnose(target | {name: target[name].put(source.randrange(len(target[name].numbers)), 0.375)})
    assert [suspect["op"] for suspect in answer["suspects"]] == [name], outcome(answer)


def test_compare_writes_a_row_for_each_part(cli, tmp_path):
    target = drop(fuse(change(BF16, at(2, "k"), lambda tensor: tensor.put(3, 0.5))), "head")
    write(tmp_path / "t.pt", torch_save(target))
    write(tmp_path / "g.safetensors", safetensors(MODEL))
    job = cli.json("compare", "-tp", "t.pt", "-gp", "g.safetensors", "-o", "out", "--fail-on", "error", status=3)
    with open(job["outputs"][0], encoding="utf-8-sig") as file:
        rows = {row["Bench Name"]: row for row in csv.DictReader(file)}
    assert rows.keys() == MODEL.keys()
    assert [name for name, row in rows.items() if row["Result"] != "pass"] == [at(2, "k"), LM_HEAD]
    wrong, right = rows[at(2, "k")], rows[at(0, "o")]
    assert (wrong["NPU Name"], float(wrong["NPU max"])) == (at(2, "qkv"), 0.5)
    assert float(wrong["MaxAbsErr"]) == pytest.approx(0.5 - MODEL[at(2, "k")].numbers[3])
    assert right["Reason"] == "equal after a change from float32 to bfloat16"
    assert float(right["Bench mean"]) == pytest.approx(sum(MODEL[at(0, "o")].numbers) / HIDDEN**2, abs=1e-8)
    assert float(right["Bench min"]) == min(MODEL[at(0, "o")].numbers)
    assert rows[LM_HEAD]["Note"] == "unmatched"


def test_the_text_speaks_of_tensors(cli, tmp_path):
    write(tmp_path / "t.safetensors", safetensors(change(MODEL, at(2, "o"), Tensor.transposed)))
    write(tmp_path / "g.pt", torch_save(MODEL))
    text = cli("diagnose", "-tp", "t.safetensors", "-gp", "g.pt", status=3).stdout
    assert f"First suspect: {at(2, 'o')}\n" in text
    assert "Compared 51 of 51 tensors." in text


@pytest.mark.parametrize("command", ["compare", "diagnose"])
def test_a_job_on_slurm_equals_a_local_one(drift, tmp_path, command):
    stand_in_for_slurm(drift, tmp_path / "fake")
    write(tmp_path / "t.pt", torch_save(change(fuse(MODEL), at(1, "o"), lambda tensor: tensor.put(3, 0.5))))
    write(tmp_path / "g.pt", torch_save(MODEL))
    jobs = []
    for executor in "local", "slurm":
        flags = ["--executor", executor, "--fail-on", "error", *(["-o", executor] if command == "compare" else [])]
        job = drift.json(command, "-tp", "t.pt", "-gp", "g.pt", *flags, status=3)
        jobs.append(essence(job, tmp_path / executor))
    assert jobs[0] == jobs[1]
    assert job["slurm"]["tasks_done"] == 1

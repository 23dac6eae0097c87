"""write_checkpoints.py FOLDER: small real models, saved by their own libraries and converted between layouts."""

from __future__ import annotations

import argparse
import copy
import enum
import io
import os
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from transformers import BertConfig, BertForMaskedLM, GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

State = dict[str, torch.Tensor]
LAYERS, GROUPS, VOCABULARY, PADDED = 4, 2, 250, 256
OUT = Path(sys.argv[1])


def trained(model: Any) -> tuple[Any, Any]:
    """After a step, so that no two norms or biases are equal."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(2):
        tokens = torch.randint(VOCABULARY, (2, 16))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    return model.eval(), optimizer


def llama(**options: Any) -> Any:
    sizes = {"hidden_size": 64, "intermediate_size": 160, "num_attention_heads": 4, "num_key_value_heads": GROUPS}
    return LlamaForCausalLM(
        LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=LAYERS, attention_bias=True, **sizes, **options)
    )


def save(name: str, state: State) -> None:
    save_file({key: tensor.contiguous().clone() for key, tensor in state.items()}, OUT / f"{name}.safetensors")


def by_group(parts: list[torch.Tensor], groups: int) -> torch.Tensor:
    return torch.cat([part.unflatten(0, (groups, -1)) for part in parts], 1).flatten(0, 1)


def to_megatron(state: State, slices: int, stages: int) -> dict[str, State]:
    """The layout of Megatron's GPTModel. Its shards are views, as a converter's often are."""
    ranks: dict[str, State] = {}
    for stage in range(stages):
        whole: dict[str, tuple[torch.Tensor, int | None]] = {}
        for local in range(LAYERS // stages):
            prefix = f"model.layers.{stage * LAYERS // stages + local}."
            own = {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
            layer = {
                "self_attention.linear_qkv.layer_norm_weight": (own["input_layernorm.weight"], None),
                "self_attention.linear_qkv.weight": (
                    by_group([own[f"self_attn.{p}_proj.weight"] for p in "qkv"], GROUPS),
                    0,
                ),
                "self_attention.linear_qkv.bias": (
                    by_group([own[f"self_attn.{p}_proj.bias"] for p in "qkv"], GROUPS),
                    0,
                ),
                "self_attention.linear_proj.weight": (own["self_attn.o_proj.weight"], 1),
                "self_attention.linear_proj.bias": (own["self_attn.o_proj.bias"], None),
                "mlp.linear_fc1.layer_norm_weight": (own["post_attention_layernorm.weight"], None),
                "mlp.linear_fc1.weight": (
                    by_group([own["mlp.gate_proj.weight"], own["mlp.up_proj.weight"]], slices),
                    0,
                ),
                "mlp.linear_fc2.weight": (own["mlp.down_proj.weight"], 1),
            }
            whole |= {f"decoder.layers.{local}.{name}": item for name, item in layer.items()}
        last_row = torch.arange(PADDED).clamp(max=VOCABULARY - 1)
        if stage == 0:
            whole["embedding.word_embeddings.weight"] = (state["model.embed_tokens.weight"][last_row], 0)
        if stage == stages - 1:
            whole["decoder.final_layernorm.weight"] = (state["model.norm.weight"], None)
            whole["output_layer.weight"] = (state["lm_head.weight"][last_row], 0)
        for rank in range(slices):
            folder = f"mp_rank_{rank:02}" + (f"_{stage:03}" if stages > 1 else "")
            ranks[folder] = {name: t if dim is None else t.chunk(slices, dim)[rank] for name, (t, dim) in whole.items()}
    return ranks


class AttnBackend(enum.Enum):
    auto = 5


AttnBackend.__module__ = "megatron.core.transformer.enums"
sys.modules |= dict.fromkeys(("megatron", "megatron.core.transformer.enums"), sys.modules[__name__])


def save_megatron(name: str, ranks: dict[str, State], slices: int, stages: int) -> None:
    """With the keys of megatron.training.checkpointing.generate_state_dict."""
    args = argparse.Namespace(
        tensor_model_parallel_size=slices,
        pipeline_model_parallel_size=stages,
        expert_model_parallel_size=1,
        num_experts=None,
        swiglu=True,
        group_query_attention=True,
        num_query_groups=GROUPS,
        params_dtype=torch.bfloat16,
        attention_backend=AttnBackend.auto,
    )
    rng = {
        "random_rng_state": random.getstate(),
        "np_rng_state": np.random.get_state(),
        "torch_rng_state": torch.get_rng_state(),
    }
    for folder, model in ranks.items():
        path = OUT / name / "iter_0000010" / folder / "model_optim_rng.pt"
        path.parent.mkdir(parents=True)
        extra = {"decoder.layers.0.mlp.linear_fc1._extra_state": io.BytesIO(b"x"), "output_layer._extra_state": None}
        torch.save(
            {"args": args, "checkpoint_version": 3.0, "iteration": 10, "model": model | extra, "rng_state": [rng]}, path
        )
    (OUT / name / "latest_checkpointed_iteration.txt").write_text("10")


def save_distributed(states: dict[str, State]) -> None:
    """By two real ranks, which split matrices by rows and by columns in turn."""
    child = os.fork()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{OUT}/store", rank=int(child == 0), world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    for name, state in states.items():
        shards = {key: distribute_tensor(t, mesh, [Shard(i % t.dim())]) for i, (key, t) in enumerate(state.items())}
        dcp.save({"model": shards, "step": 10}, checkpoint_id=OUT / name)
    dist.destroy_process_group()
    if child == 0:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def write_formats(model: Any, optimizer: Any) -> None:
    state = model.state_dict()
    model.save_pretrained(OUT / "hf")
    model.save_pretrained(OUT / "shards", max_shard_size="200KB")
    model.save_pretrained(OUT / "bin-shards", max_shard_size="200KB", safe_serialization=False)
    for dtype in "bfloat16", "float16", "float8_e4m3fn":
        save(dtype, {name: tensor.to(getattr(torch, dtype)) for name, tensor in state.items()})
    training = {"epoch": 1, "model": torch.nn.DataParallel(model).state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(training, OUT / "training.pt")
    torch.save(training, OUT / "protocol4.pt", pickle_protocol=4)
    training = copy.deepcopy(training)
    training["optimizer"]["state"][3]["exp_avg"][1, 2] += 1e-3
    torch.save(training, OUT / "wrong-moment.pt")
    torch.save({name: t.T if "proj.weight" in name else t for name, t in state.items()}, OUT / "views.pt")
    torch.save(model, OUT / "module.pt")
    arrays = {name: tensor.numpy() for name, tensor in state.items()}
    np.savez(OUT / "plain.npz", **arrays)
    np.savez_compressed(OUT / "compressed.npz", **{name: np.asfortranarray(array) for name, array in arrays.items()})
    dcp.save(dict(state), checkpoint_id=OUT / "dcp-one", no_dist=True)


def write_conversions(state: State) -> None:
    half = {name: tensor.bfloat16() for name, tensor in state.items()}
    square, element = "model.layers.2.self_attn.o_proj.weight", "model.layers.3.self_attn.v_proj.weight"
    wrong = half[element].clone()
    wrong.view(torch.int16)[20, 7] += 1
    others = {".1.": ".2.", ".2.": ".1."}
    swapped = {name: half[name[:12] + others.get(name[12:15], name[12:15]) + name[15:]] for name in half}
    variants = {
        "healthy": half,
        "transposed": half | {square: half[square].T},
        "layers": swapped,
        "element": half | {element: wrong},
    }
    for name, variant in variants.items():
        save(f"hf-{name}", variant)
        save_megatron(f"megatron-{name}", to_megatron(variant, 2, 2), 2, 2)
    save_megatron("megatron-whole", to_megatron(half, 1, 1), 1, 1)
    ranks = to_megatron(half, 2, 2)
    first, second, name = ranks["mp_rank_00_001"], ranks["mp_rank_01_001"], "decoder.layers.0.mlp.linear_fc1.weight"
    first[name], second[name] = second[name], first[name]
    save_megatron("megatron-shards", ranks, 2, 2)
    # Megatron's own distributed format stacks the layers.
    whole = to_megatron(half, 1, 1)["mp_rank_00"]
    stacked = {
        name.replace(".0.", "."): torch.stack([whole[name.replace(".0.", f".{i}.")] for i in range(LAYERS)])
        for name in whole
        if ".0." in name
    }
    stacked |= {name: tensor for name, tensor in whole.items() if "layers" not in name}
    save_distributed({"dcp": state, "dcp-stacked": stacked, "dcp-element": variants["element"]})


def write_other_models() -> None:
    tied = trained(llama(tie_word_embeddings=True))[0]
    tied.save_pretrained(OUT / "tied")
    torch.save(tied.state_dict(), OUT / "tied.pt")
    save_megatron("tied-megatron", to_megatron(tied.state_dict(), 2, 2), 2, 2)
    fresh = llama().state_dict()
    save("fresh", fresh)
    save_megatron("fresh-megatron", to_megatron(fresh, 2, 2), 2, 2)

    gpt2 = trained(GPT2LMHeadModel(GPT2Config(vocab_size=VOCABULARY, n_positions=32, n_embd=64, n_layer=3, n_head=4)))[
        0
    ]
    gpt2.save_pretrained(OUT / "gpt2")
    linear = {}
    for name, tensor in gpt2.state_dict().items():
        turned = tensor.T if ".c_" in name and tensor.dim() == 2 else tensor
        parts = zip(("query", "key", "value"), turned.chunk(3), strict=True) if "c_attn" in name else [("", turned)]
        linear |= {name.replace("c_attn", part).replace("transformer.h", "blocks"): piece for part, piece in parts}
    save("gpt2-linear", linear)
    save("gpt2-forgotten", {name: t.T if name.endswith("attn.c_proj.weight") else t for name, t in linear.items()})

    bert = BertForMaskedLM(
        BertConfig(vocab_size=VOCABULARY, hidden_size=16, num_hidden_layers=2, num_attention_heads=4)
    )
    bert.save_pretrained(OUT / "bert")
    torch.save(bert.state_dict(), OUT / "bert.pt")

    kernels = torch.nn.Sequential(
        *(torch.nn.Conv2d(*sizes) for sizes in ((3, 16, 3), (16, 16, 3), (16, 32, 1)))
    ).state_dict()
    save("conv", kernels)
    np.savez(
        OUT / "conv-flax.npz",
        **{
            f"params/Conv_{name.replace('.weight', '/kernel')}": (t.permute(2, 3, 1, 0) if t.dim() == 4 else t).numpy()
            for name, t in kernels.items()
        },
    )


def write_dtypes() -> None:
    """Each that this version of safetensors shares with torch.save."""
    names = "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64"
    names += " float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"
    state = {f"{name}.weight": (torch.arange(12).view(3, 4) + 1).to(getattr(torch, name)) for name in names.split()}
    state = {name: tensor for name, tensor in state.items() if tensor.dtype in safetensors.torch._SIZE}
    save("dtypes", state)
    torch.save(state, OUT / "dtypes.pt")


def write_activations(model: Any) -> None:
    """As someone's hooks save them, and as SGLang's dumper does."""
    tokens = torch.randint(VOCABULARY, (2, 16))
    faulty = copy.deepcopy(model).bfloat16()
    faulty.model.layers[2].mlp.act_fn = torch.nn.ReLU()
    for run, network in ("fp32", copy.deepcopy(model)), ("bf16", copy.deepcopy(model).bfloat16()), ("relu", faulty):
        outputs: State = {}
        for name, module in network.named_modules():
            if name.endswith(("mlp", "norm", "o_proj", "lm_head")):
                module.register_forward_hook(
                    lambda _m, _i, out, name=name, kept=outputs: kept.update({name: out.detach()})
                )
        network(tokens)
        for folder in "hooks", "sglang":
            (OUT / f"{folder}-{run}").mkdir()
        torch.save(outputs, OUT / f"hooks-{run}.pt")
        for index, (name, value) in enumerate(outputs.items(), len(run)):
            if run == "fp32":
                np.save(OUT / f"hooks-{run}/{name}.npy", value.numpy())
            else:
                torch.save(value, OUT / f"hooks-{run}/{name}.pt")
            tags = {"step": 0, "rank": 0, "dump_index": index, "name": name, "recompute_status": "disabled"}
            torch.save(
                {"value": value, "meta": tags | {"world_size": 1}},
                OUT / f"sglang-{run}" / ("___".join(f"{k}={v}" for k, v in tags.items()) + ".pt"),
            )


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model, optimizer = trained(llama())
    write_conversions(model.state_dict())
    write_formats(model, optimizer)
    write_other_models()
    write_dtypes()
    write_activations(model)


if __name__ == "__main__":
    main()

"""Checkpoints that PyTorch, transformers, safetensors and NumPy have written."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def diagnose(module_drift, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    script = Path(__file__).with_name("write_checkpoints.py")
    subprocess.run([os.environ["DRIFT_TORCH_PYTHON"], script, folder], check=True, timeout=300)
    return lambda target, golden: module_drift.diagnose("-tp", folder / target, "-gp", folder / golden)


def findings(answer):
    assert answer["state"] == "done", answer["error"]
    return [f"{s['op']}: {s['reason']}" for s in answer["suspects"]] + answer["missing"]


SAME_AS_HF = """shards bin-shards bfloat16.safetensors float16.safetensors training.pt protocol4.pt views.pt plain.npz
    compressed.npz dcp-one dcp dcp-stacked megatron-healthy megatron-whole"""
HEALTHY = [
    *((name, "hf") for name in SAME_AS_HF.split()),
    ("float16.safetensors", "bfloat16.safetensors"),
    ("protocol4.pt", "training.pt"),
    ("megatron-healthy", "megatron-whole"),
    ("megatron-healthy", "dcp-stacked"),
    ("tied.pt", "tied"),
    ("bert.pt", "bert"),
    ("tied-megatron", "tied"),
    ("tied-megatron", "tied.pt"),
    ("fresh-megatron", "fresh.safetensors"),
    ("gpt2-linear.safetensors", "gpt2"),
    ("conv-flax.npz", "conv.safetensors"),
    ("dtypes.pt", "dtypes.safetensors"),
    ("hooks-bf16", "hooks-fp32"),
    ("sglang-bf16", "sglang-fp32"),
]


@pytest.mark.parametrize(("target", "golden"), HEALTHY)
def test_a_healthy_conversion_matches_both_ways(diagnose, target, golden):
    for answer in diagnose(target, golden), diagnose(golden, target):
        assert findings(answer) == []
        assert answer["verdict"] == "match"


@pytest.mark.parametrize(
    ("target", "golden", "first"),
    [
        ("hf-transposed.safetensors", "hf", "model.layers.2.self_attn.o_proj.weight: it is transposed"),
        ("hf-layers.safetensors", "hf", "model.layers.1.input_layernorm.weight: it is swapped with model.layers.2."),
        (
            "hf-element.safetensors",
            "hf",
            "model.layers.3.self_attn.v_proj.weight: it differs from the golden tensor in 1 of",
        ),
        ("dcp-element", "shards", "model.model.layers.3.self_attn.v_proj.weight: it differs"),
        ("megatron-transposed", "hf", "decoder.layers.2.self_attention.linear_proj.weight: it is transposed"),
        ("megatron-layers", "hf", "decoder.layers.1.self_attention.linear_qkv.layer_norm_weight: it is swapped"),
        ("megatron-shards", "hf", "decoder.layers.2.mlp.linear_fc1.weight: it is out of order"),
        ("megatron-shards", "megatron-whole", "decoder.layers.2.mlp.linear_fc1.weight: it is out of order"),
        ("megatron-element", "hf", "decoder.layers.3.self_attention.linear_qkv.weight: it differs"),
        ("hf-transposed.safetensors", "megatron-healthy", "model.layers.2.self_attn.o_proj.weight: it is transposed"),
        ("hf-layers.safetensors", "megatron-healthy", "model.layers.1.input_layernorm.weight: it is swapped"),
        ("hf-layers.safetensors", "dcp-stacked", "model.layers.1.input_layernorm.weight: it is swapped"),
        ("hf-element.safetensors", "megatron-healthy", "model.layers.3.self_attn.v_proj.weight: it differs"),
        ("hf", "megatron-shards", "model.layers.2.mlp.gate_proj.weight: it is out of order"),
        ("wrong-moment.pt", "training.pt", "optimizer.state.3.exp_avg: it differs"),
        ("gpt2-forgotten.safetensors", "gpt2", "blocks.0.attn.c_proj.weight is square and is not transposed"),
        ("hooks-relu.pt", "hooks-fp32.pt", "model.layers.2.mlp: it differs"),
        ("sglang-relu", "sglang-fp32", "step=0___rank=0___name=model.layers.2.mlp: it differs"),
    ],
)
def test_the_fault_is_named_first(diagnose, target, golden, first):
    assert findings(diagnose(target, golden))[0].startswith(first)


def test_a_cast_to_8_bits_is_no_other_fault_than_its_own_loss(diagnose):
    assert {suspect["kind"] for suspect in diagnose("float8_e4m3fn.safetensors", "hf")["suspects"]} <= {"precision"}


def test_a_pickled_module_is_refused(diagnose):
    error = diagnose("module.pt", "hf")["error"]
    assert "module.pt: its pickle" in error
    assert "names transformers.models.llama" in error

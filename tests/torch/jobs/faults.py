"""Bugs to plant in train.py's Llama. tests/torch/recorded_cases.py says who should be blamed for each."""

import os

import numpy
import torch
import torch.nn.functional as F
from transformers.models.llama import modeling_llama


def rank():
    return int(os.environ.get("RANK", 0))


def after(module, change):
    """Changes the module's result, inside its own call."""
    forward = module.forward
    module.forward = lambda *args, **kwargs: change(forward(*args, **kwargs))


def lose_token(x):
    x = x.clone()
    x[1, 5] = 0
    return x


class HalvedBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 0.5


class ForeignSilu(torch.autograd.Function):
    """Writes through a pointer, as a Triton kernel does."""

    @staticmethod
    def forward(ctx, x, slope):
        ctx.save_for_backward(x)
        out = torch.empty_like(x)
        view = x.detach().numpy()
        out.numpy()[:] = view / (1 + numpy.exp(-slope * view))
        return out

    @staticmethod
    def backward(ctx, gradient):
        return torch.ops.aten.silu_backward(gradient, *ctx.saved_tensors), None


def far_rotary(frequencies, dtype):
    def forward(x, position_ids):
        angles = ((position_ids[..., None] + 500).to(dtype) * frequencies.to(dtype)).repeat(1, 1, 2).float()
        return angles.cos().to(x.dtype), angles.sin().to(x.dtype)

    return forward


def replace_kernel(name, change):
    """Gives an op another kernel for bfloat16 on the CPU, under the dispatcher."""
    op = getattr(torch.ops.aten, name)

    def kernel(*tensors):
        wide = [tensor.float() if tensor.dtype == torch.bfloat16 else tensor for tensor in tensors]
        result = op.out(*wide, out=wide[0].new_empty(0))
        return change(result).bfloat16() if tensors[0].dtype == torch.bfloat16 else result

    replace_kernel.library = torch.library.Library("aten", "IMPL")
    replace_kernel.library.impl(name, kernel, "CPU")


def spoil_model(fault, model):
    if not fault:
        return
    llama = model.get_base_model() if hasattr(model, "get_base_model") else model
    first, last = llama.model.layers
    if fault == "rolled":
        after(last.mlp, lambda x: x.roll(1, 1))
    elif fault == "lost-token":
        after(last.mlp.down_proj, lose_token)
    elif fault == "halves-swapped":
        after(first.post_attention_layernorm, lambda x: torch.cat(x.chunk(2, -1)[::-1], -1))
    elif fault == "scaled" or (fault == "one-rank" and rank() == 1):
        after(last.mlp.act_fn, lambda x: x * 1.2)
    elif fault == "gelu":
        first.mlp.act_fn.forward = lambda x: F.gelu(x)
    elif fault == "attention-scale":
        last.self_attn.scaling = 1.0
    elif fault == "epsilon":
        last.input_layernorm.variance_epsilon = 1e-5
    elif fault == "not-causal":
        attend = last.self_attn.forward
        last.self_attn.is_causal = False
        last.self_attn.forward = lambda **kwargs: attend(**kwargs | {"attention_mask": None})
    elif fault == "rope-base":
        llama.model.rotary_emb.inv_freq = llama.model.rotary_emb.inv_freq**1.5
    elif fault == "coarse-angles":
        llama.model.rotary_emb.forward = far_rotary(llama.model.rotary_emb.inv_freq, torch.bfloat16)
    elif fault == "fine-angles":
        llama.model.rotary_emb.forward = far_rotary(llama.model.rotary_emb.inv_freq, torch.float32)
    elif fault == "rope-sign":
        modeling_llama.rotate_half = lambda x: torch.cat(x.chunk(2, -1)[::-1], -1)
    elif fault == "embedding-scale":
        after(llama.model.embed_tokens, lambda x: x * 8**0.5)
    elif fault == "cast":
        after(first.mlp.up_proj, lambda x: x.bfloat16().float())
    elif fault == "nan":
        after(last.mlp.gate_proj, lambda x: x * x.log())
    elif fault == "halved-backward":
        after(last.mlp.act_fn, HalvedBackward.apply)
    elif fault == "detached":
        after(last.self_attn.v_proj, lambda x: x.detach())
    elif fault == "frozen":
        first.mlp.up_proj.weight.requires_grad = False
    elif fault == "transposed":
        last.self_attn.o_proj.weight.data = last.self_attn.o_proj.weight.data.t().contiguous()
    elif fault == "untied":
        llama.lm_head.weight = torch.nn.Parameter(llama.lm_head.weight.detach().clone())
    elif fault == "dropout":
        last.self_attn.attention_dropout = 0.3
    elif fault == "lora-scale":
        last.mlp.down_proj.scaling["default"] *= 8
    elif fault == "weight-gradient":
        last.mlp.up_proj.weight.register_hook(lambda gradient: gradient * 2)
    elif fault in ("foreign", "foreign-wrong"):
        last.mlp.act_fn.forward = lambda x: ForeignSilu.apply(x, 1.702 if fault == "foreign-wrong" else 1.0)
    elif fault == "cache-position":
        rotate = llama.model.rotary_emb.forward
        llama.model.rotary_emb.forward = lambda x, position_ids: rotate(x, position_ids * (x.shape[1] > 1))
    elif fault == "kernel-high":
        replace_kernel("silu", lambda exact: exact * 1.01)
    elif fault == "kernel-truncates":
        replace_kernel("mm", lambda exact: (exact.view(torch.int32) & -65536).view(torch.float32))


def spoil_wrapped(fault, model):
    if fault == "swapped-shards":
        weight = model.model.layers[1].mlp.up_proj.weight
        with torch.no_grad():
            weight.to_local().copy_(weight.full_tensor().chunk(2)[1 - rank()])
    elif fault == "no-sync":
        model.require_backward_grad_sync = False
    elif fault == "unreduced":
        down = model.model.layers[0].mlp.down_proj
        down._forward_hooks.clear()
        down.register_forward_hook(lambda module, args, partial: partial.to_local())


def spoil_batch(fault, tokens):
    if fault == "other-token":
        tokens[2, 7] = tokens[2, 7] % 90 + 1
    elif fault == "same-data":
        tokens[2:] = tokens[:2]
    return tokens


def spoil_labels(fault, tokens):
    return tokens.roll(1, 1) if fault == "shifted-labels" else tokens


def spoil_gradients(fault, model):
    if fault == "library-clip":
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    elif fault in ("own-clip", "local-clip"):
        shards = [p.grad.to_local() if hasattr(p.grad, "to_local") else p.grad for p in model.parameters()]
        length = torch.stack([shard.norm() for shard in shards]).norm()
        torch._foreach_mul_(shards, 0.1 / (length + 1e-6))
    for parameter in model.parameters() if fault == "divided-twice" else ():
        parameter.grad.div_(2)


def optimizer_settings(fault):
    return {"lr": 2e-3 if fault == "rate" else 1e-3, "weight_decay": 0.1 if fault == "decay" else 0.0}

"""PyTorch's own tensor, sequence and data parallelism, applied to a model of the transformers library."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

COLUMNS = {"q_proj", "k_proj", "v_proj", "gate_proj", "up_proj", "c_fc"}
ROWS = {"o_proj", "down_proj", "c_proj"}


def local_row_forward(linear: nn.Linear, bug: str, x: DTensor) -> DTensor:
    """A row-parallel layer that works on its own shard."""
    mesh, bias = x.device_mesh, None if linear.bias is None else linear.bias.to_local()
    if bug == "row-bias-gradient-halved":
        bias = bias / mesh.size()
    product = F.linear(x.to_local(), linear.weight.to_local(), bias)
    return DTensor.from_local(product, mesh, [Partial("avg" if bug == "scatter-averages" else "sum")])


def layer_plan(layer: nn.Module, sequence: bool, bug: str) -> dict[str, ParallelStyle]:
    plan: dict[str, ParallelStyle] = {}
    paths = [path for path, _ in layer.named_modules()]
    if "mlp.gate_up_proj" in paths:
        if bug == "fused-projection-split-in-halves":
            return {"mlp.gate_up_proj": ColwiseParallel(), "mlp.down_proj": RowwiseParallel()}
        return {
            "mlp.gate_up_proj": ColwiseParallel(output_layouts=Replicate()),
            "mlp.down_proj": RowwiseParallel(input_layouts=Replicate()),
        }
    for path in paths:
        name = path.rpartition(".")[2]
        if name in COLUMNS:
            plan[path] = ColwiseParallel()
        elif name in ROWS:
            plan[path] = RowwiseParallel(output_layouts=Shard(1) if sequence else Replicate())
        elif sequence and name.endswith("layernorm"):
            plan[path] = SequenceParallel()
    if sequence:
        plan["self_attn"] = PrepareModuleInput(
            input_kwarg_layouts={"hidden_states": Shard(1)}, desired_input_kwarg_layouts={"hidden_states": Replicate()}
        )
        plan["mlp"] = PrepareModuleInput(input_layouts=Shard(1), desired_input_layouts=Replicate())
    return plan


def split_tensors(model: nn.Module, mesh: DeviceMesh, sequence: bool, bug: str) -> None:
    layers = model.model.layers
    for layer in layers:
        parallelize_module(layer, mesh, layer_plan(layer, sequence, bug))
    if sequence:
        scatter = PrepareModuleInput(input_layouts=Replicate(), desired_input_layouts=Shard(1), use_local_output=True)
        head = ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate())
        parallelize_module(model, mesh, {"model.layers.0": scatter, "model.norm": SequenceParallel(), "lm_head": head})
    rewritten = {
        "row-bias-on-every-rank": ["0.mlp.c_proj", "1.mlp.c_proj"],
        "row-bias-gradient-halved": ["0.self_attn.o_proj", "1.self_attn.o_proj"],
        "scatter-averages": ["1.self_attn.o_proj"],
    }
    for path in rewritten.get(bug, ()):
        linear = layers.get_submodule(path)
        linear.forward = partial(local_row_forward, linear, bug)


def split_data(model: nn.Module, mesh: DeviceMesh, wrapper: str, precision: str) -> nn.Module:
    """`wrapper` is ddp, fsdp1 or fsdp2. A mesh of two dimensions makes the last one hybrid."""
    if wrapper == "ddp":
        return nn.parallel.DistributedDataParallel(model, process_group=mesh.get_group())
    layers = model.model.layers
    if wrapper == "fsdp1":
        policy = ModuleWrapPolicy({type(layers[0])})
        return fsdp.FullyShardedDataParallel(
            model, auto_wrap_policy=policy, device_id=torch.device("cpu"), use_orig_params=True
        )
    mixed = fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.float32, cast_forward_inputs=False)
    for module in (*layers, model):
        fsdp.fully_shard(module, mesh=mesh, **({"mp_policy": mixed} if precision == "bf16-gathered" else {}))
    return model

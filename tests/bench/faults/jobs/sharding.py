"""PyTorch's own tensor, sequence and data parallelism, applied to a model of the transformers library."""

from collections.abc import Callable

import torch
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

Plan = Callable[[nn.Module, bool], dict[str, ParallelStyle]]
COLUMNS = {"q_proj", "k_proj", "v_proj", "gate_proj", "up_proj", "c_fc"}
ROWS = {"o_proj", "down_proj", "c_proj"}


def layer_plan(layer: nn.Module, sequence: bool) -> dict[str, ParallelStyle]:
    plan: dict[str, ParallelStyle] = {}
    paths = [path for path, _ in layer.named_modules()]
    if "mlp.gate_up_proj" in paths:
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


def split_tensors(model: nn.Module, mesh: DeviceMesh, sequence: bool, plan: Plan = layer_plan) -> None:
    layers = model.model.layers
    for layer in layers:
        parallelize_module(layer, mesh, plan(layer, sequence))
    if sequence:
        scatter = PrepareModuleInput(input_layouts=Replicate(), desired_input_layouts=Shard(1), use_local_output=True)
        head = ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate())
        parallelize_module(model, mesh, {"model.layers.0": scatter, "model.norm": SequenceParallel(), "lm_head": head})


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

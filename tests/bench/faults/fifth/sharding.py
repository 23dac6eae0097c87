"""Tensor parallelism with the set's bugs."""

from functools import partial

import torch.nn.functional as F
from jobs import sharding
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    RowwiseParallel,
)


def local_row_forward(linear: nn.Linear, bug: str, x: DTensor) -> DTensor:
    """A row-parallel layer that works on its own shard."""
    mesh, bias = x.device_mesh, None if linear.bias is None else linear.bias.to_local()
    if bug == "row-bias-gradient-halved":
        bias = bias / mesh.size()
    product = F.linear(x.to_local(), linear.weight.to_local(), bias)
    return DTensor.from_local(product, mesh, [Partial("avg" if bug == "scatter-averages" else "sum")])


def faulty_plan(layer: nn.Module, sequence: bool, bug: str) -> dict[str, ParallelStyle]:
    if bug == "fused-projection-split-in-halves":
        return {"mlp.gate_up_proj": ColwiseParallel(), "mlp.down_proj": RowwiseParallel()}
    return sharding.layer_plan(layer, sequence)


def split_tensors(model: nn.Module, mesh: DeviceMesh, sequence: bool, bug: str) -> None:
    sharding.split_tensors(model, mesh, sequence, partial(faulty_plan, bug=bug))
    rewritten = {
        "row-bias-on-every-rank": ["0.mlp.c_proj", "1.mlp.c_proj"],
        "row-bias-gradient-halved": ["0.self_attn.o_proj", "1.self_attn.o_proj"],
        "scatter-averages": ["1.self_attn.o_proj"],
    }
    for path in rewritten.get(bug, ()):
        linear = model.model.layers.get_submodule(path)
        linear.forward = partial(local_row_forward, linear, bug)

"""The results that no layout changes. They show, without the dumps, whether a pair is healthy."""

import statistics
from collections.abc import Iterable, Mapping
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.tensor import DTensor

# By kind (loss, logits, gradients, updates), whole tensors under names that no wrapper changes.
Outcome = dict[str, dict[str, torch.Tensor]]

WRAPPERS = {"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}
# The relative error that a healthy pair may have in fp32, and in 16 bits. Adam magnifies errors in small gradients.
TOLERANCES = {"loss": (3e-5, 0.01), "logits": (1e-4, 0.03), "gradients": (5e-4, 0.08), "updates": (5e-3, 0.25)}
# A loss is one number, whose rounding errors may cancel by chance.
BF16_LOSS_ERROR = 3e-4


def whole(tensors: Iterable[tuple[str, torch.Tensor | None]]) -> dict[str, torch.Tensor]:
    """Copies of the tensors. Every rank must call it, since it gathers DTensors."""
    copies = {}
    for name, tensor in tensors:
        if tensor is not None:
            full = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
            copies[".".join(part for part in name.split(".") if part not in WRAPPERS)] = full.detach().float().clone()
    return copies


def snapshot(model: nn.Module) -> Outcome:
    """The whole weights and gradients."""
    is_flat = isinstance(model, FullyShardedDataParallel)
    with FullyShardedDataParallel.summon_full_params(model, with_grads=True) if is_flat else nullcontext():
        named = [(name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad]
        return {"weights": whole(named), "gradients": whole((name, parameter.grad) for name, parameter in named)}


def updates(before: Outcome, after: Outcome) -> dict[str, torch.Tensor]:
    return {name: weight - before["weights"][name] for name, weight in after["weights"].items()}


def mean_over_ranks(value: torch.Tensor) -> torch.Tensor:
    if not dist.is_initialized():
        return value
    dist.all_reduce(value)
    return value / dist.get_world_size()


def merged(ranks: list[Outcome], kind: str) -> dict[str, torch.Tensor]:
    return {name: tensor for rank in ranks for name, tensor in rank.get(kind, {}).items()}


def kinds(ranks: list[Outcome]) -> list[str]:
    return sorted({kind for rank in ranks for kind in rank if rank[kind]})


def errors(ours: list[Outcome], theirs: list[Outcome], kind: str) -> dict[str, tuple[float, float]]:
    """For each tensor: the norm of its error on our worst rank, and its own norm. A missing tensor is all error."""
    found = {}
    for name, reference in merged(theirs, kind).items():
        copies = [rank[kind][name] for rank in ours if name in rank.get(kind, {})] or [torch.zeros(())]
        error = max(float((copy - reference).norm().nan_to_num(torch.inf)) for copy in copies)
        found[name] = (error, float(reference.norm()))
    return found


def distances(ours: list[Outcome], theirs: list[Outcome]) -> dict[str, float]:
    """The relative error of each kind, taken as one vector."""
    norms = {kind: torch.tensor(list(errors(ours, theirs, kind).values())).norm(dim=0) for kind in kinds(theirs)}
    return {kind: float(error / size) for kind, (error, size) in norms.items()}


def describe(found: Mapping[str, float]) -> str:
    return " ".join(f"{kind} {value:.1e}" for kind, value in found.items())


def require_healthy(ours: list[Outcome], theirs: list[Outcome], exact: bool) -> dict[str, float]:
    found = distances(ours, theirs)
    if not found or not all(value <= TOLERANCES[kind][not exact] for kind, value in found.items()):
        raise ValueError(f"the pair is not healthy: {describe(found)}")
    return found


def is_faint(faulty: list[Outcome], twin: list[Outcome], rounded: list[Outcome], exact: list[Outcome]) -> bool:
    """Whether the fault moves no tensor more than bf16 moves it, or moves the typical tensor of its kind."""
    for kind in kinds(twin):
        noise = {name: error / size for name, (error, size) in errors(rounded, exact, kind).items() if size}
        typical = BF16_LOSS_ERROR if kind == "loss" else statistics.median(noise.values())
        for name, (error, size) in errors(faulty, twin, kind).items():
            if error > size * max(noise.get(name, 0), typical):
                return False
    return True

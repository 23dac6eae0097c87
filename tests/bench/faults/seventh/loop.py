"""The training loop with the set's models, data and bugs."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from jobs.batches import label_count
from jobs.loop import LoopJob
from jobs.recorder import unrecorded
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule

from seventh import data, fusions, models, plants
from seventh.updates import Updater


def average_in_eight_bits(group: dist.ProcessGroup | None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    with unrecorded():
        bucket.buffer().copy_(bucket.buffer().to(torch.float8_e4m3fn))
    return allreduce_hook(group, bucket)


@dataclass(frozen=True)
class Loop(LoopJob):
    def build(self) -> tuple[nn.Module, Updater]:
        model = models.build(self.model, self.attention, self.precision)
        for name in self.fusions:
            fusions.FUSIONS[name](model)
        self.add_checkpointing(model)
        if self.adapters:
            model = models.with_adapters(model)
        plants.plant(model, self.bug)
        model = self.distribute(model)
        if self.bug == "gradients-sent-in-eight-bits":
            model.register_comm_hook(None, average_in_eight_bits)
        if self.bug == "hybrid-divides-by-shards":
            for module in model.modules():
                if isinstance(module, FSDPModule):
                    module.set_force_sum_reduction_for_comms(True)
                    module.set_gradient_divide_factor(self.dp // 2)
        return model, Updater(model, self.optimizer, self.clip, self.bug, self.precision == "fp16-autocast")

    def split_tensors(self, model: nn.Module, mesh: DeviceMesh) -> None:
        super().split_tensors(model, mesh)
        for path, module in model.named_modules():
            if path.endswith(("q_norm", "k_norm")):
                fusions.split_wide_norm(module, mesh, self.bug)

    def load_weights(self, model: nn.Module, weights: dict[str, Tensor]) -> None:
        if self.bug == "checkpoint-saved-in-bf16":
            weights = {name: value.bfloat16() for name, value in weights.items()}
        super().load_weights(model, weights)

    def begin(self, model: nn.Module, step: int) -> None:
        if self.bug == "one-value-corrupted" and step == 1 and dist.get_rank() == 2:
            plants.corrupt_one_value(model.module.transformer.h[1].mlp.c_proj)

    def load(self, step: int) -> list[dict]:
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        parts = torch.arange(data.SAMPLES).view(self.dp, self.micro_batches, -1)
        mine = parts[(dist.get_rank() if self.world else 0) // self.tp].tolist()
        if self.bug == "micro-batch-read-twice":
            mine[-1] = mine[-2]
        labels = label_count(data.batch(self.model, step, self.layout, parts.flatten().tolist(), dtype)) / self.dp
        batches = [data.batch(self.model, step, self.layout, chosen, dtype) for chosen in mine]
        if self.model in models.SELF_AVERAGING:
            return [batch | {"share": label_count(batch) / labels} for batch in batches]
        return [batch | {"num_items_in_batch": labels} for batch in batches]

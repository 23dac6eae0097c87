"""Trainer with the set's models, data and bugs."""

from dataclasses import dataclass

import torch
import transformers as hf
from jobs.batches import Batch, collate
from jobs.recorder import Recorder
from jobs.trainer import InOrder, TrainerJob

from seventh import data, models


@dataclass(frozen=True)
class Trained(TrainerJob):
    def collate(self, rows: list[torch.Tensor]) -> Batch:
        batch = collate(rows, "right")
        return batch | {"labels": batch["input_ids"]} if self.bug == "padding-is-trained-on" else batch

    def trainer(self, recorder: Recorder, callback: hf.TrainerCallback) -> hf.Trainer:
        settings = {"learning_rate": 2e-3, "lr_scheduler_type": "polynomial", "max_grad_norm": 5.0}
        model = models.build(self.model, "sdpa", self.precision)
        trainer = InOrder(
            models.with_adapters(model) if self.adapters else model,
            self.arguments(recorder, data.SAMPLES, **settings),
            self.collate,
            [row for step in range(self.earlier_steps + self.steps) for row in data.documents(step, ragged=True)],
            callbacks=[callback],
        )
        if self.bug == "loss-divided-again":
            trainer.accelerator.gradient_accumulation_steps = self.micro_batches
        return trainer

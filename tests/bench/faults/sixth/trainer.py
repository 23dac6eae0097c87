"""Trainer with the set's models, data and bugs."""

from dataclasses import dataclass

import torch
import transformers as hf
from jobs.batches import IGNORED, Batch, collate
from jobs.recorder import Recorder, unrecorded
from jobs.trainer import InOrder, TrainerJob

from sixth import data, models


@dataclass(frozen=True)
class Trained(TrainerJob):
    layout: str = "right"

    def collate(self, rows: list[torch.Tensor]) -> Batch:
        batch = collate(rows, self.layout)
        if self.bug == "end-token-masked":
            with unrecorded():
                batch["labels"][batch["labels"] == models.END] = IGNORED
        return batch

    def trainer(self, recorder: Recorder, callback: hf.TrainerCallback) -> hf.Trainer:
        settings = {"learning_rate": 3e-3, "weight_decay": 0.05, "lr_scheduler_type": "cosine", "max_grad_norm": 2.0}
        noise = 5.0 if self.bug == "embedding-noise-left-on" else None
        model = models.build(self.model, "sdpa", self.precision)
        trainer = InOrder(
            models.with_adapters(model, "lora") if self.adapters else model,
            self.arguments(recorder, data.SAMPLES, neftune_noise_alpha=noise, **settings),
            self.collate,
            [row for step in range(self.earlier_steps + self.steps) for row in data.documents(step, ragged=True)],
            callbacks=[callback],
        )
        if self.bug == "label-count-not-passed-on":
            compute = trainer.compute_loss
            trainer.compute_loss = lambda model, inputs, **_: compute(model, inputs)
        return trainer

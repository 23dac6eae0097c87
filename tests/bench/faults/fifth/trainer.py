"""Trainer with the set's models, data and bugs."""

from dataclasses import dataclass

import transformers as hf
from jobs.batches import collate
from jobs.recorder import Recorder
from jobs.trainer import InOrder, TrainerJob
from transformers import Trainer

from fifth import data, models


@dataclass(frozen=True)
class Trained(TrainerJob):
    layout: str = "right"
    label_smoothing: float = 0.0

    def trainer(self, recorder: Recorder, callback: hf.TrainerCallback) -> Trainer:
        total = self.earlier_steps + self.steps
        settings = {"learning_rate": 6e-3, "weight_decay": 0.2, "label_smoothing_factor": self.label_smoothing}
        arguments = self.arguments(recorder, data.SAMPLES, **settings)
        model = models.build(self.model, "sdpa", self.precision)
        trainer = InOrder(
            models.with_adapters(model, self.adapters) if self.adapters else model,
            arguments,
            lambda rows: collate(rows, self.layout),
            [row for step in range(total) for row in data.documents(step, ragged=True)],
            callbacks=[callback],
        )
        if self.bug == "trainer-decays-norms":
            trainer.get_decay_parameter_names = lambda model: [name for name, _ in model.named_parameters()]
        return trainer

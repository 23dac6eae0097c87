"""The transformers library's Trainer, with the dumper in a callback."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers as hf
from transformers import Trainer, TrainingArguments

from jobs.outcomes import Outcome, snapshot, updates, whole
from jobs.pairs import Job
from jobs.recorder import Recorder


class Dumping(hf.TrainerCallback):
    def __init__(self, recorder: Recorder, first_step: int) -> None:
        self.recorder, self.first_step = recorder, first_step
        self.gradients: list[tuple[str, torch.Tensor | None]] = []

    def on_step_begin(self, _arguments: Any, state: hf.TrainerState, _control: Any, **parts: Any) -> None:
        if state.global_step >= self.first_step:
            self.recorder.start(parts["model"])

    def on_pre_optimizer_step(self, *_: Any, **parts: Any) -> None:
        self.gradients = [(name, parameter.grad) for name, parameter in parts["model"].named_parameters()]

    def on_step_end(self, _arguments: Any, state: hf.TrainerState, _control: Any, **_: Any) -> None:
        if state.global_step > self.first_step:
            self.recorder.stop()


class InOrder(Trainer):
    def _get_train_sampler(self, *_: Any) -> torch.utils.data.Sampler:
        return torch.utils.data.SequentialSampler(self.train_dataset)


@dataclass(frozen=True)
class TrainerJob(Job):
    model: str
    micro_batches: int = 1
    steps: int = 2
    earlier_steps: int = 0
    resumed: bool = False
    adapters: int = 0
    checkpointing: bool = False

    def trainer(self, recorder: Recorder, callback: hf.TrainerCallback) -> Trainer:
        raise NotImplementedError

    def arguments(self, recorder: Recorder, samples: int, **settings: Any) -> TrainingArguments:
        """`samples` is the size of a step's whole batch."""
        total = self.earlier_steps + self.steps
        return TrainingArguments(
            output_dir=str(recorder.scratch / "trainer"),
            use_cpu=True,
            bf16=self.precision == "bf16-autocast",
            per_device_train_batch_size=samples // self.micro_batches,
            gradient_accumulation_steps=self.micro_batches,
            gradient_checkpointing=self.checkpointing,
            gradient_checkpointing_kwargs={"use_reentrant": False},
            max_steps=total,
            adam_epsilon=1e-6,
            save_strategy="steps" if self.resumed else "no",
            save_steps=self.earlier_steps or total,
            logging_steps=1,
            report_to=[],
            disable_tqdm=True,
            remove_unused_columns=False,
            **settings,
        )

    def run(self, recorder: Recorder) -> Outcome:
        checkpoint = None
        if self.resumed:
            self.trainer(recorder, hf.TrainerCallback()).train()
            checkpoint = str(recorder.scratch / "trainer" / f"checkpoint-{self.earlier_steps}")
        else:
            recorder.number_from(self.earlier_steps)
        dumping = Dumping(recorder, self.earlier_steps)
        trainer = self.trainer(recorder, dumping)
        before = snapshot(trainer.model)
        trainer.train(checkpoint)
        # The log rounds each loss to four places.
        losses = torch.tensor([line["loss"] for line in trainer.state.log_history if "loss" in line])
        return {
            "loss": {"all": losses},
            "gradients": whole(dumping.gradients),
            "updates": updates(before, snapshot(trainer.model)),
        }

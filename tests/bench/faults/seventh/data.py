"""Each step's samples."""

import torch
from jobs.batches import IGNORED, Batch, collate

from seventh import models

SAMPLES = 12
LENGTH = 20
MASK = 3


def generator(step: int) -> torch.Generator:
    return torch.Generator().manual_seed(7300 + 11 * step)


def tokens(step: int) -> torch.Tensor:
    """The step's samples at full length. Some tokens are far more common than others, as words are."""
    ranks = (torch.rand(SAMPLES, LENGTH, generator=generator(step)) ** 2 * (models.VOCABULARY - 4)).long()
    return 4 + ranks * 37 % (models.VOCABULARY - 4)


def documents(step: int, ragged: bool) -> list[torch.Tensor]:
    lengths = torch.randint(7 if ragged else LENGTH, LENGTH + 1, (SAMPLES,), generator=generator(step + 100))
    lengths[0] = LENGTH  # Sequence parallelism needs an even width.
    return [row[:length] for row, length in zip(tokens(step), lengths.tolist(), strict=True)]


def batch(model: str, step: int, layout: str, chosen: list[int], dtype: torch.dtype) -> Batch:
    """The chosen ones of the step's samples. `dtype` is that of images and sounds."""
    if model in models.IMAGE_MODELS:
        labels = (torch.arange(SAMPLES) ** 2 + step) % models.CLASSES
        stripes = torch.sin(torch.arange(20) * (1 + labels.view(-1, 1, 1, 1)) / 3)
        images = stripes + 0.7 * torch.randn(SAMPLES, 3, 20, 20, generator=generator(step))
        return {"pixel_values": images[chosen].to(dtype), "labels": labels[chosen]}
    rows = documents(step, layout != "full")
    made = collate([rows[index] for index in chosen], layout)
    if model == "whisper":
        sounds = torch.randn(SAMPLES, models.MELS, models.FRAMES, generator=generator(step))
        return {"input_features": sounds[chosen].to(dtype), "labels": made["labels"][:, 1:].clone()}
    if model == "marian":
        made["labels"] = made["labels"][:, 1:].clone()
    if model == "distilbert":
        hidden = made["input_ids"] % 5 == 2
        made["input_ids"] = made["input_ids"].masked_fill(hidden, MASK)
        made["labels"] = made["labels"].masked_fill(~hidden, IGNORED)
    return made

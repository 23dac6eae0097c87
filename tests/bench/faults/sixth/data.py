"""Each step's samples."""

import torch
from jobs.batches import IGNORED, Batch, collate

from sixth.models import DENOISERS, END, IMAGE_MODELS, VOCABULARY

SAMPLES = 24
LENGTH = 14
MASK = 3


def documents(step: int, ragged: bool) -> list[torch.Tensor]:
    """Random walks over the vocabulary, each closed by the end token."""
    random = torch.Generator().manual_seed(6100 + step)
    strides = torch.randint(1, 4, (SAMPLES, LENGTH), generator=random) ** 3
    starts = torch.randint(VOCABULARY, (SAMPLES, 1), generator=random)
    rows = 4 + (starts + strides.cumsum(1)) % (VOCABULARY - 4)
    lengths = torch.randint(5, LENGTH + 1, (SAMPLES,), generator=random).tolist() if ragged else [LENGTH] * SAMPLES
    return [torch.cat([row[: length - 1], torch.tensor([END])]) for row, length in zip(rows, lengths, strict=True)]


def batch(model: str, step: int, layout: str, chosen: list[int]) -> Batch:
    """The chosen ones of the step's samples."""
    if model in IMAGE_MODELS:
        random = torch.Generator().manual_seed(6200 + step)
        labels = torch.randint(7, (SAMPLES,), generator=random)
        tints = torch.randn(7, 3, 1, 1, generator=torch.Generator().manual_seed(63))
        images = torch.randn(SAMPLES, 3, 24, 24, generator=random) + 0.5 * tints[labels]
        return {"pixel_values": images[chosen], "labels": labels[chosen]}
    rows = documents(step, layout != "full")
    made = collate([rows[index] for index in chosen], layout)
    if model in DENOISERS:
        hidden = made["input_ids"] % 4 == 1
        made["input_ids"] = made["input_ids"].masked_fill(hidden, MASK)
        if model == "electra":
            made["labels"] = made["labels"].masked_fill(~hidden, IGNORED)
    return made


def tokens(step: int) -> torch.Tensor:
    """The step's samples at full length."""
    return torch.stack(documents(step, ragged=False))

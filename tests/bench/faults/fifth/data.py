"""Each step's samples, and the ways to lay them out as a batch."""

import torch
from jobs.batches import IGNORED, Batch, collate

from fifth.models import IMAGE_MODELS, UNSHIFTED_MODELS, VOCABULARY

SAMPLES = 12
LENGTH = 20


def documents(step: int, ragged: bool) -> list[torch.Tensor]:
    """Tokens with Zipf's frequencies, spread over the vocabulary."""
    order = 3 + torch.randperm(VOCABULARY - 3, generator=torch.Generator().manual_seed(1))
    random = torch.Generator().manual_seed(100 + step)
    ranks = torch.multinomial(1 / torch.arange(3.0, VOCABULARY), SAMPLES * LENGTH, True, generator=random)
    lengths = torch.randint(7, LENGTH + 1, (SAMPLES,), generator=random).tolist() if ragged else [LENGTH] * SAMPLES
    return [row[:length] for row, length in zip(order[ranks].view(SAMPLES, LENGTH), lengths, strict=True)]


def batch(model: str, step: int, layout: str, part: int = 0, parts: int = 1) -> Batch:
    """One of `parts` equal shares of the step's samples."""
    share = slice(part * SAMPLES // parts, (part + 1) * SAMPLES // parts)
    if model in IMAGE_MODELS:
        random = torch.Generator().manual_seed(200 + step)
        labels = torch.randint(10, (SAMPLES,), generator=random)
        images = torch.randn(SAMPLES, 3, 16, 16, generator=random) + labels.view(-1, 1, 1, 1) / 10
        return {"pixel_values": images[share], "labels": labels[share]}
    made = collate(documents(step, layout != "full")[share], layout)
    if model in UNSHIFTED_MODELS:
        hidden = (torch.arange(made["labels"].shape[1]) % 3 == 1) & (made["labels"] != IGNORED)
        made["input_ids"] = made["input_ids"].masked_fill(hidden, 1)
        made["labels"] = made["labels"].masked_fill(~hidden, IGNORED) if model == "bert" else made["labels"]
    return made

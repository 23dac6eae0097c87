"""The ways to lay documents out as a batch."""

import torch
from torch.nn.utils.rnn import pad_sequence

Batch = dict[str, torch.Tensor]
IGNORED = -100


def collate(rows: list[torch.Tensor], layout: str) -> Batch:
    """`layout` is full, right or left for the side of the padding, or packed."""
    labels = [torch.cat([torch.tensor([IGNORED]), row[1:]]) for row in rows]
    if layout == "packed":
        positions = [torch.arange(len(row)) for row in rows]
        parts = {"input_ids": rows, "labels": labels, "position_ids": positions}
        return {name: torch.cat(pieces)[None] for name, pieces in parts.items()}
    side = "left" if layout == "left" else "right"
    batch = {"input_ids": pad_sequence(rows, True, 0, side), "labels": pad_sequence(labels, True, IGNORED, side)}
    if layout != "full":
        batch["attention_mask"] = (batch["input_ids"] != 0).long()
    if layout == "left":
        batch["position_ids"] = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    return batch


def label_count(made: Batch) -> int:
    return int((made["labels"] != IGNORED).sum())

"""A part of a decoder of the transformers library, for torch.distributed.pipelining."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Stage(nn.Module):
    """Some of the model's layers, under the numbers that they have in the whole."""

    def __init__(self, model: nn.Module, mine: Iterable[int], first: bool, last: bool) -> None:
        super().__init__()
        body = model.model
        self.embed_tokens = body.embed_tokens if first else None
        self.rotary_emb = body.rotary_emb
        self.layers = nn.ModuleDict({str(n): body.layers[n] for n in mine})
        self.norm, self.lm_head = (body.norm, model.lm_head) if last else (None, None)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed_tokens(x) if self.embed_tokens else x
        angles = self.rotary_emb(x, torch.arange(x.shape[1])[None])
        for layer in self.layers.values():
            x = layer(x, position_embeddings=angles)
            x = x[0] if isinstance(x, tuple) else x
        return self.lm_head(self.norm(x)) if self.lm_head else x

"""Two training steps of a tiny transformer: python train.py [--bf16] [--bug], alone or under torchrun.

With --bug each token gets the attention of the one before it. The result has the right numbers in the wrong places, so
its Max, Min, Mean and Norm are right.
"""

import os
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, HEADS, VOCABULARY, BATCH, LENGTH = 32, 2, 64, 2, 8


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.proj = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).view(len(x), LENGTH, 3 * HEADS, -1).transpose(1, 2).chunk(3, dim=1)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        if "--bug" in sys.argv:
            heads = heads.roll(1, dims=2)
        return self.proj(heads.transpose(1, 2).reshape(x.shape))


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, bias=False)
        self.attn = Attention()
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        return self.head(x + self.attn(self.norm(x)))


rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
torch.manual_seed(0)
model: nn.Module = Model()
if ranks > 1:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randint(VOCABULARY, (2, BATCH, LENGTH + 1)):
    text = batch.chunk(ranks)[rank]
    with torch.autocast("cpu", torch.bfloat16, enabled="--bf16" in sys.argv):
        logits = model(text[:, :-1])
    loss = F.cross_entropy(logits.float().flatten(0, 1), text[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

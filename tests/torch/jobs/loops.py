"""Small jobs of many kinds in PyTorch alone. Each word of argv, as in "gan" or "gan:bf16", is a job and its variant.

Each is recorded into the folder of that name. The output says for each whether it ends with the same bits unrecorded.
"""

import contextlib
import copy
import gc
import json
import sys
import threading
from functools import partial

import drift
import torch
import torch._dynamo
from torch import nn
from torch.nn import functional as F


def mlp(*middle, outputs=16):
    return nn.Sequential(nn.Linear(16, 32), *middle, nn.Tanh(), nn.Linear(32, outputs))


def batches(count=3):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(16, 16, generator=generator) for _ in range(count)]


def precision(variant):
    dtype = torch.float16 if "fp16" in variant else torch.bfloat16
    return torch.autocast("cpu", dtype, enabled="16" in variant)


def loss_of(model, x, variant):
    with precision(variant):
        return (model(x).float() - x).square().mean()


def train(model, variant, optimizer=None, after=lambda: None, data=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=0.01)
    for x in data or batches():
        parts = x.chunk(2 if "halves" in variant else 1)
        for part in parts:
            (loss_of(model, part, variant) / len(parts)).backward()
        optimizer.step()
        optimizer.zero_grad()
        after()
    return model


class Apply(nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, x):
        return self.function(self.model, x)


def adam(variant):
    model = mlp(nn.LayerNorm(32))
    flags = {name: True for name in ("fused", "foreach", "amsgrad") if name in variant}
    return train(model, variant, torch.optim.AdamW(model.parameters(), lr=0.01, **flags))


def own_optimizer(variant):
    class Descent(torch.optim.Optimizer):
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.data.add_(weight.grad, alpha=-1 if weight.dim() == 1 and variant == "vectors" else -0.1)

    model = mlp()
    return train(model, variant, Descent(model.parameters(), {}))


def no_optimizer(variant):
    model = mlp()
    if variant == "with-one":
        return train(model, variant, torch.optim.SGD(model.parameters(), lr=0.1), data=batches(1))
    for x in batches(1):
        model.zero_grad()
        loss_of(model, x, variant).backward()
        for weight in model.parameters():
            weight.data -= (0.2 if "rate" in variant else 0.1) * weight.grad
    return model


def closure(variant, make=torch.optim.AdamW):
    def evaluate(x):
        optimizer.zero_grad()
        loss = loss_of(model, x, variant)
        loss.backward()
        if "doubled" in variant:
            model[0].weight.grad *= 2
        return loss

    model = mlp()
    optimizer = make(model.parameters(), lr=0.01)
    for x in batches():
        if "outside" in variant:
            evaluate(x)
        optimizer.step(None if "outside" in variant else partial(evaluate, x))
    return model


def lbfgs(variant):
    return closure(variant, lambda weights, lr: torch.optim.LBFGS(weights, lr=0.5, max_iter=3))


def scaler(variant):
    model = mlp(Apply(None, lambda _, x: x.log() if "nan" in variant else x))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused="fused" in variant)
    scale = 2.0**24 if "overflow" in variant else 2.0**12
    scaling = torch.amp.GradScaler("cpu", scale, backoff_factor=2.0**-12, enabled="fp16" in variant)
    for x in batches(4):
        scaling.scale(loss_of(model, x, variant)).backward()
        scaling.step(optimizer)
        scaling.update()
        optimizer.zero_grad()
    return model


def gan(variant):
    models = maker, critic = nn.ModuleList([mlp(), mlp(outputs=1)])
    optimizers = [torch.optim.Adam(model.parameters(), lr=0.001) for model in models]
    for x in batches(2):
        with precision(variant):
            fake = maker(x.flip(0))
            loss = F.softplus(-critic(x)).mean() + F.softplus(critic(fake.detach())).mean()
        if "stale" not in variant:
            optimizers[1].zero_grad()
        loss.backward()
        optimizers[1].step()
        with precision(variant):
            loss = F.softplus(-critic(fake)).mean()
        optimizers[0].zero_grad()
        loss.backward()
        optimizers[0].step()
    return models


def penalty(variant):
    model = mlp(outputs=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in batches():
        parts = x.chunk(2 if variant == "halves" else 1)
        for part in parts:
            with precision(variant):
                y = model(part.requires_grad_()).float()
            (slope,) = torch.autograd.grad(y.sum(), part, create_graph=True)
            slope = slope.detach() if variant == "cut" else slope
            ((y.square().mean() + slope.square().sum(1).mean()) / len(parts)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def statistics(variant):
    return train(mlp(nn.BatchNorm1d(32, momentum=0.01 if variant == "momentum" else 0.1)), variant)


def average(variant):
    @torch.no_grad()
    def follow():
        share = 0.1 if "decay" in variant else 0.01
        if "foreach" in variant:
            torch._foreach_lerp_(list(kept.parameters()), list(model.parameters()), share)
        elif "never" not in variant:
            for old, new in zip(kept.parameters(), model.parameters(), strict=True):
                old.mul_(1 - share).add_(new.data, alpha=share)

    model = mlp()
    kept = copy.deepcopy(model)
    train(model, variant, after=follow)
    return kept


def workers(variant):
    data = torch.utils.data.DataLoader(torch.cat(batches()), 16, num_workers=2 * (variant == "two"))
    return train(mlp(), variant, data=data)


def no_module(variant):
    weights = [(torch.randn(16, 16) / 4).requires_grad_() for _ in range(2)]

    def model(x):
        return ((x @ weights[0]).tanh() * (1.1 if variant == "scaled" else 1)) @ weights[1]

    train(model, variant, torch.optim.SGD(weights, lr=0.1))
    return torch.cat(weights)


@torch.no_grad()
def infer(model, variant):
    with precision(variant):
        return torch.cat([model(x) for x in batches()[0].chunk(2 if "halves" in variant else 1)]).float()


def scores(variant):
    factor = 2 if "doubled" in variant else 1
    return infer(Apply(mlp(outputs=1), lambda model, x: (model(x).squeeze(1) * factor).sigmoid()), variant)


def pooled(variant):
    def pool(model, x):
        return model[1](model[0](x.view(-1, 2, 16)).mean(1).roll(int(variant == "rolled"), 0))

    return infer(Apply(nn.ModuleList([mlp(), mlp()]), pool), variant)


def evaluation(variant):
    logits = infer(mlp(), variant)
    if variant == "warmer":
        logits = logits / 2
    return F.cross_entropy(logits, torch.arange(16).roll(int("shifted" in variant)))


def creeping(variant):
    """Each layer's fault is too small to stand out in bfloat16."""
    factor = torch.tensor(1.012 if "high" in variant else 1.0)
    layers = [Apply(nn.Linear(16, 16), lambda model, x: (x + 0.1 * model(x)) * factor) for _ in range(24)]
    return infer(nn.Sequential(*layers), variant)


def fused_layer(variant):
    """In evaluation it is one op, whose kernel calls others."""
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    dtype = torch.bfloat16 if variant and torch.__version__ < "2.5" else torch.float32  # There autocast fails in it.
    return infer(Apply(layer.to(dtype), lambda model, x: model(x.view(-1, 4, 16).to(dtype))), variant)


@torch.library.custom_op("loops::gram", mutates_args=())
def gram(x: torch.Tensor) -> torch.Tensor:
    return x @ x.T


def custom_op(variant):
    return infer(Apply(mlp(), lambda model, x: gram(model(x).float())), variant)


def spectral(variant):
    return train(mlp(nn.utils.parametrizations.spectral_norm(nn.Linear(32, 32))), variant)


def many_tokens(variant):
    """A CPU adds up the gradients of a norm's weights in 16 bits."""
    model = mlp(nn.LayerNorm(32)).to(torch.bfloat16 if variant == "bf16" else torch.float32)
    x = torch.cat(batches(256))
    (model(x.to(model[0].weight.dtype)).float() - 1).square().mean().backward()
    return model


def scripted(variant):
    with torch.jit.optimized_execution(False):
        return train(torch.jit.script(mlp()), variant)


def flat_weights(variant):
    """As FullyShardedDataParallel keeps them with use_orig_params."""
    model = Apply(nn.Linear(16, 16), lambda model, x: F.linear(x, model.weight.view(16, 16), model.bias))
    if variant == "flat":
        model.model.weight = nn.Parameter(model.model.weight.detach().flatten())
    return train(model, variant)


def loose_gradients(variant):
    model = mlp()
    loss = loss_of(model, batches()[0], variant) * (2 if variant == "doubled" else 1)
    return torch.autograd.grad(loss, model[0].weight)[0]


def threaded(variant):
    first, second, results = mlp(), mlp(nn.ReLU() if variant == "relu" else nn.GELU()), []
    x = infer(first, variant)
    thread = threading.Thread(target=lambda: results.append(second(x)))
    thread.start()
    thread.join()
    return results[0]


def bits_of(result):
    return [part.tolist() for part in (result.state_dict().values() if isinstance(result, nn.Module) else [result])]


def is_unchanged(name):
    job, _, variant = name.partition(":")
    results = []
    for block in (contextlib.nullcontext(), drift.record(name)):
        torch.manual_seed(0)
        with block:
            result = globals()[job](variant)
        results.append(str(bits_of(result)))
    return results[0] == results[1]


if __name__ == "__main__":
    gc.freeze()  # The recorder looks through all other objects for each new model.
    json.dump({name: is_unchanged(name) for name in sys.argv[1:]}, sys.stdout)

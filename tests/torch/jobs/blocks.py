"""Uses `with drift.record()` in awkward ways, each into the folder of its name, and prints the outcomes as JSON."""

import contextlib
import io
import json
import resource
import signal
import sys

import drift
import torch
from drift.recorder import options, sketch
from small import train


def plain():
    with drift.record("plain"):
        return train(4)


def again():
    try:
        plain()
    except FileExistsError as error:
        return str(error)


def full_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    with drift.record("full_disk"):
        weights = train(4)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    return weights


def unreadable():
    with drift.record("unreadable"):
        return train(4, lambda step, x: x.to_sparse().to_dense())


def crash():
    with contextlib.suppress(RuntimeError), drift.record("crash"):
        train(4, lambda step, x: x[:, : 16 - step])


def compiled_before():
    """Returns how often the compiled graph ran."""
    runs, model = [], torch.nn.Sequential(torch.nn.Linear(16, 16))

    def backend(graph, _):
        return lambda *inputs: (runs.append(1), graph(*inputs))[1]

    class Block(torch.nn.Module):
        def forward(self, x):
            return x.sin() + 1

    model.append(Block())
    model[1].compile(backend=backend)
    with drift.record("compiled_before"):
        model(torch.ones(4, 16))
    return len(runs)


def coarse_products():
    """As on a device whose float32 products run in TF32 or bfloat16."""
    x, sketchers = torch.randn(64, 48), (sketch.Sketcher(), sketch.Sketcher())
    exact = sketchers[0].floats(x).sketch
    multiply, torch.mm = torch.mm, lambda a, b: a.bfloat16().float() @ b.bfloat16().float()
    sketchers[1].bits[x.device] = 8
    coarse = sketchers[1].floats(x).sketch
    torch.mm = multiply
    return float((coarse - exact).norm() / exact.norm())


def run(case):
    options._said.clear()
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.redirect_stdout(io.StringIO()):
        return {"result": case(), "said": said.getvalue()}


cases = {case.__name__: case for case in (compiled_before, plain, again, full_disk, unreadable, crash, coarse_products)}
json.dump({name: run(case) for name, case in (cases | {"unrecorded": lambda: train(4)}).items()}, sys.stdout)

"""Makes up training runs for diagnose: statistics that flow from call to call, with rounding noise and faults."""

import json
import math
import re
import zlib
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from dumps import backward, forward, frame, scalar, tensor, write_rank
from harness import wait_until

ROUNDOFF = {"float32": 2**-24, "bfloat16": 2**-8, "float16": 2**-11}
SHAPE = (64, 64)


def integers(high=99, shape=(64,)):
    return tensor(None, shape=shape, dtype="torch.int64", Max=high, Min=0, Mean=None)


def scaled(leaf, factor):
    return leaf | {key: leaf[key] * factor for key in ("Max", "Min", "Mean", "Norm")}


def poisoned(leaf):
    return leaf | dict.fromkeys(("Max", "Min", "Mean", "Norm"), math.nan)


class Run:
    """One rank in one step. A tensor's statistics follow from its name, its dtype's noise and the errors before it.

    `faults` maps an op to a factor for its output, or to a function that changes its output.
    """

    def __init__(self, dtype="float32", faults=None, *, seed=0, md5=False):
        self.dtype, self.faults, self.seed, self.md5 = dtype, faults or {}, seed, md5
        self.ops, self.construct, self.stacks = {}, {}, {}
        self.numbers, self.errors, self.tape, self.parent = Counter(), {}, [], None

    def value(self, name, *, error=1.0, size=1.0, shape=SHAPE):
        true, noise = Random(name), Random(f"{name} {self.dtype} {self.seed}")
        top = [true.uniform(3, 4), -true.uniform(3, 4), true.uniform(-0.01, 0.01), true.uniform(0.9, 1.1)]
        top = top if shape else top[:1] * 4
        high, low, mean, rms = (x * size * error * (1 + noise.uniform(-0.5, 0.5) * ROUNDOFF[self.dtype]) for x in top)
        norm = rms * math.sqrt(math.prod(shape))
        leaf = tensor(norm, shape=shape, dtype=f"torch.{self.dtype}", Max=high, Min=low, Mean=mean)
        if self.md5:
            leaf["md5"] = f"{zlib.crc32(repr(leaf).encode()):08x}"
        self.errors[id(leaf)] = leaf, error
        return leaf

    def result(self, op, name, inputs, **options):
        errors = [self.errors[id(leaf)][1] for leaf in inputs if id(leaf) in self.errors]
        error, fault = max(errors, key=lambda factor: abs(factor - 1), default=1.0), self.faults.get(op, 1.0)
        if callable(fault):
            return fault(self.value(name, error=error, **options))
        return self.value(name, error=error * fault, **options)

    def call(self, api, *inputs, name=None, **options):
        """Runs that give one `name` get the same result, whatever they call."""
        op = f"{api}.{self.numbers[api]}.forward"
        self.numbers[api] += 1
        output = self.result(op, name or op, inputs, **options)
        self.add(op, forward([leaf if isinstance(leaf, dict) else scalar(leaf) for leaf in inputs], [output]))
        self.stacks[op] = [frame(len(self.ops), f"y = {api}(x)", file="/home/user/model.py")]
        self.tape.append((op, name or op))
        return output

    def add(self, op, content):
        self.ops[op], self.construct[op] = content, self.parent

    def module(self, stem, x, body, **parameters):
        op, outer = f"Module.{stem}.forward.{self.numbers[stem]}", self.parent
        self.numbers[stem] += 1
        self.parent = op
        output = body(x)
        self.parent = outer
        self.add(op, forward([x], [output], parameters=parameters))
        return output

    def linear(self, path, x):
        weight = self.result(f"{path}.weight", f"{path}.weight", [], size=1 / 8)
        body = lambda x: self.call("Functional.linear", x, weight, name=path)  # noqa: E731
        return self.module(f"{path}.Linear", x, body, weight=weight)

    def block(self, index, x, activation=None):
        def body(x):
            hidden = self.linear(f"layers.{index}.up", self.call("Functional.layer_norm", x, 1e-5, name=f"norm{index}"))
            hidden = (
                activation(self, hidden, index) if activation else self.call("Functional.gelu", hidden, name=index + 1)
            )
            return self.linear(f"layers.{index}.down", hidden)

        return self.module(f"layers.{index}.Block", x, body)

    def backpropagate(self, scale=1.0):
        gradient = tensor(scale, shape=(), Max=scale, Min=scale, Mean=scale)
        for op, name in reversed(self.tape):
            op = op.removesuffix("forward") + "backward"
            output = self.result(op, f"gradient of {name}", [gradient], size=scale)
            self.add(op, backward([gradient], [output]))
            gradient = output
        return gradient

    def train(self, layers=4, *, tokens=99, activation=None, scale=1.0):
        x = self.call("Functional.embedding", integers(tokens))
        for index in range(layers):
            x = self.block(index, x, activation)
        self.call("Functional.cross_entropy", x, shape=())
        self.gradient = self.backpropagate(scale)
        return self

    def write(self, root, step=0, rank=0, **options):
        folder = Path(root, f"step{step}", f"rank{rank}")
        write_rank(folder, self.ops, **{"construct": self.construct, "stacks": self.stacks} | options)
        return root


def html_report(drift, *args):
    """The data in r.html, which `drift diagnose --html` writes, and what the command printed."""
    done = drift("diagnose", *args, "--html", "r.html", status=None)
    if "without its dashboard" in done.stderr:
        pytest.skip("this build has no dashboard")
    return json.loads(re.search(r'id="report">(.*?)</script>', (drift.cwd / "r.html").read_text())[1]), done


class Follower:
    def __init__(self, drift, *flags):
        self.drift, self.process = drift, drift.start("diagnose", "-tp", "run", "--follow", *flags)
        self.job = wait_until(lambda: drift.json("jobs")["jobs"])[0]["id"]

    def next_line(self):
        return self.process.stdout.readline().rstrip()

    def next_verdict(self):
        while (line := self.next_line()).startswith("waiting"):
            pass
        return line

    def is_waiting(self):
        return wait_until(lambda: self.drift.json("status", self.job)["waiting"])

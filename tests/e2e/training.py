"""A tiny model that really trains, in plain Python, on a batch that is cut over ranks and micro-batches in any way."""

import json
import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from dumps import backward, forward, frame, scalar, tensor, write_rank
from sharded import drawn, mapped, part, product, total, turned

HIDDEN, LENGTH, VOCABULARY, LAYERS = 8, 4, 50, 4
EMBEDDING = "embedding.Embedding"
LINEARS = [f"layers.{layer}.Linear" for layer in range(LAYERS)]


def times(factor):
    return lambda x: mapped(lambda number: number * factor, x)


def with_first(number):
    return lambda x: [[number, *x[0][1:]], *x[1:]]


def cut_after(count):
    """For rewrite()."""
    return lambda ops: [ops.pop(op) for op in list(ops)[count:]]


def zipped(function, x, y):
    return [[*map(function, *rows)] for rows in zip(x, y, strict=True)]


def leaf(x, shape, **fields):
    numbers = [number for row in x for number in row]
    has_nan = any(map(math.isnan, numbers))
    extremes = {"Max": math.nan if has_nan else max(numbers), "Min": math.nan if has_nan else min(numbers)}
    return tensor(math.hypot(*numbers), shape=shape, Mean=sum(numbers) / len(numbers), **extremes) | fields


def activation(x):
    return leaf(x, (len(x) // LENGTH, LENGTH, HIDDEN), requires_grad=True)


def matrix(x, **fields):
    return leaf(x, (len(x), len(x[0])), **fields)


def number(x):
    return leaf([[x]], (), requires_grad=True)


class Rank:
    """One rank in one step."""

    def __init__(self, job, step, rank, weights):
        self.job, self.step, self.rank, self.weights = job, step, rank, weights
        self.ops, self.parents, self.counts = {}, {}, Counter()
        self.gradients = {name: times(0)(weight) for name, weight in weights.items()}

    def name(self, api):
        self.counts[api] += 1
        return f"{api}.{self.counts[api] - 1}.forward"

    def spoil(self, op, x):
        return self.job.faults.get((op, self.rank, self.step), list)(x)

    def add(self, op, parent, content):
        self.ops[op], self.parents[op] = content, parent

    def weighted(self, path, api, given, result):
        module, op = f"{self.model}.{path}.forward.{self.turn}", self.name(api)
        weight, result = matrix(self.weights[path], requires_grad=True), self.spoil(op, result)
        self.add(op, module, forward([given, weight], [activation(result)]))
        self.add(module, self.top, forward([given], [activation(result)], parameters={"weight": weight}))
        return op, result

    def weighted_backward(self, path, op, given, results, gradient):
        module = f"{self.model}.{path}.backward.{self.turn}"
        listed = f"{self.model}.{path}.parameters_grad.{self.turn}"
        self.add(op, module, backward([activation(given)], [*map(activation, results), matrix(gradient)]))
        self.gradients[path] = self.spoil(listed, total([self.gradients[path], gradient]))
        self.ops[listed] = {"weight": [matrix(self.gradients[path])]}
        self.add(module, self.top, backward([activation(given)], [*map(activation, results)]))

    def run(self, turn, tokens):
        self.turn, self.model = turn, f"Module.{self.job.prefix}"
        self.top = f"{self.model}.Net.forward.{turn}"
        given = leaf([tokens], (len(tokens) // LENGTH, LENGTH), dtype="torch.int64", Mean=None, Norm=None)
        lookup, x = self.weighted(
            EMBEDDING, "Functional.embedding", given, [self.weights[EMBEDDING][t] for t in tokens]
        )
        tape = []
        for path in LINEARS:
            linear, y = self.weighted(path, "Functional.linear", activation(x), product(x, turned(self.weights[path])))
            tanh = self.name("Torch.tanh")
            z = self.spoil(tanh, mapped(math.tanh, y))
            self.add(tanh, self.top, forward([activation(y)], [activation(z)]))
            tape.append((path, linear.replace("forward", "backward"), tanh.replace("forward", "backward"), x, z))
            x = z
        self.add(self.top, None, forward([given], [activation(x)]))
        gradient = entering = self.loss(x, [[math.sin(token + i) for i in range(HIDDEN)] for token in tokens])

        self.top = f"{self.model}.Net.backward.{turn}"
        for path, linear, tanh, x, z in reversed(tape):
            inner = self.spoil(tanh, zipped(lambda g, z: g * (1 - z * z), gradient, z))
            self.add(tanh, self.top, backward([activation(gradient)], [activation(inner)]))
            gradient = self.spoil(linear, product(inner, self.weights[path]))
            self.weighted_backward(path, linear, inner, [gradient], product(turned(inner), x))
        chosen = [[float(token == row) for token in tokens] for row in range(VOCABULARY)]
        self.weighted_backward(
            EMBEDDING, lookup.replace("forward", "backward"), gradient, [], product(chosen, gradient)
        )
        self.add(self.top, None, backward([activation(entering)], []))

    def loss(self, x, wanted):
        """Returns the gradient of x."""
        gaps, count = zipped(float.__sub__, x, wanted), len(x) * HIDDEN
        loss, mse = sum(gap * gap for row in gaps for gap in row) / count, self.name("Functional.mse_loss")
        self.add(mse, None, forward([activation(x), activation(wanted) | {"requires_grad": False}], [number(loss)]))
        divisor = self.job.passes if self.job.divides_loss else 1
        if divisor > 1:
            divide = self.name("Tensor.__truediv__")
            self.add(divide, None, forward([number(loss), scalar(divisor)], [number(loss / divisor)]))
            self.add(divide.replace("forward", "backward"), None, backward([number(1.0)], [number(1 / divisor)]))
        gradient = times(2 / count / divisor)(gaps)
        self.add(mse.replace("forward", "backward"), None, backward([number(1 / divisor)], [activation(gradient)]))
        return gradient

    def write(self, folder):
        if self.job.shows_reduction:
            gradient = matrix(self.gradients[EMBEDDING])
            self.add("Distributed.all_reduce.0.forward", None, forward([gradient], []))
        stacks = {op: [frame(line, f"rank{self.rank}({op})")] for line, op in enumerate(self.ops, 1)}
        ops = {op: content for op, content in self.ops.items() if self.job.level != "L0" or op.startswith("Module.")}
        parents = {op: parent for op, parent in self.parents.items() if op in ops}
        write_rank(folder, ops, construct=parents, stacks=stacks, level=self.job.level)


@dataclass
class Training:
    """Plain SGD, whose reduction and update lie outside the dump."""

    dp: int = 1
    passes: int = 1  # Micro-batches on each rank.
    batch: int = 8
    steps: int = 1
    first_step: int = 0  # Earlier ones are trained and not dumped.
    numbered_from: int = 0
    prefix: str = "model"
    level: str = "mix"
    rate: float = 0.05
    reduction: str = "mean"  # Or "sum", or "none".
    shows_reduction: bool = False
    divides_loss: bool = True
    stuck: tuple = ()  # Modules that the optimizer leaves out.
    faults: dict = field(default_factory=dict)  # (op, rank, step) to a function of its result.

    def write(self, root):
        start = {
            path: drawn(path, VOCABULARY if path == EMBEDDING else HIDDEN, HIDDEN) for path in [EMBEDDING, *LINEARS]
        }
        weights = [start] * self.dp
        for step in range(self.first_step + self.steps):
            tokens = Random(step).choices(range(VOCABULARY), k=self.batch * LENGTH)
            ranks = [Rank(self, step, rank, weights[rank]) for rank in range(self.dp)]
            for rank in ranks:
                for turn in range(self.passes):
                    rank.run(turn, part(part(tokens, rank.rank, self.dp), turn, self.passes))
                if step >= self.first_step:
                    rank.write(Path(root, f"step{step - self.first_step + self.numbered_from}", f"rank{rank.rank}"))
            is_shared = self.reduction != "none"
            weights = [self.update(ranks)] * self.dp if is_shared else [self.update([rank]) for rank in ranks]
        return root

    def update(self, ranks):
        rate = self.rate / (len(ranks) if self.reduction == "mean" else 1)
        return {
            path: weight
            if path in self.stuck
            else total([weight, *(times(-rate)(rank.gradients[path]) for rank in ranks)])
            for path, weight in ranks[0].weights.items()
        }


BOTH = ("-tp", "target", "-gp", "golden")


def write_both(drift, target, golden):
    """`target` and `golden` are anything that writes a run into a folder."""
    target.write(drift.cwd / "target")
    golden.write(drift.cwd / "golden")


def diagnose(drift, target, golden, *flags):
    write_both(drift, target, golden)
    return drift.diagnose(*BOTH, *flags)


def first_suspect(answer):
    """Its op, rank and step."""
    assert answer["verdict"] == "diverged", answer
    return tuple(answer["suspects"][0][key] for key in ("op", "rank", "step"))


def rewrite(folder, change):
    """Calls `change` with the ops of one rank's dump, and saves them."""
    dump = json.loads((folder / "dump.json").read_text())
    change(dump["data"])
    (folder / "dump.json").write_text(json.dumps(dump))

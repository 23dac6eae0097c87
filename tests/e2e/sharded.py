"""A tiny Megatron-style model in plain Python, dumped in any layout. Every layout computes the same numbers.

Tensors are lists of rows. A name in the plural holds one for each tensor-parallel rank.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import tensor_files
from dumps import backward, forward, frame, group, tensor, write_rank

TOKENS, HIDDEN, LAYERS, VOCABULARY = [3, 9, 0, 7], 4, 4, 10
# The rows of each projection that is fused into the first one of a layer.
FUSED = {"plain": [12], "gate_up": [12, 12], "qkv": [12, 12, 12], "grouped_qkv": [12, 4, 4]}


def drawn(name, rows, columns):
    random = Random(name)
    return [[random.gauss(0.02, 0.5) for _ in range(columns)] for _ in range(rows)]


def turned(x):
    return [list(column) for column in zip(*x, strict=True)]


def product(x, y):
    return [[sum(a * b for a, b in zip(row, column, strict=True)) for column in turned(y)] for row in x]


def total(xs):
    return [[sum(terms) for terms in zip(*rows, strict=True)] for rows in zip(*xs, strict=True)]


def mapped(function, x):
    return [[function(number) for number in row] for row in x]


def part(x, index, count):
    return x[index * len(x) // count : (index + 1) * len(x) // count]


@dataclass
class Rank:
    folder: Path
    task: str
    level: str
    ops: dict = field(default_factory=dict)
    parents: dict = field(default_factory=dict)
    stacks: dict = field(default_factory=dict)
    counts: dict = field(default_factory=dict)

    def leaf(self, name, x):
        numbers = [number for row in x for number in row]
        has_nan = any(map(math.isnan, numbers))
        extremes = {"Max": math.nan if has_nan else max(numbers), "Min": math.nan if has_nan else min(numbers)}
        leaf = tensor(math.hypot(*numbers), shape=(len(x), len(x[0])), Mean=sum(numbers) / len(numbers), **extremes)
        if self.task == "tensor":
            leaf["data_name"] = f"{name}.pt"
            (self.folder / "dump_tensor_data" / leaf["data_name"]).write_bytes(tensor_files.pt(numbers, leaf["shape"]))
        return leaf

    def add(self, name, parent, inputs, output, weight=None):
        if self.level == "L0" and not name.startswith("Module."):
            return
        if not name.startswith("Module."):
            self.counts[name] = self.counts.get(name, -1) + 1
            name = f"{name}.{self.counts[name]}.forward"
        ins = [self.leaf(f"{name}.input.{i}", x) for i, x in enumerate(inputs)]
        outs = [self.leaf(f"{name}.output.0", output)]
        parameters = weight and {"weight": self.leaf(f"{name}.parameters.weight", weight)}
        self.ops[name] = backward(ins, outs) if ".backward." in name else forward(ins, outs, parameters=parameters)
        self.parents[name] = parent
        self.stacks[name] = [frame(len(self.ops), f"{self.folder.name}({name})")]

    def add_gradient(self, module, gradient):
        name = module.replace(".backward.", ".parameters_grad.")
        self.ops[name] = {"weight": [self.leaf(f"{name}.weight", gradient)]}


@dataclass
class Job:
    tp: int = 1
    pp: int = 1
    vpp: int = 1
    dp: int = 1
    fused: str = "plain"
    sequence_parallel: bool = False
    pad_to: int = 1  # Each rank's share of the vocabulary is a multiple of it.
    task: str = "tensor"
    level: str = "mix"
    layers: int = LAYERS
    takes_tokens: bool = False  # Whether the dump shows them as the embedding's input.
    dropped: tuple = ()  # (layer, "forward" or "backward") of the reduction that is left out.
    faults: dict = field(default_factory=dict)  # (site, layer, rank) to a function of the tensor.

    def write(self, folder):
        self.ranks = [
            Rank(Path(folder) / "step0" / f"rank{rank}", self.task, self.level)
            for rank in range(self.tp * self.dp * self.pp)
        ]
        for rank in self.ranks:
            (rank.folder / "dump_tensor_data").mkdir(parents=True)
        for replica in range(self.dp):
            self.replica = replica
            self.train()
        for rank in self.ranks:
            options = {"construct": rank.parents, "stacks": rank.stacks, "task": self.task, "level": self.level}
            write_rank(rank.folder, rank.ops, **options)
        return folder

    def enter(self, place):
        """Moves to a stage and chunk, and returns the numbers of its layers."""
        chunk, stage = divmod(place, self.pp)
        first = (stage * self.dp + self.replica) * self.tp
        self.group, self.prefix = range(first, first + self.tp), f"Module.{chunk}"
        return list(enumerate(part(range(self.layers), place, self.pp * self.vpp)))

    def spoil(self, site, layer, xs):
        return [self.faults.get((site, layer, rank), list)(x) for rank, x in zip(self.group, xs, strict=True)]

    def add(self, name, parent, inputs, outputs, weights=None):
        for i, rank in enumerate(self.group):
            self.ranks[rank].add(name, parent, [xs[i] for xs in inputs], outputs[i], weights and weights[i])
        return outputs

    def gather(self, xs):
        return [[row for x in xs for row in x]] * self.tp if self.sequence_parallel else xs

    def reduce(self, parent, terms, layer=None):
        if self.tp == 1:
            return terms
        sums = [part(total(terms), i, self.tp) if self.sequence_parallel else total(terms) for i in range(self.tp)]
        name = "Distributed.reduce_scatter_tensor" if self.sequence_parallel else "Distributed.all_reduce"
        sums = self.add(name, parent, [terms], self.spoil("reduce", layer, sums))
        for rank in self.group if self.level == "mix" else ():
            next(reversed(self.ranks[rank].ops.values()))["input_kwargs"]["group"] = group(self.group)
        return sums

    def multiply(self, parent, xs, ys, site=None, layer=None):
        results = self.spoil(site, layer, [product(x, y) for x, y in zip(xs, ys, strict=True)])
        return self.add("Torch.matmul", parent, [xs, ys], results)

    def weights(self, layer):
        ups = [drawn(f"{layer}.up.{i}", rows, HIDDEN) for i, rows in enumerate(FUSED[self.fused])]
        firsts = [[row for up in ups for row in part(up, i, self.tp)] for i in range(self.tp)]
        seconds = [turned(part(drawn(f"{layer}.down", 12, HIDDEN), i, self.tp)) for i in range(self.tp)]
        return self.spoil("weight", layer, firsts), seconds

    def activate(self, x):
        """Each column of the first projection meets its own of the others, as a query head meets its group's keys."""
        sizes = [rows // self.tp for rows in FUSED[self.fused]]
        starts = [sum(sizes[:k]) for k in range(len(sizes))]
        sections = list(zip(starts, sizes, strict=True))
        return [[math.tanh(sum(row[s + i * n // sizes[0]] for s, n in sections)) for i in range(sizes[0])] for row in x]

    def tokens(self):
        return [(token + self.replica) % VOCABULARY for token in TOKENS]

    def embed(self, parent):
        rows = -(-VOCABULARY // (self.tp * self.pad_to)) * self.pad_to
        table = drawn("table", VOCABULARY, HIDDEN) + [[0.0] * HIDDEN] * (rows * self.tp - VOCABULARY)
        tokens = self.tokens()
        terms = [[table[t] if t // rows == i else [0.0] * HIDDEN for t in tokens] for i in range(self.tp)]
        name = f"{self.prefix}.embedding.VocabParallelEmbedding.forward.0"
        tables = [part(table, i, self.tp) for i in range(self.tp)]
        rows = self.add(name, parent, [], self.reduce(name, terms), tables)
        given = tensor(None, shape=[len(tokens)], dtype="torch.int64", Max=max(tokens), Min=min(tokens), Mean=None)
        for rank in self.group if self.takes_tokens else ():
            self.ranks[rank].ops[name]["input_args"] = [given]
        return rows

    def names(self, local, way):
        path = f"{self.prefix}.decoder.layers.{local}"
        kinds = ("Layer", "norm.Norm", "fc1.ColumnParallelLinear", "fc2.RowParallelLinear")
        return [f"{path}.{kind}.{way}.0" for kind in kinds]

    def layer_forward(self, parent, local, layer, xs):
        own, norm, column, row = self.names(local, "forward")
        firsts, seconds = self.weights(layer)
        normed = self.add("Torch.tanh", norm, [xs], self.spoil("norm", layer, [mapped(math.tanh, x) for x in xs]))
        self.add(norm, own, [xs], normed, [[[1.0] * HIDDEN]] * self.tp)
        ups = self.add(
            column, own, [normed], self.multiply(column, self.gather(normed), [*map(turned, firsts)]), firsts
        )
        active = self.add("Functional.silu", own, [ups], self.spoil("activation", layer, [*map(self.activate, ups)]))
        terms = self.multiply(row, active, [*map(turned, seconds)], "term", layer)
        downs = (
            terms if self.dropped == (layer, "forward") else self.reduce(row, self.spoil("sent", layer, terms), layer)
        )
        self.add(row, own, [active], downs, seconds)
        self.saved[layer] = normed, ups
        sums = self.add("Tensor.__add__", own, [xs, downs], [total(pair) for pair in zip(xs, downs, strict=True)])
        return self.add(own, parent, [xs], sums)

    def layer_backward(self, parent, local, layer, gradients):
        """Not the derivative, but split as the derivative is."""
        own, norm, column, row = self.names(local, "backward")
        (firsts, seconds), (normed, ups) = self.weights(layer), self.saved[layer]
        inner = self.add(row, own, [gradients], self.multiply(row, self.gather(gradients), seconds))
        # The first column of the first slice is the same in every layout.
        wide = [[[u * g[0] for u in up] for up, g in zip(x, inner[0], strict=True)] for x in ups]
        terms = self.multiply(column, wide, firsts)
        sums = terms if self.dropped == (layer, "backward") else self.reduce(column, terms)
        weights = [product(turned(g), x) for g, x in zip(wide, self.gather(normed), strict=True)]
        for rank, gradient in zip(self.group, self.spoil("gradient", layer, weights), strict=True):
            self.ranks[rank].add_gradient(column, gradient)
        self.add(column, own, [wide], sums)
        for rank, x in zip(self.group, sums, strict=True):
            self.ranks[rank].add_gradient(norm, [[sum(numbers) for numbers in turned(x)]])
        self.add(norm, own, [sums], [mapped(math.sin, x) for x in sums])
        return self.add(own, parent, [gradients], [total(pair) for pair in zip(gradients, sums, strict=True)])

    def train(self):
        self.saved, xs, places = {}, None, range(self.pp * self.vpp)
        for place in places:
            layers, top = self.enter(place), f"{self.prefix}.GPT.forward.0"
            block = f"{self.prefix}.decoder.Block.forward.0"
            xs = entering = xs or self.embed(top)
            for local, layer in layers:
                xs = self.layer_forward(block, local, layer, xs)
            self.add(top, None, [], self.add(block, top, [entering], xs))
        for place in reversed(places):
            layers, entering = self.enter(place), xs
            top, block = f"{self.prefix}.GPT.backward.0", f"{self.prefix}.decoder.Block.backward.0"
            for local, layer in reversed(layers):
                xs = self.layer_backward(block, local, layer, xs)
            self.add(top, None, [entering], self.add(block, top, [entering], xs))


def layout_flags(target, golden):
    sizes = {name: [getattr(job, name) for job in (target, golden)] for name in ("tp", "pp", "vpp")}
    sizes["rank_size"] = [job.tp * job.pp * job.dp for job in (target, golden)]
    return " ".join(f"--{name} {ours} {theirs}" for name, (ours, theirs) in sizes.items())

"""One training step of a Megatron-style GPT, as the calls that msprobe would see. Its tensors have no elements."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

TORCH = "/opt/venv/lib/python3.11/site-packages/torch/nn/modules/module.py"
LAUNCH = [
    "File /home/user/project/pretrain.py, line 142, in train_step, \n losses = forward_backward(model, batches)",
    "File /home/user/project/pretrain.py, line 180, in train, \n train_step(model, optimizer, batches)",
    "File /home/user/project/pretrain.py, line 201, in main, \n train(model, optimizer, loader)",
    "File /home/user/project/pretrain.py, line 205, in <module>, \n main()",
]
HOOKS = [
    f"File {TORCH}, line 1805, in inner, \n result = forward_call(*args, **kwargs)",
    f"File {TORCH}, line 1857, in _call_impl, \n return inner()",
    f"File {TORCH}, line 1751, in _wrapped_call_impl, \n return self._call_impl(*args, **kwargs)",
]
HEADS = 32


class Reach(IntEnum):
    """The ranks on which the fault has spoiled a tensor."""

    NONE = 0
    RANK = 1
    PAIR = 2
    ALL = 3


class Content(NamedTuple):
    """What all views of one tensor share. An `rms` of 0 stands for integers."""

    rms: float
    count: int
    is_wide: bool  # It stays float32 in a run of 16 bits.
    is_sharded: bool
    is_common: bool  # To all data-parallel copies.
    is_weight: bool
    reach: Reach


class Tensor(NamedTuple):
    number: int  # Of its content.
    shape: tuple[int, ...]
    requires_grad: bool = True


class Group(NamedTuple):
    axis: str


Op = dict[str, Any]
TENSOR_GROUP, DATA_GROUP = Group("tensor"), Group("data")


class Tracer:
    """Names calls, nests them in modules, and goes backward through them."""

    def __init__(self, take_call: Callable[[str, Op], None]) -> None:
        self.take_call, self.contents, self.counts = take_call, [], Counter()
        self.parents, self.stacks, self.micro_batch = {}, defaultdict(list), 0
        self.scope, self.classes, self.path = [], [], ["Module.0"]
        self.weights, self.gradients, self.tape = {}, {}, []

    def new(self, shape: tuple[int, ...], rms: float, *inputs: object, **facts: Any) -> Tensor:
        """It is sharded and spoiled as its inputs are, unless `facts` say otherwise."""
        sources = [self.contents[each.number] for each in inputs if isinstance(each, Tensor)]
        is_sharded = any(source.is_sharded for source in sources)
        reach = max((source.reach for source in sources), default=Reach.NONE)
        content = Content(rms, math.prod(shape), len(shape) < 2, is_sharded, False, False, reach)
        self.contents.append(content._replace(**facts) if facts else content)
        return Tensor(len(self.contents) - 1, shape, rms > 0)

    def rms(self, tensor: Tensor) -> float:
        return self.contents[tensor.number].rms

    def weight(self, name: str, shape: tuple[int, ...], rms: float) -> Tensor:
        key = (*self.path, name)
        if key not in self.weights:
            self.weights[key] = self.new(shape, rms, is_sharded=len(shape) > 1, is_common=True, is_weight=True)
        return self.weights[key]

    def enlist(self, label: str) -> str:
        self.parents[label] = [self.scope[-1] if self.scope else None, self.micro_batch]
        return label

    def announce(self, api: str) -> str:
        self.counts[api] += 1
        label = self.enlist(f"{api}.{self.counts[api] - 1}.forward")
        self.stacks[(*self.classes, api)].append(label)
        return label

    def call(self, api: str, inputs: list, output: Tensor, **kwargs: object) -> str:
        label = self.announce(api)
        self.take_call(label, {"input_args": inputs, "input_kwargs": kwargs, "output": [output]})
        return label

    def all_reduce(self, term: Tensor, group: Group = TENSOR_GROUP, **kwargs: object) -> Tensor:
        content = self.contents[term.number]
        facts = {"is_sharded": False} if group == TENSOR_GROUP else {"is_common": True}
        reach = content.reach and (Reach.PAIR if group == TENSOR_GROUP else Reach.ALL)
        total = self.new(term.shape, content.rms * 2**0.5, term, reach=reach, **facts)
        op = {"input_args": [term], "input_kwargs": {"group": group, **kwargs}}
        self.take_call(self.announce("Distributed.all_reduce"), op | {"output": [total, group, *kwargs.values()]})
        return total

    def gradient_of(self, tensor: Tensor) -> Tensor:
        return Tensor(self.gradients[tensor.number], tensor.shape, False)

    def pass_back(self, tensor: Tensor, gradient: Tensor) -> Tensor:
        """Autograd adds gradients up out of the dumper's sight."""
        total = gradient
        if tensor.number in self.gradients:
            total = self.new(tensor.shape, self.rms(gradient) * 1.02, gradient, self.gradient_of(tensor))
        self.gradients[tensor.number] = total.number
        return Tensor(gradient.number, tensor.shape, False)

    def differentiable(self, api: str, inputs: list, output: Tensor, **kwargs: object) -> Tensor:
        label = self.call(api, inputs, output, **kwargs)

        def backward() -> None:
            incoming, outgoing = self.gradient_of(output), []
            for operand in (each for each in inputs if isinstance(each, Tensor) and each.requires_grad):
                is_same = api == "Tensor.__add__" and operand.shape == output.shape
                rms = self.rms(incoming) * math.sqrt(math.prod(output.shape) / math.prod(operand.shape))
                gradient = incoming if is_same else self.new(operand.shape, rms, incoming, operand)
                outgoing.append(self.pass_back(operand, gradient))
            self.take_call(self.enlist(label.replace("forward", "backward")), {"input": [incoming], "output": outgoing})

        self.tape.append(backward)
        return output

    def view(self, api: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        """The dumper lists such a call, and records nothing of it."""
        label = self.announce(api)
        self.tape.append(lambda: self.enlist(label.replace("forward", "backward")))
        return tensor._replace(shape=shape)

    def module(self, name: str, kind: str, body: Callable[..., Tensor], *inputs: Tensor, **weights: tuple) -> Tensor:
        """Each of `weights` is a shape and a size. `body` takes the inputs, and then the weights."""
        self.path.append(name)
        stem, parameters = ".".join([*self.path, kind]), {key: self.weight(key, *each) for key, each in weights.items()}
        forward, backward = (f"{stem}.{direction}.{self.micro_batch}" for direction in ("forward", "backward"))

        def leave_backward() -> None:
            self.scope.pop()
            if parameters:
                gradients = {key: [self.gradient_of(each)] for key, each in parameters.items()}
                self.take_call(f"{stem}.parameters_grad.{self.micro_batch}", gradients)
            outgoing = [self.gradient_of(each) for each in inputs if each.requires_grad]
            self.take_call(backward, {"input": [self.gradient_of(output)], "output": outgoing})

        self.tape.append(leave_backward)
        self.scope.append(self.enlist(forward))
        self.classes.append(kind)
        self.stacks[tuple(self.classes)].append(forward)
        output = body(*inputs, *parameters.values())
        for stack in (self.path, self.scope, self.classes):
            stack.pop()
        op = {"input_args": list(inputs), "input_kwargs": {}, "output": [output, *[None] * ("Parallel" in kind)]}
        self.take_call(forward, op | ({"parameters": parameters} if parameters else {}))
        self.tape.append(lambda: self.scope.append(self.enlist(backward)))
        return output

    def go_backward(self, loss: Tensor) -> None:
        self.gradients = {loss.number: self.new((), 1).number}
        while self.tape:
            self.tape.pop()()

    def frames(self, callers: tuple[str, ...]) -> list[str]:
        frames = []
        for callee in reversed(callers):
            line = f"File /home/user/project/model.py, line {sum(callee.encode()) % 400}, in forward, \n"
            frames += [*HOOKS * ("." not in callee), f"{line} output = {callee}(hidden_states, *args)"]
        return frames + LAUNCH


class Gpt(Tracer):
    """One of two tensor-parallel ranks. `faulty_call` is a GELU of the last micro-batch."""

    def run(self, hidden: int, layer_count: int, micro_batches: int) -> None:
        self.hidden, self.layer_count, self.faulty_call = hidden, layer_count, None
        for number in range(micro_batches):
            self.micro_batch, self.is_last_batch = number, number == micro_batches - 1
            tokens = self.new((hidden // 8, 1), 0)
            losses = self.module("module", "Float16Module", self.wrapped, tokens)
            self.go_backward(self.differentiable("Tensor.mean", [losses], self.new((), 10, losses)))
        count = sum(math.prod(weight.shape) for weight in self.weights.values())
        bucket = self.new((count // 4096 * 4096,), 1e-3, is_sharded=True, reach=Reach.PAIR)
        total = self.all_reduce(bucket, DATA_GROUP)
        self.call("Tensor.div_", [total, 2], self.new(total.shape, self.rms(total) / 2, total, is_common=True))

    def wrapped(self, tokens: Tensor) -> Tensor:
        return self.module("module", "GPTModel", self.model, tokens)

    def model(self, tokens: Tensor) -> Tensor:
        table = ((4 * self.hidden, self.hidden), 0.5)
        x = self.module("embedding.word_embeddings", "VocabParallelEmbedding", self.embed, tokens, weight=table)
        x = self.module("decoder", "TransformerBlock", self.decoder, x)
        logits = self.column_linear("output_layer", x, 4 * self.hidden)
        terms = self.new(tokens.shape, 5, logits)
        return self.reduced(self.differentiable("Functional.cross_entropy", [logits, tokens], terms, reduction="none"))

    def embed(self, tokens: Tensor, table: Tensor) -> Tensor:
        rows = self.new((*tokens.shape, self.hidden), 0.5, table)
        return self.reduced(self.differentiable("Functional.embedding", [tokens, table], rows))

    def decoder(self, x: Tensor) -> Tensor:
        for number in range(self.layer_count):
            self.is_faulty = self.is_last_batch and number == self.layer_count * 2 // 3
            x = self.module(f"layers.{number}", "TransformerLayer", self.layer, x)
        return self.norm("final_layernorm", x)

    def layer(self, x: Tensor) -> Tensor:
        x = self.add(x, self.module("self_attention", "SelfAttention", self.attention, self.norm("input_layernorm", x)))
        return self.add(x, self.module("mlp", "MLP", self.mlp, self.norm("pre_mlp_layernorm", x)))

    def attention(self, x: Tensor) -> Tensor:
        def attend(*parts: Tensor) -> Tensor:
            mixed = self.new(parts[0].shape, 0.6, *parts)
            return self.differentiable("Functional.scaled_dot_product_attention", list(parts), mixed, is_causal=True)

        def join() -> None:
            self.pass_back(
                fused, self.new(fused.shape, self.rms(self.gradient_of(parts[0])), *map(self.gradient_of, parts))
            )

        fused = self.column_linear("linear_qkv", x, 3 * self.hidden // 2)
        self.view("Torch.chunk", self.view("Tensor.permute", fused, fused.shape), fused.shape)
        parts = [self.new((1, HEADS // 2, x.shape[0], self.hidden // HEADS), 0.9, fused) for _ in "qkv"]
        self.tape.append(join)
        mixed = self.module("core_attention", "DotProductAttention", attend, *parts)
        mixed = self.view("Tensor.permute", mixed, mixed.shape)
        return self.row_linear("linear_proj", self.view("Tensor.reshape", mixed, (*x.shape[:2], self.hidden // 2)))

    def mlp(self, x: Tensor) -> Tensor:
        x = self.column_linear("linear_fc1", x, 2 * self.hidden)
        facts = {}
        if self.is_faulty:
            self.faulty_call, facts = f"Functional.gelu.{self.counts['Functional.gelu']}.forward", {"reach": Reach.RANK}
        x = self.differentiable("Functional.gelu", [x], self.new(x.shape, 0.5, x, **facts))
        return self.row_linear("linear_fc2", x)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        total = self.new(x.shape, math.hypot(self.rms(x), self.rms(y)), x, y)
        return self.differentiable("Tensor.__add__", [x, y], total)

    def norm(self, name: str, x: Tensor) -> Tensor:
        def body(x: Tensor, *weights: Tensor) -> Tensor:
            inputs = [x, [self.hidden], *weights, 1e-5]
            return self.differentiable("Functional.layer_norm", inputs, self.new(x.shape, 1, x))

        return self.module(name, "LayerNorm", body, x, weight=((self.hidden,), 1), bias=((self.hidden,), 0.01))

    def reduced(self, term: Tensor) -> Tensor:
        total = self.all_reduce(term)
        self.tape.append(lambda: self.pass_back(term, self.gradient_of(total)))
        return total

    def product(self, api: str, x: Tensor, y: Tensor, shape: tuple[int, ...], *before: str) -> Tensor:
        terms = math.sqrt(math.prod(x.shape) * math.prod(y.shape) / math.prod(shape))
        result = self.new(shape, self.rms(x) * self.rms(y) * math.sqrt(terms), x, y)
        self.call(api, [*before, x, y], result._replace(requires_grad=False))
        return result

    def linear(self, x: Tensor, weight: Tensor) -> Tensor:
        """Megatron writes its backward pass in Python, so that makes forward calls."""

        def backward() -> None:
            incoming = self.gradient_of(output)
            outgoing = self.product("Tensor.matmul", incoming, weight, x.shape)
            is_whole = not self.contents[x.number].is_sharded
            self.pass_back(x, self.all_reduce(outgoing, async_op=True) if is_whole else outgoing)
            self.pass_back(weight, self.product("Torch.einsum", incoming, x, weight.shape, "sbo,sbi->oi"))

        transposed = weight._replace(shape=weight.shape[::-1])
        self.call("Tensor.t", [weight], transposed)
        output = self.product("Torch.matmul", x, transposed, (*x.shape[:2], weight.shape[0]))
        self.tape.append(backward)
        return output

    def column_linear(self, name: str, x: Tensor, width: int) -> Tensor:
        weight = ((width, self.hidden), self.hidden**-0.5)
        return self.module(name, "ColumnParallelLinear", self.linear, x, weight=weight)

    def row_linear(self, name: str, x: Tensor) -> Tensor:
        def body(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            return self.add(self.reduced(self.linear(x, weight)), bias)

        weight = ((self.hidden, x.shape[-1]), x.shape[-1] ** -0.5 / 2)
        return self.module(name, "RowParallelLinear", body, x, weight=weight, bias=((self.hidden,), 0.01))

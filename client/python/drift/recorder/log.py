"""One step of one rank, while it is being recorded."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from .options import Options, say_once
from .placement import Placement
from .sketch import Floats, Integers, Sketcher
from .stacks import Stacks

CALLS_MOST = 2_000_000
LACKS_MOST = 20

# The part of a step in which a call is made.
FORWARD, BACKWARD, RECOMPUTED, UPDATE = range(4)


class Form(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    placement: Placement | None


class Place(NamedTuple):
    key: str  # "args", "kwargs", "parameters" or "output".
    position: int
    name: str = ""
    item: int = -1  # In a list.


class Tensor:
    """What some memory held between two writes."""

    __slots__ = (
        "call",
        "check",
        "form",
        "index",
        "is_like",
        "is_saved",
        "is_unseen",
        "is_weighted",
        "numbers",
        "rows",
        "sources",
    )

    def __init__(self, index: int, form: Form, call: Call | None, sources: list[Tensor]) -> None:
        self.index, self.form, self.call, self.sources = index, form, call, sources
        self.numbers: Floats | Integers | None = None
        self.rows: torch.Tensor | None = None
        self.check: torch.Tensor | None = None  # Its kernel's own error and bias.
        self.is_like = False  # It is a view of all the elements of its source, whose statistics serve.
        self.is_unseen = False  # No recorded call wrote it.
        self.is_weighted = False  # It was computed from a weight.
        self.is_saved = False

    @property
    def is_blank(self) -> bool:
        """Whether it has only been allocated, as far as is known."""
        tensor = self
        while tensor.numbers is None and not tensor.is_unseen and len(tensor.sources) == 1:
            tensor = tensor.sources[0]
        return tensor.numbers is None and tensor.is_unseen


class Call:
    __slots__ = ("callee", "forward", "gradients", "index", "parent", "saves", "stack", "stage", "task", "values")

    def __init__(self, callee: str, stage: int, parent: Call | None, stack: int) -> None:
        self.callee, self.stage, self.stack = callee, stage, stack
        self.parent = parent  # The module that made it. For a backward op, the one that made its forward op.
        self.forward: Call | None = None
        self.values: dict[Place, Tensor | Hashable] = {}
        self.gradients: dict[Place, Tensor] | None = None  # Of a module's results.
        self.task = -1  # Of a module: the backward pass that it was called in.
        self.saves: bool = parent is not None and parent.saves
        self.index = -1


class Log:
    def __init__(self, step: int, options: Options) -> None:
        self.step, self.options = step, options
        self.calls: list[Call] = []  # A module comes after the calls that it makes.
        self.tensors: list[Tensor] = []
        self.losses: list[Tensor] = []
        self.lacks: list[str] = []
        self.unchecked: set[str] = set()
        self.stacks = Stacks()
        self.sketcher = Sketcher()
        self.is_open = True
        self.has_forward = self.has_backward = self.has_update = self.has_compiled = False
        self.overflows = self.follows_overflow = False  # GradScaler skips an update in this step, or has before it.
        self.updating = 0  # How many optimizers are inside their step.
        self.thread = threading.get_ident()
        self.lock = threading.RLock()  # Each device has its own thread for the backward pass.
        self._local = threading.local()

    @property
    def modules(self) -> list[Call]:
        """The module calls that this thread is inside."""
        found: list[Call] = self._local.__dict__.setdefault("modules", [])
        return found

    def sees_this_thread(self) -> bool:
        """Threads that load data or move messages work at times that differ from run to run."""
        return self.is_open and (threading.get_ident() == self.thread or torch._C._current_graph_task_id() != -1)

    def add_tensor(self, form: Form, call: Call | None, sources: list[Tensor]) -> Tensor:
        tensor = Tensor(len(self.tensors), form, call, sources)
        if self.options.shake:
            tensor.is_weighted = any(source.is_weighted for source in sources)
        self.tensors.append(tensor)
        return tensor

    def add_call(self, call: Call) -> None:
        call.index = len(self.calls)
        self.calls.append(call)
        if call.index == CALLS_MOST:
            self.lack(f"The step has more than {CALLS_MOST} calls, and the rest were not recorded")
            self.is_open = False

    def release(self) -> None:
        """Frees the numbers at once: hooks on the job's tensors may keep the log alive, and cycles its parts."""
        for call in self.calls:
            call.values.clear()
            call.gradients = None
        for tensor in self.tensors:
            tensor.numbers = tensor.rows = None
        self.calls.clear()
        self.tensors.clear()

    def lack(self, text: str) -> None:
        say_once("lack", f"{text}. The job goes on, and the recording lists all that it lacks.")
        if text not in self.lacks and len(self.lacks) < LACKS_MOST:
            self.lacks.append(text)

    def cannot_read(self, what: Any, error: Exception) -> None:
        cause = str(error).partition("\n")[0][:200]
        self.lack(f"{what} could not be read ({type(error).__name__}: {cause})")

"""Records each operation that PyTorch's dispatcher runs."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from types import CodeType
from typing import Any, Callable

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import kernels
from .log import BACKWARD, FORWARD, UPDATE, Call, Log, Place, Tensor
from .memory import Memory, View
from .placement import local_part
from .schema import Kind, Schema, describe_argument, describe_group, schema_of

ENGINE_ENTRIES = ("_engine_run_backward", "")  # A device's thread has no frames at all.
AUTOCAST_KEYS = [key for name, key in torch._C.DispatchKey.__members__.items() if name.startswith("Autocast")]


def is_tracing() -> bool:
    """Whether the tensors at hand are stand-ins, as while a model is compiled or exported."""
    return (
        torch.compiler.is_compiling()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        or torch._C._get_tracing_state() is not None
    )


@contextmanager
def unobserved() -> Iterator[None]:
    """For the recorder's own arithmetic, outside the dispatcher."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableAutocast():  # noqa: SIM117
        with torch.no_grad():
            yield


def _run_op(func: Any, schema: Schema | None, args: Any, kwargs: Any) -> Any:
    """A dispatch mode turns autocast off. Unless the op has a rule of its own, the ops inside it would have had it."""
    if schema is None or not schema.calls_ops:
        return func(*args, **kwargs)
    keys = []
    with suppress(RuntimeError), torch._C._RestorePythonTLSSnapshot():  # An op that Python dispatches has none.
        keys = [key for key in AUTOCAST_KEYS if not torch._C._dispatch_tls_is_dispatch_key_excluded(key)]
    with ExitStack() as stack:
        for key in keys:
            if not func.has_kernel_for_dispatch_key(key):
                stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        return func(*args, **kwargs)


@lru_cache(maxsize=4096)
def output_place(position: int, item: int = -1) -> Place:
    return Place("output", position, "", item)


class OpRecorder(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, log: Log, border: CodeType, before_clipping: Callable[[], None]) -> None:
        """`border` is the function through which modules are called."""
        super().__init__()
        self.log, self.memory, self.border, self.before_clipping = log, Memory(log), border, before_clipping
        self.is_on = False
        # By its number, the call that made an autograd node. Those of a recomputation are counted apart.
        self._nodes: dict[int, Call] = {}
        self._inner_nodes: dict[int, tuple[int, Call]] = {}
        self._latest_node: dict[int, int] = {}

    def turn(self, on: bool) -> None:
        """It lies under the job's own modes, which may end at any time."""
        above = [torch._C._pop_torch_dispatch_stack(None) for _ in range(self._count_modes())]
        if self in above:
            above.remove(self)
        for mode in [self] * on + above[::-1]:
            torch._C._push_on_torch_dispatch_stack(mode)
        self.is_on = on

    @staticmethod
    def _count_modes() -> int:
        keys = torch._C._TorchDispatchModeKey.__members__.values()
        built_in = sum(torch._C._get_dispatch_mode(key) is not None for key in keys)
        return int(torch._C._len_torch_dispatch_stack()) - built_in

    def begin_call(self, callee: str) -> Call:
        log = self.log
        modules, task = log.modules, torch._C._current_graph_task_id()
        module = modules[-1] if modules else None
        stack = log.stacks.take(module.stack, self.border) if module else log.stacks.take(-1, None)
        if module and module.task == task:
            call = Call(callee, module.stage, module, stack)
        elif task == -1:
            call = Call(callee, UPDATE if log.updating else FORWARD, None, stack)
        else:
            forward = self._forward_of(torch._C._current_autograd_node(), task)
            is_built_in = forward is not None and log.stacks.function(stack) in ENGINE_ENTRIES
            call = Call(
                callee, BACKWARD, forward and forward.parent, forward.stack if forward and is_built_in else stack
            )
            call.forward = forward
            log.has_backward = True
        return call

    def _forward_of(self, node: Any, task: int) -> Call | None:
        number = node._sequence_nr() if node else -1
        inner_task, inner = self._inner_nodes.get(number, (task, None))
        return inner if inner_task != task else self._nodes.get(number)

    def claim_node(self, call: Call) -> None:
        """Autograd makes a node just before the first op that it stands for."""
        number, thread = torch._C._autograd._get_sequence_nr() - 1, threading.get_ident()
        if self._latest_node.get(thread) != number:
            self._latest_node[thread] = number
            task = torch._C._current_graph_task_id()
            if task == -1:
                self._nodes[number] = call
                self._inner_nodes.clear()
            else:
                self._inner_nodes[number] = (task, call)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        log = self.log
        schema = schema_of(func)
        if schema is None or not log.sees_this_thread() or (types and is_tracing()):
            return _run_op(func, schema, args, kwargs)
        try:
            with log.lock:
                op = Op(self, schema, args, kwargs)
        except Exception as error:
            log.cannot_read(schema.callee, error)
            return _run_op(func, schema, args, kwargs)
        result = _run_op(func, schema, op.args, op.kwargs)
        try:
            with log.lock:
                op.finish(func, result)
        except Exception as error:
            log.cannot_read(schema.callee, error)
        return result

    def run_opaque(self, callee: str, function: Any, args: Any, kwargs: Any) -> Any:
        """Runs compiled code, which any dispatch mode would turn back into eager code, and records its borders."""
        log, memory = self.log, self.memory
        call, sources = None, []
        try:
            with log.lock, unobserved():
                call = self.begin_call(callee)
                for position, tensor in enumerate(tensors_in((args, kwargs))):
                    sources.append(memory.read(View(memory, tensor)))
                    call.values[Place("args", position)] = sources[-1]
        except Exception as error:
            log.cannot_read(callee, error)
        log.has_compiled = True
        with self._turned_off():
            result = function(*args, **kwargs)
        try:
            with log.lock, unobserved():
                for position, tensor in enumerate(tensors_in(result) if call else ()):
                    assert call
                    view = View(memory, tensor)
                    made = memory.write(view, call, sources)
                    memory.measure(made, view)
                    call.values[output_place(position)] = made
                if call:
                    self.claim_node(call)
                    log.add_call(call)
        except Exception as error:
            log.cannot_read(callee, error)
        return result

    @contextmanager
    def _turned_off(self) -> Iterator[None]:
        was_on = self.is_on
        self.turn(False)
        try:
            yield
        finally:
            self.turn(was_on)


def tensors_in(value: Any, depth: int = 4) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item, depth - 1)


class Op:
    """One call of an operation, from before it runs until after."""

    def __init__(self, recorder: OpRecorder, schema: Schema, args: Any, kwargs: Any) -> None:
        self.recorder, self.schema, self.args, self.kwargs = recorder, schema, args, kwargs
        self.call = call = recorder.begin_call(schema.callee)
        self.read: list[tuple[int, View, Tensor]] = []  # Each with its index in a list, or -1.
        self.written: list[tuple[int, Any]] = []
        self.reference: kernels.Reference | None = None
        log = recorder.log
        if schema.is_norm and log.has_backward and log.stacks.has_function(call.stack, "clip"):
            recorder.before_clipping()
        for position, argument in enumerate(schema.arguments):
            value = args[position] if position < len(args) else kwargs.get(argument.name, argument.default)
            if isinstance(value, torch.Tensor):
                self._take(argument, argument.place, value)
            elif argument.holds_tensors and value:
                for item, tensor in enumerate(tensors_in(value)):
                    self._take(argument, argument.place._replace(item=item), tensor)
            elif value is not None:
                call.values[argument.place] = describe_argument(value)
        if schema.kind is Kind.COLLECTIVE:
            call.values.update(describe_group(schema, args, kwargs))
        if schema.kind is Kind.COMPUTES and log.options.check:
            self.reference = kernels.prepare(log, schema, args, kwargs)
        if self._is_shaken():
            self.args, self.kwargs = kernels.shake_inputs(log, schema, args, kwargs)

    def _is_shaken(self) -> bool:
        if not self.recorder.log.options.shake or self.schema.kind is not Kind.COMPUTES:
            return False
        return (self.call.parent is not None or self.call.stage == BACKWARD) and any(
            tensor.is_weighted for _, _, tensor in self.read
        )

    def _take(self, argument: Any, place: Place, data: torch.Tensor) -> None:
        memory = self.recorder.memory
        value: Tensor | Hashable = None
        if argument.is_read:
            is_view = self.schema.kind is Kind.VIEWS
            view = View(memory, data, waits=not is_view)
            value = memory.find(view)
            if not is_view and not (argument.is_written and value.is_blank):
                memory.read(view)
            if is_view and value.call is None and not value.sources and value.numbers is None:
                memory.measure(value, view)  # A weight, which later calls see only through this view.
            self.read.append((place.item, view, value))
            if self.call.saves:
                memory.save(value, view)
        if argument.is_written:
            self.written.append((place.item, data))
        self.call.values[place] = value

    def _results(self, result: Any) -> list[tuple[Place, int, torch.Tensor]]:
        if isinstance(result, torch.Tensor):
            return [(output_place(0), -1, result)]
        returned = list(tensors_in(result)) if self.schema.returns_new else []
        is_list = isinstance(result, list)
        found = [(index if is_list else -1, tensor) for index, tensor in enumerate(returned)] + self.written
        # A backward kernel leaves out the gradients that are not needed, and the others keep their places.
        if isinstance(result, tuple) and not self.written and all(not isinstance(part, list) for part in result):
            return [(output_place(at), -1, part) for at, part in enumerate(result) if isinstance(part, torch.Tensor)]
        return [(output_place(position), item, tensor) for position, (item, tensor) in enumerate(found)]

    def finish(self, func: Any, result: Any) -> None:
        recorder, call, kind = self.recorder, self.call, self.schema.kind
        log, memory = recorder.log, recorder.memory
        results = self._results(result)
        sources = [tensor for _, _, tensor in self.read]
        by_item: dict[int, list[Tensor]] = {}
        for item, _, tensor in self.read if self.schema.is_foreach else ():
            by_item.setdefault(item, []).append(tensor)
        made = []
        for place, item, data in results:
            view = View(memory, data, waits=kind is Kind.COMPUTES)
            if kind is Kind.VIEWS and self.read and view.storage is self.read[0][1].storage:
                tensor = memory.alias(view, call, sources[0], self.read[0][1])
            elif kind is Kind.VIEWS and view.storage.writes:
                tensor = memory.find(view)
            else:
                own = by_item.get(item, []) + by_item.get(-1, []) if by_item else sources
                tensor = memory.write(view, call, own)
                tensor.is_unseen = kind is Kind.ALLOCATES
                if self._is_shaken():
                    kernels.shake(log, view.data)
                if kind is Kind.COMPUTES or kind is Kind.VIEWS:
                    memory.measure(tensor, view)
            if call.saves:
                memory.save(tensor, view)
            call.values[place] = tensor
            made.append((tensor, view.data))
        if self.schema.name == "_amp_foreach_non_finite_check_and_unscale_":
            log.overflows |= bool(local_part(self.args[1], waits=True))
        if self.reference:
            kernels.check(log, self.schema, func, self.reference, made)
        recorder.claim_node(call)
        log.add_call(call)

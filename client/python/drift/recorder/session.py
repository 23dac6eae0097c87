"""Follows a job from step to step, and records the steps that are wanted.

A step ends once its optimizers have updated every weight that has a gradient. If that cannot be told, as with master
weights, it ends at the next forward call. Between recorded steps, one hook on the optimizer is all that runs.
"""

from __future__ import annotations

import atexit
import functools
import glob
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.nn import Module
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from . import writer
from .log import Log
from .memory import View
from .modules import ModuleRecorder
from .names import Names
from .ops import OpRecorder, is_tracing, tensors_in, unobserved
from .options import VARIABLE, Options, say_once

TORCH_LEAST = (2, 4)
# A pipeline's stage first runs on memory that nothing has written, to learn its shapes.
DRY_RUNS = ("__init__", "_shape_inference", "_forward_metadata_inference")

_session: Session | None = None


class Hooks:
    """Replaces a few of PyTorch's functions while it is on. torch.compile must never see the replacements."""

    def __init__(self, replacements: list[tuple[Any, str, Any]]) -> None:
        self.replacements = [(owner, name, new, getattr(owner, name)) for owner, name, new in replacements]
        self.is_on = False

    def turn(self, on: bool) -> None:
        for owner, name, new, old in self.replacements if on != self.is_on else ():
            if getattr(owner, name) is (old if on else new):  # Unless another tool has replaced it since.
                setattr(owner, name, new if on else old)
        self.is_on = on

    @contextmanager
    def turned_off(self) -> Iterator[None]:
        was_on = self.is_on
        self.turn(False)
        try:
            yield
        finally:
            self.turn(was_on)


def _is_compiled_unseen(module: Module) -> bool:
    """Whether it runs compiled code that does not tell the session itself."""
    compiled = module._compiled_call_impl  # Module.compile() sets it.
    return type(module).__name__ == "OptimizedModule" or (
        compiled is not None and not hasattr(compiled, "tells_recorder")
    )


def _is_dry_run() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name in DRY_RUNS and "pipelining" in frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None


class Session:
    def __init__(self, options: Options) -> None:
        if tuple(int(part) for part in torch.__version__.split(".")[:2]) < TORCH_LEAST:
            raise RuntimeError(f"PyTorch is {torch.__version__}, and the recorder needs 2.4 or later")
        self.options, self.names = options, Names()
        self.step = 0
        self.stepped: set[int] = set()  # The optimizers that have run in this step.
        self.depth = 0  # Of optimizers inside optimizers.
        self.awaits_closure = False  # The optimizer has begun, but will compute its gradients only now.
        self.has_overflowed = False
        self.recorder: ModuleRecorder | None = None
        self.rank = writer.rank_and_world()
        self.is_over = self.ends_with_process = False
        self.handles = [
            register_optimizer_step_pre_hook(self._before_update),
            register_optimizer_step_post_hook(self._after_update),
        ]
        self.hooks = self._make_hooks()
        self.hooks.turn(True)
        _watch_compile()

    def _make_hooks(self) -> Hooks:
        call_module, run_backward = Module.__call__, torch.autograd.backward

        def module_call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_tracing() or self._is_on_another_thread(module) or not (recorder := self._on_forward()):
                return call_module(module, *args, **kwargs)
            log = recorder.log
            if not log.modules and _is_dry_run():
                with self._paused():
                    return call_module(module, *args, **kwargs)
            call = result = None
            with self._guarded(type(module).__name__):
                call = recorder.enter(module, args, kwargs)
            if call is None:
                return call_module(module, *args, **kwargs)
            log.modules.append(call)
            try:
                if _is_compiled_unseen(module):
                    result = self.run_compiled(functools.partial(call_module, module), args, kwargs)
                else:
                    result = call_module(module, *args, **kwargs)
                return result
            finally:
                log.modules.pop()
                with self._guarded(call.callee):
                    recorder.leave(call, result)

        def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if not is_tracing() and torch._C._current_graph_task_id() == -1 and (recorder := self._on_forward()):
                with self._guarded("The loss"), unobserved():
                    losses = (tensor for tensor in tensors_in(tensors) if tensor.numel() == 1)
                    recorder.log.losses += [recorder.memory.read(View(recorder.memory, loss)) for loss in losses]
            return run_backward(tensors, *args, **kwargs)

        def watch_node(name: str) -> tuple[Any, str, Any]:
            run_node = getattr(BackwardCFunction, name)

            def apply(node: Any, *args: Any) -> Any:
                if type(node).__name__ != "CompiledFunctionBackward" or not self.recorder:
                    return run_node(node, *args)
                return self.recorder.ops.run_opaque("Compiled.region", functools.partial(run_node, node), args, {})

            return BackwardCFunction, name, apply

        self.border = module_call.__code__
        nodes = [watch_node(name) for name in ("apply", "apply_boxed") if hasattr(BackwardCFunction, name)]
        return Hooks([(Module, "__call__", module_call), (torch.autograd, "backward", backward), *nodes])

    @contextmanager
    def _guarded(self, what: str) -> Iterator[None]:
        """No failure of the recorder's may reach the job."""
        assert self.recorder
        log = self.recorder.log
        try:
            with log.lock:
                yield
        except Exception as error:
            log.cannot_read(what, error)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        assert self.recorder
        log = self.recorder.log
        was_open, log.is_open = log.is_open, False
        try:
            yield
        finally:
            log.is_open = was_open

    def _is_on_another_thread(self, module: Module) -> bool:
        """A thread that loads data may call modules too, but those have no weights."""
        if self.recorder is None:
            return threading.current_thread() is not threading.main_thread() and next(module.parameters(), None) is None
        log = self.recorder.log
        if log.sees_this_thread() or not log.is_open:
            return False
        if module._parameters:
            log.lack("A module with weights ran on a second thread, where nothing is recorded")
        return True

    def _on_forward(self) -> ModuleRecorder | None:
        """Returns the recorder if this call is to be recorded."""
        recorder = self.recorder
        if recorder and not recorder.log.sees_this_thread():
            return None
        if recorder and (recorder.log.modules or self.depth or torch._C._current_graph_task_id() != -1):
            return recorder
        if self.is_over or self.depth or torch.utils.data.get_worker_info() is not None:
            return None
        self._advance()
        if self.recorder:
            self.recorder.ops.turn(True)  # Leaving inference mode makes the dispatcher forget it.
        elif self.options.wants(self.step):
            self.open(self.step)
        else:
            self.hooks.turn(False)
        return self.recorder

    def _advance(self) -> None:
        if not self.stepped:
            return
        if self.recorder and self.recorder.log.step == self.step:
            self._close(measures_weights=True)
        self.stepped.clear()
        self.step += 1

    def open(self, step: int) -> None:
        log = Log(step, self.options)
        log.follows_overflow = self.has_overflowed
        ops = OpRecorder(log, self.border, lambda: recorder.take_gradients("gradient"))
        recorder = self.recorder = ModuleRecorder(ops, self.names)
        self.rank = writer.rank_and_world()
        with self._guarded("The model's weights"):
            recorder.list_parameters()
        self.hooks.turn(True)
        ops.turn(True)
        if self.ends_with_process:  # A forked child runs only these finalizers, and forgets its parent's.
            multiprocessing.util.Finalize(None, self.end, exitpriority=0)

    def _close(self, measures_weights: bool, keeps: bool = True) -> None:
        assert self.recorder
        recorder, log = self.recorder, self.recorder.log
        recorder.ops.turn(False)
        with self._guarded("The model's weights"):
            if measures_weights:
                recorder.take_weights()
            if not log.has_update:
                recorder.take_gradients("gradient")
                recorder.take_weights(keeping_form=True)  # The job may have updated them by hand.
            recorder.add_parameter_calls()
        self.has_overflowed |= log.overflows
        if log.stacks.ran_eagerly:
            log.lack("A function that was compiled before the recording began ran without being compiled")
        log.is_open, self.recorder = False, None
        try:
            with unobserved():
                if keeps:  # The process group may have begun or ended during the step.
                    writer.write(log, *max(self.rank, writer.rank_and_world(), key=lambda pair: pair[1]))
                else:
                    writer.discard(log)
        except Exception as error:
            say_once("write", f"step {log.step} could not be written, and the job goes on: {error}")
        log.release()
        if log.step >= self.options.last_step and not self.is_over:
            self.end()
            if self.options.exit:
                say_once("exit", f"step {log.step} is recorded, so the job ends here (--exit)")
                sys.exit(0)

    def _before_update(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
        """`args` starts with the optimizer. Returns the arguments that its step is to get, if they are others."""
        if is_tracing() or self.is_over:
            return None
        if not self.depth and id(optimizer) in self.stepped:
            self._advance()
        self.depth += 1
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None) if self.depth == 1 else None
        self.awaits_closure |= callable(closure)
        self._begin_update(optimizer)
        if not callable(closure):
            return None
        watched = functools.partial(self._run_closure, optimizer, closure)
        if "closure" in kwargs:
            return args, {**kwargs, "closure": watched}
        return (args[0], watched, *args[2:]), kwargs

    def _begin_update(self, optimizer: torch.optim.Optimizer) -> None:
        if self.recorder and self.recorder.log.step == self.step:
            self.recorder.log.updating = self.depth
            if not self.awaits_closure:
                with self._guarded("The gradients"):
                    self.recorder.before_update(optimizer)

    def _run_closure(self, optimizer: torch.optim.Optimizer, closure: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Its forward and backward passes are no part of the update, although the optimizer calls it."""
        depth, self.depth, self.awaits_closure = self.depth, 0, False
        if self.recorder:
            self.recorder.log.updating = 0
        result = closure(*args, **kwargs)
        self.depth = depth
        self._begin_update(optimizer)
        return result

    def _after_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if is_tracing() or self.is_over or not self.depth:
            return
        self.depth -= 1
        if self.depth:
            return
        if self.awaits_closure:  # It has never called it.
            self.awaits_closure = False
            self._begin_update(optimizer)
        self.stepped.add(id(optimizer))
        recorder = self.recorder
        if recorder and recorder.log.step == self.step:
            recorder.log.updating, recorder.log.has_update = 0, True
            with self._guarded("The updated weights"):
                recorder.take_weights()
            if recorder.is_all_updated() and torch._C._current_graph_task_id() == -1:
                self._close(measures_weights=False)
        if not self.recorder and not self.is_over and self.options.wants(self.step + 1):
            self.open(self.step + 1)
        self.hooks.turn(not self.is_over)

    def run_compiled(self, function: Any, args: Any, kwargs: Any) -> Any:
        recorder = self._on_forward() if self.hooks.is_on else None
        with self.hooks.turned_off():
            if recorder is None:
                return function(*args, **kwargs)
            return recorder.ops.run_opaque("Compiled.region", function, args, kwargs)

    def end(self, error: BaseException | None = None) -> None:
        """What follows the last update, such as an evaluation, is no step."""
        if self.is_over:
            return
        self.is_over = True
        if self.recorder:
            log = self.recorder.log
            error = error or (getattr(sys, "last_value", None) if self.ends_with_process else None)
            has_begun = log.has_forward or log.has_backward
            if error and has_begun:
                log.lack(f"The job ended in this step with {type(error).__name__}")
            is_step = log.has_update or log.has_backward or (log.step == 0 and bool(log.calls))
            self._close(self.recorder.has_masters, keeps=is_step or bool(error and has_begun))
        self.hooks.turn(False)
        for handle in self.handles if not self.stepped else ():  # An optimizer may be going through them just now.
            handle.remove()

    def forget(self) -> None:
        """In a forked child, which must not write its parent's step."""
        if self.recorder:
            self.recorder.log.is_open = False
            self.recorder.ops.turn(False)
            self.recorder = None


def _watch_compile() -> None:
    """From now on a compiled function tells the session, if there is one, when it runs."""
    real_compile = torch.compile
    if hasattr(real_compile, "tells_recorder"):
        return

    @functools.wraps(real_compile)
    def watched_compile(model: Any = None, *args: Any, **options: Any) -> Any:
        if model is None:
            return functools.partial(watched_compile, **options)
        if _session is None or _session.is_over:
            compiled = real_compile(model, *args, **options)
        else:
            with _session.hooks.turned_off():
                compiled = real_compile(model, *args, **options)
        if isinstance(compiled, (Module, type)) or compiled is model:
            return compiled

        def run(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or _session is None or _session.is_over:
                return compiled(*args, **kwargs)
            return _session.run_compiled(compiled, args, kwargs)

        run.tells_recorder = True  # type: ignore[attr-defined]
        return functools.wraps(compiled)(run)

    watched_compile.tells_recorder = True  # type: ignore[attr-defined]
    torch.compile = watched_compile


def _forget_session() -> None:
    if _session:
        _session.forget()


os.register_at_fork(after_in_child=_forget_session)


def for_process() -> None:
    global _session
    _session = Session(Options.from_environment())
    _session.ends_with_process = True
    atexit.register(_session.end)


@contextmanager
def for_block(options: Options) -> Iterator[None]:
    global _session
    if VARIABLE in os.environ or (_session and not _session.is_over):
        say_once("nested", f"a recording is already being made, so none is made in {options.folder}")
        yield
        return
    rank, _ = writer.rank_and_world()
    if glob.glob(os.path.join(glob.escape(options.folder), "step*", f"rank{rank}")):
        raise FileExistsError(f"{options.folder} already holds a recording; remove it, or name another folder")
    os.makedirs(options.folder, exist_ok=True)
    session = _session = Session(options)
    if options.wants(0):
        session.open(0)
    try:
        yield
    except BaseException as error:
        session.end(error)
        raise
    finally:
        session.end()
        for handle in session.handles:
            handle.remove()

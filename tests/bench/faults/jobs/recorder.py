"""A job's handle on msprobe's dumper."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from msprobe.core.dump.hook_manager import BaseHookManager
from msprobe.pytorch import PrecisionDebugger


class Recorder:
    """Without a folder it records nothing. `scratch` is a temporary folder that the ranks share."""

    def __init__(self, folder: Path | None, level: str, scratch: Path) -> None:
        self.scratch = scratch
        self.debugger = folder and PrecisionDebugger(task="statistics", dump_path=str(folder), level=level)

    def number_from(self, step: int) -> None:
        if self.debugger:
            self.debugger.set_init_step(step)

    def start(self, model: torch.nn.Module) -> None:
        if self.debugger:
            self.debugger.start(model=model)

    def stop(self) -> None:
        if self.debugger:
            self.debugger.stop()
            self.debugger.step()

    @contextmanager
    def step(self, model: torch.nn.Module) -> Iterator[None]:
        self.start(model)
        yield
        self.stop()


@contextmanager
def unrecorded() -> Iterator[None]:
    """Hides calls from the dumper, as those inside a fused kernel are."""
    thread, muted = threading.get_ident(), BaseHookManager.inner_switch
    was_muted, muted[thread] = muted[thread], True
    try:
        yield
    finally:
        muted[thread] = was_muted

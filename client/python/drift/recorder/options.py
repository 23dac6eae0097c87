"""What to record, and how the recorder speaks to the user."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass

VARIABLE = "DRIFT_RECORD"  # `drift record` sets it to the folder.
SHAKEN_DTYPES = ("bfloat16", "float16")


@dataclass
class Options:
    folder: str
    steps: list[tuple[int, int]]  # Each is a first and a last step.
    tensors: list[str]
    check: bool = False
    shake: str | None = None
    exit: bool = False

    def __post_init__(self) -> None:
        if self.shake is not None and self.shake not in SHAKEN_DTYPES:
            raise ValueError(f"shake is {self.shake!r}, but must be {' or '.join(SHAKEN_DTYPES)}")
        if not self.steps:
            raise ValueError("steps is empty, so nothing would be recorded")

    @classmethod
    def from_environment(cls) -> Options:
        return cls(os.environ[VARIABLE], **json.loads(os.environ[VARIABLE + "_OPTIONS"]))

    def wants(self, step: int) -> bool:
        return any(first <= step <= last for first, last in self.steps)

    @property
    def last_step(self) -> int:
        return max(last for _, last in self.steps)


_said: set[str] = set()


def say_once(topic: str, text: str) -> None:
    if topic not in _said:
        _said.add(topic)
        with suppress(OSError, ValueError):  # The job may have closed its stderr.
            print(f"drift record: {text}", file=sys.stderr, flush=True)

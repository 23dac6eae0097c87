"""The places in the program from which calls are made, kept as one tree of frames."""

from __future__ import annotations

import linecache
import os
import sys
from types import CodeType, FrameType

NO_STACK = -1
HERE = os.path.dirname(__file__) + os.sep
# These frames stand around every call, and tell nothing.
PLUMBING = (HERE, "torch/_compile.py", "torch/_dynamo/eval_frame.py", "torch/nn/modules/module.py", "torch/_ops.py")


def runs_compiled_code(code: CodeType) -> bool:
    return code.co_filename.endswith("_dynamo/eval_frame.py") and "cleanups" in code.co_varnames


class Stacks:
    def __init__(self) -> None:
        self.nodes: list[tuple[int, CodeType, int]] = []  # The caller's node, the function and the line.
        self.ran_eagerly = False  # A compiled function was among the callers.
        self._by_frame: dict[tuple[int, int, int], int] = {}
        self._codes: dict[int, tuple[CodeType, bool]] = {}  # Each is kept alive for its id, with whether it is shown.

    def _learn(self, code: CodeType) -> tuple[CodeType, bool]:
        known = self._codes[id(code)] = (code, not any(part in code.co_filename for part in PLUMBING))
        self.ran_eagerly |= runs_compiled_code(code)
        return known

    def take(self, above: int, border: CodeType | None) -> int:
        """The caller's stack. The walk stops at a frame of `border`, whose own stack is `above`."""
        frames, codes = [], self._codes
        frame: FrameType | None = sys._getframe(3)
        while frame is not None and (code := frame.f_code) is not border:
            if (codes.get(id(code)) or self._learn(code))[1]:
                frames.append(frame)
            frame = frame.f_back
        node = NO_STACK if frame is None else above
        for frame in reversed(frames):
            key = (node, id(frame.f_code), frame.f_lasti)
            found = self._by_frame.get(key)
            if found is None:
                found = self._by_frame[key] = len(self.nodes)
                self.nodes.append((node, frame.f_code, frame.f_lineno or 0))
            node = found
        return node

    def function(self, node: int) -> str:
        return "" if node == NO_STACK else self.nodes[node][1].co_name

    def has_function(self, node: int, word: str) -> bool:
        while node != NO_STACK and word not in self.function(node):
            node = self.nodes[node][0]
        return node != NO_STACK

    def describe(self) -> tuple[list[tuple[str, int, str, str]], list[tuple[int, int]]]:
        """The distinct frames, and for each node its caller and its frame."""
        numbers: dict[tuple[str, int, str], int] = {}
        nodes = [
            (caller, numbers.setdefault((code.co_filename, line, code.co_name), len(numbers)))
            for caller, code, line in self.nodes
        ]
        return [(file, line, name, linecache.getline(file, line).strip()[:300]) for file, line, name in numbers], nodes

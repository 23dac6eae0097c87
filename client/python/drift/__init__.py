"""drift tells a bug from rounding in two runs that should agree."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .command import Error
from .diagnosis import Diagnosis, Suspect, assert_match, diagnose

__all__ = ["Diagnosis", "Error", "Suspect", "assert_match", "diagnose", "record"]


@contextmanager
def record(
    folder: str | os.PathLike[str],
    *,
    steps: Iterable[int] = range(3),
    tensors: Iterable[str] = (),
    check: bool = False,
    shake: str | None = None,
) -> Iterator[None]:
    """Records what PyTorch does inside the block, as `drift record` does for a whole job.

    Raises FileExistsError if the folder already holds this rank's recording.
    """
    from .recorder import session
    from .recorder.options import Options

    patterns = [tensors] if isinstance(tensors, str) else list(tensors)
    options = Options(os.path.abspath(folder), [(step, step) for step in steps], patterns, check, shake)
    with session.for_block(options):
        yield

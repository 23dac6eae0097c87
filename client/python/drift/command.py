"""Finds and runs the `drift` command, which knows how to reach or start a daemon."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path


class Error(Exception):
    """drift gave no verdict: a run is missing or damaged, an option is wrong, or the daemon cannot be reached."""


# The folder that holds this package, and the way from there to the command of the same installation.
PLACES = [
    ("*", "bin/drift"),  # pip install --target
    ("lib*/python*/*-packages", "../../../bin/drift"),
    ("share/drift/python", "../../../bin/drift"),
    ("client/python", "../../build/drift"),
]


def find() -> str:
    """PATH comes last, since a virtual environment that is not activated is not on it."""
    folder = Path(os.path.realpath(__file__)).parents[1]
    own = [os.path.normpath(folder / way) for pattern, way in PLACES if folder.match(pattern)]
    for name in [*own, "drift"]:
        found = shutil.which(name)
        if found:
            return found
    raise Error(f"cannot find the command drift, either in the installation that holds {folder} or on PATH")


def run(words: list[str]) -> tuple[int, str, str]:
    """Gives the exit status and both outputs. An exception, such as a test's timeout, cancels the job."""
    with subprocess.Popen(
        [find(), *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # So that Ctrl-C reaches it once: a second one would only stop the waiting.
    ) as process:
        try:
            output, errors = process.communicate()
        except BaseException:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=10)
            process.kill()
            raise
    return process.returncode, output, errors

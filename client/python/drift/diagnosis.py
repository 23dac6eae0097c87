"""`drift diagnose` from Python. docs/python.md is the guide."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Union

from . import command

PathName = Union[str, "os.PathLike[str]"]
Sameness = Literal["same", "different", "unknown"]
MappingKind = Literal["layer", "cell", "api", "data"]


@dataclass(frozen=True)
class Suspect:
    """The first of the calls that share one operation and one kind of finding. Errors are relative."""

    op: str
    kind: str
    reason: str
    module: str
    source: str
    rank: int | None
    step: int | None
    ranks: tuple[int, ...]
    error: float
    noise: float
    details: tuple[str, ...]


@dataclass(frozen=True)
class Diagnosis:
    """True only if the verdict is `match`. As a string, it is what the command prints."""

    verdict: Literal["match", "diverged", "inconclusive"]
    suspects: tuple[Suspect, ...]
    missing: tuple[str, ...]
    outcomes: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    weights: Sameness
    batch: Sameness
    result_error: float | None
    gradient_error: float | None
    job: int
    text: str = field(repr=False)
    document: Mapping[str, Any] = field(repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.verdict == "match"

    def __str__(self) -> str:
        return self.text


def read_suspect(entry: Mapping[str, Any]) -> Suspect:
    return Suspect(
        **{key: entry[key] for key in ("op", "kind", "reason", "module", "source", "rank", "step")},
        ranks=tuple(rank for rank in entry["ranks"] if rank is not None),
        error=float(entry["error"]),  # NaN and the infinities come as strings.
        noise=float(entry["noise"]),
        details=tuple(entry["details"]),
    )


def read_error(number: float | str) -> float | None:
    return None if number == -1 else float(number)


def read_diagnosis(document: Mapping[str, Any], text: str) -> Diagnosis:
    return Diagnosis(
        verdict=document["verdict"],
        suspects=tuple(map(read_suspect, document["suspects"])),
        missing=tuple(document["missing"]),
        outcomes=tuple(document["outcomes"]),
        notes=tuple(document["notes"]),
        warnings=tuple(message["text"] for message in document["messages"]),
        weights=document["weights"],
        batch=document["batch"],
        result_error=read_error(document["result_error"]),
        gradient_error=read_error(document["gradient_error"]),
        job=document["id"],
        text=text,
        document=document,
    )


def diagnose(
    target: PathName,
    golden: PathName | None = None,
    *,
    noise: PathName | None = None,
    accept: PathName | None = None,
    html: PathName | None = None,
    mappings: Mapping[MappingKind, PathName] | None = None,
    private: bool = False,
) -> Diagnosis:
    """Tells whether two recordings, dumps or checkpoints differ by more than rounding, and where that begins.

    The keywords are the command's flags. Raises drift.Error if the job fails, even in part.
    """
    paths = {"target_path": target, "golden_path": golden, "noise": noise, "accept": accept, "html": html}
    paths.update((f"{kind}_mapping", path) for kind, path in (mappings or {}).items())
    flags = [f"--{flag}={os.fspath(path)}" for flag, path in paths.items() if path is not None]
    daemon = ["--private"] if private else []

    status, output, errors = command.run([*daemon, "diagnose", "--json", *flags])
    try:
        document = json.loads(output)
    except ValueError:
        raise command.Error(errors.strip() or f"drift ended with status {status} and no answer") from None
    if document.get("state") != "done":
        raise command.Error(document["error"] or "the job was cancelled")

    _, text, errors = command.run([*daemon, "wait", str(document["id"])])
    if not text:
        raise command.Error(errors.strip())
    return read_diagnosis(document, text.rstrip("\n"))


def assert_match(
    target: PathName,
    golden: PathName,
    *,
    noise: PathName | None = None,
    accept: PathName | None = None,
    html: PathName | None = None,
    mappings: Mapping[MappingKind, PathName] | None = None,
    private: bool = False,
) -> Diagnosis:
    """As diagnose(), but raises AssertionError with the verdict's text unless it is `match`."""
    __tracebackhide__ = True  # pytest then shows the caller's line.
    golden = os.fspath(golden)  # None would check the target alone, and pass.
    diagnosis = diagnose(target, golden, noise=noise, accept=accept, html=html, mappings=mappings, private=private)
    if not diagnosis:
        raise AssertionError("\n".join([diagnosis.text, *(f"warning: {text}" for text in diagnosis.warnings)]))
    return diagnosis

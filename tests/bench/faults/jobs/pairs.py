"""What a set is made of: jobs, pairs of them, and faults."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from jobs.outcomes import Outcome
from jobs.recorder import Recorder


@dataclass(frozen=True, kw_only=True)
class Job:
    """One run. Its repr identifies it, so equal jobs share a dump."""

    level: str = "mix"
    precision: str = "fp32"  # Or bf16 or bf16-autocast. A set may add its own.
    bug: str = ""

    @property
    def world(self) -> int:
        """The number of ranks. With 0 there is one process and no process group."""
        return 0

    def run(self, recorder: Recorder) -> Outcome:
        """Called in each rank's own process."""
        raise NotImplementedError

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)


@dataclass(frozen=True)
class Fault:
    """`changes` turn the healthy target, which is the twin, into the faulty one. The rest says where the fault is.

    `where` is a regex for the end of the faulty modules' paths, and empty for code outside the model's layers.
    `calls` is a regex for the faulty calls directly in them, such as `gelu|linear`, or for `parameters_grad`.
    With `weights`, the fault is in the weights or their update, and the first step's calls that use them count too.
    `also` is a regex for whole names of entries that count although they equal the twin's.
    With `listed`, only those count: the twin can mislead, as when a stage infers its shapes on uninitialised memory.
    """

    about: str
    changes: dict[str, Any]
    where: str = ""
    calls: str = ""
    backward: bool = False
    weights: bool = False
    also: str = ""
    listed: bool = False
    rank: int | None = None
    source: str = ""


@dataclass(frozen=True)
class Pair:
    """`target` is healthy, also when there is a fault to plant in it."""

    name: str
    about: str
    target: Job
    golden: Job
    fault: Fault | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if ("control" in self.name) == bool(self.fault):
            raise ValueError(f"{self.name}: healthy pairs, and only they, have 'control' in their name")

    def broken(self, name: str, about: str, changes: dict[str, Any] | None = None, **place: Any) -> "Pair":
        """This pair with a fault. Without `changes`, the target's `bug` is set to `name`."""
        return replace(self, name=name, fault=Fault(about, changes or {"bug": name}, **place))


def control(name: str, about: str, golden: Job, **changes: Any) -> Pair:
    """A healthy pair whose target is `golden` with these changes."""
    model = getattr(golden, "model", "megatron")
    return Pair(f"{model}-control-{name}", f"{about} Model: {model}.", golden.but(**changes), golden)

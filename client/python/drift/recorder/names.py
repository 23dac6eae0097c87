"""Gives each module its path in its model, even if the job calls the model's parts one by one."""

from __future__ import annotations

import gc
import re
import weakref
from collections.abc import Iterator

from torch.nn import Module


def _outermost(module: Module) -> Module:
    """A module does not know its parent, so this looks at all modules in the process. It is needed once a model."""
    parents: dict[int, Module] = {}
    for candidate in gc.get_objects():
        if issubclass(type(candidate), Module):
            for child in candidate.__dict__.get("_modules", {}).values():
                parents.setdefault(id(child), candidate)
    while id(module) in parents:
        module = parents.pop(id(module))
    return module


def _walk(module: Module, path: str, above: frozenset[int]) -> Iterator[tuple[str, Module]]:
    # Megatron counts each stage's layers from 0, and notes their true numbers.
    number = module.__dict__.get("layer_number")
    if isinstance(number, int) and type(module).__module__.startswith("megatron."):
        path = re.sub(r"(?<=layers\.)\d+$", str(number - 1), path)
    yield path, module
    for name, child in module._modules.items():
        if child is not None and id(child) not in above:
            yield from _walk(child, f"{path}.{name}" if path else name, above | {id(module)})


class Names:
    """Lasts from step to step, and keeps no module alive."""

    def __init__(self) -> None:
        self._paths: dict[int, tuple[weakref.ref[Module], str]] = {}
        self._models: list[tuple[weakref.ref[Module], str]] = []

    def find(self, module: Module) -> str | None:
        known = self._paths.get(id(module))
        return known[1] if known and known[0]() is module else None

    def modules(self) -> Iterator[tuple[str, Module]]:
        for reference, prefix in self._models:
            model = reference()
            if model is not None:
                yield from _walk(model, prefix, frozenset())

    def add(self, module: Module, caller: str | None) -> str:
        """`caller` is the path of the module that calls it."""
        if next(module.parameters(), None) is None:  # Such as a loss, which may be made anew for each call.
            return f"{caller}.{type(module).__name__}" if caller else type(module).__name__
        model = _outermost(module)
        inside = {id(part) for part in model.modules()}
        self._models = [known for known in self._models if known[0]() is not None and id(known[0]()) not in inside]
        # The stages of a pipeline share the names of one model, but a teacher and its student cannot.
        taken = {path for path, part in self.modules() if part._parameters}
        clashes = any(path in taken for path, part in _walk(model, "", frozenset()) if part._parameters)
        prefix = f"model{len(self._models) + 1}" if clashes else ""
        self._models.append((weakref.ref(model), prefix))
        for path, part in reversed(list(_walk(model, prefix, frozenset()))):
            self._paths[id(part)] = (weakref.ref(part), path)
        return self.find(module) or ""

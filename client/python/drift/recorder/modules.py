"""Records the calls of modules, with a sketch of each row at their borders, and the life of each parameter."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch.nn import Module

from .kept import Kept
from .log import FORWARD, RECOMPUTED, UPDATE, Call, Place, Tensor
from .memory import View
from .names import Names
from .ops import OpRecorder, output_place, tensors_in, unobserved
from .placement import of_megatron
from .schema import describe_argument

BORDER_TENSORS_MOST = 16
OPTIMIZER_SETTINGS = ("lr", "betas", "eps", "weight_decay", "momentum", "dampening", "nesterov", "amsgrad", "maximize")


class Parameter:
    """FSDP swaps a module's parameters, so this holds the module."""

    def __init__(self, owner: Module | None, key: str, data: torch.Tensor, start: Tensor) -> None:
        self.owner, self.key, self._data = owner, key, None if owner else data
        self.is_trained = data.requires_grad
        self.tensors: dict[str, Tensor] = {"weight": start}
        self.end: Tensor | None = None
        self.settings: dict[str, Any] | None = None  # None until an optimizer has taken it.

    @property
    def data(self) -> Any:
        if self.owner is None:
            return self._data
        own = self.owner._parameters  # That of a scripted module is no dict.
        return own[self.key] if self.key in own else None  # noqa: SIM401


class ModuleRecorder:
    def __init__(self, ops: OpRecorder, names: Names) -> None:
        self.ops, self.log, self.memory, self.names = ops, ops.log, ops.memory, names
        self.parameters: dict[str, Parameter] = {}
        self.kept = Kept(self.memory)
        self.has_masters = False  # An optimizer works on copies of the weights.
        self._own: dict[int, list[tuple[Place, Tensor | Hashable]]] = {}
        self._paths: dict[int, str] = {}

    def _read(self, data: torch.Tensor, parameter: Any) -> Tensor:
        view = View(self.memory, data, placement=of_megatron(parameter))
        tensor = self.memory.find(view)
        if tensor.numbers is None:
            self.memory.measure(tensor, view)
        return tensor

    def list_parameters(self) -> None:
        """Measures the weights as the step finds them."""
        with unobserved():
            for path, module in self.names.modules():
                own: list[tuple[Place, Tensor | Hashable]] = []
                for key, data in module._parameters.items():
                    name = f"{path}.{key}" if path else key
                    if data is None or name in self.parameters or torch.nn.parameter.is_lazy(data):
                        continue
                    parameter = self.parameters[name] = Parameter(module, key, data, self._read(data, data))
                    own.append((Place("parameters", len(own), key), parameter.tensors["weight"]))
                self._own.setdefault(id(module), list(own))
                self.kept.list_buffers(path, module)

    def _at_border(self, data: torch.Tensor, call: Call, is_first: bool) -> Tensor:
        view = View(self.memory, data)
        tensor = self.memory.read(view)
        if is_first or data.dim() <= 3:  # The others are masks and attention weights, with many rows.
            self.memory.add_rows(tensor, view)
        if call.saves:
            self.memory.save(tensor, view)
        return tensor

    def _add_border(self, call: Call, places: Iterator[tuple[Place, torch.Tensor]]) -> None:
        with unobserved():
            is_first = True
            for _, (place, data) in zip(range(BORDER_TENSORS_MOST), places):
                call.values[place] = self._at_border(data, call, is_first)
                is_first &= not data.is_floating_point()

    def enter(self, module: Module, args: Any, kwargs: Any) -> Call:
        log, modules = self.log, self.log.modules
        path = self.names.find(module)
        if path is None:
            path = self.names.add(module, self._paths[id(modules[-1])] if modules else None)
            if self.names.find(module) is not None:
                self.list_parameters()
        parent, task = modules[-1] if modules else None, torch._C._current_graph_task_id()
        stack = log.stacks.take(parent.stack, self.ops.border) if parent else log.stacks.take(-1, None)
        callee = ".".join(filter(None, ("Module", path, type(module).__name__.replace(".", "_"))))
        call = Call(callee, FORWARD if task == -1 else RECOMPUTED, parent, stack)
        call.task, call.gradients = task, {}
        call.saves |= any(fnmatchcase(f".{path}", f"*.{pattern}") for pattern in log.options.tensors)
        self._paths[id(call)] = path
        log.has_forward = True
        self._add_border(call, _argument_places(args, kwargs))
        call.values.update(self._own.get(id(module), ()))
        return call

    def leave(self, call: Call, result: Any) -> None:
        outputs = [(output_place(position), data) for position, data in enumerate(tensors_in(result, 2))]
        self._add_border(call, iter(outputs))
        for position, (place, data) in enumerate(outputs[:BORDER_TENSORS_MOST]):
            if data.grad_fn is not None and data.dim():
                data.register_hook(self._gradient_hook(call, place._replace(key="args"), position == 0))
        self.log.add_call(call)

    def _gradient_hook(self, call: Call, place: Place, is_first: bool) -> Any:
        def hook(gradient: torch.Tensor | None) -> None:
            if gradient is None or not self.log.is_open or call.gradients is None or place in call.gradients:
                return
            try:
                with self.log.lock, unobserved():
                    call.gradients[place] = self._at_border(gradient, call, is_first)
            except Exception as error:
                self.log.cannot_read(f"The gradient of {call.callee}", error)

        return torch.utils.hooks.unserializable_hook(hook)

    def take_gradients(self, name: str) -> None:
        """`name` is "gradient" for the first look, and "clipped" for the optimizer's."""
        with unobserved():
            for parameter in self.parameters.values():
                data = parameter.data
                gradient = None if data is None else getattr(data, "main_grad", data.grad)
                if gradient is not None and name not in parameter.tensors:
                    dense = gradient.to_dense() if gradient.is_sparse else gradient
                    parameter.tensors[name] = self._read(dense, data)

    def before_update(self, optimizer: torch.optim.Optimizer) -> None:
        by_data: dict[int, list[Parameter]] = {}
        for parameter in self.parameters.values():
            by_data.setdefault(id(parameter.data), []).append(parameter)
        held = [(group, data) for group in optimizer.param_groups for data in group["params"]]
        if by_data and not any(id(data) in by_data for _, data in held):
            self.has_masters = True
            held = []
        for position, (group, data) in enumerate(held):
            if id(data) not in by_data:
                with unobserved():
                    loose = Parameter(None, "", data, self._read(data, data))
                by_data[id(data)] = [self.parameters.setdefault(f"parameter{position}", loose)]
            for parameter in by_data[id(data)]:
                parameter.settings = _settings_of(group)
        self.take_gradients("gradient")
        self.take_gradients("clipped")

    def is_all_updated(self) -> bool:
        waiting = (parameter for parameter in self.parameters.values() if "gradient" in parameter.tensors)
        return not self.has_masters and all(parameter.settings is not None for parameter in waiting)

    def take_weights(self, keeping_form: bool = False) -> None:
        """`keeping_form` leaves out those that have been cast or gathered since the step began."""
        with unobserved():
            for parameter in self.parameters.values():
                end = None if parameter.data is None else self._read(parameter.data, parameter.data)
                if end and not (keeping_form and end.form != parameter.tensors["weight"].form):
                    parameter.end = end

    def add_parameter_calls(self) -> None:
        weights = {
            tensor: name
            for name, parameter in self.parameters.items()
            for tensor in (parameter.tensors["weight"], parameter.end)
            if tensor
        }
        with unobserved():
            self.kept.add_calls(weights)
        for name, parameter in self.parameters.items():
            call = Call(f"Parameter.{name}", UPDATE, None, -1)
            given: dict[str, Tensor | Hashable] = {**parameter.tensors, "requires_grad": ("bool", parameter.is_trained)}
            given.update((key, describe_argument(value)) for key, value in (parameter.settings or {}).items())
            call.values = {Place("kwargs", at, key): value for at, (key, value) in enumerate(given.items())}
            if parameter.end:
                call.values[output_place(0)] = parameter.end
            self.log.add_call(call)


def _argument_places(args: Any, kwargs: Any) -> Iterator[tuple[Place, torch.Tensor]]:
    given = [(Place("args", at), value) for at, value in enumerate(args)]
    given += [(Place("kwargs", at, str(name)), value) for at, (name, value) in enumerate(kwargs.items())]
    for place, value in given:
        for item, data in enumerate(tensors_in(value, 2)):
            yield place if data is value else place._replace(item=item), data


def _settings_of(group: dict[str, Any]) -> dict[str, Any]:
    settings = {key: group[key] for key in OPTIMIZER_SETTINGS if key in group}
    settings.update(zip(("beta1", "beta2"), settings.pop("betas", ())))
    numbers = ((key, value) for key, value in settings.items() if isinstance(value, (int, float)))
    return {key: value if isinstance(value, bool) else float(value) for key, value in numbers}

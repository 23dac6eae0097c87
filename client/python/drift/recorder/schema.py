"""What an operation does with each of its arguments, worked out once from its schema."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from .log import Place

COLLECTIVES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "_dtensor")
IGNORED = ("profiler", "prim")
ALLOCATIONS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# Their schemas do not say that they return the memory that they are given.
VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "wait_tensor", "_wrap_tensor_autograd"}
# They do not read their first argument.
OVERWRITES = {"copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_", "exponential_"}
OVERWRITES |= {"_foreach_copy_", "_foreach_zero_", "recv_", "recv_any_source_"}
TAKES_SHAPE = {"zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "new_zeros", "new_ones", "new_full"}
TAKES_SHAPE |= ALLOCATIONS
# Their kernels call other ops, as those of custom ops may.
FUSED_LAYERS = {"_transformer_encoder_layer_fwd", "_native_multi_head_attention"}
BOOKKEEPING = {"record_stream", "is_pinned", "is_same_size", "_has_compatible_shallow_copy_type", "barrier"}


class Kind(enum.Enum):
    COMPUTES = enum.auto()
    VIEWS = enum.auto()
    ALLOCATES = enum.auto()
    COLLECTIVE = enum.auto()  # It may return before its result is there.


class Argument(NamedTuple):
    name: str
    place: Place
    default: Any
    holds_tensors: bool
    is_read: bool
    is_written: bool


class Schema(NamedTuple):
    callee: str
    name: str
    kind: Kind
    arguments: tuple[Argument, ...]
    returns_new: bool
    is_foreach: bool  # The n-th result comes from the n-th tensor of each list.
    is_norm: bool
    is_random: bool
    calls_ops: bool


class Group(NamedTuple):
    ranks: tuple[int, ...]


def _kind_of(func: Any, namespace: str, name: str) -> Kind:
    if func.is_view or name in VIEWS or torch.Tag.inplace_view in func.tags:
        return Kind.VIEWS
    if namespace in COLLECTIVES:
        return Kind.COLLECTIVE
    return Kind.ALLOCATES if name in ALLOCATIONS else Kind.COMPUTES


def _arguments_of(func: Any, namespace: str, name: str, kind: Kind) -> tuple[Argument, ...]:
    declared = func._schema.arguments
    tensor_count = sum("Tensor" in str(argument.type) and "sparse" not in argument.name for argument in declared)
    arguments = []
    for position, argument in enumerate(declared):
        is_written = kind is not Kind.VIEWS and argument.alias_info is not None and argument.alias_info.is_write
        is_read = not (is_written and argument.kwarg_only)
        if position == 0:
            is_read = name not in OVERWRITES and name not in TAKES_SHAPE
        # c10d's schemas mark nothing. The first argument is the result, and with a second it is only a buffer.
        if position == 0 and namespace == "c10d" and name != "send":
            is_written, is_read = True, is_read and tensor_count == 1
        place = Place("kwargs" if argument.kwarg_only else "args", position, argument.name)
        holds_tensors = "Tensor" in str(argument.type) and "List" in str(argument.type)
        arguments.append(Argument(argument.name, place, argument.default_value, holds_tensors, is_read, is_written))
    return tuple(arguments)


_schemas: dict[Any, Schema | None] = {}


def schema_of(func: Any) -> Schema | None:
    """None for what is not recorded."""
    if func in _schemas:
        return _schemas[func]
    namespace, _, name = func._schema.name.partition("::") if hasattr(func, "_schema") else ("prim", "", "")
    schema = None
    if namespace not in IGNORED and name not in BOOKKEEPING:
        kind = _kind_of(func, namespace, name)
        library = {"aten": "Aten", "npu": "NPU"}.get(namespace, "Custom")
        schema = Schema(
            f"{'Distributed' if kind is Kind.COLLECTIVE else library}.{name}",
            name,
            kind,
            _arguments_of(func, namespace, name, kind),
            returns_new=namespace != "c10d"
            and all(part.alias_info is None for part in func._schema.returns)
            or kind is Kind.VIEWS,
            is_foreach=name.startswith(("_foreach_", "_fused_adam", "_fused_sgd", "_amp_foreach_")),
            is_norm=name in ("norm", "linalg_vector_norm", "_foreach_norm"),
            is_random=torch.Tag.nondeterministic_seeded in func.tags,
            calls_ops=name in FUSED_LAYERS or (library == "Custom" and kind is Kind.COMPUTES),
        )
    _schemas[func] = schema
    return schema


def describe_argument(value: Any) -> Hashable:
    """With its type, since 1, 1.0 and True are one key of a dict."""
    if isinstance(value, (bool, int, float)):
        return (type(value).__name__, value)
    if isinstance(value, (list, tuple)):
        return ("list", str(list(value[:16])))
    if isinstance(value, (str, torch.dtype, torch.device)):
        return (type(value).__name__, str(value)[:200])
    return None


def describe_group(schema: Schema, args: Any, kwargs: Any) -> list[tuple[Place, Hashable]]:
    """A collective's members, and its peer or root, as global ranks."""
    distributed = torch.distributed
    given = {argument.name: value for argument, value in zip(schema.arguments, args)}
    given.update(kwargs)
    group = given.get("process_group", given.get("group_name"))
    if isinstance(group, str):
        group = distributed.distributed_c10d._resolve_process_group(group)
    elif isinstance(group, torch.ScriptObject):
        group = distributed.ProcessGroup.unbox(group)
    if group is None:
        return []
    ranks = tuple(distributed.get_process_group_ranks(group))
    values: list[tuple[Place, Hashable]] = [(Place("kwargs", len(given), "group"), Group(ranks))]
    peer = next((given[name] for name in ("dst", "src", "root_rank") if name in given), None)
    if peer is not None and 0 <= peer < len(ranks):
        name = "dst" if schema.name in ("send", "reduce_", "gather_") else "src"
        values.append((Place("kwargs", len(given) + 1, name), ("rank", ranks[peer])))
    return values

"""Swaps kernels below autograd, where the dumper sees only the call around them."""

import threading
from dataclasses import dataclass, field

import torch
from msprobe.core.dump.hook_manager import BaseHookManager
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


def split_matmul(op, left, right):
    half = left.shape[-1] // 2
    return op(left[..., half:], right[..., half:, :]) + op(left[..., :half], right[..., :half, :])


def split_addmm(_op, bias, left, right):
    return split_matmul(aten.mm.default, left, right) + bias


def split_convolution(op, image, weight, bias, stride, padding, dilation, transposed, output_padding, groups):
    layout = (stride, padding, dilation, transposed, output_padding, groups)
    half = image.shape[1] // 2
    if transposed or groups > 1 or not half:
        return op(image, weight, bias, *layout)
    return op(image[:, half:], weight[:, half:], bias, *layout) + op(image[:, :half], weight[:, :half], None, *layout)


SPLIT_SUMS = {
    aten.mm.default: split_matmul,
    aten.bmm.default: split_matmul,
    aten.addmm.default: split_addmm,
    aten.convolution.default: split_convolution,
}


@dataclass
class Scope:
    """Follows one module, so as to tell whether its forward or its backward pass is running."""

    backward: bool
    start: int | None = None
    nodes: list[range] = field(default_factory=list)

    def enter(self, *_):
        self.start = torch.autograd._get_sequence_nr()

    def leave(self, *_):
        self.nodes.append(range(self.start, torch.autograd._get_sequence_nr()))
        self.start = None

    def is_running(self):
        if not self.backward:
            return self.start is not None
        node = torch._C._current_autograd_node()
        return node is not None and any(node._sequence_nr() in nodes for nodes in self.nodes)


class Kernels(TorchDispatchMode):
    """A replacement takes the real kernel and then its arguments."""

    def __init__(self, split_sums):
        super().__init__()
        self.healthy = SPLIT_SUMS if split_sums else {}
        self.faulty = []

    def replace(self, module, op, replacement, backward):
        scope = Scope(backward)
        module.register_forward_pre_hook(scope.enter)
        module.register_forward_hook(scope.leave)
        self.faulty.append((op, scope, replacement))

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        faulty = (new for old, scope, new in self.faulty if old is op.overloadpacket and scope.is_running())
        replacement = next(faulty, self.healthy.get(op))
        # The dumper must not record the calls that a kernel is made of.
        thread, muted = threading.get_ident(), BaseHookManager.inner_switch
        was_muted, muted[thread] = muted[thread], True
        try:
            return replacement(op, *args, **(kwargs or {})) if replacement else op(*args, **(kwargs or {}))
        finally:
            muted[thread] = was_muted

"""Ways to plant a bug or a variant. They leave no frame of a bug in the dump's stacks, which so give no hint."""

from functools import partial

import torch
from torch.utils.checkpoint import checkpoint


def setting(**values):
    def plant(_run, module):
        for name, value in values.items():
            if not hasattr(module, name):
                raise AttributeError(f"{type(module).__name__} has no setting {name}")
            setattr(module, name, value)

    return plant


def loop_setting(**values):
    return lambda run, _module: setting(**values)(run, run)


def weight(change, name="weight"):
    def plant(run, module):
        parameter = getattr(module, name)
        with torch.no_grad():
            parameter.copy_(change(parameter.clone()))
            run.masters.get(parameter, parameter).copy_(parameter)

    return plant


def stale(share):
    """The weight as it was some updates ago: off by `share` of its spread."""
    return weight(lambda w: w + (share * w.float().std() * torch.randn(w.shape)).to(w.dtype))


def forward_kernel(op, replacement):
    return lambda run, module: run.kernels.replace(module, op, replacement, backward=False)


def backward_kernel(op, replacement):
    return lambda run, module: run.kernels.replace(module, op, replacement, backward=True)


def scaled_result(index, factor):
    """A replacement kernel that scales one of its results."""

    def kernel(op, *args):
        results = list(op(*args))
        results[index] = results[index] * factor
        return tuple(results)

    return kernel


def gradients_kept(run, module):
    """The module's gradients from the step before are still there."""
    for parameter in module.parameters():
        parameter.grad = run.last_gradients[parameter]


def recomputed(_run, module):
    module.forward = partial(checkpoint, module.forward, use_reentrant=True)


def batch_changed(change):
    return loop_setting(prepare=change)

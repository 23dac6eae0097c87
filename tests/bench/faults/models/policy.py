"""A recurrent actor and critic for continuous actions, trained with a clipped surrogate loss."""

import torch
import torch.nn.functional as F
from cases import Bug, Case
from kernels import aten
from plants import backward_kernel, forward_kernel, setting, weight
from torch import nn

SENSES, WIDTH, ACTIONS, LENGTH, SAMPLES = 12, 24, 3, 5, 16
MICRO_BATCHES = 1


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.from_input, self.from_state = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(WIDTH, 4 * WIDTH, bias=False)

    def forward(self, x, state, memory):
        write, keep, value, read = (self.from_input(x) + self.from_state(state)).chunk(4, -1)
        memory = torch.sigmoid(keep + 1) * memory + torch.sigmoid(write) * torch.tanh(value)
        return torch.sigmoid(read) * torch.tanh(memory), memory


class Surrogate(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_spread = nn.Parameter(torch.full((ACTIONS,), -0.1))

    def forward(self, centre, actions, old_score, advantage):
        distance = (actions - centre) / self.log_spread.exp()
        ratio = torch.exp((-0.5 * distance.pow(2) - self.log_spread).sum(-1) - old_score)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-5)
        return -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(SENSES, WIDTH), nn.PReLU(), nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH))
        self.cell, self.actor, self.critic = Cell(), nn.Linear(WIDTH, ACTIONS), nn.Linear(WIDTH, 1)
        self.surrogate, self.value_loss = Surrogate(), nn.HuberLoss()

    def forward(self, senses, actions, old_score, advantage, raw_returns):
        x = self.encoder(senses)
        state, memory, states = torch.zeros_like(x[0]), torch.zeros_like(x[0]), []
        for time in range(LENGTH):
            state, memory = self.cell(x[time], state, memory)
            states.append(state)
        h = torch.stack(states)
        value_loss = self.value_loss(self.critic(h).squeeze(-1).float(), raw_returns)
        return self.surrogate(F.softsign(self.actor(h)), actions, old_score, advantage) + 0.5 * value_loss


def batch():
    actions, returns = torch.randn(LENGTH, SAMPLES, ACTIONS), 2 * torch.randn(LENGTH, SAMPLES)
    return {
        "senses": torch.randn(LENGTH, SAMPLES, SENSES),
        "actions": actions,
        "old_score": -0.5 * actions.pow(2).sum(-1),
        "advantage": returns + torch.randn(LENGTH, SAMPLES),
        "raw_returns": returns,
    }


def optimizer(parameters):
    return torch.optim.RMSprop(parameters, lr=1e-4, eps=1e-5)


def one_result_not_a_number(op, *args):
    result = op(*args)
    result[0, 0] = torch.nan
    return result


CASES = [
    Case("control-bf16", "bf16", steps=3, seed=1),
    Case("control-fp16", "fp16", steps=2, seed=2),
    Case("control-autocast", "bf16-autocast", seed=3),
    Case(
        "gate-order",
        "bf16",
        Bug(
            "The cell's input weight is loaded with its gates in another order.",
            r"cell\.from_input",
            "Functional.linear*",
            weight(lambda w: w.roll(WIDTH, 0)),
        ),
    ),
    Case(
        "sigmoid-kernel",
        "fp16",
        Bug(
            "The sigmoid kernel is the piecewise linear one.",
            "cell",
            "Torch.sigmoid*",
            forward_kernel(aten.sigmoid, lambda _, x: (0.2 * x + 0.5).clamp(0, 1)),
        ),
    ),
    Case(
        "huber-threshold",
        "fp32-order",
        Bug("The value loss turns linear at 1.2, not 1.", "value_loss", "Functional.huber_loss", setting(delta=1.2)),
    ),
    Case(
        "backward-nan",
        "bf16-autocast",
        Bug(
            "In step 1 the critic's backward matmul reads uninitialised memory, which holds a NaN.",
            "critic",
            "Functional.linear parameters_grad",
            backward_kernel(aten.mm, one_result_not_a_number),
            backward=True,
            step=1,
        ),
        steps=2,
    ),
]

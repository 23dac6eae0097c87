"""A job in PyTorch alone, which starts quickly. It prints each step's number, and ends with the status in argv[2]."""

import os
import sys

import torch


def train(steps, before_step=lambda step, x: x):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 16))
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(steps):
        print("step", step, flush=True)
        model(before_step(step, torch.randn(8, 16).chunk(ranks)[rank])).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return [parameter.tolist() for parameter in model.parameters()]


if __name__ == "__main__":
    train(int(sys.argv[1]))
    sys.exit(int(sys.argv[2]))

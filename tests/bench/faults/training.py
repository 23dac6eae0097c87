"""One training run under msprobe's dumper. The dumper is a singleton, so each run gets a process of its own."""

import json
import os
import re
import shutil
import tempfile
import traceback
from pathlib import Path

import torch
import torch._dynamo  # Optimizers import it on first use: pay for that once, before forking.
from kernels import Kernels
from msprobe.pytorch import PrecisionDebugger


class Run:
    def __init__(self, architecture, precision, seed):
        torch.manual_seed(seed)
        self.architecture, self.precision = architecture, precision
        self.storage = torch.float32 if precision.autocast else precision.dtype
        self.model = architecture.Model()
        self.batches = [[architecture.batch() for _ in range(architecture.MICRO_BATCHES)] for _ in range(3)]
        originals = [parameter.detach().clone() for parameter in self.model.parameters()]
        self.model.to(self.storage)
        # fp16 cannot hold an optimizer's state, so it trains through fp32 copies of the weights.
        self.has_copies = self.storage == torch.float16
        pairs = zip(self.model.parameters(), originals, strict=True)
        self.masters = {parameter: original if self.has_copies else parameter for parameter, original in pairs}
        self.optimizer = architecture.optimizer(list(self.masters.values()))
        self.kernels = Kernels(precision.split_sums)
        self.loss_divisor = architecture.MICRO_BATCHES
        self.last_gradients = {}
        self.prepare = dict

    def plant(self, change):
        modules = [module for path, module in self.model.named_modules() if re.fullmatch(change.where, path)]
        if not modules:
            raise LookupError(f"no module matches {change.where}")
        for module in modules:
            change.plant(self, module)

    def load(self, batch):
        """The batch in the model's precision; features named raw_* stay as they are."""
        return {
            name: value.to(self.storage) if value.is_floating_point() and not name.startswith("raw_") else value
            for name, value in self.prepare(batch).items()
        }

    def accumulate(self, batch):
        with torch.autocast("cpu", self.precision.dtype, enabled=self.precision.autocast):
            result = self.model(**batch)
        loss = getattr(result, "loss", result)
        if self.architecture.MICRO_BATCHES > 1:
            loss = loss / self.loss_divisor
        if self.precision.loss_scale != 1:
            loss = loss * self.precision.loss_scale
        loss.backward()

    def update(self):
        self.last_gradients = {parameter: parameter.grad for parameter in self.masters}
        for parameter, master in self.masters.items():
            if parameter.grad is not None:
                master.grad = parameter.grad.to(master.dtype) / self.precision.loss_scale
        self.optimizer.step()
        for parameter, master in self.masters.items():
            parameter.data.copy_(master.data)
            parameter.grad = master.grad = None

    def train(self, debugger, steps, bug):
        for step in range(steps):
            if bug and bug.step == step:
                self.plant(bug)
            batches = [self.load(batch) for batch in self.batches[step]]
            torch.manual_seed(step)
            debugger.start(model=self.model)
            with self.kernels:
                for batch in batches:
                    self.accumulate(batch)
            debugger.stop()
            self.update()
            debugger.step()


def dump(folder, architecture, precision, case, variant=None, bug=None):
    """Writes the run's stepN folders into `folder`."""
    getattr(architecture, "weights", None)  # Trains them once, before forking.
    options = {"scope": [], "list": [], "data_mode": ["all"], "summary_mode": "statistics"}
    config = {"task": case.task, "dump_path": str(folder), "rank": [], "step": [], "level": "mix", case.task: options}
    with tempfile.TemporaryDirectory() as work:
        config_path, log_path = Path(work, "config.json"), Path(work, "log")
        config_path.write_text(json.dumps(config))
        with log_path.open("w") as log:
            child = os.fork()
            if not child:
                status = 1
                try:
                    os.dup2(log.fileno(), 1)
                    os.dup2(log.fileno(), 2)
                    run = Run(architecture, precision, case.seed)
                    if variant:
                        run.plant(variant)
                    run.train(PrecisionDebugger(config_path=str(config_path)), case.steps, bug)
                    status = 0
                except Exception:
                    traceback.print_exc()
                finally:
                    os._exit(status)
        if os.waitpid(child, 0)[1]:
            shutil.rmtree(folder, ignore_errors=True)
            raise RuntimeError(f"the run for {folder} failed:\n{log_path.read_text()[-1500:]}")

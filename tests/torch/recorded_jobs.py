"""Makes recordings of jobs/train.py with the Python in DRIFT_TORCH_PYTHON, each at most once."""

import json
import os
import subprocess
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path

import pytest

JOBS = Path(__file__).parent / "jobs"
TORCH_PYTHON = os.environ.get("DRIFT_TORCH_PYTHON", "")
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
DISTRIBUTED = ("ddp", "fsdp2", "tp", "pipeline", "by-hand")


@cache
def torch_version():
    code = "import importlib.metadata as m; print(m.version('torch'))"
    return tuple(map(int, subprocess.check_output([TORCH_PYTHON, "-c", code], text=True).split(".")[:2]))


@dataclass(frozen=True)
class Job:
    style: str = "plain"
    dtype: str = "fp32"
    fault: str = ""
    model: str = "llama"
    mode: str = ""  # "check", "shake", "tensors" or "unrecorded".

    def __str__(self):
        return "_".join(filter(None, astuple(self)))


class Recordings:
    def __init__(self, folder):
        self.folder, self.server = Path(folder), None

    def _run(self, job):
        if job.style == "fsdp2" and torch_version() < (2, 6):
            pytest.skip("this PyTorch has FSDP2 only for CUDA")
        self.server = self.server or subprocess.Popen(
            [TORCH_PYTHON, JOBS / "serve.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | ENVIRONMENT,
        )
        path = self.folder / str(job)
        request = {
            "words": [f"--{name}={getattr(job, name)}" for name in ("style", "dtype", "fault", "model")]
            + [f"--digest={path}.digest"],
            "ranks": 2 if job.style in DISTRIBUTED else 1,
            "record": job.mode != "unrecorded" and str(path),
            "options": {
                "steps": [[0, 2]],
                "tensors": ["model.layers.1.mlp"] * (job.mode == "tensors"),
                "check": job.mode == "check",
                "shake": "bfloat16" if job.mode == "shake" else None,
            },
            "log": f"{path}.log",
        }
        print(json.dumps(request), file=self.server.stdin, flush=True)
        statuses = json.loads(self.server.stdout.readline())
        assert not any(statuses), self.log(job)[-3000:]

    def of(self, job):
        if not self.digests(job):
            self._run(job)
        return self.folder / str(job)

    def digests(self, job):
        return [path.read_text() for path in sorted(self.folder.glob(f"{job}.digest.*"))]

    def log(self, job):
        return (self.folder / f"{job}.log").read_text()

    def close(self):
        if self.server:
            self.server.communicate()

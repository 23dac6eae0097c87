"""Runs train.py many times, but imports PyTorch only once: each line of stdin is a job, whose ranks are forked.

A job that has a `record` starts the recorder as `drift record` does, from the same variables and the same file.
"""

import json
import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

import models
import peft  # noqa: F401
import torch
import torch._dynamo
import torch.distributed.fsdp
import torch.distributed.pipelining
import torch.distributed.tensor.parallel
import train
import transformers

BOOT = Path(__file__).parents[3] / "client/python/drift/recorder/boot/sitecustomize.py"


def run_rank(job, rank, scratch):
    os.dup2(os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.dup2(2, 1)
    if job["ranks"] > 1:
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(job["ranks"]), RENDEZVOUS=f"file://{scratch}/store")
    if job["record"]:
        os.environ.update(DRIFT_RECORD=job["record"], DRIFT_RECORD_OPTIONS=json.dumps(job["options"]))
        runpy.run_path(str(BOOT))
    train.main(job["words"])


def main():
    torch.set_num_threads(1)
    assert transformers.Trainer and models.build("llama")
    for line in sys.stdin:
        job = json.loads(line)
        with tempfile.TemporaryDirectory() as scratch:
            ranks = [
                multiprocessing.get_context("fork").Process(target=run_rank, args=(job, rank, scratch))
                for rank in range(job["ranks"])
            ]
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(300 if all(not other.exitcode for other in ranks) else 1)
                process.kill()
                process.join()
        print(json.dumps([process.exitcode for process in ranks]), flush=True)


if __name__ == "__main__":
    main()

"""Forks a process for each rank. The dumper is a singleton, and a fork saves importing the libraries again."""

import multiprocessing
import os
import shutil
import tempfile
import time
import traceback
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch._dynamo  # Optimizers import it on first use: pay for that once, before forking.
import torch.distributed as dist

from jobs.outcomes import Outcome
from jobs.pairs import Job
from jobs.recorder import Recorder

TIMEOUT_SECONDS = 120


def run_rank(job: Job, rank: int, folder: Path | None, scratch: Path) -> None:
    with (scratch / f"log{rank}").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        if job.world:
            store = dist.FileStore(str(scratch / "store"), job.world)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=job.world)
        torch.save(job.run(Recorder(folder, job.level, scratch)), scratch / f"outcome{rank}")
        if job.world:
            dist.barrier()
    except Exception:
        (scratch / f"error{rank}").write_text(traceback.format_exc(limit=-4))
        os._exit(1)
    os._exit(0)


def launch(job: Job, folder: Path | None) -> list[Outcome]:
    """Runs the job, with its dump in `folder` if there is one, and returns each rank's outcome."""
    context, ranks = multiprocessing.get_context("fork"), range(job.world or 1)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        processes = [context.Process(target=run_rank, args=(job, rank, folder, scratch)) for rank in ranks]
        for process in processes:
            process.start()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not any(process.exitcode for process in processes) and time.monotonic() < deadline:
            if not (running := [process.sentinel for process in processes if process.exitcode is None]):
                break
            wait(running, timeout=1)
        statuses = [process.exitcode for process in processes]
        for process in processes:
            process.kill()
            process.join()
        if all(status == 0 for status in statuses):
            return [torch.load(scratch / f"outcome{rank}") for rank in ranks]
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        report = min(scratch.glob("error*"), key=os.path.getmtime, default=scratch / "log0")
        raise RuntimeError(f"the ranks ended with {statuses}:\n{report.read_text()[-1500:]}")

"""The shared service under load: a crowd of subscribers, a flood of small jobs, rude clients, and a long run.

Its database is on the disk of /tmp, since syncing it is part of what is measured. Without root there is only one user.
"""

import contextlib
import importlib
import itertools
import multiprocessing
import os
import resource
import select
import shutil
import sys
import time
from pathlib import Path

SUBSCRIBERS, RATE, SECONDS, RUDE, LONG_RUN, BATCH = 1000, 500, 10, 200, 50_000, 100


def percentiles(times):
    median, worst = (sorted(times)[int(len(times) * share)] * 1000 for share in (0.5, 0.99))
    return f"median {median:.2f} ms, 99th percentile {worst:.2f} ms of {len(times)}"


class Load:
    """Alice runs large jobs and has the subscribers, Bob floods, and Carol wants one small job done."""

    def __init__(self, build, folder):
        os.environ["DRIFT_BUILD"] = str(build)
        sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
        harness, dumps, self.daemons, self.wire = map(importlib.import_module, ("harness", "dumps", "daemons", "wire"))
        self.shared, self.drift = os.geteuid() == 0, harness.Drift(folder)
        self.alice, self.bob, self.carol = self.daemons.ALICE, self.daemons.BOB, self.daemons.CAROL
        self.daemon = (self.daemons.Service if self.shared else self.daemons.Daemon)(self.drift)
        self.daemon.start(start_new_session=True)
        self.folder, self.names = folder, itertools.count()
        ops = {f"Torch.add.{index}.forward": dumps.forward([dumps.tensor()], [dumps.tensor()]) for index in range(10)}
        self.pair = dumps.write_pair(folder, ops, ops)
        self.large = self.daemons.LongJob(folder)
        folder.chmod(0o777)

    def connect(self, user):
        return self.daemon.connect(user) if self.shared else self.daemon.connect()

    def small(self):
        """A small job's request, and its output folder."""
        output = self.folder / f"small-{os.getpid()}-{next(self.names)}"
        return self.wire.compare(*self.pair, output), output

    def subscribe(self, stop):
        sockets, poll, received = {}, select.epoll(), 0
        for connection in (self.connect(self.alice) for _ in range(SUBSCRIBERS)):
            connection.call(subscribe={})
            connection.socket.setblocking(False)
            sockets[connection.socket.fileno()] = connection.socket
            poll.register(connection.socket, select.EPOLLIN)
        yield
        while not stop.is_set():
            for fd, _ in poll.poll(0.1):
                size = len(sockets[fd].recv(1 << 16))
                assert size, "a subscriber was disconnected"
                received += size
            time.sleep(0.02)
        yield f"{len(sockets)} subscribers of the large job read {received / 1e6:.0f} MB of events"

    def run_large_jobs(self, stop):
        connection = self.connect(self.alice)
        yield
        while not stop.is_set():
            connection.submit(self.large.request, subscribe=True)
            with self.connect(self.alice) as other:
                for event in connection.events():
                    if stop.is_set():
                        other.call(cancel={"id": event.job_id})
            shutil.rmtree(self.large.output, ignore_errors=True)
        yield None

    def flood(self, stop):
        connection, jobs = self.connect(self.bob), []
        yield
        start = time.perf_counter()
        while not stop.is_set():
            # A little over the rate, in bursts of what is due.
            due = range(int((time.perf_counter() - start) * RATE * 1.02) - len(jobs))[:100]
            for _ in due:
                connection.send(submit={"request": self.small()[0]})
            jobs += [connection.receive().job.id for _ in due]
            time.sleep(0.002)
        rate = sum(map(bool, jobs)) / (time.perf_counter() - start)
        done = sum(connection.wait(job).state == self.wire.pb.JOB_STATE_DONE for job in jobs)
        yield f"{rate:.0f} small jobs a second accepted; {done} of {len(jobs)} done"

    def ask_status(self, stop):
        alice, carol, times = self.connect(self.alice), self.connect(self.carol), {"running": [], "ended": []}
        ended = carol.wait(carol.submit(self.small()[0])).id
        yield
        while not stop.is_set():
            newest = [job.id for job in alice.call(list={"limit": 1}).jobs.jobs]
            for _ in range(20 * len(newest)):
                for kind, connection, job in (("running", alice, newest[0]), ("ended", carol, ended)):
                    start = time.perf_counter()
                    connection.call(status={"id": job})
                    times[kind].append(time.perf_counter() - start)
                time.sleep(0.005)
        yield "\n  ".join(
            f"status of {'a' if kind == 'running' else 'an'} {kind} job: {percentiles(each)}"
            for kind, each in times.items()
        )

    def run_one_small_job(self, stop):
        connection, times = self.connect(self.carol), []
        yield
        while not stop.wait(0.5):
            start = time.perf_counter()
            assert connection.wait(connection.submit(self.small()[0])).outputs
            times.append(time.perf_counter() - start)
        yield f"another user's small job, from submission to result: at worst {max(times):.3f} s of {len(times)}"

    def storm(self):
        """Each part has a process. It yields once when it is ready, and then what it has to say."""
        parts = [
            self.subscribe,
            self.run_large_jobs,
            self.flood,
            self.ask_status,
            *[self.run_one_small_job] * self.shared,
        ]
        stop, ready = multiprocessing.Event(), multiprocessing.Barrier(len(parts) + 1, timeout=120)

        def play(part):
            os.setsid()  # As a login has. The kernel may share the processors by session.
            steps = part(stop)
            next(steps)
            ready.wait()
            if line := next(steps):
                print(f"  {line}", flush=True)

        processes = [multiprocessing.get_context("fork").Process(target=play, args=[part]) for part in parts]
        for process in processes:
            process.start()
        try:
            ready.wait()
            time.sleep(SECONDS)
        finally:
            stop.set()
            for process in processes:
                process.join()
        for output in self.folder.glob("small-*"):
            shutil.rmtree(output)
        if any(process.exitcode for process in processes):
            raise SystemExit("a client of the service failed")

    def be_rude(self, stack):
        frame, request = self.wire.client.frame, self.wire.pb.Request
        for _ in range(RUDE):
            deaf, stalled = (stack.enter_context(self.connect(self.alice)).socket for _ in range(2))
            deaf.setblocking(False)
            deaf.send(frame(request(id=1, subscribe={})) + frame(request(id=2, daemon_status={})) * 20_000)
            stalled.sendall(frame(request(id=1, hello={"version": "x" * 1000}))[:500])

    def long_run(self):
        """The next batch is queued while the last is checked, so that the daemon never waits for this client."""
        with self.connect(self.bob) as submitter, self.connect(self.bob) as waiter:
            start, earlier = time.perf_counter(), []
            for done in range(0, LONG_RUN + 1, BATCH):
                batch = [self.small() for _ in range(BATCH * (done < LONG_RUN))]
                for request, _ in batch:
                    submitter.send(submit={"request": request})
                for job, output in earlier:
                    assert waiter.wait(job).outputs
                    shutil.rmtree(output)
                earlier = [(submitter.receive().job.id, output) for _, output in batch]
                if done % (LONG_RUN // 5) == 0:
                    memory = int(self.daemons.process_status(self.daemon.pid)["VmRSS"][0]) / 1000
                    descriptors = len(os.listdir(f"/proc/{self.daemon.pid}/fd"))
                    print(f"  after {done:6} jobs: {memory:.1f} MB, {descriptors} descriptors")
            print(f"  {LONG_RUN / (time.perf_counter() - start):.0f} jobs a second ran to their end")


def service(bench):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    folder = bench.folder / "service"
    folder.mkdir()
    bench.folder.chmod(0o711)
    load = Load(bench.options.build, folder)
    try:
        print("the shared service" if load.shared else "a private daemon, since separate users need root")
        load.storm()
        with contextlib.ExitStack() as stack:
            load.be_rude(stack)
            print(f"the same with {RUDE} clients that never read and {RUDE} that stall in mid-frame")
            load.storm()
            print(f"the daemon over {LONG_RUN} more jobs, with those clients still there")
            load.long_run()
    finally:
        load.drift.close()
        shutil.rmtree(folder)

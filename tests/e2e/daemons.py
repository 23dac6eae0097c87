"""Daemons that a test starts by hand, private or shared, and jobs that last as long as a test needs."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections import namedtuple
from pathlib import Path

import pytest
import wire
from dumps import forward, tensor, write_rank
from harness import BUILD, EXAMPLES, TIMEOUT, is_alive, wait_until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="real, separate uids need root")

# Numbers that no account has. Nothing is added to the machine's users.
User = namedtuple("User", "uid groups")
SERVICE_UID, ADMINS, TEAM = 61000, 61100, 61101
ALICE, BOB, CAROL = User(61001, [TEAM]), User(61002, []), User(61003, [ADMINS])


def descendants(pid, name):
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, children.read_text().split()):
                found += descendants(child, name)
                with contextlib.suppress(OSError):
                    if Path(f"/proc/{child}/comm").read_text().strip() == name and is_alive(child):
                        found.append(child)
    return found


def process_status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def files_under(folder):
    """Hidden ones too, and hidden folders, which hold staged files."""
    return sorted(path for path in Path(folder).rglob("*") if path.is_file() or path.name.startswith("."))


class LongJob:
    """A step of 1,024 ranks, all links to one. On two threads it takes seconds: time to suspend its runner."""

    def __init__(self, folder, ranks=1024, ops=2000):
        op = forward([tensor()], [tensor()])
        rank = write_rank(folder / "rank", {f"Torch.add.{index}.forward": op for index in range(ops)})
        self.step, self.output, self.ops = folder / "step0", folder / "out", ops
        self.step.mkdir()
        for number in range(ranks):
            (self.step / f"rank{number}").symlink_to(rank)
        self.args = ["compare", "-tp", self.step, "-gp", self.step, "-o", self.output]
        self.request = wire.compare(self.step, self.step, self.output)

    def suspend(self, daemon_pid, others=()):
        """Stops its runner once that has staged a file, and returns the pid."""

        def lone_runner():  # That of an earlier job may still be leaving.
            runners = set(descendants(daemon_pid, "drift-runner")) - set(others)
            return len(runners) == 1 and runners.pop()

        wait_until(lambda: any(self.output.glob(".drift-*/*")))
        runner = wait_until(lone_runner)
        os.kill(runner, signal.SIGSTOP)
        return runner

    def shorten(self):
        """Leaves two ranks, so that the next attempt ends at once."""
        for link in self.step.iterdir():
            if link.name not in ("rank0", "rank1"):
                link.unlink()


class Daemon:
    """driftd in the foreground, with its socket, state, configuration and log in the harness's folder."""

    def __init__(self, drift, *flags, prefix=(), **settings):
        self.drift, self.root = drift, drift.home
        self.socket, self.state, self.config = self.root / "socket", self.root / "jobs", self.root / "driftd.conf"
        places = ["--config", self.config, "--socket", self.socket, "--state-dir", self.state]
        self.command = [*prefix, BUILD / "driftd", *places, *flags]
        self.configure(**settings)
        self.process = None

    def configure(self, **settings):
        settings = {"threads": 2} | settings
        self.config.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
        self.config.chmod(0o644)

    def log(self):
        return (self.root / "driftd.log").read_text()

    def start(self, **options):
        with open(self.root / "driftd.log", "a") as log:
            self.process = self.drift.spawn(self.command, stdout=subprocess.DEVNULL, stderr=log, **options)
        self.pid = self.process.pid
        wait_until(self.answers)
        return self

    def answers(self):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(OSError), wire.Connection(self.socket) as connection:
            return connection.call(hello={}).HasField("hello")

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(TIMEOUT)

    def reload(self, **settings):
        before = self.log().count("configuration")
        self.configure(**settings)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log().count("configuration") > before)

    def connect(self):
        return wire.Connection(self.socket)

    def runners(self):
        return descendants(self.pid, "drift-runner")

    def __call__(self, *args, **options):
        return self.drift("--socket", self.socket, *args, **options)

    def json(self, *args, **options):
        return self.drift.json("--socket", self.socket, *args, **options)


class Service(Daemon):
    """The same with --shared. The CLI and the examples are copied to where every user can reach them."""

    def __init__(self, drift, *flags, **settings):
        super().__init__(drift, "--shared", "--user", str(SERVICE_UID), *flags, **settings)
        self.root.chmod(0o1777)
        drift.cwd, drift.program = self.root, shutil.copy(BUILD / "drift", self.root)
        shutil.copytree(EXAMPLES, self.root / "examples")
        subprocess.run(["chmod", "-R", "a+rX", drift.program, self.root / "examples"], check=True)
        self.example = [self.root / "examples" / side for side in ("target", "golden")]

    def folder(self, name, user, mode=0o700, group=None):
        path = self.root / name
        path.mkdir()
        os.chown(path, user.uid, group or user.uid)
        path.chmod(mode)
        return path

    def long_job(self, name, user):
        return LongJob(self.folder(name, user))

    def connect(self, user=None):
        if not user:
            return super().connect()
        groups, gid = os.getgroups(), os.getegid()
        try:  # The kernel notes who is effective at the moment of connecting.
            os.setgroups(user.groups)
            os.setegid(user.uid)
            os.seteuid(user.uid)
            return super().connect()
        finally:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)


def as_user(user):
    """Options for subprocess."""
    return {"user": user.uid, "group": user.uid, "extra_groups": user.groups}


class SmallDisk:
    """A tmpfs in a mount namespace of the test's own. Commands after `prefix` see it at `path`; the test at `view`."""

    def __init__(self, drift, path, size):
        path.mkdir(exist_ok=True)
        script = f'mount -t tmpfs -o size={size} none "$0" && echo mounted && exec sleep 600'
        holder = drift.spawn(["unshare", "-rm", "sh", "-c", script, path])
        if holder.stdout.readline() != "mounted\n":
            pytest.skip("a small disk needs user namespaces, which are off here")
        self.prefix = ["nsenter", "-t", str(holder.pid), "-U", "-m", "--preserve-credentials"]
        self.path, self.view = path, Path(f"/proc/{holder.pid}/root{path}")

    def fill(self):
        with open(self.view / "filler", "wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
            while True:
                file.write(bytes(4096))

    def empty(self):
        (self.view / "filler").unlink()

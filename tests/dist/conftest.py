"""Each test gets an ordinary user who cannot see the checkout. It runs only under isolate.sh, which has no network."""

import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

import harness

USER = pwd.getpwnam("nobody")
harness.TIMEOUT = 1800  # One command compiles all of drift.


class User(harness.Drift):
    """Its commands run as the user, in its home, with none of the caller's variables."""

    def __init__(self) -> None:
        assert os.environ.get("DRIFT_TEST_ISOLATED"), "use `make test-dist`"
        super().__init__(None)
        self.cwd, self.mounts = self.home, []
        own = ("HOME", "TMPDIR", "XDG_", "ASAN_OPTIONS")  # The harness knows its daemons by the last.
        self.env = {name: value for name, value in self.env.items() if name.startswith(own)} | {"PATH": "/usr/bin:/bin"}
        # /run has the socket of this machine's own service, if there is one.
        script = 'mount -t tmpfs none "$0" && mount -t tmpfs none /run && exec "$@"'
        hide = ["unshare", "--mount", "sh", "-c", script, harness.ROOT]
        self.prefix = [*hide, "setpriv", f"--reuid={USER.pw_uid}", f"--regid={USER.pw_gid}", "--clear-groups"]
        self.emulator = []
        self.give(self.home)

    def give(self, path: Path) -> Path:
        subprocess.run(["chown", "-R", f"{USER.pw_uid}:{USER.pw_gid}", path], check=True)
        return path

    def show(self, folder: Path | str, name: str) -> Path:
        """Mounts the folder in the home, read-only."""
        place = self.home / name
        place.mkdir(parents=True)
        subprocess.run(["mount", "--bind", "--read-only", folder, place], check=True)
        self.mounts.append(place)
        return place

    def unpack(self, archive: Path) -> Path:
        folder = self.home / "any place"
        self.run(["mkdir", folder])
        self.run(["tar", "-C", folder, "--strip-components=1", "-xf", shutil.copy(archive, self.home)])
        self.program = folder / "bin/drift"
        return folder

    def confine(self, sysroot: Path) -> None:
        """From now on, commands see only the home, /proc, /dev and the sysroot's glibc."""
        for name, folder in {
            "lib64": sysroot / "lib64",
            "usr": sysroot / "usr",
            "dev": "/dev",
            "proc": "/proc",
        }.items():
            self.show(folder, f"root/{name}")
        home = self.home / "root" / self.home.relative_to("/")
        home.mkdir(parents=True)
        subprocess.run(["mount", "--bind", self.home, home], check=True)
        self.mounts.append(home)
        self.prefix = ["unshare", f"--root={self.home}/root", f"--wd={self.home}"]
        self.prefix += [f"--setuid={USER.pw_uid}", f"--setgid={USER.pw_gid}"]

    def command(self, *args):
        return [*self.emulator, *super().command(*args)]

    def spawn(self, command, **options):
        return super().spawn([*self.prefix, *command], **options)

    def close(self) -> None:
        """The harness removes the home, so nothing may be mounted in it by then."""
        for place in reversed(self.mounts):
            subprocess.run(["umount", "--lazy", place], check=True)
        super().close()


@pytest.fixture
def user():
    instance = User()
    yield instance
    instance.close()

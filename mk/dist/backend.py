"""The build backend (PEP 517) through which pip builds drift from source. make takes CC, CFLAGS and their kin."""

from __future__ import annotations

import io
import os
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from pack import METADATA, NAME, ROOT, without_owner, write_wheel

BUILD = "build/wheel"


def make(*args: str) -> None:
    if not shutil.which("make"):
        sys.exit("drift cannot be built here: GNU make is missing.")
    if subprocess.run(["make", "-s", "-C", str(ROOT), f"BUILD={BUILD}", *args], env={"CFLAGS": "-O2", **os.environ}).returncode:
        sys.exit(1)  # make has said why, and a traceback would bury that.


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    if platform.system() != "Linux":
        sys.exit("drift runs only on Linux.")
    make("needs")
    make(f"-j{len(os.sched_getaffinity(0))}", "relocatable")
    return write_wheel(ROOT / BUILD / "tree", [f"linux_{platform.machine()}"], Path(wheel_directory)).name


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: object = None) -> str:
    """Without this, pip would compile everything to learn the version."""
    folder = Path(metadata_directory, f"{NAME}.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_text(METADATA, "utf-8")
    return folder.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    names = subprocess.run(["git", "-C", str(ROOT), "ls-files", "-z"], check=True, stdout=subprocess.PIPE).stdout
    with tarfile.open(Path(sdist_directory, f"{NAME}.tar.gz"), "w:gz") as archive:
        for name in os.fsdecode(names).split("\0")[:-1]:
            archive.add(ROOT / name, f"{NAME}/{name}", filter=without_owner)
        entry = tarfile.TarInfo(f"{NAME}/PKG-INFO")
        entry.size = len(METADATA.encode())
        archive.addfile(entry, io.BytesIO(METADATA.encode()))
    return f"{NAME}.tar.gz"

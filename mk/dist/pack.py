"""pack.py TREE ARCH FOLDER: writes a wheel and an archive of what `make relocatable` has installed in TREE.

The backend uses it in whatever Python pip runs in, from 3.8 on and with no other package.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import re
import stat
import sys
import tarfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VERSION = re.findall(r"^VERSION := (.*)", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)[0]
NAME = f"drift-{VERSION}"
METADATA = f"""Metadata-Version: 2.1
Name: drift
Version: {VERSION}
Summary: Tells a bug from rounding in two machine learning runs that should agree
License: MIT
Requires-Python: >=3.8
Description-Content-Type: text/markdown

{(ROOT / "README.md").read_text("utf-8")}"""


def files_in(folder: Path) -> Iterator[tuple[str, bytes]]:
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            yield path.relative_to(folder).as_posix(), path.read_bytes()


def write_wheel(tree: Path, platforms: list[str], folder: Path) -> Path:
    """pip installs the tree in its prefix, where `drift record` finds the recorder, and the package where Python does."""
    info, tags = f"{NAME}.dist-info", "".join(f"Tag: py3-none-{platform}\n" for platform in platforms)
    members = dict(files_in(tree / "share/drift/python"))
    members.update((f"{NAME}.data/scripts/{name}", data) for name, data in files_in(tree / "bin"))
    members.update((f"{NAME}.data/data/share/{name}", data) for name, data in files_in(tree / "share"))
    members[f"{info}/LICENSE"] = (ROOT / "LICENSE").read_bytes()
    members[f"{info}/METADATA"] = METADATA.encode()
    members[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: drift\nRoot-Is-Purelib: false\n{tags}".encode()

    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    for name, data in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        rows.writerow([name, f"sha256={digest}", len(data)])
    rows.writerow([f"{info}/RECORD", "", ""])
    members[f"{info}/RECORD"] = record.getvalue().encode()

    path = folder / f"{NAME}-py3-none-{'.'.join(platforms)}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name, time.localtime()[:6])
            entry.external_attr = (stat.S_IFREG | (0o755 if name.startswith(f"{NAME}.data/scripts/") else 0o644)) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o755 if entry.mode & stat.S_IXUSR else 0o644
    return entry


def main() -> None:
    tree, arch, folder = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    folder.mkdir(parents=True, exist_ok=True)
    # The pip of RHEL 8 and of Ubuntu 20.04 is older than the second tag.
    write_wheel(tree, [f"linux_{arch}", f"manylinux_2_28_{arch}"], folder)
    with tarfile.open(folder / f"{NAME}-linux-{arch}.tar.gz", "w:gz", compresslevel=6) as archive:
        archive.add(tree, NAME, filter=without_owner)


if __name__ == "__main__":
    main()

"""What `make dist` has written, and the git URL, as users install them."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from api import Api
from dumps import read_table
from harness import ROOT

DIST, PACKING = ROOT / "build/dist", ROOT / "build/packing"
PIP_INSTALL = ["install", "--disable-pip-version-check", "--no-index"]
GLIBC = {"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1"}


def packed(arch, suffix):
    (path,) = DIST.glob(f"drift-*{arch}{suffix}")
    return path


def sysroot(arch):
    return PACKING / f"toolchain/{arch}-conda-linux-gnu/sysroot"


def use_every_library(user, prefix):
    """Diagnoses the examples, and does what needs the other libraries, iconv's modules and the dashboard."""
    examples = prefix / "share/drift/examples"
    dumps = ["-tp", examples / "target", "-gp", examples / "golden"]
    user.configure(threads=2)
    (user.home / "known.yaml").write_text("- op: Nothing.*", "utf-16")
    answer = user.diagnose(*dumps, "--accept", "known.yaml")
    assert not answer["error"]
    assert answer["suspects"][0]["op"] == "Tensor.__mul__.0.forward" and answer["uid"] != 0
    recordings = ["-tp", examples / "recordings/bad", "-gp", examples / "recordings/good"]
    assert user.diagnose(*recordings)["verdict"] == "diverged"

    (workbook,) = user.outputs("compare", "-tp", dumps[1] / "step0", "-gp", dumps[3] / "step0", "-o", "out", "--xlsx")
    assert len(read_table(workbook)) > 100
    assert user.outputs("graph_visualize", *dumps, "-o", "out")[0].stat().st_size
    assert Api.of(user).get("/app.js") == (ROOT / "build/web/dist/app.js").read_text() != ""


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_the_wheel_and_the_archive_hold_the_same_with_licences_and_need_only_glibc(arch, tmp_path):
    with tarfile.open(packed(arch, ".tar.gz")) as archive:
        files = {entry.name.split("/", 1)[1]: archive.extractfile(entry).read() for entry in archive if entry.isfile()}
    with zipfile.ZipFile(packed(arch, ".whl")) as wheel:
        data = {name.split(".data/")[1]: wheel.read(name) for name in wheel.namelist() if ".data/" in name}
    assert {re.sub("^data/", "", name.replace("scripts/", "bin/", 1)): data[name] for name in data} == files

    for name in ["libuv1", "libsqlite3", "libjansson", "libmicrohttpd", "libxlsxwriter", "nettle", "libdragonbox"]:
        assert b"opyright" in files[f"share/doc/drift/licences/{name}.txt"]
    assert b"preact" in files["share/doc/drift/licences/dashboard.txt"]
    for name in ("drift", "driftd"):
        (tmp_path / name).write_bytes(files[f"bin/{name}"])
        dynamic = subprocess.check_output(["readelf", "--dynamic", "--version-info", tmp_path / name], text=True)
        assert set(re.findall(r"Shared library: \[(.*)\]", dynamic)) <= GLIBC and "PATH)" not in dynamic
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", dynamic))) <= 28


def test_the_archive_works_with_nothing_but_glibc_2_28(user):
    prefix = user.unpack(packed("x86_64", ".tar.gz"))
    user.confine(sysroot("x86_64"))
    use_every_library(user, prefix)
    assert "/libc-2.28.so" in Path(f"/proc/{user.daemon()['pid']}/maps").read_text()


def test_the_aarch64_archive_works_under_qemu(user):
    prefix, preload = user.unpack(packed("aarch64", ".tar.gz")), user.home / "emulate.so"
    compiler = PACKING / "toolchain/bin/aarch64-conda-linux-gnu-gcc"
    subprocess.run([compiler, "-shared", "-fPIC", "-o", preload, ROOT / "tests/dist/emulate.c"], check=True)
    user.emulator = [shutil.which("qemu-aarch64")]
    user.env |= {"QEMU": user.emulator[0], "QEMU_SET_ENV": f"LD_PRELOAD={preload}"}
    user.env["QEMU_LD_PREFIX"] = str(user.show(sysroot("aarch64"), "sysroot"))
    use_every_library(user, prefix)
    user("daemon", "stop")


def test_the_wheel_records_and_guards_a_model_as_the_manual_shows(user):
    torch = Path(os.environ["TORCH_PYTHON"])
    python = user.show(torch.parents[1], "torch") / "bin" / torch.name
    user.run([python, "-m", "venv", "--system-site-packages", "venv"])
    user.run(["venv/bin/pip", *PIP_INSTALL, shutil.copy(packed("x86_64", ".whl"), user.home)])
    user.program = user.home / "venv/bin/drift"

    guard = re.search(r"# tests/test_numerics.py\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    (user.home / "test_numerics.py").write_text(guard)
    user("record", "-o", "golden", "--", "venv/bin/python", "test_numerics.py")
    script = """if True:
        import pathlib, torch, test_numerics
        test_numerics.test_numerics(pathlib.Path("healthy"))
        print("the healthy run passed")
        torch.nn.GELU.forward = lambda self, x: torch.nn.functional.silu(x)
        test_numerics.test_numerics(pathlib.Path("faulty"))
    """
    done = user.run(["venv/bin/python", "-c", script], status=1)
    assert done.stdout == "the healthy run passed\n" and "AssertionError: diverged: " in done.stderr, done.stderr
    assert user.diagnose("-tp", "faulty/run", "-gp", "golden")["suspects"][0]["module"] == "1"

    other = user("record", "-o", "none", "--", sys.executable, "-c", "import sys; print(sys.path)")
    assert "venv" not in other.stdout


def test_the_git_url_says_what_is_missing_and_then_builds_with_gcc_8(user):
    clone = user.home / "clone"
    names = subprocess.check_output(["git", "-C", ROOT, "ls-files", "-coz", "--exclude-standard"], text=True)
    for name in filter(lambda name: (ROOT / name).is_file(), names.split("\0")):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm all"
    user.run(["sh", "-c", commit], cwd=user.give(clone))

    gcc = user.show(PACKING / "gcc8", "gcc8") / "bin/x86_64-conda-linux-gnu"
    build = {"CC": f"{gcc}-gcc", "CXX": f"{gcc}-g++", "CFLAGS": "-O0"}
    user.run([sys.executable, "-m", "venv", "venv"])
    install = ["venv/bin/pip", *PIP_INSTALL, f"git+file://{clone}"]
    refusal = user.run(install, env=build, status=1).stderr
    assert "libuv 1.33 (uv.h and libuv)" in refusal and "compiler, " not in refusal and "Traceback" not in refusal

    # Without a network, npm cannot fetch what the dashboard needs.
    build["WEB_DIST"] = str(user.show(ROOT / "build/web/dist", "dashboard"))
    build["BUNDLED"] = str(user.show(PACKING / "x86_64-libraries", "libraries"))
    user.run(install, env=build)
    user.program = user.home / "venv/bin/drift"
    use_every_library(user, user.home / "venv")

    user("daemon", "stop")
    user.run(["venv/bin/pip", "uninstall", "--yes", "drift"])
    assert list(user.home.glob("venv/**/*drift*")) == []

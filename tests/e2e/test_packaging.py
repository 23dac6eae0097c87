"""What is installed: the programs, the units, the man pages, completion and the Debian package."""

import os
import re
import shutil
import signal
import socket
import subprocess

import pytest
from api import Api
from daemons import ALICE, Daemon, Service, as_user, needs_root
from harness import BUILD, ROOT, TIMEOUT, wait_until


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


plain_build_only = pytest.mark.skipif(BUILD != ROOT / "build", reason="a build with sanitizers is not installed")


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def make(*args):
    env = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MFLAGS")}
    subprocess.run(["make", "-s", "-C", ROOT, f"BUILD={os.path.relpath(BUILD, ROOT)}", *args], check=True, env=env)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    path = tmp_path_factory.mktemp("prefix")
    make("install", f"PREFIX={path}")
    return path


@pytest.fixture(scope="module")
def documented(module_drift):
    """Each command's flags, as its help lists them."""
    commands = re.findall(r"^  (\S+)", module_drift("--help").stdout.split("Commands:")[1].split("\n\n")[0], re.M)
    helps = {command: module_drift(command, "--help").stdout for command in commands}
    return {
        name: {flag for pair in re.findall(r"^  (?:(-\S+), )?(--\S+)", text, re.M) for flag in pair if flag}
        for name, text in helps.items()
    }


def run_the_example(drift, prefix):
    drift.program, examples = prefix / "bin/drift", prefix / "share/drift/examples"
    for command in ("compare", "graph_visualize"):
        assert drift.outputs(command, "-tp", examples / "target", "-gp", examples / "golden", "-o", "out")
    assert os.readlink(f"/proc/{drift.daemon()['pid']}/exe") == str(prefix / "bin/driftd")


@plain_build_only
def test_the_installed_drift_runs_the_example_with_the_installed_daemon(drift, prefix):
    run_the_example(drift, prefix)


@plain_build_only
def test_the_installed_manual_finds_the_files_that_it_links_to(prefix):
    docs = prefix / "share/doc/drift/docs"
    text = "".join(page.read_text() for page in docs.glob("*.md"))
    links = re.findall(r"\]\((\.\./(?!tests/|daemon/).*?)\)", text)  # Source code is not installed.
    assert links and [link for link in links if not (docs / link).is_file()] == []


@plain_build_only
def test_destdir_moves_only_the_files_and_uninstall_takes_them_all(tmp_path):
    make("install", f"DESTDIR={tmp_path}/a b", "PREFIX=/opt/x")
    assert (
        "ExecStart=/opt/x/bin/driftd --shared" in (tmp_path / "a b/opt/x/lib/systemd/system/driftd.service").read_text()
    )
    make("uninstall", f"DESTDIR={tmp_path}/a b", "PREFIX=/opt/x")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@needs("dpkg-shlibdeps")
@plain_build_only
def test_the_package_holds_everything_and_runs_the_example(drift, tmp_path):
    make("deb")
    (package,) = BUILD.glob(f"drift_{drift.json('--version')['version']}_*.deb")
    output_of("dpkg-deb", "--raw-extract", package, tmp_path / "root")
    for path in [
        *("etc/drift/driftd.conf", "lib/systemd/system/driftd.service", "lib/systemd/system/driftd.socket"),
        *("usr/lib/sysusers.d/drift.conf", "usr/lib/tmpfiles.d/drift.conf", "usr/lib/systemd/user/driftd.service"),
        *(f"usr/share/man/{page}.gz" for page in ("man1/drift.1", "man5/driftd.conf.5", "man8/driftd.8")),
        *("usr/share/bash-completion/completions/drift", "usr/share/zsh/vendor-completions/_drift"),
    ]:
        assert (tmp_path / "root" / path).stat().st_size
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ("libsqlite3", "libsystemd", "libmicrohttpd", "libxlsxwriter"))
    assert (tmp_path / "root/DEBIAN/conffiles").read_text() == "/etc/drift/driftd.conf\n"
    run_the_example(drift, tmp_path / "root/usr")
    assert Api.of(drift).get("/app.js") == (BUILD / "web/dist/app.js").read_text() != ""


def test_make_reads_its_rules_silently_before_the_compiler_is_installed():
    assert output_of("make", "-n", "-C", ROOT, "clean", "CC=absent", env={"PATH": os.environ["PATH"]})


def test_the_start_of_a_job_loads_no_library_that_few_jobs_use():
    assert not re.search("microhttpd|systemd|xlsxwriter|crypto|gnutls", output_of("ldd", BUILD / "driftd"))


def test_a_daemon_that_a_command_starts_does_not_speak_for_the_commands_unit(drift):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager:
        manager.bind(str(drift.home / "notify"))
        drift("jobs", env={"NOTIFY_SOCKET": str(drift.home / "notify")})
        with pytest.raises(BlockingIOError):
            manager.recv(100)


@needs("groff")
@plain_build_only
def test_the_man_pages_cover_every_command_flag_and_key(prefix, documented):
    pages = {
        path.name: output_of("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rHY=0", path)
        for path in prefix.glob("share/man/*/*")
    }
    for command, flags in documented.items():
        assert f"drift {command}" in pages["drift.1"] and all(flag in pages["drift.1"] for flag in flags)
    assert all(
        flag in pages["driftd.8"] for flag in re.findall(r"^  (--\S+)", output_of(BUILD / "driftd", "--help"), re.M)
    )
    keys = re.findall(r"^#(\w+ =.*)", (ROOT / "conf/driftd.conf").read_text(), re.M)
    assert keys and all(key in pages["driftd.conf.5"] for key in keys)


@plain_build_only
def test_bash_completes_every_command_flag_and_choice(prefix, documented):
    def complete(*words):
        script = 'source "$0"; COMP_WORDS=(drift "$@"); COMP_CWORD=$#; _drift; printf "%s\n" "${COMPREPLY[@]}"'
        file = prefix / "share/bash-completion/completions/drift"
        return set(output_of("bash", "-c", script, file, *words, cwd=ROOT / "examples").split())

    assert complete("") == complete("--socket", "x", "") == set(documented)
    assert all(complete(command, "-") == flags for command, flags in documented.items())
    assert "printenv" in complete("record", "-o", "x", "--", "printen")
    assert complete("record", "-o", "x", "--", "python", "tr") == {"train.py"}
    assert complete("--private", "daemon", "") == {"status", "stop"}
    assert complete("compare", "--fail-on", "w") == complete("compare", "--fail-on", "=", "w") == {"warning"}
    assert complete("compare", "-tp", "t") == {"target", "train.py"} and complete("compare", "-o", "t") == {"target"}


@needs("zsh")
@plain_build_only
def test_zsh_completes_every_command_flag_and_choice(prefix, documented, tmp_path):
    script = """
        zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell "fpath=($1 \\$fpath); autoload compinit; compinit -uD"
        zpty -w shell "bindkey -e; LISTMAX=9999; stty cols 200 rows 200"
        zpty -w shell 'zle-line-init() { print -n REA\\DY }; zle -N zle-line-init'
        zpty -r shell ignored '*READY*'  # Until then the terminal would take the keys for its own.
        for line in "${@:2}"; do zpty -w shell "$line"$'\\e\\C-d\\C-u'; done
        zpty -w shell exit; zpty -r shell
    """
    lines = ["drift ", "drift wait 1 --fail-on war", "drift daemon sto", *(f"drift {name} -" for name in documented)]
    shown = output_of("zsh", "-fc", script, "zsh", prefix / "share/zsh/site-functions", *lines, cwd=tmp_path)
    words = set(re.split(r"\s+", re.sub(r"\033\[[\d;?]*\w", " ", shown)))
    assert set(documented).union(*documented.values(), {"warning", "stop"}) - words == set()
    assert "_arguments:" not in shown


@needs("systemd-analyze")
@plain_build_only
def test_systemd_finds_no_fault_in_the_units(drift, prefix):
    units = prefix / "lib/systemd"
    for flags in ([*units.glob("system/*")], ["--user", units / "user/driftd.service"]):
        done = drift.run(["systemd-analyze", "verify", *flags])
        assert "driftd" not in done.stderr + done.stdout


@needs("systemd-socket-activate")
@pytest.mark.parametrize("kind", [Daemon, pytest.param(Service, marks=needs_root)])
def test_socket_activation_readiness_the_watchdog_and_the_journal(drift, examples, kind):
    daemon, log = kind(drift, "--socket", "/proc/unused"), drift.home / "driftd.log"
    log.touch()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(drift.home / "notify"))
        manager.settimeout(TIMEOUT)
        (drift.home / "notify").chmod(0o666)
        variables = {name: value for name, value in drift.env.items() if name.endswith("SAN_OPTIONS")} | {
            "NOTIFY_SOCKET": drift.home / "notify",
            "WATCHDOG_USEC": 60_000_000,
            "JOURNAL_STREAM": f"{log.stat().st_dev}:{log.stat().st_ino}",
        }
        passed = [f"--setenv={name}={value}" for name, value in variables.items()]
        daemon.command[:0] = ["systemd-socket-activate", "-l", daemon.socket, *passed]
        daemon.start()
        daemon.socket.chmod(0o666)

        def hears(state):
            return wait_until(lambda: manager.recv(100) == state)

        assert hears(b"READY=1") and hears(b"WATCHDOG=1")
        pair, user = (daemon.example, as_user(ALICE)) if kind is Service else ([examples / "target"] * 2, {})
        daemon("compare", "-tp", pair[0], "-gp", pair[1], **user)
        assert daemon.json("daemon", "status")["socket"] == str(daemon.socket)
        daemon.process.send_signal(signal.SIGHUP)
        assert hears(b"RELOADING=1") and hears(b"READY=1")
        daemon.process.terminate()
        assert hears(b"STOPPING=1")
    assert daemon.process.wait(TIMEOUT) == 0 and daemon.socket.exists()
    assert "\njob 1 (compare) done user=" in daemon.log()

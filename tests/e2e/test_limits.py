"""Input past a limit of docs/limits.md is refused by name, with each process under a cap on memory and CPU time."""

import contextlib
import io
import os
import pickle
import select
import signal
import sqlite3
import struct
import zipfile

import pytest
import wire
from api import Api
from benchmarks import lines
from daemons import Daemon, LongJob
from dumps import forward, read_table, tensor, write_rank
from harness import BUILD, ROOT, TIMEOUT, wait_until
from tensor_files import npy, pickled, pt

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
IS_PLAIN = BUILD == ROOT / "build"
# A sanitizer reserves terabytes of addresses.
CAPS = ["prlimit", "--cpu=20", *([f"--as={GIB}"] if IS_PLAIN else [])]
heavy = pytest.mark.skipif(not IS_PLAIN, reason="it counts to a large limit, which is slow in an instrumented build")

OP = "Torch.mm.0.forward"
HEADER = "NPU Name,Bench Name,Max diff,Result"
COMPARE, MERGE = "compare -tp run -gp run -o out", "merge_result -i . -config merge.yaml -o out"
GATE, LAYOUT = "perf-check --perf-file file --baseline-file file", "graph_visualize -tp run -o out --rank_size 1 --pp 1"
DUMP, CSV = "run/dump.json", "compare_result_rank0_20260101000000.csv"
XLSX = CSV.replace(".csv", ".xlsx")


@pytest.fixture(scope="module")
def daemon(module_drift):
    return Daemon(module_drift, prefix=CAPS).start()


@pytest.fixture
def refusal(daemon, tmp_path):
    """What a command prints as it fails in tmp_path, beside a small dump and what merge_result needs."""
    write_rank(tmp_path / "run", {OP: forward([tensor()])}, construct={OP: None}, stacks={})
    (tmp_path / "merge.yaml").write_text("api: [a]\ncompare_index: [Max diff]\n")
    (tmp_path / CSV.replace("rank0", "rank1")).write_text(HEADER)

    def run(command):
        words = daemon.drift.command(*command.split(), "--socket", daemon.socket)
        done = daemon.drift.run([*CAPS, *words], status=None, cwd=tmp_path)
        assert done.returncode in (1, 2) and not list(tmp_path.glob("out/*")), done.stderr
        return done.stderr

    return run


# Each of these returns a function that writes a file.
def text(head, piece="", count=0, tail=""):
    """`piece` may hold %d, for its number."""

    def write(path):
        body = "".join(piece % number for number in range(count)) if "%d" in piece else piece * count
        path.write_text(head + body + tail)

    return write


def sparse(size, head=b"", filler=b""):
    def write(path):
        path.write_bytes(head + filler * (5 * MIB // max(len(filler), 1)))
        os.truncate(path, size)

    return write


def archive(members, claims=None, method=zipfile.ZIP_DEFLATED):
    """`claims` gives sizes for the directory in place of the true ones."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as container:
        for name, content in members.items():
            container.writestr(name, content)
        for name, size in (claims or {}).items():
            container.getinfo(name).file_size = size
    return file.getvalue()


def workbook(sheet=("",), strings=("",), claims=None):
    """A part is texts and (text, count) pairs."""

    def xml(pieces):
        return "<x>" + "".join(piece if isinstance(piece, str) else piece[0] * piece[1] for piece in pieces) + "</x>"

    def links(**targets):
        return xml(f"<Relationship Id='{to}' Type='x/{kind}' Target='{to}'/>" for kind, to in targets.items())

    def write(path):
        members = {
            "_rels/.rels": links(officeDocument="book"),
            "_rels/book.rels": links(worksheet="sheet", sharedStrings="strings"),
            "book": "<sheet name='Data' id='sheet'/>",
        }
        path.write_bytes(archive(members | {"sheet": xml(sheet), "strings": xml(strings)}, claims))

    return write


def steps_of_ranks(path):
    (path / "step0").mkdir(parents=True)
    for number in range(1025):
        (path / f"step0/rank{number}").symlink_to("../../run")
        (path / f"step{number + 1}").symlink_to("step0")


def results_of_ranks(path):
    path.write_text(HEADER)
    for rank in range(2, 16384):
        os.link(path, path.with_name(CSV.replace("rank0", f"rank{rank}")))


def wide_matrix(path):
    text("", "GPU%d ", 1025)(path)
    path.with_name("nvidia-smi-query.csv").write_text(GPU % 0)


def heavily(*case):
    return pytest.param(*case, marks=heavy)


LAUGHS = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
OPEN_OP = b'{"data": {"a.b.0.forward": {"output": ['
SAMPLE = lines(1).replace(" ", "")
RUN = "# Collective test starting: all_reduce_perf\n# nThread 1 nGpus 1\n"
CHAIN = ",".join(f'"Module.{n + 1}": "Module.{n}"' for n in range(10_001))
GPU = "%d, A, 0:1, 1, 4, 16, 16\n"
CELL = "<row><c t='s'><v>0</v></c></row>"

# The command, the file past a limit, what writes that, and how the message names the limit.
REFUSALS = [
    (COMPARE, DUMP, text(OPEN_OP.decode(), "[", MIB), "limit of 400 levels"),
    heavily(COMPARE, DUMP, sparse(2 * GIB, OPEN_OP, b"0,"), "limit of 1 GiB"),
    (COMPARE, DUMP, sparse(GIB + 2, "text".encode("utf-16")), f"limit for such a file is {GIB}"),
    (COMPARE, DUMP, text('{"data": {"', "a", 4097, '": {}}}'), "limit of 4096 bytes"),
    ("compare -tp root -gp root -o out", "root", steps_of_ranks, "limit of 1048576 in one job"),
    heavily("graph_visualize -tp root -o out", "root", steps_of_ranks, "limit of 1048576 in one job"),
    (f"{COMPARE} -dm file", "file", sparse(GIB + 1), f"limit for such a file is {GIB}"),
    (f"{COMPARE} -dm file", "file", text("", "[", MIB), "more than 32 levels"),
    (f"{COMPARE} -dm file", "file", text(LAUGHS), "more than 16 MiB"),
    (f"{COMPARE} -lm file", "file", text("Block:\n  ", "a.", 32, "a: b"), "at most 32 levels"),
    ("compare -i file -o out", "file", sparse(MIB + 1), f"limit for such a file is {MIB}"),
    ("diagnose -tp run --accept file", "file", text("", "- op: a%d\n", 1001), "at most 1000 entries"),
    ("diagnose -tp run --accept file", "file", text("- op: ", "a", 1001), "at most 1000 bytes"),
    heavily(MERGE, CSV, text(HEADER + "\n", "a.%d,,1\n", MIB), "limit of 1048575 rows"),
    (MERGE, CSV, results_of_ranks, "the limit is 16383"),
    heavily(MERGE, CSV, sparse(4 * GIB, b'"'), "limit of 256 MiB"),
    (MERGE, CSV, text("", ",", MIB), "16384 cells"),
    (MERGE, CSV, sparse(4 * GIB + 2, "text".encode("utf-16")), f"limit for such a file is {4 * GIB}"),
    (MERGE, XLSX, workbook(claims={"sheet": GIB}), "limit of 500 times its size"),
    (MERGE, XLSX, workbook([(CELL, 100_000)], ["<si><t>", ("a", MIB), "</t></si>"]), "limit of 500 times its size"),
    heavily(MERGE, XLSX, workbook([("<row><c r='XFD1'><v>1</v></c></row>", 10_000)]), "limit of 500 times its size"),
    (MERGE, XLSX, workbook(claims={"strings": GIB + 1}), "limit of 1024 MiB"),
    (MERGE, XLSX, workbook([("<a>", 65)]), "limit of 64 levels"),
    (MERGE, XLSX, workbook(["<a b='", ("c", 8 * MIB)]), "limit of 1 MiB"),
    (MERGE, XLSX, workbook([("a", 17 * MIB)]), "limit of 16 MiB"),
    (MERGE, XLSX, workbook(["<row><c r='XFE1'/></row>"]), "which has 16384"),
    (
        "graph_visualize -tp run -gp run -o out",
        "run/construct.json",
        text('{"Module.0": null,', CHAIN, 1, "}"),
        "limit of 10000 levels",
    ),
    (f"{LAYOUT} --tp 1048577", "file", text(""), "1048576"),
    (f"{LAYOUT} --tp 1 --vpp 257", "file", text(""), "256"),
    (GATE, "file", sparse(4 * GIB + 1), f"limit for such a file is {4 * GIB}"),
    heavily(GATE, "file", text("", SAMPLE, 2_000_001), "limit of 2000000 samples"),
    heavily(GATE, "file", text("", SAMPLE.replace("67108864", "1%d"), 100_001), "limit of 100000 keys"),
    heavily(GATE, "file", text("", RUN, 100_001), "limit of 100000 runs"),
    heavily(GATE, "file", text(RUN, "# Rank 0 Group 0 Pid 1 on n%d device 0\n", 100_001), "limit of 100000 hosts"),
    (GATE, "file", text(lines(1, name="a" * 256)), "limit of 255 bytes"),
    (f"perf-check --perf-file file --history {'a' * 129}", "file", text(SAMPLE), "1 to 128 bytes"),
    (f"perf-check --perf-file file --history a --record --label {'a' * 257}", "file", text(SAMPLE), "limit of 256"),
    ("topo show file", "file", sparse(512 * MIB + 1), f"limit for such a file is {512 * MIB}"),
    heavily("topo show file", "file", text('{"devices": [', '{"global_id":%d},', MIB + 1, "{}]}"), "1048576 devices"),
    ("topo show file", "file", text('{"machines": [', "{},", MIB, "{}]}"), "limit of 1048576 machines"),
    ("topo show file", "file", text('{"devices": [], "hostname": "', "a", 257, '"}'), "limit of 256 bytes"),
    ("topo default --nodes 1 --devices 2001", "file", text(""), "4000000 links"),
    (f"topo default --model {'a' * 129}", "file", text(""), "limit of 128 bytes"),
    ("topo probe --from .", "lscpu.txt", sparse(16 * MIB + 1), f"limit for such a file is {16 * MIB}"),
    ("topo probe --from .", "nvidia-smi-topo.txt", wide_matrix, "limit of 1024 columns"),
    ("topo probe --from .", "nvidia-smi-query.csv", text("", GPU, 1025), "limit of 1024 GPUs"),
    (f"{COMPARE} --executor slurm --slurm-tasks 10001", "file", text(""), "at most 10000"),
]


@pytest.mark.parametrize(
    ("command", "file", "write", "limit"), REFUSALS, ids=lambda value: value[:24] if isinstance(value, str) else ""
)
def test_a_file_or_flag_past_a_limit_is_refused(refusal, tmp_path, command, file, write, limit):
    write(tmp_path / file)

    assert limit in refusal(command)


def test_a_long_value_within_the_limit_is_read_however_large_its_file(refusal, tmp_path):
    sparse(2 * GIB, OPEN_OP + b'"' + b'[\\"' * 2 * MIB + b'"]}, slip')(tmp_path / DUMP)

    assert "expected a key in double quotes" in refusal(COMPARE)


def test_the_daemons_configuration_has_a_limit(drift, tmp_path):
    sparse(MIB + 1)(tmp_path / "file")

    assert f"is {MIB}" in drift.run([*CAPS, BUILD / "driftd", "--check-config", "file"], status=None).stderr


def repeated_elements():
    """One stored element, and a stride of 0."""
    with zipfile.ZipFile(io.BytesIO(pt([1], [2**32 + 1]))) as file:
        members = {name: file.read(name) for name in file.namelist()}
    members["archive/data.pkl"] = members["archive/data.pkl"].replace(pickled((1,)), pickled((0,)))
    return archive(members, method=zipfile.ZIP_STORED)


def npy_header(header):
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header


TENSORS = {
    "limit of 64 dimensions": lambda: pt([1], [1] * 65),
    "has more than the limit of 64": lambda: npy([1], [1] * 65),
    "more than 2^32 elements": repeated_elements,
    f"the limit is {256 * KIB}": lambda: archive({"a/data.pkl": bytes(16 * MIB)}),
    "the 100 bytes that it claims": lambda: archive({"a/data.pkl": bytes(16 * MIB)}, {"a/data.pkl": 100}),
    "the limit is 4096": lambda: archive({"a/data.pkl": pickle.NONE * 4097}),
    "the limit is 16384": lambda: archive({"a/data.pkl": pickle.NONE + pickle.LONG_BINPUT + b"\xff" * 4}),
    f"the limit is {MIB}": lambda: npy_header(b" " * (MIB + 1)),
    f"the limit is {16 * MIB}": lambda: archive({str(n).ljust(65000): b"" for n in range(260)}),
}


@pytest.mark.parametrize("limit", TENSORS)
def test_a_tensor_file_past_a_limit_is_unreadable(daemon, tmp_path, limit):
    run = write_rank(tmp_path / "run", {OP: forward([tensor(data_name="a.pt")])}, task="tensor")
    (run / "dump_tensor_data").mkdir()
    (run / "dump_tensor_data/a.pt").write_bytes(TENSORS[limit]())

    job = daemon.json("compare", "-tp", run, "-gp", run, "-o", tmp_path / "out", status=None)

    (line,) = read_table(job["outputs"][0])
    assert line["Note"] == "unreadable" and limit in line["Reason"]


@pytest.mark.parametrize(("call", "limit"), [("list", "64 lists"), ("perf_history", "4 calls")])
def test_a_users_calls_in_progress_have_a_limit(daemon, call, limit):
    with contextlib.ExitStack() as held:
        connections = [held.enter_context(daemon.connect()) for _ in range(8)]
        assert all(connection.call(hello={}).HasField("hello") for connection in connections)
        os.kill(daemon.pid, signal.SIGSTOP)  # So that it finds them all at once.
        for connection in connections * 30:
            connection.send(**{call: {}})
        os.kill(daemon.pid, signal.SIGCONT)
        assert limit in " ".join([connection.receive().error.text for connection in connections * 30])


def test_the_requests_of_a_users_unfinished_jobs_have_a_limit(drift, tmp_path):
    daemon = Daemon(drift, prefix=CAPS, threads=1).start()
    long = LongJob(tmp_path)
    with daemon.connect() as connection:
        connection.submit(long.request)
        long.suspend(daemon.pid)
        large = {"request": wire.compare("a" * (MIB - 1000), "b", "c")}
        errors = (connection.call(submit=large).error.text for _ in range(66))
        assert f"limit of {64 * MIB} bytes" in next(filter(None, errors))


def test_a_users_half_sent_requests_have_a_limit(drift):
    daemon = Daemon(drift, prefix=CAPS).start()
    with contextlib.ExitStack() as held:
        for _ in range(260):
            held.enter_context(daemon.connect()).socket.sendall(struct.pack(">I", MIB) + bytes(MIB - 1))
        wait_until(lambda: f"more than {256 * MIB} bytes" in daemon.log())


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        ({"login": {"environment": {"working_dir": b"/" * (64 * KIB + 1)}}}, f"at most {64 * KIB} bytes"),
        ({"submit": {"request": wire.compare("a", "b", "c"), "key": "a" * 65}}, "over 64 bytes"),
    ],
)
def test_a_call_past_a_limit_is_refused(daemon, call, limit):
    with daemon.connect() as connection:
        assert limit in connection.call(**call).error.text


@pytest.mark.parametrize(
    "filling",
    [
        f"UPDATE perf_histories SET bytes = {GIB}",
        "INSERT INTO perf_histories (owner, name) SELECT owner, key FROM perf_histories, json_each(:names)",
    ],
)
def test_a_users_histories_have_a_limit(refusal, tmp_path, daemon, filling):
    (tmp_path / "file").write_text(SAMPLE)
    command = "perf-check --perf-file file --history-file perf.db --record --history"
    daemon(*command.split(), "first", cwd=tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "perf.db")) as db, db:
        db.execute(filling, {"names": str([0] * 999)})

    assert f"limit of 1000 names or {GIB} bytes" in refusal(f"{command} second")


def test_the_dashboard_refuses_what_is_too_wide_or_too_deep(daemon, tmp_path):
    api, table = Api.of(daemon), tmp_path / CSV
    table.write_text(HEADER + ",a" * 253)
    names = [f"Module.m{n}.M.forward.0" for n in range(1001)]
    run = write_rank(tmp_path / "run", {}, construct=dict(zip(names, [None, *names], strict=False)), stacks={})
    (graph,) = daemon.json("graph_visualize", "-tp", run, "-o", tmp_path / "out")["outputs"]

    assert "more than 256 columns" in api.get("table", file=table, status=422)
    assert "more than 1000 deep" in api.get("graph/children", file=graph, status=422)
    assert "limit of 64 parameters" in api.get("jobs", status=400, **{f"a{n}": 1 for n in range(65)})
    assert f"limit of {MIB} bytes" in api.ask("POST", "jobs", " " * (MIB + 1), status=413)


@pytest.mark.parametrize(("files", "questions", "limit"), [(1, 101, "100 questions"), (9, 1, "8 of your files")])
def test_questions_for_stuck_readers_have_a_limit(drift, tmp_path, files, questions, limit):
    daemon = Daemon(drift, prefix=CAPS).start()
    api, tables = Api.of(daemon), [tmp_path / f"{number}.csv" for number in range(files)]
    for table in tables:
        table.write_text(HEADER)
    for table in tables[:8]:
        api.get("table", file=table)
    for reader in daemon.runners():
        os.kill(reader, signal.SIGSTOP)
    with contextlib.ExitStack() as held:
        asked = {}
        for table in tables * questions:
            connection = held.enter_context(contextlib.closing(api.send("GET", f"table?file={table}")))
            asked[connection.sock] = connection
            api.get("jobs")  # By its answer, the daemon has the question too.
        (refused,), _, _ = select.select(asked, [], [], TIMEOUT)
        assert limit in asked[refused].getresponse().read().decode()

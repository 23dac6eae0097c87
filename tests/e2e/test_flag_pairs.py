"""Every pair of each command's flags gives the right result, or a refusal that names one of them.

The commands and flags come from the help, so a new flag that takes a value fails here until it has one in a case.
"""

import itertools
import re
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest
from benchmarks import MIB, nccl_log
from dumps import forward, tensor, write_rank
from harness import EXAMPLES
from split import stand_in_for_slurm

FAULT = r"Tensor\.__mul__\.0\.forward"
PAIR = {"--target_path": "target", "--golden_path": "golden"}
# For --consistent_check: each run's name for a layer, and the norm of its output.
LAYERS = {
    "fsdp": ("Module._fsdp_wrapped_module.model.layers.0._fsdp_wrapped_module", 9.0),
    "megatron": ("Module.0.module.module.decoder.layers.0", 9.0),
    "inference": ("Module.model.layers.0", 1.0),
}
LAYOUT = "--rank_size 1 1 --tp 1 1 --pp 1 1"
# These are refused without --executor slurm. To add that to each of their pairs would double the test's time.
SLURM = {
    "--partition": "debug",
    "--account": "team",
    "--sbatch-option": "--time=5",
    "--slurm-tasks": "1",
    "--slurm-dir": "work",
}
# What follows a flag: its value, and the flags that it needs. Switches and choices need no entry.
VALUES = SLURM | {
    "--output_path": "out",
    "--data_mapping": "rows.yaml",
    "--cell_mapping": "cells.yaml",
    "--api_mapping": "apis.yaml",
    "--layer_mapping": "layers.yaml",
    "--rank_size": "1 1 --tp 1 1 --pp 1 1",
    "--tp": "1 1 --rank_size 1 1 --pp 1 1",
    "--pp": "1 1 --rank_size 1 1 --tp 1 1",
    "--vpp": f"1 1 {LAYOUT}",
    "--order": f"tp-dp-pp tp-dp-pp {LAYOUT}",
    "--cluster": "cluster.json",
    "--history-file": "history.db",
    "--name": "allreduce",
    "--ranks": "2",
    "--ranks-per-node": "2",
}


@dataclass
class Case:
    """`words` and `base` make a command that works. `right` is a pattern for what it prints, as text or as JSON."""

    words: str
    right: str
    base: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)
    status: int = 0
    only: str | None = None  # The flags of its own that a verb takes, if not all. It must refuse the others.
    operands: str = ""  # They follow the flags.


TOPO_VALUES = {
    "--output": "FILE",
    "--from": "captures",
    "--save": "saved",
    "--timeout": "5",
    "--net-bandwidth": "50",
    "--model": "A100",
    "--memory": "80",
    "--nodes": "2",
    "--devices": "2",
    "--intra-bandwidth": "100",
    "--inter-bandwidth": "25",
    "--bytes": "1M",
    "--ranks": "0-1",
}
NOMINAL = "--output --model --memory --nodes --devices --intra-bandwidth --inter-bandwidth"
CASES = [
    Case("diagnose", FAULT, PAIR, {"--noise": "healthy", "--accept": "known.yaml", "--html": "r.html"}, 3),
    Case(
        "compare",
        FAULT,
        PAIR,
        {
            "--input_path": "input.json",
            "--stack_mode": "--input_path input.json",
            "--compare_only": "--input_path input.json",
            "--consistent_check": "--backend fsdp --target_path fsdp --golden_path inference",
            "--backend fsdp": "--consistent_check --target_path fsdp --golden_path inference",
            "--backend megatron": "--consistent_check --target_path megatron --golden_path inference",
        },
    ),
    Case("graph_visualize", FAULT, PAIR | {"--output_path": "out"}),
    Case("overflow_check", r'No NaN or infinity|"error": 0', {"--input_path": "target/step0"}),
    Case(
        "merge_result",
        r"multi_ranks_compare_merge_\d+\.xlsx",
        {"--input_dir": "tables", "--output_dir": "out", "--config-path": "merge.yaml"},
    ),
    Case(
        "perf-check",
        "FAIL",
        {"--perf-file": "slow.log", "--baseline-file": "fast.log"},
        {
            "--history": "nightly",
            "--history-file": "history.db --history nightly",
            "--record": "--history nightly",
            "--label": "abc --record --history nightly",
            "--time-threshold": "0.2",
            "--bandwidth-threshold": "0.2",
            "--fail-on": "new",
            "--min-efficiency": "0.1 --cluster cluster.json",
        },
        status=1,
    ),
    Case(
        "record",
        '"steps"',
        {"--output_path": "recording"},
        {"--steps": "1-2", "--tensors": "fc"},
        operands="-- printenv DRIFT_RECORD_OPTIONS",
    ),
    Case("perf import fast.log", r'"time": ?1000', only="--name --ranks --ranks-per-node"),
    Case("perf history", "nightly", only="--history-file"),
    Case("topo probe", "node-7", {"--from": "captures"}, TOPO_VALUES, only="--output --from --save --timeout"),
    Case("topo merge node.json", "node-7", {}, TOPO_VALUES, only="--output --net-bandwidth"),
    Case("topo default", "host_0", {}, TOPO_VALUES, only=NOMINAL),
    Case("topo show cluster.json", "host_0", {}, TOPO_VALUES, only=""),
    Case("topo path cluster.json 0 1", "235", {}, TOPO_VALUES, only=""),
    Case(
        "topo cost cluster.json",
        "ring|tree",
        {"--op": "reduce", "--bytes": "1M"},
        TOPO_VALUES,
        only="--op --bytes --ranks --algo",
    ),
    Case("dashboard", r"http://127\.0\.0\.1:\d+/"),
    Case("jobs", "done", values={"--limit": "1000", "--before": "2"}),
    Case("status 1", FAULT),
    Case("wait 1", FAULT),
    Case("cancel 1", "done|already"),
    Case("token", r"\w{32}"),
    Case("daemon status", "running|pid"),
]
# A flag that names the input in another way takes the place of these.
REPLACES = {"--input_path": ["--target_path", "--golden_path"], "--history": ["--baseline-file"]}
# With these, something else is printed.
PRINTS = {"--consistent_check": r"o_proj\.Linear\.forward\.0", "--is_print_progress_log": '"current_progress": 100'}
# Signs that a flag was not passed over, unless a warning says so.
SIGNS = {
    "--html": r"r\.html",
    "--xlsx": r"\.xlsx",
    "--highlight": r"\.xlsx",
    "--diff_analyze": "diff_analyze_",
    "--json": r"\A\{",
}
AT_ONCE = 4
COMMON = ["--json", "--socket", "--private", "--help"]


@pytest.fixture(scope="module")
def drift(module_drift):
    drift, root = module_drift, module_drift.cwd
    drift.configure(threads=AT_ONCE, nice=0)
    stand_in_for_slurm(drift, root / "fake")
    drift.env = {name: value for name, value in drift.env.items() if not name.startswith("SLURM")}
    for name, source in (("target", "target"), ("golden", "golden"), ("healthy", "golden")):
        shutil.copytree(EXAMPLES / source, root / name)
    row = "Tensor.__mul__.0.forward.output.0"
    files = {
        "rows.yaml": f"{row}: {row}\n",
        "cells.yaml": "fc.: fc.\n",
        "apis.yaml": "ms_api: Torch.matmul\npt_api: Torch.matmul\n",
        "layers.yaml": "TopLayer:\n  layers: layers\n",
        "known.yaml": "- op: Torch.absent.*\n",
        "merge.yaml": "api: [Torch.matmul]\n",
        "input.json": '{"npu_path": "target/step0", "bench_path": "golden/step0"}',
        "fast.log": nccl_log({64 * MIB: 1000.0}),
        "slow.log": nccl_log({64 * MIB: 3000.0}),
        "captures/host.txt": "node-7 10.0.0.7\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    (root / "work").mkdir()
    for name, (layer, norm) in LAYERS.items():
        write_rank(root / name / "rank0", {f"{layer}.self_attn.o_proj.Linear.forward.0": forward([], [tensor(norm)])})
    (table,) = drift.outputs("compare", "-tp", "target/step0", "-gp", "golden/step0", "-o", "tables")
    shutil.copy(table, str(table).replace("_rank0_", "_rank1_"))
    drift("topo", "default", "--devices", 2, "-o", "cluster.json")
    drift("topo", "probe", "--from", "captures", "-o", "node.json")
    for place in ([], ["--history-file", "history.db"]):
        drift("perf-check", "--perf-file", "fast.log", "--history", "nightly", "--record", *place, status=None)
    return drift


def uses_of_flags(drift, case):
    """Each way to give each flag in the help, as {words that name it: {flag: [value, ...], ...}}, and its spellings."""
    text = drift(case.words.split()[0], "--help").stdout
    values = VALUES | {"--socket": drift.daemon()["socket"]} | case.base | case.values
    uses, spellings = {}, {}
    for brief, flag, value in re.findall(r"^  (?:(-\w+), )?(--[\w-]+)(?: (\S+))?", text, re.MULTILINE):
        spellings[flag] = [flag, brief] if brief else [flag]
        names = [f"{flag} {choice}" for choice in value.split("|")] if "|" in value else [flag]
        assert not value or "|" in value or flag in values, f"give {flag} a value"
        for name in names:
            groups = re.split(r" (?=--[\w-]+(?: |$))", f"{name} {values.get(name, '')}".strip())
            uses[name] = {each: rest for each, *rest in map(str.split, groups)}
        if value.startswith("["):
            uses[f"{flag} alone"] = {flag: []}
    return uses, spellings


def command_line(case, given):
    gone = [flag for each in given for flag in REPLACES.get(each, [])]
    flags = {flag: value.split() for flag, value in case.base.items() if flag not in gone} | given
    words = case.words.split()
    for flag, values in flags.items():
        words += [f"{flag}={values[0]}"] if len(values) == 1 and flag != "--socket" else [flag, *values]
    return words + case.operands.split()


def tells_of(done, level, given, spellings):
    """Whether a warning or an error names one of the flags."""
    told = " ".join(re.findall(rf"^drift: {level}: (.*)", done.stderr, re.MULTILINE))
    return any(word in re.findall(r"-[\w-]+", told) for flag in given for word in spellings[flag])


def outcome(drift, case, given, spellings):
    """Gives "right", "refused", or what is wrong."""
    written = drift.cwd / f"written-{uuid.uuid4()}.json"
    given = given | ({"--output": [written.name]} if "--output" in given else {})
    done = drift(*command_line(case, given), status=None)
    if "--help" in given:
        return "right" if done.returncode == 0 and "usage: drift" in done.stdout else done.stderr
    if "--detach" in given and done.returncode == 0:
        done = drift("wait", re.search(r"\d+", done.stdout)[0], *given.keys() & {"--json"}, status=None)
    printed = done.stdout + (written.read_text() if written.exists() else "")
    right = next((PRINTS[flag] for flag in given if flag in PRINTS), case.right)
    signs = [] if tells_of(done, "warning", given, spellings) else [SIGNS[flag] for flag in given if flag in SIGNS]
    status = 3 if "--fail-on" in given and case.right == FAULT else case.status
    if done.returncode == status and all(re.search(pattern, printed) for pattern in [right, *signs]):
        return "right"
    if done.returncode in (1, 2) and tells_of(done, "error", given, spellings):
        return "refused"
    return f"exit {done.returncode}: {done.stderr} {printed[:300]}"


def test_every_command_has_a_case(drift):
    commands = re.findall(r"^  ([a-z][\w-]*)  ", drift("--help").stdout, re.MULTILINE)
    assert set(commands) == {case.words.split()[0] for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.words)
def test_every_pair_of_flags_gives_the_right_result_or_a_clear_refusal(drift, case):
    uses, spellings = uses_of_flags(drift, case)
    alone = {name: outcome(drift, case, given, spellings) for name, given in uses.items()}
    taken = spellings if case.only is None else COMMON + case.only.split()
    works = [name for name in uses if name.split()[0] in taken]
    expected = {name: "right" if name in works and name not in SLURM else "refused" for name in uses}
    assert {name: got for name, got in alone.items() if got != expected[name]} == {}

    pairs = [(a, b) for a, b in itertools.combinations(works, 2) if a.split()[0] != b.split()[0]]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        found = list(pool.map(lambda pair: outcome(drift, case, uses[pair[0]] | uses[pair[1]], spellings), pairs))

    assert {pair: result for pair, result in zip(pairs, found, strict=True) if result not in ("right", "refused")} == {}

"""The CLI, its manual and the HTTP API all follow the declaration of a job's options, which `GET kinds` gives."""

import functools
import operator

import pytest
from harness import BUILD

# For each type: the words after the flag, and what the request then holds.
SAMPLES = {
    "switch": ([], True),
    "path": (["absent"], "absent"),
    "mapping": (["absent"], {"file": "absent"}),
    "text": (["new"], "new"),
    "integer": (["2"], 2),
    "number": (["0.5"], 0.5),
}


@pytest.fixture(scope="module")
def kinds(api):
    return {kind["name"]: kind for kind in api.get("kinds")["kinds"]}


def sample(option):
    words, value = (option["choices"][:1], option["choices"][0]) if option["choices"] else SAMPLES[option["type"]]
    return words, [value] if option["list"] else value


def flags_of(kind):
    return {option["name"]: option for option in kind["options"] if option["name"].startswith("-")}


def fitting(kind, *wanted):
    """Those flags, with the others that the declaration asks for beside them."""
    flags, names = flags_of(kind), list(wanted)
    names += [name for name, flag in flags.items() if flag["required"] and flag["unless"] not in wanted]
    for _ in kind["rules"]:
        for rule in kind["rules"]:
            applies = not rule["options"] or set(rule["options"]) & set(names)
            if applies and "needs" in rule and not set(rule["needs"]) & set(names):
                names.append(rule["needs"][-1])
    return [flags[name] for name in dict.fromkeys(names)]


def words_of(options):
    return [word for option in options for word in (option["name"], *sample(option)[0])]


def path_of(kind, option):
    return [*([] if option["of_request"] else [kind["name"]]), *option["field"].split(".")]


def request_of(kind, options):
    request = {kind["name"]: {}}
    for option in options:
        *parents, name = path_of(kind, option)
        functools.reduce(lambda inner, key: inner.setdefault(key, {}), parents, request)[name] = sample(option)[1]
    return request


def test_an_option_is_described_whole(kinds):
    assert list(kinds) == ["diagnose", "compare", "graph_visualize", "overflow_check", "merge_result", "perf_check"]
    assert flags_of(kinds["compare"])["--target_path"] == {
        "name": "--target_path",
        "short_name": "-tp",
        "help": "the run under test: a dump.json, or a folder of ranks or steps",
        "field": "target_path",
        "of_request": False,
        "type": "path",
        "list": False,
        "one_per_run": False,
        "required": True,
        "unless": "--input_path",
        "choices": [],
        "path": "read",
        "form": {"label": "Target", "hint": "The run under test", "initial": None, "required": True},
    }
    assert {"options": ["--label"], "needs": ["--record"]} in kinds["perf_check"]["rules"]


def test_the_help_the_man_page_and_the_completions_have_every_flag(cli, kinds):
    manuals = [(BUILD / "manual" / name).read_text().replace("\\-", "-") for name in ("drift.1", "drift.zsh")]
    bash = (BUILD / "manual/drift.bash").read_text()
    for kind in kinds.values():
        text = cli("help", kind["command"]).stdout
        completed = bash.split(f"    {kind['command']})\n")[1].split("'")[1].split()
        assert kind["purpose"] in text
        for name, flag in flags_of(kind).items():
            assert name in text and flag["help"] in text and name in completed
            assert all(name in manual for manual in manuals)


def test_every_flag_sets_its_field(cli, kinds):
    for kind in kinds.values():
        for name, flag in flags_of(kind).items():
            words = [kind["command"], *words_of(fitting(kind, name))]
            # perf-check cannot detach, and ends without a verdict since its inputs are absent.
            job = cli.json(*words, status=2) if kind["name"] == "perf_check" else cli.json(*words, "--detach")
            cli("cancel", job["id"])
            assert functools.reduce(operator.getitem, path_of(kind, flag), job["request"]) == sample(flag)[1], name


def misfits(kind):
    """Each set of flags that breaks one thing which the declaration asks for."""
    flags = flags_of(kind)
    for name, flag in flags.items():
        if flag["required"] and name != "--output_path":  # The CLI has a default for that one.
            yield [option for option in fitting(kind) if option is not flag]
    for rule in kind["rules"]:
        for first in [[name] for name in rule["options"] if name in flags] if rule["options"] else [[]]:
            if "needs" in rule:
                yield [option for option in fitting(kind, *first) if option["name"] not in rule["needs"]]
            yield from (fitting(kind, *first, other) for other in rule.get("excludes", []) if other in flags)


def test_the_cli_and_http_refuse_what_breaks_a_rule_in_the_same_words(cli, api, kinds):
    refusals = set()
    for kind in kinds.values():
        for options in misfits(kind):
            refusal = api.post("jobs", request=request_of(kind, options), status=400)
            # The rules of layouts and of --follow fail the job, and the others make a bad command line.
            status = 1 if any(option["one_per_run"] or option["name"] == "--follow" for option in options) else 2
            assert cli.json(kind["command"], *words_of(options), status=status)["error"] == refusal
            refusals.add(refusal)
    assert {"-config/--config-path is required", "--noise needs -gp/--golden_path"} < refusals


def test_a_list_needs_one_value_for_each_run(api):
    layouts = {"rank_size": [2, 1], "tp": [2], "pp": [1, 1]}
    request = {"diagnose": {"target_path": "a", "golden_path": "b", "layouts": layouts}}
    assert "--tp has 1 value, but a comparison takes two" in api.post("jobs", request=request, status=400)


def test_a_kind_that_reports_no_ranks_takes_no_cluster(api, kinds):
    request = request_of(kinds["merge_result"], fitting(kinds["merge_result"])) | {"cluster_path": "cluster.json"}
    assert "reports no ranks" in api.post("jobs", request=request, status=400)

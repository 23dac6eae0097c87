"""Reading results over HTTP: graphs, matches made by hand, tables and the survey of a diagnosis."""

import contextlib
import csv
import io
import json
import os
import random
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest
from api import Api
from daemons import descendants
from dumps import backward, forward, read_table, scalar, tensor, write_pair
from graphs import Result, call, passing, saved, visualize, write_tree
from harness import is_alive, wait_until
from runs import html_report

FAULT = "Tensor.__mul__.0.forward"


@pytest.fixture(scope="module")
def example(module_drift, examples):
    return visualize(module_drift, examples / "target", examples / "golden")


@pytest.fixture(scope="module")
def survey(api, example):
    return api.wait(api.post(f"jobs/{example.job['id']}/diagnosis"))["outputs"][0]


def names(answer):
    return [node["name"] for node in answer["nodes"]]


def edit(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def test_the_tree_is_the_files_a_level_at_a_time(api, example):
    overview = api.get("graph", file=example.path)
    assert overview["mode"] == "statistics" and overview["steps"] == [{"step": step, "ranks": [0]} for step in (0, 1)]
    verdicts = {None: None, 0: "pass", 0.5: "warning", 1: "error"}
    graph = example.graph(step=1)
    for name, node in graph.items():
        level = api.get("graph/children", file=example.path, step=1, node=name)
        assert names(level) == node["sub_nodes"] and level["parent"]["verdict"] == verdicts[node["precision_index"]]
    page = api.get("graph/children", file=example.path, offset=2, limit=3)
    assert names(page) == graph["DefaultModel"]["sub_nodes"][2:5] and page["total"] == 8


def test_a_node_has_both_sides_values_and_its_stack(api, example):
    node = api.get("graph/node", file=example.path, node=FAULT)
    assert [each["name"] for each in node["path"]] + [FAULT] == example.graph()[FAULT]["matched_node_link"]
    assert [(value["target"]["Max"], value["golden"]["Max"]) for value in node["values"]][1] == ("1.0", "0.25")
    assert (node["target"]["stack"][0]["line"], node["golden"]["stack"][0]["function"]) == ("26", "forward")


def test_search_goes_in_order_of_execution_and_round_the_ends(api, example):
    errors = [name for name, node in example.graph().items() if node["precision_index"] == 1]
    hits = api.get("graph/search", file=example.path, filter="error")
    assert names(hits) == errors and hits["counts"]["all"] == len(example.graph()) - 1
    for move, start, index in [
        ("next", "", 0),
        ("next", errors[0], 1),
        ("next", errors[-1], 0),
        ("previous", FAULT, -1),
    ]:
        found = api.get("graph/search", file=example.path, filter="error", move=move, node=start, limit=1)
        assert names(found) == [errors[index]]
    assert names(api.get("graph/search", file=example.path, q="FORWARD  __mul")) == [FAULT]
    assert names(api.get("graph/search", file=example.path, q="%")) == []


def test_what_only_the_golden_run_has_stands_in_its_place(api, module_drift, tmp_path):
    def calls(*apis):
        return call("Module.m.M.forward.0", passing(), *(call(f"Torch.{api}.0.forward", passing()) for api in apis))

    own = call('Module.é"x.M.forward.0', passing())
    target = write_tree(tmp_path / "t", calls("b", "t", "d"), own)
    golden = write_tree(tmp_path / "g", calls("a", "b", "c", "d", "e"), own)
    file = visualize(module_drift, target, golden).path
    nodes = api.get("graph/children", file=file, node="Module.m.M.forward.0")["nodes"]
    shown = [(node["name"].split(".")[1], node["unmatched"] and node["side"]) for node in nodes]
    assert shown == [("a", "golden"), ("b", False), ("c", "golden"), ("t", "target"), ("d", False), ("e", "golden")]
    top = api.get("graph/children", file=file)["nodes"]
    assert top[0]["below"]["unmatched"] == 4 and top[1]["match"] == own.name


def test_micro_steps_page_the_top_level(api, module_drift, tmp_path):
    calls = [call(f"Module.m.M.{way}.{number}", passing()) for number in (0, 1) for way in ("forward", "backward")]
    file = visualize(module_drift, write_tree(tmp_path, *calls)).path
    assert api.get("graph", file=file)["micro_steps"] == 2
    for route in ("graph/children", "graph/search"):
        assert names(api.get(route, file=file, micro_step=1)) == [each.name for each in calls[2:]]


def renamed_run(folder, name, mode, wrong):
    def leaf(place, scale=1.0):
        if mode == "tensor":
            return saved(folder, f"Module.{name}.Linear.forward.0.{place}", [1.0, 2.0 * scale, -3.0])
        return tensor(4.0 * scale, **({"md5": f"{scale}"} if mode == "md5" else {}))

    op = forward([leaf("input.0"), scalar(2), None], [leaf("output.0", wrong)], parameters={"w": leaf("parameters.w")})
    calls = [
        call(f"Module.{name}.Linear.forward.0", op, call("Torch.abs.0.forward", forward([scalar(True)]))),
        call(f"Module.{name}.Linear.backward.0", backward([scalar(0.5)])),
    ]
    return write_tree(folder, *calls, task="tensor" if mode == "tensor" else "statistics", dump_data_dir=str(folder))


@pytest.mark.parametrize("mode", ["statistics", "md5", "tensor"])
def test_a_match_by_hand_scores_as_graph_visualize_would_have(api, module_drift, tmp_path, mode):
    target, name = renamed_run(tmp_path / "t", "a", mode, 3.0), "Module.a.Linear.forward.0"
    expected = visualize(module_drift, target, renamed_run(tmp_path / "same", "a", mode, 1.0)).graph()
    result = visualize(module_drift, target, renamed_run(tmp_path / "g", "b", mode, 1.0))
    pair = {"file": result.path, "target": name, "golden": "Module.b.Linear.forward.0"}

    assert api.post("graph/match", **pair, children="all", status=400) == "children must be true or false"
    assert api.post("graph/match", **pair, children=True) == {"pairs": 3}
    after = Result(result.job)
    for each, node in after.graph().items():
        for column in ("input_data", "output_data", "precision_index"):
            assert node[column] == expected[each][column]
        assert node["modified"] == (each != "DefaultModel")
    assert after.graph()["Torch.abs.0.forward"]["matched_node_link"] == [
        "DefaultModel",
        pair["golden"],
        "Torch.abs.0.forward",
    ]
    assert after.graph(source="Bench")[pair["golden"]]["matched_node_link"] == ["DefaultModel", name]
    assert "unmatch it first" in api.post("graph/match", **pair, status=400)

    (tmp_path / "map.yaml").write_text(api.get("graph/mapping", file=result.path))
    dumps = ["-tp", target / "dump.json", "-gp", tmp_path / "g/dump.json"]
    (table,) = module_drift.outputs("compare", *dumps, "-dm", tmp_path / "map.yaml", "-o", tmp_path / "out")[:1]
    assert {row["NPU Name"]: row["Bench Name"] for row in read_table(table)}[
        f"{name}.output.0"
    ] == f"{pair['golden']}.output.0"

    assert api.post("graph/unmatch", file=result.path, target=name, children=True) == {"pairs": 3}
    assert [row | {"modified": 0} for row in Result(result.job).rows] == result.rows
    assert "only be matched" in api.post("graph/match", **pair | {"golden": "Torch.abs.0.forward"}, status=400)


def test_a_match_by_hand_pairs_child_modules_by_their_own_names(api, module_drift, tmp_path):
    def run(top, *children):
        calls = [call(f"Module.{top}.{name}.Linear.forward.0", forward([scalar(1)])) for name in children]
        return write_tree(tmp_path / top, call(f"Module.{top}.Block.forward.0", forward([scalar(1)]), *calls))

    file = visualize(module_drift, run("a", "gate", "down"), run("b", "down", "head")).path
    pair = {"target": "Module.a.Block.forward.0", "golden": "Module.b.Block.forward.0"}

    api.post("graph/match", file=file, **pair, children=True)

    nodes = api.get("graph/children", file=file, node=pair["target"])["nodes"]
    assert [node["match"] for node in nodes] == [None, "Module.b.down.Linear.forward.0", None]


def test_a_change_by_msprobes_viewer_is_seen_at_once(api, example, tmp_path):
    file = shutil.copy(example.path, tmp_path / "odd?name#%41.vis.db")
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as viewer:
        viewer.execute("PRAGMA journal_mode = WAL")
        assert api.get("graph/node", file=file, node=FAULT)["match"] == FAULT
        viewer.execute("UPDATE tb_nodes SET matched_node_link = '[]', modified = 1 WHERE node_name = ?", [FAULT])
        assert api.get("graph/node", file=file, node=FAULT)["unmatched"]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda path: path.write_text("not a database, though long enough to be one" * 9), "is not a vis.db"),
        (lambda path: path.write_bytes(b""), "has no table tb_nodes"),
        (lambda path: os.truncate(path, path.stat().st_size // 2), "is damaged"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "regular file"),
        (lambda path: edit(path, "DELETE FROM tb_config"), "tb_config is empty"),
        (lambda path: edit(path, "DELETE FROM tb_nodes"), "holds no graph"),
        (lambda path: edit(path, "ALTER TABLE tb_nodes RENAME up_node TO up"), "no such column: up_node"),
        (lambda path: edit(path, "UPDATE tb_nodes SET up_node = node_name"), "has no root"),
        (lambda path: edit(path, f"UPDATE tb_nodes SET up_node = 'x' WHERE node_name = '{FAULT}'"), "not under"),
        (lambda path: edit(path, f"UPDATE tb_nodes SET up_node = node_name WHERE node_name = '{FAULT}'"), "not under"),
        (lambda path: edit(path, "UPDATE tb_nodes SET input_data = '{'"), f"the input_data of {FAULT}"),
        (lambda path: edit(path, "DROP TABLE tb_stack; CREATE VIEW tb_stack AS SELECT 1"), "has no table tb_stack"),
    ],
)
def test_a_damaged_file_gets_a_message_that_names_it(api, example, tmp_path, damage, problem):
    file = Path(shutil.copy(example.path, tmp_path))
    damage(file)
    message = api.get("graph/node", file=file, node=FAULT, status=422)
    assert problem in message and str(file) in message


def test_no_mix_of_wrong_cells_crashes_the_reader(api, example, tmp_path):
    chance, nodes = random.Random(7), list(example.graph())
    columns = ["node_name", "up_node", "matched_node_link", "node_type", "input_data", "matched_distributed"]
    values = [*nodes, *(json.dumps([name]) for name in nodes), "", "[1]", '{"a": 1}', '{"a": {"Max": 1}}', b"\xff"]
    file = shutil.copy(example.path, tmp_path)
    for _ in range(12):
        with contextlib.closing(sqlite3.connect(file)) as db, db:
            for _ in range(8):
                change = f"UPDATE tb_nodes SET {chance.choice(columns)} = ? WHERE step = 0 AND node_order = ?"
                db.execute(
                    f"{change} AND data_source = ?",
                    [
                        chance.choice(values[-5:] if chance.random() < 0.3 else values),
                        chance.randrange(51),
                        chance.choice(["NPU", "Bench"]),
                    ],
                )
        for route in ("search", "node", "flow", "unmatch", "match", "mapping"):
            name = chance.choice(nodes)
            query = f"graph/{route}?file={file}&node={name}&target={name}&golden={name}&children=1"
            with api.open("POST" if "match" in route else "GET", query) as response:
                assert response.status in (200, 400, 404, 422), response.read()


def test_a_bad_question_is_refused(api, example):
    assert "absolute" in api.get("graph", file="relative.vis.db", status=400)
    assert "No such file" in api.get("graph", file="/absent.vis.db", status=404)
    assert "step 7, rank 0" in api.get("graph/children", file=example.path, step=7, status=404)
    assert "no node x" in api.get("graph/node", file=example.path, node="x", status=404)
    assert "from 1 to 10000" in api.get("graph/children", file=example.path, limit=0, status=400)
    assert "one of: all, cause" in api.get("graph/search", file=example.path, filter="x", status=400)


def test_a_stuck_reader_holds_up_nothing_else_and_a_dead_one_is_replaced(drift, example):
    api = Api.of(drift)
    api.get("graph", file=example.path)
    (reader,) = descendants(drift.daemon()["pid"], "drift-runner")
    os.kill(reader, signal.SIGSTOP)
    with contextlib.closing(api.send("GET", f"graph?file={example.path}")) as waiting:
        assert api.get("jobs")["jobs"] == [] and drift.json("jobs")["jobs"] == []
        os.kill(reader, signal.SIGKILL)
        assert waiting.getresponse().status == 503
    wait_until(lambda: not is_alive(reader))
    assert api.get("graph", file=example.path)["comparison"]


@pytest.mark.parametrize("flags", [[], ["--xlsx"]])
def test_a_table_is_sorted_filtered_and_downloaded(api, module_drift, tmp_path, flags):
    norms = {"a": 1.5, "b": -9.0, "c": float("nan"), "=d": 1.0, "e": 3.0}
    target = {f"{name}.f.0.forward": forward([], [tensor(norm)]) for name, norm in norms.items()}
    golden = {name: forward([], [tensor()]) for name in list(target)[:-1]}
    target, golden = write_pair(tmp_path, target, golden)
    (file,) = module_drift.outputs("compare", "-tp", target, "-gp", golden, "-o", tmp_path, *flags)

    def first_letters(**query):
        return [row[0].split(".")[0] for row in api.get("table", file=file, **query)["rows"]]

    assert first_letters() == list(norms) and first_letters(offset=1, limit=2) == ["b", "c"]
    assert first_letters(sort="L2norm diff", descending=1) == ["c", "b", "a", "=d", "e"]
    assert first_letters(sort="L2norm diff") == ["=d", "a", "b", "c", "e"]
    assert [first_letters(sort="L2norm diff", descending=word)[0] for word in (True, "false", 0)] == ["c", "=d", "=d"]
    assert api.get("table", file=file, descending="yes", status=400) == "descending must be true or false"
    assert first_letters(filter="unmatched") == ["e"] and first_letters(q="=D OUTPUT") == ["=d"]
    assert "no column x" in api.get("table", file=file, sort="x", status=400)
    text = "".join(api.get("table/csv", file=file, offset=offset, limit=3) for offset in (0, 3))
    rows = list(csv.DictReader(io.StringIO(text)))
    assert rows[3]["NPU Name"].startswith("'=d") and float(rows[1]["L2norm diff"]) == -10
    assert flags or rows == read_table(file)


def test_a_title_and_a_repeated_header_are_no_rows(api, tmp_path):
    header = "NPU Name,Bench Name,Result\n"
    (tmp_path / "saved.csv").write_text(f"Nightly run\n{header}a,a,pass\n{header}b,N/A,pass\n")
    assert api.get("table", file=tmp_path / "saved.csv")["rows"] == [["a", "a", "pass"], ["b", "N/A", "warning"]]


def test_another_file_is_no_table(api, tmp_path):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    assert "other.csv" in api.get("table", file=tmp_path / "other.csv", status=422)


def test_the_diagnosis_is_made_once_until_it_is_replaced(api, example, survey):
    first = api.post(f"jobs/{example.job['id']}/diagnosis")
    assert first["outputs"] == [survey] and first["diagnosis"]["suspects"][0]["op"] == FAULT
    assert Path(survey).stat().st_mode & 0o077 == 0
    assert api.wait(api.post(f"jobs/{example.job['id']}/diagnosis", after=first["id"]))["id"] > first["id"]
    other = api.post("jobs", request={"overflow_check": {"input_path": "absent", "output_path": "out"}})
    assert "no verdict" in api.post(f"jobs/{other['id']}/diagnosis", status=400)
    paths = {"target_path": "t", "golden_path": "g", "output_path": "out"}
    other = api.post("jobs", request={"compare": paths | {"consistent_check": True, "backend": "fsdp"}})
    assert "--consistent_check" in api.post(f"jobs/{other['id']}/diagnosis", status=400)


def test_the_survey_has_a_step_at_the_cause(api, survey):
    points = api.get("survey/curve", file=survey)["points"]
    (cause,) = [point for point in points if point["role"] == "cause"]
    assert cause["name"] == FAULT and cause["error"] > 1000 * cause["floor"]
    assert {point["error"] for point in points[: cause["position"]]} == {0}
    assert points[cause["position"] + 1]["role"] == "inherits"
    thinned = api.get("survey/curve", file=survey, limit=4)
    assert len(thinned["points"]) == 4 and cause in thinned["points"]

    op = api.get("survey/op", file=survey, op=FAULT)
    assert [(each["input"], each["name"]) for each in op["producers"]] == [("input.0", "Torch.matmul.0.forward")]
    assert [each["name"] for each in op["consumers"]] == ["Functional.softmax.0.forward"]
    heat = api.get("survey/heat", file=survey, by="step")
    roles = [row["cells"][0]["role"] for row in heat["rows"]]
    assert len(heat["columns"]) == 2 and set(roles[: roles.index("cause")]) == {"clean"}


def test_the_survey_gives_the_graph_its_causes_and_dataflow(api, example, survey):
    scope = {"file": example.path, "survey": survey}
    assert names(api.get("graph/search", **scope, filter="cause")) == [FAULT]
    assert [node["below"]["causes"] for node in api.get("graph/node", **scope, node=FAULT)["path"]] == [1, 1, 1]
    flow = api.get("graph/flow", **scope, node="Module.block.attn.Attention.forward.0")
    nodes = [node["name"] for node in flow["calls"] + flow["sources"]]
    edges = {(nodes[edge["from"]], nodes[edge["to"]]): edge["role"] for edge in flow["edges"]}
    assert edges[FAULT, "Functional.softmax.0.forward"] == "cause"
    assert edges["Module.block.norm.RMSNorm.forward.0", "Module.block.attn.qkv.Linear.forward.0"] == "clean"
    assert api.get("graph/search", file=example.path, filter="cause")["total"] == 0


def test_a_graph_of_one_step_meets_the_survey_of_that_step(api, module_drift, examples):
    result = visualize(module_drift, examples / "target/step1", examples / "golden/step1")
    (survey,) = api.wait(api.post(f"jobs/{result.job['id']}/diagnosis"))["outputs"]
    assert api.get("graph/node", file=result.path, survey=survey, node=FAULT)["role"] == "cause"


def test_a_heat_map_that_is_cut_short_keeps_every_rank_and_the_cause(api, tmp_path):
    for side in ("t", "g"):
        for rank in (0, 1):
            layers = [
                call(f"Module.layers.{i}.Linear.forward.0", passing(i + 1.0, 9e4 if (side, i) == ("t", 1004) else None))
                for i in range(1005)
            ]
            write_tree(tmp_path / side / f"rank{rank}", *layers)
    request = {"target_path": tmp_path / "t", "golden_path": tmp_path / "g", "survey": {}}
    (survey,) = api.wait(api.post("jobs", request={"diagnose": request}))["outputs"]
    rows = api.get("survey/heat", file=survey)["rows"]
    assert len(rows) == 1001 and all(all(row["cells"]) for row in rows)
    assert (rows[-1]["layer"], rows[-1]["cells"][0]["role"]) == ("layers.1004", "cause")


def test_the_heat_map_has_no_column_for_harmless_calls_that_one_run_lacks(api, tmp_path):
    layers = [call(f"Module.layers.{i}.Linear.forward.0", passing()) for i in range(9)]
    target = write_tree(tmp_path / "t", layers[0], call("Tensor.contiguous.0.forward", passing()), *layers[1:])
    request = {"target_path": target, "golden_path": write_tree(tmp_path / "g", *layers), "survey": {}}
    (survey,) = api.wait(api.post("jobs", request={"diagnose": request}))["outputs"]
    assert api.get("survey/op", file=survey, op="Tensor.contiguous.0.forward")["role"] == "unpaired"
    assert [row["layer"] for row in api.get("survey/heat", file=survey)["rows"]] == [f"layers.{i}" for i in range(9)]


def test_old_surveys_make_room(drift, examples):
    api, folder = Api.of(drift), Path(drift.daemon()["state_dir"], "surveys")
    folder.mkdir()
    for number in range(510):
        (folder / f"{number}.survey.db").touch()
        os.utime(folder / f"{number}.survey.db", (number, number))
    job = api.wait(api.post("jobs", request={"diagnose": {"target_path": examples / "target", "survey": {}}}))
    assert {path.name for path in folder.iterdir()} == {Path(job["outputs"][0]).name} | {
        f"{number}.survey.db" for number in range(11, 510)
    }


def test_the_html_report_replaces_the_last_and_leaves_nothing_else(drift, examples):
    pair = ["-tp", examples / "target", "-gp", examples / "golden"]
    html_report(drift, "-tp", examples / "golden")
    data, done = html_report(drift, *pair)
    text = (drift.cwd / "r.html").read_text()
    assert data["job"]["diagnosis"]["suspects"][0]["op"] == FAULT and len(data["units"]) == 2
    assert "default-src 'none'" in text and os.listdir(drift.cwd) == ["r.html"] and "r.html" in done.stdout
    assert "not a file's name" in drift("diagnose", *pair, "--html", ".", status=1).stderr
    drift("diagnose", "-tp", "absent", "--html", "r.html", status=1)
    assert (drift.cwd / "r.html").read_text() == text

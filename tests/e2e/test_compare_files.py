"""The files of compare as spreadsheets open them, and the command line of msprobe 8."""

import codecs
import csv
import json
import shutil
import subprocess

import openpyxl
import openpyxl.utils.escape
import pytest
from dumps import backward, forward, frame, read_table, scalar, tensor, write_pair, write_rank

FORMULA_OP = "=HYPERLINK(1).f.0.forward"
FORMULA_OPS = {FORMULA_OP: forward([scalar("-1"), scalar("a;@b"), scalar("＋x"), scalar("bell\a")], [tensor(Min=-2.5)])}


def table(drift, target, golden, *flags):
    [path] = drift.outputs("compare", "-tp", target, "-gp", golden, "-o", "out", *flags)
    return path


def test_csv_guards_text_that_a_spreadsheet_would_run(drift, tmp_path):
    lines = read_table(table(drift, *write_pair(tmp_path, FORMULA_OPS, FORMULA_OPS)))

    assert lines[0]["NPU Name"] == f"'{FORMULA_OP}.input.0"
    assert [line["NPU min"] for line in lines] == ["-1", "a;'@b", "'＋x", "bell\a", "-2.5"]


def test_a_workbook_keeps_such_text_as_text(drift, tmp_path):
    path = table(drift, *write_pair(tmp_path, FORMULA_OPS, FORMULA_OPS), "--xlsx")
    sheet, lines = openpyxl.load_workbook(path)["Sheet1"], read_table(path)

    assert (sheet["A2"].value, sheet["A2"].data_type) == (f"{FORMULA_OP}.input.0", "s")
    assert sheet["A1"].font.bold
    assert [line["NPU min"] for line in lines[1:]] == ["a;@b", "＋x", "bell\ufffd", -2.5]
    assert lines[0]["Requires_grad Consistent"] is True


def test_text_that_looks_like_a_workbooks_code_for_a_character_stays_as_it_is(drift, tmp_path):
    texts = ["_x0041_", "é_x005F_x0041_", "_x0041\r", "_x41_ _x004G_ _x0041", "_x0041_" * 5000]
    ops = {"Torch.f.0.forward": forward(map(scalar, texts))}

    lines = read_table(table(drift, *write_pair(tmp_path, ops, ops), "--xlsx"))

    *shown, long = (openpyxl.utils.escape.unescape(line["NPU min"]) for line in lines)
    assert shown == texts[:-1] and texts[-1].startswith(long) and len(long) > 17000


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_libreoffice_shows_such_a_name_as_text_in_both_formats(drift, tmp_path):
    dumps = write_pair(tmp_path, FORMULA_OPS, FORMULA_OPS)
    files = [
        table(drift, *dumps).rename(tmp_path / "text.csv"),
        table(drift, *dumps, "--xlsx").rename(tmp_path / "book.xlsx"),
    ]
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"

    subprocess.run(
        ["soffice", profile, "--headless", "--convert-to", "csv", "--outdir", tmp_path / "shown", *files],
        check=True,
        capture_output=True,
        timeout=300,
    )

    for name in ("text.csv", "book.csv"):
        with open(tmp_path / "shown" / name, newline="", encoding="latin-1") as file:
            shown = [line["NPU Name"].lstrip("'") for line in csv.DictReader(file)]
        assert shown[0] == f"{FORMULA_OP}.input.0" and len(shown) == 5


def test_infinite_statistics_have_a_leading_space_in_csv(drift, tmp_path):
    ops = {"Torch.exp.0.forward": forward([tensor(Max=float("inf"), Min=float("-inf"), Mean=float("nan"))])}

    [line] = read_table(table(drift, *write_pair(tmp_path, ops, ops)))

    assert [line[f"NPU {name}"] for name in ("max", "min", "mean")] == [" inf", " -inf", "Nan"]


def chain(*output_norms):
    return {f"Torch.neg.{n}.forward": forward([tensor()], [tensor(norm)]) for n, norm in enumerate(output_norms)}


def test_highlighting_fills_errors_red_and_warnings_yellow(drift, tmp_path):
    path = table(drift, *write_pair(tmp_path, chain(1.0, 1.2, 2.0), chain(1.0, 1.0, 1.0)), "-hl")

    fills = [{cell.fill.fgColor.rgb for cell in line} for line in openpyxl.load_workbook(path).active.iter_rows(2)]

    assert fills[1::2] == [{"00000000"}, {"FFFFFF00"}, {"FFFF0000"}]


def version_8(drift, tmp_path, target_ops, golden_ops, *flags, **keys):
    write_pair(tmp_path, target_ops, golden_ops)
    paths = {"npu_path": "target/step0/rank0/dump.json", "bench_path": "golden/step0/rank0/dump.json"}
    (tmp_path / "input.json").write_bytes(codecs.BOM_UTF8 + json.dumps(paths | keys, indent="\r\n").encode())
    outputs = drift.outputs("-f", "pytorch", "compare", "-i", "input.json", "-o", "out", *flags)
    return {path.suffix: path for path in outputs}


@pytest.mark.parametrize(
    ("name", "make", "row", "advice"),
    [
        ("Torch.neg.0.forward", lambda leaf: forward([leaf]), "input.0", "in-place"),
        ("Torch.neg.0.backward", lambda leaf: backward([leaf]), "input.0", "forward pass"),
        ("Torch.matmul.0.forward", lambda leaf: forward([], [leaf]), "output.0", "deterministic"),
        ("Torch.neg.0.backward", lambda leaf: backward([], [leaf]), "output.0", "backward implementation"),
    ],
)
def test_the_advisor_names_the_first_error(drift, tmp_path, name, make, row, advice):
    warned, clean = ({"Torch.abs.0.forward": forward([tensor()], [tensor(norm)])} for norm in (1.2, 1.0))

    files = version_8(drift, tmp_path, warned | {name: make(tensor(shape=[1]))}, clean | {name: make(tensor())})

    line, suspect, text = files[".txt"].read_text().splitlines()
    assert (line, suspect) == ("Line: 2", f"Suspect Nodes: {name}.{row}")
    assert text.startswith("Expert Advice: ") and advice in text
    assert read_table(files[".xlsx"])[2]["Result"] == "error"


def test_the_advisor_has_no_suspect_in_a_clean_run(drift, tmp_path):
    assert (
        version_8(drift, tmp_path, chain(1.0), chain(1.0))[".txt"].read_text().startswith("Line: NA\nSuspect Nodes: NA")
    )


def test_version_8_takes_stacks_from_its_own_file_only_with_s(drift, tmp_path):
    (tmp_path / "frames.json").write_text(json.dumps({"Torch.neg.0.forward": [frame(7)]}))

    def first_line(*flags):
        files = version_8(drift, tmp_path, chain(1.0), chain(1.0), "-c", *flags, stack_path="frames.json")
        assert list(files) == [".xlsx"]
        return read_table(files[".xlsx"])[0]

    assert "NPU_Stack_Info" not in first_line()
    assert first_line("-s")["NPU_Stack_Info"] == str([frame(7)])


def test_f_after_the_command_is_fuzzy_matching(drift, tmp_path):
    files = version_8(drift, tmp_path, chain(1.0), {"Torch.neg.9.forward": forward([tensor()], [tensor()])}, "-f")

    assert read_table(files[".xlsx"])[0]["Bench Name"] == "Torch.neg.9.forward.input.0"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"npu_path": "a",\n "bench_path" "b"}', "line 2"),
        ('{"npu_path": "a"}', "bench_path"),
        ('{"npu_path": 1, "bench_path": "b"}', "npu_path"),
        ('{"npu_path": "a", "bench_path": "b", "rank_id": [0]}', "rank_id"),
        ('{"npu_path": "a", "bench_path": "b", "common": true}', "common"),
    ],
)
def test_a_bad_input_file_is_named_with_its_fault(drift, tmp_path, text, cause):
    (tmp_path / "input.json").write_text(text)

    error = drift.json("compare", "-i", "input.json", "-o", "out", status=1)["error"]

    assert "input.json" in error and cause in error


@pytest.mark.parametrize(
    "text",
    [
        "{'npu_path': 't', 'bench_path': 'g', 'is_print_compare_log': False, 'rank_id': [], 'stack_path': None}",
        '\ufeff{\r\n\t"npu_path": "t",\r\n\t"bench_path": "g",\r\n}',
        '{npu_path: "t", bench_path: "g"}',
    ],
)
def test_an_input_file_with_other_quoting_reads_as_the_clean_one(module_drift, tmp_path, text):
    write_rank(tmp_path / "t", chain(9.0))
    write_rank(tmp_path / "g", chain(1.0))
    (tmp_path / "input.json").write_text(text)

    job = module_drift.json("compare", "-i", "input.json", "-c", cwd=tmp_path)

    assert job["messages"] == [] and read_table(*job["outputs"])[-1]["NPU l2norm"] == 9

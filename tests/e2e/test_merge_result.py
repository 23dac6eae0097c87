"""merge_result: the ranks' tables side by side."""

import csv

import openpyxl
import pytest
from dumps import forward, group, tensor, write_rank

HEADER = ["NPU Name", "Max diff", "NPU max", "Bench max"]
CONFIG = "api: [Torch.mm]\ncompare_index: [Max diff]\n"
NAME = "Torch.mm.0.forward.output.0"


def write_table(path, *sheets, header=HEADER):
    """Each sheet maps a name to its Max diff."""
    path.parent.mkdir(exist_ok=True)
    tables = [[header, *([name, value, 1, 2] for name, value in sheet.items())] for sheet in sheets]
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(*tables)
        return
    book = openpyxl.Workbook(write_only=True)
    for table in tables:
        sheet = book.create_sheet()
        for line in table:
            sheet.append(line)
    book.save(path)


@pytest.fixture
def results(tmp_path):
    """The path of a rank's table. Rank 0 has one to begin with."""

    def path(rank, end=".csv", stamp=20260101000000):
        return tmp_path / "in" / f"compare_result_rank{rank}_{stamp}{end}"

    write_table(path(0), {NAME: 0.5})
    return path


@pytest.fixture
def merge(module_drift, tmp_path):
    """Gives the sheets' lines by the sheets' names, and what was warned of or went wrong."""

    def run(config=CONFIG, status=0):
        (tmp_path / "config.yaml").write_text(config)
        words = ["-i", tmp_path / "in", "-o", tmp_path / "out", "-config", tmp_path / "config.yaml"]
        job = module_drift.json("merge_result", *words, status=status)
        sheets = {sheet.title: list(sheet.values) for path in job["outputs"] for sheet in openpyxl.load_workbook(path)}
        return sheets, " ".join([*(message["text"] for message in job["messages"]), job["error"]]).strip()

    return run


@pytest.mark.parametrize("flags", [[], ["--xlsx"]], ids=["csv", "xlsx"])
def test_what_compare_writes_is_merged_in_either_format(module_drift, merge, tmp_path, flags):
    for rank in (2, 10):
        for side, top in (("target", 1.0 + rank), ("golden", 1.0)):
            ops = {f"Torch.mm.{n}.forward": forward([], [tensor(Max=top)]) for n in (2, rank)}
            ops["Torch.mm.2.forward"]["input_args"] = [group([0, rank])] if side == "target" else []
            write_rank(tmp_path / side / f"rank{rank}", ops)
    module_drift("compare", "-tp", tmp_path / "target", "-gp", tmp_path / "golden", "-o", tmp_path / "in", *flags)

    sheets, said = merge("api: [Torch.mm]")

    assert len(sheets) == 9 and list(sheets)[-1] == "Requires_grad Consistent" and not said
    assert sheets["Max diff"] == [
        ("NPU Name", "rank2", "rank10"),
        ("Torch.mm.10.forward.output.0", None, 10),
        ("Torch.mm.2.forward.input.0", "NPU:[0, 2]  Bench:N/A", "NPU:[0, 10]  Bench:N/A"),
        ("Torch.mm.2.forward.output.0", 2, 10),
    ]


def test_all_parts_and_sheets_are_read(merge, results):
    later = NAME.replace(".0.", ".1.")
    write_table(results(1, ".xlsx"), {NAME: 1}, {later: 2})
    write_table(results(2, "_part_1.csv"), {NAME: 3})
    write_table(results(2, "_part_2.csv"), {later: 4})

    assert merge()[0]["Max diff"][1:] == [(NAME, 0.5, 1, 3), (later, None, 2, 4)]


def test_other_files_and_extra_columns_are_ignored(merge, results):
    write_table(results("1-rank1", ".xlsx"), {NAME: 1}, header=[*HEADER, "My remarks"])
    results(0).with_name("budget.xlsx").write_text("not a workbook")

    assert merge() == ({"Max diff": [("NPU Name", "rank0", "rank1"), (NAME, 0.5, 1)]}, "")


def test_an_entry_is_plain_text_and_one_that_a_rank_lacks_is_named(merge, results):
    write_table(results(1), {"Module.a[0]+.L.forward.0.output.0": 1, "TorchXmm.0.forward.output.0": 2})

    sheets, said = merge("api: [Torch.mm, 'a[0]+']\ncompare_index: [Max diff]")

    assert sheets["Max diff"][1:] == [("Module.a[0]+.L.forward.0.output.0", None, 1), (NAME, 0.5, None)]
    assert 'no row of "Torch.mm" in the result of rank1' in said


def test_string_arguments_that_look_like_numbers_stay_text(merge, results):
    results(1).write_text(f'{",".join(HEADER)}\n{NAME},N/A,"1,234",(3)\n')

    assert merge()[0]["Max diff"][1] == (NAME, 0.5, "NPU:1,234  Bench:(3)")


def test_each_ranks_newest_result_is_taken(merge, results):
    write_table(results(1, stamp=20260101000001), {NAME: 2})
    write_table(results(1, ".xlsx"), {NAME: 1})

    sheets, said = merge()

    assert sheets["Max diff"][1] == (NAME, 0.5, 2) and "the newest of each is taken" in said


@pytest.mark.parametrize("number", ["-1,25", "\u22121,25", "(1,25)", "1,25-"])
def test_a_table_saved_by_a_european_spreadsheet_reads_as_the_clean_one(merge, results, number):
    results(1).write_text(f"\ufeffRun 7;;;\r\n{';'.join(HEADER)}\r\n{NAME};{number};1;2\r\n", newline="")

    assert merge()[0]["Max diff"][1] == (NAME, 0.5, -1.25)


@pytest.mark.parametrize(("word", "truth"), [("WAHR", "True"), ("FAUX", "False"), ("ЛОЖЬ", "False"), ("faux", "faux")])
def test_truth_values_are_read_in_the_spreadsheets_language(merge, results, word, truth):
    results(1).write_text(f"{';'.join(HEADER)}\n{NAME};N/A;{word};2\n")

    assert merge()[0]["Max diff"][1] == (NAME, 0.5, f"NPU:{truth}  Bench:2")


@pytest.mark.parametrize("mark", ["#NAME?", "#WERT!", "Err:510", "###"])
def test_a_value_that_a_spreadsheet_has_lost_is_named(merge, results, mark):
    write_table(results(1), {NAME: mark, NAME.replace(".0.", ".1."): mark})

    sheets, said = merge()

    assert sheets["Max diff"][1] == (NAME, 0.5, mark) and said.count("has replaced a value") == 1
    assert f"{results(1)}: the row of {NAME} " in said and f'"{mark}"' in said


@pytest.mark.parametrize(
    ("table", "config", "cause"),
    [
        (None, CONFIG, "at least two ranks"),
        ("NPU Name,NPU MD5\n", CONFIG, "compares checksums"),
        ("NPU Name,Cosine\n", "api: [Torch.mm]", "compares tensors and the other statistics"),
        (f"{','.join(HEADER)}\n{NAME},1", CONFIG, "line 2: the line ends in its cell 2"),
        (f"{','.join(HEADER)}\nTorch.ad", CONFIG, "line 2: the line ends in its cell 1"),
        (f"{','.join(HEADER)},Result,Err_message,Note\n{NAME},1,2,3,pa", CONFIG, "line 2: the line ends in its cell 5"),
        (",".join(HEADER), "api: [a]\ncompare_index: [Cosine]", 'line 2: "Cosine" is not a metric'),
        (",".join(HEADER), "api: []", '"api" must list at least one name'),
    ],
)
def test_what_cannot_be_merged_is_an_error_and_no_workbook(merge, results, table, config, cause):
    if table:
        results(1).write_text(table)

    sheets, said = merge(config, status=1)

    assert sheets == {} and cause in said

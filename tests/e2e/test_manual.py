"""The README and docs/ against the programs, and the advice that a newcomer's first mistakes get."""

import re
import textwrap

import pytest
from dumps import write_pair
from harness import EXAMPLES, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)
PAIR = ["-tp", EXAMPLES / "target", "-gp", EXAMPLES / "golden"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"\]\(.*?\)|[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_leads_to_every_page():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in PAGES[0].read_text()] == []


def arguments_of(command):
    return [ROOT / word if word.startswith("examples/") else word for word in command.split("#")[0].split()]


def test_the_manual_shows_what_the_examples_print(cli):
    blocks = re.findall(r"\$ (?:build/)?drift ([^\n]* examples/.*?)\n(.*?)(?:  \.\.\.\n)? *```", MANUAL, re.DOTALL)
    assert blocks
    for command, shown in blocks:
        assert cli(*arguments_of(command), status=3).stdout.startswith(textwrap.dedent(shown)), command


def test_the_manuals_commands_on_the_examples_run(cli):
    commands = re.findall(r"^ *drift (.* examples/.*)", MANUAL, re.MULTILINE)
    assert commands
    for command in commands:
        done = cli(*arguments_of(command), status=None)
        assert done.returncode in (0, 3) and not done.stderr, command


@pytest.mark.parametrize("flag", ["-fr", "-qfr", "-cfr", "-ofs", "--input_data", "--output_size"])
def test_the_flags_of_msprobes_offline_modes_are_refused_by_name(cli, flag):
    assert "(offline dumps and models) is not supported" in cli("compare", *PAIR, flag, "x", status=2).stderr


@pytest.mark.parametrize(("old", "new"), [("graph", "graph_visualize"), ("nan_analyze", "overflow_check")])
def test_a_command_of_msprobe_8_is_told_its_new_name(cli, old, new):
    assert f"use {new}" in cli("-f", "pytorch", old, "-i", "x", status=2).stderr


def test_a_refused_flag_leaves_the_short_form_of_another_usable(cli, tmp_path):
    assert cli.outputs("compare", *PAIR, "--output", "out")[0].is_relative_to(tmp_path / "out")


def test_merge_result_on_the_results_of_a_whole_run_asks_for_one_step(cli, tmp_path):
    cli("compare", *PAIR, "-o", "out")
    (tmp_path / "merge.yaml").write_text("api: [Torch.matmul]")
    done = cli("merge_result", "-i", "out", "-o", "merged", "-config", "merge.yaml", status=1)
    assert "step<N> folders: name one" in done.stderr


def test_diagnose_is_not_suggested_where_nothing_was_compared(cli, tmp_path):
    target, golden = write_pair(tmp_path, {}, {})
    printed = cli("compare", "-tp", target, "-gp", golden).stdout
    assert "No rows were compared" in printed and "diagnose" not in printed.replace(str(tmp_path), "")

"""Recordings that are damaged or lack something. Each command names the cause, and none of them passes."""

import shutil

import pytest
from harness import EXAMPLES
from recordings import BAD, GOOD, HAS_ROWS, Rank, copy, edit_head

RANK = "step1/rank1"


def cut(name, size):
    return lambda run: (run / RANK / name).write_bytes((run / RANK / name).read_bytes()[:size])


def remove(*names):
    return lambda run: [(run / RANK / name).unlink() for name in names]


def head(**changes):
    return lambda run: edit_head(run / RANK, **changes)


def flip_a_bit(run):
    data = bytearray((run / RANK / "numbers.bin").read_bytes())
    data[len(data) // 2] ^= 1
    (run / RANK / "numbers.bin").write_bytes(data)


def copy_a_rank(run):
    shutil.copytree(run / "step1/rank0", run / RANK, dirs_exist_ok=True)


def empty_a_step(run):
    shutil.rmtree(run / "step1")
    (run / "step1").mkdir()


def answers(drift, target, golden):
    """What each command prints, and its exit status."""
    pair, strictly = ["-tp", target, "-gp", golden], ["-o", "out", "--fail-on", "warning"]
    commands = [["diagnose", *pair], ["compare", *pair, *strictly], ["graph_visualize", *pair, *strictly]]
    return [(done.stdout + done.stderr, done.returncode) for done in (drift(*words, status=None) for words in commands)]


def assert_named(said, words):
    for text, status in said:
        assert words in text and status in (1, 3) and "match:" not in text, text


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (cut("numbers.bin", 1000), f"{RANK}/numbers.bin: has 1000 bytes, where the recorder wrote"),
        (cut("recording.json", 1000), f"{RANK}/recording.json: line 1"),
        (cut("recording.json", 0), f"{RANK}/recording.json"),
        (flip_a_bit, f"{RANK}/numbers.bin: its checksum is wrong"),
        (remove("numbers.bin"), f"{RANK}/numbers.bin: No such file"),
        (remove("recording.json"), f"{RANK}/recording.json"),
        (remove("recording.json", "numbers.bin"), f"{RANK}/recording.json"),
        (head(version=2, forms=None), "is a recording of version 2, and this drift reads version 1; upgrade drift"),
        (head(format="other"), f"{RANK}/recording.json: is not a recording"),
        (head(updated="yes"), '"updated" should be true or false'),
        (head(counts={"calls": 1 << 40}), '"calls" should be a number from 0 to 268435456'),
        (head(counts={"calls": 1 << 28, "values": 0, "tensors": 1 << 28}), "ends inside its calls"),
        (head(stacks=[[0, 0]]), 'item 0 of "stacks" should be an earlier stack'),
        (head(lacks=["Aten.odd could not be read"]), "not complete. Aten.odd could not be read"),
        (copy_a_rank, "was recorded on rank 0, but lies in the folder of rank 1"),
        (empty_a_step, "step1 holds no finished rank"),
        (lambda run: shutil.rmtree(run / RANK), "2 ranks"),
    ],
)
def test_a_bad_rank_is_named_on_either_side_and_alone(cli, tmp_path, spoil, words):
    spoil(copy(BAD, tmp_path / "run"))
    alone = [
        cli(*command.split(), status=None)
        for command in ("diagnose -tp run", "overflow_check -i run/step1 --fail-on warning")
    ]

    assert_named(answers(cli, "run", BAD) + answers(cli, BAD, "run"), words)
    # An empty folder on its own does not tell that it is a recording's.
    assert_named(
        [(done.stdout + done.stderr, done.returncode) for done in alone[: 1 if spoil is empty_a_step else 2]], words
    )
    assert "No NaN or infinity." not in alone[1].stdout


def test_a_rank_that_both_runs_lack_is_missed(cli, tmp_path):
    for name in ("a", "b"):
        shutil.rmtree(copy(BAD, tmp_path / name) / RANK)
    assert_named(answers(cli, "a", "b"), "2 ranks")


def test_ranks_of_different_jobs_are_no_run(cli, tmp_path):
    copy(BAD / RANK, copy(GOOD, tmp_path / "run") / RANK)
    done = cli("diagnose", "-tp", "run", status=1)
    assert "inconclusive" in done.stdout and "different jobs" in done.stdout


def test_a_step_that_one_run_lacks_is_named(cli, tmp_path):
    shutil.rmtree(copy(GOOD, tmp_path / "run") / "step1")
    assert_named(answers(cli, "run", GOOD) + answers(cli, GOOD, "run"), "has it: step1")


def test_a_step_that_the_recorder_did_not_finish_is_named(cli, tmp_path):
    for name in ("a", "b"):
        (copy(GOOD, tmp_path / name) / "step1/rank0").rename(tmp_path / name / ".step1.node.cluster.41")
        (tmp_path / name / "step1").rmdir()
    alone = cli("diagnose", "-tp", "a", status=1)

    assert_named([*answers(cli, "a", "b"), (alone.stdout, 1)], "not finished the step in a/.step1.node.cluster.41")
    shutil.rmtree(tmp_path / "a/step0")
    assert_named(answers(cli, "a", "b"), "a holds no finished rank")


def test_a_recording_is_not_held_against_a_dump(cli):
    dump = EXAMPLES / "golden"
    said = answers(cli, GOOD, dump) + answers(cli, dump, GOOD)
    for flags in (["-gp", dump, "--follow"], ["-gp", BAD, "--noise", dump], ["-gp", BAD, "--noise", dump, "--follow"]):
        said.append((cli("diagnose", "-tp", GOOD, *flags, status=1).stderr, 1))
    said.append((cli("diagnose", "-tp", dump, "-gp", GOOD, "--follow", status=1).stderr, 1))

    assert_named(said, "is a recording but")


def test_recordings_without_calls_or_of_one_folder_are_no_match(cli, tmp_path):
    for name in ("a", "b"):
        Rank().write(tmp_path / name / "step0/rank0")
    assert_named(answers(cli, "a", "b") + answers(cli, GOOD, GOOD), "")
    assert cli.diagnose("-tp", "a")["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda rank: rank.tensors[9].sources.append(9), "tensor 9 comes before one of its sources"),
        (lambda rank: setattr(rank.tensors[9], "call", 1000), "tensor 9 names a call"),
        (lambda rank: setattr(rank.tensors[9], "flags", 64), "tensor 9 has unknown flags"),
        (lambda rank: setattr(rank.tensors[1], "flags", HAS_ROWS), "tensor 1 cannot have row sketches"),
        (lambda rank: setattr(rank.calls[3], "parent", 3), "call 3 names a callee, a call or a stack"),
        (lambda rank: setattr(rank.calls[0], "parent", 2), "call 0 lies inside a call that is no module"),
        (lambda rank: rank.calls[0].values.reverse(), "call 0 has values that do not exist, or are out of order"),
    ],
)
def test_a_right_checksum_does_not_vouch_for_the_records(cli, tmp_path, spoil, words):
    rank = Rank.read(GOOD / "step0/rank0")
    spoil(rank)
    assert f"rank0/numbers.bin: {words}" in cli("diagnose", "-tp", rank.write(tmp_path / "rank0"), status=1).stderr

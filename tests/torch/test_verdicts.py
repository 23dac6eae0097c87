"""What diagnose makes of recordings of real libraries, with no flags."""

from dataclasses import replace

import pytest
from recorded_cases import ARCHITECTURES, FAULTS, HEALTHY, UNEDITED, golden_of
from recorded_jobs import Job


@pytest.fixture
def diagnose(module_drift, recordings):
    def run(job, *words):
        golden = () if job.mode == "check" else ("-gp", recordings.of(golden_of(job)))
        return module_drift.diagnose("-tp", recordings.of(job), *golden, *words)

    return run


@pytest.mark.every_version
@pytest.mark.parametrize("job", UNEDITED, ids=str)
def test_a_job_ends_with_the_same_bits_recorded_and_matches(recordings, diagnose, job):
    bare = replace(job, mode="unrecorded")
    assert list(recordings.of(job).glob("step0/rank0/recording.json"))
    assert not recordings.of(bare).exists()
    assert recordings.digests(job) == recordings.digests(bare)
    assert "drift record:" not in recordings.log(job)
    assert diagnose(job)["verdict"] == "match"


@pytest.mark.parametrize("mode", ["check", "tensors"])
def test_the_flags_leave_the_bits_alone_too(recordings, mode):
    jobs = Job(dtype="bf16", mode=mode), Job(dtype="bf16")
    assert all(recordings.of(job).exists() for job in jobs)
    assert recordings.digests(jobs[0]) == recordings.digests(jobs[1])


@pytest.mark.parametrize("job", HEALTHY, ids=str)
def test_a_healthy_job_matches_one_plain_process(diagnose, job):
    answer = diagnose(job)
    assert (answer["verdict"], answer["suspects"], answer["missing"]) == ("match", [], [])


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: str(fault.job))
def test_a_fault_is_named_first(diagnose, fault):
    answer = diagnose(fault.job)
    assert answer["verdict"] == "diverged"
    assert fault.is_named_by(answer["suspects"][0]), answer["suspects"][0]


def test_a_wrong_position_in_decoding_shows_in_the_first_attention(diagnose):
    """The rotary table's rows are sound ones of other positions, so its own module is not blamed."""
    assert diagnose(Job("generate", "fp32", "cache-position"))["suspects"][0]["module"] == "model.layers.0.self_attn"


@pytest.mark.parametrize(("target", "golden"), [("own-clip", "library-clip"), ("library-clip", "own-clip")])
def test_clipping_by_hand_matches_the_librarys(module_drift, recordings, target, golden):
    paths = "-tp", recordings.of(Job(fault=target)), "-gp", recordings.of(Job(fault=golden))
    assert module_drift.diagnose(*paths)["verdict"] == "match"


@pytest.mark.parametrize(
    ("target", "golden", "source"),
    [
        (Job("fsdp2", fault="local-clip"), "library-clip", "_foreach_mul_(shards"),
        (Job(), "library-clip", ""),
        (Job("plain", "bf16", "coarse-angles"), "fine-angles", "angles.cos()"),
    ],
    ids=str,
)
def test_a_fault_is_named_against_another_golden_run(module_drift, recordings, target, golden, source):
    answer = module_drift.diagnose("-tp", recordings.of(target), "-gp", recordings.of(Job(fault=golden)))
    assert answer["verdict"] == "diverged"
    assert source in answer["suspects"][0]["source"]


def test_a_lost_token_is_named(diagnose):
    suspect = diagnose(Job("plain", "bf16", "lost-token"))["suspects"][0]
    assert "1 of 60 tokens is off: token [1, 5] of [4, 16]." in suspect["details"]


def test_a_permutation_is_told_as_one(diagnose):
    details = diagnose(Job("plain", "bf16", "rolled"))["suspects"][0]["details"]
    assert any(line.startswith("Tokens have changed places") for line in details)


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_check_is_quiet_on_a_healthy_model(diagnose, model):
    answer = diagnose(Job(dtype="bf16", model=model, mode="check"))
    assert answer["verdict"] == "match"
    assert sum(kernel["calls"] for kernel in answer["kernels"]) > 100


@pytest.mark.parametrize(
    ("fault", "op", "words"),
    [("kernel-high", "Aten.silu.", "too large by"), ("kernel-truncates", "Aten.mm.", "as if it rounded toward zero")],
)
def test_check_names_a_faulty_kernel_with_no_golden_run(diagnose, fault, op, words):
    suspect = diagnose(Job("plain", "bf16", fault, mode="check"))["suspects"][0]
    assert suspect["op"].startswith(op)
    assert words in suspect["reason"]


def test_a_shaken_run_serves_as_noise(diagnose, recordings):
    shaken = Job(mode="shake")
    noise = "--noise", recordings.of(shaken)
    assert diagnose(Job(dtype="bf16"), *noise)["verdict"] == "match"
    assert recordings.digests(shaken) != recordings.digests(Job())
    assert diagnose(Job("plain", "bf16", "lost-token"), *noise)["suspects"][0]["module"].endswith("1.mlp.down_proj")


def test_the_suspects_tensors_can_be_kept_and_are_then_compared(module_drift, recordings):
    faulty = Job("plain", "fp32", "lost-token")
    advice = module_drift("diagnose", "-tp", recordings.of(faulty), "-gp", recordings.of(Job()), status=3).stdout
    assert "--tensors model.layers.1.mlp.down_proj" in advice.replace("'", "")
    target, golden = (recordings.of(replace(job, mode="tensors")) for job in (faulty, Job()))
    assert list(target.glob("step0/rank0/tensors/*.npy"))
    text = module_drift("diagnose", "-tp", target, "-gp", golden, status=3).stdout
    assert "elements" in text and "--tensors" not in text


def test_the_settings_that_differ_are_listed(diagnose):
    assert [setting["name"] for setting in diagnose(Job("trainer", "fp32"))["settings"]] == ["seed"]

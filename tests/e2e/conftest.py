"""Fixtures for every end-to-end test. harness.Drift says what they can do."""

import signal

import pytest
import wire
from api import Api
from harness import EXAMPLES, Drift

# A shell's background job ignores interrupts, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def drift(tmp_path):
    """The CLI, working in tmp_path, with a private daemon for this test alone."""
    instance = Drift(tmp_path)
    yield instance
    instance.close()


@pytest.fixture(scope="module")
def module_drift(tmp_path_factory):
    """The same with one daemon for a whole module, for fixtures that run a job once."""
    instance = Drift(tmp_path_factory.mktemp("module"))
    yield instance
    instance.close()


@pytest.fixture
def cli(module_drift, tmp_path):
    """The module's daemon, with the CLI working in tmp_path."""
    module_drift.cwd = tmp_path
    return module_drift


@pytest.fixture(scope="module")
def api(module_drift):
    return Api.of(module_drift)


@pytest.fixture
def small(tmp_path):
    """A request that compares the examples into tmp_path/small."""
    return wire.compare(EXAMPLES / "target", EXAMPLES / "golden", tmp_path / "small")


@pytest.fixture(scope="session")
def examples():
    """The folder that holds the example dumps, target/ and golden/."""
    return EXAMPLES

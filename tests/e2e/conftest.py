"""Fixtures for every end-to-end test. harness.Drift says what they can do."""

import pytest
from harness import EXAMPLES, Drift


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


@pytest.fixture(scope="session")
def examples():
    """The folder that holds the example dumps, target/ and golden/."""
    return EXAMPLES

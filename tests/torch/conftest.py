"""The end-to-end tests' harness, and one store of recordings for all tests."""

import sys
from pathlib import Path

import pytest
from recorded_jobs import Recordings

sys.path.append(str(Path(__file__).parents[1] / "e2e"))
from harness import Drift


def pytest_configure(config):
    config.addinivalue_line("markers", "every_version: CI runs it with the oldest PyTorch too")


@pytest.fixture(scope="module")
def module_drift(tmp_path_factory):
    instance = Drift(tmp_path_factory.mktemp("module"))
    yield instance
    instance.close()


@pytest.fixture
def cli(module_drift, tmp_path):
    module_drift.cwd = tmp_path
    return module_drift


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    instance = Recordings(tmp_path_factory.mktemp("recordings"))
    yield instance
    instance.close()

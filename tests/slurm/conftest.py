"""One cluster for all tests, and for each a user with a daemon and dumps of its own."""

import os
import shutil

import pytest
from two_nodes import BUILD, USER, Cluster, UsersDrift, wait_until

pytest.register_assert_rewrite("split")


@pytest.fixture(scope="session")
def cluster():
    instance = Cluster()
    shutil.copy(BUILD / "tests" / "gate.so", instance.programs)
    yield instance
    instance.close()


@pytest.fixture
def drift(cluster):
    from split import write_run

    instance = UsersDrift(cluster)
    write_run(instance.cwd / "target", faulty=[2])
    write_run(instance.cwd / "golden")
    for folder in instance.cwd.glob("target/*/*"):
        (folder / "reads").touch()
        os.chown(folder / "reads", USER.pw_uid, USER.pw_gid)
    yield instance
    instance.close()
    cluster("scancel", f"--user={USER.pw_name}")
    wait_until(lambda: not cluster.queue())

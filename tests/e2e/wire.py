"""driftd's protocol for tests: the example client, on code that stock protoc generates."""

import atexit
import importlib
import os
import shutil
import subprocess
import sys
import tempfile

from harness import EXAMPLES, ROOT, TIMEOUT

GENERATED = tempfile.mkdtemp(prefix="drift-proto-")
atexit.register(shutil.rmtree, GENERATED, ignore_errors=True)
subprocess.run(["protoc", f"--proto_path={ROOT / 'proto'}", f"--python_out={GENERATED}", "drift.proto"], check=True)
sys.path += [GENERATED, str(EXAMPLES)]
pb, client = importlib.import_module("drift_pb2"), importlib.import_module("client")


class Connection(client.Connection):
    def __init__(self, path):
        super().__init__(os.fspath(path))
        self.socket.settimeout(TIMEOUT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def job(self, job_id):
        return self.call(status={"id": job_id}).job

    def submit(self, request, **options):
        """The new job's id."""
        answer = self.call(submit={"request": request, **options})
        assert answer.HasField("job"), answer.error.text
        return answer.job.id

    def wait(self, job_id):
        """The job as it ends."""
        assert self.call(subscribe={"job_id": job_id}).HasField("done")
        return list(self.events())[-1].job


def compare(target, golden, output, **options):
    """A JobRequest."""
    paths = {"target_path": target, "golden_path": golden, "output_path": output}
    return {
        "environment": {"working_dir": b"/"},
        "compare": {name: os.fsencode(path) for name, path in paths.items()} | options,
    }

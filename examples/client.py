#!/usr/bin/env python3
"""Compares two dumps through driftd's socket, and prints the job's events. docs/protocol.md is the guide.

mkdir -p /tmp/generated && protoc --proto_path=proto --python_out=/tmp/generated proto/drift.proto
drift jobs    # starts a daemon if there is none; `drift daemon status` names its socket
PYTHONPATH=/tmp/generated python3 examples/client.py SOCKET examples/target examples/golden out
"""

import argparse
import os
import socket
import struct
import sys
from collections.abc import Iterator

import drift_pb2


def frame(request: drift_pb2.Request) -> bytes:
    body: bytes = request.SerializeToString()
    return struct.pack(">I", len(body)) + body


class Connection:
    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)
        self.stream = self.socket.makefile("rb")
        self.last_id = 0

    def close(self) -> None:
        self.stream.close()
        self.socket.close()

    def send(self, **call: object) -> int:
        """Sends one request, such as send(status={"id": 7}), and returns its id."""
        self.last_id += 1
        self.socket.sendall(frame(drift_pb2.Request(id=self.last_id, **call)))
        return self.last_id

    def read(self, size: int) -> bytes:
        data = self.stream.read(size)
        if len(data) < size:
            raise ConnectionResetError("the daemon closed the connection")
        return data

    def receive(self) -> drift_pb2.Response:
        (size,) = struct.unpack(">I", self.read(4))
        return drift_pb2.Response.FromString(self.read(size))

    def call(self, **call: object) -> drift_pb2.Response:
        """For when nothing else is in flight."""
        self.send(**call)
        return self.receive()

    def events(self) -> Iterator[drift_pb2.Event]:
        """Those of one subscribed job, up to the one that tells of its end."""
        while True:
            event = self.receive().event
            yield event
            if event.job.state >= drift_pb2.JOB_STATE_DONE:
                return


def compare(connection: Connection, target: str, golden: str, output: str) -> drift_pb2.Job:
    paths = {"target_path": target, "golden_path": golden, "output_path": output}
    request = {
        "environment": {"working_dir": os.getcwdb()},
        "compare": {name: os.fsencode(path) for name, path in paths.items()},
    }
    answer = connection.call(submit={"request": request, "subscribe": True})
    if answer.HasField("error"):
        sys.exit(answer.error.text)
    for event in connection.events():
        if event.HasField("job"):
            print(f"job {event.job_id}: {drift_pb2.JobState.Name(event.job.state)}")
        for unit in event.progress.units:
            print(f"{event.progress.progress:3}%  step {unit.step}, rank {unit.rank}: {unit.progress}% {unit.stage}")
        for message in event.messages.messages:
            print(ascii(message.text), file=sys.stderr)
    return event.job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("socket", "target", "golden", "output"):
        parser.add_argument(name)
    options = parser.parse_args()
    connection = Connection(options.socket)
    hello = connection.call(hello={"protocol": 1})
    if hello.hello.protocol != 1:
        sys.exit(hello.error.text or f"driftd speaks protocol {hello.hello.protocol}")
    job = compare(connection, options.target, options.golden, options.output)
    print("verdicts:", dict(sorted(job.summary.verdicts.items())))
    for path in job.outputs:
        print("wrote", os.fsdecode(path))
    if job.state != drift_pb2.JOB_STATE_DONE:
        sys.exit(job.error or "the job was cancelled")


if __name__ == "__main__":
    main()

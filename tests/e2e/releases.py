"""Repeats what a release was asked, in the terms of that release. tests/releases/record.py uses it too."""

import json
import re
import shutil
import socket
import struct
from pathlib import Path

from api import Api
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from harness import EXAMPLES, ROOT, TIMEOUT

RELEASES = ROOT / "tests/releases"
# The values of these keys are part of the promise. Of others, only the type is.
NAMING_KEYS = ("state", "kind", "verdict", "protocol", "code")


def shape(value, key=""):
    if isinstance(value, dict):
        return {name: shape(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [shape(item) for item in value[:1]]
    if value is None or key in NAMING_KEYS:
        return value
    return {bool: "<boolean>", str: "<text>"}.get(type(value), "<number>")


def losses(old, new, place=""):
    """Each place where `new` lacks or contradicts something of `old`. It may have more."""
    if isinstance(old, dict) and isinstance(new, dict):
        missing = [f"{place}/{key} is gone" for key in old if key not in new]
        return missing + [loss for key in old if key in new for loss in losses(old[key], new[key], f"{place}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        return [loss for index, item in enumerate(old) for loss in losses(item, new[index], f"{place}/{index}")]
    return [] if old is None or old == new else [f"{place} was {old!r} and is {new!r}"]


def contract(descriptors):
    """The number and type of every field and enum value in a FileDescriptorSet."""

    def entries(prefix, messages, enums):
        for enum in enums:
            yield from ((f"{prefix}{enum.name}.{value.name}", value.number) for value in enum.value)
        for message in messages:
            for field in message.field:
                yield f"{prefix}{message.name}.{field.name}", [field.number, field.label, field.type, field.type_name]
            yield from entries(f"{prefix}{message.name}.", message.nested_type, message.enum_type)

    files = descriptor_pb2.FileDescriptorSet.FromString(descriptors).file
    found = {name: entry for file in files for name, entry in entries("", file.message_type, file.enum_type)}
    return {name: entry for name, entry in found.items() if not name.startswith(("Assignment.", "Share.", "Report."))}


def current_descriptors(drift):
    drift.run(["protoc", f"--proto_path={ROOT / 'proto'}", "--include_imports", "-ocurrent.pb", "drift.proto"])
    return (drift.cwd / "current.pb").read_bytes()


def vocabulary(drift):
    """The flags of every command, and the settings."""

    def flags(*command):
        lines = re.findall(r"^ +-.*?(?:  |$)", drift(*command, "--help").stdout, re.MULTILINE)
        return dict.fromkeys(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(lines)), True)

    commands = re.findall(r"^  ([a-z][a-z_-]*)  ", drift("--help").stdout, re.MULTILINE)
    settings = re.findall(r"^#(\w+) =", (ROOT / "conf/driftd.conf").read_text(), re.MULTILINE)
    return {"driftd.conf": dict.fromkeys(settings, True)} | {command: flags(command) for command in commands}


def lay_out(drift, release):
    shutil.copytree(release / "inputs", drift.cwd, dirs_exist_ok=True)
    for archive in release.glob("*.tar.xz"):
        shutil.unpack_archive(archive, drift.cwd)
    for side in ("target", "golden"):
        shutil.copytree(EXAMPLES / side, drift.cwd / side)


def ask_cli(drift, command):
    done = drift(*command.split(), "--json", status=None)
    return {"exit": done.returncode, "json": shape(json.loads(done.stdout))}


def ask_http(drift, line):
    """The line is a method, a path and perhaps a body. A word such as @*.csv stands for that file's path."""
    line = re.sub(r"@([\w/*.]+)", lambda word: str(min(drift.cwd.glob(word[1]))), line)
    with Api.of(drift).open(*line.split(" ", 2)) as response:
        is_json = response.headers["Content-Type"] == "application/json"
        return {"status": response.status, "json": shape(json.load(response)) if is_json else None}


def ask_socket(drift, descriptors, request):
    """The first answer to a request, both in protobuf's own JSON form."""
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
        pool.Add(file)
    factory = message_factory.MessageFactory(pool)
    asking, answer = (factory.GetPrototype(pool.FindMessageTypeByName(f"drift.{n}"))() for n in ("Request", "Response"))
    json_format.ParseDict(request, asking)
    if asking.HasField("submit"):
        asking.submit.request.environment.working_dir = bytes(drift.cwd)
    body = asking.SerializeToString()
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
        connection.settimeout(TIMEOUT)
        connection.connect(drift.daemon()["socket"])
        connection.sendall(struct.pack(">I", len(body)) + body)
        answer.ParseFromString(stream.read(struct.unpack(">I", stream.read(4))[0]))
    if asking.HasField("submit"):
        drift("wait", answer.job.id)
        return {"job": shape({"id": answer.job.id, "kind": answer.job.kind})}
    return shape(json_format.MessageToDict(answer, preserving_proto_field_name=True))


def converse(drift, descriptors, asked):
    """The answers to the questions under "cli", "socket" and "http", which are asked in that order."""
    return {
        "cli": {command: ask_cli(drift, command) for command in asked["cli"]},
        "socket": {request: ask_socket(drift, descriptors, json.loads(request)) for request in asked["socket"]},
        "http": {line: ask_http(drift, line) for line in asked["http"]},
    }


def read_stored(drift, graph):
    """All that the stores give back."""
    api = Api.of(drift)
    return {
        "jobs": {str(job["id"]): drift.json("status", job["id"]) for job in drift.json("jobs")["jobs"]},
        "history": drift.json("perf", "history", "nightly"),
        "history file": drift.json("perf", "history", "nightly", "--history-file", "history.db"),
        "graph": [api.get(route, file=Path(graph)) for route in ("graph", "graph/children")],
    }

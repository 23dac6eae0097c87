"""A client of driftd's HTTP API."""

import http.client
import json
from urllib.parse import urlencode, urlsplit

from harness import TIMEOUT


class Api:
    def __init__(self, url, token=None):
        self.url, self.token, self.port = url, token, urlsplit(url).port

    @classmethod
    def of(cls, drift, **options):
        """With a new token from that CLI."""
        access = drift.json("token", **options)
        return cls(access["url"], access["token"])

    def send(self, method, path, body=None, **headers):
        """The connection, with its answer to come. A path without a leading slash is under /api/v1/."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        signed = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path if path[0] == "/" else f"/api/v1/{path}", data, signed | headers)
        return connection

    def open(self, *request, **headers):
        return self.send(*request, **headers).getresponse()

    def ask(self, method, path, body=None, status=200, **headers):
        """The answer's JSON, or its text if it is none. For an error, its message."""
        with self.open(method, path, body, **headers) as response:
            text = response.read().decode()
        assert response.status == status, text
        if response.headers["Content-Type"] != "application/json":
            return text
        return json.loads(text) if status == 200 else json.loads(text)["error"]

    def get(self, path, status=200, **query):
        return self.ask("GET", f"{path}?{urlencode(query)}", status=status)

    def post(self, path, status=200, **body):
        return self.ask("POST", path, json.dumps(body, default=str), status)

    def events(self, path):
        with self.open("GET", path) as response:
            assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")
            yield from (json.loads(line.removeprefix(b"data: ")) for line in response if line.startswith(b"data: "))

    def wait(self, job):
        return list(self.events(f"jobs/{job['id']}/events"))[-1]["job"]

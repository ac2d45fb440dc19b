"""A real `catalogctl serve` process on a free loopback port."""

import http.client
import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from urllib.parse import urlencode

from tests.support.cli import COMMAND


@dataclass
class Reply:
    status: int
    headers: Message
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def wait_until(condition, seconds=30, explain=lambda: "it did not happen"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
    return result


class Worker:
    """`with Worker(shop, "--ttl", "0.2") as worker`. `cli` gives the folder and environment, with its trust.yaml."""

    def __init__(self, cli, *options, env=None, token=None, ready=True):
        self._command = [*COMMAND, "serve", "--listen", "127.0.0.1:0", *map(str, options)]
        self._cwd, self._wait_for_ready, self.token = cli.cwd, ready, token
        own = {"CATALOG_TRUST": "trust.yaml"} | ({"CATALOG_SERVE_TOKEN": token} if token else {})
        self._env = os.environ | own | (cli.env or {}) | {name: str(value) for name, value in (env or {}).items()}

    def __enter__(self):
        # A file, as a pipe that nobody reads would stop the server once it is full.
        self._output = tempfile.NamedTemporaryFile()
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._output, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(self._command, cwd=self._cwd, env=self._env, **streams)
        try:
            self.url, port = self._wait(lambda: re.search(r"Listening on (http://\S+:(\d+))\n", self.log)).groups()
            self.port = int(port)
            if self._wait_for_ready:
                self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        self._output.close()

    @property
    def log(self):
        """All that it has printed."""
        return Path(self._output.name).read_text()

    def wait_until_ready(self):
        self._wait(lambda: self.get("/readyz").status == 200)

    def stop(self):
        """Sends SIGTERM, and returns the exit code."""
        self.process.terminate()
        try:
            return self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def get(self, path, **query):
        return self.call("GET", f"{path}?{urlencode(query)}" if query else path)

    def post(self, path, **fields):
        return self.call("POST", path, json.dumps(fields), {"Content-Type": "application/json"})

    def call(self, method, target, body=None, headers=None):
        token = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, target, body, token | (headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())

    def _wait(self, condition):
        def while_running():
            assert self.process.poll() is None, f"serve ended with {self.process.returncode}\n{self.log}"
            return condition()

        return wait_until(while_running, explain=lambda: self.log)

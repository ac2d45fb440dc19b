"""A real docker-registry on loopback."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path

from tests.support.tools import GO_SETTINGS, tool


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RealRegistry:
    """Use it in a `with` block. It keeps its port and its data from `stop` to `start`."""

    def __init__(self, folder, program=None, environment=None):
        self.folder = Path(folder)
        self.storage = self.folder / "storage"
        self.port = None
        self._program = program or tool("docker-registry")
        self._config = self.folder / "config.yml"
        self._log = self.folder / "log"
        self._process = None
        # The registry reads every REGISTRY_* variable as a setting, and version 3 exports traces by default.
        self._environment = {"PATH": os.defpath, "OTEL_TRACES_EXPORTER": "none", **GO_SETTINGS, **(environment or {})}

    @property
    def host(self):
        return f"127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"http://{self.host}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self.storage.mkdir(parents=True, exist_ok=True)
        for port in [self.port] if self.port else (free_port() for _ in range(3)):
            self.port = port
            if self._serve():
                return
        raise RuntimeError(f"docker-registry did not start: {self._log.read_text()[-1000:]}")

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def garbage_collect(self, *, delete_untagged=True):
        """Collects in every repository, so give the test a registry of its own."""
        self.stop()
        flags = ["--delete-untagged"] if delete_untagged else []
        command = [self._program, "garbage-collect", *flags, self._config]
        subprocess.run(command, env=self._environment, check=True, capture_output=True, timeout=120)
        self.start()

    def blob_path(self, digest):
        """The file that holds a blob or a manifest. All repositories share it."""
        name = digest.removeprefix("sha256:")
        return self.storage / "docker/registry/v2/blobs/sha256" / name[:2] / name / "data"

    def _serve(self):
        config = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}, "delete": {"enabled": True}},
            "http": {"addr": self.host, "secret": os.urandom(16).hex()},
        }
        self._config.write_text(json.dumps(config))
        with self._log.open("ab") as log:
            command = [self._program, "serve", self._config]
            self._process = subprocess.Popen(command, env=self._environment, stdout=log, stderr=log)
        deadline = time.monotonic() + 30
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
            except OSError:
                time.sleep(0.02)
            else:
                return True
        self.stop()
        return False

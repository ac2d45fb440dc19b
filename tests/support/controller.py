"""Runs a real controller process."""

import http.client
import os
import re
import secrets
import subprocess
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from tests.support.cli import COMMAND
from tests.support.worker import wait_until


class Replica:
    def __init__(self, fleet, *options):
        self._log = fleet.shop.cwd / f"{secrets.token_hex(4)}.log"
        command = [*COMMAND, "controller", "--trust=trust.yaml", f"--kubeconfig={fleet.kubeconfig}", "--ttl=0.3"]
        command += ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", *map(str, options)]
        env = os.environ | {"CATALOG_STATE_DIR": f"{self._log}.state"}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=fleet.shop.cwd, env=env, stdout=log, stderr=log)
        fleet.replicas.append(self)
        found = self.wait(lambda: re.search(r"Listening on \S+:(\d+)\nMetrics on \S+:(\d+)\n", self.log))
        self.port, self.metrics_port = map(int, found.groups())

    @property
    def log(self):
        return self._log.read_text()

    def wait(self, condition):
        def while_running():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_until(while_running, explain=lambda: self.log)

    def get(self, path):
        with closing(http.client.HTTPConnection("127.0.0.1", self.metrics_port, timeout=10)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, name):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    def wait_for_passes(self):
        """Until a whole pass over the resources has begun and ended."""

        def finished():
            return re.search(r'pass_timestamp_seconds\{part="resources"\} (.*)', self.get("/metrics")[1])[1]

        for _ in range(3):
            before = finished()
            self.wait(lambda before=before: finished() != before)

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(15)
        finally:
            self.process.kill()

"""Vault's real development server on loopback, with the transit engine mounted."""

import os
import subprocess
import time
import uuid
from contextlib import contextmanager

import hvac
import requests

from tests.support.registry import free_port
from tests.support.tools import tool


@contextmanager
def vault_server(home):
    """Yields a client with the root token."""
    host, token = f"127.0.0.1:{free_port()}", uuid.uuid4().hex
    command = [tool("vault"), "server", "-dev", "-dev-no-store-token", f"-dev-listen-address={host}"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "VAULT_DEV_ROOT_TOKEN_ID": token}
    output = home / "vault.log"
    with output.open("wb") as log, subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + 60
            while b"Development mode should NOT" not in output.read_bytes():
                assert process.poll() is None and time.monotonic() < deadline, output.read_text()
                time.sleep(0.05)
            session = requests.Session()
            session.trust_env = False
            client = hvac.Client(f"http://{host}", token, session=session)
            client.sys.enable_secrets_engine("transit")
            yield client
        finally:
            process.kill()

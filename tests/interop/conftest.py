import os
import subprocess

import pytest

from tests.support.registry import free_port
from tests.support.tools import tool


@pytest.fixture
def peer(tmp_path):
    """Runs cosign, oras or crane. They need no public service here; the proxy keeps any attempt on loopback."""
    nowhere = f"http://127.0.0.1:{free_port()}"

    def run(name, *arguments, ok=True, password=""):
        settings = {"HOME": str(tmp_path), "COSIGN_PASSWORD": password}
        proxies = {"HTTPS_PROXY": nowhere, "HTTP_PROXY": nowhere, "NO_PROXY": "", "no_proxy": ""}
        done = subprocess.run(
            [tool(name), *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | settings | proxies,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode == 0) == ok, done.stderr
        return done.stdout.strip() if ok else done.stderr

    return run

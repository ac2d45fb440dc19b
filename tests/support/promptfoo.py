"""The real promptfoo, installed on demand into .tools/ and kept off the network."""

import functools
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support.tools import TOOLS, tool

VERSION = "0.126.0"
FOLDER = TOOLS / f"promptfoo-{VERSION}"
_NATIVE = {
    ("linux", "x86_64"): "linux-x64-gnu",
    ("linux", "aarch64"): "linux-arm64-gnu",
    ("darwin", "x86_64"): "darwin-x64",
    ("darwin", "arm64"): "darwin-arm64",
}
# promptfoo reports even that its telemetry is off, so its process may connect to loopback only.
LOOPBACK_ONLY = """
const net = require('node:net');
const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...given) {
  const [options] = Array.isArray(given[0]) ? given[0] : given;
  if (options.host === '127.0.0.1') return connect.apply(this, given);
  process.nextTick(() => this.destroy(new Error('tests connect to loopback only')));
  return this;
};
"""


def _npm_install(node, *packages):
    subprocess.run(
        [
            *(node.with_name("npm"), "install", "--prefix", FOLDER, "--ignore-scripts", "--omit=optional"),
            *("--no-audit", "--no-fund", "--no-package-lock", "--save-exact", "--prefer-offline", *packages),
        ],
        env=os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"},
        check=True,
        capture_output=True,
        text=True,
        timeout=900,
    )


@functools.cache
def install(node):
    """Why it could not be installed, or None."""
    finished = FOLDER / ".installed"
    with FileLock(f"{FOLDER}.lock"):
        if finished.exists():
            return None
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir()
        try:
            _npm_install(node, f"promptfoo@{VERSION}")
            # Its database driver is the one optional package that an eval needs.
            libsql = json.loads((FOLDER / "node_modules/libsql/package.json").read_text())["version"]
            _npm_install(node, f"@libsql/{_NATIVE[sys.platform, platform.machine()]}@{libsql}")
        except (OSError, KeyError, subprocess.SubprocessError) as error:
            return f"promptfoo could not be installed: {str(getattr(error, 'stderr', None) or error)[-500:]}"
        finished.touch()
    return None


def evaluate(folder, config, *options, env=None):
    """Runs `promptfoo eval` in `folder`, with catalogctl on PATH, and returns the path of its JSON result."""
    node = tool("node")
    if problem := install(node):
        if os.environ.get("CI"):
            pytest.fail(problem, pytrace=False)
        pytest.skip(problem)
    result = folder / "results.json"
    result.unlink(missing_ok=True)
    (folder / "promptfooconfig.json").write_text(json.dumps(config | {"sharing": False}))
    with tempfile.TemporaryDirectory() as home:
        Path(home, "loopback.cjs").write_text(LOOPBACK_ONLY)
        off = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
        environment = {
            "PATH": os.pathsep.join([str(node.parent), str(Path(sys.executable).parent), os.defpath]),
            "HOME": home,
            "PROMPTFOO_CONFIG_DIR": home,
            "NODE_OPTIONS": f"--require {json.dumps(f'{home}/loopback.cjs')}",
            **{f"PROMPTFOO_DISABLE_{name}": "1" for name in off},
            **(env or {}),
        }
        program = FOLDER / "node_modules/.bin/promptfoo"
        done = subprocess.run(
            [program, "eval", "-c", "promptfooconfig.json", "--no-cache", "--no-table", *options, "-o", result],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
    # 100 says that cases failed.
    assert done.returncode in (0, 100) and result.exists(), done.stdout + done.stderr
    return result

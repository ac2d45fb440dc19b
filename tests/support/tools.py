"""The real programs that tests run, installed on demand into .tools/.

`python -m tests.support.tools [NAME…]` installs them ahead of time. To add one, add a row to PROGRAMS.
"""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

TOOLS = Path(__file__).parents[2] / ".tools"
# A Go program spends much of a short life collecting garbage, unless its heap may grow.
GO_SETTINGS = {"GOGC": "400"}
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


class Unavailable(Exception):
    pass


def run_step(*command, cwd=None, env=None):
    try:
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(str(error)) from None
    if done.returncode:
        raise Unavailable(f"{Path(command[0]).name} failed: {done.stderr.strip()[-500:]}")
    return done.stdout


_CONDA_INSTALL = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main(spec, prefix):
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)

asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # Do not wait for rattler's threads.
"""


@dataclass(frozen=True)
class Conda:
    package: str
    version: str
    programs = "bin"

    @property
    def folder(self):
        return TOOLS / f"{self.package}-{self.version}"

    def install(self):
        # In a process of its own, which keeps rattler's threads out of tests that fork.
        run_step(sys.executable, "-c", _CONDA_INSTALL, f"{self.package} =={self.version}", self.folder)


@dataclass(frozen=True)
class Debian:
    """Unpacked, not installed: it needs no root and starts no service. A copy on PATH comes first."""

    package: str
    # For a package that the system's own release lacks. The system's sources stay as they are.
    suite: str | None = None
    programs = "usr/bin"

    @property
    def folder(self):
        return TOOLS / self.package

    def install(self):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                run_step("apt-get", "download", self.package, cwd=scratch)
            except Unavailable:  # The system's package lists are missing or stale, or lack it.
                Path(scratch, "lists", "partial").mkdir(parents=True)
                private = ("-o", f"Dir::State::lists={scratch}/lists", "-o", f"Dir::Cache={scratch}")
                if self.suite:
                    Path(scratch, "sources.list").write_text(
                        f"deb [signed-by={_KEYRING}] {_mirror()} {self.suite} main\n"
                    )
                    private += ("-o", f"Dir::Etc::sourcelist={scratch}/sources.list", "-o", "Dir::Etc::sourceparts=-")
                run_step("apt-get", *private, "update")
                run_step("apt-get", *private, "download", self.package, cwd=scratch)
            run_step("dpkg", "-x", next(Path(scratch).glob("*.deb")), self.folder)


@dataclass(frozen=True)
class Npm:
    """The packages that a package.json of this repository pins. The "program" is one package's folder."""

    manifest: Path
    programs = "node_modules"

    @property
    def folder(self):
        return TOOLS / f"npm-{hashlib.sha256(self.manifest.read_bytes()).hexdigest()[:12]}"

    def install(self):
        node = install("node")
        self.folder.mkdir()
        shutil.copy(self.manifest, self.folder)
        options = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", "--prefer-offline")
        env = os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
        run_step(node.with_name("npm"), "install", "--prefix", self.folder, *options, env=env)


@dataclass(frozen=True)
class Pip:
    """A Python program in an environment of its own, since its dependencies conflict with the project's pins."""

    package: str
    version: str
    programs = "bin"

    @property
    def folder(self):
        return TOOLS / f"{self.package}-{self.version}"

    def install(self):
        run_step(sys.executable, "-m", "venv", self.folder)
        env = {name: value for name, value in os.environ.items() if name not in ("PIP_CONSTRAINT", "PYTHONPATH")}
        run_step(
            self.folder / "bin/pip", "install", "--quiet", "--no-compile", f"{self.package}=={self.version}", env=env
        )


def _mirror():
    """The Debian mirror that this system uses."""
    listed = run_step("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    if mirrors := [uri for uri in listed if uri.rstrip("/").endswith("/debian")]:
        return mirrors[0]
    raise Unavailable("this system has no Debian mirror; put the program on PATH")


PROGRAMS = {
    "actionlint": Conda("actionlint", "1.7.12"),
    "ai": Npm(TOOLS.parent / "examples/agents/package.json"),
    "cosign": Conda("cosign", "3.0.4"),
    "crane": Conda("crane", "0.21.6"),
    "docker-registry": Debian("docker-registry"),
    "gitea": Conda("gitea", "1.25.5"),
    "gitleaks": Debian("gitleaks", suite="trixie"),
    "etcd": Conda("etcd", "3.4.16"),
    "helm": Conda("kubernetes-helm", "4.2.0"),
    "inspect": Pip("inspect-ai", "0.3.299"),
    "jq": Conda("jq", "1.8.1"),
    "kube-apiserver": Conda("kubernetes-server", "1.34.3"),
    "kube-controller-manager": Conda("kubernetes-server", "1.34.3"),
    "kubectl": Conda("kubernetes-client", "1.34.3"),
    "kustomize": Conda("kustomize", "5.8.1"),
    "kyverno": Conda("kyverno-cli", "1.17.1"),
    "promtool": Debian("prometheus"),
    "node": Conda("nodejs", "22.22.3"),
    "oras": Conda("oras", "1.2.3"),
    "shellcheck": Conda("shellcheck", "0.11.0"),
    "vault": Conda("vault", "2.0.1"),
    "zizmor": Conda("zizmor", "1.23.1"),
}
ONLY_FOR_BENCHMARKS = {"gitleaks"}


def install(name):
    """The program's path. Raises Unavailable with the reason."""
    source = PROGRAMS[name]
    if isinstance(source, Debian) and (found := shutil.which(name)):
        return Path(found)
    finished = source.folder / ".installed"
    if not finished.exists():
        TOOLS.mkdir(exist_ok=True)
        with FileLock(f"{source.folder}.lock"):
            if not finished.exists():
                shutil.rmtree(source.folder, ignore_errors=True)
                source.install()
                finished.touch()
    return source.folder / source.programs / name


@functools.cache
def _attempt(name):
    try:
        return install(name)
    except Unavailable as error:
        return f"{name} could not be installed: {error}"


def tool(name):
    """The program's path. Without it the test is skipped, or in CI fails."""
    import pytest

    outcome = _attempt(name)
    if not isinstance(outcome, Path):
        if os.environ.get("CI"):
            pytest.fail(outcome, pytrace=False)
        pytest.skip(outcome)
    return outcome


if __name__ == "__main__":
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(_attempt, sys.argv[1:] or sorted(set(PROGRAMS) - ONLY_FOR_BENCHMARKS)))
    print(*outcomes, sep="\n")
    sys.exit(not all(isinstance(outcome, Path) for outcome in outcomes))

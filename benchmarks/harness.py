"""What benchmarks share: timing a whole process, medians and Markdown tables."""

import os
import platform
import resource
import shlex
import statistics
import subprocess
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.secure_front import SecureFront
from tests.support.proxy import Proxy
from tests.support.registry import RealRegistry
from tests.support.tools import install

CATALOGCTL = Path(sysconfig.get_path("scripts"), "catalogctl")
DELAY_SECONDS = 0.025


class Failed(Exception):
    """A run did not do its job, so its time means nothing."""


def require(holds, what):
    if not holds:
        raise Failed(f"expected that {what}")


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    requests: int = 0
    # The longest chain of requests in which each began after the one before had its answer.
    round_trips: int = 0
    # When the first request came, and how long it was from then to the last answer.
    seconds_before: float = 0
    seconds_asking: float = 0
    output: str = ""
    # Of the requests, those that asked for a token.
    tokens: int = 0
    connections: int = 0


def median(runs):
    return Run(
        statistics.median(run.seconds for run in runs),
        statistics.median(run.cpu_seconds for run in runs),
        statistics.median_low(run.requests for run in runs),
        statistics.median_low(run.round_trips for run in runs),
        statistics.median(run.seconds_before for run in runs),
        statistics.median(run.seconds_asking for run in runs),
        tokens=statistics.median_low(run.tokens for run in runs),
        connections=statistics.median_low(run.connections for run in runs),
    )


@dataclass(frozen=True)
class Bench:
    folder: Path
    runs: int
    # A folder of real prompts, to use in place of generated ones.
    prompts: Path | None = None

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def process(self, *command, cwd=None, env=None, proxy=None):
        """Times one process with its children. Its home is empty, so it has no cache, memory or credentials."""
        command = [str(word) for word in command]
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.new_folder()), "LANG": "C.UTF-8", **(env or {})}
        if proxy:
            environment |= proxy.client_environment
            proxy.reset()
        cpu, start = _children_cpu(), time.monotonic()
        done = subprocess.run(
            command, cwd=cwd or self.folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        seconds, cpu = time.monotonic() - start, _children_cpu() - cpu
        if done.returncode:
            raise Failed(f"{shlex.join(command)} exited {done.returncode}: {(done.stdout + done.stderr)[-2000:]}")
        if not (proxy and proxy.log):
            return Run(seconds, cpu, output=done.stdout)
        first, last = min(each.start for each in proxy.log), max(each.end for each in proxy.log)
        tokens = sum(each.path.startswith("/token") for each in proxy.log)
        connections = len({each.client for each in proxy.log})
        return Run(
            seconds, cpu, len(proxy.log), proxy.depth(), first - start, last - first, done.stdout, tokens, connections
        )

    @contextmanager
    def registry(self, *, secure=False):
        """An empty docker-registry, and a proxy in front of it that logs and delays each request."""
        with (
            RealRegistry(self.new_folder(), install("docker-registry")) as registry,
            SecureFront(registry.url, self.new_folder()) if secure else Proxy(registry.url) as proxy,
        ):
            proxy.delay = DELAY_SECONDS
            yield registry, proxy


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def machine():
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}; "
        f"load average {os.getloadavg()[0]:.1f} at the start."
    )

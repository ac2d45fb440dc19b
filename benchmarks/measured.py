"""Running a command that may refuse its input, with its peak memory."""

import json
import sys
from typing import NamedTuple

# A process starts with the peak memory of its parent, so a small one starts it.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
print(json.dumps([seconds, used.ru_utime + used.ru_stime, megabytes, done.returncode, done.stdout, done.stderr]))
"""


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    code: int
    out: str
    err: str


def measured(bench, *command, cwd=None):
    return Measured(*json.loads(bench.process(sys.executable, "-S", "-c", _LAUNCHER, *command, cwd=cwd).output))


def write_catalog(bench, files):
    root = bench.new_folder()
    for name, text in {"catalog.yaml": "{}\n", **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root

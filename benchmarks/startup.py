"""The shortest commands, beside the import that any command line on typer pays for."""

import sys

from benchmarks.contenders import PRODUCT
from benchmarks.harness import CATALOGCTL, median, require, table
from benchmarks.workload import make_catalog, make_keys

# These runs are short, so their medians take more of them.
_REPEATS = 5
_BASELINE = 'python -c "import typer"'

# Each command, and what its output must hold.
_COMMANDS = {
    _BASELINE: ((sys.executable, "-c", "import typer"), ""),
    "catalogctl --help": ((CATALOGCTL, "--help"), "promote"),
    "catalogctl digest PROMPT": ((CATALOGCTL, "digest", f"prompts/{PRODUCT}.md"), "sha256:"),
    "catalogctl digest TOOLSET": ((CATALOGCTL, "digest", f"tools/{PRODUCT}.json"), "sha256:"),
}


def run(bench):
    catalog = make_catalog(bench, make_keys(bench))
    runs = {name: [] for name in _COMMANDS}
    for _ in range(bench.runs * _REPEATS):
        for name, (command, expected) in _COMMANDS.items():
            runs[name].append(bench.process(*command, cwd=catalog))
            require(expected in runs[name][-1].output, f"{name} printed {expected}")
    baseline, rows = median(runs[_BASELINE]), []
    for name in _COMMANDS:
        cost = median(runs[name])
        ratio = cost.seconds / baseline.seconds
        times = (f"{seconds * 1000:.0f} ms" for seconds in (cost.seconds, cost.cpu_seconds))
        rows.append((f"`{name}`", *times, f"{ratio:.2f}"))
    yield table("Start-up", ("command", "time", "CPU", "times as long"), rows)

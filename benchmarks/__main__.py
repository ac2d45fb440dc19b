"""Run benchmarks, and print their tables as Markdown."""

import argparse
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Bench, Failed, machine
from tests.support.tools import Unavailable

BENCHMARKS = (
    "registry",
    "hosted",
    "history",
    "report",
    "growth",
    "commands",
    "startup",
    "secrets",
    "lint",
    "limits",
    "runtime",
    "cold_start",
    "serve",
    "routes",
    "console",
    "gateway",
    "gateway_load",
    "admission",
    "drift",
    "undo",
    "revoke",
    "mirror",
    "status",
    "canary",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}; else all")
    parser.add_argument("--runs", type=int, default=5, help="the runs behind each median (default 5)")
    parser.add_argument(
        "--prompts", type=Path, metavar="DIR", help="real prompts (*.md) for `registry`; else generated ones"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    print(machine(), flush=True)
    for name in arguments.names or BENCHMARKS:
        # A closed resolver may still be saving its last refresh while the folder is removed.
        with tempfile.TemporaryDirectory(prefix="catalogctl-bench-", ignore_cleanup_errors=True) as folder:
            bench = Bench(Path(folder), arguments.runs, arguments.prompts)
            try:
                for table in import_module(f"benchmarks.{name}").run(bench):
                    print(f"\n{table}", flush=True)
            except (Failed, Unavailable) as error:
                sys.exit(f"{name}: {error}")


if __name__ == "__main__":
    main()

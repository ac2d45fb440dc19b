"""A new process's way to its first release: import, construct and `resolve`, with nothing on its disk."""

import json
import statistics
import sys
import time

from benchmarks.harness import DELAY_SECONDS, require, table
from tests.support.shared_prompt import CELL, SharedPrompt
from tests.support.shop import PRODUCT

# These runs are short, so their medians take more of them.
_REPEATS = 3
_VERSIONS = 10
_APPLICATION = """
import sys, time
from catalogctl import Resolver
resolver = Resolver(sys.argv[1], trust=sys.argv[2])
release = resolver.resolve(sys.argv[3], sys.argv[4])
print(f'[{time.monotonic()}, {time.process_time()}, "{release.bundle_digest}"]')
"""
_HEADER = ("trust", "time", "before the first request", "from then on", "CPU", "requests", "round trips")


def run(bench):
    with bench.registry() as (registry, proxy):
        shop = SharedPrompt.published(bench.new_folder() / "shop", f"{registry.url}/catalog")
        shop.env |= {"CATALOG_STATE_DIR": str(bench.new_folder())}
        shop.release_all("An earlier release.")
        digest = shop.release_all("The present release.")[PRODUCT]

        def row(name, trust):
            starts = [_start(bench, proxy, shop.cwd / trust, digest) for _ in range(bench.runs * _REPEATS)]
            *times, requests, round_trips = map(statistics.median_low, zip(*starts, strict=True))
            return name, *(f"{seconds * 1000:.0f} ms" for seconds in times), requests, round_trips

        rows = [row("a policy file", "policy.yaml"), row("a trust root", "root.yaml")]
        for number in range(1, _VERSIONS):
            shop.update("trust.yaml", labels=shop.read("trust.yaml")["labels"] | {f"trial-{number}": {}})
            shop("policy", "publish", "--key", "keys/security-lead.key")
        shop("export", "root", "-o", "newest-root.yaml")
        rows.append(row(f"a root at the first of {_VERSIONS} versions", "root.yaml"))
        rows.append(row(f"a root at the last of {_VERSIONS} versions", "newest-root.yaml"))
    yield table(f"A resolver's cold start, {DELAY_SECONDS * 1000:g} ms added to each request", _HEADER, rows)


def _start(bench, proxy, trust, digest):
    """Returns the figures of one row. Time counts from the start of Python, and ends with the answer."""
    spawned = time.monotonic()
    command = (sys.executable, "-c", _APPLICATION, f"{proxy.url}/catalog", trust, PRODUCT, CELL)
    answered, cpu, served = json.loads(bench.process(*command, proxy=proxy).output)
    require(served == digest, "the resolver gave the present release")
    # What a rollback would restore is fetched beside the answer, and nobody waits for it.
    proxy.log[:] = [each for each in proxy.log if each.end and each.end < answered]
    first = min(each.start for each in proxy.log)
    return answered - spawned, first - spawned, answered - first, cpu, len(proxy.log), proxy.depth()

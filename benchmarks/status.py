"""`status` beside `verify --all`, for 10 products of 40 cells on a real registry with latency. No fleet is named."""

import json

from benchmarks.harness import CATALOGCTL, DELAY_SECONDS, median, require, table
from benchmarks.workload import CELLS, PRODUCTS, make_catalog, make_keys

_HEADER = ("every draft is", "status", "verify --all", "times as long", "requests", "round trips")


def run(bench):
    keys = make_keys(bench)
    earlier, present = (make_catalog(bench, keys, release=release) for release in (1, 2))
    with bench.registry() as (_, proxy):
        env = {"CATALOG_REGISTRY": f"{proxy.url}/status", **keys.environment}

        def catalogctl(catalog, *words):
            return bench.process(CATALOGCTL, *words, "--json", cwd=catalog, env=env, proxy=proxy)

        def row(title, catalog, kind):
            pairs = [(catalogctl(catalog, "status"), catalogctl(catalog, "verify", "--all")) for _ in range(bench.runs)]
            for status, _ in pairs:
                found = [(each["next"]["kind"], len(each["cells"])) for each in json.loads(status.output)["products"]]
                require(found == [(kind, len(CELLS))] * len(PRODUCTS), f"each product's next action is {kind}")
            status, verify = map(median, zip(*pairs, strict=True))
            ratio = status.seconds / verify.seconds
            return (
                title,
                f"{status.seconds:.2f} s",
                f"{verify.seconds:.2f} s",
                f"{ratio:.2f}",
                f"{status.requests} / {verify.requests}",
                f"{status.round_trips} / {verify.round_trips}",
            )

        for catalog in (earlier, present):
            catalogctl(catalog, "push", "--to", "production", "--all-cells")
        rows = [row("in production", present, "nothing")]
        # A checkout whose commit is older than the release would count as behind it.
        later = make_catalog(bench, keys, release=3)
        rows.append(row("edited", later, "publish"))
        catalogctl(later, "push")
        rows.append(row("pushed, not promoted", later, "promote"))
    title = (
        f"Status of {len(PRODUCTS)} products of {len(CELLS)} cells, {DELAY_SECONDS * 1000:g} ms added to each request"
    )
    yield table(title, _HEADER, rows)

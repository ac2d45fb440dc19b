"""A rollback on a registry that lags, and pushes to one that limits writes. Both are the fake registry."""

import time

import yaml

from benchmarks.harness import CATALOGCTL, median, require, table
from benchmarks.workload import CELLS, PRODUCTS, make_catalog, make_keys
from catalogctl.model.tags import door_tag, round_marker
from tests.support.fake_registry import FakeRegistry, Rate

PRODUCT = next(iter(PRODUCTS))
LAG_SECONDS = 1
WRITES_A_SECOND = 10


def run(bench):
    keys = make_keys(bench)
    rollbacks = zip(*(_rollbacks(bench, keys) for _ in range(bench.runs)), strict=True)
    titles = ("no lag", "the lag is new to the writer", "the writer remembers it", "and a writer has failed before")
    rows = [
        (title, f"{median(runs).seconds:.1f} s", median(runs).requests)
        for title, runs in zip(titles, rollbacks, strict=True)
    ]
    yield table(f"A rollback with {LAG_SECONDS} s of lag", ("case", "time", "requests"), rows)
    rows = [
        ("the first, of 120 prompts", *_push(bench, keys, 120, edited=False)),
        ("one edited line among 40 prompts", *_push(bench, keys, 40, edited=True)),
    ]
    header = ("push", "time", "manifest writes", "refused writes")
    yield table(f"A push at {WRITES_A_SECOND} manifest writes a second, one run each", header, rows)


def _command(bench, keys, registry, catalog):
    env = {"CATALOG_REGISTRY": f"{registry.url}/acme", "CATALOG_STATE_DIR": str(bench.new_folder()), **keys.environment}
    return lambda *words: bench.process(CATALOGCTL, *words, cwd=catalog, env=env, proxy=registry)


def _edit(catalog):
    with (catalog / f"prompts/{PRODUCT}.md").open("a") as prompt:
        prompt.write("Be brief.\n")


def _rollbacks(bench, keys):
    catalog = make_catalog(bench, keys, [PRODUCT])
    with FakeRegistry() as registry:
        command = _command(bench, keys, registry, catalog)
        for _ in range(2):
            _edit(catalog)
            command("push", "--to", "production", *(f"--cell={cell}" for cell in CELLS[:4]))
        runs = []
        # The fake would apply its lag to these blobs too.
        time.sleep(LAG_SECONDS)
        repository = registry.store.repository_at(f"acme/{PRODUCT}")
        for cell, lag in zip(CELLS, (0, LAG_SECONDS, LAG_SECONDS, LAG_SECONDS), strict=False):
            registry.tag_lag = registry.blob_lag = lag
            if cell == CELLS[3]:
                door = door_tag("production", 6)
                repository.put_manifest(round_marker(door), door)
            runs.append(command("rollback", f"{PRODUCT}/{cell}:production"))
        tags = repository.tag_map
        require(tags["production"] == tags.get("production.7"), "each rollback took one round")
    return runs


def _push(bench, keys, prompts, *, edited):
    catalog = make_catalog(bench, keys, [PRODUCT])
    text = (catalog / f"prompts/{PRODUCT}.md").read_text()
    further = [f"further-{number}" for number in range(1, prompts)]
    for name in further:
        (catalog / f"prompts/{name}.md").write_text(f"{text}This is {name}.\n")
    bundle_file = catalog / f"bundles/{PRODUCT}.yaml"
    bundle = yaml.safe_load(bundle_file.read_text())
    bundle["spec"]["prompts"] = further
    bundle_file.write_text(yaml.safe_dump(bundle))
    with FakeRegistry() as registry:
        command = _command(bench, keys, registry, catalog)
        if edited:
            command("push")
            _edit(catalog)
        registry.write_rate = Rate(WRITES_A_SECOND, burst=WRITES_A_SECOND)
        seconds = command("push").seconds
        statuses = [each.status for each in registry.log if each.method == "PUT" and "/manifests/" in each.path]
    return f"{seconds:.1f} s", statuses.count(201), statuses.count(429)

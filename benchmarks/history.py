"""What each command asks of a registry, from a cold start, as its label's history grows."""

import json

from benchmarks.contenders import PRODUCT
from benchmarks.harness import CATALOGCTL, DELAY_SECONDS, require, table
from benchmarks.workload import CELLS, bundle_digests, make_catalog, make_keys
from catalogctl.fetch.policy_file import load_policy
from catalogctl.fetch.reader import Reader
from catalogctl.release.plan_promotion import plan_promotion
from catalogctl.release.promote_request import Assignment
from catalogctl.release.write_context import WriteContext
from catalogctl.release.write_moves import write_moves
from catalogctl.signing.signer import open_signer
from tests.support.fake_registry import FakeRegistry
from tests.support.memory_store import MemoryStore
from tests.support.proxy import Proxy
from tests.support.world import promote_request

LENGTHS = (10, 10_000)
AUDITED_LENGTHS = (200, 2_000, 4_000)
_PREFIX = "history"
# The first move sets every cell. Each later one flips the busy cell between two bundles.
_STILL, _BUSY = CELLS[:2]
_JOBS = {
    "`resolve`": ("resolve", f"{PRODUCT}/{_BUSY}:production"),
    "`verify`, the cell that moved last": ("verify", f"{PRODUCT}/{_BUSY}:production"),
    "`verify`, a cell that only the first move set": ("verify", f"{PRODUCT}/{_STILL}:production"),
    "`verify`, all 40 cells": ("verify", f"{PRODUCT}:production"),
    "`promote`": ("promote", PRODUCT, "--to", "production", "--cell", _STILL),
    "`rollback`": ("rollback", f"{PRODUCT}/{_STILL}:production"),
}


def run(bench):
    keys = make_keys(bench)
    catalogs = [make_catalog(bench, keys, [PRODUCT], release) for release in (1, 2)]
    digests = [bundle_digests(bench, catalog)[PRODUCT] for catalog in catalogs]
    policy, signer = load_policy(catalogs[0] / "trust.yaml"), open_signer(str(keys.private), keys.password)
    # Made in memory, since so many moves on a real registry take too long.
    store, columns, audits = MemoryStore(), {}, []
    with FakeRegistry(store) as registry:
        for catalog in catalogs:
            bench.process(
                CATALOGCTL, "push", "--registry", f"{registry.url}/{_PREFIX}", cwd=catalog, env=keys.environment
            )
    store.repositories[PRODUCT] = store.repository_at(f"{_PREFIX}/{PRODUCT}")
    for moves in range(1, max(*LENGTHS, *AUDITED_LENGTHS) + 1):
        assignment = Assignment(digests[(moves - 1) % 2], tuple(CELLS) if moves == 1 else (_BUSY,))
        context = WriteContext(reader=Reader(store, policy), signer=signer)
        write_moves(context, [plan_promotion(context, promote_request(assignment, product=PRODUCT))])
        store.requests.clear()
        if moves in LENGTHS:
            columns[f"{moves:,} moves"] = list(_costs(bench, keys, catalogs[1], _copy(store), moves))
        if moves in AUDITED_LENGTHS:
            audits.append(_audit(bench, catalogs[1], _copy(store), moves))
    yield table(
        "A long history: requests, round trips, time", ("command", *columns), zip(_JOBS, *columns.values(), strict=True)
    )
    header = ("moves", "requests", "round trips", "requests for each round trip", "time", "CPU", "time for each move")
    yield table("`verify --history`", header, audits)


def _copy(store):
    copy = MemoryStore()
    old = store.repository(PRODUCT)
    new = copy.repository_at(f"{_PREFIX}/{PRODUCT}")
    new.blobs, new.manifests, new.tag_map = dict(old.blobs), dict(old.manifests), dict(old.tag_map)
    return copy


def _audit(bench, catalog, store, moves):
    with FakeRegistry(store) as registry, Proxy(registry.url, delay=DELAY_SECONDS) as proxy:
        words = ("verify", f"{PRODUCT}:production", "--history", "--registry", f"{proxy.url}/{_PREFIX}")
        cost = bench.process(CATALOGCTL, *words, cwd=catalog, proxy=proxy)
    require(f"all {moves} records" in cost.output, f"all {moves:,} records were verified: {cost.output[-500:]}")
    counts = (moves, cost.requests, cost.round_trips, round(cost.requests / cost.round_trips))
    times = (f"{cost.seconds:.2f} s", f"{cost.cpu_seconds:.2f} s", f"{cost.seconds / moves * 1000:.1f} ms")
    return *(f"{count:,}" for count in counts), *times


def _costs(bench, keys, catalog, store, moves):
    with FakeRegistry(store) as registry, Proxy(registry.url, delay=DELAY_SECONDS) as proxy:
        env = {"CATALOG_REGISTRY": f"{proxy.url}/{_PREFIX}", **keys.environment}
        for words in _JOBS.values():
            cost = bench.process(CATALOGCTL, *words, "--json", cwd=catalog, env=env, proxy=proxy)
            said = json.loads(cost.output)
            moves += "moves" in said
            seen = {item["seq"] for item in said.get("moves") or said.get("results") or ()}
            require(said["ok"] and seen <= {moves}, f"{words[0]} was at record {moves}")
            yield f"{cost.requests}, {cost.round_trips}, {cost.seconds:.2f} s"

"""What a cold `verify` of one cell costs as its label's history grows."""

import json
from contextlib import closing

from benchmarks.contenders import PRODUCT
from benchmarks.harness import CATALOGCTL, median, require, table
from benchmarks.workload import CELLS, bundle_digests, make_catalog, make_keys
from catalogctl.oci.open import open_store
from catalogctl.publish.commit import carry_out
from catalogctl.publish.move import Mover
from catalogctl.publish.promote import Promotion, Wish, plan_promotion
from catalogctl.reader.policy_file import load_policy
from catalogctl.reader.reader import Reader
from catalogctl.signing.signer import open_signer

LENGTHS = (10, 1_000)


def run(bench):
    keys = make_keys(bench)
    catalogs = [make_catalog(bench, keys, [PRODUCT], release) for release in (1, 2)]
    first, second = (bundle_digests(bench, catalog)[PRODUCT] for catalog in catalogs)
    policy, signer = load_policy(catalogs[0] / "trust.yaml"), open_signer(str(keys.private), keys.password)
    # The first move sets every cell. Each later one flips the same cell between the two bundles.
    still, busy = CELLS[:2]
    rows = []
    with bench.registry() as (registry, proxy), closing(open_store(f"{registry.url}/history")) as store:
        for catalog in catalogs:
            bench.process(CATALOGCTL, "push", "--registry", store.location, cwd=catalog, env=keys.environment)

        def verify(cell, digest, moves):
            words = ("verify", f"{PRODUCT}/{cell}:production", "--registry", proxy.in_front_of(store.location))
            run = bench.process(CATALOGCTL, *words, "--json", cwd=catalogs[0], proxy=proxy)
            [result] = json.loads(run.output)["results"]
            require((result["ok"], result["bundle_digest"], result["seq"]) == (True, digest, moves), f"{cell} verified")
            return run

        for moves in range(1, max(LENGTHS) + 1):
            wish = Wish(first if moves % 2 else second, tuple(CELLS) if moves == 1 else (busy,))
            mover = Mover(Reader(store, policy), signer)
            carry_out(mover, [plan_promotion(mover, Promotion(PRODUCT, "production", (wish,)))])
            if moves in LENGTHS:
                for set_by, cell, digest in (("the last", busy, wish.digest), ("the first", still, first)):
                    cost = median([verify(cell, digest, moves) for _ in range(bench.runs)])
                    rows.append((f"{moves:,}", set_by, f"{cost.seconds:.2f} s", cost.requests, cost.round_trips))
    yield table("A cold verify of one cell", ("moves", "the cell's move", "time", "requests", "round trips"), rows)

"""The time that a rollback in the source takes to reach a worker on a mirror, with a docker-registry for each."""

import random
import statistics
import time

from benchmarks.harness import CATALOGCTL, table
from tests.support.mirrors import CopyWatch
from tests.support.products import Products
from tests.support.proxy import Proxy
from tests.support.registry import RealRegistry
from tests.support.tools import install
from tests.support.worker import Worker, wait_until

PRODUCT_COUNTS = (1, 40)
# These are the watch's interval and the worker's TTL. Short ones leave the copy itself nowhere to hide.
INTERVALS = ((1, 1), (5, 10))
IDLE_POLLS = 8


def run(bench):
    rows, idle = [], []
    for count in PRODUCT_COUNTS:
        program = install("docker-registry")
        with RealRegistry(bench.new_folder(), program) as source, RealRegistry(bench.new_folder(), program) as mirror:
            names = [f"product-{number}" for number in range(count)]
            shop = Products.with_names(bench.new_folder() / "shop", names, registry=f"{source.url}/catalog")
            shop.env |= {"CATALOG_STATE_DIR": str(bench.new_folder())}
            shop.release_all()
            shop("copy", "--to", f"{mirror.url}/catalog")
            rows += [_rollbacks(bench, shop, names, f"{mirror.url}/catalog", *each) for each in INTERVALS]
            idle.append((count, *_idle_requests(shop, source, mirror, names)))
    header = (
        "products",
        "interval, TTL",
        "the worker has it",
        "slowest run",
        "slowest to the mirror",
        "the command",
    )
    yield table("A rollback to a worker on a mirror", header, rows)
    yield table("Requests of an idle poll of `copy --watch`", ("products", "to the source", "to the mirror"), idle)


def _rollbacks(bench, shop, names, mirror, interval, ttl):
    name, chance, runs = names[-1], random.Random(interval), []
    ref = f"{name}/us-east:production"
    good = shop.serves(ref)
    env = {"CATALOG_REGISTRY": mirror, "CATALOG_STATE_DIR": bench.new_folder()}
    with (
        CopyWatch(shop, mirror, interval=interval) as watch,
        Worker(shop, "--ttl", ttl, "--preload", f"{name}/us-east", env=env) as worker,
    ):

        def serves(digest):
            return worker.get("/v1/status").json["cells"][0]["bundle_digest"] == digest

        for number in range(bench.runs):
            shop.edit_prompt(f"A bad release, {interval} {number}.")
            bad = shop.json("push", name, "--key", "keys/ci.key")["bundles"][0]["digest"]
            shop("promote", name, "--to", "production")
            watch.wait(lambda bad=bad: serves(bad))
            # The rollback must come at any point of both polls.
            time.sleep(chance.uniform(0, max(interval, ttl)))
            copies = watch.log.count(f"of {name}:production")
            command = bench.process(CATALOGCTL, "rollback", ref, cwd=shop.cwd, env=shop.env).seconds
            written = time.monotonic()
            wait_until(lambda copies=copies: watch.log.count(f"of {name}:production") > copies)
            copied = time.monotonic() - written
            wait_until(lambda: serves(good), seconds=60)
            runs.append((time.monotonic() - written, copied, command))
    arrived, copied, command = zip(*runs, strict=True)
    seconds = (statistics.median(arrived), max(arrived), max(copied), statistics.median(command))
    return (len(names), f"{interval} s, {ttl} s", *(f"{each:.2f} s" for each in seconds))


def _idle_requests(shop, source, mirror, names):
    """Returns the requests of one poll to each side, counted once the first survey is over."""
    with Proxy(source.url) as far, Proxy(mirror.url) as near:
        options = ("--registry", f"{far.url}/catalog")
        with CopyWatch(shop, f"{near.url}/catalog", *options, interval=2) as watch:

            def is_surveyed():
                listings = [each for each in far.log if "/tags/list" in each.path]
                busy = listings + [each for each in far.log + near.log if "/manifests/sha256-" in each.path]
                return len(listings) >= len(names) and time.monotonic() - max(each.start for each in busy) > 4

            watch.wait(is_surveyed, seconds=300)
            far.reset()
            near.reset()
            time.sleep(IDLE_POLLS * 2)
            return [f"{len(proxy.log) / IDLE_POLLS:.1f}" for proxy in (far, near)]

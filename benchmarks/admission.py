"""The admission handler, from the request's bytes to the answer's, with no network or TLS."""

import asyncio
import json
import logging
import statistics
import time

from benchmarks.harness import require, table
from catalogctl.cluster.admission import LABELLED_PATH, PATH
from catalogctl.cluster.admission.decision import Webhook
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.cluster.namespace_labels import Placement
from catalogctl.server.controller import webhook_app
from tests.support.admission import CANARY, CURRENT, GATEWAY, PREVIOUS, RULES, UNSIGNED, all_digests, pod
from tests.support.world import World

CELLS = [f"cell-{number}" for number in range(40)]
PODS = 1000


def run(bench):
    webhook = _webhook(bench.new_folder() / "trust.json")
    # Denials are logged, as in the controller.
    handler = logging.FileHandler(bench.new_folder() / "log")
    logging.getLogger("catalogctl").addHandler(handler)
    rows = []
    try:
        for name, items, update, variable, allowed in (
            ("create, admitted", (CURRENT, CANARY, PREVIOUS), False, "VLLM_LOGGING_LEVEL", True),
            ("update of the image, admitted", (CURRENT, CANARY), True, "VLLM_LOGGING_LEVEL", True),
            ("create, refused for its image", (UNSIGNED,), False, "VLLM_LOGGING_LEVEL", False),
            ("create, refused for a variable", (CURRENT,), False, "SYSTEM_PROMPT", False),
        ):
            bodies = [_review(number, items[number % len(items)], update, variable) for number in range(PODS)]
            rows.append(_row(name, webhook, LABELLED_PATH, bodies * bench.runs, allowed))
        bodies = [_unrelated_review(number) for number in range(PODS)]
        rows.append(_row("create, in a namespace of no product", webhook, PATH, bodies * bench.runs, True))
    finally:
        logging.getLogger("catalogctl").removeHandler(handler)
        handler.close()
    title = f"Admission in the handler: {len(CELLS)} cells, {PODS:,} engine pods"
    yield table(title, ("request", "size", "p50 (ms)", "p99 (ms)"), rows)


def _row(name, webhook, path, bodies, allowed):
    cuts = statistics.quantiles(asyncio.run(_timed(webhook, path, bodies, allowed)), n=100)
    return name, f"{len(bodies[0]) / 1000:.0f} kB", f"{cuts[49] * 1e3:.2f}", f"{cuts[98] * 1e3:.2f}"


def _webhook(trust):
    world = World()
    world.release(PREVIOUS, CURRENT, scopes=CELLS)
    world.release(CANARY, ref="shop/us:canary", scopes=CELLS, percent=5)
    trust.write_text(json.dumps(world.document))
    places = {cell: Placement("shop", cell, "production") for cell in CELLS}
    labels = LabelCache(world.store, trust, None)
    labels.refresh(places.values())
    return webhook_app(Webhook(labels, places.get, lambda namespace: RULES))


def _review(number, item, update, variable):
    cell = CELLS[number % len(CELLS)]

    def filled(of):
        place = Placement("shop", cell, "production")
        made = pod(of, all_digests(of), beside=GATEWAY, name=f"engine-{number}", place=place)
        engine, _, sidecar = made["spec"]["containers"]
        engine["env"].append({"name": variable, "value": "INFO"})
        sidecar["env"] = [{"name": f"SETTING_{index}", "value": "x" * 60} for index in range(100)]
        return made

    request = {"uid": str(number), "kind": {"kind": "Pod"}, "namespace": cell}
    request |= {"operation": "UPDATE" if update else "CREATE", "object": filled(item)}
    return json.dumps({"request": request | {"oldObject": filled(PREVIOUS) if update else None}}).encode()


def _unrelated_review(number):
    env = [{"name": f"SETTING_{index}", "value": "x" * 60} for index in range(100)]
    made = {
        "metadata": {"name": f"app-{number}"},
        "spec": {"containers": [{"name": "app", "image": "app", "env": env}]},
    }
    request = {"uid": str(number), "kind": {"kind": "Pod"}, "namespace": "other", "operation": "CREATE", "object": made}
    return json.dumps({"request": request}).encode()


async def _timed(webhook, path, bodies, allowed):
    scope, waiting, sent, seconds = {"type": "http", "method": "POST", "path": path}, iter(bodies), [], []

    async def receive():
        return {"type": "http.request", "body": next(waiting)}

    async def send(message):
        sent.append(message)

    for _ in bodies:
        start = time.perf_counter()
        await webhook(dict(scope), receive, send)
        seconds.append(time.perf_counter() - start)
        require(json.loads(sent[-1]["body"])["response"]["allowed"] is allowed, f"allowed is {allowed}")
        sent.clear()
        # As between requests in a server, so that the loop drops its cancelled timers.
        await asyncio.sleep(0)
    return seconds

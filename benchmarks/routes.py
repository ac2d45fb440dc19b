"""Each route of `serve` and of its gateway, one call at a time, for a small worker and a large one."""

import json
import time

import psutil
import urllib3

from benchmarks.growth import FIRST, Job, toolset_of
from benchmarks.harness import require, table
from benchmarks.runtime import isolated
from catalogctl.request.wire.apis import PATHS
from catalogctl.server.api.routes import ROUTES
from tests.support.cli import Cli
from tests.support.loopback_model import LoopbackModel, Text
from tests.support.worker import Worker

# Each has the products, the tools of the three that are called, and the turns of a conversation.
SIZES = ((3, 12, 1), (100, 120, 401))
SECONDS = 1
_VARIABLES = {"locale": "de", "plan": "pro"}
_PROVIDERS = {"chat": "openai", "responses": "openai-responses", "messages": "anthropic"}
_CONTEXT = {"Catalog-Variables": json.dumps(_VARIABLES), "Catalog-Role": "agent"}
_REPLY = Text("word " * 80, piece_size=4)


def run(bench):
    with isolated(bench):
        small, large = (dict(_costs(bench, *size)) for size in SIZES)
    rows = [
        (f"`{name}`", *(f"{one:,.2f} / {other:,.2f}" for one, other in zip(small[name], large[name], strict=True)))
        for name in small
    ]
    title = " / ".join(f"{count} products, {tools} tools, a conversation of {turns}" for count, tools, turns in SIZES)
    yield table(f"Each route: {title}", ("route", "ms", "ms of CPU", "kB in the answer"), rows)


def _costs(bench, products, tools, turns):
    job = _catalog(bench, products, tools)
    preload = [f"--preload={name}/cell-0" for name in job.products]
    with LoopbackModel() as model:
        model.answer_with(lambda request: _REPLY)
        upstreams = [f"--upstream={provider}={model.url}" for provider in _PROVIDERS.values()]
        with Worker(Cli(job.root), "--ttl=3600", *preload, *upstreams) as worker, urllib3.PoolManager() as pool:
            calls = list(_calls(job, turns))
            timed = {path.partition("?")[0] for _, _, path, _ in calls}
            require(timed >= {route.path for route in ROUTES}, "every route of the API is timed")
            for name, *call in calls:
                yield name, _time(pool, worker, *call)
                model.reset()


def _catalog(bench, products, tools):
    """The first three products have a model, one for each API."""
    job = Job(bench, products, cells=1)
    toolset = toolset_of(job, tools)["tools"]
    for product, provider in zip(job.products, _PROVIDERS.values(), strict=False):
        spec = {"prompt": product, "toolset": product, "servingConfig": product, "model": product}
        job.write(f"models/{product}.yaml", json.dumps({"provider": provider, "name": "loopback"}))
        job.write(f"serving/{product}.yaml", json.dumps({"spec": {"sampling": {"maxTokens": 500}}}))
        job.write(f"tools/{product}.json", json.dumps({"tools": toolset}))
        job.write(f"bundles/{product}.yaml", json.dumps({"spec": spec}))
    job(None, "push --to production --all-cells")
    return job


def _calls(job, turns):
    """Yields each call's name, method, path and body."""
    conversation = [
        {"role": ("user", "assistant")[number % 2], "content": f"Turn {number}. " + "Where is my order? " * 20}
        for number in range(turns)
    ]
    scope = {"product": FIRST, "cell": "cell-0"}
    for method, path, body in (
        ("GET", f"/v1/resolve?product={FIRST}&cell=cell-0", None),
        ("POST", "/v1/request", scope | {"conversation": conversation, "variables": _VARIABLES}),
        ("POST", "/v1/authorize", scope | {"tool": "get_order_0", "arguments": {"order_id": "AB-123456"}}),
        ("POST", "/v1/score", scope | {"request_id": "request-1", "score": 0.5}),
        ("POST", "/v1/reload", None),
        # A nudge for a record that is new waits for its turn, which comes once a second.
        ("POST", f"/v1/nudge?product={FIRST}&label=production&seq=1", None),
        *(("GET", path, None) for path in ("/v1/status", "/metrics", "/healthz", "/readyz", "/openapi.json")),
        ("GET", "/v1/models", None),
    ):
        yield f"{method} {path.partition('?')[0]}", method, path, body
    for product, (api, path) in zip(job.products, PATHS.items(), strict=False):
        body = {"model": product, "input" if api == "responses" else "messages": conversation}
        body |= {"max_tokens": 500} if api == "messages" else {}
        yield f"POST /v1{path}", "POST", f"/v1{path}", body
        yield f"POST /v1{path}, streamed", "POST", f"/v1{path}", body | {"stream": True}


def _time(pool, worker, method, path, body):
    """Returns the mean time and CPU time of a call, and the size of its answer. The first call is not counted."""
    data, process = json.dumps(body) if body else None, psutil.Process(worker.process.pid)

    def call():
        headers = _CONTEXT | {"Content-Type": "application/json"}
        answer = pool.request(method, worker.url + path, body=data, headers=headers, retries=False)
        require(answer.status == 200, f"{path} answered, not {answer.status}: {answer.data[:500]}")
        return len(answer.data)

    size = call()
    count, cpu, start = 0, sum(process.cpu_times()[:2]), time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        call()
        count += 1
    seconds, cpu = time.perf_counter() - start, sum(process.cpu_times()[:2]) - cpu
    return seconds / count * 1000, cpu / count * 1000, size / 1000

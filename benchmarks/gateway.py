"""What a model call costs through the gateway, beside LiteLLM's proxy. Each has one worker and the same model.

CATALOG_BENCH_REQUESTS sets the requests in each run. CATALOG_BENCH_LITELLM names a virtual environment that has
LiteLLM; without it, one is made under build/.
"""

import asyncio
import json
import os
import secrets
import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import urllib3
import uvloop

from benchmarks.gateway_model import (
    ANSWER,
    CHUNKS,
    PATH,
    client,
    gateway,
    megabytes,
    question,
    running_model,
    size,
    text_of,
)
from benchmarks.harness import require, table
from benchmarks.runtime import CELL, VARIABLES, isolated, open_resolver
from tests.support.cli import ROOT
from tests.support.shop import PRODUCT, Shop

LITELLM = "litellm[proxy]==1.108.22"
# Both proxies check this on every request.
TOKEN = f"sk-{secrets.token_hex(32)}"
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"}
MODEL_KEY = secrets.token_hex(24)
CONNECTIONS = 16
# Each has its name, the order for the model, and whether it is streamed. Chunks that are written with no pause
# often arrive several at a time, which is cheaper for any proxy than a real model's pace.
CALLS = (
    ("a whole reply", "answer 0", False),
    (f"{CHUNKS} chunks, written one by one", "answer 0", True),
    (f"{CHUNKS} chunks, 2 ms apart", "answer 0.002", True),
)


class Route(NamedTuple):
    """One way to the model. `rest` is what the caller must send there for the model to get the release's request."""

    url: str
    pid: int | None
    rest: dict

    def body(self, order, is_streamed):
        asked = question(order, stream=is_streamed)
        messages = [*self.rest.get("messages", ()), *asked["messages"]]
        return json.dumps({**self.rest, **asked, "messages": messages}).encode()

    def cpu_seconds(self):
        process = psutil.Process(self.pid)
        return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


def run(bench):
    requests, environment = size("REQUESTS", 1000), litellm_environment()
    with isolated(bench):
        shop = Shop.make(bench.new_folder() / "shop")
        shop.release()
        with open_resolver(bench, shop) as resolver:
            released = resolver.resolve(PRODUCT, CELL).request("openai", variables=VARIABLES)
        with (
            running_model() as model_url,
            gateway(shop, model_url, CATALOG_SERVE_TOKEN=TOKEN, VLLM_API_KEY=MODEL_KEY) as worker,
            litellm_proxy(bench, environment, model_url) as (peer_url, peer_pid),
        ):
            own, peer = Route(worker.url, worker.process.pid, {}), Route(peer_url, peer_pid, released)
            rows = uvloop.run(compare(bench, requests, Route(model_url, None, released), own, peer))
    header = ("", "catalogctl", f"LiteLLM {litellm_version(environment)}", "times less")
    yield table("The gateway beside LiteLLM's proxy", header, rows)


async def compare(bench, requests, direct, own, peer):
    rows = []
    async with client() as session:
        for name, order, is_streamed in CALLS:
            costs = {own.url: [], peer.url: []}
            # LiteLLM gets fewer requests, which take it longer all the same.
            for route, count in [(own, requests), (peer, requests // 5)] * bench.runs:
                costs[route.url].append(await cpu_milliseconds(session, route, order, is_streamed, count))
            ours, theirs = (statistics.median(costs[route.url]) for route in (own, peer))
            figures = f"{ours:.2f} ms", f"{theirs:.1f} ms", f"{theirs / ours:.1f}"
            rows.append((f"CPU for {name}", *figures))
        bare, *through = await median_milliseconds(session, (direct, own, peer), requests)
    ours, theirs = (each - bare for each in through)
    name = f"Added to a whole reply's {bare:.2f} ms, at the median"
    rows.append((name, f"{ours:.2f} ms", f"{theirs:.1f} ms", f"{theirs / ours:.1f}"))
    ours, theirs = megabytes(own.pid), megabytes(peer.pid)
    return [*rows, ("Memory afterwards", f"{ours:.0f} MB", f"{theirs:.0f} MB", f"{theirs / ours:.1f}")]


async def ask(session, route, body):
    async with session.post(route.url + PATH, data=body, headers=HEADERS) as response:
        answer = await response.read()
    require(response.status == 200, f"{route.url} answered 200, not {response.status}: {answer[:300]}")
    return answer


async def cpu_milliseconds(session, route, order, is_streamed, count):
    body, each = route.body(order, is_streamed), max(count // CONNECTIONS, 1)

    async def caller(requests):
        for _ in range(requests):
            answer = await ask(session, route, body)
        return answer

    await asyncio.gather(*(caller(1) for _ in range(CONNECTIONS)))
    before = route.cpu_seconds()
    answers = await asyncio.gather(*(caller(each) for _ in range(CONNECTIONS)))
    spent = route.cpu_seconds() - before
    require(all(text_of(answer, is_streamed) == ANSWER for answer in answers), "the model's answer came through")
    return spent / (each * CONNECTIONS) * 1000


async def median_milliseconds(session, routes, count):
    """Times one request at a time. The routes take turns in batches, so that a busy moment falls on all of them."""
    times = [[] for _ in routes]
    for _ in range(max(count // 50, 1)):
        for route, seconds in zip(routes, times, strict=True):
            body = route.body("answer 0", False)
            for _ in range(50):
                start = time.perf_counter()
                await ask(session, route, body)
                seconds.append(time.perf_counter() - start)
            # LiteLLM goes on working for a request after it has answered.
            await asyncio.sleep(0.05)
    return [statistics.median(seconds) * 1000 for seconds in times]


def litellm_environment():
    if given := os.environ.get("CATALOG_BENCH_LITELLM"):
        require(Path(given, "bin", "litellm").exists(), "CATALOG_BENCH_LITELLM names an environment with bin/litellm")
        return Path(given).absolute()
    folder = ROOT / "build" / "litellm"
    if not (folder / "bin" / "litellm").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", LITELLM], check=True)
    return folder


def litellm_version(environment):
    return next(environment.glob("lib/*/site-packages/litellm-*.dist-info")).name[len("litellm-") : -len(".dist-info")]


@contextmanager
def litellm_proxy(bench, environment, model_url):
    """Gives its URL and process id. It has no database or callback, and fetches nothing."""
    folder = bench.new_folder()
    model = {"model": f"openai/{PRODUCT}", "api_base": f"{model_url}/v1", "api_key": MODEL_KEY}
    config = {
        "model_list": [{"model_name": PRODUCT, "litellm_params": model}],
        "litellm_settings": {"telemetry": False},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [environment / "bin" / "litellm", "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--num_workers", "1", "--telemetry", "False"]
    fetched = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    local = {f"LITELLM_LOCAL_{name}": "True" for name in fetched}
    env = {**os.environ, **local, "HF_HUB_OFFLINE": "1", "LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    env["LITELLM_MASTER_KEY"] = TOKEN
    url, log = f"http://127.0.0.1:{port}", folder / "log"
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=out) as process:
        try:
            deadline = time.monotonic() + 300
            while not is_alive(url):
                is_starting = process.poll() is None and time.monotonic() < deadline
                require(is_starting, f"LiteLLM started: {log.read_text()[-2000:]}")
                time.sleep(0.5)
            yield url, process.pid
        finally:
            process.terminate()


def is_alive(url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", f"{url}/health/liveliness", retries=False, timeout=5).status == 200
    return False

"""The requests a second that `serve` answers, beside an ASGI app that does nothing, on the same server."""

import json
import selectors
import socket
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import httptools
import psutil
import urllib3

from benchmarks.harness import require, table
from benchmarks.runtime import CELL, CONVERSATION, REFUND, VARIABLES, isolated, shop_with_canary
from tests.support.shop import PRODUCT
from tests.support.worker import Worker

CONNECTIONS = 16
SECONDS = 1
BARE_APP = """
from catalogctl.util.address import Address
from catalogctl.server.listener import Listener

async def app(scope, receive, send):
    while scope["method"] == "POST" and (await receive()).get("more_body"):
        pass
    headers = [(b"content-type", b"application/json"), (b"content-length", b"2")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"{}"})

listener = Listener(app, Address("127.0.0.1", 0))
listener.run_until_signal(lambda: print(listener.url.rpartition(":")[2], flush=True))
"""


class Server(NamedTuple):
    port: int
    process: psutil.Process

    def ask(self, method, path, body=None):
        return urllib3.request(method, f"http://127.0.0.1:{self.port}{path}", json=body, retries=False, timeout=10)

    def cpu_seconds(self):
        times = self.process.cpu_times()
        return times.user + times.system


class Rate(NamedTuple):
    by_clock: float
    by_cpu: float


def run(bench):
    with isolated(bench):
        shop, digest = shop_with_canary(bench)
        with Worker(shop, "--preload", f"{PRODUCT}/{CELL}") as worker, bare_app() as peer:
            serve = Server(worker.port, psutil.Process(worker.process.pid))
            rows = [compare(bench, serve, peer, *call) for call in calls(digest)]
    header = ("call", "requests a second", "share", "requests a second of CPU", "share")
    yield table("`serve` / a bare app", header, rows)


def calls(digest):
    """Each with a piece of text that a right answer holds."""
    yield "GET", f"/v1/resolve?product={PRODUCT}&cell={CELL}&tenant=acme&sticky=conversation-1", None, digest
    asked = {"bundle_digest": digest, "provider": "openai", "conversation": CONVERSATION, "variables": VARIABLES}
    yield "POST", "/v1/request", asked, "Answer in de."
    call = {"bundle_digest": digest, "tool": "refund_order", "arguments": REFUND, "role": "agent"}
    yield "POST", "/v1/authorize", call, '"allow"'


def compare(bench, serve, peer, method, path, body, expected):
    answer = serve.ask(method, path, body).data.decode()
    require(expected in answer, f"{path} answered with {expected}, not {answer[:300]}")
    rates = {serve: [], peer: []}
    for number in range(bench.runs):
        for server in (peer, serve) if number % 2 else (serve, peer):
            rates[server].append(load(server, on_the_wire(server, method, path, body)))
    row = [f"`{method} {path.partition('?')[0]}`"]
    for measure in Rate._fields:
        own, bare = (statistics.median(getattr(rate, measure) for rate in rates[side]) for side in (serve, peer))
        row += [f"{own:,.0f} / {bare:,.0f}", f"{own / bare:.2f}"]
    return row


@contextmanager
def bare_app():
    with subprocess.Popen([sys.executable, "-c", BARE_APP], stdout=subprocess.PIPE) as process:
        try:
            require(port := process.stdout.readline(), "the bare app started")
            server = Server(int(port), psutil.Process(process.pid))
            require(server.ask("GET", "/").status == 200, "the bare app answered")
            yield server
        finally:
            process.terminate()


def on_the_wire(server, method, path, body):
    data = json.dumps(body).encode() if body else b""
    lines = [f"{method} {path} HTTP/1.1", f"Host: 127.0.0.1:{server.port}"]
    lines += ["Content-Type: application/json", f"Content-Length: {len(data)}"] if data else []
    return "\r\n".join([*lines, "", ""]).encode() + data


class Connection:
    """Has one request in flight. It costs less than either server, which a general HTTP client would not."""

    def __init__(self, link):
        self.link = link
        self.answered = False
        self._parser = httptools.HttpResponseParser(self)

    def read(self):
        self.answered = False
        data = self.link.recv(65536)
        require(data, "the server kept its connections open")
        self._parser.feed_data(data)
        require(not self.answered or self._parser.get_status_code() == 200, "every answer had status 200")
        return self.answered

    def on_message_complete(self):
        self.answered = True


def load(server, request):
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        links = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port))) for _ in range(CONNECTIONS)]
        count, cpu, start = 0, server.cpu_seconds(), time.perf_counter()
        for link in links:
            selector.register(link, selectors.EVENT_READ, Connection(link))
            link.sendall(request)
        while selector.get_map():
            ready = selector.select(10)
            require(ready, "the server answered within 10 s")
            going_on = time.perf_counter() - start < SECONDS
            for key, _ in ready:
                if key.data.read():
                    count += 1
                    if going_on:
                        key.fileobj.sendall(request)
                    else:
                        selector.unregister(key.fileobj)
        return Rate(count / (time.perf_counter() - start), count / (server.cpu_seconds() - cpu))

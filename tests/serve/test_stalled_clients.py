"""Clients that begin a request and never finish it, against servers that these tests start on loopback."""

import http.client
import resource
import select
import socket
import ssl
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil
import pytest
from starlette.responses import PlainTextResponse

from catalogctl.model.limits import MIB
from catalogctl.server.controller import Certificate
from catalogctl.server.guards import MAX_BODY_BYTES, MAX_BUFFERED_BYTES, READ_SECONDS
from catalogctl.server.listener import Listener
from catalogctl.util.address import Address
from tests.support.admission import certificate_files
from tests.support.shop import PRODUCT, PRODUCTION
from tests.support.worker import Worker, wait_until

SCOPE = {"product": PRODUCT, "cell": "us-east"}
LOOK_UP = {"tool": "get_order", "arguments": {"order_id": "1"}, "role": "agent", **SCOPE}
UNFINISHED_HEADERS = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
WHOLE_REQUEST = UNFINISHED_HEADERS + b"\r\n"


def post_headers(length, path="/v1/authorize"):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


@contextmanager
def open_files_limit(count):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.fixture
def connect():
    """Opens a connection, sends some bytes, and leaves it open until the test ends."""
    with open_files_limit(4096), ExitStack() as stack:

        def connect(port, data=b""):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))
            with suppress(ConnectionError):
                client.sendall(data)
            return client

        yield connect


def read_until_closed(client):
    received = b""
    with suppress(ConnectionError):
        while data := client.recv(65536):
            received += data
    return received


@pytest.mark.parametrize("sent", [UNFINISHED_HEADERS, WHOLE_REQUEST], ids=["unfinished", "idle"])
def test_more_sockets_than_files_do_not_stop_a_rollback(shop, connect, sent):
    first, second = shop.release(), shop.release("Be kind.")
    with ExitStack() as stack:
        with open_files_limit(1024):
            worker = stack.enter_context(Worker(shop, "--ttl", "0.2", token="made-up"))
        assert worker.get("/v1/resolve", **SCOPE).json["bundle_digest"] == second
        for _ in range(1040):
            connect(worker.port, sent)
        shop("rollback", PRODUCTION)
        wait_until(lambda: worker.get("/v1/resolve", **SCOPE).json["bundle_digest"] == first, READ_SECONDS / 2)
        assert psutil.Process(worker.process.pid).num_fds() < 600


def test_unfinished_bodies_take_bounded_memory_and_lock_no_small_request_out(shop, connect):
    shop.release()
    with Worker(shop) as worker:
        process = psutil.Process(worker.process.pid)
        before = process.memory_info().rss
        unfinished = post_headers(MAX_BODY_BYTES) + b" " * (MAX_BODY_BYTES - 1)
        clients = [connect(worker.port, unfinished) for _ in range(100)]
        assert worker.post("/v1/authorize", **LOOK_UP).json["outcome"] == "allow"
        assert process.memory_info().rss - before < 2 * MAX_BUFFERED_BYTES
        # A body that was refused, or ran out of time, may have made room for the last one. More then fill that room.
        for _ in range(MAX_BUFFERED_BYTES // MAX_BODY_BYTES + 1):
            if select.select([clients[-1]], [], [], 0.25)[0]:
                break
            clients.append(connect(worker.port, unfinished))
        assert clients[-1].recv(65536).startswith(b"HTTP/1.1 503 ")
        for client in clients:
            client.close()
        large = LOOK_UP | {"arguments": {"order_id": "1" * 3 * MIB}}
        wait_until(lambda: worker.post("/v1/authorize", **large).status == 200)
        assert "Traceback" not in worker.log


@pytest.mark.slow
def test_a_slow_request_ends_at_the_deadline_and_an_idle_connection_stays(worker, connect):
    started = time.monotonic()
    idle, reused = connect(worker.port, WHOLE_REQUEST), connect(worker.port, WHOLE_REQUEST)
    wait_until(lambda: idle.recv(65536).endswith(b"}"))
    wait_until(lambda: reused.recv(65536).endswith(b"}"))
    reused.sendall(UNFINISHED_HEADERS)
    silent, dripping = connect(worker.port), connect(worker.port, UNFINISHED_HEADERS)
    no_body, half_body = connect(worker.port, post_headers(10)), connect(worker.port, post_headers(10) + b"{")
    refused = connect(worker.port, post_headers(1000, "/nowhere"))
    with pytest.raises(ConnectionError):
        while time.monotonic() - started < 2 * READ_SECONDS:
            dripping.sendall(b"X-Slow: 1\r\n")
            refused.sendall(b" ")
            time.sleep(0.2)
    assert time.monotonic() - started > READ_SECONDS
    assert [read_until_closed(client) for client in (silent, dripping, reused, no_body)] == [b""] * 4
    assert read_until_closed(refused).startswith(b"HTTP/1.1 404 ")
    assert half_body.recv(65536).startswith(b"HTTP/1.1 400 ")
    assert time.monotonic() - started < 1.5 * READ_SECONDS
    idle.sendall(WHOLE_REQUEST)
    assert idle.recv(65536).startswith(b"HTTP/1.1 200 ")


def test_a_few_pipelined_requests_are_answered_and_thousands_are_not_queued(worker, connect):
    last = UNFINISHED_HEADERS + b"Connection: close\r\n\r\n"
    assert read_until_closed(connect(worker.port, WHOLE_REQUEST * 9 + last)).count(b"200 OK") == 10
    assert read_until_closed(connect(worker.port, WHOLE_REQUEST * 1000 + last)).count(b"200 OK") < 1000


def test_unfinished_tls_handshakes_are_limited_too(tmp_path, connect):
    chain, key = certificate_files(tmp_path)
    tls = Certificate(chain, key).context
    with Listener(PlainTextResponse("ok"), Address("127.0.0.1", 0), tls=tls, share_of_files=8 / 4096) as listener:
        thread = threading.Thread(target=listener.run)
        thread.start()
        try:
            port, started = int(listener.url.rpartition(":")[2]), time.monotonic()
            stalled = [connect(port) for _ in range(40)]
            trusting = ssl.create_default_context(cafile=chain)
            with closing(http.client.HTTPSConnection("127.0.0.1", port, context=trusting, timeout=30)) as client:
                client.request("GET", "/")
                assert client.getresponse().read() == b"ok"
            assert [read_until_closed(client) for client in stalled[:32]] == [b""] * 32
            assert time.monotonic() - started < READ_SECONDS
        finally:
            listener.should_exit = True
            thread.join()

"""Callers that are slow or that leave, and a gateway that stops while streams are open."""

import asyncio
import json
import socket
import threading
import time
from contextlib import ExitStack, suppress

import openai
import psutil
import pytest

from catalogctl import Resolver
from catalogctl.model.limits import MIB
from catalogctl.server import listener
from catalogctl.server.asgi_app import RegistryReads
from catalogctl.server.gateway.options import gateway_options
from catalogctl.server.gateway.routes import Gateway
from catalogctl.server.guards import BodyReader, HttpError
from catalogctl.util.address import Address
from tests.gateway.support import CONTEXT, SCOPE, ask, body_for, gateway_for, sdk_for, sent
from tests.support.loopback_model import LoopbackModel, Raw, Text, stream_events
from tests.support.shop import Shop
from tests.support.worker import wait_until

SMALL = FIRST, TEXT, FINISH, USAGE, DONE = stream_events("chat", Text("Hello."))
LARGE = TEXT.replace(b"{", b'{"obfuscation":"%s",' % (b"x" * 2**16), 1)


def held_until(event):
    yield from SMALL[:2]
    event.wait(30)
    yield from SMALL[2:]


def upstream_of(model):
    """Returns the model's end of the connection of its last request."""
    exchange = wait_until(lambda: model.log)[-1]
    return next(each for each in list(model._server.connections) if each.getpeername() == exchange.client)


def test_a_slow_caller_holds_the_upstream_back_and_still_gets_everything(gateway):
    count, written = 1000, []

    def events():
        yield FIRST
        for _ in range(count):
            written.append(time.monotonic())
            yield LARGE
        yield from (FINISH, USAGE, DONE)

    gateway.model.script(Raw(events()))
    with sent(gateway, stream=True) as connection:
        wait_until(lambda: written and time.monotonic() - written[-1] > 0.5)
        # The kernel's buffers hold most of this.
        assert len(written) * len(LARGE) < 32 * MIB
        received = connection.getresponse().read()
    assert received.count(b"x" * 2**16) == count and received.endswith(DONE)


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_caller_that_leaves_drops_the_upstream(gateway, has_begun):
    finish = threading.Event()
    if has_begun:
        gateway.model.script(Raw(held_until(finish)))
    else:
        gateway.model.inject(lambda exchange: finish.wait(30) and "reset")
    with sent(gateway, stream=True) as connection:
        upstream = upstream_of(gateway.model)
        if has_begun:
            with connection.getresponse() as response:
                assert response.readline().startswith(b"data: ")
    upstream.settimeout(10)
    assert upstream.recv(1) == b""
    finish.set()


def test_a_stream_that_breaks_makes_the_sdk_raise(gateway):
    def events():
        yield from SMALL[:2]
        raise ConnectionError

    gateway.model.script(Raw(events()))
    with pytest.raises(openai.APIError, match="upstream"):
        list(sdk_for("chat", gateway).chat.completions.create(**body_for("chat", stream=True)))


def test_sigterm_lets_a_stream_finish_and_tells_one_that_takes_too_long(shop, model):
    shop.release()
    soon, never = threading.Event(), threading.Event()
    model.script(Raw(held_until(soon)), Raw(held_until(never)))
    with gateway_for(shop, model.url, options=["--grace", "2"]) as gateway:
        create = sdk_for("chat", gateway).chat.completions.create
        quick, endless = (create(**body_for("chat", stream=True)) for _ in range(2))
        gateway.process.terminate()
        time.sleep(0.3)
        soon.set()
        assert list(quick)[-1].choices[0].finish_reason == "stop"
        with pytest.raises(openai.APIError, match="the server is stopping"):
            list(endless)
        assert gateway.process.wait(10) == 0
        assert "Traceback" not in gateway.log and "Unclosed" not in gateway.log
    never.set()


def test_a_silent_registry_does_not_hold_up_the_exit(tmp_path, fake_registry, model):
    shop = Shop.make(tmp_path / "shop", f"{fake_registry.url}/catalog")
    fake_registry.inject("stall", times=None)
    with gateway_for(shop, model.url, options=["--grace", "0"], ready=False) as gateway, sent(gateway) as connection:
        # This answer shows that the call, which was sent first, has begun.
        assert gateway.get("/readyz").status == 503
        gateway.process.terminate()
        assert json.load(connection.getresponse())["error"]["code"] == "stopping"
        assert gateway.process.wait(4) == 0 and "Traceback" not in gateway.log


def test_callers_that_leave_do_not_pile_up_registry_reads():
    answer, started = threading.Event(), []

    def read():
        started.append(None)
        return answer.wait(30)

    async def come_and_leave():
        reads = RegistryReads()
        for _ in range(40):
            with suppress(TimeoutError):
                await asyncio.wait_for(reads.run(read), 0.01)
        count = len(started)
        answer.set()
        return count, await reads.run(read)

    count, is_answered = asyncio.run(come_and_leave())
    assert 0 < count <= 16 and is_answered


def under_ulimit(limit, gateway):
    gateway._command = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", *gateway._command]
    return gateway


def test_it_raises_a_low_limit_on_files(shop, model):
    shop.release()
    with under_ulimit("-Sn 256", gateway_for(shop, model.url)) as gateway:
        assert psutil.Process(gateway.process.pid).rlimit(psutil.RLIMIT_NOFILE)[0] > 4000


def test_when_calls_take_all_the_files_it_says_so_and_still_answers_probes(shop, model):
    shop.release()
    finish = threading.Event()
    model.answer_with(lambda request: Raw(held_until(finish)))
    with under_ulimit("-n 100", gateway_for(shop, model.url)) as gateway, ExitStack() as streams:
        assert "only 35 calls at once" in gateway.log
        responses = [streams.enter_context(sent(gateway, stream=True)).getresponse() for _ in range(35)]
        refused = ask(gateway)
        assert (refused.status, refused.json["error"]["code"], refused.headers["Retry-After"]) == (503, "busy", "1")
        assert gateway.get("/readyz").status == 200
        finish.set()
        assert all(response.read().endswith(DONE) for response in responses)


def test_large_calls_are_refused_while_the_open_ones_hold_too_much(shop, monkeypatch):
    shop.release()
    monkeypatch.setattr("catalogctl.server.gateway.routes._MAX_OPEN_BYTES", 150_000)
    body = json.dumps(body_for("chat", messages=[{"role": "user", "content": "x" * 100_000}])).encode()

    headers = [(name.lower().encode(), value.encode()) for name, value in CONTEXT.items()]

    async def status_of_call(gateway):
        requests, sent_back = asyncio.Queue(), []
        requests.put_nowait({"type": "http.request", "body": body})

        async def send(message):
            sent_back.append(message)

        try:
            await gateway._call("chat", {"headers": headers}, requests.get, send)
        except HttpError as error:
            return error.status
        return sent_back[0]["status"]

    async def two_at_once_and_then_one(gateway):
        statuses = await asyncio.gather(status_of_call(gateway), status_of_call(gateway))
        statuses.append(await status_of_call(gateway))
        await gateway.close()
        return statuses

    with LoopbackModel() as model, Resolver(shop.cwd / ".catalog/registry", trust=shop.cwd / "trust.yaml") as resolver:
        model.answer_with(lambda request: Text("Hello."))
        options = gateway_options([model.url], [SCOPE], only_observes=False, listen=Address("127.0.0.1", 0))
        assert asyncio.run(two_at_once_and_then_one(Gateway(resolver, options))) == [200, 503, 200]


def test_a_body_counts_towards_the_total_only_while_it_arrives():
    async def receive():
        return {"type": "http.request", "body": bytes(MIB)}

    async def read_many():
        reader = BodyReader(max_buffered_bytes=2 * MIB)
        return [await reader.read(receive) for _ in range(5)]

    assert asyncio.run(read_many()) == [bytes(MIB)] * 5


@pytest.mark.slow
@pytest.mark.parametrize(("stalled_seconds", "is_whole"), [(60, True), (0, False)])
def test_the_read_deadline_spares_a_slow_reader_until_it_has_stalled(monkeypatch, stalled_seconds, is_whole):
    monkeypatch.setattr(listener, "READ_SECONDS", 0.3)
    monkeypatch.setattr(listener, "STALLED_STREAM_SECONDS", stalled_seconds)

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        for number in range(32):
            await send({"type": "http.response.body", "body": bytes(MIB), "more_body": number < 31})

    with listener.Listener(app, Address("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            wait_until(lambda: server.started)
            with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as client:
                client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
                time.sleep(2.2)
                received = 0
                with suppress(ConnectionError):
                    while data := client.recv(MIB):
                        received += len(data)
                assert (received > 32 * MIB) == is_whole
        finally:
            server.should_exit = True
            thread.join()

"""The faults of a network and a registry, and the proxy that makes them."""

import json
import os
import threading
import time
from dataclasses import dataclass, field, replace

from tests.support.http_server import Answer, error
from tests.support.proxy import Proxy

LAG_SECONDS = 0.05


@dataclass(frozen=True)
class Fault:
    # A fault of LoopbackServer, or the name of a method of FaultyProxy.
    act: object
    # From that request on, and not just once.
    lasts: bool = False
    # The words that a failure must have. Without any, the command must succeed.
    causes: tuple = ()
    conditions: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)


def _passing_and_lasting(name, act, *causes):
    return {name: Fault(act), f"lasting-{name}": Fault(act, True, causes)}


FAULTS = {
    **_passing_and_lasting("429", 429, "answered 429"),
    **_passing_and_lasting("500", 500, "answered 500"),
    **_passing_and_lasting("503", 503, "answered 503"),
    **_passing_and_lasting("applied-500", "apply_and_fail", "answered 500"),
    **_passing_and_lasting("reset", "reset", "the connection failed"),
    **_passing_and_lasting("applied-reset", "lost-answer", "the connection failed"),
    **_passing_and_lasting("cut", "cut", "cut short", "the connection failed"),
    **_passing_and_lasting("endless", "endless", "does not end"),
    **_passing_and_lasting("expiry", "expire_tokens", "access is denied"),
    # The long timeout and wide window let a busy machine's own delays pass too.
    "stall": Fault("stall", conditions={"timeout": 4, "retry_window": 30}),
    "lasting-stall": Fault("stall", True, ("timed out",), {"timeout": 0.3}),
    "lag-with-settle": Fault(
        "lag_briefly", True, conditions={"real_pauses": True}, env={"CATALOG_SETTLE": str(1.2 * LAG_SECONDS)}
    ),
    "lag-without-settle": Fault("lag_briefly", True, conditions={"real_pauses": True}),
    "lasting-lag": Fault("lag_for_good", True, ("reads lag",)),
    "kill": Fault("kill"),
    "applied-kill": Fault("apply_and_kill"),
}


class FaultyProxy(Proxy):
    """It asks for tokens and is the token service too, so faults also hit the login."""

    def __init__(self, upstream, launcher):
        super().__init__(upstream)
        self._launcher = launcher
        self._idle = threading.Condition()
        self._busy = 0
        self.heal()

    def arm(self, fault, at, when):
        def act(exchange):
            self.hit = self.hit or exchange
            return getattr(self, fault.act)(exchange) if fault.act in _OWN_ACTS else fault.act

        self.inject(act, at=at, when=when, times=None if fault.lasts else 1)

    def heal(self):
        """Ends all faults, once the registry has answered what a dead client left with it."""
        with self._idle:
            self._tokens = set()  # So a request that is still on its way is turned down.
            assert self._idle.wait_for(lambda: not self._busy, 60)
        self.hit = None
        self._stale = {}
        self._lag = 0
        self.reset()

    def answer(self, exchange):
        if exchange.path.startswith("/token"):
            token = os.urandom(8).hex()
            self._tokens.add(f"Bearer {token}")
            return Answer(200, json.dumps({"token": token}).encode())
        with self._idle:
            if exchange.headers.get("Authorization") not in self._tokens:
                challenge = {"WWW-Authenticate": f'Bearer realm="{self.url}/token"'}
                return error(401, "UNAUTHORIZED", "the token has expired", challenge)
            self._busy += 1
        try:
            return self._lagging(exchange) if self._lag else super().answer(exchange)
        finally:
            with self._idle:
                self._busy -= 1
                self._idle.notify_all()

    def _lagging(self, exchange):
        """For a while after a manifest is put, reads of that name get what was there before."""
        if exchange.method == "PUT" and "/manifests/" in exchange.path:
            accept = {"Host": self.host, "Accept": exchange.headers["Content-Type"]}
            before = super().answer(replace(exchange, method="GET", headers=accept, body=b""))
            answer = super().answer(exchange)
            self._stale[exchange.path] = (before, time.monotonic() + self._lag)
            return answer
        before, until = self._stale.get(exchange.path, (None, 0))
        return before if time.monotonic() < until else super().answer(exchange)

    def apply_and_fail(self, exchange):
        self.answer(exchange)
        return 500

    def expire_tokens(self, exchange):
        self._tokens.clear()

    def lag_briefly(self, exchange):
        self._lag = LAG_SECONDS

    def lag_for_good(self, exchange):
        self._lag = float("inf")

    def kill(self, exchange):
        self._launcher.kill()
        return "reset"

    def apply_and_kill(self, exchange):
        self.answer(exchange)
        return self.kill(exchange)


_OWN_ACTS = {"apply_and_fail", "expire_tokens", "lag_briefly", "lag_for_good", "kill", "apply_and_kill"}

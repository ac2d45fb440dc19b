"""Where the server listens, and who may ask."""

import hmac
import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from catalogctl.model.errors import UsageError
from catalogctl.server.api.refusals import Refusal

Headers = Iterable[tuple[bytes, bytes]]

_HOST_AND_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+))(?::([0-9]{1,5}))?")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = _HOST_AND_PORT.fullmatch(text)
        if not (match and match[3] and int(match[3]) <= 65_535):
            raise UsageError(f"{text!r} is not HOST:PORT", hint="Write it like 127.0.0.1:8470 or [::1]:8470.")
        host = (match[1] or match[2]).lower()
        # What a name resolves to can change, so localhost is never looked up.
        return cls("127.0.0.1" if host == "localhost" else host, int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Access:
    """With a token, the token decides. Without one, only programs on this machine may ask, and no web page."""

    def __init__(self, address: Address, token: str | None) -> None:
        if token is None and not is_loopback(address.host):
            raise UsageError(
                f"{address} is not on loopback, so it needs a token",
                hint="Give one with --token-file or CATALOG_SERVE_TOKEN, or listen on 127.0.0.1.",
            )
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise UsageError(
                "the token is empty, or not one word of printable ASCII", hint="Make one with `openssl rand -hex 32`."
            )
        self._token = token.encode() if token else None

    def check(self, headers: Headers, is_probe: bool) -> None:
        if self._token is None:
            _refuse_web_pages(dict(headers))
        elif not is_probe:
            scheme, _, given = dict(headers).get(b"authorization", b"").partition(b" ")
            if not (hmac.compare_digest(given.strip(), self._token) and scheme.lower() == b"bearer"):
                cause, hint = "the token is missing or wrong", "Send the header `Authorization: Bearer TOKEN`."
                raise Refusal(401, "unauthorized", cause, hint, (b"www-authenticate", b"Bearer"))


def _refuse_web_pages(headers: dict[bytes, bytes]) -> None:
    host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
    if (
        not _names_loopback(host)
        or (origin is not None and origin != b"http://" + host)
        # A page's images and scripts are fetched with no Origin.
        or headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
    ):
        hint = "Call it as localhost or 127.0.0.1 from a program, or start it with a token."
        raise Refusal(403, "forbidden", "the request names another host, or comes from a web page", hint)


@lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    match = _HOST_AND_PORT.fullmatch(host.decode("latin-1").lower())
    return match is not None and is_loopback(match[1] or match[2])


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False

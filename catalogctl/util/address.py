"""Parses the HOST:PORT that a server listens on, and tells whether a host is loopback."""

import ipaddress
import re
from typing import NamedTuple

from catalogctl.model.errors import UsageError

HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<name>[A-Za-z0-9._-]+))(?::(?P<port>[0-9]{1,5}))?")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = HOST_AND_PORT.fullmatch(text)
        if not (match and match["port"] and int(match["port"]) <= 65_535):
            raise UsageError(f"{text!r} is not HOST:PORT", hint="Write it like 127.0.0.1:8470 or [::1]:8470.")
        host = (match["ipv6"] or match["name"]).lower()
        # What a name resolves to can change, so localhost is never looked up.
        return cls("127.0.0.1" if host == "localhost" else host, int(match["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False

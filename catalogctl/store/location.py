"""Parses the `registry` setting, which names a registry or a directory."""

import os
import re
from pathlib import Path

from catalogctl.model.errors import UsageError
from catalogctl.model.value import Value

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9][a-z0-9_-]{0,62}(?:\.[a-z0-9][a-z0-9_-]{0,62})*)(?::([0-9]{1,5}))?")
_PREFIX_PART = re.compile(r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*")
_FORMS = "Write HOST/PREFIX, http://HOST/PREFIX or a directory such as ./registry."


class RegistryLocation(Value):
    host: str
    prefix: str = ""
    secure: bool = True

    def __str__(self) -> str:
        spelled = f"{self.host}/{self.prefix}".removesuffix("/")
        if not self.secure:
            return f"http://{spelled}"
        return spelled if looks_like_host(self.host) else f"https://{spelled}"


def parse_location(location: str, base: Path | None = None) -> RegistryLocation | Path:
    """Returns the registry that `location` names, or the directory, which is relative to `base`."""
    if not location or location != location.strip() or not location.isprintable():
        raise UsageError("the registry location is empty, or has outer spaces or control characters", hint=_FORMS)
    if match := _SCHEME.fullmatch(location):
        scheme = match[1].lower()
        if scheme not in ("http", "https", "oci"):
            raise UsageError(f"{scheme}:// is not a kind of registry location", hint=_FORMS)
        return _parse_registry(match[2], secure=scheme != "http")
    base = base or Path()
    first = location.partition("/")[0]
    if _DRIVE.match(location) or not looks_like_host(first):
        return Path(os.path.realpath(base / os.path.expanduser(location)))  # noqa: PTH111 (Path's raises on ~nobody)
    if os.path.isdir(base / first):  # noqa: PTH112 (Path's raises on a long name)
        raise UsageError(
            f"{location!r} could be a registry or the folder {first!r}",
            hint=f"Write ./{location} for the folder or https://{location} for the registry.",
        )
    return _parse_registry(location, secure=True)


def looks_like_host(part: str) -> bool:
    """Returns whether Docker would take the first part of a name for a host."""
    return not part.startswith((".", "~")) and ("." in part or ":" in part or part.lower() == "localhost")


def _parse_registry(text: str, *, secure: bool) -> RegistryLocation:
    if any(mark in text for mark in "@?#"):  # The message leaves the text out, since it may hold a password.
        raise UsageError(
            "a registry location cannot hold a user name, a password, a digest or a query",
            hint="Write HOST/PREFIX, and give credentials with `docker login HOST`.",
        )
    authority, _, prefix = text.rstrip("/").partition("/")
    host = _HOST.fullmatch(authority.lower())
    default_port = 443 if secure else 80
    port = int(host[2]) if host and host[2] else default_port
    if not host or not 0 < port < 65536:
        raise UsageError(f"{authority!r} is not a valid HOST or HOST:PORT", hint=_FORMS)
    if prefix and not all(_PREFIX_PART.fullmatch(part) for part in prefix.split("/")):
        raise UsageError(
            f"{prefix!r} is not a valid repository prefix",
            hint="Use lower-case letters and digits, joined by '.', '_', '-' or '/', and no tag.",
        )
    return RegistryLocation(host[1] if port == default_port else f"{host[1]}:{port}", prefix, secure)

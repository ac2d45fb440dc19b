"""A registry's answer, and the errors made from it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urljoin

import msgspec
from urllib3.util import Url, parse_url

from catalogctl.model.errors import Malformed, Unreachable
from catalogctl.model.stored import decode

_MAX_QUOTED_LENGTH = 300


class _Problem(msgspec.Struct):
    code: Any = ""
    message: Any = ""
    detail: Any = None


class _Problems(msgspec.Struct):
    errors: list[_Problem]


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    url: Url = field(repr=False)  # where the redirects ended
    authorization: str | None = field(repr=False)  # what was sent there
    resent: bool = False

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def codes(self) -> set[str]:
        return {str(problem.code) for problem in self._problems()}

    @property
    def retry_after(self) -> float:
        text = self.headers.get("Retry-After", "").strip()
        try:
            date = parsedate_tz(text)
            return max(0.0, mktime_tz(date) - time.time() if date else int(text))
        except (ValueError, OverflowError):
            return 0.0

    def explain(self) -> str:
        """The status with the registry's own words."""
        parts = [
            part
            for problem in self._problems()
            for part in (problem.code, problem.message, problem.detail)
            if part and isinstance(part, str)
        ]
        text = ": ".join(parts) or self.body.decode(errors="replace")
        if self.authorization:
            text = text.replace(self.authorization.partition(" ")[2], "[hidden]")
        return f"{self.status} {quotable(text)}".strip()

    def resolve(self, target: str) -> Url:
        """The URL that a `Location` or a `Link` of this answer names."""
        try:
            return web_url(urljoin(self.url.url, target))
        except ValueError:
            raise Unreachable(
                "the registry points to something that is not an HTTP URL",
                place=place_of(self.url),
                hint="Check the registry and any proxy in front of it.",
            ) from None

    def _problems(self) -> list[_Problem]:
        try:
            return decode(self.body, _Problems, "an error").errors
        except Malformed:
            return []


def web_url(text: str) -> Url:
    url = parse_url(text)
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("not an HTTP URL")
    return url._replace(auth=None, fragment=None)


def origin_of(url: Url) -> tuple[str | None, str | None, int]:
    return url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80)


def place_of(url: Url) -> str:
    """Without the query, which can hold a signature that works as a credential."""
    return quotable(url._replace(query=None).url)


def quotable(text: str) -> str:
    """Someone else's text, as one short line that cannot steer a terminal."""
    line = " ".join("".join(mark if mark.isprintable() else " " for mark in text[: 4 * _MAX_QUOTED_LENGTH]).split())
    return line if len(line) <= _MAX_QUOTED_LENGTH else f"{line[:_MAX_QUOTED_LENGTH]}..."

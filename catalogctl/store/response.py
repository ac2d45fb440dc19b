"""Reads a registry's response: its error codes, its links to further pages, and text that is safe to show."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urljoin

import msgspec
from urllib3.util import Url, parse_url

from catalogctl.model.errors import Malformed, Unreachable
from catalogctl.model.value import decode

_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_NEXT = re.compile(r"""\brel\s*=\s*"?(?:[\w-]+ )*next\b""", re.IGNORECASE)
_MAX_QUOTED_LENGTH = 300
_MISSING_CONTENT_CODES = frozenset({"BLOB_UNKNOWN", "MANIFEST_BLOB_UNKNOWN", "MANIFEST_UNKNOWN"})
_MISSING_CONTENT_WORDS = re.compile(r"unknown blob|blob unknown", re.IGNORECASE)


class _RegistryError(msgspec.Struct):
    code: Any = ""
    message: Any = ""
    detail: Any = None


class _RegistryErrors(msgspec.Struct):
    errors: list[_RegistryError]


@dataclass(frozen=True)
class RegistryResponse:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    url: Url = field(repr=False)  # This is where the redirects ended.
    authorization: str | None = field(repr=False)  # This header was sent to `url`.
    # Whether an earlier attempt failed, and so may still reach the registry.
    resent: bool = False

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def codes(self) -> set[str]:
        """Returns the OCI error codes in the body, such as MANIFEST_UNKNOWN."""
        return {str(error.code) for error in self._errors()}

    @property
    def lacks_content(self) -> bool:
        """Returns whether a manifest was refused for naming something that the registry does not know."""
        return bool(self.codes & _MISSING_CONTENT_CODES or _MISSING_CONTENT_WORDS.search(self.explain()))

    @property
    def retry_after(self) -> float:
        text = self.headers.get("Retry-After", "").strip()
        try:
            date = parsedate_tz(text)
            return max(0.0, mktime_tz(date) - time.time() if date else int(text))
        except (ValueError, OverflowError):
            return 0.0

    def next_page(self) -> Url | None:
        links = _LINK.findall(self.headers.get("Link", ""))
        return next((self.resolve(target) for target, rest in links if _NEXT.search(rest)), None)

    def explain(self) -> str:
        """Returns the status and the registry's own message, with the credential hidden."""
        parts = [
            part
            for error in self._errors()
            for part in (error.code, error.message, error.detail)
            if part and isinstance(part, str)
        ]
        text = ": ".join(parts) or self.body.decode(errors="replace")
        if self.authorization:
            text = text.replace(self.authorization.partition(" ")[2], "[hidden]")
        return f"{self.status} {quotable(text)}".strip()

    def refusal_hint(self) -> str:
        """Returns what to do about an answer that is neither a denial nor a passing fault."""
        if "NAME_UNKNOWN" in self.codes:
            return (
                "Create the repository first, as this registry does not on a push. For ECR, `catalogctl export iam` "
                "prints the calls."
            )
        if self.status == 412:
            return (
                "A policy of the registry blocks this. In Harbor, turn off the project's Cosign and Notation switches "
                "under deployment security: a label's claims and doors are unsigned, and readers check all signatures."
            )
        if "media type" in self.explain().lower():
            return "This registry takes only the media types on its own list, as GitLab's does. Use another registry."
        if self.status == 405:
            return "A cache or a mirror takes no writes. Name the registry behind it."
        return "Check the location, and that this registry takes OCI artifacts."

    def resolve(self, target: str) -> Url:
        """Returns the absolute URL for the target of a `Location` or `Link` header."""
        try:
            return parse_http_url(urljoin(self.url.url, target))
        except ValueError:
            raise Unreachable(
                "the registry points to something that is not an HTTP URL",
                place=place_of(self.url),
                hint="Check the registry and any proxy in front of it.",
            ) from None

    def _errors(self) -> list[_RegistryError]:
        try:
            return decode(self.body, _RegistryErrors, "an error").errors
        except Malformed:
            return []


def parse_http_url(text: str) -> Url:
    url = parse_url(text)
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("not an HTTP URL")
    return url._replace(auth=None, fragment=None)


def origin_of(url: Url) -> tuple[str | None, str | None, int]:
    return url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80)


def place_of(url: Url) -> str:
    """Returns a URL for an error message, without its query, which can hold a credential."""
    return quotable(url._replace(query=None).url)


def quotable(text: str) -> str:
    """Returns untrusted text as one short line with no control characters."""
    line = " ".join("".join(mark if mark.isprintable() else " " for mark in text[: 4 * _MAX_QUOTED_LENGTH]).split())
    return line if len(line) <= _MAX_QUOTED_LENGTH else f"{line[:_MAX_QUOTED_LENGTH]}..."

"""Defines a finding, which is what lint reports, and the fingerprint by which an exception names one."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

from catalogctl.model.errors import InvalidInput

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    # The path is relative to the catalog.
    path: str
    line: int
    message: str
    hint: str | None = None
    # What an exception in catalog.yaml names. Only secret, secret-ref and hidden-text have one.
    fingerprint: str | None = None
    # The source line, safe to show: cut, with secrets masked. The last step of a run fills it in.
    excerpt: str | None = field(default=None, compare=False)
    # Where on a long line the excerpt should be taken.
    column: int = field(default=0, compare=False)

    @classmethod
    def of(cls, rule: str, error: InvalidInput, severity: Severity = "error") -> "Finding":
        return cls(rule, severity, error.path or ".", error.line or 1, error.message, error.hint)


def fingerprint_of(rule: str, *parts: str) -> str:
    """Returns the fingerprint of something that is not itself secret. Catalogs store these, so it must not change."""
    return "f" + hashlib.sha256("\0".join((rule, *parts)).encode(errors="surrogatepass")).hexdigest()[1:16]


def exception_hint(fingerprint: str) -> str:
    return f'add {{fingerprint: "{fingerprint}", reason: WHY}} to lint.exceptions in catalog.yaml.'

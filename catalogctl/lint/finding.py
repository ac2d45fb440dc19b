"""Defines a finding, the rules that give one, and the fingerprint by which an exception names one."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

from catalogctl.model.errors import InvalidInput

Severity = Literal["error", "warning"]

# Reports that list their rules, such as SARIF, show these sentences.
RULES = {
    "syntax": "A file cannot be read or parsed, or is past a limit.",
    "schema": "A key or value is unknown, missing or wrong.",
    "missing-reference": "A reference names nothing in the catalog.",
    "pin-mismatch": "A pinned digest is not the digest of what it names.",
    "mutable-reference": "An image or weights are named without a digest.",
    "undeclared-variable": "A prompt uses a variable that it does not declare.",
    "template-tag": "A plain prompt has a template tag or a mistyped placeholder, which the model gets as text.",
    "header-setting": "A setting in a prompt's header has no effect.",
    "unknown-helper": "A template calls a helper that only its application defines.",
    "provider": "The provider that will get a tool, schema or setting would refuse it.",
    "secret": "A file holds a credential.",
    "secret-ref": "What is served refers to a secret.",
    "hidden-text": "A file holds characters that a model reads and a reviewer does not see.",
    "unscanned": "A file is compressed, so the secret scan cannot see all of it.",
    "duplicate-id": "Two files of one kind have one id, or releases.yaml names a scope twice.",
    "stray-file": "A file is no source of the catalog.",
}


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


def summary_of(rule: str) -> str:
    return RULES.get(rule) or f"A finding of the rule {rule}."

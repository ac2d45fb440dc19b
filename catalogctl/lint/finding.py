"""What lint reports."""

from dataclasses import dataclass
from typing import Literal

from catalogctl.model.errors import InvalidInput

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    # Relative to the catalog.
    path: str
    line: int
    message: str
    hint: str | None = None
    # What an exception in catalog.yaml names. Only secrets have one.
    fingerprint: str | None = None

    @classmethod
    def of(cls, rule: str, error: InvalidInput, severity: Severity = "error") -> "Finding":
        return cls(rule, severity, error.path or ".", error.line or 1, error.message, error.hint)

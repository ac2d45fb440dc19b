"""Adds its source line to each finding, and masks the secrets in all that a finding shows."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

from catalogctl.lint.checks.hidden_text import with_visible_code_points
from catalogctl.lint.finding import Finding
from catalogctl.lint.scanned_text import ScannedText, unescaped
from catalogctl.lint.secret_findings import SecretCheck
from catalogctl.lint.secrets.scan import TextSpan, find_secrets, masked
from catalogctl.model.document import is_showable

_WIDTH = 160
# On a long line, the excerpt starts this far before the finding.
_LEAD = 40
# How far outside the excerpt a value may start or end and still be recognised.
_MARGIN = 200
_LONG_RUN = re.compile(r"sha256:[0-9a-f]++|([A-Za-z0-9]{12,}+)")


def with_excerpts(
    findings: Iterable[Finding], texts: Mapping[str, ScannedText], secrets: SecretCheck
) -> Iterator[Finding]:
    """Yields the findings, masked and with excerpts. They must come in the order of their paths and lines."""
    for path, group in groupby(findings, lambda finding: finding.path):
        text, spans = texts.get(path), secrets.spans.get(path, [])
        content = text.content if text and not text.binary and spans is not None else ""
        line, start = 1, 0
        for finding in group:
            while line < finding.line and start < len(content):
                line += 1
                start = content.find("\n", start) + 1 or len(content)
            hint = finding.hint
            if hint and finding.rule != "secret":
                hint = secrets.mask(hint)
            yield replace(
                finding,
                path=secrets.mask(path),
                message=secrets.mask(finding.message),
                hint=hint,
                excerpt=_excerpt(content, start, finding, spans or [], secrets),
            )


def _excerpt(
    content: str, line_start: int, finding: Finding, secret_spans: list[TextSpan], secrets: SecretCheck
) -> str | None:
    """Returns the masked part of the line around the finding, or None if it is empty or unsafe to show."""
    line_end = content.find("\n", line_start)
    if line_end < 0:
        line_end = len(content)
    start = line_start + finding.column - _LEAD if finding.column > _WIDTH - _LEAD else line_start
    end = min(line_end, start + _WIDTH)
    around_start = max(line_start, start - _MARGIN)
    around = content[around_start : min(line_end, end + _MARGIN)]
    if "\\" in around and _disguises_a_secret(around, secrets):
        return None
    spans = [(first + around_start, last + around_start) for first, last in secrets.known_in(around)]
    spans += secret_spans[max(0, bisect_left(secret_spans, (start, 0)) - 1) : bisect_left(secret_spans, (end, 0))]
    shown = masked(content[start:end], [(first - start, last - start) for first, last in spans]).strip()
    # What merely looks generated may be a secret that the scanner does not know.
    shown = _LONG_RUN.sub(lambda run: "[…]" if run[1] and not is_showable(run[1]) else run[0], shown)
    if finding.rule == "hidden-text":
        shown = with_visible_code_points(shown)
    if not shown:
        return None
    return ("…" if start > line_start else "") + shown + ("…" if end < line_end else "")


def _disguises_a_secret(text: str, secrets: SecretCheck) -> bool:
    """Returns whether escapes in `text` spell a secret, which masking would therefore miss."""
    plain = unescaped(text)
    spans = [(secret.start, secret.end) for secret in find_secrets(plain)] + secrets.known_in(plain)
    return any(plain[start:end] not in text for start, end in spans)

"""Makes findings safe to show, and gives each its source line."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

from catalogctl.lint.finding import Finding
from catalogctl.lint.hidden_text import revealed
from catalogctl.lint.leaks import Leaks, Span, masked
from catalogctl.lint.secrets.scan import find_secrets
from catalogctl.lint.texts import Text, unescaped
from catalogctl.model.document import is_showable

_WIDTH = 160
_LEAD = 40
# How far outside the excerpt a value may start or end and still be recognised.
_MARGIN = 200
_LONG_RUN = re.compile(r"sha256:[0-9a-f]++|([A-Za-z0-9]{12,}+)")


def presentable(findings: Iterable[Finding], texts: Mapping[str, Text], leaks: Leaks) -> Iterator[Finding]:
    """`findings` must be in the order of their paths and lines."""
    for path, group in groupby(findings, lambda finding: finding.path):
        text, spans = texts.get(path), leaks.spans.get(path, [])
        content = text.content if text and not text.binary and spans is not None else ""
        line, start = 1, 0
        for finding in group:
            while line < finding.line and start < len(content):
                line, start = line + 1, content.find("\n", start) + 1 or len(content)
            yield replace(
                finding,
                path=leaks.mask(path),
                message=leaks.mask(finding.message),
                hint=finding.hint if finding.rule == "secret" else finding.hint and leaks.mask(finding.hint),
                excerpt=_excerpt(content, start, finding, spans or [], leaks),
            )


def _excerpt(content: str, line_start: int, finding: Finding, secrets: list[Span], leaks: Leaks) -> str | None:
    line_end = content.find("\n", line_start) % (len(content) + 1)
    start = line_start + finding.column - _LEAD if finding.column > _WIDTH - _LEAD else line_start
    end = min(line_end, start + _WIDTH)
    around_start = max(line_start, start - _MARGIN)
    around = content[around_start : min(line_end, end + _MARGIN)]
    if "\\" in around and _disguises_a_secret(around, leaks):
        return None
    spans = [(first + around_start, last + around_start) for first, last in leaks.known_in(around)]
    spans += secrets[max(0, bisect_left(secrets, (start, 0)) - 1) : bisect_left(secrets, (end, 0))]
    shown = masked(content[start:end], [(first - start, last - start) for first, last in spans]).strip()
    # What merely looks generated may be a secret that the scanner does not know.
    shown = _LONG_RUN.sub(lambda run: "[…]" if run[1] and not is_showable(run[1]) else run[0], shown)
    if finding.rule == "hidden-text":
        shown = revealed(shown)
    return f"{'…' * (start > line_start)}{shown}{'…' * (end < line_end)}" if shown else None


def _disguises_a_secret(text: str, leaks: Leaks) -> bool:
    plain = unescaped(text)
    spans = [(secret.start, secret.end) for secret in find_secrets(plain)] + leaks.known_in(plain)
    return any(plain[start:end] not in text for start, end in spans)

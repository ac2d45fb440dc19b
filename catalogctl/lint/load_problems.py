"""Turns the problems that came up while the source files were loaded into findings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from catalogctl.lint.checks.toolsets import messages_replaced_by_unclassified
from catalogctl.lint.finding import Finding
from catalogctl.source.kinds import KINDS
from catalogctl.source.source_file import SourceFile

_RANKS = {kind: rank for rank, kind in enumerate(reversed(KINDS))}


def referrers(picked: Sequence[SourceFile]) -> dict[SourceFile, SourceFile | None]:
    """Maps each picked or referenced file to one file that references it. A chain starts at a bundle if it can."""
    found: dict[SourceFile, SourceFile | None] = {}
    for root in sorted(picked, key=lambda source: _RANKS.get(source.kind, -1)):
        if root in found:
            continue
        found[root] = None
        waiting = [root]
        for source in waiting:
            for target in source.targets.values():
                if target not in found:
                    found[target] = source
                    waiting.append(target)
    return found


def load_findings(
    source: SourceFile, referrer_of: Mapping[SourceFile, SourceFile | None], scanned: bool
) -> Iterator[Finding]:
    """Yields the file's problems as errors and its notes as warnings. `scanned` says whether its text was readable."""
    covered = messages_replaced_by_unclassified(source) if source.kind == "toolset" and source.problems else ()
    for rule, error in source.problems:
        finding = Finding.of(rule, error)
        if rule == "missing-reference" and referrer_of[source]:
            yield replace(finding, message=f"{finding.message}, needed by {_chain(source, referrer_of)}")
        elif rule == "syntax" and not scanned:
            yield replace(finding, message=f"{finding.message}, so it was not scanned for secrets")
        elif finding.message not in covered:
            yield finding
    for rule, error in source.notes:
        yield Finding.of(rule, error, "warning")


def _chain(source: SourceFile, referrer_of: Mapping[SourceFile, SourceFile | None]) -> str:
    """Returns the references that lead to `source`, such as `bundle shop → agent desk`."""
    referrer = referrer_of[source]
    name = f"{source.kind} {source.id}"
    return f"{_chain(referrer, referrer_of)} → {name}" if referrer else name

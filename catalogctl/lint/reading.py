"""What reading the files brought up, as findings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from catalogctl.lint.finding import Finding
from catalogctl.lint.tools import covered_by_classification
from catalogctl.source.kinds import KINDS
from catalogctl.source.source_file import SourceFile

_RANKS = {kind: rank for rank, kind in enumerate(reversed(KINDS))}


def referrers(picked: Sequence[SourceFile]) -> dict[SourceFile, SourceFile | None]:
    """The files and all that they take in, each with one that references it. A chain starts at a bundle if it can."""
    found: dict[SourceFile, SourceFile | None] = {}
    for root in sorted(picked, key=lambda source: _RANKS.get(source.kind, -1)):
        waiting = [] if root in found else [root]
        found.setdefault(root, None)
        for source in waiting:
            for target in source.targets.values():
                if target not in found:
                    found[target] = source
                    waiting.append(target)
    return found


def reading_findings(
    source: SourceFile, referrer_of: Mapping[SourceFile, SourceFile | None], scanned: bool
) -> Iterator[Finding]:
    covered = covered_by_classification(source) if source.kind == "toolset" and source.problems else ()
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
    referrer = referrer_of[source]
    return f"{f'{_chain(referrer, referrer_of)} → ' if referrer else ''}{source.kind} {source.id}"

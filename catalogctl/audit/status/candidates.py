"""Finds the bundles that could go to the label next: drafts, operators' edits, and what earlier labels serve."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from catalogctl.audit.status.checkout import Checkout, fault_of
from catalogctl.audit.status.documents import Action
from catalogctl.audit.status.facts import LabelFacts, ProductFacts
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import Conflict, UsageError, command_line
from catalogctl.model.names import CANARY, PRODUCTION, definition_scope, split_scope
from catalogctl.model.value import Value, replace
from catalogctl.release.ownership import with_operator_versions
from catalogctl.release.targets import Destination, request_for_draft
from catalogctl.source.source_file import SourceFile


class Candidate(Value):
    origin: str
    bundle: Bundle | None
    # It is meant to go to these scopes, whether or not it is there already.
    scopes: tuple[str, ...] = ()
    source: SourceFile | None = None
    # These say whether `promote` needs --all-cells for those scopes, and a canary's percent.
    all_cells: bool = False
    percent: float | None = None
    # This is what keeps a draft from being pushed.
    fault: Action | None = None


def candidates_of(facts: ProductFacts, checkout: Checkout) -> list[Candidate]:
    """Returns the candidates, with those that are furthest ahead first. No bundle is named twice for a scope."""
    found = [_draft(facts, checkout, source) for source in checkout.bundles_of(facts.product)]
    others: list[Candidate] = []
    if facts.label != CANARY:
        # A sound draft already has the operators' versions in it.
        if not any(each.bundle and not each.fault for each in found):
            others += _operator_edit(facts)
        others += _from_earlier_labels(facts)
    for other in others:
        named = {scope for each in found if each.bundle == other.bundle for scope in each.scopes}
        if scopes := tuple(scope for scope in other.scopes if scope not in named):
            found.append(replace(other, scopes=scopes))
    # A break-glass ends, so unless something else is on its way there, its own bundle has yet to be promoted.
    ending = facts.target.on_break_glass.difference(scope for each in found for scope in each.scopes)
    return [*found, *_grouped(facts.label, facts.target, sorted(ending))]


def _draft(facts: ProductFacts, checkout: Checkout, source: SourceFile) -> Candidate:
    if fault := fault_of(source):
        return Candidate("draft", None, source=source, fault=fault)
    draft = source.draft()
    try:
        if facts.ownership.owned:
            [draft] = with_operator_versions(facts.reader, [draft])
    except Conflict as error:
        fault = Action("resolve", str(error), command_line("pull", "--owned", facts.product))
    assert checkout.catalog
    destination = Destination(facts.label)
    try:
        request = request_for_draft(facts.reader, checkout.catalog, draft, destination)
    except UsageError:
        destination = Destination(facts.label, all_cells=True)
        request = request_for_draft(facts.reader, checkout.catalog, draft, destination)
    [assignment] = request.assignments
    percent = assignment.canary.percent if assignment.canary else None
    return Candidate(
        "draft", draft.bundle, assignment.scopes, source, all_cells=destination.all_cells, percent=percent, fault=fault
    )


def _operator_edit(facts: ProductFacts) -> Iterator[Candidate]:
    edited = [item for item in facts.ownership.owned.values() if len(item.records) > 1]
    if newest := max(edited, key=lambda item: item.seq, default=None):
        record = newest.records[-1].record
        digest = record.changes[definition_scope(newest.kind, newest.id)].bundle
        lacking = (
            scope
            for scope, bundle in facts.target.bundles.items()
            if (member := bundle.member(newest.kind, newest.id)) and member.version != newest.versions[-1].version
        )
        cells = tuple(scope for scope in lacking if not split_scope(scope)[1])
        yield Candidate("operator", facts.reader.product(facts.product).bundle(digest or ""), cells)


def _from_earlier_labels(facts: ProductFacts) -> Iterator[Candidate]:
    """Yields other labels' bundles, except those that they got before the asked label last moved."""
    for name, other in facts.labels.items():
        if name in (facts.label, PRODUCTION):
            continue
        ahead = (
            scope
            for scope in other.bundles
            if scope not in facts.target.bundles or _moved_at(other, scope) >= _moved_at(facts.target, scope)
        )
        yield from _grouped(name, other, ahead)


def _grouped(name: str, label: LabelFacts, scopes: Iterable[str]) -> Iterator[Candidate]:
    together: dict[tuple[str, str | None], list[str]] = {}
    for scope in scopes:
        together.setdefault((label.bundles[scope].digest, split_scope(scope)[1]), []).append(scope)
    for group in together.values():
        yield Candidate(f"label:{name}", label.bundles[group[0]], tuple(group))


def _moved_at(label: LabelFacts, scope: str) -> datetime:
    verdict = label.scopes[scope].served
    signed = verdict and (verdict.rollback or verdict.promotion)
    assert signed
    return signed.record.time

"""What the verified labels want in each cell: the bundles that may run there, and which of them should."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Literal

from catalogctl.cluster.placement import Placement
from catalogctl.fetch.canary import scopes_named
from catalogctl.fetch.label import Label, Verdict, wanting
from catalogctl.fetch.parallel import both
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.served import Served, served
from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Model
from catalogctl.model.errors import CatalogError, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.record import Entry
from catalogctl.model.value import Value
from catalogctl.runtime.status import canary_summary

Standing = Literal["current", "canary", "previous"]


class Gated(Value):
    """A bundle that passes today's checks for some scope of the cell. `verdict` is for the first such scope."""

    standing: Standing
    bundle: Bundle
    verdict: Verdict


class Wanted(Value):
    placement: Placement
    # The label's newest record, and when this cell or one of its tenants or canaries last changed.
    seq: int
    changed_at: datetime
    # What a request with no tenant gets. None if the cell has no entry, or it fails.
    current: Gated | None
    canary: Gated | None
    canary_percent: float | None
    # The bundle of each tenant that has an entry of its own, and passes.
    tenants: Mapping[str, str]
    # Every bundle that may run, tenants' too, by digest: current ones first, then canaries, then previous ones.
    allowed: Mapping[str, Gated]
    # Why a scope or canary is left out, by its reference.
    failures: Mapping[str, CatalogError]
    # The first break-glass to end, and when the label passes its maxAge.
    break_glass_until: datetime | None
    max_age_until: datetime | None
    # Tenants' canaries, in the form in which workers report them.
    tenant_canaries: Mapping[str, str] = {}


def read_wanted(reader: Reader, product: str, name: str) -> dict[str, Wanted]:
    """By cell. Raises if the label's own record fails."""
    label, other = both(
        reader.store, partial(reader.label, product, name, wanting(None)), partial(_canaries, reader, product, name)
    )
    canaries = other if isinstance(other, Label) else None
    scopes = scopes_named(label, None, partial(reader.label, product, PRODUCTION))
    found = served(label, scopes, canaries, partial(reader.holds, product, name, despite_failures=True))
    previous = _previous(label, scopes if name != CANARY else [])
    by_cell: dict[str, dict[str, Served]] = {}
    for scope, item in found.items():
        by_cell.setdefault(split_scope(scope)[0], {})[scope] = item
    shared = {f"{product}:{CANARY}": other} if isinstance(other, CatalogError) else {}
    return {cell: _cell(label, canaries, cell, items, previous, shared) for cell, items in by_cell.items()}


def engines_of(bundle: Bundle) -> list[tuple[str | None, str | None]]:
    """The serving image and weight digest of each of its models. A hosted one has neither."""
    others = (
        bundle.follow(Model, member.link)
        for member in bundle.members
        if member.kind == Model.kind and member.link != bundle.spec.model
    )
    return [
        (bundle.serving_image, bundle.weight_digest),
        *((each.serving_image, each.weight_digest) for each in others),
    ]


def _canaries(reader: Reader, product: str, name: str) -> Label | CatalogError | None:
    try:
        return reader.label(product, CANARY) if name == PRODUCTION and CANARY in reader.policy.labels else None
    except VerificationError as error:
        return error


def _previous(label: Label, scopes: list[str]) -> dict[str, Verdict]:
    """What each scope held before its present bundle, which pods still run while a change rolls out."""
    content = label.chain.content
    changers = {label.state.entries[scope].changed_in for scope in scopes}
    pointers = content.repository.gather(partial(content.brief_record, digest) for digest in changers if digest)
    content.prefetch(record.previous.digest for record in pointers if record.previous)
    together: dict[Entry, list[str]] = {}
    for scope in scopes:
        try:
            earlier = (entry for entry in label.entries_of(scope) if entry.bundle != label.state.bundle(scope))
            if (entry := next(earlier, None)) and entry.bundle:
                together.setdefault(entry, []).append(scope)
        except VerificationError:
            continue
    judged = content.repository.gather(partial(label.judge, *group) for group in together.items())
    return {scope: verdict for verdicts in judged for scope, verdict in verdicts.items() if not verdict.error}


def _cell(
    label: Label,
    canaries: Label | None,
    cell: str,
    items: Mapping[str, Served],
    previous: Mapping[str, Verdict],
    shared_failures: Mapping[str, CatalogError],
) -> Wanted:
    ref, content = label.chain.ref, label.chain.content
    failures = dict(shared_failures)
    current: dict[str, Verdict] = {}
    beside: dict[str, Verdict] = {}
    for scope, item in items.items():
        if error := item.verdict.error:
            failures[str(label.ref(scope))] = error
            continue
        current[scope] = item.verdict
        if item.canary:
            beside[scope] = item.canary
        elif item.canary_error and canaries:
            failures[str(canaries.ref(scope))] = item.canary_error
    standings: dict[Standing, Mapping[str, Verdict]] = {
        "current": current,
        "canary": beside,
        "previous": {scope: previous[scope] for scope in items if scope in previous},
    }
    allowed: dict[str, Gated] = {}
    for standing, verdicts in standings.items():
        for verdict in verdicts.values():
            if verdict.entry.bundle not in allowed:
                allowed[verdict.bundle.digest] = Gated(standing, verdict.bundle, verdict)
    entries = [
        entry
        for source in filter(None, (label, canaries))
        for scope in (cell, *items)
        if (entry := source.state.entries.get(scope))
    ]
    changed_at = max(content.brief_record(digest).time for digest in {entry.changed_in for entry in entries} if digest)
    ends = [end for verdict in current.values() if verdict.change and (end := verdict.change.expires)]
    canary, max_age = beside.get(cell), content.policy.gates(ref.product, ref.label).max_age
    assert label.record
    return Wanted(
        placement=Placement(ref.product, cell, ref.label),
        seq=label.record.seq,
        changed_at=changed_at,
        current=Gated("current", current[cell].bundle, current[cell]) if cell in current else None,
        canary=Gated("canary", canary.bundle, canary) if canary else None,
        canary_percent=_percent(canary) if canary else None,
        tenants={scope.partition("/")[2]: verdict.bundle.digest for scope, verdict in current.items() if scope != cell},
        allowed=allowed,
        failures=failures,
        break_glass_until=min(ends, default=None),
        max_age_until=label.record.time + max_age if max_age else None,
        tenant_canaries=canary_summary(
            (scope.partition("/")[2], verdict.bundle.digest, _percent(verdict) or 0)
            for scope, verdict in beside.items()
            if scope != cell
        ),
    )


def _percent(canary: Verdict) -> float | None:
    return canary.change.canary.percent if canary.change and canary.change.canary else None

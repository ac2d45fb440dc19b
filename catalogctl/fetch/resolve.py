"""What a reference gives, verified."""

from collections.abc import Callable
from datetime import datetime
from functools import cache, partial

from catalogctl.fetch.canary import scopes_named
from catalogctl.fetch.claims import signed_bundle
from catalogctl.fetch.history import record_at_time
from catalogctl.fetch.label import Label, Verdict, wanting
from catalogctl.fetch.parallel import both
from catalogctl.fetch.reader import Reader, holds_in
from catalogctl.fetch.served import served
from catalogctl.model.bundle import Bundle
from catalogctl.model.canary import bucket
from catalogctl.model.errors import CatalogError, NotFound, UsageError, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.record import Holds
from catalogctl.model.refs import DigestRef, LabelRef
from catalogctl.model.times import format_instant
from catalogctl.model.value import Value
from catalogctl.verify.decision import freshness, refusal


class Resolution(Value):
    """`label`, `seq` and `verdict` are None for a digest reference."""

    bundle: Bundle
    label: str | None = None
    seq: int | None = None
    verdict: Verdict | None = None
    # The canary that runs beside production here, whether or not the sticky key got it.
    canary: Verdict | None = None
    notes: tuple[str, ...] = ()
    # Only for a time in the past: what the labels said then fails today's policy, or its date is in doubt.
    error: CatalogError | None = None


def resolve(
    reader: Reader, ref: DigestRef | LabelRef, *, sticky: str | None = None, at: datetime | None = None
) -> Resolution:
    """A label with no scope must give one bundle in all of its scopes."""
    if at and (isinstance(ref, DigestRef) or at > reader.clock()):
        raise UsageError("--at takes a label, and a time that has passed", hint="Write PRODUCT/CELL:LABEL --at TIME.")
    if isinstance(ref, DigestRef):
        bundle, checks = signed_bundle(reader, ref.product, reader.content(ref.product).published(ref.digest))
        if error := refusal(checks, str(ref)):
            raise error
        return Resolution(bundle)

    doubts: list[CatalogError] = []
    view = cache(partial(_label, reader, ref, at, doubts))
    label, canaries = both(reader.store, partial(view, ref.label), partial(_canaries, reader, ref, at, view))
    try:
        scopes = scopes_named(label, ref.scope, partial(view, PRODUCTION))
        if not scopes:
            raise label.nothing_at(ref.scope)
    except NotFound:
        if not at:
            raise
        if doubts:
            raise doubts[0] from None
        hint = f"See `catalogctl log {label.chain.ref}`."
        raise NotFound(f"it held nothing at {format_instant(at)}", place=str(ref), hint=hint) from None

    def holds() -> Holds:
        if at:
            names = reader.policy.labels if ref.label in (CANARY, PRODUCTION) else [ref.label]
            return holds_in(view(name).state for name in names)
        return reader.holds(ref.product, ref.label, despite_failures=True)

    assert label.record
    stale = [f"{ref}: {check.detail}." for check in freshness(reader.policy, label.record, label.now) if not check.ok]
    resolutions = []
    for item in served(label, scopes, canaries, holds, past=at is not None).values():
        verdict, source = item.verdict, label
        terms = item.canary.change.canary if item.canary and item.canary.change else None
        if item.canary and canaries and terms and sticky and bucket(ref.product, sticky) < terms.percent:
            verdict, source = item.canary, canaries
        assert source.record
        notes = (*item.notes, *stale)
        error = verdict.error or (item.canary.error if item.canary else None)
        bundle = verdict.case.bundle if at and verdict.case else verdict.bundle
        if error:
            error.hint = "If the policy has changed since, ask again with --trust and the one of that time."
        error = next(iter(doubts), error)
        resolutions.append(
            Resolution(bundle, source.chain.label, source.record.seq, verdict, item.canary, notes, error)
        )
    if len({item.bundle.digest for item in resolutions}) > 1:
        raise UsageError(
            "its scopes hold different bundles", place=str(ref), hint=f"Name one, such as {label.ref(scopes[0])}."
        )
    return next((item for item in resolutions if item.error), resolutions[0])


def _label(reader: Reader, ref: LabelRef, at: datetime | None, doubts: list[CatalogError], name: str) -> Label:
    label = reader.label(ref.product, name, wanting(ref.scope))
    if at is None or label.record is None:
        return label
    record, doubt = record_at_time(label.chain, label.record, at, reader.advance)
    if doubt:
        doubts.append(doubt)
    if record:
        label.chain.check(record)
    return reader.label_at(ref.product, name, record, at)


def _canaries(reader: Reader, ref: LabelRef, at: datetime | None, view: Callable[[str], Label]) -> Label | None:
    if ref.label != PRODUCTION or CANARY not in reader.policy.labels:
        return None
    try:
        return view(CANARY)
    except VerificationError as error:
        if at:
            # That it fails today does not show that no canary ran then.
            raise
        reader.warn(f"The canary is not served. {error}")
        return None

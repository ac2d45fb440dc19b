"""Resolves a reference to one verified bundle, now or at a time in the past."""

from datetime import datetime
from functools import partial

from catalogctl.fetch.find_evidence import judge_bundle
from catalogctl.fetch.history import record_at_time
from catalogctl.fetch.product_reader import ProductReader
from catalogctl.fetch.reader import Reader
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError, NotFound, UsageError
from catalogctl.model.names import OWNERS
from catalogctl.model.record import bucket
from catalogctl.model.refs import DigestRef, LabelRef
from catalogctl.model.times import format_instant
from catalogctl.model.value import Value, replace
from catalogctl.verify.check_result import combined_error
from catalogctl.verify.entries import Verdict
from catalogctl.verify.inputs import Tip
from catalogctl.verify.what_is_served import LabelView, ScopeView, ViewOptions, label_view


class Resolution(Value, kw_only=True):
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
    """Raises unless the bundle passes. A label with no scope must give one bundle in all of its scopes."""
    if at and (isinstance(ref, DigestRef) or at.replace(microsecond=0) > reader.clock()):
        raise UsageError("--at takes a label, and a time that has passed", hint="Write PRODUCT/CELL:LABEL --at TIME.")
    product = reader.product(ref.product)
    if isinstance(ref, DigestRef):
        return Resolution(bundle=signed_bundle(product, ref.digest))
    options = ViewOptions(scopes=[ref.scope] if ref.scope else None, past=at is not None)
    view, doubt = _past_view(reader, ref, options, at) if at else (product.view(ref.label, options), None)
    if view.canary_error:
        reader.warn(f"The canary is not served. {view.canary_error}")
    scopes = [scope for scope in view.scopes.values() if scope.served]
    if not scopes and at:
        hint = f"See `catalogctl log {view.ref}`."
        raise doubt or NotFound(f"it held nothing at {format_instant(at)}", place=str(ref), hint=hint)
    if not scopes:
        raise view.nothing_at(ref.scope)
    resolutions = [_resolution(view, scope, sticky, past=at is not None) for scope in scopes]
    if len({each.bundle.digest for each in resolutions}) > 1:
        hint = f"Name one, such as {scopes[0].ref}."
        raise UsageError("its scopes hold different bundles", place=str(ref), hint=hint)
    resolution = next((each for each in resolutions if each.error), resolutions[0])
    stale = view.freshness.check(view.now) if view.freshness else None
    notes = (*resolution.notes, f"{ref}: {stale.detail}.") if stale and not stale.ok else resolution.notes
    return replace(resolution, notes=notes, error=doubt or resolution.error)


def signed_bundle(product: ProductReader, prefix: str) -> Bundle:
    """Returns the bundle with this digest if it is signed and not revoked. No gate is checked."""
    bundle, checks = judge_bundle(product, product.published(prefix))
    if error := combined_error(checks, str(DigestRef(product.name, prefix))):
        raise error
    return bundle


def _resolution(view: LabelView, scope: ScopeView, sticky: str | None, *, past: bool) -> Resolution:
    verdict, record = scope.served, view.record
    terms = scope.canary.canary_terms if scope.canary else None
    if terms and sticky and bucket(view.ref.product, sticky) < terms.percent:
        verdict, record = scope.canary, view.canary_record
    assert verdict and record
    bundle = verdict.facts.bundle if past and verdict.facts else verdict.bundle
    error = verdict.error or (scope.canary.error if scope.canary else None)
    if error:
        error.hint = "If the policy has changed since, ask again with --trust and the one of that time."
    return Resolution(
        bundle=bundle,
        label=record.header.label,
        seq=record.seq,
        verdict=verdict,
        canary=scope.canary,
        notes=scope.notes,
        error=error,
    )


def _past_view(
    reader: Reader, ref: LabelRef, options: ViewOptions, at: datetime
) -> tuple[LabelView, CatalogError | None]:
    product = reader.product(ref.product)
    doubts: list[CatalogError] = []

    def tip_then(label: str) -> Tip | None:
        newest = product.head(label).record
        # An operator's edit is judged by the whole history of owners, whenever it was served.
        if label == OWNERS or newest is None:
            return None
        record, doubt = record_at_time(product, newest, at, reader.advance)
        if doubt:
            doubts.append(doubt)
        return Tip(record.digest if record else None)

    view = product.run_with(partial(label_view, label=ref.label, options=options), now=at, tips=tip_then)
    return view, next(iter(doubts), None)

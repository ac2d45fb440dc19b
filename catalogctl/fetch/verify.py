"""Every check of a reference, listed."""

from collections.abc import Iterable, Sequence
from functools import partial

from catalogctl.fetch.canary import scopes_named
from catalogctl.fetch.chain import Chain
from catalogctl.fetch.claims import best_case, signed_bundle
from catalogctl.fetch.history import walk
from catalogctl.fetch.label import wanting
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.weights import weights_check
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.errors import BrokenHistory, CatalogError, NotFound, Rewound, VerificationError
from catalogctl.model.names import OWNERS, PRODUCTION
from catalogctl.model.record import Change, Record
from catalogctl.model.refs import DigestRef, LabelRef
from catalogctl.model.value import Value
from catalogctl.verify.decision import decide, freshness, refusal
from catalogctl.verify.facts import Check
from catalogctl.verify.policy import Party


class Result(Value):
    """One scope, or one bundle. `bundle_digest` is what was claimed; it is verified only if `ok`."""

    ref: str
    checks: tuple[Check, ...]
    bundle_digest: str | None = None
    # The label's newest record.
    seq: int | None = None
    record_digest: str | None = None
    bundle: Bundle | None = None

    @property
    def ok(self) -> bool:
        return bool(self.checks) and all(check.ok for check in self.checks)

    @property
    def error(self) -> CatalogError | None:
        return refusal(self.checks, self.ref)


class Asked(Value):
    history: bool = False
    min_seq: int | None = None
    # For a digest reference: the label whose gates it must pass.
    for_label: str | None = None
    # The digest of a folder of weights, which every bundle must name.
    weights: str | None = None


_USUAL = Asked()


def verify(reader: Reader, refs: Sequence[DigestRef | LabelRef], asked: Asked = _USUAL) -> list[Result]:
    """At least one result a reference. A store that does not answer raises, as that says nothing of what it holds."""

    def one(ref: DigestRef | LabelRef) -> list[Result]:
        try:
            if isinstance(ref, DigestRef):
                return [_verify_bundle(reader, ref, asked)]
            if results := _verify_label(reader, ref, asked):
                return results
            raise reader.label(ref.product, ref.label).nothing_at(None)
        except NotFound as error:
            return [Result(str(ref), (Check.failed("found", error),))]

    return [result for results in reader.store.gather(partial(one, ref) for ref in refs) for result in results]


def verify_all(reader: Reader, products: Iterable[str], asked: Asked = _USUAL) -> list[Result]:
    """Every scope of every label. Finding none is an error, so that a wrong registry never passes."""
    refs = [
        LabelRef(product, label) for product in products for label in [*reader.policy.labels, *[OWNERS] * asked.history]
    ]
    found = reader.store.gather(partial(_verify_label, reader, ref, asked) for ref in refs)
    if results := [result for results in found for result in results]:
        return results
    raise NotFound(
        "no label holds a bundle, so there is nothing to verify",
        place=reader.store.location,
        hint="Check the registry, or run `catalogctl push --to LABEL`.",
    )


def _verify_bundle(reader: Reader, ref: DigestRef, asked: Asked) -> Result:
    content = reader.content(ref.product)
    try:
        digest = content.published(ref.digest)
        if asked.for_label:
            bundle = content.bundle(digest)
            case = best_case(reader, bundle, asked.for_label, Change(digest), Party(), reader.clock())
            checks = decide(reader.policy, case, reader.clock())
        else:
            bundle, checks = signed_bundle(reader, ref.product, digest)
    except VerificationError as error:
        return Result(str(ref), (Check.failed("content", error),))
    return Result(
        str(DigestRef(ref.product, digest)),
        (Check.intact(bundle), *checks, *_weights(bundle, asked)),
        digest,
        bundle=bundle,
    )


def _verify_owners(reader: Reader, ref: LabelRef) -> list[Result]:
    try:
        record = reader.head(ref.product, OWNERS).record
    except VerificationError as error:
        return [Result(str(ref), (Check.failed("record", error),))]
    chain = reader.chain(ref.product, OWNERS)
    return (
        [Result(str(chain.ref), (_history(reader, chain, record),), None, record.seq, record.digest)] if record else []
    )


def _verify_label(reader: Reader, ref: LabelRef, asked: Asked) -> list[Result]:
    if ref.label == OWNERS:
        return _verify_owners(reader, ref)
    try:
        label = reader.label(ref.product, ref.label, wanting(ref.scope))
        record = label.record
        if asked.min_seq and (record is None or record.seq < asked.min_seq) and (record or ref.scope):
            found = f"its newest record is {record.seq}" if record else "it has no record"
            raise Rewound(
                f"{found}, below the {asked.min_seq} asked for", hint="Newer moves are hidden, or not copied yet."
            )
        scopes = scopes_named(label, ref.scope, partial(reader.label, ref.product, PRODUCTION))
    except VerificationError as error:
        return [Result(str(ref), (Check.failed("record", error),))]
    if record is None:
        return []
    head = reader.head(ref.product, ref.label)
    if head.settled and not head.hinted:
        reader.warn(f"The tag {label.chain.ref} is not at the newest record, so other tools see an older one or none.")
    signer = label.chain.signed(record).signature.party
    shared = [
        Check(
            "record", f"record {record.seq} ({short(record.digest)}) is signed by {signer} and follows the one before"
        )
    ]
    if asked.history:
        shared.append(_history(reader, label.chain, record))
    fresh = freshness(reader.policy, record, label.now)
    verdicts = label.verdicts(scopes)
    results = []
    for scope in scopes:
        verdict = verdicts[scope]
        bundle = verdict.case.bundle if verdict.case else None
        checks = (*shared, *verdict.checks, *fresh, *_weights(bundle, asked))
        name = str(label.ref(ref.scope or scope))
        results.append(Result(name, checks, verdict.entry.bundle, record.seq, record.digest, bundle))
    # A label with no live scope still has a history to answer for.
    return results or ([Result(str(ref), tuple(shared), None, record.seq, record.digest)] if asked.history else [])


def _history(reader: Reader, chain: Chain, head: Record) -> Check:
    count = 0
    # The promotions that rollbacks restore and the walk has not reached yet, each with its rollback.
    restored: dict[str, int] = {}
    try:
        for record in walk(chain, head):
            chain.signed(record)
            count += 1
            reader.advance("records")
            restored.pop(record.digest, None)
            restored |= {change.set_by: record.seq for change in record.changes.values() if change.set_by}
        for digest, seq in restored.items():
            raise BrokenHistory(f"rollback {seq} restores the record {short(digest)}, which is not in this history")
    except VerificationError as error:
        return Check.failed("history", error)
    return Check("history", f"all {count} records are signed by an allowed role, and each follows the one before")


def _weights(bundle: Bundle | None, asked: Asked) -> list[Check]:
    return [weights_check(bundle, asked.weights)] if bundle and asked.weights else []

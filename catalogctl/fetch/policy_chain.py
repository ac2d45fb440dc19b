"""Reads the published policy from its chain, starting from what the reader pins or remembers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from catalogctl.fetch.policy_proposals import PolicyProposal, proposals
from catalogctl.fetch.policy_walk import PolicyWalk
from catalogctl.fetch.product_reader import ProductReader, ReadSettings
from catalogctl.fetch.rounds import MAX_DELETED_ROUNDS, RawRecord, Rounds
from catalogctl.fetch.saved_policy import SavedChain, load_saved, save
from catalogctl.fetch.seen_records import SeenRecords
from catalogctl.model.digests import digest_of, short
from catalogctl.model.errors import (
    RESTORE_HINT,
    NewerFormat,
    Rewound,
    Tampered,
    Unreachable,
    Untrusted,
    VerificationError,
    WrongName,
)
from catalogctl.model.manifest import parse_manifest
from catalogctl.model.names import POLICY_LABEL, POLICY_REPOSITORY
from catalogctl.model.policy_version import VERSION, listed_in, version_in
from catalogctl.model.record import Pointer, Record
from catalogctl.model.tags import record_signature_tag
from catalogctl.model.times import utc_now
from catalogctl.model.value import Value, replace
from catalogctl.store.lag import MIN_SETTLE_SECONDS, LagWatch
from catalogctl.store.store import Store
from catalogctl.util.concurrency import both
from catalogctl.verify.admins import admin_signatures, signatures_lacking
from catalogctl.verify.policy import Policy
from catalogctl.verify.policy_steps import MAX_SIGNATURES, as_of, in_force, is_revocation_under, read_version
from catalogctl.verify.published_policy import POLICY_REF, ChainPlace, PolicyEvent, PublishedPolicy, TrustRoot


class _RoundsRead(Value):
    records: list[Record]
    # The last round, and whether it may still get its record.
    top: int
    is_top_open: bool
    # The record at the tag `policy`.
    tagged: Record | None


class PolicyChain:
    """The policy's chain in one store. It keeps nothing between calls, so threads can share it.

    The anchor says whom to believe: a root, or a policy whose admins must have signed a version in the chain.
    If the store has lost the last record that this reader saw, a read raises Rewound. A worker must still learn of new
    revocations then, so with `goes_on_if_rewound` that only shows in the place's `rewound_from`.
    Nothing is saved once `is_forgotten` is true, since that would put back what `forget` has dropped.
    """

    def __init__(
        self,
        store: Store,
        anchor: TrustRoot | Policy,
        memory: SeenRecords | None = None,
        lag: LagWatch | None = None,
        *,
        clock: Callable[[], datetime] = utc_now,
        warn: Callable[[str], None] = lambda message: None,
        goes_on_if_rewound: bool = False,
        is_forgotten: Callable[[], bool] = lambda: False,
    ) -> None:
        self._anchor, self._memory, self._goes_on_if_rewound = anchor, memory, goes_on_if_rewound
        self._lag, self._clock, self._warn = lag or LagWatch(), clock, warn
        self._may_wait, self._is_forgotten = lag is not None, is_forgotten
        self._repository = store.repository(POLICY_REPOSITORY)
        self._location = store.location
        self._rounds = Rounds(self._repository, POLICY_LABEL)

    def read(self) -> PublishedPolicy | None:
        """Returns the policy in force, or None if the anchor is a policy whose admins have signed no version here."""
        if isinstance(self._anchor, Policy) and not self._anchor.admins:
            return None
        self._lag.catch_up()
        if known := self.remembered():
            place = known.place
            checks: list[Callable[[], bool]] = [
                partial(self._is_stored, place.last.pointer),
                partial(self._is_quiet, place),
                partial(self._tag_shows_nothing_new, place),
            ]
            return known if all(self._repository.gather(checks)) else self._go_on(known)
        found = self._from_the_start()
        if found is None:
            return None
        product, walk, rounds = found
        return self._saved(self._in_force(product, walk.place(rounds.top, rounds.is_top_open)))

    def poll(self, known: PublishedPolicy) -> PublishedPolicy:
        """Returns the policy in force. If nothing is new, that takes one request and is `known` itself."""
        return as_of(known, self._clock()) if self._is_quiet(known.place) else self._go_on(known)

    def recheck(self, known: PublishedPolicy) -> PublishedPolicy:
        """Does what `poll` does, but also finds records that no door leads to, and notices a lost last record."""
        return self._go_on(known)

    def remembered(self) -> PublishedPolicy | None:
        """Returns what was verified last, without asking the store. It is None if that does not satisfy the anchor."""
        seen = self._seen()
        saved = load_saved(self._memory) if self._memory else None
        if saved is None or (seen and seen.digest not in saved.known):
            return None
        with suppress(VerificationError):
            return self._restore(saved)
        return None

    def history(self) -> list[PolicyEvent]:
        """Returns every version, revocation and renewal, oldest first."""
        found = self._from_the_start()
        return [event for event in found[1].events.values() if event.action != "confirm"] if found else []

    def pending(self) -> list[PolicyProposal]:
        """Returns the proposals for the next version that an admin has signed."""
        known = self.read()
        return proposals(self._product(), known, self._anchor if isinstance(self._anchor, Policy) else None)

    def _product(self, cached: Mapping[str, bytes] | None = None, *, offline: bool = False) -> ProductReader:
        nobody = Policy.trusting_nobody()
        policy = replace(nobody, document={**nobody.document, "domain": self._anchor.domain})
        settings = ReadSettings(lag=LagWatch(), clock=self._clock)
        return ProductReader(POLICY_REPOSITORY, None if offline else self._repository, policy, settings, cached)

    def _seen(self) -> Pointer | None:
        return self._memory.recall(POLICY_REPOSITORY, POLICY_LABEL) if self._memory else None

    def _require_folder(self) -> None:
        if self._memory and self._seen():
            self._memory.require_registry_folder()

    def _is_stored(self, record: Pointer) -> bool:
        manifest = self._rounds.record_at(record.seq) or self._at_the_tag()
        if manifest is None:
            self._require_folder()
        return isinstance(manifest, bytes) and digest_of(manifest) == record.digest

    def _at_the_tag(self) -> bytes | None:
        """Returns the manifest at the tag that writers move. Anyone can put anything there, so it is only a hint."""
        with suppress(VerificationError):
            return self._repository.get_manifest(POLICY_LABEL)
        return None

    def _tagged(self, product: ProductReader) -> Record | None:
        with suppress(VerificationError):
            if manifest := self._at_the_tag():
                return product.record(product.downloads.add_manifest(manifest))
        return None

    def _tag_shows_nothing_new(self, place: ChainPlace) -> bool:
        manifest = self._at_the_tag()
        return manifest is None or digest_of(manifest) in place.known

    def _is_quiet(self, place: ChainPlace) -> bool:
        """Returns whether there is nothing to read. What was missing from the store is looked for again."""
        if place.rewound_from or any(isinstance(doubt, Tampered) for doubt in place.doubts.values()):
            return False
        return self._rounds.nothing_after(place.top - 1 if place.is_top_open else place.top, place.top)

    def _shows_late(self, record: Pointer) -> bool:
        """The command before this one may have written the record to a registry that lags."""
        if self._may_wait:
            self._lag.sleep(max(self._lag.settle, MIN_SETTLE_SECONDS))
        return self._is_stored(record)

    def _restore(self, saved: SavedChain) -> PublishedPolicy | None:
        product = self._product(saved.objects, offline=True)
        records = [product.record(digest) for digest in saved.records]
        root = next(self._roots(product, records), None)
        if root is None or not saved.known.difference(saved.doubts).issuperset(root.records):
            return None
        walk = PolicyWalk(product, _pins(product, root), ChainPlace())
        for record in records:
            walk.replay(record)
        walk.known, walk.tips, walk.missed_in = set(saved.known), set(saved.tips), dict(saved.missed_in)
        walk.doubts |= saved.errors()
        # After an upgrade, a version that could not be read may count, and all after it must be judged again.
        unread = [digest for digest, doubt in saved.errors().items() if isinstance(doubt, NewerFormat)]
        steps = filter(None, (walk.judge(product.record(digest)) for digest in unread))
        if len(walk.versions) < root.version or any(step.event for step in steps):
            return None
        place = replace(walk.place(saved.top, saved.is_top_open), rewound_from=saved.rewound_from)
        return self._in_force(product, place)

    def _from_the_start(self) -> tuple[ProductReader, PolicyWalk, _RoundsRead] | None:
        self._require_folder()
        product, seen = self._product(), self._seen()
        pinned = self._anchor.records if isinstance(self._anchor, TrustRoot) else ()
        rounds = self._read_rounds(product, 1)
        records = rounds.records
        floor = max((product.record(each).seq for each in pinned if product.downloads.find_manifest(each)), default=0)
        if rounds.top < floor:
            # The root's records are found by their digests, so the tags of their rounds may be gone.
            rounds = self._read_rounds(product, floor + 1)
        refusal: VerificationError | None = None
        for root in self._roots(product, records):
            try:
                walk = _walk_from(root, product, rounds.records, self._location)
            except VerificationError as error:
                refusal = error
                continue
            if rounds.tagged and rounds.tagged.seq > floor:
                rounds = _with_tagged(walk, rounds)
            if seen and (seen.digest not in walk.known or isinstance(walk.doubts.get(seen.digest), Tampered)):
                raise rewound(seen)
            return product, walk, rounds
        if refusal and (isinstance(self._anchor, TrustRoot) or isinstance(refusal, Tampered)):
            raise refusal
        if seen and (refusal or all(record.digest != seen.digest for record in records)):
            raise rewound(seen)
        # Falling back to the policy's file would drop a revocation that was made under it.
        assert isinstance(self._anchor, Policy)
        for record in records:
            if record.header.action == "revoke" and product.run(is_revocation_under, record, self._anchor):
                cause = f"{record} is a revocation under this policy, and the chain lacks the policy's version"
                raise Tampered(cause, place=str(POLICY_REF), hint=RESTORE_HINT)
        return None

    def _roots(self, product: ProductReader, records: Sequence[Record]) -> Iterator[TrustRoot]:
        """Yields the anchor, or for a policy a root at each version that enough of its admins have signed."""
        anchor = self._anchor
        if isinstance(anchor, TrustRoot):
            yield anchor
            return
        for record in records if anchor.admins else ():
            if digest := version_in(record):
                references = listed_in(record, VERSION)[:MAX_SIGNATURES]
                signatures = product.run(admin_signatures, anchor, digest, references)
                if not signatures_lacking(anchor, signatures):
                    yield TrustRoot(anchor.domain, signatures[0].says.version, digest)

    def _go_on(self, known: PublishedPolicy) -> PublishedPolicy:
        product, place, last = self._product(known.objects), known.place, known.place.last
        walk = PolicyWalk(product, {}, place)
        walk.retry(place.top)
        first = place.top if place.is_top_open else place.top + 1
        if len(walk.events) > len(place.events):
            # What was passed over while that record was in doubt may count now.
            first = last.seq + 1
        # The store has gone back if it lacks this record, and nothing in it builds on that.
        mark = place.rewound_from or last.pointer
        is_stored, rounds = both(
            self._repository, partial(self._is_stored, mark), partial(self._read_rounds, product, first)
        )
        if rounds.top < place.top:
            rounds = replace(rounds, top=place.top, is_top_open=place.is_top_open)
        for record in rounds.records:
            walk.take(record)
        # A store that has gone back gives its new records rounds that this reader has passed. Only the tag shows those.
        rounds = _with_tagged(walk, rounds)
        is_rewound = not is_stored and mark.digest in walk.tips and not self._shows_late(mark)
        if is_rewound and not self._goes_on_if_rewound:
            raise rewound(mark)
        reached = replace(walk.place(rounds.top, rounds.is_top_open), rewound_from=mark if is_rewound else None)
        if _progress(reached) == _progress(place):
            return as_of(known, self._clock())
        published = self._in_force(product, reached, known.objects)
        if (published.current, published.revocations) == (known.current, known.revocations):
            # Callers verify their labels again when the policy is another object, which a renewal does not call for.
            published = replace(published, policy=known.policy)
        return self._saved(published)

    def _read_rounds(self, product: ProductReader, first: int) -> _RoundsRead:
        tagged = self._tagged(product)
        found, _ = both(
            self._repository,
            partial(self._rounds.read_from, first, tagged.seq if tagged else 0),
            partial(product.downloads.prefetch, _manifests_of(tagged) if tagged and tagged.seq >= first else ()),
        )
        fetched = self._repository.gather(partial(_fetch, product, *item) for item in enumerate(found, first))
        top = fetched[-1] if fetched else None
        # A registry that lags can show a record before its signature.
        is_unsigned = top is not None and record_signature_tag(top.digest) not in product.downloads.objects.data
        is_top_open = bool(found) and (found[-1] is None or is_unsigned)
        return _RoundsRead([record for record in fetched if record], first + len(found) - 1, is_top_open, tagged)

    def _in_force(
        self, product: ProductReader, place: ChainPlace, earlier: Mapping[str, bytes] | None = None
    ) -> PublishedPolicy:
        data = {**(earlier or {}), **product.downloads.objects.data}
        manifests = [name for event in place.events for name in _manifests_of(event.record)]
        for digest, doubt in place.doubts.items():
            # A signature that did not verify is not kept, so that a restored one is noticed.
            manifests += _manifests_of(product.record(digest)) if isinstance(doubt, NewerFormat) else [digest]
        floor = self._anchor.version if isinstance(self._anchor, TrustRoot) else 1
        return in_force(place, floor, _with_blobs(manifests, data), self._clock())

    def _saved(self, published: PublishedPolicy) -> PublishedPolicy:
        if self._memory and not self._is_forgotten():
            try:
                save(self._memory, published)
            except Unreachable as error:
                self._warn(str(error))
        return published


def _with_tagged(walk: PolicyWalk, rounds: _RoundsRead) -> _RoundsRead:
    """Takes the record at the tag. If it counts and no round showed it, the chain now ends there."""
    tagged = rounds.tagged
    if tagged is None:
        return rounds
    if tagged.seq > rounds.top + MAX_DELETED_ROUNDS:
        walk.doubt_if_genuine(tagged)
        return rounds
    walk.take(tagged)
    is_the_end = tagged.seq > rounds.top and tagged.digest in walk.events
    return replace(rounds, top=tagged.seq, is_top_open=False) if is_the_end else rounds


def _progress(place: ChainPlace) -> tuple[object, ...]:
    """Returns what differs between two places if a reader has learned anything between them."""
    doubts = {digest: doubt.code for digest, doubt in place.doubts.items()}
    return place.known, doubts, place.top, place.is_top_open, place.rewound_from


def _walk_from(root: TrustRoot, product: ProductReader, records: Sequence[Record], location: str) -> PolicyWalk:
    """Takes the records that the root pins and then the later ones, so none can be slipped in below the root."""
    missing = Untrusted(
        f"the store's policy does not lead to version {root.version} ({short(root.digest)}) of {root.domain} with "
        "all the records that the root pins",
        place=str(POLICY_REF),
        hint=f"Check that {location} is the registry that this root was exported from. If it is a mirror, copy to "
        "it again; if it has lost data, restore it.",
    )
    if not all(map(product.downloads.find_manifest, (root.digest, *root.records))):
        raise missing
    walk = PolicyWalk(product, _pins(product, root), ChainPlace())
    pinned = sorted(map(product.record, root.records), key=lambda record: record.seq)
    floor = pinned[-1].seq if pinned else 0
    for record in pinned:
        walk.take(record)
    damage = next((doubt for doubt in walk.doubts.values() if isinstance(doubt, Tampered)), None)
    if damage or not walk.events.keys() >= set(root.records):
        raise damage or missing
    for record in records:
        if record.seq > floor:
            walk.take(record)
    if len(walk.versions) < root.version:
        raise next(iter(walk.doubts.values()), missing)
    return walk


def _pins(product: ProductReader, root: TrustRoot) -> dict[int, str]:
    """Returns the digest of the root's version and of each before it, by number."""
    pins: dict[int, str] = {}
    digest: str | None = root.digest
    for number in range(root.version, 0, -1):
        content = product.run(read_version, digest) if digest else None
        if not (digest and content) or (content.number, content.policy.get("domain")) != (number, root.domain):
            raise WrongName(
                f"{short(root.digest)} is not version {root.version} of the policy of {root.domain}",
                place=str(POLICY_REF),
                hint="Get the root again, with `catalogctl export root`.",
            )
        pins[number], digest = digest, content.previous
    return pins


def _fetch(product: ProductReader, seq: int, raw: RawRecord) -> Record | None:
    """Returns a round's record, having fetched what judging it will need. Anything else in the round gives None."""
    with suppress(VerificationError):
        if isinstance(raw, bytes) and (record := product.record(product.downloads.add_manifest(raw))).seq == seq:
            product.downloads.prefetch(_manifests_of(record))
            return record
    return None


def _manifests_of(record: Record) -> list[str]:
    """Returns the manifests that judging the record reads."""
    names = [record.digest, record_signature_tag(record.digest), version_in(record)]
    return [*filter(None, names), *listed_in(record, VERSION)[:MAX_SIGNATURES]]


def _with_blobs(manifests: Sequence[str], data: Mapping[str, bytes]) -> dict[str, bytes]:
    names = list(manifests)
    for name in manifests:
        with suppress(VerificationError, KeyError):
            names += [layer.digest for layer in parse_manifest(data[name]).layers]
    return {name: data[name] for name in names if name in data}


def rewound(seen: Pointer) -> Rewound:
    return Rewound(
        f"this reader has seen record {seen.seq} ({short(seen.digest)}) of the policy, and the store's chain lacks it",
        place=str(POLICY_REF),
        hint="A version or a revocation may have been hidden. If the store was reset on purpose, run "
        f"`catalogctl forget {POLICY_REF}`.",
    )

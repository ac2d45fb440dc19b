"""One label's chain of records: finding its head, and verifying it."""

from collections.abc import Callable, Iterable
from functools import partial

from catalogctl.fetch.content import Content
from catalogctl.fetch.memory import Memory
from catalogctl.fetch.parallel import both
from catalogctl.fetch.rounds import Rounds, Slot
from catalogctl.model.digests import short
from catalogctl.model.errors import Rewound, Unreachable, Untrusted, VerificationError
from catalogctl.model.record import Pointer, Record, State, state_of
from catalogctl.model.refs import LabelRef
from catalogctl.model.tags import record_signature_tag
from catalogctl.model.value import Value, replace
from catalogctl.verify.facts import Evidence, SignedRecord
from catalogctl.verify.records import check_names, check_signature, check_step

# A reader that has been away for longer checks descent and the last step, so that a read stays a few requests.
MAX_STEPS_CHECKED = 16

Wanted = Callable[[Record], Iterable[str]]


class Head(Value):
    """The newest record, verified; None if the label has never moved."""

    record: Record | None
    # The last round that has a door.
    top: int
    settled: bool
    # Whether the tag LABEL points at `record`.
    hinted: bool = False

    @property
    def state(self) -> State:
        return state_of(self.record)


class Found(Value):
    """The highest record's bytes, not yet verified."""

    seq: int
    manifest: Slot
    top: int
    settled: bool
    hinted: bool


class Chain:
    def __init__(self, content: Content, rounds: Rounds, memory: Memory | None, warn: Callable[[str], None]) -> None:
        self.content = content
        self.rounds = rounds
        self.label = rounds.label
        self.ref = LabelRef(content.product, rounds.label)
        self._memory = memory
        self._warn = warn
        self.known = memory.recall(content.product, self.label) if memory else None

    def head(self, wanted: Wanted = lambda record: ()) -> Head:
        """`wanted` names the manifests that the caller will read next, so that they are fetched alongside."""
        return self.verified(self.find(wanted))

    def find(self, wanted: Wanted = lambda record: ()) -> Found:
        hint = self._hint()
        if hint and (self.known is None or hint.seq >= self.known.seq):
            ahead = [record_signature_tag(hint.digest), *(step.digest for step in hint.ancestors[:1]), *wanted(hint)]
            manifest, more = self._look(hint.seq, ahead)
            if self._is_signed(hint):
                return self._climb(hint.seq, manifest or hint.artifact.manifest, more, hint)
        floor = self.known.seq if self.known else 0
        manifest, more = self._look(floor, [])
        return self._climb(floor, manifest, more, hint if hint and hint.pointer == self.known else None)

    def verified(self, found: Found) -> Head:
        try:
            if isinstance(found.manifest, VerificationError):
                raise found.manifest
            record = self.content.keep_record(found.manifest) if found.manifest else None
            if record:
                self.check(record, found.seq)
            self.check_descent(record)
        except VerificationError as error:
            error.place = str(self.ref)
            error.hint = error.hint or (
                "Check the policy. If the record is bad, find out who wrote it; then a releaser goes on from the "
                f"last good one with `catalogctl renew {self.ref} --repair DIGEST`."
            )
            raise
        if record and found.settled:
            self.remember(record)
        return Head(record, found.top, found.settled, found.hinted)

    def check(self, record: Record, seq: int | None = None) -> None:
        """A record's names, signature, role and last step."""
        check_names(self.content.policy, self.ref.product, self.label, record, seq)
        self.content.prefetch([record_signature_tag(record.digest), *(step.digest for step in record.ancestors[:1])])
        self.signed(record)
        check_step(record, self.previous(record))

    def check_descent(self, record: Record | None) -> None:
        """It was built on the record that this reader remembers."""
        if self.known is None:
            return
        if record is None or not self.content.descends(record, self.known):
            raise _rewound(self.ref, self.known, record)
        if record.seq - self.known.seq <= MAX_STEPS_CHECKED:
            self.content.prefetch(step.digest for step in record.ancestors if step.seq >= self.known.seq)
            while record and record.seq > self.known.seq:
                previous = self.previous(record)
                check_step(record, previous)
                record = previous

    def signed(self, record: Record) -> SignedRecord:
        check_names(self.content.policy, self.ref.product, self.label, record)
        manifest = self.rounds.after_lag(partial(self.content.find_manifest, record_signature_tag(record.digest)))
        if manifest is None:
            raise Untrusted(f"record {record.seq} ({short(record.digest)}) has no signature")
        signature = self.relied_on(self.content.keep_evidence(manifest), record)
        check_signature(self.content.policy, record, signature)
        return SignedRecord(record, signature)

    def previous(self, record: Record) -> Record | None:
        if record.previous is None:
            return None
        previous = self.content.record(record.previous.digest)
        check_names(self.content.policy, self.ref.product, self.label, previous, record.previous.seq)
        return previous

    def relied_on(self, evidence: Evidence, record: Record) -> Evidence:
        """`evidence` as it stands for `record`: a retired key counts only up to its last record."""
        last = (evidence.party.retired_at or {}).get(str(self.ref))
        if last and self.content.descends(self.content.brief_record(last), record.pointer):
            return replace(evidence, before_retirement=True)
        return evidence

    def remember(self, record: Record) -> None:
        if self.known == record.pointer:
            return
        self.known = record.pointer
        if self._memory:
            try:
                self._memory.remember(self.ref.product, self.label, record.pointer)
            except Unreachable as error:
                self._warn(str(error))

    def _hint(self) -> Record | None:
        """The record at the tag LABEL. Anyone can put anything there, so what is not one of ours is passed over."""
        try:
            manifest = self.content.repository.get_manifest(self.label)
            return self.content.keep_record(manifest) if manifest else None
        except VerificationError:
            return None

    def _is_signed(self, record: Record) -> bool:
        try:
            self.signed(record)
        except VerificationError:
            return False
        return True

    def _look(self, seq: int, ahead: list[str]) -> tuple[Slot, bool]:
        """The record of round `seq` and whether the next has a door, in one round trip."""
        repository, rounds = self.content.repository, self.rounds
        look = partial(
            both, repository, lambda: rounds.record_at(seq) if seq else None, lambda: rounds.has_door(seq + 1)
        )
        return both(repository, look, partial(self.content.prefetch, ahead))[0]

    def _climb(self, floor: int, manifest: Slot, more: bool, hint: Record | None) -> Found:
        seq = top = floor
        if more:
            top = self.rounds.last_door(floor + 1)
            seq, manifest = self.rounds.highest_record(top, floor + 1) or (floor, manifest)
        hinted = hint is not None and manifest == hint.artifact.manifest
        # Only a missing door that was seen after the record settles it; these two were known before the look.
        known_before = hinted or top == (self.known.seq if self.known else 0)
        settled = seq == top and (known_before or not self.rounds.has_door(top + 1))
        return Found(seq, manifest, top, settled, hinted)


def _rewound(ref: LabelRef, known: Pointer, found: Record | None) -> Rewound:
    now = f"the store's record {found.seq} does not descend from it" if found else "the store no longer has it"
    return Rewound(
        f"this reader has seen record {known.seq} ({short(known.digest)}), and {now}",
        hint=f"Moves may have been hidden. If the store was reset on purpose, run `catalogctl forget {ref}`.",
    )

"""Carrying out a planned move: rounds, until a settled record descends from the move's own."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from catalogctl.fetch.chain import Found, Head
from catalogctl.fetch.parallel import both
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Conflict, Malformed, TagRefused, Unreachable
from catalogctl.model.manifest import EMPTY_BLOB
from catalogctl.model.record import Header, Record
from catalogctl.model.statement import RecordPredicate, build_statement
from catalogctl.model.tags import record_signature_tag, record_tag
from catalogctl.model.value import replace
from catalogctl.publish.attach import attach
from catalogctl.publish.move import Move, Moved, Mover
from catalogctl.publish.repair import RepairedHead, writers_head
from catalogctl.publish.turns import close_gaps, take_round
from catalogctl.model.envelope import index_entry, referrer, subject_and_envelope
from catalogctl.store.content import ReadsLag
from catalogctl.store.referrers import index_referrers
from catalogctl.store.transfer import put_artifact

MAX_ATTEMPTS = 60
_PATIENCE_POLLS = 7
_MAX_UNSEEN_CLAIMS = 2
_FIRST_PAUSE_SECONDS = 0.025
_MAX_PAUSE_SECONDS = 0.5


def carry_out(mover: Mover, moves: Sequence[Move]) -> list[Moved]:
    """Each move is atomic. They are for different labels or products, and run side by side."""
    if mover.check_workers:
        mover.check_workers(mover.reader, moves)
    if mover.dry_run:
        return [outcome for move in moves for outcome in move.outcomes]
    done = mover.reader.store.gather(_Writer(mover, move).run for move in moves)
    return [outcome for outcomes in done for outcome in outcomes]


class _Writer:
    def __init__(self, mover: Mover, move: Move) -> None:
        self._mover = mover
        self._move = move
        self._reader = mover.reader
        self._chain = mover.reader.chain(move.ref.product, move.ref.label)
        self._repository = mover.reader.store.repository(move.ref.product)
        self._id = os.urandom(16).hex()
        # The records that make this move. Whichever lands, the others never can: each is built on a head without them.
        self._written: list[Record] = []
        self._contended = False
        self._unseen_claims = 0
        self._unkept = move.kept

    def run(self) -> list[Moved]:
        try:
            return self._take_rounds()
        except Unreachable as error:
            error.place = error.place or str(self._move.ref)
            if self._written:
                error.hint = f"The move may or may not land. {error.hint or 'Run it again.'}"
            raise

    def _take_rounds(self) -> list[Moved]:
        head = self._move.start
        for attempt in range(MAX_ATTEMPTS):
            head = self._wait_for_others(head, attempt)
            pending = self._is_pending(head)
            if head.settled and not pending:
                return self._finish(head)
            seq = head.top + 1
            won, _ = both(self._repository, partial(self._take_round, seq), self._keep)
            if won and (settled := self._write(seq, head)):
                head = settled
                continue
            self._contended = True
            self._pause(min(attempt, 4))
            head = self._read()
        cause, place = f"other writers took {MAX_ATTEMPTS} rounds in a row", str(self._move.ref)
        # A conflict promises that the move never lands.
        if self._written:
            raise Unreachable(cause, place=place, hint="Run it again.")
        raise Conflict(cause, place=place, hint="Nothing was changed. Run it again.")

    def _read(self) -> Head:
        return writers_head(self._mover, self._chain, self._chain.find())

    def _wait_for_others(self, head: Head, attempt: int) -> Head:
        """Entering the next round would orphan the record of a winner who is still at work. One who died is left."""
        polls = 0
        for _ in range(MAX_ATTEMPTS):
            if head.settled or polls >= _PATIENCE_POLLS + attempt:
                break
            self._contended = True
            self._pause(polls)
            top, head = head.top, self._read()
            polls = polls + 1 if head.top == top else 0
        return head

    def _pause(self, step: int) -> None:
        seconds = min(_FIRST_PAUSE_SECONDS * 1.5**step, _MAX_PAUSE_SECONDS)
        self._reader.sleep(seconds * self._mover.jitter.uniform(0.5, 1.5))

    def _landed(self, head: Head) -> Record | None:
        descends = self._chain.content.descends
        return next((own for own in self._written if head.record and descends(head.record, own.pointer)), None)

    def _is_pending(self, head: Head) -> bool:
        """Whether a record on `head` must make the move. Raises if the move can no longer be made."""
        if self._landed(head):
            return False
        move, before, now = self._move, self._move.start.state, head.state
        changed = sorted(scope for scope in move.watched if now.entries.get(scope) != before.entries.get(scope))
        if not changed:
            return bool(move.changes) or move.renews or isinstance(head, RepairedHead)
        # An orphaned record comes back if a slow writer builds on it, so only a settled head says that it never will.
        if self._written and not head.settled:
            return False
        holding = ", ".join(f"{scope} now has {short(now.bundle(scope) or 'nothing')}" for scope in changed[:5])
        raise Conflict(
            f"someone else moved it meanwhile: {holding}",
            place=str(move.ref),
            hint=f"This move was not made. See `catalogctl log {move.ref}`, and run it again if you still want it.",
        )

    def _take_round(self, seq: int) -> bool:
        if not self._move.kept:
            # A claim names the empty blob, which is there wherever a bundle is.
            self._repository.put_blob(EMPTY_BLOB)
        try:
            return take_round(self._repository, self._chain.rounds, seq)
        except ReadsLag:
            self._unseen_claims += 1
            if self._unseen_claims == _MAX_UNSEEN_CLAIMS:
                raise
            return False

    def _keep(self) -> None:
        def keep(tag: str) -> None:
            if not self._repository.has_manifest(tag):
                digest = self._unkept[tag]
                if brought := self._reader.brought.get(digest):
                    attach(self._repository, [(subject_and_envelope(brought.manifest)[0], brought)])
                else:
                    self._repository.put_manifest(self._chain.content.manifest(digest, "the artifact"), tag)

        # Its two layers, its signature and the empty config.
        uploads = partial(self._repository.expect_blobs, 4)
        self._repository.gather([uploads, *(partial(keep, tag) for tag in self._unkept)])
        self._unkept = {}

    def _write(self, seq: int, seen: Head) -> Head | None:
        """As the winner of `seq`. Returns the new head if it is settled at once."""
        base = self._base_below(seq, seen)
        pending = self._is_pending(base)
        record = self._record(seq, base, pending)
        header, signer = record.header, self._mover.signer
        assert signer
        predicate = RecordPredicate(header.domain, header.product, header.label, seq)
        envelope = signer.sign(build_statement([record.digest], predicate.type, predicate))
        signature = referrer(envelope, predicate.type, record.artifact.descriptor)
        repository, content = self._repository, self._chain.content
        # A record that readers refuse would stop the label, so it passes their checks before it goes up.
        content.adopt(record, signature)
        self._chain.check(record, seq)
        if pending:
            self._written.append(record)
        repository.gather(
            [
                partial(put_artifact, repository, signature, record_signature_tag(record.digest)),
                *(partial(repository.put_blob, blob) for blob in record.artifact.blobs[1:]),
            ]
        )
        calls: list[Callable[[], bool]] = [partial(self._put_record, record), partial(self._index_signature, record)]
        return Head(record, seq, settled=True) if repository.gather(calls)[0] else None

    def _base_below(self, seq: int, seen: Head) -> Head:
        """The highest record below `seq`: `seen`, unless a later round has one by now."""
        later = range(seen.record.seq + 1 if seen.record else 1, seq)
        close_gaps(self._repository, self._chain.label, later[:-1])
        if highest := self._chain.rounds.highest_record(seq - 1, later.start):
            return writers_head(self._mover, self._chain, Found(*highest, seq - 1, settled=False, hinted=False))
        return seen

    def _record(self, seq: int, base: Head, pending: bool) -> Record:
        """With the move's changes, or else one that changes nothing and so settles the records before it."""
        move, mover, policy = self._move, self._mover, self._reader.policy
        acts = pending and (bool(move.changes) or move.action == "renew")
        header = Header(
            domain=policy.domain,
            product=move.ref.product,
            label=move.ref.label,
            seq=seq,
            move=self._id,
            action=move.action if acts else "confirm",
            time=self._move.time,
            policy=policy.digest,
            reason=move.reason or mover.reason,
            commit=mover.commit(),
            repairs=base.failed if isinstance(base, RepairedHead) else None,
        )
        return Record.build(header, base.record, move.changes if acts else {}, move.lifts if acts else frozenset())

    def _put_record(self, record: Record) -> bool:
        """Whether the record is settled."""
        try:
            self._repository.put_manifest(record.artifact.manifest, record_tag(self._chain.label, record.seq))
        except TagRefused:
            raise Malformed(
                f"round {record.seq} already has a record that did not win it",
                place=str(self._move.ref),
                hint="Someone writes outside the protocol, or this registry's reads lag: set `settle` in catalog.yaml.",
            ) from None
        return not self._chain.rounds.has_door(record.seq + 1)

    def _finish(self, head: Head) -> list[Moved]:
        move, own = self._move, self._landed(head)
        if head.record:
            self._chain.remember(head.record)
            self._point_at(head)
        self._reader.moved(move.ref.product, move.ref.label, replace(head, hinted=True))
        return [replace(outcome, seq=own.seq) if outcome.changed and own else outcome for outcome in move.outcomes]

    def _point_at(self, head: Head) -> None:
        """Moves the tag LABEL, for other tools and as a place for readers to start. The move is done either way."""
        try:
            for _ in range(MAX_ATTEMPTS):
                if head.hinted or not head.settled or not head.record:
                    return
                if head.record not in self._written:
                    self._index_signature(head.record)
                self._repository.put_manifest(head.record.artifact.manifest, self._chain.label)
                if not self._contended:
                    return
                # That may have overwritten the work of a faster writer.
                head = self._read()
        except CatalogError as error:
            self._reader.warn(
                f"The tag {self._move.ref} was not moved ({error.message}). catalogctl reads the newest record "
                "all the same; other tools do not."
            )

    def _index_signature(self, record: Record) -> bool:
        signature = self._chain.content.find_manifest(record_signature_tag(record.digest))
        return bool(signature and index_referrers(self._repository, record.digest, [index_entry(signature)]))

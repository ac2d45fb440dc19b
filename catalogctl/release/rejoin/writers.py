"""Writes the source's records that take in a mirror's own records and holds."""

from collections.abc import Mapping, Sequence

from catalogctl.fetch.policy_chain import PolicyChain
from catalogctl.fetch.product_reader import Head
from catalogctl.model.errors import Conflict
from catalogctl.model.manifest import EMPTY_BLOB, Artifact
from catalogctl.model.policy_version import MERGED
from catalogctl.model.record import Change, Record
from catalogctl.model.refs import LabelRef
from catalogctl.model.tags import content_tag
from catalogctl.model.value import replace
from catalogctl.release.move_plan import MovePlan
from catalogctl.release.policy_writer import PolicyWriter
from catalogctl.release.record_writer import RecordWriter, signed_statements
from catalogctl.release.round_lock import close_gaps
from catalogctl.release.write_context import WriteContext
from catalogctl.store.artifact_io import put_artifact
from catalogctl.verify.forced_moves import rejoin_move, undos_lacking
from catalogctl.verify.published_policy import POLICY_REF, PublishedPolicy


def _past_mirror(context: WriteContext, ref: LabelRef, head: Head, mirror_top: int) -> Head:
    """Closes the rounds that the mirror has used, so that its readers, who are past those, find the next record."""
    if mirror_top <= head.top:
        return head
    repository = context.reader.store.repository(ref.product)
    repository.put_blob(EMPTY_BLOB)
    close_gaps(repository, context.reader.lag, ref.label, range(head.top + 1, mirror_top + 1))
    return replace(head, top=mirror_top, settled=False)


class RejoinWriter(RecordWriter):
    """Writes a `confirm`. It builds on the forced records if the source has not moved, and otherwise names the last."""

    def __init__(self, context: WriteContext, forced: Sequence[Record], mirror_top: int) -> None:
        """`forced` has the newest record first."""
        header, self._last, self._shared = forced[0].header, forced[0], forced[-1].previous
        ref = LabelRef(header.product, header.label)
        start = context.reader.head(ref.product, ref.label)
        plan = MovePlan(ref=ref, action="confirm", start=start, time=context.reader.clock(), renews=True)
        super().__init__(context, plan, _past_mirror(context, ref, start, mirror_top))
        self._builds_on_forced = self._is_shared(start)
        if not self._builds_on_forced:
            self._id = rejoin_move(self._last.digest) + self._id

    def _is_shared(self, head: Head) -> bool:
        return (head.record.pointer if head.record else None) == self._shared

    def _is_pending(self, head: Head) -> bool:
        if self._landed(head):
            return False
        if self._builds_on_forced:
            still_fits = self._is_shared(head)
        else:
            still_fits = not undos_lacking(self._last, self._shared.seq if self._shared else 0, head.state)
        # A record that was written may still land, until a settled head says that it never will.
        if still_fits or (self._written and not head.settled):
            return still_fits
        raise Conflict("someone else moved it meanwhile", place=str(self._plan.ref), hint="Run this again.")

    def _record(self, seq: int, base: Head, pending: bool) -> Record:
        on_forced = pending and self._builds_on_forced
        return super()._record(seq, replace(base, record=self._last) if on_forced else base, pending)


class CarrierWriter(RecordWriter):
    """Writes a retirement that builds on a promotion of the same scopes, which no reader finds by itself.

    It wins two rounds in a row. The first stays empty, and the promotion has only its number. So the promotion is
    never the newest record, wherever the writer is stopped.
    """

    def __init__(self, promotion: MovePlan, context: WriteContext, retirement: MovePlan, head: Head | None) -> None:
        super().__init__(context, retirement, head)
        self._promotion = promotion
        self._empty_round: int | None = None
        self._unseen: Record | None = None

    def _wait_for_others(self, attempt: int) -> None:
        if self.head.top != self._empty_round:
            super()._wait_for_others(attempt)

    def _write_round(self, seq: int) -> Head | None:
        if self._empty_round != seq - 1 and self._is_pending(self.head):
            self._empty_round = seq
            return None
        return super()._write_round(seq)

    def _record(self, seq: int, base: Head, pending: bool) -> Record:
        self._unseen = None
        if pending and self._empty_round == seq - 1:
            header = replace(super()._record(seq - 1, base, pending).header, action=self._promotion.action)
            self._unseen = Record.build(header, base.record, self._promotion.changes, self._promotion.lifts)
            self._product.downloads.add_artifact(self._unseen.artifact)
            base = Head(self._unseen, seq - 1, settled=False)
        return super()._record(seq, base, pending)

    def _store(self, record: Record, statements: dict[str, Artifact], pending: bool) -> bool:
        if unseen := self._unseen:
            assert self._context.signer
            [(tag, signature)] = signed_statements(self._context.signer, unseen, None).items()
            self._product.downloads.add_artifact(signature, tag)
            self._check(unseen)
            # This tag keeps it from garbage collection.
            put_artifact(self._repository, unseen.artifact, content_tag("record", unseen.digest), self._lag)
            put_artifact(self._repository, signature, tag, self._lag)
            self._index_signature(unseen)
        return super()._store(record, statements, pending)


class PolicyMergeWriter(PolicyWriter):
    """Writes a `confirm` that names the mirror's newest records, as it would records that came late."""

    def __init__(self, context: WriteContext, chain: PolicyChain, known: PublishedPolicy, mirrored: PublishedPolicy):
        self._tips = mirrored.place.tips - known.place.known
        super().__init__(context, chain, known, known.policy, "confirm", {MERGED: Change()})
        self.head = _past_mirror(context, POLICY_REF, self.head, mirrored.place.top)

    def _changes(self, base: Head, acts: bool) -> Mapping[str, Change]:
        late = super()._changes(base, acts=False).get(MERGED, Change()).evidence
        return {MERGED: Change(evidence=tuple(sorted({*late, *self._tips})))}

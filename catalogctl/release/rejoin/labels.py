"""Rejoins the labels of one product."""

from collections.abc import Sequence
from functools import partial

from catalogctl.fetch.reader import Reader
from catalogctl.model.counts_and_lists import some_of
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Conflict, Forked
from catalogctl.model.names import CANARY, OWNERS, PRODUCTION
from catalogctl.model.record import Record, ScopeMap
from catalogctl.model.refs import LabelRef
from catalogctl.model.tags import rejoin_tag
from catalogctl.model.value import Value, field, replace
from catalogctl.publish.mirror.copy_products import ProductCopy
from catalogctl.publish.mirror.survey import LabelCopy
from catalogctl.release.move_plan import ScopeResult
from catalogctl.release.rejoin.undos import UndoReplay
from catalogctl.release.rejoin.writers import RejoinWriter
from catalogctl.release.write_context import WriteContext
from catalogctl.verify.chain import abandoned_records, check_record, descends
from catalogctl.verify.forced_moves import may_be_abandoned


class Rejoined(Value, kw_only=True):
    """What became of the records that only the mirror had of one chain."""

    ref: LabelRef
    forced_records: int = 0
    # Whether the source has records that the mirror lacks, too.
    source_moved: bool = False
    # What was undone again in the source.
    moves: list[ScopeResult] = field(default_factory=list)
    # This is the round of the record that joins the two. A dry run has none.
    seq: int | None = None
    error: CatalogError | None = None


def rejoin_product(context: WriteContext, mirror: Reader, product: str, *, discard: bool) -> list[Rejoined]:
    """Rejoins each label on its own, so that one which fails keeps no undo from the source."""
    # A label may name an edit in `owners`, and a rollback of production would end a canary without holding it.
    labels = [OWNERS, *sorted(context.reader.policy.labels, key=lambda label: (label != CANARY, label != PRODUCTION))]
    results = []
    for label in labels:
        result = Rejoined(ref=LabelRef(product, label))
        try:
            if forced := _forced_records(context.reader, mirror, result.ref):
                head = context.reader.head(product, label).record
                moved = (head.pointer if head else None) != forced[-1].previous
                result = replace(result, forced_records=len(forced), source_moved=moved)
                results.append(replace(result, seq=_rejoin(context, mirror, result, forced, discard)))
        except CatalogError as error:
            results.append(replace(result, error=error))
    return results


def _forced_records(source: Reader, mirror: Reader, ref: LabelRef) -> list[Record]:
    """Returns the mirror's records that the source has not taken in, newest first. Each has passed checks 2 to 4."""
    ours, theirs = source.product(ref.product), mirror.product(ref.product)
    # The mirror is read first, so that a copy which runs meanwhile cannot make it seem ahead.
    last, head = theirs.head(ref.label).record, ours.head(ref.label).record
    if last is None or (head and ours.run(abandoned_records, ref.label, head, last.digest)):
        return []
    # A record that lost a race in the source was copied from there, and `copy` goes past it.
    if ours.rounds(ref.label).record_at(last.seq) == last.artifact.manifest:
        return []
    forced = []
    record: Record | None = last
    while record and not _has(source, head, record):
        theirs.run(check_record, ref.label, record)
        forced.append(record)
        record = theirs.record(record.previous.digest) if record.previous else None
    return forced


def _has(source: Reader, head: Record | None, record: Record) -> bool:
    return head is not None and source.product(head.header.product).run(descends, head, record.pointer)


def _rejoin(context: WriteContext, mirror: Reader, result: Rejoined, forced: list[Record], discard: bool) -> int | None:
    ref, last, shared = result.ref, forced[0], forced[-1].previous
    shared_seq = shared.seq if shared else 0
    context.refuse_mirror(ref, "confirm")
    context.signer_for(ref.product, ref.label, "confirm")
    replay = UndoReplay(context, mirror.product(ref.product), result.moves)
    if result.source_moved:
        replay.in_own_label(last, shared_seq)
    replay.in_other_labels(last, shared_seq)
    if result.source_moved:
        _refuse_lost_moves(ref, forced, replay.source.head(ref.label).state, discard)
        context.reader.warn(
            f"Both had moved {ref}. Workers of release 0.1 on the mirror stay on what was forced, until they are "
            f"upgraded or `catalogctl forget {ref}` is run for them."
        )
    if context.dry_run:
        return None
    _copy_to_source(mirror, context.reader, ref, forced)
    writer = RejoinWriter(context, forced, mirror.head(ref.product, ref.label).top)
    record = writer.write()
    assert record
    if result.source_moved:
        source = context.reader.product(ref.product)
        source.downloads.retry_failures()
        # An earlier run may have replaced the older of these records, and its tags still hold.
        for each in (each for each in forced if not source.run(abandoned_records, ref.label, record, each.digest)):
            context.reader.store.repository(ref.product).put_manifest(record.artifact.manifest, rejoin_tag(each.digest))
    writer.move_label_tag()
    return record.seq


def _refuse_lost_moves(ref: LabelRef, forced: Sequence[Record], source: ScopeMap, discard: bool) -> None:
    """The source's history goes on, so what the mirror alone has promoted or retired would end."""
    if unforced := next((each for each in forced if not may_be_abandoned(each)), None):
        raise Forked(
            f"both have moved, and {unforced} of the mirror is a {unforced.header.action} that was not forced",
            place=str(ref),
            hint="Readers never give such a record up. The source has the undos now. Copy it to an empty place.",
        )
    state, shared = forced[0].state, forced[-1].previous
    undone = {(scope, hold.seq) for scope, hold in state.holds}
    lost = [
        f"{scope} has {short(entry.bundle or 'nothing')}"
        for scope, entry in sorted(state.entries.items())
        if entry.seq > (shared.seq if shared else 0)
        and (scope, entry.seq) not in undone
        and entry.bundle != source.bundle(scope)
    ]
    if lost and not discard:
        raise Conflict(
            f"both have moved, and only in the mirror {some_of(lost)}",
            place=str(ref),
            hint="Make those moves in the source, and run this again. Or give them up, with --discard.",
        )


def _copy_to_source(mirror: Reader, source: Reader, ref: LabelRef, forced: Sequence[Record]) -> None:
    """Copies the forced records and all that they name. No reader finds them until a record of the source does."""
    job = ProductCopy(mirror, source.store, ref.product)
    job.survey.labels = [LabelCopy(ref=ref, head=forced[0], records=forced)]
    with source.store.repository(ref.product).batch():
        job.content.run()
        source.store.gather(partial(job.content.keep_record, each.digest) for each in forced)
    source.product(ref.product).downloads.retry_failures()

"""Walking a label's records, newest first."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial

from catalogctl.fetch.chain import Chain
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import BrokenHistory, VerificationError
from catalogctl.model.record import Record
from catalogctl.model.tags import record_signature_tag, record_tag
from catalogctl.model.times import format_instant
from catalogctl.verify.decision import MAX_CLOCK_SKEW
from catalogctl.verify.records import check_names, check_step

_FIRST_WINDOW = 8
_MAX_WINDOW = 64


def walk(chain: Chain, newest: Record) -> Iterator[Record]:
    """`newest` and its ancestors, each step checked. Their signatures are fetched, and left to the caller to judge."""
    content = chain.content
    ahead: dict[str, Record] = {}
    window = _FIRST_WINDOW
    record: Record | None = newest
    while record:
        pointer, previous = record.previous, None
        if pointer:
            if pointer.digest not in ahead:
                # Each record names only the one before it, so the tags say what else to fetch at once.
                rounds = range(pointer.seq, max(pointer.seq - window, 0), -1)
                fetched = content.repository.gather(partial(_fetch_round, chain, seq) for seq in rounds)
                ahead = {found.digest: found for found in fetched if found}
                window = min(window * 2, _MAX_WINDOW)
            previous = ahead.get(pointer.digest) or content.record(pointer.digest)
            check_names(content.policy, content.product, chain.label, previous, pointer.seq)
        check_step(record, previous)
        yield record
        record = previous


def record_at_time(
    chain: Chain, newest: Record, time: datetime, advance: Callable[[str], None]
) -> tuple[Record | None, BrokenHistory | None]:
    """The record before the first that is dated after `time`, and any doubt that the dates leave.

    Every record is read: a search that took the dates to be in order would let a backdated move rewrite the past.
    """
    found = backdated = first_later = overtaking = None
    for record in walk(chain, newest):
        advance("records")
        if record.time > time:
            first_later, overtaking, found = record, backdated, None
        else:
            found = found or record
            backdated = min(backdated or record, record, key=lambda item: item.time)
    if not (first_later and overtaking and first_later.time - overtaking.time > MAX_CLOCK_SKEW):
        return found, None
    return found, BrokenHistory(
        f"record {overtaking.seq} is dated {format_instant(overtaking.time)}, yet follows record {first_later.seq} of "
        f"{format_instant(first_later.time)}, so the answer for a time between them is not certain",
        place=str(chain.ref),
        hint=f"One mover's clock was wrong. See `catalogctl log {chain.ref}`.",
    )


def _fetch_round(chain: Chain, seq: int) -> Record | None:
    try:
        manifest = chain.content.repository.get_manifest(record_tag(chain.label, seq))
        if manifest is None:
            return None
        chain.content.prefetch([record_signature_tag(digest_of(manifest))])
        return chain.content.parse_record(manifest)
    except VerificationError:
        return None

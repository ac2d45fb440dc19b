"""Walking a label's records, newest first."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from catalogctl.model.digests import digest_of
from catalogctl.model.errors import VerificationError
from catalogctl.model.record import Record
from catalogctl.model.tags import record_signature_tag, record_tag
from catalogctl.reader.chain import Chain
from catalogctl.trust.records import check_names, check_step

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


def record_at_time(chain: Chain, newest: Record, time: datetime) -> Record | None:
    """The last record that was signed no later than `time`, by its signer's clock."""
    record = newest
    while record.time > time:
        if not record.ancestors:
            return None
        chain.content.prefetch(step.digest for step in record.ancestors)
        ancestors = [chain.content.record(step.digest) for step in record.ancestors]
        later = [ancestor for ancestor in ancestors if ancestor.time > time]
        record = later[-1] if later else ancestors[0]
    return record


def _fetch_round(chain: Chain, seq: int) -> Record | None:
    try:
        manifest = chain.content.repository.get_manifest(record_tag(chain.label, seq))
        if manifest is None:
            return None
        chain.content.prefetch([record_signature_tag(digest_of(manifest))])
        return chain.content.parse_record(manifest)
    except VerificationError:
        return None

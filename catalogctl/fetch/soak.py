"""Finds the promotion that an `after` gate asks for."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import NamedTuple

from catalogctl.fetch.product import ProductReader
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.record import RecordSummary
from catalogctl.verify.chain import ancestor_in_round, signed_record

# How many of a scope's entries are searched, so that a closed gate answers quickly however long the history is.
MAX_ENTRIES_SEARCHED = 100


class _Period(NamedTuple):
    """A time for which a scope had the bundle."""

    promotion: RecordSummary
    length: timedelta
    # Whether it began with that promotion, and has not ended.
    is_running: bool


def soaked_promotion(
    product: ProductReader, digest: str, label: str, soak: timedelta, now: datetime
) -> RecordSummary | None:
    """Returns a promotion after which a scope of `label` had the bundle for `soak`, else the oldest still soaking."""
    entries = product.head(label).state.entries
    # A canary ends with its production entry, so scopes that moved together may still have ended apart.
    beside = product.head(PRODUCTION).state.entries if label == CANARY and entries else {}
    one_of_each_group = {(entries[scope], beside.get(scope)): scope for scope in sorted(entries, reverse=True)}
    soaking = []
    for depth in (1, MAX_ENTRIES_SEARCHED):
        for scope in one_of_each_group.values():
            for period in _periods(product, label, scope, digest, depth, now):
                if period.length >= soak:
                    return period.promotion
                if period.is_running:
                    soaking.append(period.promotion)
    return min(soaking, key=lambda record: record.seq, default=None)


def _periods(
    product: ProductReader, label: str, scope: str, digest: str, depth: int, now: datetime
) -> Iterator[_Period]:
    replaced_at: datetime | None = None
    for entry in islice(product.entries_of(product.head(label).record, scope), depth):
        since = product.summary(entry.last_change).time
        if entry.bundle == digest:
            promotion = product.run(signed_record, label, product.summary(entry.promotion)).record
            change = promotion.changes.get(scope)
            if promotion.header.action == "promote" and change:
                ends = [replaced_at, _end_of_canary(product, scope, change.canary.baseline) if change.canary else None]
                if change.canary:
                    ends.append(_withheld_at(product, scope, digest, since))
                end = min(filter(None, ends), default=None)
                length = max((end or now) - since, timedelta(0)) if end else now - since
                yield _Period(promotion, length, is_running=end is None and not entry.set_by)
        replaced_at = since


def _end_of_canary(product: ProductReader, scope: str, baseline: int) -> datetime | None:
    """Returns when production first changed after a canary began, which ended it."""
    entries = product.entries_of(product.head(PRODUCTION).record, scope)
    later = list(takewhile(lambda entry: entry.seq > baseline, entries))
    return product.summary(later[-1].last_change).time if later else None


def _withheld_at(product: ProductReader, scope: str, digest: str, since: datetime) -> datetime | None:
    """Returns when an undo in another label first held a canary's bundle after it began, which stopped it."""
    times = []
    for head in product.passing_heads(product.policy.labels).values():
        for name, hold in head.state.holds:
            if (name, hold.bundle) == (scope, digest):
                undo = product.run(ancestor_in_round, head.record, hold.seq) if head.record else None
                times += [product.summary(undo.digest).time] if undo else []
    return min((time for time in times if time >= since), default=None)

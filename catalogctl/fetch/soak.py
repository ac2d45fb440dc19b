"""Finding the promotion that an `after` gate asks for."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from catalogctl.fetch.label import Label
from catalogctl.fetch.reader import Reader
from catalogctl.model.bundle import Bundle
from catalogctl.model.record import Entry, Record

# How many of a scope's entries are searched, so that a closed gate answers quickly however long the history is.
MAX_ENTRIES_SEARCHED = 100


def soaked_promotion(reader: Reader, bundle: Bundle, label: str, soak: timedelta) -> Record | None:
    """A promotion to `label` after which a scope held the bundle for `soak`; else the oldest that is still soaking."""
    view = reader.label(bundle.product, label)
    entries = view.state.entries
    one_of_each_group = {entries[scope]: scope for scope in sorted(entries, reverse=True)}
    soaking = []
    for depth in (1, MAX_ENTRIES_SEARCHED):
        for scope in one_of_each_group.values():
            for entry, promotion, held in _spells(view, scope, bundle.digest, depth):
                if held >= soak:
                    return promotion
                if entry == entries[scope] and not entry.set_by:
                    soaking.append(promotion)
    return min(soaking, key=lambda record: record.seq, default=None)


def _spells(view: Label, scope: str, digest: str, depth: int) -> Iterator[tuple[Entry, Record, timedelta]]:
    """Each time that the scope held the bundle by a promotion, with how long it did."""
    content, until = view.chain.content, view.now
    for entry in islice(view.entries_of(scope), depth):
        assert entry.changed_in
        since = content.brief_record(entry.changed_in).time
        if entry.bundle == digest:
            promotion = view.chain.signed(content.brief_record(entry.set_by or entry.changed_in)).record
            if promotion.header.action == "promote":
                yield entry, promotion, until - since
        until = since

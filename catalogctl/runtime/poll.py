"""Finds out with few requests whether a label has moved, and whether the registry's "no" can be believed.

A poll asks for the next door of each chain that the routes depend on. That door is also missing if a cache remembers
the 404, if someone deleted it, or if the registry was restored from a backup. So every few polls a cross-check asks
one other question, to which the answer would then differ.
"""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import Enum, auto
from functools import partial

from catalogctl.fetch.product_reader import Head, ProductReader
from catalogctl.fetch.rounds import RawRecord
from catalogctl.model.errors import Stale, Unreachable, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.refs import LabelRef
from catalogctl.model.tags import door_tag
from catalogctl.store.store import ReadRepository

# These count polls. A chain that decides what is served is cross-checked more often than one that only might.
_CHECK_SERVED_EVERY = 4
_CHECK_OTHERS_EVERY = 8
_LEAST_BETWEEN_CHECKS = 2
# A watch of this many products asks about every label at every poll.
_FEW_PRODUCTS = 10
# An unused label waits no longer than either of these. The mirror's alert on lag allows for that.
_MAX_UNUSED_POLLS = 4
_MAX_UNUSED_SECONDS = 90


def resting_labels(tops: Mapping[str, int], turn: int, products: int, interval: float) -> set[str]:
    """Returns the labels of one product that a watch of many leaves out of this poll. `tops` has their last rounds.

    Most products use few of the labels, and one that has never moved has nothing to undo. Production and the canary
    never rest, since both decide what production's callers get, and a first canary can be aborted within seconds.
    """
    every = min(math.ceil(products / _FEW_PRODUCTS), _MAX_UNUSED_POLLS, int(_MAX_UNUSED_SECONDS / interval))
    if turn % max(every, 1) == 0:
        return set()
    return {label for label, top in tops.items() if top == 0 and label not in (PRODUCTION, CANARY)}


class CrossCheck(Enum):
    # The tag LABEL still points at the head. This one is enough wherever writers can move that tag.
    LABEL_TAG = auto()
    # The head's round still has the head.
    OWN_ROUND = auto()
    # The next round has no record. It is asked sparingly, because a cache would remember this 404 as well.
    NEXT_ROUND = auto()


class Poller:
    """Polls the chains behind one label's routes, and keeps track of the cross-checks that are due."""

    def __init__(self, ref: LabelRef, stale_seconds: float) -> None:
        self._ref = ref
        self._stale_seconds = stale_seconds
        self._polls = self._last_check_at = 0
        self._checked_at: dict[tuple[str, CrossCheck], int] = {}
        # These are the labels whose tag stays behind their head, as where tags are immutable, with what it holds.
        self._stuck_tags: dict[str, bytes | None] = {}
        # For each label, this is a round that a cross-check found although no door led to it.
        self._hidden_rounds: dict[str, int] = {}
        # For these labels the registry showed neither the door nor the tag of a move that had been made.
        self._caught_hiding: set[str] = set()
        self._was_frozen = False

    def poll(
        self,
        product: ProductReader,
        heads: Mapping[str, Head],
        nudged: Collection[str | None],
        resting: Collection[str] = (),
    ) -> dict[str, Head] | None:
        """Returns the verified heads, each the same object if it has not moved, or None if a full read must decide.

        `nudged` has the labels that are said to have moved, or None for any. Their next records are asked for first,
        which saves the doors. If neither those nor a door show a move, every cross-check is made. The doors of
        `resting` labels are not asked for.
        """
        if nudged and None not in nudged:
            moved = {label: self._past_the_door(product, label, heads[label]) for label in heads if label in nudged}
            if len(moved) == len(nudged) and all(moved.values()):
                return {label: moved.get(label) or head for label, head in heads.items()}
        self._polls += 1
        is_awaited, self._was_frozen = bool(nudged) or self._was_frozen, False
        asked = {label: head for label, head in heads.items() if label not in resting}
        polled = {**heads, **_follow_doors(product, asked, is_awaited)}
        if opened := {label for label, head in heads.items() if polled[label] is not head}:
            self._caught_hiding -= opened
            return polled
        if (failed := self._failed_check(product, heads, every=bool(nudged))) is None:
            return polled
        label, record = failed
        return polled | {label: self._read_hidden(product, label, heads[label], record)} if record else None

    def finds_nothing_hidden(self, product: ProductReader, heads: Mapping[str, Head], *, every: bool) -> bool:
        """Makes the cross-check that is due, or `every` one, for a caller that has found no next door by itself."""
        self._polls += 1
        return self._failed_check(product, heads, every=every) is None

    def _failed_check(
        self, product: ProductReader, heads: Mapping[str, Head], *, every: bool
    ) -> tuple[str, RawRecord] | None:
        """Returns the first label that fails a cross-check, with the next round's record if that is what was found."""
        for label, check in self._every_check(heads) if every else self._due_check(heads):
            head = heads[label]
            if check is CrossCheck.NEXT_ROUND:
                if record := product.rounds(label).record_at(head.top + 1):
                    return label, record
            elif not (self._tag_agrees if check is CrossCheck.LABEL_TAG else _round_agrees)(product, label, head):
                return label, None
            self._hidden_rounds.pop(label, None)
            self._checked_at[label, check] = self._last_check_at = self._polls
        return None

    def hidden_round(self, label: str) -> int:
        """Returns the round that a cross-check has found although no door led to it, or 0."""
        return self._hidden_rounds.get(label, 0)

    def note_door_opened(self, label: str) -> None:
        self._caught_hiding.discard(label)

    def note_freeze(self, seconds: float) -> None:
        """Counts the polls that a freeze has left out, so that a cross-check falls due as if they had been made."""
        self._was_frozen = True
        self._polls += int(seconds / self._stale_seconds * _CHECK_SERVED_EVERY)

    def note_full_read(self, product: ProductReader) -> None:
        """Notes which tags are stuck. Raises if the read stopped short of a record that a cross-check has found."""
        for label, head in product.passing_heads().items():
            if head.hinted or head.record is None:
                self._stuck_tags.pop(label, None)
                self._caught_hiding.discard(label)
            else:
                self._stuck_tags.setdefault(label, None)
            hidden = self._hidden_rounds.get(label, 0)
            if hidden > head.top and product.rounds(label).record_at(hidden):
                raise Unreachable(
                    f"round {hidden} has a record that cannot be verified, and the registry shows no door to it",
                    place=str(LabelRef(self._ref.product, label)),
                    hint="Check this worker's policy, and that no cache or retention rule hides the registry's tags.",
                )
            self._hidden_rounds.pop(label, None)

    def doubt(self, repository: ReadRepository, heads: Mapping[str, Head]) -> Stale | None:
        """Returns an error if a poll proves nothing: a move was hidden, or a cache says that its answers are old."""
        # Only a registry has a cache in front of it.
        ages: Mapping[str, int] = getattr(repository, "cached_ages", {})
        for label, head in heads.items():
            age = ages.get(door_tag(label, head.top + 1), 0)
            if label not in self._stuck_tags:
                age = min(age, ages.get(label, 0))
            if label in self._caught_hiding:
                cause = "the registry showed neither the door nor the tag of the last move, as a cache would"
            elif age > self._stale_seconds:
                cause = f"a cache answers for the registry with copies that are over {self._stale_seconds:g} s old"
            else:
                continue
            hint = "A rollback could be missed. Read the registry itself, or stop caching tags and 404s."
            return Stale(cause, place=str(LabelRef(self._ref.product, label)), hint=hint)
        return None

    def _past_the_door(self, product: ProductReader, label: str, head: Head) -> Head | None:
        """Returns the newest head if the next round has a record, whether or not the registry shows its door."""
        record = product.rounds(label).record_at(head.top + 1)
        return self._read_hidden(product, label, head, record) if record else None

    def _read_hidden(self, product: ProductReader, label: str, head: Head, record: RawRecord) -> Head:
        top = self._hidden_rounds[label] = head.top + 1
        return _read_on(product, label, top, (top, record))

    def _every_check(self, heads: Mapping[str, Head]) -> list[tuple[str, CrossCheck]]:
        labels = sorted(heads, key=lambda label: label != self._ref.label)
        return [
            (label, check)
            for check in CrossCheck
            for label in labels
            if check is not CrossCheck.OWN_ROUND or label in self._stuck_tags
        ]

    def _due_check(self, heads: Mapping[str, Head]) -> list[tuple[str, CrossCheck]]:
        """Returns the cross-check that is most overdue, if one is due."""
        if self._polls - self._last_check_at < _LEAST_BETWEEN_CHECKS:
            return []
        overdue: dict[tuple[str, CrossCheck], float] = {}
        for label, check in self._every_check(heads):
            head = heads[label]
            is_served = label == self._ref.label or (label in (CANARY, PRODUCTION) and head.state.live_scopes)
            every = _CHECK_SERVED_EVERY if is_served else _CHECK_OTHERS_EVERY
            if check is CrossCheck.NEXT_ROUND and label not in self._stuck_tags:
                # Until a label's second move, nothing shows whether its tag can be moved.
                if head.seq != 1:
                    continue
                every *= 4
            overdue[label, check] = (self._polls - self._checked_at.get((label, check), 0)) / every
        most = max(overdue, key=overdue.__getitem__)
        return [most] if overdue[most] >= 1 else []

    def _tag_agrees(self, product: ProductReader, label: str, head: Head) -> bool:
        """Returns False if the tag LABEL shows that the head is not the newest record, or is gone."""
        manifest = product.repository.get_manifest(label)
        if manifest == _manifest_of(head):
            self._stuck_tags.pop(label, None)
            self._caught_hiding.discard(label)
            return True
        if manifest and manifest == self._stuck_tags.get(label):
            return True
        # Anyone can put anything at that tag, so what is no record is passed over.
        with suppress(VerificationError):
            seq = product.summary(product.downloads.add_manifest(manifest)).seq if manifest else 0
            if seq > head.seq:
                self._hidden_rounds[label] = seq
                return False
        if head.record and not product.rounds(label).has_door(head.seq):
            self._caught_hiding.add(label)
        self._stuck_tags[label] = manifest
        return _round_agrees(product, label, head)


def _round_agrees(product: ProductReader, label: str, head: Head) -> bool:
    return head.record is None or product.rounds(label).record_at(head.seq) == _manifest_of(head)


def _manifest_of(head: Head) -> bytes | None:
    return head.record.artifact.manifest if head.record else None


def _follow_doors(product: ProductReader, heads: Mapping[str, Head], is_awaited: bool) -> dict[str, Head]:
    """Returns the newest heads, each the same object if nothing follows it.

    Unless someone waits for the answer, the doors are asked for in turn, which saves a thread and a connection.
    """
    gather = product.repository.gather
    looks = [partial(_look_for_move, product, label, head) for label, head in heads.items()]
    found = gather(looks) if is_awaited else [look() for look in looks]
    reads = {label: read for label, read in zip(heads, found, strict=True) if read}
    return {**heads, **dict(zip(reads, gather(reads.values()), strict=True))}


def _look_for_move(product: ProductReader, label: str, head: Head) -> Callable[[], Head] | None:
    """Returns a function that reads the newest head, or None if nothing follows. That takes one request as a rule."""
    rounds = product.rounds(label)
    # The last round had a door and no record, so its writer may have been at work.
    if head.seq < head.top and (late := rounds.record_at(head.top)):
        return partial(_read_on, product, label, head.top, (head.top, late))
    return partial(_read_next_round, product, label, head) if rounds.has_door(head.top + 1) else None


def _read_next_round(product: ProductReader, label: str, head: Head) -> Head:
    """Returns the newest head, given that the round after the last known one has begun."""
    found = product.rounds(label).highest_record(head.top + 1, head.seq + 1)
    return _read_on(product, label, head.top + 1, found or (head.seq, _manifest_of(head)))


def _read_on(product: ProductReader, label: str, top: int, found: tuple[int, RawRecord]) -> Head:
    """Returns the newest head, given the highest record up to the round `top`."""
    rounds = product.rounds(label)

    def has_next_door() -> bool:
        # A record is settled if the next door is missing after the record was read, and after any lag.
        if product.lag.settle:
            product.lag.sleep(product.lag.settle)
        return rounds.has_door(top + 1)

    is_last_round = not has_next_door()
    if not is_last_round:
        floor, top = top, rounds.last_door(top + 1)
        found = rounds.highest_record(top, floor) or found
        is_last_round = not has_next_door()
    settled = is_last_round and found[0] == top
    return product.verify_head(label, product.unverified_head(label, *found, top, settled))

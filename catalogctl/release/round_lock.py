"""Takes a round. Registries have no compare-and-swap, so a claim and a door decide: at most one writer wins.

Each read here must show all that any writer put before this writer's own last put. `LagWatch` sees to that.
"""

import os
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from catalogctl.fetch.rounds import Rounds
from catalogctl.model.errors import TagRefused
from catalogctl.model.tags import claim_tag, door_tag, round_marker
from catalogctl.store.lag import LagWatch
from catalogctl.store.store import Repository
from catalogctl.util.concurrency import both

_POLLS_FOR_A_DOOR = 8


class RoundResult(Enum):
    WON = auto()
    LOST = auto()
    # The claim stands, but a lag came to light that may have hidden a winner.
    GIVEN_UP = auto()


class _RoundTags(NamedTuple):
    claim: bytes | None
    has_door: bool


def put_claim(repository: Repository, lag: LagWatch, label: str, seq: int) -> bytes | None:
    """Claims round `seq`, and returns the claim. It returns None if this claim cannot win."""
    tag = claim_tag(label, seq)
    claim = round_marker(tag, os.urandom(16).hex())
    return claim if _put(repository, lag, claim, tag) else None


def take_round(repository: Repository, lag: LagWatch, label: str, seq: int, claim: bytes | None) -> RoundResult:
    """Plays round `seq` with `claim`, which was just put. Won or lost, the round has a door afterwards."""
    rounds, door = Rounds(repository, label), door_tag(label, seq)

    def look() -> _RoundTags:
        read_claim = partial(repository.get_manifest, claim_tag(label, seq))
        return _RoundTags(*both(repository, read_claim, partial(rounds.has_door, seq)))

    before = lag.read_after_write(look, lambda tags: tags.claim or not claim, f"the tag {claim_tag(label, seq)}")
    lag_allowed_for = lag.settle
    if before.has_door:
        return RoundResult.LOST
    if claim and before.claim != claim and _later_writer_puts_door(rounds, lag, seq):
        return RoundResult.LOST
    # The door goes up even after a refused claim, whose owner may have died.
    if not (_put(repository, lag, round_marker(door), door) and claim):
        return RoundResult.LOST
    after = lag.read_after_write(look, lambda tags: tags.claim and tags.has_door, f"the tag {door}")
    if after.claim != claim:
        return RoundResult.LOST
    if before.claim != claim:
        # A claim never comes back, so the first answer was stale.
        lag.expect_lag()
        return RoundResult.GIVEN_UP
    # If the registry turns out to lag by more, the first look may have missed a winner's door.
    return RoundResult.WON if lag.longest <= lag_allowed_for else RoundResult.GIVEN_UP


def close_gaps(repository: Repository, lag: LagWatch, label: str, rounds: range) -> None:
    """Doors that were planted ahead can make a writer skip rounds, and a reader stops at the first without a door."""

    def close(door: str) -> None:
        if not repository.has_manifest(door):
            _put(repository, lag, round_marker(door), door)

    repository.gather(partial(close, door_tag(label, seq)) for seq in rounds)


def _later_writer_puts_door(rounds: Rounds, lag: LagWatch, seq: int) -> bool:
    """A writer that claimed later is still waiting out the lag. A door from this one would make both of them lose."""
    for _ in range(_POLLS_FOR_A_DOOR if lag.settle else 0):
        lag.sleep(2 * lag.settle / _POLLS_FOR_A_DOOR)
        if rounds.has_door(seq):
            return True
    return False


def _put(repository: Repository, lag: LagWatch, manifest: bytes, tag: str) -> bool:
    """Returns whether it went up at the first try. A late copy of a claim could hand a round to a second winner."""
    try:
        return not lag.write(partial(repository.put_manifest, manifest, tag))
    except TagRefused:
        return False

"""Takes a round. Registries have no compare-and-swap, so a claim and a door decide: at most one writer wins."""

import os
from functools import partial

from catalogctl.fetch.rounds import Rounds
from catalogctl.model.errors import TagRefused
from catalogctl.model.tags import claim_tag, door_tag, round_marker
from catalogctl.store.content_checks import ReadsLag
from catalogctl.store.store import Repository


def take_round(repository: Repository, rounds: Rounds, seq: int) -> bool:
    """Returns whether this writer won round `seq`. Won or lost, the round has a door afterwards."""
    claim, door = claim_tag(rounds.label, seq), door_tag(rounds.label, seq)
    own_claim = round_marker(claim, os.urandom(16).hex())
    claimed = _put(repository, own_claim, claim)
    if rounds.has_door(seq):
        return False
    # The door goes up even after a refused claim, whose owner may have died.
    if not (_put(repository, round_marker(door), door) and claimed):
        return False
    if rounds.settle:
        rounds.sleep(rounds.settle)
    standing = repository.get_manifest(claim)
    if standing is None:
        raise ReadsLag(f"the tag {claim}")
    return standing == own_claim


def close_gaps(repository: Repository, label: str, rounds: range) -> None:
    """Doors that were planted ahead can make a writer skip rounds, and a reader stops at the first without a door."""

    def close(door: str) -> None:
        if not repository.has_manifest(door):
            _put(repository, round_marker(door), door)

    repository.gather(partial(close, door_tag(label, seq)) for seq in rounds)


def _put(repository: Repository, manifest: bytes, tag: str) -> bool:
    """Returns whether it went up at the first try. A late copy of a claim could hand a round to a second winner."""
    try:
        return not repository.put_manifest(manifest, tag)
    except TagRefused:
        return False

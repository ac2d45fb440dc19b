"""Reads the numbered rounds of one label from its tags. Nothing here is verified yet."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from catalogctl.model.errors import Malformed, VerificationError
from catalogctl.model.limits import MAX_EXACT_INTEGER
from catalogctl.model.tags import door_tag, record_tag
from catalogctl.model.value import Value
from catalogctl.store.store import ReadRepository

T = TypeVar("T")
# A round's manifest, or why its bytes cannot be read. The latter is a record that fails, which a repair can go past.
RawRecord = bytes | VerificationError | None

MAX_EMPTY_ROUNDS = 1_000
_PROBES = 4


class Rounds(Value):
    repository: ReadRepository
    label: str
    # How long this registry's reads may lag behind its writes.
    settle: float = 0
    sleep: Callable[[float], None] = time.sleep

    def has_door(self, seq: int) -> bool:
        return self.after_lag(partial(self.repository.has_manifest, door_tag(self.label, seq)))

    def record_at(self, seq: int) -> RawRecord:
        try:
            return self.after_lag(partial(self.repository.get_manifest, record_tag(self.label, seq)))
        except VerificationError as error:
            return error

    def last_door(self, low: int) -> int:
        """Returns the highest round with a door, given that `low` has one. Doors have no gaps, so this can bisect."""
        high, reach = None, 1
        while high is None or high - low > 1:
            if high is None:
                probes = [low + reach * 2**power for power in range(_PROBES)] if reach > 1 else [low + 1]
                reach *= 2 ** len(probes)
            else:
                probes = sorted({low + (high - low) * step // (_PROBES + 1) for step in range(1, _PROBES + 1)} - {low})
            if low > MAX_EXACT_INTEGER:
                raise Malformed(
                    f"the registry says that every tag {self.label}.N.door exists, however large N is",
                    hint="Check for a proxy or cache that answers 200 for tags that do not exist.",
                )
            for seq, found in zip(
                probes, self.repository.gather(partial(self.has_door, p) for p in probes), strict=True
            ):
                if not found:
                    high = seq
                    break
                low = seq
        return low

    def highest_record(self, top: int, floor: int) -> tuple[int, RawRecord] | None:
        """Returns the round and manifest of the highest record from `top` down to `floor`."""
        for seq in range(top, max(floor, 1) - 1, -1):
            if top - seq > MAX_EMPTY_ROUNDS:
                raise Malformed(
                    f"{self.label} has more than {MAX_EMPTY_ROUNDS} rounds in a row without a record",
                    hint="Find what keeps writing its doors, and delete those above the last record.",
                )
            if manifest := self.record_at(seq):
                return seq, manifest
        return None

    def nothing_after(self, seq: int, top: int) -> bool:
        """Polls a label whose newest record was `seq` and whose last door was `top`. That is one request as a rule."""
        return not (any(self.record_at(empty) for empty in range(seq + 1, top + 1)) or self.has_door(top + 1))

    def after_lag(self, look: Callable[[], T]) -> T:
        """Looks a second time, after `settle` seconds, before it believes that a tag is missing."""
        found = look()
        if found or not self.settle:
            return found
        self.sleep(self.settle)
        return look()

"""The numbered rounds of one label, as its tags show them. Nothing here is verified yet."""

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
# A round's manifest, or why its bytes cannot be read. That is a record that fails, which a repair can go past.
Slot = bytes | VerificationError | None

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

    def record_at(self, seq: int) -> Slot:
        try:
            return self.after_lag(partial(self.repository.get_manifest, record_tag(self.label, seq)))
        except VerificationError as error:
            return error

    def last_door(self, low: int) -> int:
        """The highest round with a door, given that `low` has one. Doors have no gaps, so this can bisect."""
        high, reach = None, 1
        while high is None or high - low > 1:
            if high is None:
                probes = [low + reach * 2**power for power in range(_PROBES)] if reach > 1 else [low + 1]
                reach *= 2 ** len(probes)
            else:
                probes = sorted({low + (high - low) * step // (_PROBES + 1) for step in range(1, _PROBES + 1)} - {low})
            if low > MAX_EXACT_INTEGER:
                raise Malformed(f"the store has a door for every round of {self.label}, without end")
            for seq, found in zip(
                probes, self.repository.gather(partial(self.has_door, p) for p in probes), strict=True
            ):
                if not found:
                    high = seq
                    break
                low = seq
        return low

    def highest_record(self, top: int, floor: int) -> tuple[int, Slot] | None:
        """The round and manifest of the highest record from `top` down to `floor`."""
        for seq in range(top, max(floor, 1) - 1, -1):
            if top - seq > MAX_EMPTY_ROUNDS:
                raise Malformed(
                    f"{self.label} has more than {MAX_EMPTY_ROUNDS} rounds in a row without a record",
                    hint="Find what keeps writing its doors, and delete those above the last record.",
                )
            if manifest := self.record_at(seq):
                return seq, manifest
        return None

    def after_lag(self, look: Callable[[], T]) -> T:
        found = look()
        if found or not self.settle:
            return found
        self.sleep(self.settle)
        return look()

"""Reads the numbered rounds of one label from its tags. Nothing here is verified yet."""

from functools import partial

from catalogctl.model.errors import Malformed, VerificationError
from catalogctl.model.limits import MAX_EXACT_INTEGER
from catalogctl.model.tags import door_tag, record_tag
from catalogctl.model.value import Value
from catalogctl.store.store import ReadRepository
from catalogctl.util.concurrency import both

# A round's manifest, or why its bytes cannot be read. The latter is a record that fails, which a repair can go past.
RawRecord = bytes | VerificationError | None

MAX_EMPTY_ROUNDS = 1_000
MAX_DELETED_ROUNDS = 32
_MAX_ROUNDS_READ = 100_000
_PROBES = 4
_MAX_ROUNDS_AT_ONCE = 32


class Rounds(Value):
    repository: ReadRepository
    label: str

    def has_door(self, seq: int) -> bool:
        return self.repository.has_manifest(door_tag(self.label, seq))

    def record_at(self, seq: int) -> RawRecord:
        try:
            return self.repository.get_manifest(record_tag(self.label, seq))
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
        high, width, floor = top, 1, max(floor, 1)
        while high >= floor:
            if top - high > MAX_EMPTY_ROUNDS:
                raise Malformed(
                    f"{self.label} has more than {MAX_EMPTY_ROUNDS} rounds in a row without a record",
                    hint="Find what keeps writing its doors, and delete those above the last record.",
                )
            # The top round has a record as a rule. Below an empty one, several are read at once.
            rounds = range(high, max(high - width, floor - 1, top - MAX_EMPTY_ROUNDS - 1), -1)
            manifests = self.repository.gather(partial(self.record_at, seq) for seq in rounds)
            for seq, manifest in zip(rounds, manifests, strict=True):
                if manifest:
                    return seq, manifest
            high, width = rounds.stop, min(width * _PROBES, _MAX_ROUNDS_AT_ONCE)
        return None

    def read_from(self, first: int, expected_top: int = 0) -> list[RawRecord]:
        """Returns what each round from `first` on holds, up to the first that has neither a record nor a door.

        Below `expected_top`, such a round may have been deleted, so a short run of them is read past. If the chain
        does end there, a few dozen rounds and the proof of that take one round trip.
        """

        def look(seq: int) -> tuple[RawRecord, bool]:
            if seq == expected_top + 1:
                record, has_door = both(self.repository, partial(self.record_at, seq), partial(self.has_door, seq))
                return record, record is not None or has_door
            record = self.record_at(seq)
            return record, record is not None or self.has_door(seq)

        found: list[RawRecord] = []
        absent = 0
        while len(found) < _MAX_ROUNDS_READ:
            start = first + len(found)
            width = min(expected_top + 2 - start if start <= expected_top else 2 * len(found) + 1, _MAX_ROUNDS_AT_ONCE)
            for record, exists in self.repository.gather(partial(look, seq) for seq in range(start, start + width)):
                found.append(record)
                absent = 0 if exists else absent + 1
                if absent > MAX_DELETED_ROUNDS or (absent and first + len(found) > expected_top):
                    return found[:-absent]
        raise Malformed(
            f"{self.label} has more than {_MAX_ROUNDS_READ} rounds to read",
            hint="Check for a proxy or cache that answers 200 for tags that do not exist.",
        )

    def nothing_after(self, seq: int, top: int) -> bool:
        """Polls a label whose newest record was `seq` and whose last door was `top`, in one round trip.

        That is one request, or two if the top round is empty. Empty rounds below it are not read: a record that comes
        late to one of them is not settled, so its writer goes on to open another door.
        """
        if seq >= top:
            return not self.has_door(top + 1)
        return not any(both(self.repository, partial(self.record_at, top), partial(self.has_door, top + 1)))

"""All of a refresh's I/O: a label's newest records, and everything that judging its cells will read."""

import copy
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial

from catalogctl.fetch.chain import Head
from catalogctl.fetch.memory import Memory
from catalogctl.fetch.parallel import both
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.rounds import Rounds
from catalogctl.model.errors import CatalogError, VerificationError
from catalogctl.model.names import CANARY, OWNERS, split_scope
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value, replace
from catalogctl.runtime.judging import judge, other_label
from catalogctl.runtime.snapshot import Basis, Origin, Recording
from catalogctl.store.store import Store
from catalogctl.verify.policy import Policy

# In place of a cell: every cell that the label has.
EVERY_CELL = "*"


class Fetched(Value):
    # It has read all that is needed, and no longer reaches the store.
    reader: Reader
    recording: Recording
    basis: Basis
    # The wanted cells that the label has, or once had.
    cells: set[str]
    heads: Mapping[str, Head]
    # Why the canary's own record cannot be used.
    canary_error: CatalogError | None


def fetch(
    store: Store,
    policy: Policy,
    ref: LabelRef,
    wanted: Collection[str],
    known: dict[str, bytes],
    memory: Memory | None,
    settle: float = 0,
    *,
    from_code: bool = False,
) -> Fetched:
    """Raises if the label's newest record fails."""
    recording = Recording(store.location, store.repository(ref.product), known)
    reader, name = Reader(recording.store, policy, memory, settle), other_label(ref.label)

    def read_other() -> Head | CatalogError | None:
        try:
            return reader.head(ref.product, name) if name and name in policy.labels else None
        except VerificationError as error:
            if name != CANARY:
                raise
            return copy.copy(error)

    head, other = both(store, partial(reader.head, ref.product, ref.label), read_other)
    record, other_record = head.record, other.record if isinstance(other, Head) else None
    cells = cells_of(head, wanted)
    basis = Basis(
        Origin(record.digest, from_code) if record else None,
        record.seq if record else 0,
        other_record.digest if other_record else None,
        other_record.seq if other_record else 0,
    )
    if (holds := judge(reader, ref, basis, cells).holds) is not None:
        basis = replace(basis, holds=tuple(sorted(holds)))
    if any(name.partition(".")[0] == OWNERS for name in recording.used):
        # A start without the registry has no memory, so it begins at this tag, which in the store may be behind.
        with suppress(VerificationError):
            if owners := reader.head(ref.product, OWNERS).record:
                recording.used[OWNERS] = owners.artifact.manifest
    recording.disconnect()
    heads = {ref.label: head, **({name: other} if name and isinstance(other, Head) else {})}
    return Fetched(reader, recording, basis, cells, heads, other if isinstance(other, CatalogError) else None)


def cells_of(head: Head, wanted: Collection[str]) -> set[str]:
    cells = {split_scope(scope)[0] for scope in head.state.entries}
    return cells if EVERY_CELL in wanted else cells.intersection(wanted)


def are_newest(store: Store, product: str, heads: Mapping[str, Head]) -> bool:
    """The poll: one request a label, and one more for each round above its record that is still empty."""

    def is_newest(label: str, head: Head) -> bool:
        rounds = Rounds(store.repository(product), label)
        empty = range(head.record.seq + 1 if head.record else 1, head.top + 1)
        return not (any(rounds.record_at(seq) for seq in empty) or rounds.has_door(head.top + 1))

    return all(store.gather(partial(is_newest, *item) for item in heads.items()))

"""What a resolver keeps on disk. Workers may share the folder, and nothing in it can stop one from serving."""

import logging
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from catalogctl.fetch.memory import Memory
from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.errors import Unreachable
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.record import Pointer
from catalogctl.model.value import replace
from catalogctl.runtime.snapshot import Basis, Snapshot
from catalogctl.util.files import make_folder, write_atomically

log = logging.getLogger("catalogctl")

_LOCK_SECONDS = 5


class State(Memory):
    """A reader's memory, and the last known good of each label."""

    def __init__(self, directory: Path, registry: str) -> None:
        super().__init__(directory, registry)
        self._releases = directory / "releases" / self._root.name
        self._unsaved: dict[tuple[str, str], Pointer] = {}

    def recall(self, product: str, label: str) -> Pointer | None:
        pointers = [self._unsaved.get((product, label))]
        with suppress(Unreachable):
            pointers.append(super().recall(product, label))
        return max(filter(None, pointers), key=lambda pointer: pointer.seq, default=None)

    def remember(self, product: str, label: str, pointer: Pointer) -> None:
        """If the disk will not have it, this process still does not go back."""
        self._unsaved[product, label] = pointer
        super().remember(product, label, pointer)
        self._unsaved.pop((product, label), None)

    def last_known_good(self, product: str, label: str) -> tuple[dict[str, Basis], dict[str, bytes]]:
        """The newest basis of each cell, and the objects of all. None of it is verified.

        A canary is left out if its label or production has moved since, as it may have ended.
        """
        bases: dict[str, Basis] = {}
        objects: dict[str, bytes] = {}
        for snapshot in sorted(filter(None, map(_read, self._files(product, label))), key=_age):
            bases |= snapshot.cells
            objects |= snapshot.objects
        if label in (CANARY, PRODUCTION):
            own, other = (self._seq(product, name) for name in (label, PRODUCTION if label == CANARY else CANARY))
            for cell in [cell for cell, basis in bases.items() if basis.seq < own or basis.other_seq < other]:
                basis = bases.pop(cell)
                if label == PRODUCTION:
                    bases[cell] = replace(basis, other=None)
        return bases, objects

    def save(self, product: str, label: str, snapshot: Snapshot) -> None:
        from filelock import FileLock

        folder = self._releases / product / label
        path = folder / f"{hex_of(digest_of(os.fsencode(' '.join(sorted(snapshot.cells)))))[:16]}.snapshot"
        data = msgspec.msgpack.encode(snapshot, order="deterministic")
        try:
            if path.is_file() and path.read_bytes() == data:
                return
            make_folder(folder)
            with FileLock(folder / ".lock", timeout=_LOCK_SECONDS):
                # A slower worker must not put back what a rollback has replaced.
                if self._seq(product, label) > _age(snapshot):
                    return
                write_atomically(path, data, mode=0o600)
                for other in self._files(product, label):
                    if other != path and (older := _read(other)) and older.cells.keys() <= snapshot.cells.keys():
                        other.unlink()
        except OSError as error:
            log.warning("The last known good of %s:%s was not saved in %s: %s", product, label, folder, error)

    def _seq(self, product: str, label: str) -> int:
        pointer = self.recall(product, label)
        return pointer.seq if pointer else 0

    def _files(self, product: str, label: str) -> list[Path]:
        try:
            return [path for path in (self._releases / product / label).glob("*.snapshot") if path.is_file()]
        except OSError:
            return []


def _read(path: Path) -> Snapshot | None:
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=Snapshot)
    except (OSError, msgspec.MsgspecError, ValueError, RecursionError) as error:
        log.warning("The last known good in %s cannot be read: %s", path, error)
        return None


def _age(snapshot: Snapshot) -> int:
    return max((basis.seq for basis in snapshot.cells.values()), default=0)

"""The signed bytes behind what is being served, so that it can be verified again without the registry."""

import copy
from collections.abc import Callable, Iterable
from typing import Literal, TypeVar, cast

from catalogctl.model.digests import digest_of, is_digest
from catalogctl.model.errors import VerificationError
from catalogctl.model.manifest import Descriptor
from catalogctl.model.names import OWNERS
from catalogctl.model.record import Hold
from catalogctl.model.stored import Stored
from catalogctl.model.tags import record_signature_tag
from catalogctl.store.store import ReadRepository, Repository, Store

T = TypeVar("T")

_SIGNATURE_TAGS = record_signature_tag("")
_PRESENT = b"present"


class Origin(Stored):
    """A record that a scope is served from, and whether it came from the copy shipped with the code."""

    record: str
    from_code: bool = False


class Basis(Stored):
    """The records from which one cell is served."""

    head: Origin | None
    seq: int
    # The newest record of canary, for production; of production, for canary.
    other: str | None = None
    other_seq: int = 0
    # For a start without the registry: a newer record that is at hand, although this cell's content for it is not.
    later: str | None = None
    # Scopes whose newest entry failed, and that stay on an earlier record.
    kept: dict[str, Origin] = {}
    # Read only where a break-glass can expire.
    holds: tuple[tuple[str, Hold], ...] | None = None


class Snapshot(Stored):
    version: Literal[1]
    cells: dict[str, Basis]
    # By digest; a record's signature, by its tag.
    objects: dict[str, bytes]


class Recording:
    """A store of one product, which reads from `known` before `live` and notes all that was used."""

    def __init__(self, location: str, live: ReadRepository | None, known: dict[str, bytes]) -> None:
        self.location = location
        self.used: dict[str, bytes] = {}
        self._live = live
        self._known = known
        self._failures: dict[str, VerificationError] = {}

    def disconnect(self) -> None:
        """From here on, a read gives what it gave before, and does no I/O."""
        self._live = None

    def also_knows(self, objects: dict[str, bytes]) -> None:
        self._known = objects | self._known

    @property
    def store(self) -> Store:
        """Readers use only the reading half of a store."""
        return cast(Store, self)

    def repository(self, product: str) -> Repository:
        return cast(Repository, self)

    def get_manifest(self, reference: str) -> bytes | None:
        if is_digest(reference) or reference.startswith(_SIGNATURE_TAGS):
            return self._get(reference, lambda live: live.get_manifest(reference))
        manifest = self._tag(reference, lambda live: live.get_manifest(reference))
        if manifest:
            self.used[digest_of(manifest)] = manifest
        return manifest

    def get_blob(self, digest: str, size: int) -> bytes | None:
        return self._get(digest, lambda live: live.get_blob(digest, size), size)

    def has_manifest(self, reference: str) -> bool:
        return self._tag(reference, lambda live: _PRESENT if live.has_manifest(reference) else None) is not None

    def tags(self) -> list[str]:
        return self._live.tags() if self._live else []

    def referrers(self, digest: str) -> list[Descriptor] | None:
        return self._live.referrers(digest) if self._live else None

    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        return self._live.gather(calls) if self._live else [call() for call in calls]

    def _tag(self, tag: str, fetch: Callable[[ReadRepository], bytes | None]) -> bytes | None:
        """The tags of the chain of owners are kept too, as an operator's bundle is judged by its newest record."""
        if tag.partition(".")[0] != OWNERS:
            return fetch(self._live) if self._live else None
        data = fetch(self._live) if self._live else self.used.get(tag) or self._known.get(tag)
        if data is not None:
            self.used[tag] = data
        return data

    def _get(self, name: str, fetch: Callable[[ReadRepository], bytes | None], size: int | None = None) -> bytes | None:
        if name in self._failures:
            raise copy.copy(self._failures[name])
        data = self.used.get(name) or self._known.get(name)
        # What was read back from a disk is no more trusted than a registry.
        if data is None or (is_digest(name) and digest_of(data) != name) or size not in (None, len(data)):
            try:
                data = fetch(self._live) if self._live else None
            except VerificationError as error:
                self._failures[name] = copy.copy(error)
                raise
        if data is not None:
            self.used[name] = data
        return data


def by_digest_only(objects: dict[str, bytes]) -> dict[str, bytes]:
    """After a failure, a signature that was bad may have been put right."""
    return {name: data for name, data in objects.items() if is_digest(name)}

"""The one interface to storage. Nothing behind it is trusted."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from catalogctl.model.manifest import Descriptor

T = TypeVar("T")


class ReadRepository(Protocol):
    """One product's content. Safe to share between threads. A failure is never reported as absence."""

    def get_manifest(self, reference: str) -> bytes | None:
        """The exact bytes at a tag or digest, or None. Checked against a digest; bounded by the manifest limit."""

    def has_manifest(self, reference: str) -> bool: ...

    def get_blob(self, digest: str, size: int) -> bytes | None:
        """The blob, checked against both, or None. Reads at most `size` + 1 bytes; the caller bounds `size`."""

    def tags(self) -> list[str]:
        """Every tag, once, sorted. Empty if the repository does not exist."""

    def referrers(self, digest: str) -> list[Descriptor] | None:
        """The answer of the referrers API, or None where there is no such API."""

    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        """Run the calls, at once where that saves round trips. Calls may gather in turn.

        Results come in the order of the calls. No call is still running when the first error, in that order, is raised.
        """


class Repository(ReadRepository, Protocol):
    @property
    def has_referrers_api(self) -> bool | None:
        """Whether the store lists referrers by itself, or None if no answer has shown that yet. Does no I/O."""

    def put_blob(self, data: bytes) -> None:
        """Store a blob. What this object has already stored is not sent again."""

    def put_manifest(self, data: bytes, tag: str | None = None) -> bool | None:
        """Store a manifest whose blobs are there. Raises TagRefused if the tag holds another and may not change.

        True if the request had to be sent again: its first copy may then still land, after any later write.
        """

    def expect_blobs(self, count: int) -> None:
        """So many blobs will be put soon. A store may do now what does not depend on their content."""

    def batch(self) -> AbstractContextManager[object]:
        """Others may see the puts in this block only at its end, all at once; after an error, perhaps never."""


class Store(Protocol):
    @property
    def location(self) -> str:
        """One spelling for each store: an absolute path, `HOST/PREFIX` or `http://HOST/PREFIX`."""

    def repository(self, product: str) -> Repository:
        """The same object for the same product. Does no I/O."""

    def products(self) -> list[str] | None:
        """The products stored here, sorted, or None if the store will not say."""

    def expect(self, product: str, tag: str) -> None:
        """The manifest at this tag, which must be only a hint, will be asked for soon. A store may fetch it now."""

    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        """As `ReadRepository.gather`."""

    def close(self) -> None: ...

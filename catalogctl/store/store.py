"""Defines the interface to storage. Nothing that a store returns is trusted."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from catalogctl.model.manifest import Descriptor

T = TypeVar("T")


class ReadRepository(Protocol):
    """One product's content, for reading. Threads can share it, and it never reports a failure as absence."""

    def get_manifest(self, reference: str) -> bytes | None:
        """Returns the exact bytes at a tag or digest, or None. It checks their size, and their digest if it has one."""

    def has_manifest(self, reference: str) -> bool: ...

    def get_blob(self, digest: str, size: int) -> bytes | None:
        """Returns the blob, checked against its digest and size, or None. The caller must bound `size`."""

    def tags(self, prefix: str = "") -> list[str]:
        """Returns every tag once, sorted. A repository that does not exist has none.

        Given a prefix, a store may instead return only the longer tags that start with it, if that saves requests.
        """

    def referrers(self, digest: str) -> list[Descriptor] | None:
        """Returns the answer of the referrers API, or None if the store has no such API."""

    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        """Runs the calls, in parallel where that saves time, and returns their results in order.

        A call may itself call `gather`. If calls fail, the first one's error is raised once all calls have ended.
        """


class Repository(ReadRepository, Protocol):
    """One product's content, for reading and writing."""

    @property
    def has_referrers_api(self) -> bool | None:
        """Returns whether the store lists referrers itself, or None if that is not known yet. It does no I/O."""

    def put_blob(self, data: bytes) -> None:
        """Stores a blob. A blob that this object has already stored is not sent again."""

    def put_manifest(self, data: bytes, tag: str | None = None) -> bool | None:
        """Stores a manifest whose blobs are stored. Raises TagRefused if the tag is taken and immutable.

        Returns True if the request had to be sent again. Its first copy may then still arrive, after any later write.
        """

    def expect_blobs(self, count: int) -> None:
        """Announces that `count` blobs will be stored soon, so that a registry's uploads can be opened now."""

    def batch(self, *, exclusive: bool = False) -> AbstractContextManager[object]:
        """Groups writes, also those of calls that the block gathers.

        Others may see them only when the block ends, and perhaps never if it raises. With `exclusive`, a store that
        holds them back also keeps other writers waiting meanwhile, so that what the block reads stays true.
        """


class Store(Protocol):
    """A registry or a directory, with one repository for each product."""

    @property
    def location(self) -> str:
        """Returns the store's canonical name: an absolute path, `HOST/PREFIX` or `http://HOST/PREFIX`."""

    def repository(self, product: str) -> Repository:
        """Returns a product's repository, and the same object each time. It does no I/O."""

    def products(self) -> list[str] | None:
        """Returns the stored products, sorted, or None if the store does not list them."""

    def expect(self, product: str, tag: str) -> None:
        """Lets the store prefetch the manifest at a tag. Use it only where a slightly old answer does no harm."""

    def expect_writes(self) -> None:
        """Announces that this store will be written to, so that a registry is asked for push rights from the start.

        A registry with TLS is contacted at once, in the background, to learn how to log in.
        """

    def expect_products(self, products: Sequence[str]) -> None:
        """Announces that each of these products is about to be used, so that one token can serve many of them."""

    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        """Runs the calls as `ReadRepository.gather` does."""

    def close(self) -> None: ...

"""Two reads in one round trip."""

from collections.abc import Callable
from typing import Any, TypeVar

from catalogctl.store.store import ReadRepository, Store

A = TypeVar("A")
B = TypeVar("B")


def both(store: Store | ReadRepository, first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    calls: list[Callable[[], Any]] = [first, second]
    one, other = store.gather(calls)
    return one, other

"""Doing each piece of work once, however many threads ask for it."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Once(Generic[V]):
    """Keeps results by key. A failure or None is not kept, so the next caller tries again."""

    def __init__(self) -> None:
        self._results: dict[Hashable, V] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, make: Callable[[], V]) -> V:
        with self._locks.setdefault(key, threading.Lock()):
            if key in self._results:
                return self._results[key]
            result = make()
            if result is not None:
                self._results[key] = result
            return result

    def peek(self, key: Hashable) -> V | None:
        return self._results.get(key)

    def put(self, key: Hashable, result: V) -> None:
        self._results[key] = result

"""Runs calls in parallel, shares one call among threads, and renews state after a fork."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Hashable, Iterable
from contextvars import copy_context
from typing import Any, Generic, Protocol, TypeVar, cast

T = TypeVar("T")
U = TypeVar("U")

_THREADS_PER_PROCESS = 256
_THREADS_PER_GATHER = 64
# An import may itself be waiting for the thread that forks, so a fork waits no longer than this.
_MAX_IMPORT_SECONDS = 10


def process_key() -> Hashable:
    """Returns a value that changes at a fork, and when a library such as gevent replaces threads and locks."""
    return os.getpid(), threading.Lock


def wait_for_background_imports() -> None:
    """Waits until no other thread of this library is importing a module. Call it before a fork.

    A child would inherit that module's lock with no thread to release it, and would hang when it needs the module.
    """
    deadline = time.monotonic() + _MAX_IMPORT_SECONDS
    while _is_importing_in_background() and time.monotonic() < deadline:
        time.sleep(0.005)


def _is_importing_in_background() -> bool:
    own = {thread.ident for thread in threading.enumerate() if thread.name.startswith("catalogctl-")}
    own.discard(threading.get_ident())
    return any(
        frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        for ident, innermost in sys._current_frames().items()
        if ident in own
        for frame, _ in traceback.walk_stack(innermost)
    )


class PerProcess(Generic[T]):
    """A value that is made anew when `process_key` changes, since the earlier locks and sockets are of no use then."""

    def __init__(self, make: Callable[[], T], key: Callable[[], Hashable] = process_key) -> None:
        self._make = make
        self._key = key
        # A child keeps its parent's value too, because finalising that could wait for a lock that nobody frees.
        self._values: dict[Hashable, T] = {}

    def get(self) -> T:
        key = self._key()
        return self._values[key] if key in self._values else self._values.setdefault(key, self._make())


class _Call(Generic[T]):
    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        # The call sees its caller's context variables, whichever thread runs it.
        self._context = copy_context()
        self._value: T | None = None
        self.error: BaseException | None = None
        self.done = threading.Event()

    def run(self) -> None:
        try:
            self._value = self._context.run(self._function)
        except BaseException as error:
            self.error = error
        self.done.set()

    def result(self) -> T:
        self.done.wait()
        if self.error:
            raise self.error
        return cast(T, self._value)


def in_background(function: Callable[[], T]) -> Callable[[], T]:
    """Starts `function` in a thread. Returns a function that waits for its value, or raises its error."""
    call = _Call(function)
    threading.Thread(target=call.run, name="catalogctl-background").start()
    return call.result


class SingleFlight(Generic[T]):
    """Lets threads that ask for the same key at the same time share one call, and its result or failure."""

    def __init__(self) -> None:
        self._running = PerProcess[dict[Hashable, _Call[T]]](dict)

    def run(self, key: Hashable, function: Callable[[], T]) -> T:
        running, own = self._running.get(), _Call(function)
        call = running.setdefault(key, own)
        if call is own:
            try:
                own.run()
            finally:
                del running[key]
        return call.result()


class Memo(Generic[T]):
    """Keeps results by key, and makes each only once however many threads ask. A failure or None is not kept."""

    def __init__(self) -> None:
        self._results: dict[Hashable, T] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key in self._results:
                return self._results[key]
            result = make()
            if result is not None:
                self._results[key] = result
            return result


def once(function: Callable[[], T]) -> Callable[[], T]:
    """Returns a function that calls `function` the first time, and gives every thread that result, even None."""
    memo = Memo[tuple[T]]()
    return lambda: memo.get(None, lambda: (function(),))[0]


class Gatherer(Protocol):
    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]: ...


def both(store: Gatherer, first: Callable[[], T], second: Callable[[], U]) -> tuple[T, U]:
    """Gathers two calls whose results have different types."""
    calls: list[Callable[[], Any]] = [first, second]
    one, other = store.gather(calls)
    return one, other


_spare_threads = PerProcess(lambda: threading.Semaphore(_THREADS_PER_PROCESS))


def gather(calls: Iterable[Callable[[], T]]) -> list[T]:
    """Runs the calls in parallel. The caller works too, and needs no free thread, so nesting cannot deadlock."""
    functions = list(calls)
    return _Batch(functions).run() if len(functions) > 1 else [function() for function in functions]


class _Batch(Generic[T]):
    def __init__(self, functions: list[Callable[[], T]]) -> None:
        self._calls = [_Call(function) for function in functions]
        self._lock = threading.Lock()
        self._started = 0
        self._helpers = 0
        self._stopped = False

    def run(self) -> list[T]:
        try:
            while call := self._work_once():
                if call.error and not isinstance(call.error, Exception):
                    raise call.error  # Ctrl-C does not wait for the other threads.
        finally:
            with self._lock:
                self._stopped = True
        started = self._calls[: self._started]
        for call in started:
            call.done.wait()
        return [call.result() for call in started]

    def _work_once(self) -> _Call[T] | None:
        with self._lock:
            if self._stopped or self._started == len(self._calls):
                return None
            call = self._calls[self._started]
            self._started += 1
        self._recruit()
        call.run()
        if call.error:
            self._stopped = True
        return call

    def _recruit(self) -> None:
        """Starts one more thread if calls are waiting and the limits allow it."""
        with self._lock:
            wanted = self._started < len(self._calls) and self._helpers < _THREADS_PER_GATHER
            if not (wanted and _spare_threads.get().acquire(blocking=False)):
                return
            self._helpers += 1
        try:
            threading.Thread(target=self._help, name="catalogctl-gather", daemon=True).start()
        except RuntimeError:  # The system has no more threads; those that run will do the work.
            _spare_threads.get().release()

    def _help(self) -> None:
        try:
            while self._work_once():
                pass
        finally:
            _spare_threads.get().release()

"""Waits for a registry whose reads lag behind its writes, and learns how long to wait from a writer's own writes."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from catalogctl.store.content_checks import MissingContent, ReadsLag

T = TypeVar("T")

# Lag comes and goes, so a short one that was seen says little about the next.
MIN_SETTLE_SECONDS = 1.5
MAX_WAIT_SECONDS = 30
REMEMBER_LAG_SECONDS = 7 * 24 * 3600
_MARGIN = 1.25
_FIRST_PAUSE_SECONDS = 0.05
_USUAL_PAUSE_SECONDS = 0.25


@dataclass
class LagWatch:
    """Holds what one command knows of one registry's lag. Safe to share between threads."""

    # The seconds after which every read is taken to show a write. It starts as the setting, and only grows.
    settle: float = 0
    sleep: Callable[[float], None] = time.sleep
    # This file's time of change says when this machine last saw the registry lag.
    mark: Path | None = None
    timer: Callable[[], float] = time.monotonic
    # The longest that one of this command's own writes took to show.
    longest: float = field(default=0, init=False)
    # Whether reads show all that was written before this command began.
    caught_up: bool = field(default=False, init=False)
    is_writing: bool = field(default=False, init=False)
    _misses: int = field(default=0, init=False)

    @property
    def has_seen_lag(self) -> bool:
        """One miss is no proof: Distribution briefly loses a tag while two writers put it at once."""
        return self._misses > 1

    def start_writing(self) -> None:
        """Makes a writer careful from its start if the registry has lagged lately. Readers do not need that."""
        self.is_writing = True
        with suppress(OSError):
            if self.mark and time.time() - self.mark.stat().st_mtime < REMEMBER_LAG_SECONDS:
                self.expect_lag()

    def expect_lag(self) -> None:
        self.settle = max(self.settle, MIN_SETTLE_SECONDS)

    def wait_out(self) -> None:
        """Sleeps until reads show all that has been written so far."""
        if self.settle:
            self.sleep(self.settle)
            self.caught_up = True

    def catch_up(self) -> None:
        """Sleeps, if it has not yet, until reads show all that was written before this command began."""
        if not self.caught_up:
            self.wait_out()

    def write(self, put: Callable[[], T]) -> T:
        """Repeats a put that the registry refuses for lacking content that it has just accepted."""
        refusal: MissingContent | None = None

        def attempt() -> list[T]:
            nonlocal refusal
            try:
                return [put()]
            except MissingContent as error:
                refusal = error
                return []

        try:
            [result], _ = self._wait_for(attempt, bool, "the content")
        except ReadsLag:
            assert refusal
            raise refusal from None
        return result

    def read_after_write(self, look: Callable[[], T], shows_write: Callable[[T], object], what: str) -> T:
        """Returns an answer of `look` that shows this writer's last write, and all that others wrote before it.

        That is the first answer, unless the registry lags. Raises ReadsLag if the write, called `what`, never shows.
        """
        found, waited = self._wait_for(look, shows_write, what)
        while waited < (settle := self.settle):
            self.sleep(settle - waited)
            found, waited = self._wait_for(look, shows_write, what, settle)
        self.caught_up = self.caught_up or bool(self.settle)
        return found

    def _wait_for(
        self, look: Callable[[], T], is_there: Callable[[T], object], what: str, waited: float = 0
    ) -> tuple[T, float]:
        """Looks with back-off until a write is there. Returns the answer, and the seconds since the write at least."""
        written_at, limit, misses = self.timer() - waited, max(MAX_WAIT_SECONDS, 2 * self.settle), 0
        while True:
            asked_at = self.timer()
            found = look()
            if is_there(found):
                break
            # Only the time until a miss counts, so that one slow answer is not taken for lag.
            waited, misses = max(waited, asked_at - written_at), misses + 1
            if waited >= limit:
                raise ReadsLag(what, limit)
            pause = max(_FIRST_PAUSE_SECONDS, min(waited, _USUAL_PAUSE_SECONDS), waited / 4)
            self.sleep(pause)
            waited += pause
        if misses:
            self._note_lag(waited, misses)
        return found, waited

    def _note_lag(self, seconds: float, misses: int) -> None:
        self._misses += misses
        self.longest = max(self.longest, seconds)
        if seconds > self.settle:
            self.settle = max(MIN_SETTLE_SECONDS, seconds * _MARGIN)
        if self.mark and self.has_seen_lag:
            # Without the mark, the next command notices the lag by itself.
            with suppress(OSError):
                self.mark.parent.mkdir(parents=True, exist_ok=True)
                self.mark.touch()

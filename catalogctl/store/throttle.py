"""Slows all requests to a registry after it has answered 429, and speeds them up again while it does not."""

import threading
import time
from collections import defaultdict
from collections.abc import Hashable

# The gap between requests grows by this factor with each 429, and halves in this many seconds without one.
_GAP_GROWTH = 1.5
_GAP_HALF_LIFE_SECONDS = 2.0


class _Pace:
    """How fast one kind of request may go."""

    def __init__(self) -> None:
        self.queue = threading.Lock()
        self.gap = 0.0
        self.slowed_at = self.sent_at = self.accepted_at = float("-inf")

    def gap_at(self, now: float) -> float:
        return self.gap * 2 ** ((self.slowed_at - now) / _GAP_HALF_LIFE_SECONDS)


class Throttle:
    """While one request pauses after a 429, all wait. After that, requests of its kind go one by one, with a gap.

    Kinds are kept apart because quotas are: ECR takes 10 manifest writes a second, and thousands of reads.
    """

    def __init__(self, shortest_gap: float, longest_gap: float, window: float) -> None:
        self._shortest_gap = shortest_gap
        self._longest_gap = longest_gap
        self._window = window
        self._paces: dict[Hashable, _Pace] = defaultdict(_Pace)
        self._changed = threading.Condition()
        self._pausing = 0

    def deadline(self, kind: Hashable, started: float) -> float:
        """Returns when a request gives up. Each request of its kind that the registry takes puts that off."""
        return max(started, self._paces[kind].accepted_at) + self._window

    def wait_for_turn(self, kind: Hashable, started: float) -> None:
        with self._changed:
            pace = self._paces[kind]
        with pace.queue, self._changed:
            while True:
                now, until = time.monotonic(), self.deadline(kind, started)
                if not self._pausing:
                    until = min(until, pace.sent_at + pace.gap_at(now))
                if now >= until:
                    break
                self._changed.wait(until - now)
            pace.sent_at = now

    def note_accepted(self, kind: Hashable) -> None:
        self._paces[kind].accepted_at = time.monotonic()

    def slow_down(self, kind: Hashable, sent_at: float, pause: float) -> None:
        """Holds all requests for `pause` seconds, because one that was sent at `sent_at` got a 429."""
        with self._changed:
            pace, now = self._paces[kind], time.monotonic()
            if sent_at > pace.slowed_at:  # Requests that were under way together count as one refusal.
                pace.gap = min(max(pace.gap_at(now) * _GAP_GROWTH, self._shortest_gap), self._longest_gap)
                pace.slowed_at = now
            self._pausing += 1
        try:
            time.sleep(pause)
        finally:
            with self._changed:
                self._pausing -= 1
                self._changed.notify_all()

"""Delivers each label's events in order, and saves the label's position after each one that has arrived."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta

from catalogctl.model.errors import CatalogError
from catalogctl.model.times import format_instant, utc_now
from catalogctl.model.value import replace
from catalogctl.notify.events import EventData, WatchEvent, event_id
from catalogctl.notify.positions import FailingEvent, SetAsideEvent, StateFile, WatchState, WatchStep
from catalogctl.notify.webhook import NotDelivered

# A receiver that fails this many labels in a row is down, and the others wait for the next poll.
_MAX_FAILURES_IN_A_ROW = 3
# A short pause is waited out at once, so that one run gets a backlog through Slack's one message a second.
_MAX_WAITED_SECONDS = 30
_MAX_WAITS_FOR_AN_EVENT = 3
_MAX_PAUSE_SECONDS = 3600
_SET_ASIDE_AFTER = timedelta(minutes=15)
_RETRY_SET_ASIDE_EVERY = timedelta(minutes=10)
_KEEP_SET_ASIDE_FOR = timedelta(days=3)
_MAX_SET_ASIDE = 100


class EventDelivery:
    def __init__(
        self,
        state: WatchState,
        file: StateFile,
        send: Callable[[WatchEvent], None],
        clock: Callable[[], datetime] = utc_now,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        """`send` raises NotDelivered unless the event has arrived."""
        self.state, self.file = state, file
        self.delivered = 0
        self._send, self._clock, self._sleep = send, clock, sleep
        self._retried_at: datetime | None = None

    def deliver(self, steps: Mapping[str, Sequence[WatchStep]]) -> tuple[set[str], list[CatalogError]]:
        """Returns the labels whose steps were all taken, and what kept any event from arriving."""
        state, done = self.state, set()
        problems: list[CatalogError] = []
        before, failures = dict(state.positions), 0
        # Labels that have failed take turns at the end, so that they cannot keep the others from being tried.
        tried_at = {ref: each.last_try.timestamp() for ref, each in state.failing.items()}
        for ref in sorted(steps, key=lambda ref: tried_at.get(ref, 0)):
            delivered = self.delivered
            try:
                if self._take(ref, steps[ref], may_send=failures < _MAX_FAILURES_IN_A_ROW):
                    done.add(ref)
            except NotDelivered as error:
                error.place = ref
                problems.append(error)
                failures += 1
            if self.delivered > delivered:
                failures = 0
        if problems or state.positions != before:
            self.file.save(state)
        if state.paused_until and self._is_paused():
            cause = f"the webhook has asked for a pause until {format_instant(state.paused_until)}"
            problems.append(NotDelivered(cause, hint="Events are sent after that."))
        return done, problems + self._retry_set_aside(may_send=not problems)

    def _take(self, ref: str, steps: Sequence[WatchStep], *, may_send: bool) -> bool:
        for step in steps:
            if step.event:
                if not may_send or self._is_paused():
                    return False
                self._send_or_set_aside(ref, step.event)
            self.state.positions[ref] = step.position
            if step.event:
                self.state.failing.pop(ref, None)
                self.file.save(self.state)
        return True

    def _send_or_set_aside(self, ref: str, event: WatchEvent) -> None:
        """An event that the receiver always refuses would keep a later rollback from it, so a notice takes its place.

        If the notice fails too, the fault is not that event's, and the label waits.
        """
        try:
            self._post(event)
            return
        except NotDelivered as error:
            now, earlier = self._clock(), self.state.failing.get(ref)
            first_try = earlier.first_try if earlier and earlier.id == event.id else now
            self.state.failing[ref] = FailingEvent(event.id, first_try, now)
            is_hopeless = error.is_about_the_event or now - first_try >= _SET_ASIDE_AFTER
            if error.pause or not is_hopeless or len(self.state.set_aside) >= _MAX_SET_ASIDE:
                raise
        self._post(_notice(event, now))
        try:
            # The receiver may have come back just between the two.
            self._post(event)
        except NotDelivered:
            self.state.set_aside.append(SetAsideEvent(event, now))
            self._retried_at = self._retried_at or now

    def _post(self, event: WatchEvent) -> None:
        for waits_left in range(_MAX_WAITS_FOR_AN_EVENT, -1, -1):
            try:
                self._send(event)
            except NotDelivered as error:
                if not error.pause:
                    raise
                if error.pause > _MAX_WAITED_SECONDS or not waits_left:
                    self.state.paused_until = self._clock() + timedelta(seconds=min(error.pause, _MAX_PAUSE_SECONDS))
                    raise
                self._sleep(error.pause)
            else:
                self.delivered += 1
                return

    def _is_paused(self) -> bool:
        return self.state.paused_until is not None and self._clock() < self.state.paused_until

    def _retry_set_aside(self, *, may_send: bool) -> list[CatalogError]:
        state, now = self.state, self._clock()
        problems: list[CatalogError] = []
        is_due = self._retried_at is None or now - self._retried_at >= _RETRY_SET_ASIDE_EVERY
        if state.set_aside and may_send and is_due:
            self._retried_at, failures = now, 0
            for each in list(state.set_aside):
                if failures >= _MAX_FAILURES_IN_A_ROW or self._is_paused():
                    break
                # One that fails goes to the end, so that all get their turn.
                state.set_aside.remove(each)
                try:
                    self._post(_marked_late(each.event))
                except NotDelivered as error:
                    failures += not error.is_about_the_event
                    if now - each.since < _KEEP_SET_ASIDE_FOR:
                        state.set_aside.append(each)
                    else:
                        problems.append(_refused(each.event, "It is not tried again."))
            self.file.save(state)
        for each in state.set_aside:
            until = format_instant(each.since + _KEEP_SET_ASIDE_FOR)
            problems.append(_refused(each.event, f"It is tried again until {until}."))
        return problems


def _refused(event: WatchEvent, outlook: str) -> NotDelivered:
    cause = f"the webhook refuses the event {event.id}, and took a notice in its place"
    return NotDelivered(cause, place=event.subject, hint=f"{outlook} The event says: {event.data.summary}.")


def _marked_late(event: WatchEvent) -> WatchEvent:
    """A promotion that arrives after its rollback must not read as the label's newest move."""
    summary = f"Late, from {format_instant(event.time)}, and may be out of date: {event.data.summary}"
    return replace(event, data=replace(event.data, summary=summary, late=True))


def _notice(refused: WatchEvent, now: datetime) -> WatchEvent:
    """Returns an event that is short and has no user's text, since either may be why the other is refused."""
    command = "policy log" if refused.data.policy else f"log {refused.subject}"
    summary = (
        f"This receiver refused a {refused.type} of {refused.subject} from {format_instant(refused.time)}. "
        f"See `catalogctl {command}`"
    )
    data = EventData(summary, refused_id=refused.id)
    return replace(refused, id=event_id(refused.id), type="corp.catalog.event.refused.v1", time=now, data=data)

"""Parses and formats instants and durations as people write them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from msgspec import Meta

from catalogctl.model.errors import UsageError
from catalogctl.model.value import Value

Instant = Annotated[datetime, Meta(tz=True)]

_DATE_LENGTH = len("2000-01-01")
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"([0-9]{1,6})([dhms])"


def utc_now() -> datetime:
    return datetime.now(UTC)


def parse_duration(text: str) -> timedelta:
    if not re.fullmatch(f"(?:{_DURATION_PART}){{1,4}}", text):
        raise UsageError(f"{text!r} is not a duration", hint="Write it like 90s, 30m, 1h30m or 7d.")
    parts = re.findall(_DURATION_PART, text)
    return timedelta(seconds=sum(int(count) * _UNIT_SECONDS[unit] for count, unit in parts))


def format_duration(duration: timedelta) -> str:
    """Returns the two largest units of a duration, such as 1h30m."""
    left, parts = max(0, int(duration.total_seconds())), []
    for unit, seconds in _UNIT_SECONDS.items():
        count, left = divmod(left, seconds)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2]) or "0s"


def parse_instant(text: str, place: str | None = None) -> datetime:
    """Parses a date, which means its midnight in UTC, or a time, which must have a zone."""
    try:
        instant = datetime.fromisoformat(text)
        if len(text) <= _DATE_LENGTH:
            return instant.replace(tzinfo=UTC)
        if instant.tzinfo:
            return instant.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise UsageError(
        f"{text!r} is not a date, or a time with a zone",
        place=place,
        hint="Write it like 2026-10-11 or 2026-10-11T14:30:00Z.",
    )


def parse_last_instant(text: str, place: str | None = None) -> datetime:
    """Like `parse_instant`, but a time with no fraction means the end of its second, since we print times so."""
    instant = parse_instant(text, place)
    is_exact = len(text) <= _DATE_LENGTH or re.search("[.,][0-9]", text)
    return instant if is_exact else instant.replace(microsecond=999_999)


class DateRange(Value):
    """A stretch of time with both of its ends. An end that is None is open."""

    start: datetime | None = None
    end: datetime | None = None

    @classmethod
    def parse(cls, start: str | None, end: str | None) -> "DateRange":
        """Parses --from and --to. A date stands for its whole day in UTC, and a time for its whole second."""
        first = parse_instant(start, "--from") if start else None
        last = parse_last_instant(end, "--to") if end else None
        if end and last and len(end) <= _DATE_LENGTH:
            last = last.replace(hour=23, minute=59, second=59, microsecond=999_999)
        if first and last and first > last:
            raise UsageError(f"--from {start} is after --to {end}", hint="Give the earlier date as --from.")
        return cls(first, last)

    def __contains__(self, instant: datetime) -> bool:
        return (self.start or instant) <= instant <= (self.end or instant)


def format_instant(instant: datetime) -> str:
    return instant.isoformat(timespec="seconds").replace("+00:00", "Z")

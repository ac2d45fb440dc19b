"""Words counts and lists for messages."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    """Returns the count with its noun, as in "1 cell" or "1,200 cells"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def some_of(names: Sequence[str], most: int = 6) -> str:
    """Lists the names in at most `most` items, of which the last may be a count, as in "a, b and 3 more"."""
    if len(names) <= most:
        return ", ".join(names)
    listed = names[: most - 1]
    return f"{', '.join(listed)} and {len(names) - len(listed):,} more"

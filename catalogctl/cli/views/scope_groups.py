"""Groups scopes that have the same result, so that forty cells take one line."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from catalogctl.model.counts_and_lists import some_of
from catalogctl.model.refs import LabelRef, parse_ref

T = TypeVar("T")


def group_by_result(items: Iterable[T], ref: Callable[[T], str], key: Callable[[T], Hashable]) -> list[tuple[str, T]]:
    """Groups items by product, label and `key`, and returns a name for each group with its first item."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        parsed = parse_ref(ref(item))
        place = (parsed.product, parsed.label) if isinstance(parsed, LabelRef) and parsed.scope else ref(item)
        groups.setdefault((place, key(item)), []).append(item)
    return [(_name([ref(item) for item in group]), group[0]) for group in groups.values()]


def _name(refs: Sequence[str]) -> str:
    if len(refs) == 1:
        return refs[0]
    product, label = refs[0].partition("/")[0], refs[0].rpartition(":")[2]
    scopes = [ref.partition("/")[2].rpartition(":")[0] for ref in refs]
    return f"{product}/{{{some_of(scopes)}}}:{label}"

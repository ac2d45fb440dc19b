"""Compares any two JSON values, and words the result. Whatever has no rule of its own is reported from here."""

import json
import re
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

from catalogctl.diff.change import ChangeClass, DiffChange, Needs, child_path
from catalogctl.diff.word_diff import diff_text
from catalogctl.lint.secrets.scan import MASK, mask_secrets
from catalogctl.model.canonical_json import canonical

# This stands for a key that is not there, which is not the same as null.
ABSENT: Any = object()

_PROSE_KEYS = ("description", "title", "instructions", "text", "content")
_LONGEST_VALUE = 300
_LONGEST_LABEL = 120
_MOST_ITEMS = 20

Json = dict[str, Any]
Classifier = Callable[[Any, Any], ChangeClass]


def equal(old: Any, new: Any) -> bool:
    """Returns whether two JSON values are equal. Unlike `==`, it tells true from 1."""
    return old is new or (old == new and (isinstance(old, str) or canonical(old) == canonical(new)))


def show_value(value: Any, path: str = "", *, whole: bool = False) -> str:
    """Returns `value` as one line, masked. It is cut short unless `whole` is set, which is for what takes a review.

    The last names in `path` are scanned too, as they may mark a secret.
    """
    text = json.dumps(value, ensure_ascii=False)
    shown = mask_secrets(text)
    if shown == text and any(_is_secret_under(name, value) for name in re.findall(r"[\w-]+", path)[-2:]):
        return MASK
    return shown if whole or len(shown) <= _LONGEST_VALUE else f"{shown[:_LONGEST_VALUE]}…"


def show_change(old: Any, new: Any, path: str = "", *, whole: bool = False) -> str:
    if old is ABSENT:
        return f"added: {show_value(new, path, whole=whole)}"
    if new is ABSENT:
        return f"removed: {show_value(old, path, whole=whole)}"
    return f"{show_value(old, path, whole=whole)} → {show_value(new, path, whole=whole)}"


def show_edit(old: Any, new: Any, path: str) -> str:
    """Words a change as `show_change` does, except that for two lists it names the items that were lost and gained."""
    if not (isinstance(old, list) and isinstance(new, list)):
        return show_change(old, new, path)
    gained, lost = missing_from(old, new), missing_from(new, old)
    parts = [f"{verb} {show_items(items, path)}" for verb, items in (("loses", lost), ("gains", gained)) if items]
    return "; ".join(parts) or (
        f"reordered: {show_value(new, path)}" if len(old) == len(new) else show_change(old, new, path)
    )


def missing_from(these: list[Any], items: list[Any]) -> list[Any]:
    """Returns the `items` that are not among `these`."""
    present = set(map(canonical, these))
    return [item for item in items if canonical(item) not in present]


def show_items(items: list[Any], path: str = "") -> str:
    more = f" and {len(items) - _MOST_ITEMS:,} more" if len(items) > _MOST_ITEMS else ""
    return ", ".join(show_value(item, path) for item in items[:_MOST_ITEMS]) + more


def is_reordered(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Returns whether the keys that both sides have are in a different order."""
    return [name for name in old if name in new] != [name for name in new if name in old]


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yields each key whose value differs, with its old and new value, either of which may be `ABSENT`."""
    for key in {**old, **new}:
        before, after = old.get(key, ABSENT), new.get(key, ABSENT)
        if not equal(before, after):
            yield key, before, after


def without(value: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: item for key, item in value.items() if key not in keys}


def diff_values(
    path: str, old: Any, new: Any, classify: Classifier | None = None, needs: Needs = "reload"
) -> Iterator[DiffChange]:
    """Yields the changes between two values. Without `classify`, prose is `wording` and the rest is `compatible`."""
    if equal(old, new):
        return
    sides = [side for side in (old, new) if side is not ABSENT]
    if all(isinstance(side, dict) for side in sides) and any(sides):
        for key, before, after in changed_keys({} if old is ABSENT else old, {} if new is ABSENT else new):
            yield from diff_values(child_path(path, key), before, after, classify, needs)
    elif classify is None and all(isinstance(side, str) for side in sides) and _is_prose(path, sides):
        yield from diff_text(path, "" if old is ABSENT else old, "" if new is ABSENT else new)
    else:
        yield DiffChange(path, classify(old, new) if classify else "compatible", show_edit(old, new, path), needs)


def _is_prose(path: str, texts: list[str]) -> bool:
    is_long = any(len(text) > _LONGEST_LABEL and " " in text for text in texts)
    return any(texts) and (is_long or path.endswith(_PROSE_KEYS))


def _is_secret_under(name: str, value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    texts = (json.dumps({name: item}, ensure_ascii=False) for item in items if isinstance(item, str))
    return any(mask_secrets(text) != text for text in texts)

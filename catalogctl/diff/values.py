"""Changes between any two JSON values. Whatever has no rule of its own comes here, so nothing goes unreported."""

import json
import re
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

from catalogctl.diff.change import Change, Class, Needs, below
from catalogctl.diff.words import diff_text
from catalogctl.lint.secrets.scan import MASK, mask_secrets
from catalogctl.model.canonical import canonical

# Stands for a key that is not there, which is not the same as null.
ABSENT: Any = object()

_PROSE_KEYS = ("description", "title", "instructions", "text", "content")
_LONGEST_VALUE = 300
_LONGEST_LABEL = 120

Judge = Callable[[Any, Any], Class]


def equal(old: Any, new: Any) -> bool:
    """Python alone takes true for 1."""
    return old is new or (old == new and (isinstance(old, str) or canonical(old) == canonical(new)))


def brief(value: Any, path: str = "") -> str:
    """A value in one short line. The last names in `path` go to the scanner too: they may be what marks a secret."""
    text = json.dumps(value, ensure_ascii=False)
    shown = mask_secrets(text)
    if shown == text and any(_is_secret_under(name, value) for name in re.findall(r"[\w-]+", path)[-2:]):
        return MASK
    return shown if len(shown) <= _LONGEST_VALUE else f"{shown[:_LONGEST_VALUE]}…"


def transition(old: Any, new: Any, path: str = "") -> str:
    if old is ABSENT:
        return f"added: {brief(new, path)}"
    if new is ABSENT:
        return f"removed: {brief(old, path)}"
    return f"{brief(old, path)} → {brief(new, path)}"


def list_transition(old: list[Any], new: list[Any], path: str = "") -> str:
    gained, lost = missing_from(old, new), missing_from(new, old)
    parts = [f"{verb} {listed(items, path)}" for verb, items in (("loses", lost), ("gains", gained)) if items]
    return "; ".join(parts) or (
        f"reordered: {brief(new, path)}" if len(old) == len(new) else transition(old, new, path)
    )


def missing_from(these: list[Any], items: list[Any]) -> list[Any]:
    present = set(map(canonical, these))
    return [item for item in items if canonical(item) not in present]


def listed(items: list[Any], path: str = "", most: int = 20) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(brief(item, path) for item in items[:most]) + more


def is_reordered(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    return [name for name in old if name in new] != [name for name in new if name in old]


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for key in {**old, **new}:
        before, after = old.get(key, ABSENT), new.get(key, ABSENT)
        if not equal(before, after):
            yield key, before, after


def without(value: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: item for key, item in value.items() if key not in keys}


def diff_values(path: str, old: Any, new: Any, judge: Judge | None = None, needs: Needs = "reload") -> Iterator[Change]:
    """With no `judge`, prose is `wording` and the rest `compatible`."""
    if equal(old, new):
        return
    sides = [side for side in (old, new) if side is not ABSENT]
    if all(isinstance(side, dict) for side in sides) and any(sides):
        for key, before, after in changed_keys({} if old is ABSENT else old, {} if new is ABSENT else new):
            yield from diff_values(below(path, key), before, after, judge, needs)
    elif judge is None and all(isinstance(side, str) for side in sides) and _is_prose(path, sides):
        yield from diff_text(path, "" if old is ABSENT else old, "" if new is ABSENT else new)
    else:
        describe = list_transition if isinstance(old, list) and isinstance(new, list) else transition
        yield Change(path, judge(old, new) if judge else "compatible", describe(old, new, path), needs)


def _is_prose(path: str, texts: list[str]) -> bool:
    is_long = any(len(text) > _LONGEST_LABEL and " " in text for text in texts)
    return any(texts) and (is_long or path.endswith(_PROSE_KEYS))


def _is_secret_under(name: str, value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    texts = (json.dumps({name: item}, ensure_ascii=False) for item in items if isinstance(item, str))
    return any(mask_secrets(text) != text for text in texts)

"""Follows a JSON Schema's references to its own parts."""

import re
from typing import Any

from catalogctl.model.canonical_json import subschemas


def pointer_steps(pointer: str) -> list[str]:
    """Returns the keys of a JSON Pointer whose percent escapes have been decoded."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def target_of(root: Any, reference: Any) -> Any:
    """Returns what a `$ref` names inside `root`, or None."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    pointer = _unquoted(reference[1:])
    if pointer and not pointer.startswith("/"):
        named = [schema for _, schema in subschemas(root) if schema.get("$anchor") == pointer]
        return named[0] if len(named) == 1 else None
    for step in pointer_steps(pointer):
        items = {str(index): item for index, item in enumerate(root)} if isinstance(root, list) else root
        root = items.get(step) if isinstance(items, dict) else None
    return root


def _unquoted(text: str) -> str:
    """Decodes percent escapes. This package does no I/O, so it may not import urllib."""

    def decoded(escapes: re.Match[str]) -> str:
        return bytes.fromhex(escapes[0].replace("%", "")).decode(errors="replace")

    return re.sub(r"(?:%[0-9A-Fa-f]{2})+", decoded, text)

"""Turns names from other tools into valid tool names, ids and product names."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from catalogctl.lint.secrets.scan import find_secrets
from catalogctl.source.importers.parse_input import InputNode

_MAX_NAME = 63
_MAX_TOOL_NAME = 64
# At four bytes a character, this and an extension still fit in a file name.
_MAX_ID_PART = 60
_MAX_ID = 190
_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


def checked_name(node: InputNode, what: str) -> str:
    """Returns a node's text, unless it is empty or looks like a secret: names are printed and become paths."""
    if not node.text.strip():
        raise node.error(f"the {what} has no name", "Give it a name that is text.")
    if find_secrets(node.text):
        raise node.error(f"the name of the {what} looks like a secret", "Rename it, and revoke the secret.")
    return node.text


def tool_name(name: str) -> str:
    """Returns a form of the name that every provider accepts."""
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", _without_accents(name)).strip("_") or "tool"
    return (name if re.match(r"[A-Za-z_]", name) else f"_{name}")[:_MAX_TOOL_NAME]


def argument_name(name: str) -> str:
    """Returns a form of the name with only the characters that Anthropic accepts in an argument."""
    if re.fullmatch(r"[A-Za-z0-9_.-]+", name):
        return name[:_MAX_TOOL_NAME]
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", _without_accents(name)).strip("_")[:_MAX_TOOL_NAME] or "argument"


def file_id(name: str) -> str:
    """Returns an id that stays in its folder on every system. Slashes make subfolders."""
    parts = [re.sub(r"[^\w.-]+", "-", part)[:_MAX_ID_PART].strip(".-") for part in name.split("/")]
    id = "/".join(f"{part}_" if _DEVICE.fullmatch(part) else part for part in parts if part)[:_MAX_ID].rstrip("/")
    # NAME.prompt.yaml would be read as another format.
    return re.sub(r"(?i)\.(?=prompt$)", "-", id) or "imported"


def product_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", _without_accents(name).lower())[:_MAX_NAME].strip("-") or "imported"


def unique_names(
    names: Sequence[str], make_valid: Callable[[str], str], separator: str, any_case: bool = False
) -> list[str]:
    """Makes each name valid, and numbers those that would then be equal. A name that was valid already keeps it."""
    fold: Callable[[str], str] = str.casefold if any_case else str
    results = [make_valid(name) for name in names]
    taken: set[str] = set()
    duplicates = []
    for index in sorted(range(len(names)), key=lambda index: results[index] != names[index]):
        if fold(results[index]) in taken:
            duplicates.append(index)
        taken.add(fold(results[index]))
    numbers: dict[str, int] = {}
    for index in sorted(duplicates):
        folder, slash, last = results[index].rpartition("/")
        stem = folder + slash + last[: _MAX_ID_PART - 6]
        while fold(results[index]) in taken:
            numbers[stem] = numbers.get(stem, 1) + 1
            results[index] = f"{stem}{separator}{numbers[stem]}"
        taken.add(fold(results[index]))
    return results


def snake_case(key: str) -> str:
    return re.sub(r"(?<=[a-z0-9])([A-Z])", r"_\1", key).lower()


def _without_accents(name: str) -> str:
    return "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))

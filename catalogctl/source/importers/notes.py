"""Collects the notes that tell the user what an import changed, left out or wants reviewed."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from catalogctl.model.parse_yaml_json import is_showable

NoteAction = Literal["changed", "left-out", "review"]
_MAX_LISTED_NAMES = 12


class ImportNote(NamedTuple):
    action: NoteAction
    # The tool or prompt, or "" for the whole input.
    subject: str
    message: str


class Notes:
    """Collects the notes about one subject, each once."""

    def __init__(self) -> None:
        self._found: dict[tuple[NoteAction, str], None] = {}

    def changed(self, message: str) -> None:
        self._found["changed", message] = None

    def left_out(self, message: str) -> None:
        self._found["left-out", message] = None

    def review(self, message: str) -> None:
        self._found["review", message] = None

    def include(self, others: "Notes") -> None:
        self._found |= others._found

    def about(self, subject: str) -> list[ImportNote]:
        return [ImportNote(action, subject, message) for action, message in self._found]


def safe_list(names: Iterable[str]) -> str:
    """Joins keys or names from an input with commas, and hides any that could be a secret."""
    shown = [name if is_showable(name) else "(a long name)" for name in names]
    more = f" and {len(shown) - _MAX_LISTED_NAMES:,} more" if len(shown) > _MAX_LISTED_NAMES else ""
    return ", ".join(shown[:_MAX_LISTED_NAMES]) + more

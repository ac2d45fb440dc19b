"""What reading a prompt file finds besides its value. Building and lint both use it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from catalogctl.model.document import KeyPath
from catalogctl.model.errors import InvalidInput
from catalogctl.source.source_file import SourceFile
from catalogctl.templates.engine import Outline
from catalogctl.templates.limits import Part


class Wish(NamedTuple):
    """Something in a header that only a bundle can grant."""

    topic: Literal["model", "tool", "toolChoice", "structuredOutput", "strict"]
    value: Any
    at: KeyPath


@dataclass
class Reading:
    syntax: str = "plain"
    # How an undeclared variable is reported, if the format has a rule against one.
    undeclared: Literal["error", "warning"] | None = None
    declared: set[str] = field(default_factory=set)
    outline: Outline = field(default_factory=Outline)
    # The file of each partial that has one.
    paths: dict[str, str] = field(default_factory=dict)
    wishes: list[Wish] = field(default_factory=list)
    # Where the header sets each sampling setting, `stop` and `output_schema`.
    places: dict[str, KeyPath] = field(default_factory=dict)


_READINGS: WeakKeyDictionary[SourceFile, Reading] = WeakKeyDictionary()


def reading_of(source: SourceFile) -> Reading:
    return _READINGS.setdefault(source, Reading())


def error_in(source: SourceFile, part: Part, line: int, message: str, hint: str | None) -> InvalidInput:
    """An error at a line of one of the prompt's templates."""
    if isinstance(part, int):
        last = (source.text or "").count("\n") + 1
        return InvalidInput(message, path=source.path, line=min(source.passages[part].line + line - 1, last), hint=hint)
    if path := reading_of(source).paths.get(part):
        return InvalidInput(message, path=path, line=line, hint=hint)
    return source.error(("partials", part), message, hint or "")

"""Keeps what reading a prompt file finds besides its value, for building the prompt and for lint."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from catalogctl.model.document import KeyPath
from catalogctl.model.errors import InvalidInput
from catalogctl.source.source_file import SourceFile
from catalogctl.templates.engine import Outline
from catalogctl.templates.limits import Part


class BundleRequirement(NamedTuple):
    """A setting in a prompt's header that only its bundle can supply, such as a model or a tool."""

    topic: Literal["model", "tool", "toolChoice", "structuredOutput", "strict"]
    value: Any
    at: KeyPath


@dataclass
class PromptDetails:
    syntax: str = "plain"
    # How an undeclared variable is reported, if the format has a rule against one.
    undeclared: Literal["error", "warning"] | None = None
    declared: set[str] = field(default_factory=set)
    outline: Outline = field(default_factory=Outline)
    # The file of each partial that has one.
    paths: dict[str, str] = field(default_factory=dict)
    wishes: list[BundleRequirement] = field(default_factory=list)
    # Where the header sets each sampling setting, `stop` and `output_schema`.
    places: dict[str, KeyPath] = field(default_factory=dict)


_DETAILS: WeakKeyDictionary[SourceFile, PromptDetails] = WeakKeyDictionary()


def details_of(source: SourceFile) -> PromptDetails:
    """Returns the details of a prompt file, which are empty until its format's reader fills them in."""
    return _DETAILS.setdefault(source, PromptDetails())


def error_in(source: SourceFile, part: Part, line: int, message: str, hint: str | None) -> InvalidInput:
    """Returns an error at a line of one of the prompt's templates or partials."""
    if isinstance(part, int):
        last = (source.text or "").count("\n") + 1
        return InvalidInput(message, path=source.path, line=min(source.passages[part].line + line - 1, last), hint=hint)
    if path := details_of(source).paths.get(part):
        return InvalidInput(message, path=path, line=line, hint=hint)
    return source.error(("partials", part), message, hint or "")

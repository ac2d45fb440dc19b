"""Describes what compiling a prompt's templates finds, in the same way for both engines."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from catalogctl.templates.limits import Part, TemplateError

# A partial's text by its name, or None if there is none.
PartialLoader = Callable[[str], str | None]


class VariableUse(NamedTuple):
    name: str
    part: Part
    line: int


@dataclass
class Outline:
    """What compiling a prompt's templates found: their partials, their variables, and what may fail."""

    partials: dict[str, str] = field(default_factory=dict)
    # The first use of each name that the caller must, or may, supply.
    uses: dict[str, VariableUse] = field(default_factory=dict)
    # Names that the template tests, and so can do without.
    tested: set[str] = field(default_factory=set)
    # Names that may come from a loop or an assignment instead.
    doubtful: set[str] = field(default_factory=set)
    # What will fail if a rendering reaches it.
    warnings: list[TemplateError] = field(default_factory=list)
    media: VariableUse | None = None

    def needs(self) -> dict[str, bool]:
        """Returns each variable that is used, with whether rendering without it would leave a hole."""
        return {name: name not in self.tested and name not in self.doubtful for name in self.uses}

"""What the Jinja and Handlebars engines have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from catalogctl.templates.bounds import Budget, Part, TemplateError
from catalogctl.templates.markers import Markers

# A partial's text by its name, or None if there is none.
Load = Callable[[str], str | None]


class Use(NamedTuple):
    name: str
    part: Part
    line: int


@dataclass
class Outline:
    """What compiling found out."""

    partials: dict[str, str] = field(default_factory=dict)
    # The first use of each name that the caller must, or may, supply.
    uses: dict[str, Use] = field(default_factory=dict)
    # Names that the template tests, and so can do without.
    tested: set[str] = field(default_factory=set)
    # Names that may come from a loop or an assignment instead.
    doubtful: set[str] = field(default_factory=set)
    # What will fail if a rendering reaches it.
    warnings: list[TemplateError] = field(default_factory=list)
    media: Use | None = None

    def needs(self) -> dict[str, bool]:
        """Each name, with whether rendering without it would leave a hole."""
        return {name: name not in self.tested and name not in self.doubtful for name in self.uses}


class Engine(Protocol):
    outline: Outline

    def render(self, index: int, values: dict[str, Any], budget: Budget) -> str: ...


def compile_templates(syntax: str, texts: Sequence[str], load: Load, markers: Markers) -> Engine:
    if syntax == "jinja":
        from catalogctl.templates.jinja import Jinja

        return Jinja(texts, load, markers)
    from catalogctl.templates.handlebars import Handlebars

    return Handlebars(texts, load, markers)

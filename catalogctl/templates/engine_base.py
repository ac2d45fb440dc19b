"""Defines what the Jinja and Handlebars engines share: their base class, and the outline that compiling finds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from catalogctl.model.definitions import Prompt
from catalogctl.templates.limits import Budget, CompileBudget, Part, TemplateError
from catalogctl.templates.role_markers import Markers
from catalogctl.templates.stored_fields import with_stored_fields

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
    uses_tojson: bool = False

    def needs(self) -> dict[str, bool]:
        """Returns each variable that is used, with whether rendering without it would leave a hole."""
        return {name: name not in self.tested and name not in self.doubtful for name in self.uses}


class TemplateEngine(ABC):
    """The compiled templates of one prompt."""

    def __init__(self, load: PartialLoader, prompty: bool) -> None:
        self.outline = Outline()
        self.markers = Markers(prompty)
        self._load = load
        self._compile_budget = CompileBudget()

    @abstractmethod
    def render(self, index: int, values: dict[str, Any], budget: Budget) -> str:
        """Returns the text of the message at `index`."""

    def messages(
        self, prompt: Prompt, values: dict[str, Any], conversation: Sequence[dict[str, Any]]
    ) -> list[dict[str, Any]]:
        """Renders every template within one budget, and splits the output into messages."""
        if prompt.thread:
            values = {**values, prompt.thread: self.markers.history}
        budget = Budget()
        # None marks each place where the conversation goes.
        slots: list[dict[str, Any] | None] = []
        for index, message in enumerate(prompt.messages):
            if index == prompt.conversation_at:
                slots.append(None)
            slots += with_stored_fields(message, self.markers.split(message.role, self.render(index, values, budget)))
        if None not in slots:
            slots.append(None)
        messages: list[dict[str, Any]] = []
        for slot in slots:
            messages += conversation if slot is None else [slot]
        return messages

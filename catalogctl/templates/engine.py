"""Compiles a Jinja or Handlebars prompt with the engine for its syntax, and renders it to messages."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import msgspec

from catalogctl.model.definitions import Prompt
from catalogctl.templates.limits import Budget
from catalogctl.templates.outline import Outline, PartialLoader
from catalogctl.templates.role_markers import Markers
from catalogctl.templates.variables import ABSENT, not_json, variables_of


class TemplateEngine(Protocol):
    """The compiled templates of one prompt. `render` gives the text of the message at `index`."""

    outline: Outline

    def render(self, index: int, values: dict[str, Any], budget: Budget) -> str: ...


def compile_templates(syntax: str, texts: Sequence[str], load: PartialLoader, markers: Markers) -> TemplateEngine:
    if syntax == "jinja":
        from catalogctl.templates.jinja import JinjaEngine

        return JinjaEngine(texts, load, markers)
    from catalogctl.templates.handlebars import HandlebarsEngine

    return HandlebarsEngine(texts, load, markers)


class EngineRenderer:
    """Renders one prompt: it checks the variables, runs the engine, and splits the output into messages."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._markers = Markers(prompt.dialect == "prompty")
        texts = [message.content for message in prompt.messages]
        self._engine = compile_templates(prompt.syntax, texts, prompt.partials.get, self._markers)
        needed = self._engine.outline.needs()
        self.used = [name for name in needed if name != prompt.thread]
        self.variables = [variable for variable in variables_of(prompt, needed) if variable.name != prompt.thread]

    def render(self, variables: Mapping[str, Any], conversation: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        values = {self._prompt.thread: self._markers.history} if self._prompt.thread else {}
        for variable in self.variables:
            value = variable.checked(variables.get(variable.name, ABSENT))
            if value is not ABSENT:
                values[variable.name] = value if type(value) is str else _plain_data(variable.name, value)
        budget = Budget()
        # None marks each place where the conversation goes.
        slots: list[dict[str, Any] | None] = []
        for index, message in enumerate(self._prompt.messages):
            if index == self._prompt.conversation_at:
                slots.append(None)
            slots += self._markers.split(message.role, self._engine.render(index, values, budget))
        if None not in slots:
            slots.append(None)
        messages: list[dict[str, Any]] = []
        for slot in slots:
            messages += conversation if slot is None else [slot]
        return messages


def _plain_data(name: str, value: Any) -> Any:
    """Returns a copy of `value` that holds only JSON's types, so a template reaches none of the caller's objects."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        raise not_json(name) from None

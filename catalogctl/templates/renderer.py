"""Compiles a prompt once, and renders it to messages for each caller's variables and conversation."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from catalogctl.model.definitions import Prompt
from catalogctl.model.errors import InvalidInput
from catalogctl.templates.placeholders import find_placeholders
from catalogctl.templates.variables import ABSENT, Variable, as_text, variables_of

# Takes the pieces of one message out of a table that holds fixed text by number and values by name.
_Pick = Callable[[dict[int | str, str]], Any]


class Renderer:
    """Renders one prompt of any syntax. It holds no state between calls, so threads may share it."""

    __slots__ = (
        "_conversation_at",
        "_fixed",
        "_messages",
        "_render_with_engine",
        "_variables",
        "prompt",
        "required",
        "used",
    )

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self._conversation_at = len(prompt.messages) if prompt.conversation_at is None else prompt.conversation_at
        self._fixed: dict[int | str, str] = {}
        self._messages: list[tuple[str, str, _Pick | None]] = []
        self._variables: list[tuple[str, Callable[[Any], bool] | None, Variable]] = []
        self._render_with_engine: (
            Callable[[Mapping[str, Any], Sequence[dict[str, Any]]], list[dict[str, Any]]] | None
        ) = None
        # The variables that the templates read, declared or not, and those that a caller must supply.
        self.used: list[str] = []
        self.required: set[str] = set()
        if prompt.syntax == "chat-template":
            self._render_with_engine = _refuse_chat_template
        elif prompt.syntax in ("jinja", "handlebars"):
            from catalogctl.templates.engine import EngineRenderer

            templated = EngineRenderer(prompt)
            self._render_with_engine, self.used = templated.render, templated.used
            self.required = {variable.name for variable in templated.variables if variable.required}
        else:
            self._compile_plain(prompt)

    def render(self, variables: Mapping[str, Any], conversation: Sequence[dict[str, Any]] = ()) -> list[dict[str, Any]]:
        """Returns new messages, with those of `conversation` among them unchanged. Unknown variables are ignored."""
        if self._render_with_engine is not None:
            return self._render_with_engine(variables, conversation)
        table = self._fixed.copy()
        for name, fits, variable in self._variables:
            value = variables.get(name, ABSENT)
            try:
                if type(value) is str and (fits is None or fits(value)):
                    table[name] = value
                    continue
            except ValueError:  # The text has half of a surrogate pair, which `checked` explains below.
                pass
            table[name] = as_text(name, variable.checked(value))
        messages: list[dict[str, Any]] = []
        for role, text, pick in self._messages:
            messages.append({"role": role, "content": text if pick is None else "".join(pick(table))})
        if conversation:
            messages[self._conversation_at : self._conversation_at] = conversation
        return messages

    def _compile_plain(self, prompt: Prompt) -> None:
        used: dict[str, bool] = {}
        for message in prompt.messages:
            keys: list[int | str] = []
            text, position = message.content, 0
            placeholders = find_placeholders(text, prompt.variables) if prompt.syntax == "plain" else ()
            for name, start, end in placeholders:
                keys += [self._keep(text[position:start]), name]
                used[name] = True
                position = end
            pick = itemgetter(*keys, self._keep(text[position:])) if keys else None
            self._messages.append((message.role, text, pick))
        variables = variables_of(prompt, used)
        self._variables = [(variable.name, variable.fits, variable) for variable in variables]
        self.used = list(used)
        self.required = {variable.name for variable in variables if variable.required}

    def _keep(self, text: str) -> int:
        """Stores a piece of fixed text, and returns its key in the table."""
        number = len(self._fixed)
        self._fixed[number] = text
        return number


def _refuse_chat_template(variables: Mapping[str, Any], conversation: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    raise InvalidInput(
        "this is a chat template, which only the serving engine renders",
        hint="Name it as chatTemplate in a serving config. If it is a prompt, put `syntax: jinja` in its front matter.",
    )

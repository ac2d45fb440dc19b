"""Compiles a prompt once, and renders it to messages for each caller's variables and conversation."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from catalogctl.model.definitions import Prompt
from catalogctl.model.errors import InvalidInput
from catalogctl.templates.stored_fields import with_stored_fields
from catalogctl.templates.variables import ABSENT, as_text, find_placeholders, plain_data, variables_of

if TYPE_CHECKING:
    from catalogctl.templates.engine_base import PartialLoader, TemplateEngine

# Takes the pieces of one message out of a table that holds fixed text by number and values by name.
_Pick = Callable[[dict[int | str, str]], Any]


class Renderer:
    """Renders one prompt of any syntax. It holds no state between calls, so threads may share it."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self._engine: TemplateEngine | None = None
        self._conversation_at = len(prompt.messages) if prompt.conversation_at is None else prompt.conversation_at
        self._fixed: dict[int | str, str] = {}
        self._messages: list[tuple[str, str, _Pick | None]] = []
        # These messages have more than a role and text, and go by their index.
        self._with_fields = {
            index: each
            for index, each in enumerate(prompt.messages)
            if each.cache or each.tool_calls or each.tool_call_id
        }
        if prompt.syntax in ("jinja", "handlebars"):
            texts = [message.content for message in prompt.messages]
            prompty = prompt.dialect == "prompty"
            self._engine = compile_templates(prompt.syntax, texts, prompt.partials.get, prompty, prompt.readable_json)
            needed = self._engine.outline.needs()
        else:
            needed = self._compile_plain(prompt)
        variables = [] if prompt.syntax == "chat-template" else variables_of(prompt, needed)
        # The name that marks the conversation's place in a template is no variable.
        thread = prompt.thread if self._engine else None
        self._variables = [(each.name, each.fits, each) for each in variables if each.name != thread]
        # The variables that the templates read, declared or not, and those that a caller must supply.
        self.used = [name for name in needed if name != thread]
        self.required = {name for name, _, variable in self._variables if variable.required}

    def render(self, variables: Mapping[str, Any], conversation: Sequence[dict[str, Any]] = ()) -> list[dict[str, Any]]:
        """Returns new messages, with those of `conversation` among them unchanged. Unknown variables are ignored."""
        if self._engine is not None:
            return self._engine.messages(self.prompt, self._engine_values(variables), conversation)
        if self.prompt.syntax == "chat-template":
            raise InvalidInput(
                "this is a chat template, which only the serving engine renders",
                hint="Name it as chatTemplate in a serving config. "
                "If it is a prompt, put `syntax: jinja` in its front matter.",
            )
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
        if self._with_fields:
            self._add_stored_fields(messages)
        if conversation:
            messages[self._conversation_at : self._conversation_at] = conversation
        return messages

    def _add_stored_fields(self, messages: list[Any]) -> None:
        for index, stored in self._with_fields.items():
            [messages[index]] = with_stored_fields(stored, [messages[index]])

    def _engine_values(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        values = {}
        for name, _, variable in self._variables:
            value = variable.checked(variables.get(name, ABSENT))
            if value is not ABSENT:
                values[name] = value if type(value) is str else plain_data(name, value)
        return values

    def _compile_plain(self, prompt: Prompt) -> dict[str, bool]:
        """Cuts each message at its placeholders, and returns their names, all of which are needed."""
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
        return used

    def _keep(self, text: str) -> int:
        """Stores a piece of fixed text, and returns its key in the table."""
        number = len(self._fixed)
        self._fixed[number] = text
        return number


def compile_templates(
    syntax: str, texts: Sequence[str], load: "PartialLoader", prompty: bool, readable_json: bool = False
) -> "TemplateEngine":
    if syntax == "jinja":
        from catalogctl.templates.jinja import JinjaEngine

        return JinjaEngine(texts, load, prompty, readable_json)
    from catalogctl.templates.handlebars import HandlebarsEngine

    return HandlebarsEngine(texts, load, prompty)

"""Runs a pinned chat template over a request, to learn before it is sent whether the engine would refuse it."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NoReturn

from catalogctl.model.errors import InvalidInput
from catalogctl.request.providers.base import Body
from catalogctl.request.providers.messages import as_message, count_system, field_of, is_plain, part_types
from catalogctl.request.requirements import SELF_HOSTED
from catalogctl.templates.limits import Budget, TemplateError
from catalogctl.templates.renderer import compile_templates

_GENERATION_TAG = re.compile(r"\{%[-+]?\s*(?:end)?generation\s*[-+]?%\}")
_MAX_REMEMBERED_SHAPES = 1024
_MAX_REASON_CHARACTERS = 200


class _TemplateRaised(TemplateError):
    """The template called `raise_exception`."""


class ChatTemplateCheck:
    """Checks requests that share their settings against one chat template. Threads may share it.

    Only the template's own `raise_exception` is a refusal. If it fails here in another way, it may use something that
    the engine has and our sandbox lacks, so the request passes.
    """

    def __init__(self, id: str, text: str) -> None:
        self._id = id
        self._knows_developer = "developer" in text
        self._engine = None
        if "raise_exception" in text:
            with suppress(TemplateError):
                self._engine = compile_templates("jinja", [_GENERATION_TAG.sub("", text)], lambda name: None, False)
        # Running a template takes far longer than building a request. So this remembers each shape of conversation
        # that passed, with whether its system messages had to be joined.
        self._passed: dict[tuple[Any, ...], bool] = {}

    def apply(self, body: Body) -> None:
        """Joins the body's leading system messages if the template needs that. Raises if it refuses even then."""
        if self._engine is None:
            return
        messages = body["messages"]
        shape = tuple([message["role"] if is_plain(message) else _shape(message) for message in messages])
        must_join = self._passed.get(shape)
        if must_join is None:
            reason = self._refusal(messages, body)
            must_join = reason is not None and count_system(messages) > 1
            if must_join:
                reason = self._refusal(_with_one_system_message(messages), body)
            if reason is not None:
                raise InvalidInput(
                    f"the chat template {self._id} would refuse the request: {reason}",
                    hint="Change the prompt, the tools or the conversation to suit it, or pin another template.",
                )
            if len(self._passed) >= _MAX_REMEMBERED_SHAPES:
                self._passed.clear()
            self._passed[shape] = must_join
        if must_join:
            body["messages"] = _with_one_system_message(messages)

    def _refusal(self, messages: list[Any], body: Body) -> str | None:
        """Returns the template's reason to refuse, or None.

        The engine gives a template each content either as text or as parts, so a refusal counts only if both meet one.
        """
        assert self._engine is not None
        reasons = []
        for as_parts in (False, True):
            values = {
                "messages": [self._as_the_engine_gives(message, as_parts) for message in messages],
                "tools": body.get("tools"),
                "add_generation_prompt": body.get("add_generation_prompt", True),
                "bos_token": "",
                "eos_token": "",
                **({"reasoning_effort": body["reasoning_effort"]} if "reasoning_effort" in body else {}),
                **body.get("chat_template_kwargs", {}),
                "raise_exception": _raise_exception,
                "strftime_now": lambda format: datetime.now(UTC).strftime(format),
            }
            try:
                self._engine.render(0, values, Budget())
                return None
            except _TemplateRaised as raised:
                reasons.append(raised.message)
            except TemplateError:
                if not as_parts:
                    return None
        return reasons[0]

    def _as_the_engine_gives(self, message: Any, as_parts: bool) -> Body:
        message = as_message(SELF_HOSTED, message)
        given = dict(message) if isinstance(message, dict) else {"role": field_of(message, "role")}
        if given["role"] == "developer" and not self._knows_developer:
            given["role"] = "system"
        texts = _texts(given.get("content"))
        given["content"] = [{"type": "text", "text": text} for text in texts] if as_parts else "\n".join(texts)
        if calls := given.pop("tool_calls", None):
            given["tool_calls"] = list(map(_with_parsed_arguments, calls))
        return given


def _raise_exception(reason: object) -> NoReturn:
    raise _TemplateRaised(str(reason)[:_MAX_REASON_CHARACTERS], "")


def _shape(message: Any) -> tuple[Any, ...]:
    """Returns what templates test in a message: its role, its kinds of parts, and its calls' number and ids' length."""
    ids = [field_of(call, "id") for call in field_of(message, "tool_calls") or ()]
    lengths = tuple(len(str(id)) for id in (*ids, field_of(message, "tool_call_id")))
    return field_of(message, "role"), lengths, *part_types(field_of(message, "content"))


def _texts(content: Any) -> list[str]:
    parts = content if isinstance(content, list | tuple) else [content]
    texts = [part if isinstance(part, str) else field_of(part, "text") for part in parts]
    return [text for text in texts if isinstance(text, str)]


def _with_parsed_arguments(call: Any) -> Body:
    function = field_of(call, "function")
    arguments = field_of(function, "arguments") or "{}"
    with suppress(ValueError, TypeError, RecursionError):
        arguments = json.loads(arguments)
    parsed = {"name": field_of(function, "name"), "arguments": arguments}
    return {"id": field_of(call, "id"), "type": "function", "function": parsed}


def _with_one_system_message(messages: list[Any]) -> list[Any]:
    count = count_system(messages)
    text = "\n\n".join(text for message in messages[:count] for text in _texts(message["content"]) if text)
    return [{"role": messages[0]["role"], "content": text}, *messages[count:]]

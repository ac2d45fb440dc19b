"""Converts one version of a prompt from Langfuse, MLflow or LangChain: its messages, variables and settings."""

import re
from typing import Literal, NamedTuple

import msgspec

from catalogctl.model.definitions import Cache, Message, Prompt, Sampling, ToolCall
from catalogctl.model.errors import InvalidInput
from catalogctl.source.importers.langchain_templates import Syntax
from catalogctl.source.importers.notes import Notes, safe_list
from catalogctl.source.importers.parse_input import InputNode
from catalogctl.source.importers.prompt_config import PromptConfig
from catalogctl.source.importers.prompt_exports import PromptVersion, PromptVersions
from catalogctl.source.importers.provider_fit import fitted_config
from catalogctl.source.importers.safe_names import tool_name
from catalogctl.source.importers.schema_repair import NotImportable
from catalogctl.source.importers.storable_values import storable
from catalogctl.source.importers.tools import cache_of
from catalogctl.templates.renderer import compile_templates
from catalogctl.templates.role_markers import Markers
from catalogctl.templates.variables import find_placeholders, is_variable_name

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_KEPT_ROLES = ("system", "developer", "user", "assistant", "tool")
_MESSAGE_KEYS = ("role", "content", "type", "cache_control", "tool_calls", "toolCalls", "tool_call_id", "toolCallId")
_BRACES = re.compile(r"\{\{([^{}]*+)\}\}")
_MLFLOW_VARIABLE = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_CONVERSATION = re.compile(r"history|conversation|messages", re.IGNORECASE)


class ConvertedPrompt(NamedTuple):
    prompt: Prompt
    config: PromptConfig


def convert_prompt(
    exported: PromptVersion, versions: PromptVersions, default_provider: str | None, notes: Notes
) -> ConvertedPrompt:
    messages, conversation_at = _messages(exported, versions, notes)
    texts = [message.content for message in messages]
    if not any(text.strip() for text in texts):
        raise NotImportable("it has no text")
    syntax, names = _variables(exported, texts, notes)
    config = fitted_config(exported.config, default_provider, notes)
    if exported.extras:
        notes.left_out(f"what {exported.origin} keeps about it: {safe_list(exported.extras)}")
    defaults = storable(exported.defaults, notes)
    prompt = Prompt(
        messages=tuple(messages),
        variables={name: {"default": defaults[name]} if name in defaults else {} for name in names},
        syntax=syntax,
        conversation_at=conversation_at,
        sampling=msgspec.convert(config.sampling or None, Sampling | None),
        stop=tuple(config.stop),
        output_schema=config.output_schema,
        # A name in a Mustache section may be a key of the item, so the caller need not give it.
        optional=tuple(name for name, is_needed in names.items() if exported.syntax and not is_needed),
        dialect=_mustache_dialect(texts, notes) if syntax == "handlebars" else None,
        readable_json=syntax == "jinja",
    )
    return ConvertedPrompt(prompt, config)


def _messages(exported: PromptVersion, versions: PromptVersions, notes: Notes) -> tuple[list[Message], int | None]:
    """Returns the messages, and the index at which the conversation goes unless that is the end."""
    if isinstance(exported.template.value, str):
        notes.changed("the text is now a system message")
        return [Message("system", versions.resolved(exported.template, notes))], None
    messages: list[Message] = []
    placeholders: list[tuple[str, int]] = []
    for item in exported.template.children():
        if item["type"].text == "placeholder":
            placeholders.append((item["name"].text, len(messages)))
            continue
        for message in _split_message(item, notes):
            text = versions.resolved(item["content"].with_value(message.content), notes)
            if text.strip() or message.tool_calls or message.tool_call_id:
                messages.append(msgspec.structs.replace(message, content=text))
            else:
                notes.left_out("an empty message")
    if not placeholders:
        return messages, None
    kept = next((each for each in placeholders if _CONVERSATION.search(each[0])), placeholders[0])
    name, index = kept
    notes.changed(f"the placeholder {safe_list([name])} is now the place of the conversation")
    if lost := [each[0] for each in placeholders if each is not kept]:
        notes.left_out(f"the placeholder {safe_list(lost)}: a prompt has one place for messages")
    return messages, None if index == len(messages) else index


def _split_message(item: InputNode, notes: Notes) -> list[Message]:
    """Returns an exported message as ours. A cache marker or a tool's result among its parts ends a message."""
    role = _role(item, notes)
    if others := [key for key, value in item.value.items() if value and key not in _MESSAGE_KEYS]:
        notes.left_out(f"from a message: {safe_list(others)}")
    content = item["content"]
    calls = [_tool_call(each, notes) for each in item.first("tool_calls", "toolCalls").children()]
    answers = item.first("tool_call_id", "toolCallId").text or None
    if role == "tool" and answers is None:
        raise NotImportable("it has a tool's result with no tool_call_id")
    if role == "tool" and isinstance(content.value, dict):
        content = content.with_value(msgspec.json.encode(storable(content.value, notes)).decode())
    messages: list[Message] = []
    texts: list[str] = []
    cache: Cache = False
    for part in content.children() if isinstance(content.value, list) else [content]:
        if part["type"].text == "tool_result":
            result = _joined([_text(each) for each in part["content"].children()] or [part["content"].text], notes)
            messages.append(Message("tool", result, cache_of(part, notes), tool_call_id=part["tool_use_id"].text))
            continue
        if part["type"].text == "tool_use":
            calls.append(_tool_call(part, notes))
        elif part["cachePoint"].value is None and part.value is not None:
            if cache and role != "tool":
                messages.append(Message(role, _joined(texts, notes), cache))
                texts, cache = [], False
            texts.append(_text(part))
        cache = cache_of(part, notes) or cache
    if texts or calls or not messages:
        cache = cache_of(item, notes) or cache
        messages.append(Message(role, _joined(texts, notes), cache, tool_calls=tuple(calls), tool_call_id=answers))
    return messages


def _role(item: InputNode, notes: Notes) -> str:
    if not item["role"].text:
        raise item.error("this message has no role", "Add one, or leave the prompt out with --skip.")
    role = _ROLES.get(item["role"].text.lower(), item["role"].text.lower())
    if role not in _KEPT_ROLES:
        raise NotImportable(f"it has a role other than {', '.join(_KEPT_ROLES)}")
    if role != item["role"].text:
        notes.changed(f"the role {item['role'].text} is now {role}")
    return role


def _text(part: InputNode) -> str:
    if isinstance(part.value, str):
        return part.value
    if part["type"].text not in ("", "text", "input_text", "output_text") or not isinstance(part["text"].value, str):
        raise NotImportable("it has a message that is not text")
    return part["text"].text


def _joined(texts: list[str], notes: Notes) -> str:
    if len(texts) > 1:
        notes.changed("the parts of a message are joined by line breaks")
    return "\n".join(texts)


def _tool_call(call: InputNode, notes: Notes) -> ToolCall:
    """Reads a call in the form of OpenAI, Anthropic, LangChain or Langfuse's playground."""
    function = call["function"] if call["function"].value else call
    written = function.first("arguments", "args", "input")
    arguments = (written.unpacked().value if written.value else None) or {}
    if not (call["id"].text and function["name"].text and isinstance(arguments, dict)):
        raise NotImportable("it has a tool call that lacks an id, a name or a mapping of arguments")
    if "{{" in str(written.value):
        notes.review("the arguments of a tool call are data here, so no variable in them is filled in")
    return ToolCall(call["id"].text, tool_name(function["name"].text), storable(arguments, notes))


def _mustache_dialect(texts: list[str], notes: Notes) -> Literal["prompty"] | None:
    """Returns the dialect that reads Handlebars as Mustache, unless that would take a line for a role."""
    if all(Markers(prompty=True).prepared(text) == text for text in texts):
        notes.changed("it has dialect: prompty, which reads Mustache, and trims blank lines around each message")
        return "prompty"
    notes.review("it is now Handlebars, in which a section reaches an outer variable only as ../name")
    return None


def _variables(exported: PromptVersion, texts: list[str], notes: Notes) -> tuple[Syntax, dict[str, bool]]:
    """Returns the syntax, and each variable with whether the text needs it."""
    if exported.syntax == "plain":
        return "plain", {match[1].strip(): True for text in texts for match in _BRACES.finditer(text)}
    if exported.syntax:
        return exported.syntax, _template_variables(exported.syntax, exported.template, texts)
    if any("{%" in text and "%}" in text for text in texts):
        if exported.origin == "MLflow":
            notes.review(
                "it is Jinja; printing a variable that is not given is now an error, where MLflow printed nothing"
            )
            return "jinja", _template_variables("jinja", exported.template, texts)
        notes.review("its {% … %} tags stay text, as in Langfuse; set syntax: jinja if your code rendered them")
    written = dict.fromkeys(match[1].strip() for text in texts for match in _BRACES.finditer(text))
    names = [name for name in written if is_variable_name(name)]
    if exported.origin == "MLflow":
        placed = {each.name for text in texts for each in find_placeholders(text)}
        names = [name for name in names if name in placed or _MLFLOW_VARIABLE.fullmatch(name)]
        if new := [name for name in names if not _MLFLOW_VARIABLE.fullmatch(name)]:
            notes.review(f"what was text in MLflow is a variable here: {safe_list(new)}")
    elif others := [name for name in written if name and not is_variable_name(name)]:
        notes.review(f"these braces stay text, since they cannot name a variable: {safe_list(others)}")
    return "plain", dict.fromkeys(names, True)


def _template_variables(syntax: str, template: InputNode, texts: list[str]) -> dict[str, bool]:
    try:
        return compile_templates(syntax, texts, lambda name: None, prompty=syntax == "handlebars").outline.needs()
    except InvalidInput as error:
        raise template.error(error.message, "Correct the template, or leave it out with --skip.") from None

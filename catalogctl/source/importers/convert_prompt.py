"""Converts one version of an exported prompt to a catalog's prompt, with the model and tools in its config."""

import re
from typing import Literal, NamedTuple

import msgspec

from catalogctl.model.definitions import JsonSchema, Message, Prompt, Sampling
from catalogctl.model.errors import InvalidInput
from catalogctl.source.importers.notes import Notes, safe_list
from catalogctl.source.importers.parse_input import InputNode
from catalogctl.source.importers.prompt_exports import PromptVersion, PromptVersions
from catalogctl.source.importers.safe_names import checked_name
from catalogctl.source.importers.sampling_settings import split_settings
from catalogctl.source.importers.schema_repair import NotImportable, SchemaRepair, checked_schema
from catalogctl.source.importers.tool_lists import find_tools, holds_tools
from catalogctl.source.importers.toolset_yaml import FoundTool
from catalogctl.templates.renderer import compile_templates
from catalogctl.templates.variables import find_placeholders, is_variable_name

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_KEPT_ROLES = ("system", "developer", "user", "assistant")
_BRACES = re.compile(r"\{\{([^{}]*+)\}\}")
_MLFLOW_VARIABLE = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_CONVERSATION = re.compile(r"history|conversation|messages", re.IGNORECASE)
_PROVIDERS = {"openai": r"gpt-|chatgpt-|o\d", "anthropic": r"claude-", "gemini": r"gemini-"}


class ConvertedPrompt(NamedTuple):
    prompt: Prompt
    tools: list[FoundTool]
    # The provider is None if neither the config nor the model's name reveals it.
    model: str | None
    provider: str | None


def convert_prompt(exported: PromptVersion, versions: PromptVersions, notes: Notes) -> ConvertedPrompt:
    messages, conversation_at = _messages(exported, versions, notes)
    if not any(message.content.strip() for message in messages):
        raise NotImportable("it has no text")
    syntax, variables = _variables(exported, [message.content for message in messages], notes)
    config = exported.config
    if not isinstance(config.value, dict | None):
        notes.left_out("the config, which is not a mapping")
        config = config.with_value(None)
    sampling, stop, others = split_settings(config, notes)
    output_schema = _output_schema(others, notes)
    tools = [
        tool
        for key in ("tools", "functions")
        if key in others and holds_tools(others[key])
        for tool in find_tools(others.pop(key), notes)
    ]
    model, provider = _model(others)
    if others:
        notes.left_out(f"from its config: {safe_list(others)}")
    if exported.extras:
        notes.left_out(f"what {exported.origin} keeps about it: {safe_list(exported.extras)}")
    prompt = Prompt(
        messages=tuple(messages),
        variables={name: {} for name in variables},
        syntax=syntax,
        conversation_at=conversation_at,
        sampling=msgspec.convert(sampling or None, Sampling | None),
        stop=tuple(stop),
        output_schema=output_schema,
    )
    return ConvertedPrompt(prompt, tools, model, provider)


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
        if not item["role"].text:
            raise item.error("this message has no role", "Add one, or leave the prompt out with --skip.")
        role = _ROLES.get(item["role"].text.lower(), item["role"].text.lower())
        if role not in _KEPT_ROLES or item["tool_calls"].value:
            raise NotImportable(f"it has a tool call, or a role other than {', '.join(_KEPT_ROLES)}")
        if role != item["role"].text:
            notes.changed(f"the role {item['role'].text} is now {role}")
        if others := [key for key, value in item.value.items() if value and key not in ("role", "content", "type")]:
            notes.left_out(f"from a message: {safe_list(others)}")
        text = versions.resolved(_content(item["content"], notes), notes)
        if text.strip():
            messages.append(Message(role, text))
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


def _content(content: InputNode, notes: Notes) -> InputNode:
    if isinstance(content.value, str):
        return content
    if not isinstance(content.value, list) or any(part["type"].text != "text" for part in content.children()):
        raise NotImportable("it has a message that is not text")
    notes.changed("the parts of a message are joined by line breaks")
    return content.with_value("\n".join(part["text"].text for part in content.children()))


def _variables(exported: PromptVersion, texts: list[str], notes: Notes) -> tuple[Literal["plain", "jinja"], list[str]]:
    if any("{%" in text and "%}" in text for text in texts):
        if exported.origin == "MLflow":
            notes.review(
                "it is Jinja; printing a variable that is not given is now an error, where MLflow printed nothing"
            )
            return "jinja", _jinja_variables(exported.template, texts)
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
    return "plain", names


def _jinja_variables(template: InputNode, texts: list[str]) -> list[str]:
    try:
        return list(compile_templates("jinja", texts, lambda name: None, prompty=False).outline.uses)
    except InvalidInput as error:
        raise template.error(error.message, "Correct the template, or leave it out with --skip.") from None


def _output_schema(config: dict[str, InputNode], notes: Notes) -> JsonSchema | None:
    """Takes the output schema out of `config`, if it has one, and returns it repaired."""
    for key in ("response_format", "responseFormat", "json_schema", "schema", "output_schema"):
        if key in config:
            node = config[key]["json_schema"] if config[key]["json_schema"].value else config[key]
            node = node["schema"] if node["schema"].value else node
            if node["type"].text in ("object", "array") or node.first("properties", "$ref").value:
                del config[key]
                return checked_schema(SchemaRepair(node, notes).whole(), node)
    return None


def _model(config: dict[str, InputNode]) -> tuple[str | None, str | None]:
    """Takes the model out of `config`, and returns its name and its provider."""
    key = next((key for key in ("model", "model_name", "modelName") if key in config and config[key].text), None)
    if key is None:
        return None, None
    name = checked_name(config.pop(key), "model")
    if "provider" in config and config["provider"].text:
        provider = checked_name(config.pop("provider"), "provider").lower()
        return name, "gemini" if provider == "google" else provider
    prefix, _, rest = name.partition("/")
    if rest and prefix in _PROVIDERS:
        return rest, prefix
    return name, next((provider for provider, sign in _PROVIDERS.items() if re.match(sign, name)), None)

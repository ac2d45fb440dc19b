"""Converts the prompts in exports of Langfuse and MLflow.

`find_prompts` reads their versions, `PromptVersions` chooses among them, and `convert_prompt` converts the chosen one.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from catalogctl.model.definitions import JsonSchema, Message, Prompt, Sampling
from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MAX_DEPTH, MAX_FILE_BYTES, MIB
from catalogctl.model.names import PRODUCTION
from catalogctl.model.parse_yaml_json import shown
from catalogctl.source.importers.notes import Notes, safe_list
from catalogctl.source.importers.parse_input import InputNode
from catalogctl.source.importers.safe_names import checked_name
from catalogctl.source.importers.sampling_settings import split_settings
from catalogctl.source.importers.schema_repair import NotImportable, SchemaRepair, checked_schema
from catalogctl.source.importers.tools import FoundTool, find_tools, holds_tools
from catalogctl.templates.renderer import compile_templates
from catalogctl.templates.variables import find_placeholders, is_variable_name

_WRAPPERS = (
    *("data", "prompts", "prompt", "mlflow", "versions", "prompt_version", "prompt_versions"),
    *("model_version", "model_versions", "registered_model", "registered_models", "latest_versions"),
)
_REFERENCE = re.compile(r"@@@langfusePrompt:([^\n]{1,1000}?)@@@")
_LATEST = "latest"
_TEXT_TAG = "mlflow.prompt.text"
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_KEPT_ROLES = ("system", "developer", "user", "assistant")
_BRACES = re.compile(r"\{\{([^{}]*+)\}\}")
_MLFLOW_VARIABLE = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_CONVERSATION = re.compile(r"history|conversation|messages", re.IGNORECASE)
_PROVIDERS = {"openai": r"gpt-|chatgpt-|o\d", "anthropic": r"claude-", "gemini": r"gemini-"}


@dataclass(frozen=True)
class PromptVersion:
    origin: Literal["Langfuse", "MLflow"]
    name: str
    version: int | None
    # These are Langfuse's labels, or MLflow's aliases.
    labels: tuple[str, ...]
    # The template is text, or a list of messages.
    template: InputNode
    config: InputNode
    # These keys of the export have no place in a catalog.
    extras: tuple[str, ...]


def holds_prompts(node: InputNode) -> bool:
    if isinstance(node.value, list):
        return any(map(holds_prompts, node.children()))
    if not isinstance(node.value, dict):
        return False
    return _is_langfuse(node) or _is_mlflow(node) or _is_listing(node) or any(holds_prompts(node[k]) for k in _WRAPPERS)


def find_prompts(node: InputNode, aliases: Sequence[InputNode] = ()) -> Iterator[PromptVersion]:
    if isinstance(node.value, list):
        for item in node.children():
            yield from find_prompts(item, aliases)
    elif _is_langfuse(node):
        yield _langfuse(node)
    elif _is_mlflow(node):
        yield _mlflow(node, aliases)
    elif inner := [node[key] for key in _WRAPPERS if holds_prompts(node[key])]:
        for each in inner:
            yield from find_prompts(each, list(node["aliases"].children()))
    elif _is_listing(node):
        raise node.error(
            "this is Langfuse's list of prompt names, which holds no text",
            "Use Export on its Prompts page, or save GET /api/public/v2/prompts/NAME for each.",
        )
    else:
        raise node.error("this is not a prompt, though others in the file are", "Give it a name and a text.")


def _is_langfuse(node: InputNode) -> bool:
    return node["name"].value is not None and isinstance(node["prompt"].value, str | list)


def _is_listing(node: InputNode) -> bool:
    return isinstance(node["versions"].value, list) and node.first("lastConfig", "lastUpdatedAt").value is not None


def _is_mlflow(node: InputNode) -> bool:
    has_template = isinstance(node["template"].value, str | list)
    return node["name"].value is not None and (has_template or _TEXT_TAG in _tags(node))


def _langfuse(node: InputNode) -> PromptVersion:
    return PromptVersion(
        "Langfuse",
        checked_name(node["name"], "prompt"),
        _version(node),
        tuple(label.text for label in node["labels"].children()),
        node["prompt"].unpacked() if node["type"].text == "chat" else node["prompt"],
        node["config"].unpacked() if node["config"].text.startswith("{") else node["config"],
        tuple(key for key in ("labels", "tags", "commitMessage", "commit_message") if node[key].value),
    )


def _mlflow(node: InputNode, aliases: Sequence[InputNode]) -> PromptVersion:
    tags, version = _tags(node), _version(node)
    template = node["template"] if node["template"].value is not None else tags[_TEXT_TAG]
    if tags.get("_mlflow_prompt_type", node["type"]).text == "chat":
        template = template.unpacked()
    settings = tags.get("_mlflow_prompt_model_config", node["model_config"]).unpacked()
    config = {str(each.at[-1]): each.value for part in (settings["extra_params"], settings) for each in part.children()}
    config.pop("extra_params", None)
    if schema := tags.get("_mlflow_prompt_response_format", node["response_format"]).unpacked().value:
        config["response_format"] = schema
    labels = [each.text for each in node["aliases"].children()]
    labels += [each["alias"].text for each in aliases if str(each["version"].value) == str(version)]
    extras = [key for key in ("aliases", "commit_message", "description") if node[key].value]
    if any(not key.startswith(("mlflow.", "_mlflow_")) for key in tags):
        extras.append("tags")
    name = checked_name(node["name"], "prompt")
    return PromptVersion("MLflow", name, version, tuple(labels), template, settings.with_value(config), tuple(extras))


def _tags(node: InputNode) -> dict[str, InputNode]:
    """Returns MLflow's tags, which are a mapping in its SDK and a list of pairs in its REST API."""
    if isinstance(node["tags"].value, dict):
        return {str(tag.at[-1]): tag for tag in node["tags"].children()}
    return {tag["key"].text: tag["value"] for tag in node["tags"].children()}


def _version(node: InputNode) -> int | None:
    version = node["version"].value
    if version is not None and not re.fullmatch(r"[0-9]{1,15}", str(version)):
        raise node["version"].error("the version is not a whole number", "Correct or remove it.")
    return None if version is None else int(version)


class PromptVersions:
    """The versions of every prompt in the input, by name."""

    def __init__(self, found: Iterable[PromptVersion]) -> None:
        self.by_name: dict[str, list[PromptVersion]] = {}
        self._texts: dict[str, str] = {}
        self._size = 0
        numbered: dict[tuple[str, int | None], PromptVersion] = {}
        for prompt in found:
            first = numbered.setdefault((prompt.name, prompt.version), prompt)
            differs = (first.template.value, first.config.value) != (prompt.template.value, prompt.config.value)
            if differs and prompt.version is not None:
                raise prompt.template.error(
                    f"there are two different prompts {shown(prompt.name)} with the version {prompt.version}",
                    "Import the export of one project at a time.",
                )
            self.by_name.setdefault(prompt.name, []).append(prompt)

    def choose(self, name: str, label: str | None, notes: Notes) -> PromptVersion | None:
        """Returns the version with `label`. Without one, it returns the production version, or else the newest."""
        chosen = self._labelled(name, label or PRODUCTION) or (None if label else self._labelled(name, _LATEST))
        if chosen is None:
            notes.left_out(f"the whole prompt: no version has the label {label}")
        elif others := len({each.version or id(each) for each in self.by_name[name]}) - 1:
            which = f"labelled {label or PRODUCTION}" if (label or PRODUCTION) in chosen.labels else "the newest"
            number = "" if chosen.version is None else f"version {chosen.version}, "
            noun = "version" if others == 1 else "versions"
            notes.left_out(f"{others} other {noun}; this is {number}{which}")
        elif not label and chosen.labels and PRODUCTION not in chosen.labels:
            notes.review(f"the one version in the input is not labelled {PRODUCTION}, so it may not be what is served")
        return chosen

    def resolved(self, text: InputNode, notes: Notes, chain: tuple[str, ...] = ()) -> str:
        """Returns `text` with each prompt that it references written out, as Langfuse serves it."""
        size = 0

        def included(match: re.Match[str]) -> str:
            nonlocal size
            notes.changed(f"the reference {safe_list([match[1]])} is replaced by that prompt's text")
            if match[1] in chain or len(chain) >= MAX_DEPTH:
                raise text.error(
                    f"the references between prompts form a circle, or are past the limit of nesting {MAX_DEPTH} deep",
                    f"Remove the reference {safe_list([match[1]])}.",
                )
            if match[1] not in self._texts:
                self._texts[match[1]] = self.resolved(self._target(match[1], text), notes, (*chain, match[1]))
            size += len(self._texts[match[1]])
            self._size += len(self._texts[match[1]])
            if size > MAX_FILE_BYTES or self._size > 16 * MAX_FILE_BYTES:
                raise text.error(
                    f"with its references, the prompt is past the limit of {MAX_FILE_BYTES // MIB} MiB a file",
                    "Shorten it, or leave it out with --skip.",
                )
            return self._texts[match[1]]

        return _REFERENCE.sub(included, text.text)

    def _target(self, reference: str, error_node: InputNode) -> InputNode:
        fields = dict(field.partition("=")[::2] for field in reference.split("|"))
        name = fields.get("name", "")
        if "version" in fields:
            found = next((each for each in self.by_name.get(name, ()) if str(each.version) == fields["version"]), None)
        else:
            found = self._labelled(name, fields.get("label", PRODUCTION))
        if found is None or not isinstance(found.template.value, str):
            raise error_node.error(
                f"the prompt references {safe_list([reference])}, and the input has no such text prompt",
                "Export all versions, and name all the files in one command. Or leave the prompt out with --skip.",
            )
        return found.template

    def _labelled(self, name: str, label: str) -> PromptVersion | None:
        fitting = [each for each in self.by_name.get(name, ()) if label == _LATEST or label in each.labels]
        return max(reversed(fitting), key=lambda each: each.version or 0, default=None)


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

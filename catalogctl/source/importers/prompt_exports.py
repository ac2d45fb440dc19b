"""Reads the versions of prompts in exports of Langfuse and MLflow, and chooses among them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from catalogctl.model.limits import MAX_DEPTH, MAX_FILE_BYTES, MIB
from catalogctl.model.names import PRODUCTION
from catalogctl.model.parse_yaml_json import shown
from catalogctl.source.importers.notes import Notes, safe_list
from catalogctl.source.importers.parse_input import InputNode
from catalogctl.source.importers.safe_names import checked_name

_WRAPPERS = (
    *("data", "prompts", "prompt", "mlflow", "versions", "prompt_version", "prompt_versions"),
    *("model_version", "model_versions", "registered_model", "registered_models", "latest_versions"),
)
_REFERENCE = re.compile(r"@@@langfusePrompt:([^\n]{1,1000}?)@@@")
_READ_OR_BOOKKEEPING = (
    *("name", "version", "type", "prompt", "config"),
    *("id", "createdAt", "updatedAt", "createdBy", "projectId", "isActive", "resolutionGraph"),
)
_LATEST = "latest"
_TEXT_TAG = "mlflow.prompt.text"


@dataclass(frozen=True)
class PromptVersion:
    origin: Literal["Langfuse", "MLflow", "LangChain"]
    name: str
    version: int | None
    # These are Langfuse's labels, or MLflow's aliases.
    labels: tuple[str, ...]
    # The template is text, or a list of messages.
    template: InputNode
    config: InputNode
    # These keys of the export have no place in a catalog.
    extras: tuple[str, ...]
    # The syntax is given only if the template is in the catalog's already. The defaults are values of its variables.
    syntax: Literal["plain", "jinja", "handlebars"] | None = None
    defaults: dict[str, Any] = field(default_factory=dict)


def holds_prompts(node: InputNode) -> bool:
    if isinstance(node.value, list):
        return any(map(holds_prompts, node.children()))
    if not isinstance(node.value, dict):
        return False
    return is_prompt(node) or _is_listing(node) or any(holds_prompts(node[k]) for k in _WRAPPERS)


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


def is_prompt(node: InputNode) -> bool:
    return _is_langfuse(node) or _is_mlflow(node)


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
        tuple(key for key, value in node.value.items() if value and key not in _READ_OR_BOOKKEEPING),
    )


def _mlflow(node: InputNode, aliases: Sequence[InputNode]) -> PromptVersion:
    tags, version = _tags(node), _version(node)
    template = node["template"] if node["template"].value is not None else tags[_TEXT_TAG]
    if tags.get("_mlflow_prompt_type", node["type"]).text == "chat":
        template = template.unpacked()
    settings = tags.get("_mlflow_prompt_model_config", node["model_config"]).unpacked()
    config = {str(each.at[-1]): each.value for each in settings.children()}
    if schema := tags.get("_mlflow_prompt_response_format", node["response_format"]).unpacked().value:
        config["response_format"] = schema
    labels = [each.text for each in node["aliases"].children()]
    labels += [each["alias"].text for each in aliases if str(each["version"].value) == str(version)]
    extras = [key for key in ("aliases", "commit_message", "description", "tools", "parameters") if node[key].value]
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
        fields = dict(each.partition("=")[::2] for each in reference.split("|"))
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

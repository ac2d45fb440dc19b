"""Finds the versions of prompts in what Langfuse and MLflow export."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from catalogctl.source.importers.inputs import Node
from catalogctl.source.importers.naming import checked_name

_WRAPPERS = (
    *("data", "prompts", "prompt", "mlflow", "versions", "prompt_version", "prompt_versions"),
    *("model_version", "model_versions", "registered_model", "registered_models", "latest_versions"),
)
_TEXT_TAG = "mlflow.prompt.text"


@dataclass(frozen=True)
class PromptVersion:
    origin: Literal["Langfuse", "MLflow"]
    name: str
    version: int | None
    # Langfuse's labels, or MLflow's aliases.
    labels: tuple[str, ...]
    # Text, or a list of messages.
    template: Node
    config: Node
    # The keys that it has and a catalog has not.
    extras: tuple[str, ...]


def holds_prompts(node: Node) -> bool:
    if isinstance(node.value, list):
        return any(map(holds_prompts, node.children()))
    if not isinstance(node.value, dict):
        return False
    return _is_langfuse(node) or _is_mlflow(node) or _is_listing(node) or any(holds_prompts(node[k]) for k in _WRAPPERS)


def find_prompts(node: Node, aliases: Sequence[Node] = ()) -> Iterator[PromptVersion]:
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


def _is_langfuse(node: Node) -> bool:
    return node["name"].value is not None and isinstance(node["prompt"].value, str | list)


def _is_listing(node: Node) -> bool:
    return isinstance(node["versions"].value, list) and node.first("lastConfig", "lastUpdatedAt").value is not None


def _is_mlflow(node: Node) -> bool:
    has_template = isinstance(node["template"].value, str | list)
    return node["name"].value is not None and (has_template or _TEXT_TAG in _tags(node))


def _langfuse(node: Node) -> PromptVersion:
    return PromptVersion(
        "Langfuse",
        checked_name(node["name"], "prompt"),
        _version(node),
        tuple(label.text for label in node["labels"].children()),
        node["prompt"].unpacked() if node["type"].text == "chat" else node["prompt"],
        node["config"].unpacked() if node["config"].text.startswith("{") else node["config"],
        tuple(key for key in ("labels", "tags", "commitMessage", "commit_message") if node[key].value),
    )


def _mlflow(node: Node, aliases: Sequence[Node]) -> PromptVersion:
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
    extras += ["tags"] * any(not key.startswith(("mlflow.", "_mlflow_")) for key in tags)
    name = checked_name(node["name"], "prompt")
    return PromptVersion("MLflow", name, version, tuple(labels), template, settings.holding(config), tuple(extras))


def _tags(node: Node) -> dict[str, Node]:
    """A mapping in the SDK, and a list of pairs in the REST API."""
    if isinstance(node["tags"].value, dict):
        return {str(tag.at[-1]): tag for tag in node["tags"].children()}
    return {tag["key"].text: tag["value"] for tag in node["tags"].children()}


def _version(node: Node) -> int | None:
    version = node["version"].value
    if version is not None and not re.fullmatch(r"[0-9]{1,15}", str(version)):
        raise node["version"].error("the version is not a whole number", "Correct or remove it.")
    return None if version is None else int(version)

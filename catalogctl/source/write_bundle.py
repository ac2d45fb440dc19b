"""Writes a bundle back as source files that give the same digests."""

import json
from collections.abc import Callable
from typing import Any

from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Skill
from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.model.member import Member
from catalogctl.source.build_draft import PRODUCT_LABEL
from catalogctl.source.kinds import KINDS
from catalogctl.source.loader import Loader
from catalogctl.source.prompt_formats.write_prompt import prompt_document, prompt_file
from catalogctl.source.settings import SETTINGS_FILE
from catalogctl.source.skills import skill_files, skill_header
from catalogctl.source.tree import MemoryTree
from catalogctl.source.yaml_text import yaml_text

_API_VERSION = "catalog.corp/v1"


def bundle_files(bundle: Bundle) -> dict[str, bytes]:
    """Returns the files of a small catalog that holds the bundle as bundles/PRODUCT.yaml. It checks their digest."""
    files = {SETTINGS_FILE: f"# The bundle {bundle.product}@{bundle.digest}\n".encode()}
    suffix, text = _suffix_and_text(_bundle(json.loads(bundle.content)))
    files[f"{KINDS['bundle'].folder}/{bundle.product}{suffix}"] = text.encode()
    for member in bundle.members:
        if member.id:  # The empty toolset and serving config have no id and no file.
            files |= member_files(member)
    source = Loader(MemoryTree(files)).by_id("bundle", bundle.product)
    if source is None or source.value is None or source.digest != bundle.digest:
        problems = [problem.error for each in source.closure() for problem in each.problems] if source else []
        cause = f" ({problems[0].place}: {problems[0].message})" if problems else ""
        raise InvalidInput(
            f"the bundle {bundle.digest} cannot be written as files that give the same digest{cause}",
            hint="Another tool or a newer catalogctl made it; use that one.",
        )
    return files


def member_files(member: Member) -> dict[str, bytes]:
    """Returns a member's source files, by their paths in a catalog. A skill's SKILL.md comes last."""
    stem = f"{KINDS[member.kind].folder}/{member.id}"
    if isinstance(member.definition, Skill):
        return {f"{stem}/{name}": data for name, data in skill_files(member.definition).items()}
    if member.kind == "prompt":
        suffix, text = prompt_file(member)
    else:
        suffix, text = _suffix_and_text(member_document(member), ".json" if member.kind == "schema" else ".yaml")
    return {stem + suffix: text.encode()}


def member_document(member: Member) -> Any:
    """Returns the data in a member's source file: all of a YAML or JSON file, or a skill's front matter."""
    if isinstance(member.definition, Skill):
        return skill_header(member.definition)
    if member.kind == "prompt":
        return prompt_document(member)
    return _DOCUMENTS[member.kind](json.loads(member.content))


def _toolset(stored: dict[str, Any]) -> dict[str, Any]:
    order = ("name", "description", "parameters", "schema", "side_effect", "sandbox")
    tools = [_keys_first(_with_ids(tool, "schema"), *order) for tool in stored["tools"]]
    return _keys_first({**stored, "tools": tools}, "tools")


def _serving(stored: dict[str, Any]) -> dict[str, Any]:
    spec = _with_ids(stored, "structuredOutput", "guardrails", "chatTemplate")
    return {"apiVersion": _API_VERSION, "kind": "ServingConfig", "spec": spec}


def _bundle(stored: dict[str, Any]) -> dict[str, Any]:
    product = stored.pop("product")
    links = ("prompt", "prompts", "toolset", "servingConfig", "model", "agents")
    spec = {key: value for key, value in _keys_first(_with_ids(stored, *links), *links).items() if value}
    metadata = {"name": product, "labels": {PRODUCT_LABEL: product}}
    return {"apiVersion": _API_VERSION, "kind": "CatalogBundle", "metadata": metadata, "spec": spec}


_DOCUMENTS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "toolset": _toolset,
    "serving": _serving,
    "schema": lambda stored: stored["schema"],
    "guardrail": lambda stored: stored["config"],
    "model": lambda stored: _keys_first(stored, "provider", "name"),
    "agent": lambda stored: _keys_first(_with_ids(stored, "prompt", "model", "skills"), "prompt"),
}


def _with_ids(stored: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Returns `stored` with the links under `keys` as plain ids, so that editing a file breaks no pin."""
    links = {key: stored[key] for key in keys if key in stored}
    return stored | {
        key: [each["id"] for each in link] if isinstance(link, list) else link["id"] for key, link in links.items()
    }


def _keys_first(stored: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: stored[key] for key in keys if key in stored} | stored


def _suffix_and_text(value: Any, suffix: str = ".yaml") -> tuple[str, str]:
    """Returns the suffix and the text of a file for `value`. Past the size limit it falls back to compact JSON."""
    text = yaml_text(value) if suffix == ".yaml" else json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    if len(text.encode()) > MAX_FILE_BYTES:
        return ".json", json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return suffix, text

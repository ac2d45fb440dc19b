"""A bundle back to source files that give the same digests."""

import json
from collections.abc import Callable
from typing import Any

from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Skill
from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.model.member import Member
from catalogctl.source.bundles import PRODUCT_LABEL
from catalogctl.source.kinds import KINDS
from catalogctl.source.loader import Loader
from catalogctl.source.prompt_formats.native import prompt_file
from catalogctl.source.settings import SETTINGS_FILE
from catalogctl.source.skills import skill_files
from catalogctl.source.tree import Memory
from catalogctl.source.yaml_text import yaml_text

_API_VERSION = "catalog.corp/v1"

# A file's extension and its text.
_File = tuple[str, str]


def bundle_files(bundle: Bundle) -> dict[str, bytes]:
    """A small catalog that holds the bundle as bundles/PRODUCT.yaml, checked by reading it back."""
    files = {SETTINGS_FILE: f"# The bundle {bundle.product}@{bundle.digest}\n".encode()}
    suffix, text = _bundle(json.loads(bundle.content))
    files[f"{KINDS['bundle'].folder}/{bundle.product}{suffix}"] = text.encode()
    for member in bundle.members:
        files |= member_files(member) if member.id else {}
    source = Loader(Memory(files)).by_id("bundle", bundle.product)
    if source is None or source.value is None or source.digest != bundle.digest:
        problems = [problem.error for each in source.closure() for problem in each.problems] if source else []
        cause = f" ({problems[0].place}: {problems[0].message})" if problems else ""
        raise InvalidInput(
            f"the bundle {bundle.digest} cannot be written as files that give the same digest{cause}",
            hint="Another tool or a newer catalogctl made it; use that one.",
        )
    return files


def member_files(member: Member) -> dict[str, bytes]:
    """A member's source files, by their paths in a catalog."""
    stem = f"{KINDS[member.kind].folder}/{member.id}"
    if isinstance(member.definition, Skill):
        return {f"{stem}/{name}": data for name, data in skill_files(member.definition).items()}
    suffix, text = prompt_file(member) if member.kind == "prompt" else _WRITERS[member.kind](json.loads(member.content))
    return {stem + suffix: text.encode()}


def _toolset(stored: dict[str, Any]) -> _File:
    order = ("name", "description", "parameters", "schema", "side_effect", "sandbox")
    tools = [_first(_with_ids(tool, "schema"), *order) for tool in stored["tools"]]
    return _structured(_first({**stored, "tools": tools}, "tools"))


def _serving(stored: dict[str, Any]) -> _File:
    spec = _with_ids(stored, "structuredOutput", "guardrails", "chatTemplate")
    return _structured({"apiVersion": _API_VERSION, "kind": "ServingConfig", "spec": spec})


def _bundle(stored: dict[str, Any]) -> _File:
    product = stored.pop("product")
    links = ("prompt", "prompts", "toolset", "servingConfig", "model", "agents")
    spec = {key: value for key, value in _first(_with_ids(stored, *links), *links).items() if value}
    metadata = {"name": product, "labels": {PRODUCT_LABEL: product}}
    return _structured({"apiVersion": _API_VERSION, "kind": "CatalogBundle", "metadata": metadata, "spec": spec})


_WRITERS: dict[str, Callable[[dict[str, Any]], _File]] = {
    "toolset": _toolset,
    "serving": _serving,
    "schema": lambda stored: _structured(stored["schema"], ".json"),
    "guardrail": lambda stored: _structured(stored["config"]),
    "model": lambda stored: _structured(_first(stored, "provider", "name")),
    "agent": lambda stored: _structured(_first(_with_ids(stored, "prompt", "model", "skills"), "prompt")),
}


def _with_ids(stored: dict[str, Any], *keys: str) -> dict[str, Any]:
    """`stored` with the links under `keys` as plain ids, so that the files can be edited."""
    links = {key: stored[key] for key in keys if key in stored}
    return stored | {
        key: [each["id"] for each in link] if isinstance(link, list) else link["id"] for key, link in links.items()
    }


def _first(stored: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: stored[key] for key in keys if key in stored} | stored


def _structured(value: Any, suffix: str = ".yaml") -> _File:
    text = yaml_text(value) if suffix == ".yaml" else json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    if len(text.encode()) > MAX_FILE_BYTES:
        return ".json", json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return suffix, text

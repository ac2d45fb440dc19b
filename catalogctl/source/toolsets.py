"""Builds a toolset from its valid file. Differences that are only spelling are dropped, so they change no digest."""

from typing import Any

import msgspec

from catalogctl.model.definitions import Allowlist, Tool, Toolset
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import KeyPath, shown
from catalogctl.source.source_file import SourceFile

# No runner of ours runs a built-in tool, so it needs no egress class. The gates count it as egress all the same.
_BUILTIN_DEFAULTS = {"description": "", "side_effect": "read", "sandbox": {"egress": "none"}}
_NO_CALL_TO_GUARD = "The provider runs it without asking, so no call can be held back. Remove the key, or `builtin`."
_NO_CALL_TO_RUN = "The provider defines and runs it. Remove the key, or `builtin`."
# For each key that a built-in tool cannot have, this gives the reason and the next step.
_NOT_FOR_BUILTIN = {
    **dict.fromkeys(("approval", "roles", "requires_human_approval_above_usd", "amount_argument"), _NO_CALL_TO_GUARD),
    **dict.fromkeys(("parameters", "schema", "schema_digest", "handler"), _NO_CALL_TO_RUN),
}


def build_toolset(source: SourceFile) -> Member:
    allowlist = source.document.get("allowlist")
    toolset = Toolset(
        tools=tuple(_tool(source, at, written) for at, written in source.document.select("tools", "*")),
        allowlist=Allowlist(allowlist["product"], _roles(allowlist)) if allowlist else None,
        cache=source.document.get("cache") or False,
    )
    return Member.of(source.id, toolset)


def _tool(source: SourceFile, at: KeyPath, written: dict[str, Any]) -> Tool:
    fields = written | {"schema": source.link(*at, "schema"), "roles": _roles(written)}
    fields.pop("schema_digest", None)  # The link holds the digest.
    if fields.get("handler") == fields["name"]:
        del fields["handler"]
    if "builtin" in written:
        if key := next((key for key in written if key in _NOT_FOR_BUILTIN), None):
            message = f"the built-in tool {shown(written['name'])} cannot have {key!r}"
            raise source.error((*at, key), message, _NOT_FOR_BUILTIN[key])
        fields = _BUILTIN_DEFAULTS | fields
    elif "description" not in written:
        fields["description"] = _description_in_schema(source, at)
    return msgspec.convert(fields, Tool)


def _description_in_schema(source: SourceFile, at: KeyPath) -> str:
    schema = source.targets[(*at, "schema")]
    description = schema.document.get("description")
    if not isinstance(description, str) or not description.strip():
        message = f"the tool {shown(source.document.get(*at, 'name'))} has no description, and {schema.path} has none"
        raise source.error(at, message, "Add `description` to one of the two. It tells the model what the tool does.")
    return description


def _roles(written: dict[str, Any]) -> tuple[str, ...] | None:
    """Returns the sorted roles. None means that anyone may call, and an empty list that nobody may."""
    return tuple(sorted(set(written["roles"]))) if "roles" in written else None

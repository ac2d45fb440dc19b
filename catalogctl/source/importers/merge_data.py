"""Merges what an input gives now into the data of a file that a person may have edited.

`own` is the file's value, `new` is the input's, and `last` is the fingerprint of what the last import gave, if known.
"""

from collections.abc import Collection
from typing import Any

from catalogctl.model.parse_yaml_json import KeyPath, children, shown
from catalogctl.model.schema_validation import key_name
from catalogctl.source.edit_yaml import same_data
from catalogctl.source.importers.code.merge_tool import CodeMerge
from catalogctl.source.importers.last_import import fingerprint, handler_of, input_part, record_keys
from catalogctl.source.importers.notes import ImportNote, Notes, safe_list
from catalogctl.source.importers.safe_names import tool_name, unique_names

_ABSENT: Any = object()
_SCHEMAS = ("parameters", "outputSchema")


class DataMerge:
    """Merges the data of one file or one tool, and remembers what that changed."""

    def __init__(self) -> None:
        self._updated: list[KeyPath] = []
        self._not_restored: list[KeyPath] = []
        # These values may be a person's, and the input's have taken their place.
        self.overwritten: dict[KeyPath, Any] = {}

    def merged(self, own: Any, last: Any, new: Any, at: KeyPath = ()) -> Any:
        if _is_unchanged(new, last) or _is_same(own, new):
            return own
        if own is _ABSENT and last is not None:
            self._not_restored.append(at)
            return own
        is_schema = any(key in at[:1] for key in _SCHEMAS)
        if isinstance(own, dict) and isinstance(new, dict) and (at != ("messages",) or _line_up(own, last, new)):
            if last is None and is_schema:
                self._updated.append(at)
                self.overwritten |= _lost_values(own, new, at)
                return new
            return self._merged_mapping(own, last if isinstance(last, dict) else {}, new, at)
        if new is _ABSENT and isinstance(own, dict) and isinstance(last, dict) and not is_schema:
            return self._merged_mapping(own, last, {}, at) or _ABSENT
        if own is not _ABSENT and not _is_unchanged(own, last):
            # A person's own key stays, unless it is a part of a schema that the input has dropped.
            if new is _ABSENT and (last is None or not is_schema):
                return own
            self.overwritten[at] = own
        self._updated.append(at)
        return new

    def _merged_mapping(self, own: dict[str, Any], last: dict[str, Any], new: dict[str, Any], at: KeyPath) -> Any:
        # The order of a schema's properties reaches the model, so the input decides it.
        keys = new | own if at[-1:] == ("properties",) else own | new
        values = {
            key: self.merged(own.get(key, _ABSENT), last.get(key), new.get(key, _ABSENT), (*at, key)) for key in keys
        }
        return {key: value for key, value in values.items() if value is not _ABSENT}

    def report(self, notes: Notes) -> None:
        if self._updated:
            notes.changed(f"updated from the input: {_paths(self._updated)}")
        if self._not_restored:
            notes.left_out(f"the input's change to {_paths(self._not_restored)}, which was removed from the file")
        for at, value in self.overwritten.items():
            notes.review(f"the input replaces the file's own {key_name(at)}, which was {shown(value)}")


def _is_unchanged(value: Any, last: Any) -> bool:
    return last is not None and value is not _ABSENT and same_data(fingerprint(value), last)


def _is_same(own: Any, new: Any) -> bool:
    return own is not _ABSENT and new is not _ABSENT and same_data(fingerprint(own), fingerprint(new))


def _line_up(own: dict[str, Any], last: Any, new: dict[str, Any]) -> bool:
    """Returns whether each version of a prompt has messages of the same roles, which can then be merged one by one."""
    versions = (fingerprint(own), last or fingerprint(new), fingerprint(new))
    roles = [[dict(children(message)).get("role") for _, message in children(each)] for each in versions]
    return roles[0] == roles[1] == roles[2]


def _lost_values(own: Any, new: Any, at: KeyPath) -> dict[KeyPath, Any]:
    """Returns the values in `own` that `new` changes or lacks."""
    if not (isinstance(own, dict) and isinstance(new, dict)):
        return {} if _is_same(own, new) else {at: own}
    lost: dict[KeyPath, Any] = {}
    for key, value in own.items():
        lost |= _lost_values(value, new.get(key, _ABSENT), (*at, key))
    return lost


def _paths(paths: list[KeyPath]) -> str:
    return safe_list(dict.fromkeys(key_name(at[:3]) for at in paths))


class ToolsetMerge:
    """Merges a toolset. It never removes a tool, and never changes who may call one or how it runs."""

    def __init__(self, last: dict[str, Any], asked_for: Collection[str], *, is_from_code: bool) -> None:
        self._last = last
        self._is_from_code = is_from_code
        self._asked_for = asked_for
        self.notes: list[ImportNote] = []
        self.added: set[str] = set()
        self.with_other_arguments: set[str] = set()
        # The side effect of each tool of the input that is in the result.
        self.classes: dict[str, str | None] = {}
        # Whether a value that a person may have written has been replaced.
        self.replaces_an_edit = False

    def merged(self, own: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        tools = list(own["tools"])
        positions = tool_positions(own["tools"], new["tools"])
        keys = record_keys(new["tools"])
        for tool in new["tools"]:
            name, notes, last = tool["name"], Notes(), self._last.get(keys[tool["name"]])
            if name in positions:
                tools[positions[name]] = self._merged_tool(tools[positions[name]], last, tool, notes)
                self.classes[name] = tools[positions[name]].get("side_effect")
            elif last is not None and name not in self._asked_for and handler_of(tool) not in self._asked_for:
                notes.left_out("the whole tool, which was removed from the file; name it with --only to bring it back")
            else:
                tools.append(_with_free_name(tool, tools))
                self.classes[name] = tool.get("side_effect")
                self.added.add(tools[-1]["name"])
                notes.review("the tool is new in this toolset; check who may call it")
            self.notes += notes.about(name)
        matched = set(positions.values())
        for index, tool in enumerate(own["tools"]):
            was_imported = tool["name"] in self._last or handler_of(tool) in self._last or not self._last
            if index not in matched and (was_imported or (self._is_from_code and "builtin" not in tool)):
                self.notes.append(ImportNote("review", tool["name"], "the tool is not in this import, and is kept"))
        others = {key: value for key, value in new.items() if key not in own and not self._last}
        return own | others | {"tools": tools}

    def _merged_tool(self, own: dict[str, Any], last: Any, new: dict[str, Any], notes: Notes) -> dict[str, Any]:
        offered = input_part(new)
        if "schema" in own or "schema_digest" in own:
            schema = offered.pop("parameters", _ABSENT)
            if not _is_unchanged(schema, dict(children(last)).get("parameters")):
                notes.review("its schema is a file in schemas/, which import leaves alone; compare it with the input")
        merge = CodeMerge(handler_of(new)) if self._is_from_code else DataMerge()
        tool: dict[str, Any] = merge.merged(own, last, offered)
        merge.report(notes)
        if _arguments(own) != _arguments(tool):
            self.with_other_arguments.add(new["name"])
        if merge.overwritten:
            self.replaces_an_edit = True
        if "side_effect" in new and "side_effect" not in own:
            tool = tool | {"side_effect": new["side_effect"]}
        elif "side_effect" in new and new["side_effect"] != own["side_effect"]:
            notes.left_out(f"the class {new['side_effect']}: the file's own, {shown(own['side_effect'])}, is kept")
        gone = _arguments(own) - _arguments(tool)
        if gone and any(key in own for key in ("approval", "requires_human_approval_above_usd")):
            notes.review(
                f"it no longer has the argument {safe_list(sorted(gone))}; check that its approval still applies"
            )
        return tool


def _arguments(tool: dict[str, Any]) -> set[str]:
    return {str(name) for name, _ in children(dict(children(tool.get("parameters"))).get("properties"))}


def tool_positions(own: list[dict[str, Any]], new: list[dict[str, Any]]) -> dict[str, int]:
    """Returns the index in `own` of each tool of `new` that is there already.

    A tool that runs one of the input's handlers is that tool, whatever its name. Any other is found by its name.
    """
    by_name, handlers = {tool["name"]: tool for tool in new}, set(map(handler_of, new))
    positions: dict[str, int] = {}
    for index, mine in enumerate(own):
        namesake = by_name.get(mine["name"])
        if namesake and (handler_of(mine) == handler_of(namesake) or handler_of(mine) not in handlers):
            positions[mine["name"]] = index
    taken = set(positions.values())
    renamed = {handler_of(mine): index for index, mine in enumerate(own) if index not in taken}
    for tool in new:
        if tool["name"] not in positions and handler_of(tool) in renamed:
            positions[tool["name"]] = renamed.pop(handler_of(tool))
    return positions


def _with_free_name(tool: dict[str, Any], others: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the tool, with a numbered name if another has its name."""
    name = unique_names([*(other["name"] for other in others), tool["name"]], tool_name, "_")[-1]
    return tool if name == tool["name"] else tool | {"name": name, "handler": handler_of(tool)}

"""Compares two toolsets, given as JSON with each tool's schema written in as `parameters`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from catalogctl.diff.change import ChangeClass, DiffChange, Needs, child_path
from catalogctl.diff.json_schema.changes import diff_schemas
from catalogctl.diff.json_schema.normal_form import Undecided
from catalogctl.diff.json_schema.subschema import find_gaps
from catalogctl.diff.json_values import (
    ABSENT,
    Json,
    changed_keys,
    diff_values,
    is_reordered,
    show_change,
    show_items,
    show_value,
    without,
)
from catalogctl.model.definitions import SideEffect

_NO_EGRESS = "none"
_THRESHOLD = "requires_human_approval_above_usd"
_NO_ARGUMENTS = {"type": "object"}
# What an MCP server may say of its tool. The other value of each claims less power.
_STRONGER_HINTS = {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True}


def diff_toolsets(path: str, old: Json, new: Json) -> Iterator[DiffChange]:
    if old.get("tools") and new.get("tools") and _is_provider_list(old) != _is_provider_list(new):
        old, new = (_as_the_model_sees_it(side) for side in (old, new))
    was, now = _by_name(old), _by_name(new)
    # The highest side effect that each handler was known to have.
    ours = [tool for tool in was.values() if "builtin" not in tool]
    handlers = {_handler(tool): _side_effect_rank(tool) for tool in sorted(ours, key=_side_effect_rank)}
    # Every call of these handlers could need approval.
    guarded = handlers.keys() - {_handler(tool) for tool in ours if "approval" not in tool}
    for name, tool in {**was, **now}.items():
        at = child_path(path, f"tools.{name}")
        if name not in now:
            yield DiffChange(at, "breaking", "tool removed")
        elif name not in was:
            yield from _new_tool(at, tool, handlers)
        else:
            yield from _same_tool(at, was[name], tool, handlers)
            if was[name].get("roles") != tool.get("roles"):
                roles = (side.get("roles", _allowlist_roles(whole)) for side, whole in ((was[name], old), (tool, new)))
                yield from _roles(child_path(at, "roles"), *roles)
        is_new_route = name in now and (name not in was or _handler(was[name]) != _handler(tool))
        if is_new_route and _handler(tool) in guarded and tool.get("approval") != "always":
            summary = f"can run the handler {show_value(_handler(tool))} without the approval that it had"
            yield DiffChange(child_path(at, "approval"), "privilege", summary)
    if is_reordered(was, now):
        yield DiffChange(child_path(path, "tools"), "compatible", f"reordered: {show_value(list(now))}")
    # Where there was no tool, an allowlist takes nothing from anybody.
    if was:
        yield from _allowlist(child_path(path, "allowlist"), old.get("allowlist", {}), new.get("allowlist", {}))
    known = ("tools", "allowlist") if was else ("tools",)
    yield from diff_values(path, without(old, known), without(new, known))


def diff_grants(path: str, old: list[str], new: list[str]) -> Iterator[DiffChange]:
    """Compares two lists of what is allowed. An addition is a privilege, and a removal breaks calls that worked."""
    if gained := sorted(set(new) - set(old)):
        yield DiffChange(path, "privilege", f"gains {show_items(gained)}")
    if lost := sorted(set(old) - set(new)):
        yield DiffChange(path, "breaking", f"loses {show_items(lost)}")


def _is_provider_list(toolset: Json) -> bool:
    """Returns whether the tools come from a provider's or MCP's list, which has no side effects, sandboxes or roles."""
    return "sandbox" not in toolset["tools"][0]


def _as_the_model_sees_it(toolset: Json) -> Json:
    keys = ("name", "description", "parameters")
    return {"tools": [{key: tool[key] for key in keys if key in tool} for tool in toolset["tools"]]}


def _by_name(toolset: Json) -> dict[str, Json]:
    """Returns the tools by name. A repeated name, which lint refuses, is numbered so that neither tool is hidden."""
    counts: Counter[str] = Counter()
    named = {}
    for tool in toolset.get("tools", ()):
        name = tool["name"]
        counts[name] += 1
        named[name if counts[name] == 1 else f"{name} ({counts[name]})"] = tool
    return named


def _new_tool(path: str, tool: Json, handlers: dict[str, int]) -> Iterator[DiffChange]:
    is_plain_read = _side_effect_rank(tool) == 0 and tool.get("sandbox", {}).get("egress") == _NO_EGRESS
    is_plain_read &= handlers.get(_handler(tool), 0) == 0 and "builtin" not in tool
    terms = {"side_effect": "unclassified", **without(tool, ("name", "description", "parameters"))}
    summary = "new tool: " + ", ".join(f"{key} {show_value(value, key, whole=True)}" for key, value in terms.items())
    yield DiffChange(path, "compatible" if is_plain_read else "privilege", summary, _needs(tool, handlers))
    yield from diff_values(child_path(path, "description"), ABSENT, tool.get("description") or ABSENT)
    if "parameters" in tool:
        yield DiffChange(child_path(path, "parameters"), "compatible", show_change(ABSENT, tool["parameters"]))


def _same_tool(path: str, old: Json, new: Json, handlers: dict[str, int]) -> Iterator[DiffChange]:
    schemas = (tool.get("parameters", _NO_ARGUMENTS) for tool in (old, new))
    yield from diff_schemas(child_path(path, "parameters"), *schemas)
    if _handler(old) != _handler(new):
        is_stronger = handlers.get(_handler(new), 0) > _side_effect_rank(old)
        summary = show_change(_handler(old), _handler(new))
        if is_stronger:
            summary += ", which has a higher side effect"
        yield DiffChange(child_path(path, "handler"), _privilege_if(is_stronger), summary, _needs(new, handlers))
    for key, before, after in changed_keys(*(without(tool, ("parameters", "handler", "roles")) for tool in (old, new))):
        at = child_path(path, key)
        if key == "side_effect":
            yield DiffChange(
                at, _privilege_if(_side_effect_rank(new) > _side_effect_rank(old)), show_change(before, after)
            )
        elif key == "sandbox":
            for name, *sides in changed_keys(old.get(key, {}), new.get(key, {})):
                is_closed = (name, sides[1]) == ("egress", _NO_EGRESS)
                yield DiffChange(child_path(at, name), _privilege_if(not is_closed), show_change(*sides))
        elif key == "builtin":
            yield DiffChange(at, "privilege", show_change(before, after, whole=True), _needs(new, handlers))
        elif key == "approval":
            is_looser = not _asks_at_least_as_often(before, after)
            yield DiffChange(at, _privilege_if(is_looser), show_change(before, after, whole=True))
        elif key == _THRESHOLD:
            is_looser = after is ABSENT or (before is not ABSENT and after > before)
            yield DiffChange(at, _privilege_if(is_looser), show_change(before, after))
        elif key == "amount_argument":
            is_looser = after is not ABSENT and (before is not ABSENT or _THRESHOLD in old)
            yield DiffChange(at, _privilege_if(is_looser), show_change(before, after))
        elif key == "outputSchema" and before is not ABSENT:
            yield from diff_schemas(at, before, {} if after is ABSENT else after, "output")
        elif key == "annotations" and all(isinstance(tool.get(key, {}), dict) for tool in (old, new)):
            yield from _hints(at, old.get(key, {}), new.get(key, {}))
        else:
            yield from diff_values(at, before, after)


def _asks_at_least_as_often(old: Any, new: Any) -> bool:
    """Returns whether it is proved that each call which needed approval still does."""
    if old is ABSENT or new == "always":
        return True
    if new is ABSENT or old == "always":
        return False
    try:
        return not find_gaps(old["when"], new["when"], as_call=False)
    except Undecided:
        return False


def _hints(path: str, old: Json, new: Json) -> Iterator[DiffChange]:
    for name, before, after in changed_keys(old, new):
        if name in _STRONGER_HINTS and before is (not _STRONGER_HINTS[name]):
            yield DiffChange(child_path(path, name), "privilege", show_change(before, after))
        else:
            yield from diff_values(child_path(path, name), before, after)


def _allowlist(path: str, old: Json, new: Json) -> Iterator[DiffChange]:
    for key, before, after in changed_keys(old, new):
        if key == "roles":
            yield from _roles(child_path(path, key), old.get(key), new.get(key))
        else:
            is_narrower = key == "product" and before is ABSENT
            yield DiffChange(child_path(path, key), _privilege_if(not is_narrower), show_change(before, after))


def _roles(path: str, old: list[str] | None, new: list[str] | None) -> Iterator[DiffChange]:
    """Compares two lists of roles. None means every role."""
    if old is None:
        yield DiffChange(
            path, "breaking", f"was open to every role, and is now for {show_items(new or []) or 'nobody'}"
        )
    elif new is None:
        yield DiffChange(path, "privilege", f"was for {show_items(old) or 'nobody'}, and is now open to every role")
    else:
        yield from list(diff_grants(path, old, new)) or [DiffChange(path, "compatible", "same roles as the allowlist")]


def _allowlist_roles(toolset: Json) -> Any:
    return toolset.get("allowlist", {}).get("roles")


def _handler(tool: Json) -> str:
    return str(tool.get("handler", tool["name"]))


def _needs(tool: Json, handlers: dict[str, int]) -> Needs:
    """Returns `image` if the tool has a new handler, whose code must be deployed, and otherwise `reload`."""
    return "reload" if "builtin" in tool or _handler(tool) in handlers else "image"


def _side_effect_rank(tool: Json) -> int:
    """Returns 0 for `read` up to 3 for `admin`. A tool that states no side effect gets the highest."""
    return get_args(SideEffect).index(tool.get("side_effect", "admin"))


def _privilege_if(is_wider: bool) -> ChangeClass:
    return "privilege" if is_wider else "compatible"

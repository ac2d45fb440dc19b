"""Changes between two toolsets, as JSON with each tool's schema written in as `parameters`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from catalogctl.diff.change import Change, Class, Needs, below
from catalogctl.diff.schemas import diff_schemas
from catalogctl.diff.values import ABSENT, brief, changed_keys, diff_values, is_reordered, listed, transition, without
from catalogctl.model.definitions import SideEffect

Json = dict[str, Any]

_NO_EGRESS = "none"
_THRESHOLD = "requires_human_approval_above_usd"
_NO_ARGUMENTS = {"type": "object"}
# What an MCP server may say of its tool. The other value of each claims less power.
_STRONGER_HINTS = {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True}


def diff_toolsets(path: str, old: Json, new: Json) -> Iterator[Change]:
    if {_is_raw(side) for side in (old, new) if side.get("tools")} == {True, False}:
        old, new = (_as_the_model_sees_it(side) for side in (old, new))
    was, now = _by_name(old), _by_name(new)
    # The highest side effect that each handler was known to have.
    handlers = {_handler(tool): _rank(tool) for tool in sorted(was.values(), key=_rank)}
    for name, tool in {**was, **now}.items():
        at = below(path, f"tools.{name}")
        if name not in now:
            yield Change(at, "breaking", "tool removed")
        elif name not in was:
            yield from _new_tool(at, tool, handlers)
        else:
            yield from _same_tool(at, was[name], tool, handlers)
            if was[name].get("roles") != tool.get("roles"):
                roles = (side.get("roles", _allowed(whole)) for side, whole in ((was[name], old), (tool, new)))
                yield from _roles(below(at, "roles"), *roles)
    if is_reordered(was, now):
        yield Change(below(path, "tools"), "compatible", f"reordered: {brief(list(now))}")
    if old:
        yield from _allowlist(below(path, "allowlist"), old.get("allowlist", {}), new.get("allowlist", {}))
    known = ("tools", "allowlist") if old else ("tools",)
    yield from diff_values(path, without(old, known), without(new, known))


def diff_grants(path: str, old: list[str], new: list[str]) -> Iterator[Change]:
    """For a list of what is allowed: more of it is a privilege, and less of it denies calls that worked."""
    if gained := sorted(set(new) - set(old)):
        yield Change(path, "privilege", f"gains {listed(gained)}")
    if lost := sorted(set(old) - set(new)):
        yield Change(path, "breaking", f"loses {listed(lost)}")


def _is_raw(toolset: Json) -> bool:
    """A provider's or MCP's list says nothing of side effects, sandboxes or roles."""
    return "sandbox" not in toolset["tools"][0]


def _as_the_model_sees_it(toolset: Json) -> Json:
    keys = ("name", "description", "parameters")
    return {"tools": [{key: tool[key] for key in keys if key in tool} for tool in toolset["tools"]]}


def _by_name(toolset: Json) -> dict[str, Json]:
    """Lint refuses two tools of one name, but neither may hide the other here."""
    counts: Counter[str] = Counter()
    named = {}
    for tool in toolset.get("tools", ()):
        counts[name := tool["name"]] += 1
        named[name if counts[name] == 1 else f"{name} ({counts[name]})"] = tool
    return named


def _new_tool(path: str, tool: Json, handlers: dict[str, int]) -> Iterator[Change]:
    is_plain_read = _rank(tool) == 0 and tool.get("sandbox", {}).get("egress") == _NO_EGRESS
    is_plain_read &= handlers.get(_handler(tool), 0) == 0
    terms = {"side_effect": "unclassified", **without(tool, ("name", "description", "parameters"))}
    summary = "new tool: " + ", ".join(f"{key} {brief(value, key)}" for key, value in terms.items())
    yield Change(path, "compatible" if is_plain_read else "privilege", summary, _needs(tool, handlers))
    yield from diff_values(below(path, "description"), ABSENT, tool.get("description", ABSENT))
    if "parameters" in tool:
        yield Change(below(path, "parameters"), "compatible", transition(ABSENT, tool["parameters"]))


def _same_tool(path: str, old: Json, new: Json, handlers: dict[str, int]) -> Iterator[Change]:
    schemas = (tool.get("parameters", _NO_ARGUMENTS) for tool in (old, new))
    yield from diff_schemas(below(path, "parameters"), *schemas)
    if _handler(old) != _handler(new):
        borrows = handlers.get(_handler(new), 0) > _rank(old)
        summary = transition(_handler(old), _handler(new)) + ", which has a higher side effect" * borrows
        yield Change(below(path, "handler"), _privilege_if(borrows), summary, _needs(new, handlers))
    for key, before, after in changed_keys(*(without(tool, ("parameters", "handler", "roles")) for tool in (old, new))):
        at = below(path, key)
        if key == "side_effect":
            yield Change(at, _privilege_if(_rank(new) > _rank(old)), transition(before, after))
        elif key == "sandbox":
            for name, *sides in changed_keys(old.get(key, {}), new.get(key, {})):
                is_closed = (name, sides[1]) == ("egress", _NO_EGRESS)
                yield Change(below(at, name), _privilege_if(not is_closed), transition(*sides))
        elif key == _THRESHOLD:
            is_looser = after is ABSENT or (before is not ABSENT and after > before)
            yield Change(at, _privilege_if(is_looser), transition(before, after))
        elif key == "amount_argument":
            is_looser = after is not ABSENT and (before is not ABSENT or _THRESHOLD in old)
            yield Change(at, _privilege_if(is_looser), transition(before, after))
        elif key == "outputSchema" and before is not ABSENT:
            yield from diff_schemas(at, before, {} if after is ABSENT else after, "output")
        elif key == "annotations" and all(isinstance(tool.get(key, {}), dict) for tool in (old, new)):
            yield from _hints(at, old.get(key, {}), new.get(key, {}))
        else:
            yield from diff_values(at, before, after)


def _hints(path: str, old: Json, new: Json) -> Iterator[Change]:
    for name, before, after in changed_keys(old, new):
        if name in _STRONGER_HINTS and before is (not _STRONGER_HINTS[name]):
            yield Change(below(path, name), "privilege", transition(before, after))
        else:
            yield from diff_values(below(path, name), before, after)


def _allowlist(path: str, old: Json, new: Json) -> Iterator[Change]:
    for key, before, after in changed_keys(old, new):
        if key == "roles":
            yield from _roles(below(path, key), old.get(key), new.get(key))
        else:
            is_narrower = key == "product" and before is ABSENT
            yield Change(below(path, key), _privilege_if(not is_narrower), transition(before, after))


def _roles(path: str, old: list[str] | None, new: list[str] | None) -> Iterator[Change]:
    """None means every role."""
    if old is None:
        yield Change(path, "breaking", f"was open to every role, and is now for {listed(new or []) or 'nobody'}")
    elif new is None:
        yield Change(path, "privilege", f"was for {listed(old) or 'nobody'}, and is now open to every role")
    else:
        yield from list(diff_grants(path, old, new)) or [Change(path, "compatible", "same roles as the allowlist")]


def _allowed(toolset: Json) -> Any:
    return toolset.get("allowlist", {}).get("roles")


def _handler(tool: Json) -> str:
    return str(tool.get("handler", tool["name"]))


def _needs(tool: Json, handlers: dict[str, int]) -> Needs:
    return "reload" if _handler(tool) in handlers else "image"


def _rank(tool: Json) -> int:
    """A tool with no stated side effect may have any."""
    return get_args(SideEffect).index(tool.get("side_effect", "admin"))


def _privilege_if(is_wider: bool) -> Class:
    return "privilege" if is_wider else "compatible"

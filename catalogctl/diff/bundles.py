"""Compares two bundles or two members, and all that they reference.

Members are compared as JSON. Each kind takes out the fields that it has rules for, and the rest is compared as plain
values, so a field that is added to a definition is reported without any change here.
"""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from catalogctl.diff.change import ChangeClass, Diff, DiffChange, child_path
from catalogctl.diff.json_schema.changes import SchemaUse, diff_schemas
from catalogctl.diff.json_values import (
    ABSENT,
    Json,
    changed_keys,
    diff_values,
    is_reordered,
    show_change,
    show_edit,
    show_value,
    without,
)
from catalogctl.diff.prompts import diff_outputs, diff_prompts
from catalogctl.diff.serving_settings import diff_open_settings
from catalogctl.diff.toolsets import diff_grants, diff_toolsets
from catalogctl.diff.word_diff import diff_text
from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Agent, Serving, Toolset
from catalogctl.model.member import Member

# A member's kind and id.
MemberKey = tuple[str, str]
Members = Mapping[MemberKey, Member]

_OLD, _NEW = 0, 1
# A change to one of these fields takes effect only when the serving engine restarts.
_ENGINE_FIELDS = ("weightDigest", "weightUri", "servingImage", "engine")


def diff_bundles(old: Bundle | None, new: Bundle, name: str | None = None) -> Diff:
    """Returns the changes from `old` to `new`. With no `old`, everything is new and nothing breaks.

    `name` is the bundle's id in the paths of the changes. It defaults to the product.
    """
    name = name or new.product
    comparison = MemberComparison(by_key(old.members if old else ()), by_key(new.members))
    changes = bundle_changes(comparison, name, old, new)
    return Diff.of(with_final_paths(changes), [name] if changes else [], comparison.agents)


def diff_members(
    old: Member | None, new: Member, old_targets: Members, new_targets: Members, uses: Iterable[SchemaUse] = ("input",)
) -> Diff:
    """Returns the changes between two members. The targets hold all that each side references, directly or not."""
    comparison = MemberComparison(old_targets, new_targets)
    changes = comparison.members(old, new, uses)
    return Diff.of(with_final_paths(changes), agents=comparison.agents)


def by_key(members: Iterable[Member]) -> dict[MemberKey, Member]:
    return {(member.kind, member.id): member for member in members}


def uses_of(schema_id: str, members: Iterable[Member]) -> list[SchemaUse]:
    """Returns whether the members use a schema as an input, an output or both. An unused one counts as an input."""
    uses: dict[str, SchemaUse] = {Toolset.kind: "input", Serving.kind: "output"}
    users = (member for member in members if member.kind in uses)
    found = {
        uses[user.kind]
        for user in users
        for kind, link in user.definition.links()
        if (kind, link.id) == ("schema", schema_id)
    }
    return sorted(found) or ["input"]


def object_path(kind: str, id: str) -> str:
    return f"{kind}/{id}:" if id else f"{kind}:"


def with_final_paths(changes: Iterable[DiffChange]) -> Iterator[DiffChange]:
    """Drops the ':' from the path of each change that concerns an object as a whole."""
    return (replace(change, path=change.path[:-1]) if change.path.endswith(":") else change for change in changes)


def diff_fields(path: str, old: Json, new: Json) -> Iterator[DiffChange]:
    """Compares the fields that have no rule of their own."""
    for key, before, after in changed_keys(old, new):
        yield from diff_values(
            child_path(path, key), before, after, needs="restart" if key in _ENGINE_FIELDS else "reload"
        )


class MemberComparison:
    """Compares members, following their references into `old` and `new`. Each pair is compared once."""

    def __init__(self, old: Members, new: Members) -> None:
        self._sides = (old, new)
        self._done: dict[tuple[str, str | None, str], list[DiffChange]] = {}
        # The ids of the agents that changed.
        self.agents: set[str] = set()

    def members(self, old: Member | None, new: Member, uses: Iterable[SchemaUse] = ("input",)) -> list[DiffChange]:
        """Returns the changes between two members. For a schema, `uses` says whether it is an input or an output."""
        if old and old.content == new.content:
            return []
        key = (new.kind, old.id if old else None, new.id)
        if key not in self._done:
            path = object_path(new.kind, new.id)
            was, now = msgspec.json.decode(old.content) if old else {}, msgspec.json.decode(new.content)
            if new.kind == "schema" and old:
                changes = [each for use in uses for each in diff_schemas(path, was["schema"], now["schema"], use)]
            elif new.kind == "schema":
                changes = [DiffChange(path, "compatible", f"new schema: {show_value(now['schema'])}")]
            else:
                changes = list(self._rules(new.kind, is_new=old is None)(path, was, now))
            if new.kind == "agent":
                self.agents.add(new.id)
            if old is None and new.id and new.kind != "schema":
                changes.insert(0, DiffChange(path, "compatible", f"new {new.kind}"))
            if old and not changes:
                changes = [DiffChange(path, "compatible", "written differently")]
            self._done[key] = changes
        return self._done[key]

    def link(self, path: str, kind: str, old: Json | None, new: Json | None) -> Iterator[DiffChange]:
        """Compares one reference. Its targets are compared whatever their ids, so a rename hides nothing."""
        if old and new and old["id"] != new["id"]:
            yield DiffChange(path, "compatible", show_change(old["id"] or ABSENT, new["id"] or ABSENT))
        if new:
            yield from self.members(
                self._sides[_OLD][kind, old["id"]] if old else None, self._sides[_NEW][kind, new["id"]]
            )
        elif old:
            yield DiffChange(path, "compatible", show_change(old["id"], ABSENT))

    def links(
        self, path: str, kind: str, old: list[Json], new: list[Json], removal: ChangeClass
    ) -> Iterator[DiffChange]:
        """Compares two lists of references. A reference that is gone is a change of the class `removal`."""
        was, now = ({link["id"]: link for link in links} for links in (old, new))
        yield from (DiffChange(path, removal, f"loses the {kind} {show_value(id)}") for id in was if id not in now)
        for id, link in now.items():
            if id not in was:
                yield DiffChange(path, "compatible", f"gains the {kind} {show_value(id)}")
            yield from self.link(path, kind, was.get(id), link)
        if is_reordered(was, now):
            yield DiffChange(path, "compatible", f"reordered: {show_value(list(now))}")
        if kind == "agent":
            self.agents |= was.keys() ^ now.keys()

    def model(self, path: str, old: Json | None, new: Json | None) -> Iterator[DiffChange]:
        """Compares a reference to a model, and also reports the engine settings that go with a removed one."""
        yield from self.link(path, "model", old, new)
        if old and not new:
            gone = self._target(_OLD, "model", old)
            yield from diff_fields(path, {key: gone[key] for key in _ENGINE_FIELDS if key in gone}, {})

    def own_link(
        self, path: str, kind: str, own: Sequence[Json | None], inherited: Sequence[Json | None]
    ) -> Iterator[DiffChange]:
        """Compares a link that may be left out, in which case `inherited` applies. Each has an old and a new side."""
        if all(own):
            yield from self.link(path, kind, *own)
        elif any(own):
            yield DiffChange(path, "compatible", show_change(*(link["id"] if link else ABSENT for link in own)))
            old, new = (link or otherwise for link, otherwise in zip(own, inherited, strict=True))
            changes = self.model(path, old, new) if kind == "model" else self.link(path, kind, old, new)
            # The member that now applies has not changed itself, so its differences are listed under this path.
            prefix = object_path(kind, new["id"]) if new else path
            for change in changes:
                if change.path.startswith(prefix) and change.path != prefix:
                    yield replace(change, path=child_path(path, change.path.removeprefix(prefix).lstrip(".")))
                elif change.path not in (path, prefix):
                    yield change

    def _rules(self, kind: str, *, is_new: bool) -> Callable[[str, Json, Json], Iterable[DiffChange]]:
        rules: dict[str, Callable[[str, Json, Json], Iterable[DiffChange]]] = {
            "prompt": diff_prompts,
            "toolset": self._toolset,
            "serving": lambda *sides: self._serving(*sides, is_new=is_new),
            "guardrail": _guardrail,
            "config": lambda path, old, new: _config(path, old.get("value", ABSENT), new["value"]),
            "skill": self._skill,
            "agent": self._agent,
        }
        return rules.get(kind, diff_fields)

    def _target(self, side: int, kind: str, link: Json) -> Any:
        return msgspec.json.decode(self._sides[side][kind, link["id"]].content)

    def _toolset(self, path: str, old: Json, new: Json) -> Iterator[DiffChange]:
        for side, toolset in enumerate((old, new)):
            for tool in toolset.get("tools", ()):
                if "schema" in tool:
                    tool["parameters"] = self._target(side, "schema", tool.pop("schema"))["schema"]
        return diff_toolsets(path, old, new)

    def _serving(self, path: str, old: Json, new: Json, *, is_new: bool) -> Iterator[DiffChange]:
        yield from self._fallbacks(child_path(path, "fallbacks"), old, new)
        old, new = (copy.deepcopy(without(side, ["fallbacks"])) for side in (old, new))

        was, now = (side.pop("structuredOutput", None) for side in (old, new))
        schemas = (link and self._target(side, "schema", link)["schema"] for side, link in enumerate((was, now)))
        yield from diff_outputs(child_path(path, "structuredOutput"), *schemas, is_new=is_new)
        if was and now and was["id"] != now["id"]:
            yield DiffChange(child_path(path, "structuredOutput"), "compatible", show_change(was["id"], now["id"]))

        was, now = (side.pop("guardrails", None) for side in (old, new))
        for change in self.link(child_path(path, "guardrails"), "guardrail", was, now):
            yield change if now else replace(change, class_="privilege")

        was, now = (side.pop("chatTemplate", None) for side in (old, new))
        is_only_renamed = was and now and was["digest"] == now["digest"]
        for change in self.link(child_path(path, "chatTemplate"), "prompt", was, now):
            yield change if is_only_renamed else replace(change, needs="restart")

        yield from diff_open_settings(path, old, new)
        yield from diff_fields(path, old, new)

    def _fallbacks(self, path: str, old: Json, new: Json) -> Iterator[DiffChange]:
        """Compares two serving configs' fallbacks by their models, so that one which only moves is not shown as new."""
        left, fallbacks = list(old.get("fallbacks", ())), new.get("fallbacks", ())
        was, now = ([each["model"]["id"] for each in side] for side in (left, fallbacks))
        if was != now:
            yield DiffChange(path, "compatible", show_edit(was, now, path))
        for index, fallback in enumerate(fallbacks):
            before: Json = next((each for each in left if each["model"]["id"] == fallback["model"]["id"]), {})
            if before:
                left.remove(before)
            yield from self.model(f"{path}[{index}].model", before.get("model"), fallback["model"])
            at, own = f"{path}[{index}].servingConfig", [each.get("servingConfig") for each in (before, fallback)]
            if not before or bool(own[_OLD]) == bool(own[_NEW]):
                yield from self.link(at, "serving", *own)
                continue
            # Without a serving config of its own, a fallback has the one that lists it.
            yield DiffChange(at, "compatible", show_change(*(link["id"] if link else ABSENT for link in own)))
            settings = (
                without(self._target(side, "serving", link) if link else listing, ["fallbacks"])
                for side, (link, listing) in enumerate(zip(own, (old, new), strict=True))
            )
            yield from self._serving(at, *settings, is_new=False)

    def _skill(self, path: str, old: Json, new: Json) -> Iterator[DiffChange]:
        yield from diff_grants(child_path(path, "tools"), old.pop("tools", []), new.pop("tools", []))
        yield from diff_grants(child_path(path, "allowed-tools"), _take_allowed_tools(old), _take_allowed_tools(new))
        was, now = (side.pop("prompts", []) for side in (old, new))
        yield from self.links(child_path(path, "prompts"), "prompt", was, now, "compatible")
        for name, before, after in changed_keys(old.pop("resources", {}), new.pop("resources", {})):
            yield from _resource(child_path(path, f"resources.{name}"), before, after)
        yield from diff_fields(path, old, new)

    def _agent(self, path: str, old: Json, new: Json) -> Iterator[DiffChange]:
        yield from diff_grants(child_path(path, "tools"), self._tools_of(_OLD, old), self._tools_of(_NEW, new))
        yield from self.link(child_path(path, "prompt"), "prompt", old.pop("prompt", None), new.pop("prompt"))
        yield from self.model(child_path(path, "model"), old.pop("model", None), new.pop("model", None))
        was, now = (side.pop("servingConfig", None) for side in (old, new))
        yield from self.link(child_path(path, "servingConfig"), "serving", was, now)
        yield from self.links(
            child_path(path, "skills"), "skill", old.pop("skills", []), new.pop("skills", []), "compatible"
        )
        yield from diff_fields(path, without(old, ("tools",)), without(new, ("tools",)))

    def _tools_of(self, side: int, agent: Json) -> list[str]:
        skills = (self._target(side, "skill", link) for link in agent.get("skills", ()))
        return [name for holder in (agent, *skills) for name in holder.get("tools", ())]


def bundle_changes(comparison: MemberComparison, name: str, old: Bundle | None, new: Bundle) -> list[DiffChange]:
    if old and old.digest == new.digest:
        return []
    path = object_path("bundle", name)
    return list(_bundle_fields(comparison, path, old, new)) or [DiffChange(path, "compatible", "written differently")]


def _bundle_fields(comparison: MemberComparison, path: str, old: Bundle | None, new: Bundle) -> Iterator[DiffChange]:
    was, now = msgspec.json.decode(old.content) if old else {}, msgspec.json.decode(new.content)
    products = was.pop("product", None), now.pop("product")
    if old is None:
        yield DiffChange(path, "compatible", f"new bundle of {new.product}")
    elif products[0] != products[1]:
        yield DiffChange(child_path(path, "product"), "breaking", show_change(*products))
    yield from _own_settings(comparison, path, old, new)
    for key, kind in (("prompt", "prompt"), ("toolset", "toolset"), ("servingConfig", "serving")):
        yield from comparison.link(child_path(path, key), kind, was.pop(key, None), now.pop(key))
    yield from comparison.model(child_path(path, "model"), was.pop("model", None), now.pop("model", None))
    for key, kind in (("prompts", "prompt"), ("agents", "agent")):
        yield from comparison.links(child_path(path, key), kind, was.pop(key, []), now.pop(key, []), "breaking")
    before, after = was.pop("config", None), now.pop("config", None)
    for change in comparison.link(child_path(path, "config"), "config", before, after):
        yield change if after else replace(change, class_="breaking")
    yield from diff_fields(path, without(was, ["promptSettings"]), without(now, ["promptSettings"]))


def _own_settings(comparison: MemberComparison, path: str, old: Bundle | None, new: Bundle) -> Iterator[DiffChange]:
    """Compares what further prompts and agents have in place of the bundle's settings, by what their requests get."""
    was, now = msgspec.json.decode(old.content) if old else {}, msgspec.json.decode(new.content)
    # A bundle that was built without the loader can give settings to a prompt that only an agent or a skill lists.
    listed = {link.id for link in new.spec.prompts} | {*was.get("promptSettings", ()), *now.get("promptSettings", ())}
    for id in sorted(listed & new.digests_of("prompt").keys()):
        at = child_path(path, f"prompts.{id}")
        before, after = (side.get("promptSettings", {}).get(id, {}) for side in (was, now))
        is_new = old is None or old.member("prompt", id) is None
        for key, kind in (("servingConfig", "serving"), ("model", "model")):
            inherited = [None if is_new else was.get(key), now.get(key)]
            yield from comparison.own_link(child_path(at, key), kind, [before.get(key), after.get(key)], inherited)
        if before.get("tools") != after.get("tools"):
            at = child_path(at, "tools")
            summary = show_change(before.get("tools", ABSENT), after.get("tools", ABSENT))
            names = _tool_names(new, after)
            grants = list(diff_grants(at, _tool_names(old, before) if old and not is_new else names, names))
            yield from grants or [DiffChange(at, "compatible", summary)]
    agents_before = old.definitions(Agent) if old else {}
    for id, agent in new.definitions(Agent).items():
        if id in agents_before and bool(agent.serving_config) != bool(agents_before[id].serving_config):
            own = [msgspec.to_builtins(each.serving_config) for each in (agents_before[id], agent)]
            at, inherited = f"{object_path('agent', id)}servingConfig", [was["servingConfig"], now["servingConfig"]]
            yield from comparison.own_link(at, "serving", own, inherited)


def _tool_names(bundle: Bundle, settings: Json) -> list[str]:
    return list(settings.get("tools", (tool.name for tool in bundle.toolset.tools)))


def _config(path: str, old: Any, new: Any) -> Iterator[DiffChange]:
    """Compares an application's settings. They are free-form, so only a key that is gone is known to break it."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, before, after in changed_keys(old, new):
            yield from _config(child_path(path, key), before, after)
    elif new is ABSENT or (isinstance(old, dict) and old):
        yield DiffChange(path, "breaking", show_change(old, new, path))
    else:
        yield from diff_values(path, old, new)


def _guardrail(path: str, old: Json, new: Json) -> Iterator[DiffChange]:
    """Compares two guardrails. Their config is free-form, so any change to it may loosen them."""
    class_: ChangeClass = "privilege" if "config" in old else "compatible"
    yield from diff_values(path, old.pop("config", ABSENT), new.pop("config"), lambda *_: class_)
    yield from diff_fields(path, old, new)


def _take_allowed_tools(skill: Json) -> list[str]:
    """Removes and returns `allowed-tools`, the header key that lets a skill use tools unasked in other runtimes."""
    written = skill.get("header", {}).pop("allowed-tools", [])
    if not skill.get("header"):
        skill.pop("header", None)
    if isinstance(written, str):
        return re.findall(r"(?:\([^()]*\)|[^\s,])+", written)
    return list(map(str, written if isinstance(written, list) else [written]))


def _resource(path: str, old: Any, new: Any) -> Iterator[DiffChange]:
    if ABSENT in (old, new):
        yield DiffChange(path, "compatible", "file added" if old is ABSENT else "file removed")
    was, now = (dict[str, str]() if side is ABSENT else side for side in (old, new))
    if new is not ABSENT:
        yield from diff_text(path, was.get("text", ""), now.get("text", ""))
    if ABSENT not in (old, new) and was.get("data") != now.get("data"):
        yield DiffChange(path, "compatible", "binary file changed")

"""Compares two prompts, given as JSON: their messages, variables and output schemas."""

import json
from collections.abc import Iterator
from dataclasses import replace

from catalogctl.diff.change import ChangeClass, DiffChange, child_path
from catalogctl.diff.json_schema.changes import diff_schemas
from catalogctl.diff.json_values import (
    ABSENT,
    Json,
    changed_keys,
    diff_values,
    show_change,
    show_edit,
    show_value,
    without,
)
from catalogctl.diff.word_diff import diff_text
from catalogctl.templates.variables import is_required

_OWN_RULES = ("messages", "variables", "optional", "outputSchema", "partials")


def diff_prompts(path: str, old: Json, new: Json) -> Iterator[DiffChange]:
    """Yields the changes between two prompts. An empty `old` means a new prompt, which has no callers to break."""
    changes = [
        *_messages(child_path(path, "messages"), old.get("messages", []), new["messages"]),
        *_variables(child_path(path, "variables"), old, new),
        *diff_outputs(
            child_path(path, "outputSchema"), old.get("outputSchema"), new.get("outputSchema"), is_new=not old
        ),
        *diff_values(path, without(old, _OWN_RULES), without(new, _OWN_RULES)),
    ]
    for name, *sides in changed_keys(old.get("partials", {}), new.get("partials", {})):
        changes += diff_text(child_path(path, f"partials.{name}"), *("" if side is ABSENT else side for side in sides))
    was_for_the_engine, is_for_the_engine = (side.get("syntax") == "chat-template" for side in (old, new))
    if old and was_for_the_engine != is_for_the_engine:
        detail = "now a chat template, which cannot be rendered" if is_for_the_engine else "no longer a chat template"
        at = child_path(path, "syntax")
        changes = [DiffChange(at, "breaking", detail), *(change for change in changes if change.path != at)]
    restarts = was_for_the_engine or is_for_the_engine
    return (replace(change, needs="restart") if restarts else change for change in changes)


def diff_outputs(path: str, old: Json | None, new: Json | None, *, is_new: bool) -> list[DiffChange]:
    """Returns the changes between two output schemas. None means an answer in free text."""
    if old is not None and new is not None:
        return diff_schemas(path, old, new, "output")
    if old is not None:
        return [DiffChange(path, "breaking", "removed, so the answer is free text")]
    if new is not None:
        return [DiffChange(path, "compatible" if is_new else "breaking", f"the answer is now JSON: {show_value(new)}")]
    return []


def _messages(path: str, old: list[Json], new: list[Json]) -> Iterator[DiffChange]:
    if not old:
        old = [{"role": message["role"], "content": ""} for message in new]
    was, now = ([message["role"] for message in side] for side in (old, new))
    if was != now:
        yield DiffChange(path, "wording", f"roles {show_change(was, now)}")
        yield from diff_text(path, _transcript(old), _transcript(new))
        return
    for index, (before, after) in enumerate(zip(old, new, strict=True)):
        at = f"{path}[{index}]"
        yield from diff_text(at, before["content"], after["content"])
        for key, first, second in changed_keys(without(before, ["content"]), without(after, ["content"])):
            # The model reads an example's tool calls, and never sees a cache marker.
            class_: ChangeClass = "compatible" if key == "cache" else "wording"
            yield DiffChange(child_path(at, key), class_, show_edit(first, second, key))


def _transcript(messages: list[Json]) -> str:
    text = ""
    for message in messages:
        others = without(message, ("role", "content"))
        head = f"{message['role']} {json.dumps(others, ensure_ascii=False)}" if others else message["role"]
        text += f"[{head}]\n{message['content']}\n"
    return text


def _variables(path: str, old: Json, new: Json) -> Iterator[DiffChange]:
    was, now = old.get("variables", {}), new.get("variables", {})
    needed, needs = _required(old), _required(new)
    for name in {**was, **now}:
        at = child_path(path, name)
        if name not in now:
            yield DiffChange(at, "compatible", "variable removed")
        elif name not in was:
            summary = f"new {'required' if name in needs else 'optional'} variable"
            summary += f": {show_value({name: now[name]})}" if now[name] else ""
            yield DiffChange(at, "breaking" if old and name in needs else "compatible", summary)
        else:
            if name in needs - needed:
                yield DiffChange(at, "breaking", "now required")
            elif name in needed - needs:
                yield DiffChange(at, "compatible", "no longer required")
            yield from diff_schemas(at, was[name], now[name])


def _required(prompt: Json) -> set[str]:
    optional = set(prompt.get("optional", ()))
    return {name for name, schema in prompt.get("variables", {}).items() if is_required(name, schema, optional)}

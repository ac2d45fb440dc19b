"""Compares the settings of two serving configs that no rule of ours bounds: `options`, `engine.args`, `callerMay`."""

from collections.abc import Iterator

from catalogctl.diff.change import DiffChange, child_path
from catalogctl.diff.json_values import ABSENT, Json, diff_values, equal, show_change
from catalogctl.diff.toolsets import diff_grants
from catalogctl.model.options import classify_options


def diff_open_settings(path: str, old: Json, new: Json) -> list[DiffChange]:
    """Removes those settings from both serving configs, and returns the changes between them."""
    changes = list(_options(child_path(path, "options"), old.pop("options", {}), new.pop("options", {})))
    changes += diff_grants(child_path(path, "callerMay"), old.pop("callerMay", []), new.pop("callerMay", []))
    was, now = _take_engine_args(old), _take_engine_args(new)
    if was != now:
        at = child_path(path, "engine.args")
        changes.append(
            DiffChange(at, "privilege", show_change(was or ABSENT, now or ABSENT, at, whole=True), "restart")
        )
    return changes


def _options(path: str, old: Json, new: Json) -> Iterator[DiffChange]:
    """Nothing is known of an unknown option, so taking it away is a privilege too, as it is for a guardrail."""
    was, now = ({(each.provider, *each.path): each for each in classify_options(side)} for side in (old, new))
    has_changes = False
    for keys in {**was, **now}:
        before, after = (side[keys].value if keys in side else ABSENT for side in (was, now))
        if not equal(before, after):
            has_changes = True
            at = child_path(path, ".".join(keys))
            is_known = all(side[keys].class_ == "known" for side in (was, now) if keys in side)
            if is_known and not (keys in was and was[keys].is_guardrail):
                yield DiffChange(at, "compatible", show_change(before, after, at))
            else:
                yield DiffChange(at, "privilege", show_change(before, after, at, whole=True))
    if not has_changes:
        yield from diff_values(path, old, new)


def _take_engine_args(serving: Json) -> list[str]:
    args: list[str] = serving.get("engine", {}).pop("args", [])
    if args and not serving["engine"]:
        del serving["engine"]
    return args

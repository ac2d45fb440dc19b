"""Compares two bundles, or two members."""

from collections.abc import Iterable, Iterator

import msgspec

from catalogctl.diff.change import Diff, DiffChange, child_path
from catalogctl.diff.json_schema.changes import SchemaUse
from catalogctl.diff.json_values import show_change
from catalogctl.diff.members import MemberComparison, Members, by_key, diff_fields, object_path, with_final_paths
from catalogctl.model.bundle import Bundle
from catalogctl.model.member import Member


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


def bundle_changes(comparison: MemberComparison, name: str, old: Bundle | None, new: Bundle) -> list[DiffChange]:
    if old and old.digest == new.digest:
        return []
    path = object_path("bundle", name)
    return list(_changes(comparison, path, old, new)) or [DiffChange(path, "compatible", "written differently")]


def _changes(comparison: MemberComparison, path: str, old: Bundle | None, new: Bundle) -> Iterator[DiffChange]:
    was, now = msgspec.json.decode(old.content) if old else {}, msgspec.json.decode(new.content)
    products = was.pop("product", None), now.pop("product")
    if old is None:
        yield DiffChange(path, "compatible", f"new bundle of {new.product}")
    elif products[0] != products[1]:
        yield DiffChange(child_path(path, "product"), "breaking", show_change(*products))
    for key, kind in (("prompt", "prompt"), ("toolset", "toolset"), ("servingConfig", "serving")):
        yield from comparison.link(child_path(path, key), kind, was.pop(key, None), now.pop(key))
    yield from comparison.model(child_path(path, "model"), was.pop("model", None), now.pop("model", None))
    for key, kind in (("prompts", "prompt"), ("agents", "agent")):
        yield from comparison.links(child_path(path, key), kind, was.pop(key, []), now.pop(key, []), "breaking")
    yield from diff_fields(path, was, now)

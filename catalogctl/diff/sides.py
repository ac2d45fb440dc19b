"""Compares any two things that `diff A B` may name."""

from dataclasses import dataclass, field

from catalogctl.diff.bundles import diff_bundles, diff_members
from catalogctl.diff.change import Diff
from catalogctl.diff.members import Members, by_key
from catalogctl.diff.schemas import Use
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import NotFound, UsageError
from catalogctl.model.member import Member
from catalogctl.source.source_file import SourceFile


@dataclass(frozen=True)
class Side:
    # As the user wrote it.
    name: str
    value: Bundle | Member
    # All that a member references.
    targets: Members = field(default_factory=dict)
    # A draft bundle's id.
    id: str | None = None

    @classmethod
    def of(cls, name: str, source: SourceFile) -> "Side":
        if source.kind == "bundle":
            return cls(name, source.draft().bundle, id=source.id)
        return cls(name, source.member(), by_key(each.member() for each in source.closure()))

    @property
    def kind(self) -> str:
        return "bundle" if isinstance(self.value, Bundle) else self.value.kind


def diff_sides(old: Side, new: Side, kind: str | None = None, uses: tuple[Use, ...] = ("input",)) -> Diff:
    """Beside a member, a bundle stands for its own member of that kind. For two bundles, `kind` picks the changes."""
    if isinstance(old.value, Bundle) and isinstance(new.value, Bundle):
        if kind in (None, "bundle"):
            return diff_bundles(old.value, new.value, new.id)
        if kind == "schema":
            raise UsageError(
                "a bundle's schemas are compared where they are used", hint="Use --kind toolset or serving."
            )
        whole = diff_bundles(old.value, new.value, new.id)
        changes = [change for change in whole.changes if change.path.partition(":")[0].partition("/")[0] == kind]
        return Diff.of(changes, whole.bundles, whole.agents) if changes else Diff()
    (before, old_targets), (after, new_targets) = _member(old, new), _member(new, old)
    if before.kind != after.kind:
        raise UsageError(f"{old.name} is a {old.kind}, and {new.name} is a {new.kind}", hint="Name two of one kind.")
    return diff_members(before, after, old_targets, new_targets, uses)


def _member(side: Side, other: Side) -> tuple[Member, Members]:
    if isinstance(side.value, Member):
        return side.value, side.targets
    assert isinstance(other.value, Member)
    bundle, kind = side.value, other.value.kind
    # The bundle's main member of each kind comes first among its links.
    ids = [other.value.id, *(link.id for each, link in bundle.spec.links() if each == kind != "agent")]
    for id in ids:
        if member := bundle.member(kind, id):
            return member, by_key(bundle.members)
    raise NotFound(f"{side.name} has no {kind} {other.value.id}", hint="Compare the two bundles instead.")

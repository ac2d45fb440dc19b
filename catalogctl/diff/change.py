"""Defines the result of a comparison: a `Diff` of `DiffChange`s. Every text in them has its secrets masked."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from catalogctl.lint.secrets.scan import mask_secrets

# Both lists go from the mildest to the gravest.
ChangeClass = Literal["wording", "compatible", "privilege", "breaking"]
Needs = Literal["nothing", "reload", "restart", "image"]

_LONGEST_DETAIL = 2_000
_MAX_EDITS_SHOWN = 100


class WordEdit(NamedTuple):
    """One changed place in a text, with a few unchanged words on each side. `line` counts in the new text."""

    line: int
    before: str
    removed: str
    added: str
    after: str

    def __str__(self) -> str:
        removed, added = self.removed and f"[-{self.removed}-]", self.added and f"{{+{self.added}+}}"
        return f"{self.before}{removed}{added}{self.after}"


@dataclass(frozen=True)
class DiffChange:
    # KIND/ID, then ":" and the place inside it.
    path: str
    class_: ChangeClass
    summary: str
    needs: Needs = "reload"
    edits: tuple[WordEdit, ...] = ()

    def __post_init__(self) -> None:
        # The two halves of the path are masked separately, since `password:name` would read as an assignment.
        object.__setattr__(self, "path", ":".join(map(mask_secrets, self.path.split(":", 1))))
        object.__setattr__(self, "summary", mask_secrets(self.summary))

    @property
    def detail(self) -> str:
        """Returns the summary, followed by the start of the word diff if there is one."""
        words = " … ".join(map(str, self.edits[:_MAX_EDITS_SHOWN]))
        if len(words) > _LONGEST_DETAIL or len(self.edits) > _MAX_EDITS_SHOWN:
            words = f"{words[:_LONGEST_DETAIL]} …"
        return f"{self.summary}: {words}" if words else self.summary


@dataclass(frozen=True)
class Diff:
    changes: tuple[DiffChange, ...] = ()
    # The ids of the affected bundles and agents. A published bundle has no id, so its product is listed.
    bundles: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()

    @classmethod
    def of(cls, changes: Iterable[DiffChange], bundles: Iterable[str] = (), agents: Iterable[str] = ()) -> "Diff":
        """Returns a diff that lists each change once, the gravest first."""
        ordered = sorted(dict.fromkeys(changes), key=lambda change: -_CLASS_RANK[change.class_])
        return cls(tuple(ordered), tuple(sorted(set(bundles))), tuple(sorted(set(agents))))

    def count(self, class_: str) -> int:
        return sum(change.class_ == class_ for change in self.changes)

    @property
    def breaking(self) -> bool:
        return self.count("breaking") > 0

    @property
    def needs(self) -> Needs:
        """Returns the most that a deployment has to do for the changes to take effect."""
        return most_needed(change.needs for change in self.changes)


_CLASS_RANK = {name: rank for rank, name in enumerate(get_args(ChangeClass))}


def most_needed(needs: Iterable[Needs]) -> Needs:
    return max({"nothing", *needs}, key=get_args(Needs).index)


def child_path(path: str, step: str) -> str:
    """Returns `path` with one more step. An object's own path ends in ':' until it gets one."""
    return f"{path}{step}" if path.endswith(":") or step.startswith("[") else f"{path}.{step}"

"""One file of a catalog, with all that reading it gave: its value, or the problems that prevent one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from catalogctl.model.definitions import Link
from catalogctl.model.document import Document, KeyPath
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import Member
from catalogctl.source.draft import Draft


class Problem(NamedTuple):
    rule: str
    error: InvalidInput


class Passage(NamedTuple):
    """A prompt's text, and the line of the file on which it starts."""

    text: str
    line: int


@dataclass(eq=False)
class SourceFile:
    kind: str
    id: str
    path: str
    text: str | None = None
    # A structured file's content or a prompt's front matter, valid or not.
    document: Document = field(default_factory=lambda: Document(None, ""))
    passages: list[Passage] = field(default_factory=list)
    # The files that it references, by the key path of each reference.
    targets: dict[KeyPath, "SourceFile"] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    value: Member | Draft | None = None

    def error(self, at: KeyPath, message: str, hint: str) -> InvalidInput:
        return InvalidInput(message, path=self.path, line=self.document.line(at), hint=hint)

    def closure(self) -> Iterator["SourceFile"]:
        """This file and all that it takes in, each once."""
        seen, waiting = {self}, [self]
        for source in waiting:
            yield source
            fresh = [target for target in dict.fromkeys(source.targets.values()) if target not in seen]
            seen.update(fresh)
            waiting.extend(fresh)

    def check(self) -> None:
        """Raises the first problem of this file, or else of one that it takes in."""
        if self.value is None:
            raise next(problem.error for source in self.closure() for problem in source.problems)

    def member(self) -> Member:
        self.check()
        assert isinstance(self.value, Member)
        return self.value

    def draft(self) -> Draft:
        self.check()
        assert isinstance(self.value, Draft)
        return self.value

    @property
    def digest(self) -> str:
        return self.draft().bundle.digest if self.kind == "bundle" else self.member().digest

    def link(self, *at: str | int) -> Link | None:
        target = self.targets.get(at)
        return target.member().link if target else None

"""A definition as source text, and a draft of it as a member of a bundle."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from catalogctl.cli.changes import diff_document
from catalogctl.diff.bundles import diff_bundles
from catalogctl.fetch.owners import Name
from catalogctl.lint.bundles import catalog_of
from catalogctl.lint.finding import Finding
from catalogctl.lint.run import lint_drafts
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import InvalidInput, NotFound
from catalogctl.model.member import Member
from catalogctl.model.times import utc_now
from catalogctl.server.console.drafts import Drafts, SavedDraft
from catalogctl.server.console.visit import Digest, Question, Visit
from catalogctl.source.export import bundle_files, member_files


class Definition(Question, frozen=True):
    # KIND/ID
    definition: str
    # The published bundle that it is seen in.
    bundle: Digest


class Typed(Definition, frozen=True):
    version: int
    files: dict[str, str]
    revision: str = ""
    replaces: frozenset[str] = frozenset({""})


class Editing:
    """One definition in one published bundle, with the operators' newest versions of all that they own."""

    def __init__(self, visit: Visit, product: str, definition: str, digest: str) -> None:
        kind, _, id = definition.partition("/")
        self._visit, self._definition = visit, definition
        self.name: Name = (kind, id)
        self.drafts = Drafts(visit.workspace.store.location, product)
        self.published = visit.published(product, digest)
        owned = visit.workspace.reader.owners(product).current
        self.owned = owned.get(self.name)
        self.newest = self.published.with_members(item.versions[-1] for item in owned.values())
        member = self.newest.member(kind, id)
        if member is None:
            raise NotFound("this bundle does not have that definition", hint="Choose a bundle that has it.")
        self.member = member

    def saved(self) -> SavedDraft:
        if draft := self.drafts.get(self._definition):
            return draft
        raise NotFound(f"there is no draft of {self._definition}", hint="Edit it under Drafts.")

    def lint(self, texts: Mapping[str, str]) -> tuple[Member | None, list[Finding]]:
        """The text is linted as it was typed, so lines are the editor's. There is no member if lint finds an error."""
        replaced = member_files(self.member)
        files = {name: data for name, data in bundle_files(self.newest).items() if name not in replaced}
        files |= self._files_around(texts) | {name: text.encode() for name, text in texts.items()}
        with catalog_of(files, self._visit.lint_exceptions) as catalog:
            findings = lint_drafts(catalog, [self.newest.product])
            if any(finding.severity == "error" for finding in findings):
                return None, findings
            return catalog.draft(self.newest.product).bundle.member(*self.name), findings

    def clean_member(self, draft: SavedDraft) -> Member:
        member, findings = self.lint(draft.files)
        for found in findings:
            if found.severity == "error":
                raise InvalidInput(found.message, path=found.path, line=found.line, hint=found.hint)
        assert member
        return member

    def with_draft(self) -> Bundle:
        return self.newest.with_members([self.clean_member(self.saved())])

    def review(self, texts: Mapping[str, str]) -> dict[str, Any]:
        member, findings = self.lint(texts)
        diff = diff_document(diff_bundles(self.newest, self.newest.with_members([member]))) if member else None
        return {"findings": findings, "diff": diff, "version": self.owned.seq if self.owned else None}

    def _files_around(self, texts: Mapping[str, str]) -> dict[str, bytes]:
        """A draft names only files that some version has, so it chooses no path."""
        for version in (self.member, *reversed(self.owned.versions if self.owned else ())):
            if texts.keys() <= (files := member_files(version)).keys():
                return files
        raise InvalidInput("the draft names a file that this definition does not have", hint="Discard the draft.")


def source(visit: Visit, asked: Definition) -> dict[str, Any]:
    editing = Editing(visit, asked.product, asked.definition, asked.bundle)
    draft = editing.drafts.get(asked.definition)
    files = _texts(editing.member)
    known = {"files": files, "draft": draft, "version": editing.owned.seq if editing.owned else None}
    try:
        return known | editing.review(draft.files if draft else files)
    except InvalidInput as error:
        return known | {"findings": [Finding.of("schema", error)], "diff": None}


def save(visit: Visit, typed: Typed) -> dict[str, Any]:
    """Saved before the registry is asked, so that an outage loses no text."""
    drafts = Drafts(visit.workspace.store.location, typed.product)
    drafts.put(SavedDraft(typed.definition, typed.version, typed.files, utc_now(), typed.revision), typed.replaces)
    return Editing(visit, typed.product, typed.definition, typed.bundle).review(typed.files)


def discard(visit: Visit, asked: Definition) -> dict[str, Any]:
    Drafts(visit.workspace.store.location, asked.product).remove(asked.definition)
    return {}


def _texts(member: Member) -> dict[str, str]:
    """A skill's other files, such as pictures, stay as they are."""
    texts = {}
    for name, data in member_files(member).items():
        with suppress(UnicodeDecodeError):
            texts[name] = data.decode()
    return texts

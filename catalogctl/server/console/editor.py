"""Answers the console's editor: shows a definition as source text, and lints, saves and discards drafts of it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from catalogctl.diff.bundles import diff_bundles
from catalogctl.lint.finding import Finding
from catalogctl.lint.run import lint_drafts
from catalogctl.lint.temporary_catalog import catalog_of
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import InvalidInput, NotFound
from catalogctl.model.member import Member
from catalogctl.model.times import utc_now
from catalogctl.release.ownership import owned_by_operators
from catalogctl.server.console.context import Digest, ProductRequest, RequestContext
from catalogctl.server.console.draft_store import Drafts, SavedDraft
from catalogctl.session.diffs import diff_document
from catalogctl.source.write_bundle import bundle_files, member_files


class DefinitionRequest(ProductRequest, frozen=True):
    # This is written KIND/ID.
    definition: str
    # The definition is shown as part of this published bundle.
    bundle: Digest


class SaveRequest(DefinitionRequest, frozen=True):
    version: int
    files: dict[str, str]
    revision: str = ""
    replaces: frozenset[str] = frozenset({""})


class DefinitionEditor:
    """Edits one definition of a published bundle, taken with the operators' newest versions of all that they own."""

    def __init__(self, context: RequestContext, product: str, definition: str, digest: str) -> None:
        kind, _, id = definition.partition("/")
        self._context, self._definition = context, definition
        self.name = (kind, id)
        self.drafts = Drafts(context.session.store.location, product)
        self.published = context.published(product, digest)
        owned = owned_by_operators(context.session.reader, product)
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
        """Lints the text as typed, so line numbers are the editor's. Returns no member if lint finds an error."""
        replaced = member_files(self.member)
        files = {name: data for name, data in bundle_files(self.newest).items() if name not in replaced}
        files |= self._version_files(texts) | {name: text.encode() for name, text in texts.items()}
        with catalog_of(files, self._context.lint_exceptions) as catalog:
            findings = lint_drafts(catalog, [self.newest.product])
            if any(finding.severity == "error" for finding in findings):
                return None, findings
            return catalog.draft(self.newest.product).bundle.member(*self.name), findings

    def clean_member(self, draft: SavedDraft) -> Member:
        member, findings = self.lint(draft.files)
        if member is None:
            error = next(finding for finding in findings if finding.severity == "error")
            raise InvalidInput(error.message, path=error.path, line=error.line, hint=error.hint)
        return member

    def with_draft(self) -> Bundle:
        return self.newest.with_members([self.clean_member(self.saved())])

    def review(self, texts: Mapping[str, str]) -> dict[str, Any]:
        member, findings = self.lint(texts)
        diff = diff_document(diff_bundles(self.newest, self.newest.with_members([member]))) if member else None
        return {"findings": findings, "diff": diff, "version": self.owned.seq if self.owned else None}

    def _version_files(self, texts: Mapping[str, str]) -> dict[str, bytes]:
        """Returns the files of a version that has all of the draft's, so that a draft cannot choose its own paths."""
        for version in (self.member, *reversed(self.owned.versions if self.owned else ())):
            if texts.keys() <= (files := member_files(version)).keys():
                return files
        raise InvalidInput("the draft names a file that this definition does not have", hint="Discard the draft.")


def source(context: RequestContext, request: DefinitionRequest) -> dict[str, Any]:
    editor = DefinitionEditor(context, request.product, request.definition, request.bundle)
    draft = editor.drafts.get(request.definition)
    files = _texts(editor.member)
    known = {"files": files, "draft": draft, "version": editor.owned.seq if editor.owned else None}
    try:
        return known | editor.review(draft.files if draft else files)
    except InvalidInput as error:
        return known | {"findings": [Finding.of("schema", error)], "diff": None}


def save(context: RequestContext, request: SaveRequest) -> dict[str, Any]:
    """Saves the draft and reviews it. It is saved before the registry is asked, so that an outage loses no text."""
    draft = SavedDraft(request.definition, request.version, request.files, utc_now(), request.revision)
    Drafts(context.session.store.location, request.product).put(draft, request.replaces)
    return DefinitionEditor(context, request.product, request.definition, request.bundle).review(request.files)


def discard(context: RequestContext, request: DefinitionRequest) -> dict[str, Any]:
    Drafts(context.session.store.location, request.product).remove(request.definition)
    return {}


def _texts(member: Member) -> dict[str, str]:
    """Returns the files that are text. A skill's other files, such as pictures, cannot be edited."""
    texts = {}
    for name, data in member_files(member).items():
        with suppress(UnicodeDecodeError):
            texts[name] = data.decode()
    return texts

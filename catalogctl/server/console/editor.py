"""Answers the console's editor: shows a definition as source text, and lints, saves and discards drafts of it."""

import os
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from catalogctl.diff.bundles import diff_bundles
from catalogctl.fetch.seen_records import state_dir
from catalogctl.lint.finding import Finding
from catalogctl.lint.run import lint_drafts
from catalogctl.lint.temporary_catalog import catalog_of
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.errors import CatalogError, Conflict, InvalidInput, NotFound
from catalogctl.model.member import Member
from catalogctl.model.times import utc_now
from catalogctl.release.hand_over import owned_by_operators
from catalogctl.server.console.context import Digest, ProductRequest, RequestContext
from catalogctl.session.diff_documents import diff_document
from catalogctl.source.write_bundle import bundle_files, member_files
from catalogctl.util.files import disk_errors, write_atomically

_writing = threading.Lock()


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


class SavedDraft(msgspec.Struct, frozen=True):
    definition: str
    # This was the definition's version when the draft began.
    version: int
    files: dict[str, str]
    saved: datetime
    # The page chooses a new revision each time it saves.
    revision: str = ""


class DefinitionEditor:
    """Edits one definition of a published bundle, taken with the operators' newest versions of all that they own."""

    def __init__(self, context: RequestContext, product: str, definition: str, digest: str) -> None:
        kind, _, id = definition.partition("/")
        self._context, self._definition = context, definition
        self.name = (kind, id)
        self.drafts = Drafts(context.session.store.location, product)
        self.published = context.published(product, digest)
        owned = owned_by_operators(context.session.reader, product)
        self._owned = owned.get(self.name)
        self.version = self._owned.seq if self._owned else None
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
        return {"findings": findings, "diff": diff, "version": self.version}

    def _version_files(self, texts: Mapping[str, str]) -> dict[str, bytes]:
        """Returns the files of a version that has all of the draft's, so that a draft cannot choose its own paths."""
        for version in (self.member, *reversed(self._owned.versions if self._owned else ())):
            if texts.keys() <= (files := member_files(version)).keys():
                return files
        raise InvalidInput("the draft names a file that this definition does not have", hint="Discard the draft.")


def source(context: RequestContext, request: DefinitionRequest) -> dict[str, Any]:
    editor = DefinitionEditor(context, request.product, request.definition, request.bundle)
    draft = editor.drafts.get(request.definition)
    files = _texts(editor.member)
    known = {"files": files, "draft": draft, "version": editor.version}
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


class Drafts:
    """Keeps one product's unpublished drafts in the state folder."""

    def __init__(self, registry: str, product: str) -> None:
        self._folder = state_dir() / "drafts" / _file_name(registry) / product

    def all(self, warn: Callable[[str], None]) -> list[SavedDraft]:
        """Returns the drafts. A damaged one gives only a warning, so that it cannot keep anyone from a rollback."""
        found = []
        for path in sorted(self._folder.glob("*.json")):
            try:
                with disk_errors(path):
                    found.append(_read_draft(path))
            except CatalogError as error:
                warn(str(error))
        return [draft for draft in found if draft]

    def get(self, definition: str) -> SavedDraft | None:
        with disk_errors(self._folder):
            return _read_draft(self._path(definition))

    def put(self, draft: SavedDraft, replaces: Collection[str]) -> None:
        """Saves the draft. Raises Conflict if the saved one is not among `replaces`, the revisions its page knows."""
        with _writing, disk_errors(self._folder):
            if (there := self.get(draft.definition)) and there.revision not in replaces:
                raise Conflict("another page has changed this draft", hint="Your text is not saved. Choose one.")
            write_atomically(self._path(draft.definition), msgspec.json.encode(draft), mode=0o600)

    def remove(self, definition: str) -> None:
        with disk_errors(self._folder):
            self._path(definition).unlink(missing_ok=True)

    def _path(self, definition: str) -> Path:
        return self._folder / f"{_file_name(definition)}.json"


def _file_name(text: str) -> str:
    return hex_of(digest_of(os.fsencode(text)))[:32]


def _read_draft(path: Path) -> SavedDraft | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=SavedDraft)
    except FileNotFoundError:
        return None
    except ValueError:
        raise InvalidInput("this draft is damaged", path=str(path), hint="Move the file away.") from None

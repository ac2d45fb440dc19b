"""Holds one definition of a published bundle as it is being edited: its text, its findings, and where it is served."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec

from catalogctl.diff.bundles import diff_bundles
from catalogctl.lint.finding import Finding
from catalogctl.lint.run import lint_drafts
from catalogctl.lint.temporary_catalog import catalog_of, without_published
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import InvalidInput, NotFound, VerificationError
from catalogctl.model.member import Member
from catalogctl.release.hand_over import owned_by_operators
from catalogctl.release.operator_edits import newest_edits
from catalogctl.server.console.context import RequestContext
from catalogctl.server.console.cut_values import with_cut_values
from catalogctl.server.console.drafts import SavedDraft
from catalogctl.session.diff_documents import DiffDocument, diff_document
from catalogctl.source.write_bundle import bundle_files, member_files
from catalogctl.verify.what_is_served import ViewOptions


class OtherEdit(msgspec.Struct):
    """Names another definition whose newest version the chosen bundle lacks, and gets when a draft is published."""

    definition: str
    was_undone: bool


class VersionStanding(msgspec.Struct):
    """Says how the newest version, which every draft starts from, relates to what is served."""

    # This is the number of scopes in which each label serves it.
    served: dict[str, int]
    # This published bundle has it, and is the chosen one if that does.
    bundle: str
    other_edits: list[OtherEdit]
    # The rest is set only if the chosen bundle has another version: that one's text, and the way from it to the newest.
    bundle_files: dict[str, str] | None = None
    diff: DiffDocument | None = None
    was_undone: bool = False
    needs_publishing: bool = False
    # No operator has edited it since the hand-over.
    is_from_code: bool = False


class DefinitionEditor:
    """Edits one definition of a published bundle, taken with the operators' newest versions of all that they own."""

    def __init__(self, context: RequestContext, product: str, definition: str, digest: str) -> None:
        kind, _, id = definition.partition("/")
        self._context, self._definition = context, definition
        self._product = context.session.reader.product(product)
        self.name = (kind, id)
        self.drafts = context.drafts(product)
        self.published = context.published(product, digest)
        self._all_owned = owned_by_operators(context.session.reader, product)
        self._owned = self._all_owned.get(self.name)
        self.version = self._owned.seq if self._owned else None
        self.newest = self.published.with_members(item.versions[-1] for item in self._all_owned.values())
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
        published = [self.published, *newest_edits(self._product, self._all_owned)]
        with catalog_of(files, self._context.lint_exceptions) as catalog:
            findings = without_published(lint_drafts(catalog, [self.newest.product]), published)
            findings = with_cut_values(findings, self.member.kind, texts)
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

    def needs_publishing(self) -> bool:
        """Returns whether the newest version has yet to be published on this bundle, as after a later release."""
        return not _has(self.published, self.member) and not self._product.downloads.find_manifest(self.newest.digest)

    def standing(self) -> VersionStanding:
        served: Counter[str] = Counter()
        held: set[str] = set()
        for label in self._product.policy.labels:
            # The status reports a label that fails.
            with suppress(VerificationError):
                view = self._product.view(label, ViewOptions(all_holds=True))
                bundles = Counter(scope.bundle for scope in view.scopes.values() if scope.bundle)
                served[label] = sum(count for bundle, count in bundles.items() if _has(bundle, self.member))
                held |= {hold.bundle for _, hold in view.holds.active}
        others = [
            OtherEdit(f"{member.kind}/{member.id}", self._is_in_any(held, member))
            for name in self._all_owned
            if name != self.name and (member := self.newest.member(*name)) and not _has(self.published, member)
        ]
        standing = VersionStanding(dict(+served), self.published.digest, others)
        in_bundle = self.published.member(*self.name)
        if self._owned and in_bundle and not _has(self.published, self.member):
            standing.bundle = newest_edits(self._product, {self.name: self._owned})[0].digest
            standing.bundle_files = texts_of(in_bundle)
            with suppress(InvalidInput):
                standing.diff = diff_document(diff_bundles(self.published, self.published.with_members([self.member])))
            standing.was_undone = self._is_in_any(held, self.member)
            standing.is_from_code = len(self._owned.versions) == 1
            standing.needs_publishing = self.needs_publishing()
        return standing

    def _is_in_any(self, digests: Iterable[str], member: Member) -> bool:
        with suppress(VerificationError):
            return any(_has(self._product.bundle(digest), member) for digest in digests)
        return False

    def _version_files(self, texts: Mapping[str, str]) -> dict[str, bytes]:
        """Returns the files of a version that has all of the draft's, so that a draft cannot choose its own paths."""
        earlier = reversed(self._owned.versions if self._owned else ())
        for version in (self.member, *earlier, self.published.member(*self.name)):
            if version and texts.keys() <= (files := member_files(version)).keys():
                return files
        raise InvalidInput("the draft names a file that this definition does not have", hint="Discard the draft.")


def _has(bundle: Bundle, member: Member) -> bool:
    there = bundle.member(member.kind, member.id)
    return there is not None and there.version == member.version


def texts_of(member: Member) -> dict[str, str]:
    """Returns the files that are text. A skill's other files, such as pictures, cannot be edited."""
    texts = {}
    for name, data in member_files(member).items():
        with suppress(UnicodeDecodeError):
            texts[name] = data.decode()
    return texts

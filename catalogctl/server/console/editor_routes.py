"""Answers the Drafts view. Only `source` and `review` ask the registry, so an outage loses no text."""

from collections.abc import Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Annotated, Any

import msgspec

from catalogctl.diff.bundles import diff_bundles
from catalogctl.lint.finding import Finding
from catalogctl.model.errors import InvalidInput
from catalogctl.model.times import utc_now
from catalogctl.server.console.context import Digest, ProductRequest, RequestContext
from catalogctl.server.console.drafts import Drafts, SavedDraft
from catalogctl.server.console.editor import DefinitionEditor, texts_of
from catalogctl.server.console.forms.definition_forms import filled_in, form_of
from catalogctl.server.console.forms.form import FieldValue
from catalogctl.session.diff_documents import diff_document
from catalogctl.session.json_documents import CommandFailure


class DraftRequest(ProductRequest, frozen=True):
    # This is written KIND/ID.
    definition: str

    @property
    def kind(self) -> str:
        return self.definition.partition("/")[0]

    def drafts(self, context: RequestContext) -> Drafts:
        return context.drafts(self.product)


class DefinitionRequest(DraftRequest, frozen=True):
    # The definition is shown as part of this published bundle.
    bundle: Digest


class ReviewRequest(DefinitionRequest, frozen=True):
    files: dict[str, str]


class SaveRequest(DraftRequest, frozen=True):
    version: int
    files: dict[str, str]
    # These are the fields that have changed in the form of `files`, and the button that was pressed after that.
    values: dict[str, FieldValue] = {}
    button: str | None = None
    revision: str = ""
    replaces: frozenset[str] = frozenset({""})
    # This is set if the new text does not come from typing over the old one, which then becomes an earlier text.
    keep_replaced: bool = False


class ShownDraft(DraftRequest, frozen=True):
    """What a page has on screen. The revision is None if that is the published text."""

    revision: str | None
    version: int | None
    files: dict[str, str]


class DeleteEarlierRequest(DraftRequest, frozen=True):
    id: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32}\Z")]


def source(context: RequestContext, request: DefinitionRequest) -> dict[str, Any]:
    """Returns the newest published text and where it is served, the draft, and the form of the one to show."""
    editor = DefinitionEditor(context, request.product, request.definition, request.bundle)
    draft, published = editor.drafts.get(request.definition), texts_of(editor.member)
    # A draft from when operators owned the definition is not what the editor shows.
    shown = draft.files if draft and editor.version else published
    known = {"files": published, "version": editor.version, "standing": editor.standing(), "draft": draft}
    return known | _form(request.kind, shown)


def review(context: RequestContext, request: ReviewRequest) -> dict[str, Any]:
    """Lints a text and compares it with the newest version. `is_new` says whether there is anything to publish."""
    editor = DefinitionEditor(context, request.product, request.definition, request.bundle)
    diff, is_new, form = None, False, None
    try:
        member, findings = editor.lint(request.files)
        if member:
            edited = editor.newest.with_members([member])
            diff = diff_document(diff_bundles(editor.newest, edited))
            is_new = edited != editor.newest or editor.needs_publishing()
    except InvalidInput as error:
        findings = [Finding.of("schema", error)]
    with suppress(InvalidInput):
        form = form_of(request.kind, request.files)

    def with_field(finding: Finding) -> dict[str, Any]:
        place = form.place_of(finding.line) if form and finding.path in request.files else None
        return {**msgspec.to_builtins(finding), "in_form": place._asdict() if place else None}

    return {"findings": list(map(with_field, findings)), "diff": diff, "version": editor.version, "is_new": is_new}


def save(context: RequestContext, request: SaveRequest) -> dict[str, Any]:
    """Saves the page's text as the draft. If another page's draft is there, it becomes an earlier text instead."""
    files, refused = filled_in(request.kind, request.files, request.values, request.button)
    draft = SavedDraft(request.definition, request.version, files, utc_now(), request.revision)
    other = request.drafts(context).put(draft, request.replaces, keep_replaced=request.keep_replaced)
    return _form(request.kind, files) | {
        "files": files,
        "refused": {id: error.message for id, error in refused.items()},
        "conflict": _side_by_side(request.kind, draft, other) if other else None,
    }


def compare(context: RequestContext, request: ShownDraft) -> dict[str, Any]:
    """Says whether the draft is still the one on screen. If another is there, the page's text is kept too."""
    drafts = request.drafts(context)
    there = drafts.get(request.definition)
    if (there.revision if there else None) == request.revision:
        return {"is_current": True}
    if there is None or request.revision is None or request.version is None or there.files == request.files:
        return {"is_current": False}
    shown = SavedDraft(request.definition, request.version, request.files, utc_now(), request.revision)
    drafts.set_aside(shown, "replaced")
    return {"is_current": False, "conflict": _side_by_side(request.kind, shown, there)}


def discard(context: RequestContext, request: ShownDraft) -> dict[str, Any]:
    request.drafts(context).remove(request.definition, request.revision, "discarded")
    return {}


def earlier(context: RequestContext, request: ShownDraft) -> dict[str, Any]:
    found = request.drafts(context).earlier(request.definition, context.session.warnings.append)
    return {"earlier": [{"text": each, "marked": _differing(each.draft.files, request.files)} for each in found]}


def delete_earlier(context: RequestContext, request: DeleteEarlierRequest) -> dict[str, Any]:
    request.drafts(context).delete_earlier(request.definition, request.id)
    return {}


def _form(kind: str, files: Mapping[str, str]) -> dict[str, Any]:
    """Returns the form's sections. `no_form` says why a text of a kind that has a form cannot be shown in it."""
    try:
        form = form_of(kind, files)
    except InvalidInput as error:
        return {"form": None, "no_form": CommandFailure.of(error)}
    return {"form": form.sections if form else None, "no_form": None}


def _side_by_side(kind: str, here: SavedDraft, there: SavedDraft) -> dict[str, Any]:
    return {
        "here": {"draft": here, "marked": _differing(here.files, there.files)},
        "there": {"draft": there, "marked": _differing(there.files, here.files)} | _form(kind, there.files),
    }


def _differing(files: Mapping[str, str], others: Mapping[str, str]) -> dict[str, list[int]]:
    """Returns, for each file, the indexes of its lines that the other text lacks."""
    found = {}
    for path, text in files.items():
        changes = SequenceMatcher(None, text.split("\n"), others.get(path, "").split("\n")).get_opcodes()
        found[path] = [index for tag, start, end, _, _ in changes if tag != "equal" for index in range(start, end)]
    return found

"""Builds the JSON documents for the changes between two bundles or files."""

import msgspec

from catalogctl.diff.change import ChangeClass, Diff, Needs
from catalogctl.session.json_documents import JsonDocument


class EditDocument(JsonDocument):
    line: int
    before: str
    removed: str
    added: str
    after: str


class ChangeDocument(JsonDocument):
    path: str
    class_: ChangeClass = msgspec.field(name="class")
    detail: str
    needs: Needs
    edits: list[EditDocument]


class DiffDocument(JsonDocument):
    changes: list[ChangeDocument]
    breaking: bool
    needs: Needs
    bundles: list[str]
    agents: list[str]


def diff_document(diff: Diff) -> DiffDocument:
    changes = [
        ChangeDocument(each.path, each.class_, each.detail, each.needs, [EditDocument(*edit) for edit in each.edits])
        for each in diff.changes
    ]
    return DiffDocument(changes, diff.breaking, diff.needs, list(diff.bundles), list(diff.agents))

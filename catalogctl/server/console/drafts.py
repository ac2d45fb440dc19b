"""Keeps drafts in the state folder, with every text that an action has replaced or discarded."""

import os
import threading
from collections.abc import Callable, Collection, Container, Iterable
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from catalogctl.fetch.seen_records import state_dir
from catalogctl.lint.secrets.scan import find_secrets, masked
from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.errors import CatalogError, Conflict, InvalidInput
from catalogctl.model.times import utc_now
from catalogctl.util.files import disk_errors, write_atomically

T = TypeVar("T")
# Why a text is no longer the draft. "not-saved" is a page's text that met another page's draft.
SetAsideCause = Literal["discarded", "replaced", "published", "not-saved"]

_writing = threading.Lock()


class SavedDraft(msgspec.Struct, frozen=True):
    definition: str
    # This was the definition's version when the draft began.
    version: int
    files: dict[str, str]
    saved: datetime
    # The page chooses a new revision for each text that it saves.
    revision: str = ""


class EarlierText(msgspec.Struct, frozen=True):
    # This comes from the text, so that one text is kept only once.
    id: str
    cause: SetAsideCause
    time: datetime
    draft: SavedDraft


class DraftChanged(Conflict):
    def __init__(self) -> None:
        super().__init__(
            "another page has changed this draft", hint="Nothing was changed. Compare the two texts under Drafts."
        )


class Drafts:
    """Keeps one product's unpublished drafts."""

    def __init__(self, registry: str, product: str, lint_exceptions: Callable[[], Container[str]]) -> None:
        self._folder = drafts_folder(registry) / product
        self._lint_exceptions = lint_exceptions

    def all(self, warn: Callable[[str], None]) -> list[SavedDraft]:
        """Returns the drafts. A damaged one gives only a warning, so that it cannot keep anyone from a rollback."""
        return _read_each(sorted(self._folder.glob("*.json")), SavedDraft, warn)

    def get(self, definition: str) -> SavedDraft | None:
        with disk_errors(self._folder):
            return _read(self._path(definition), SavedDraft)

    def shown(self, definition: str, revision: str | None) -> SavedDraft | None:
        """Returns the draft, or raises DraftChanged if it is not the one that a page shows. None is for no draft."""
        draft = self.get(definition)
        if (draft.revision if draft else None) != revision:
            raise DraftChanged()
        return draft

    def put(self, draft: SavedDraft, replaces: Collection[str], *, keep_replaced: bool = False) -> SavedDraft | None:
        """Saves the draft over one of the revisions that its page knows.

        If another revision is there, it sets `draft` aside instead, and returns the one that stays.
        """
        with _writing, disk_errors(self._folder):
            there = self.get(draft.definition)
            if there and there.revision not in replaces and there.files != draft.files:
                self._keep_unsaved(draft, replaces)
                return there
            if there and keep_replaced and there.files != draft.files:
                self.set_aside(there, "replaced")
            write_atomically(self._path(draft.definition), msgspec.json.encode(draft), mode=0o600)
        return None

    def remove(self, definition: str, revision: str | None, cause: SetAsideCause) -> None:
        """Makes the draft an earlier text. Raises DraftChanged if it has another revision."""
        with _writing, disk_errors(self._folder):
            if draft := self.shown(definition, revision):
                self.set_aside(draft, cause)
                self._path(definition).unlink(missing_ok=True)

    def set_aside(self, draft: SavedDraft, cause: SetAsideCause) -> None:
        draft = self._without_secrets(draft)
        earlier = EarlierText(_file_name(msgspec.json.encode(draft.files).decode()), cause, utc_now(), draft)
        with disk_errors(self._folder):
            write_atomically(self._earlier_path(draft.definition, earlier.id), msgspec.json.encode(earlier), mode=0o600)

    def earlier(self, definition: str, warn: Callable[[str], None]) -> list[EarlierText]:
        """Returns the texts that were set aside, the newest first."""
        found = _read_each(self._earlier_folder(definition).glob("*.json"), EarlierText, warn)
        return sorted(found, key=lambda each: each.time, reverse=True)

    def delete_earlier(self, definition: str, id: str) -> None:
        with disk_errors(self._folder):
            self._earlier_path(definition, id).unlink(missing_ok=True)

    def _keep_unsaved(self, draft: SavedDraft, replaces: Collection[str]) -> None:
        """Sets the text aside, in the place of those that its page has typed since it met the other draft."""
        draft, kept = self._without_secrets(draft), self.earlier(draft.definition, lambda _: None)
        # A text that is kept already must not become one that further typing replaces.
        if all(each.draft.files != draft.files for each in kept):
            self.set_aside(draft, "not-saved")
        for each in kept:
            if each.cause == "not-saved" and each.draft.revision in replaces and each.draft.files != draft.files:
                self.delete_earlier(draft.definition, each.id)

    def _without_secrets(self, draft: SavedDraft) -> SavedDraft:
        """Masks what lint refuses as a secret. An earlier text stays for good, and the page shows it again."""

        def mask(text: str) -> str:
            found = (each for each in find_secrets(text) if each.fingerprint not in self._lint_exceptions())
            return masked(text, [(each.start, each.end) for each in found])

        return msgspec.structs.replace(draft, files={name: mask(text) for name, text in draft.files.items()})

    def _path(self, definition: str) -> Path:
        return self._folder / f"{_file_name(definition)}.json"

    def _earlier_folder(self, definition: str) -> Path:
        return self._folder / "earlier" / _file_name(definition)

    def _earlier_path(self, definition: str, id: str) -> Path:
        return self._earlier_folder(definition) / f"{id}.json"


def drafts_folder(registry: str) -> Path:
    return state_dir() / "drafts" / _file_name(registry)


def _file_name(text: str) -> str:
    return hex_of(digest_of(os.fsencode(text)))[:32]


def _read_each(paths: Iterable[Path], shape: type[T], warn: Callable[[str], None]) -> list[T]:
    found = []
    for path in paths:
        try:
            with disk_errors(path):
                found.append(_read(path, shape))
        except CatalogError as error:
            warn(str(error))
    return [each for each in found if each]


def _read(path: Path, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except FileNotFoundError:
        return None
    except ValueError:
        raise InvalidInput("this draft is damaged", path=str(path), hint="Move the file away.") from None

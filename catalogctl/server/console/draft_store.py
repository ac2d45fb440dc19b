"""Keeps the console's unpublished drafts in the state folder."""

import os
import threading
from collections.abc import Callable, Collection
from datetime import datetime
from pathlib import Path

import msgspec

from catalogctl.fetch.memory import state_dir
from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.errors import CatalogError, Conflict, InvalidInput
from catalogctl.util.files import disk_errors, write_atomically

_writing = threading.Lock()


class SavedDraft(msgspec.Struct, frozen=True):
    definition: str
    # This was the definition's version when the draft began.
    version: int
    files: dict[str, str]
    saved: datetime
    # The page chooses a new revision each time it saves.
    revision: str = ""


class Drafts:
    def __init__(self, registry: str, product: str) -> None:
        self._folder = state_dir() / "drafts" / _file_name(registry) / product

    def all(self, warn: Callable[[str], None]) -> list[SavedDraft]:
        """Returns the drafts. A damaged one gives only a warning, so that it cannot keep anyone from a rollback."""
        found = []
        for path in sorted(self._folder.glob("*.json")):
            try:
                with disk_errors(path):
                    found.append(_read(path))
            except CatalogError as error:
                warn(str(error))
        return [draft for draft in found if draft]

    def get(self, definition: str) -> SavedDraft | None:
        with disk_errors(self._folder):
            return _read(self._path(definition))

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


def _read(path: Path) -> SavedDraft | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=SavedDraft)
    except FileNotFoundError:
        return None
    except ValueError:
        raise InvalidInput("this draft is damaged", path=str(path), hint="Move the file away.") from None

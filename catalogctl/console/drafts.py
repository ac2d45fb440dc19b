"""Drafts, kept in the state folder. Nothing but the console reads them."""

import os
from datetime import datetime
from pathlib import Path

import msgspec

from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.errors import InvalidInput
from catalogctl.oci.files import disk_errors, write_atomically
from catalogctl.reader.memory import state_dir


class SavedDraft(msgspec.Struct, frozen=True):
    definition: str
    # The definition's version when the draft began.
    version: int
    files: dict[str, str]
    saved: datetime


class Drafts:
    def __init__(self, registry: str, product: str) -> None:
        self._folder = state_dir() / "drafts" / _file_name(registry) / product

    def all(self) -> list[SavedDraft]:
        with disk_errors(self._folder):
            return [draft for path in sorted(self._folder.glob("*.json")) if (draft := _read(path))]

    def get(self, definition: str) -> SavedDraft | None:
        with disk_errors(self._folder):
            return _read(self._path(definition))

    def put(self, draft: SavedDraft) -> None:
        with disk_errors(self._folder):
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
